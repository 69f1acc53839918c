"""Read a selection model's data: who is selected, and the outcome equation of those who are."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array, Mask
from companion.errors import IdentificationError, InputError, listing
from companion.inputs.columns import read
from companion.inputs.design import Design, build, outcome_of
from companion.inputs.formula import Side, parse
from companion.inputs.frame import Frame, Labels
from companion.inputs.sample import Sample, prepare, require_varying
from companion.numerics.basis import Basis, orthogonalise, require_spare_rows
from companion.regression.ols import least_squares
from companion.regression.probit import indicator

EXACT_FIT = 1e-12  # of the largest outcome: smaller residuals are rounding error


class Formulas(NamedTuple):
    outcome: Side
    regressors: Side
    selected: Side | None  # None if a row is selected when its outcome is recorded
    selectors: Side


def parse_both(
    outcome_formula: str, selection_formula: str, data: pd.DataFrame, *reserved: str | None
) -> Formulas:
    """A dot in either formula does not stand for the other's outcome."""
    outcome, _ = parse(outcome_formula, data)
    is_implied = isinstance(selection_formula, str) and selection_formula.lstrip().startswith("~")
    if is_implied:
        selection_formula = outcome_formula.partition("~")[0] + selection_formula
    selected, _ = parse(selection_formula, data)
    reserved = (*reserved, *outcome.variables, *selected.variables)
    _, regressors = parse(outcome_formula, data, reserved=reserved)
    _, selectors = parse(selection_formula, data, reserved=reserved)
    return Formulas(outcome, regressors, None if is_implied else selected, selectors)


def read_selection(
    data: pd.DataFrame,
    formulas: Formulas,
    weights: str | None,
    cluster: str | None,
    cov: str | None,
) -> tuple[Sample, str, Mask]:
    """The rows that the selection equation can use, with the name and values of S."""
    outcome, _, selected, selectors = formulas
    if selected is not None:
        sample = prepare(data, [selected, selectors], weights, cluster, cov, "classical")
        try:
            return sample, *indicator(sample, selected)
        except IdentificationError as error:
            advice = "To select the rows whose outcome is not missing, leave the selection "
            advice += "formula's left side empty, as in '~ x + z'."
            raise IdentificationError(f"{str(error).strip()} {advice}") from None

    sample = prepare(data, [selectors], weights, cluster, cov, "classical")
    _, recorded, _ = read(data, outcome.variables, outcome.factors)
    S = recorded[sample.used]
    if S.all() or not S.any():
        raise IdentificationError(
            f"{listing(outcome.variables)} is missing in {'none' if S.all() else 'all'} of the "
            f"{sample.n:,} usable rows. Blank it in just the unselected ones, or put an indicator "
            "of selection on the left of the selection formula."
        )
    return sample, f"{outcome.terms[0]} being recorded", S


@dataclass(frozen=True)
class Outcome:
    """The outcome y and a ``basis`` for its regressors, in the sample's rows that are ``seen``."""

    name: str
    y: Array
    design: Design
    basis: Basis
    seen: Mask
    known: Mask  # which of the sample's rows have the regressors, selected or not
    frame: Frame  # those rows


def read_outcome(
    data: pd.DataFrame, formulas: Formulas, sample: Sample, selected_name: str, S: Mask
) -> Outcome:
    """The outcome is read only where S is 1, so the other rows may hold anything."""
    outcome, regressors, _, _ = formulas
    frame, known = _with_regressors(sample, S, data, formulas)
    seen = S & known
    rows = np.flatnonzero(sample.used).compress(seen)
    recorded, complete, gaps = read(data, outcome.variables, outcome.factors, rows)
    if gaps:
        raise InputError(
            f"{listing(gaps)} is missing in {np.sum(~complete):,} rows that {selected_name!r} "
            "marks as selected. Drop those rows if they are missing at random, or else "
            f"redefine {selected_name!r} to say whether the outcome was recorded."
        )
    name, y = outcome_of(outcome, recorded)

    # The levels and knots are those of the selected rows.
    own_columns = Frame({column: frame[column] for column in regressors.variables}, frame.index)
    selected = own_columns.take(np.flatnonzero(S[known])).without_unused_levels()
    design, X = build(regressors, selected, sparse=True)
    design = replace(design, dropped_levels=_unselected_levels(design, data))
    if "mills" in design.names:
        raise InputError("The name 'mills' is kept for the Mills ratio. Rename that column.")
    basis = orthogonalise(X)
    require_spare_rows(len(y), basis.rank + 1)  # the Mills ratio has a coefficient too
    _require_continuous(name, y)
    _, residuals, _ = least_squares(y, basis.Q, np.ones(len(y)))
    if residuals.std() <= EXACT_FIT * np.abs(y).max():
        raise IdentificationError(f"The regressors fit {name!r} exactly, so sigma is zero.")
    return Outcome(name, y, design, basis, seen, known, frame)


def _unselected_levels(design: Design, data: pd.DataFrame) -> dict[str, set[Any]]:
    """The levels in the data that no selected row has. Their predictions are blank."""
    unselected = {}
    for name, fitted in design.levels.items():
        column, _, _ = read(data, [name], factors=[name])
        unselected[name] = set(Labels.of(column[name]).levels) - set(fitted)
    return unselected


def _require_continuous(name: str, y: Array) -> None:
    """Both methods would read the shape of a yes-or-no outcome as selection."""
    require_varying(name, y)
    low = y.min()
    high = y.max()
    if not np.any((low < y) & (y < high)):
        raise IdentificationError(
            f"{name!r} is always {low:g} or {high:g} in the selected rows, and this model needs "
            "an outcome with a normal error. For an outcome that is only yes or no, use probit "
            f"on whether it is {high:g}, which describes the selected rows alone."
        )


def _with_regressors(
    sample: Sample, S: Mask, data: pd.DataFrame, formulas: Formulas
) -> tuple[Frame, Mask]:
    """The sample's rows for which the outcome's regressors are known, with those columns added."""
    side = formulas.regressors
    # The sample may hold others too, but a cluster's column was read as labels.
    unread = [name for name in side.variables if name not in formulas.selectors.variables]
    if not unread:
        return sample.frame, np.ones(sample.n, dtype=bool)
    extra, complete, gaps = read(data, unread, side.factors)
    known = complete[sample.used]
    lost = np.sum(S & ~known)
    if lost == S.sum():
        raise InputError(f"Every selected row has a missing value in {listing(gaps)}.")
    if lost:  # dropping rows of one kind only would distort the probit
        sample.notes.append(
            f"Dropped {lost:,} selected rows with a missing value in {listing(gaps)} from the "
            "outcome equation. They still count as selected."
        )
    frame = sample.frame if known.all() else sample.frame.take(known)
    return Frame(frame | extra.take(sample.used[complete]), frame.index), known
