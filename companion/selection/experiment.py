"""The arrays of an experiment whose outcome is seen only for some rows, divided into cells."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes, Mask
from companion.errors import IdentificationError, InputError, listing, require_choice
from companion.inputs.columns import read
from companion.inputs.design import NotFinite, outcome_of, split_factors
from companion.inputs.formula import Side, parse, parse_side, plain
from companion.inputs.frame import Labels
from companion.inputs.libraries import column_labels
from companion.inputs.sample import Sample, prepare, require_varying, yes_or_no
from companion.selection.cells import balanced_weights, form_cells, pool_thin_cells, with_both_arms

ROUNDING = 1e-10  # shares that differ by less are equal


class Ranked(NamedTuple):
    """The selected rows of one arm of one cell, from the lowest outcome to the highest."""

    y: Array
    mass: Array  # each row's share of the arm, unselected rows included


@dataclass(frozen=True)
class Experiment:
    """Outcome Y (zero where it is not seen), treatment D and selection S, for every row.

    The weights w add up to one in each arm, and give both arms the same mix of cells.
    """

    sample: Sample
    outcome: str
    treatment: str
    Y: Array
    D: Mask
    S: Mask
    w: Array
    cell: Codes
    labels: list[str]

    @cached_property
    def arm(self) -> Codes:
        """Each row's place in a table that has a line for each cell, and columns D = 0 and 1."""
        return 2 * self.cell + self.D

    @cached_property
    def ranked(self) -> list[tuple[Ranked, Ranked]]:
        """Each cell's selected controls and treated."""
        seen = np.flatnonzero(self.S)
        arms = 2 * len(self.labels)
        arm = self.arm[seen].astype(np.min_scalar_type(arms))  # small integers sort far sooner
        ends = np.bincount(arm, minlength=arms).cumsum()
        members = np.split(seen[np.argsort(arm, kind="stable")], ends[:-1])

        ranked = []
        for rows, share in zip(members, self.shares.repeat(2), strict=True):
            in_order = rows[np.argsort(self.Y[rows])]
            ranked.append(Ranked(self.Y[in_order], self.w[in_order] / share))
        return list(zip(ranked[::2], ranked[1::2], strict=True))

    @cached_property
    def shares(self) -> Array:
        """Each cell's share of the population."""
        of_arms = np.bincount(self.arm, self.w).astype(float)
        return of_arms[::2]  # a cell's two arms have the same weight

    @cached_property
    def rates(self) -> Array:
        """Each cell's selection rates s0 and s1."""
        return self.means(self.S)

    @cached_property
    def gaps(self) -> Array:
        """Each cell's s1 - s0."""
        gaps = self.rates[:, 1] - self.rates[:, 0]
        return np.where(abs(gaps) < ROUNDING, 0, gaps)

    @cached_property
    def coarseness(self) -> float:
        """How much of the mean distance between two outcomes is due to a single gap.

        It is 1 for yes or no, and near 0 for a continuous outcome.
        """
        values, counts = np.unique(self.Y.compress(self.S), return_counts=True)
        below = counts.cumsum()[:-1] / counts.sum()
        parts = np.diff(values) * below * (1 - below)
        return float(parts.max() / parts.sum())

    def means(self, values: Array | Mask) -> Array:
        """A row for each cell, with the mean among its controls and that among its treated."""
        totals = np.bincount(self.arm, self.w * values)
        return totals.reshape(-1, 2) / self.shares[:, None]


def read_experiment(
    formula: str,
    data: pd.DataFrame,
    selected: str | None,
    by: str | list[str] | None,
    cov: str | None,
    cluster: str | None,
    weights: str | None,
) -> Experiment:
    """Check the arguments of ``lee_bounds``, and turn them into arrays."""
    if cov is not None:
        require_choice("cov", cov, ("jackknife", "robust"))
    if not isinstance(selected, str | None):
        raise InputError("selected must be a column's name, or a condition such as 'I(y > 0)'.")
    outcome_side, treatment_side = parse(formula, data, reserved=(weights, cluster, selected))
    selected_side = _side(selected, "selected", data)
    by_side = _side(by, "by", data)
    sample = prepare(data, [treatment_side, by_side], weights, cluster, cov)

    treatment, D = _treatment(sample, treatment_side)
    cell, labels = form_cells(by_side, sample.frame)
    kept = with_both_arms(cell, labels, D, sample.notes)
    if not kept.all():
        sample = sample.subset(kept)
        D = D[kept]
        present, cell = np.unique(cell[kept], return_inverse=True)
        labels = [labels[x] for x in present]

    if selected is None:
        _, S, _ = read(data, outcome_side.variables, rows=np.flatnonzero(sample.used))
    else:
        S = _selection(data, selected_side, outcome_side, sample)
    for arm, rows in (("treated", D), ("control", ~D)):
        if not np.any(S & rows):
            raise IdentificationError(
                f"None of the {rows.sum():,} {arm} rows of {treatment!r} is selected, so nobody "
                "is known to be selected in both arms."
            )
    _check_none_lost(data, outcome_side, sample, S)
    outcome, Y = _outcome(data, outcome_side, sample, S)

    w = balanced_weights(cell, D, sample.unit_weights)
    cell, labels = pool_thin_cells(cell, labels, D, S, sample)
    trial = Experiment(sample, outcome, treatment, Y, D, S, w, cell, labels)
    if not trial.rates.min(axis=1).any():
        raise IdentificationError("No cell of by has selected rows in both arms. Use fewer cells.")
    return trial


def _side(spec: str | list[str] | None, option: str, data: pd.DataFrame) -> Side:
    """An option's terms. A column's name needs no quoting."""
    if spec is None:
        return plain()
    is_name = isinstance(spec, str) and spec in column_labels(data)
    return parse_side([str(spec)] if is_name else spec, option, data)


def _single_column(sample: Sample, side: Side, role: str) -> tuple[str, Array]:
    terms = [str(term) for term in side.terms if term.degree > 0]
    if len(terms) != 1:
        raise InputError(
            f"{role} must be one term, but it is {listing(terms) or 'empty'}. Covariates go in by=."
        )
    design, X = sample.regressors(side)
    if X.shape[1] == 0:
        raise IdentificationError(f"{terms[0]!r} is the same in all {sample.n:,} usable rows.")
    if X.shape[1] > 1:
        raise InputError(
            f"{role} must take two values, but {terms[0]!r} takes more. Keep the rows of two, "
            "or write a condition such as I(arm == 'a')."
        )
    return design.names[1], X[:, 0]


def _treatment(sample: Sample, side: Side) -> tuple[str, Mask]:
    name, values = _single_column(sample, side, "The treatment")
    D = yes_or_no(name, values)
    if D.all() or not D.any():
        missing = "control" if D.all() else "treated"
        message = f"There is no {missing} group: {name!r} is {values[0]:g} in every usable row."
        raise IdentificationError(" ".join([message, *sample.notes]))
    column = side.variables[0]
    if isinstance(labels := sample.frame[column], Labels) and not side.computed:
        treated = labels.levels[labels.codes[D.argmax()]]
        control = labels.levels[labels.codes[D.argmin()]]
        sample.notes.append(
            f"The rows labelled {treated!r} count as the treated. For the reverse, write "
            f"I({column} == {control!r})."
        )
    return name, D


def _selection(data: pd.DataFrame, side: Side, outcome: Side, sample: Sample) -> Mask:
    """Rows of which nothing is recorded are unselected. Dropping them would hide attrition."""
    rows = np.flatnonzero(sample.used)
    frame, known, gaps = read(data, side.variables, side.factors, rows)
    if gaps:
        _, recorded, _ = read(data, outcome.variables, outcome.variables, rows[~known])
        if recorded.any():
            raise InputError(
                f"{listing(gaps)} is missing in {recorded.sum():,} rows that have an outcome, so "
                "it does not say whether they are selected. Fill it in."
            )
        sample.notes.append(
            f"{listing(gaps)} is missing in {np.sum(~known):,} rows with no outcome. They count as "
            "unselected."
        )
    name, values = _single_column(replace(sample, frame=frame), side, "selected")
    factors, _ = split_factors(side, frame)
    if factors and isinstance(labels := frame[side.variables[0]], Labels):
        raise InputError(
            f"selected holds the labels {listing(labels.levels)}. Say which of them is selected, "
            f'as in selected="I({side.variables[0]} == {labels.levels[0]!r})".'
        )
    S = np.zeros(sample.n, dtype=bool)
    S[known] = yes_or_no(name, values)
    return S


def _check_none_lost(data: pd.DataFrame, outcome: Side, sample: Sample, S: Mask) -> None:
    """A cluster or cell that was recorded at the follow-up is missing for those who left."""
    _, recorded, _ = read(data, outcome.variables, outcome.variables, np.flatnonzero(~sample.used))
    lost = np.sum(~recorded)
    kept = np.sum(~S)
    advice = (
        "Give them a treatment, and any weight, cluster or cell, as at the start of the experiment."
    )
    if lost and not kept:
        raise IdentificationError(
            f"All {lost:,} rows without an outcome were dropped, and the bounds need them. "
            f"{' '.join(sample.notes)} {advice}"
        )
    if lost > kept:
        sample.notes.warn(
            f"{lost:,} rows without an outcome were dropped, and only {kept:,} unselected rows "
            f"remain. If they were in the experiment, the bounds need them. {advice}"
        )
    elif not kept:
        sample.notes.append(
            "Every row is selected, so nothing is trimmed. The bounds need any rows without an "
            "outcome to be in the data too."
        )


def _outcome(data: pd.DataFrame, side: Side, sample: Sample, S: Mask) -> tuple[str, Array]:
    """Only the selected rows are read, so the others may hold anything."""
    seen = np.flatnonzero(S)
    frame, complete, gaps = read(data, side.variables, rows=np.flatnonzero(sample.used)[seen])
    if gaps:
        raise InputError(
            f"{listing(gaps)} is missing in {np.sum(~complete):,} selected rows. Dropping them "
            "would change the selection rates. Mark them as not selected."
        )
    try:
        name, y = outcome_of(side, frame)
    except NotFinite as error:
        raise InputError(
            f"{error.fact} Keep those rows, and mark them as not selected with a condition such as "
            f"selected='I({side.variables[0]} > 0)'."
        ) from None
    require_varying(name, y)
    Y = np.zeros(sample.n)
    Y[seen] = y
    return name, Y
