"""Chapter 3's identification conditions, checked in the sample at CLAD's minimum."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Mask
from companion.censoring.clad_form import StandardForm
from companion.censoring.powell import Problem, Vertex
from companion.errors import IdentificationError, Notes, listing
from companion.numerics.basis import exact_product, orthogonalise

ROWS_PER_COEFFICIENT = 10  # fewer uncensored fits are what noise gives when no quantile is inside
THIN = 0.1  # a smaller share of uncensored fits is worth a warning
# The slopes' bias, in standard errors, grows like the root of k^2 over the uncensored fits.
SLIGHTLY_CROWDED = 1  # there simulated slopes are off by a third of an error,
CROWDED = 2  # and there by half
QUANTILES_TRIED = 4  # for advice. Each costs a whole search


class Evidence(NamedTuple):
    """What the rows fitted between their limits can determine."""

    inside: Mask
    rank: int  # the number of coefficients that are not redundant
    null: Array | None  # directions in which the coefficients are free to move
    loose: Mask  # the coefficients that move in them, redundant ones apart

    @property
    def n_inside(self) -> int:
        return int(self.inside.sum())

    @property
    def is_thin(self) -> bool:
        return self.n_inside < THIN * len(self.inside)

    @property
    def is_too_thin(self) -> bool:
        return self.is_thin and self.n_inside < ROWS_PER_COEFFICIENT * self.rank

    @property
    def crowding(self) -> float:
        """A coefficient with few rows can pick which of them are censored, if any are."""
        return 0.0 if self.inside.all() else self.rank**2 / max(self.n_inside, 1)

    @property
    def may_be_biased(self) -> bool:
        return self.crowding > SLIGHTLY_CROWDED

    @property
    def is_refused(self) -> bool:
        determines_none = self.null is not None and bool(self.null.any(axis=1).all())
        return self.is_too_thin or (determines_none and bool(self.loose.any()))

    @property
    def faults(self) -> tuple[bool, int, bool]:
        """The gravest first, so that a smaller tuple means a better fit."""
        return self.is_refused, int(self.loose.sum()), self.is_thin


def weigh_evidence(X: Array, form: StandardForm, vertex: Vertex) -> Evidence:
    """Find the rows fitted between their limits, and the coefficients that they leave free.

    Any k rows can be fitted exactly, so the basis is no evidence that a quantile clears a limit:
    a line that is censored for a whole group can still poke out at one of its rows. The exception
    is a row that determines something on which only the basis bears, such as its own dummy.
    """
    inside = form.is_inside(vertex)
    in_basis = form.is_in_basis(vertex)
    null = _null_space(X[inside & ~in_basis])
    if null.shape[1] > form.null.shape[1]:
        indispensable = exact_product(X, _null_space(X[~in_basis])).any(axis=1)
        null = _null_space(X[inside & (~in_basis | indispensable)])
    loose = np.asarray(null.any(axis=1) & ~form.null.any(axis=1))
    return Evidence(inside, len(vertex.b), null if null.size else None, loose)


def _null_space(X: Array) -> Array:
    return orthogonalise(X).null if len(X) else np.eye(X.shape[1])


def require_identified(
    problem: Problem,
    evidence: Evidence,
    evidence_at: Callable[[float], Evidence],
    objective: float,
    outcome: str,
    names: Sequence[str],
    notes: Notes,
) -> None:
    """Refuse a minimum that determines nothing, and warn of one that is thin or partly loose."""
    if evidence.crowding > CROWDED and not evidence.is_refused:
        notes.warn(
            f"{evidence.rank:,} coefficients are many for {evidence.n_inside:,} fitted values "
            "between the limits. The slopes then tend to be too far from zero (the incidental "
            "parameter problem). Merge small levels of a factor, or use fewer terms."
        )
    if not any(evidence.faults):
        return
    found = f"{evidence.n_inside:,} of {len(problem.y):,} fitted values lie between the limits"
    unpinned = f"{found}, and they do not pin down {listing(compress(names, evidence.loose))}"
    advice = _advice(problem, evidence, evidence_at)
    if evidence.is_refused:
        quantile = "median" if problem.tau == 0.5 else f"{problem.tau:g} quantile"
        too_few = f"only {found}, for {evidence.rank} coefficients"
        raise IdentificationError(
            f"The {quantile} of {outcome!r} is not identified. At the lowest criterion found, "
            f"{objective:.7g}, {too_few if evidence.is_too_thin else unpinned}. {advice}"
        )
    if evidence.loose.any():
        notes.warn(f"Only {unpinned}, for which no estimate is given. {advice}")
        notes.unbounded |= set(compress(names, evidence.loose))
    else:
        notes.warn(f"Only {found}, and the estimates rest on those rows. {advice}")


def _advice(problem: Problem, evidence: Evidence, evidence_at: Callable[[float], Evidence]) -> str:
    """Name a quantile only after a fit there has turned out better."""
    tried = []
    for tau in _other_quantiles(problem):
        other = evidence_at(tau)
        if not other.is_refused and other.faults < evidence.faults:
            way = "higher" if tau > problem.tau else "lower"
            return f"Try a {way} quantile, such as quantile={tau}."
        tried.append(str(tau))
    if not tried:
        return "No other quantile is further from the limits."
    return f"It is no better at the quantiles {', '.join(tried)}."


def _other_quantiles(problem: Problem) -> Iterator[float]:
    """The quantile midway between the censored shares, then ever further from the fuller limit."""
    low = np.average(problem.y == problem.left, weights=problem.w)
    high = np.average(problem.y == problem.right, weights=problem.w)
    if low == high == 0:
        return
    end = 1.0 if low > high else 0.0
    midway = (low + 1 - high) / 2
    past_midway = abs(end - problem.tau) <= abs(end - midway)
    has_two_piles = min(low, high) > 0
    tau = midway if has_two_piles or not past_midway else (problem.tau + end) / 2
    for _ in range(QUANTILES_TRIED):
        shown = _rounded(tau)
        if shown != problem.tau and 0 < shown < 1:
            yield shown
        tau = (tau + end) / 2


def _rounded(tau: float) -> float:
    """To two decimals, or to as many more as keep it clear of 0 and 1."""
    gap = max(min(tau, 1 - tau), np.finfo(float).eps)
    return round(float(tau), max(2, int(np.ceil(-np.log10(gap / 2)))))
