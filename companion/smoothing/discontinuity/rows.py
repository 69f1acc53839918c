"""The data of a regression discontinuity, and the checks on its options."""

import numbers
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array, Codes, pick, renumbered, run_labels
from companion.errors import IdentificationError, InputError, Notes, listing
from companion.inputs.formula import Side, parse_side
from companion.inputs.precision import with_ties_restored
from companion.inputs.sample import Sample
from companion.smoothing.discontinuity.local_fits import inside, sides
from companion.smoothing.discontinuity.rounding import lowest_at_cutoff

PLACES = ("below", "at or above")


class Shocks(NamedTuple):
    """The covariance of what all the rows at one value of x share, and its degrees of freedom."""

    V: Array
    df: float


@dataclass(frozen=True)
class Rows:
    """x is the running variable less the cutoff, sorted. Y holds the outcome and any treatment."""

    names: tuple[str, ...]  # of the running variable, and then of Y's columns
    cutoff: float
    x: Array
    Y: Array
    w: Array
    cluster: Codes | None
    crossed: Codes | None = None  # further clusters, which cut across those
    shocks: Shocks | None = None

    @property
    def values(self) -> Codes:
        """Each row's place among the distinct values of x."""
        return run_labels(self.x[None])

    def within(self, h: float) -> "Rows":
        """The rows that a window gives any weight, with their clusters numbered afresh."""
        kept = inside(self.x, h)
        return replace(
            self,
            x=self.x[kept],
            Y=self.Y[kept],
            w=self.w[kept],
            cluster=None if self.cluster is None else renumbered(self.cluster[kept]),
            crossed=None if self.crossed is None else renumbered(self.crossed[kept]),
        )

    def require_values(self, option: str, h: float, degree: int) -> None:
        """A polynomial needs a distinct value of x for each of its coefficients."""
        x = self.x[inside(self.x, h)]
        for place, side in zip(PLACES, sides(x), strict=True):
            count = _distinct(x[side])
            if count <= degree:
                raise IdentificationError(
                    f"A {option} of {h:g} holds {count} of the {degree + 1} distinct values of "
                    f"{self.names[0]!r} that are needed {place} the cutoff. Widen it, or let it "
                    "be chosen for you."
                )

    def require_variation(self, h: float) -> None:
        for name, values in zip(self.names[1:], self.Y[inside(self.x, h)].T, strict=True):
            if values.min() == values.max():
                raise IdentificationError(
                    f"{name!r} is {values[0]:g} in every row within {h:g} of the cutoff, so it "
                    "neither jumps nor varies there. If it is a rare event, try a wider window."
                )


def read_rows(
    sample: Sample, running: Side, cutoff: float, columns: list[tuple[str, Array]]
) -> Rows:
    """The running variable, which must lie on both sides of the cutoff, and named ``columns``."""
    design, X = sample.regressors(running)
    if X.shape[1] != 1:
        raise InputError(
            "The formula needs one running variable, a column of numbers, as in 'y ~ x'. It has "
            f"{listing(design.names[1:]) or 'none'}. Check covariates with the result's balance()."
        )
    name = design.names[1]
    order = np.argsort(X[:, 0])
    x = _centred(X[:, 0].take(order), cutoff, name, sample.notes)
    counts = [_distinct(x[side]) for side in sides(x)]
    place = PLACES[np.argmin(counts)]
    if min(counts) == 0:
        raise IdentificationError(
            f"No row has {name!r} {place} the cutoff of {cutoff:g}: it runs from {X.min():g} to "
            f"{X.max():g}. Set cutoff to the value at which treatment changes. "
            + " ".join(sample.notes)
        )
    if min(counts) < 3:
        raise IdentificationError(
            f"{name!r} takes only {min(counts)} of the 3 distinct values {place} the cutoff that "
            "are needed to tell a jump from a curve."
        )
    names = (name, *(label for label, _ in columns))
    Y = np.column_stack([values[order] for _, values in columns])
    return Rows(names, cutoff, x, Y, sample.unit_weights[order], pick(sample.cluster, order))


def treatment_side(treatment: str, data: Any) -> Side:
    if not isinstance(treatment, str):
        raise InputError("treatment must be a column's name. Add it to the data first.")
    terms = [term for term in parse_side([treatment], "treatment", data).terms if str(term) != "1"]
    if len(terms) != 1:
        raise InputError(f"treatment must be one column or condition, not {treatment!r}.")
    return Side.of(terms)


def require_cutoff(cutoff: Any) -> None:
    if not _is_number(cutoff):
        raise InputError(
            f"cutoff must be one finite number, not {cutoff!r}. If the running variable is a date, "
            "make a column of days since the cutoff, and use that with cutoff=0."
        )


def require_window(option: str, h: Any) -> None:
    if h is not None and not (_is_number(h) and h > 0):
        raise InputError(f"{option} must be one positive, finite number, not {h!r}.")


def with_exact_cutoff(sample: Sample, running: Side, cutoff: float) -> Sample:
    """The sample as a condition such as ``I(x < 2)`` must see it, to agree on the rows' sides."""
    design, columns = sample.regressors(running)
    name = design.names[-1]
    if name not in sample.frame.floats:  # it is computed, and a condition would not read it
        return sample
    X = columns[:, -1]
    is_short = (lowest_at_cutoff(np.sort(X), cutoff) <= X) & (cutoff > X)
    return replace(sample, frame=sample.frame.assign({name: np.where(is_short, cutoff, X)}))


def _centred(X: Array, cutoff: float, name: str, notes: Notes) -> Array:
    """The sorted running variable less the cutoff, free of rounding error."""
    lowest = lowest_at_cutoff(X, cutoff)
    first, end = X.searchsorted([lowest, cutoff])
    if first < end:
        notes.append(
            f"Took {end - first:,} rows to be at the cutoff, and so above it, since {name!r} "
            f"falls short of it only by rounding, as with {lowest}."
        )
    below = with_ties_restored(X[:first])
    above = with_ties_restored(np.maximum(X[first:], cutoff))
    return np.concatenate([below, above]) - cutoff


def _is_number(value: Any) -> bool:
    is_real: bool = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_real and bool(np.isfinite(value))


def _distinct(x: Array) -> int:
    """How many values the sorted x takes, counting no further than three."""
    if not len(x):
        return 0
    second = x.searchsorted(x[0], "right")
    return 1 if second == len(x) else 2 + int(x[second] < x[-1])
