r"""Marginal effects, with delta-method errors, for any model of linear indices.

A model predicts m(v_1, v_2, ...) from the indices v_j = X_j b_j. A number x gets the average of

    dm/dx = sum over j of (dm/dv_j) (dX_j/dx) b_j,

and a factor gets the average change in m from its base level to each other one. Each effect
travels as one vector: its value, then its gradient in theta = (b_1, b_2, ...).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array, dense
from companion.errors import InputError, Notes, listing
from companion.inference.estimates import Estimates
from companion.inputs.frame import Frame, Labels
from companion.numerics.basis import MAX_COEFFICIENTS
from companion.numerics.linear import unit_rows
from companion.results.averages import Average, Terms
from companion.results.bounded import limits
from companion.results.interpolation import interpolated
from companion.results.labels import NO_ESTIMATE, derive, part_of
from companion.results.plots import coefficient_plot, grid_plot
from companion.results.predictions import Indices
from companion.results.result import Result
from companion.results.scenarios import At, By, Scenario, scenarios
from companion.results.slopes import column_slopes
from companion.results.table_rows import matching
from companion.results.view import View

# A factor in an interaction has its terms built again for each level. This is about a minute.
MAX_REBUILT_CELLS = 10**10
COLUMN_OVERHEAD = 10_000  # rows that take as long to fill as formulaic takes to start a column

# Persistent errors can make the hidden part of a variance tens of times larger than is assumed.
NOTICEABLE = 1.05  # times the variance that is seen

AS_FACTOR = "If a variable has few values, write it as C(x), whose effects need no slope."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Averages(Result):
    """Marginal effects or average predictions."""

    _settings: tuple[dict[str, Any], ...]  # of each row
    _grid: tuple[str, ...]  # the variables that were given a list of values
    _bounds: tuple[float, float] = (-np.inf, np.inf)
    _bends: Array | float = 0.0
    _draws: Array | None = None  # of each row, if the interval must also hold most of them

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """As for any result, with a column for each variable of ``by`` or of a grid."""
        table = super().tidy(alpha)
        settings = pd.DataFrame(list(self._settings), table.index)
        for name, values in settings.items():
            table[f"{name}_" if name in table else name] = values
        return table

    def plot(self, effect: str | None = None, *, ax: Any = None, alpha: float = 0.05) -> Any:
        """Draw the rows with pointwise intervals on matplotlib axes, and return them.

        ``effect`` picks one variable's marginal effects. If that leaves one quantity, and ``at``
        has a list of numbers, it is drawn along the last such list, with a line for each group.
        Otherwise each row gets a marker and a bar.
        """
        table = super().tidy(alpha)
        settings = pd.DataFrame(list(self._settings), table.index)
        if effect is not None:
            table = table.loc[matching("effect", effect, self.names)]
            settings = settings.loc[table.index]
        quantities = {name.partition(" | ")[0] for name in table.index if " | " in name}
        numeric = [
            name for name in self._grid if pd.api.types.is_any_real_numeric_dtype(settings[name])
        ]
        if len(quantities) > 1 or not numeric:
            return coefficient_plot({"": table}, self.title, ax)

        x = numeric[-1]
        groups = settings.drop(columns=[x, *(["effect"] if quantities else [])])
        titles = [
            ", ".join(f"{key}={groups.at[row, key]}" for key in groups) for row in table.index
        ]
        by_title = table.set_index(settings[x]).groupby(np.array(titles), sort=False)
        lines = {str(title): rows.sort_index() for title, rows in by_title}
        ylabel = f"Effect of {quantities.pop()}" if quantities else "Average prediction"
        return grid_plot(lines, x, ylabel, ax)

    @property
    def _column_notes(self) -> tuple[str, ...]:
        """The rows have the names of coefficients, so only the title tells what they are."""
        return (f"{self.title}.", *self.notes)

    def _inference(self, alpha: float = 0.05) -> dict[str, Array]:
        table = super()._inference(alpha)
        if self._bounds == (-np.inf, np.inf) and self._draws is None:
            return table
        margin = table["upper"] - table["estimate"]
        lower, upper = limits(table["estimate"], margin, *self._bounds, self._bends)
        if self._draws is not None:
            low, high = np.quantile(self._draws, [alpha / 2, 1 - alpha / 2], axis=1)
            lower = np.minimum(lower, low)
            upper = np.maximum(upper, high)
        return table | {"lower": lower, "upper": upper}


class _Row(NamedTuple):
    label: str
    settings: dict[str, Any]
    vector: Array
    is_absorbed: bool = False


def marginal_effects(view: View, at: At, by: By, data: Any) -> Averages:
    """In each scenario, a row for each number and for each level of a factor but its base."""
    view = view.for_averages(at_means=at == "means")
    indices = view.indices
    variables = dict.fromkeys(name for design in indices.designs for name in design.variables)
    levels = {name: its for design in indices.designs for name, its in design.levels.items()}
    bases = {name: _base_level(indices, name, its[0]) for name, its in levels.items()}

    notes = Notes(view.fit.notes)
    by_effect: dict[str, list[_Row]] = {}
    for scenario in scenarios(indices, at, by, data, notes):
        average = Average(indices, view.response, scenario, at_means=at == "means")
        for name in variables:
            is_limit = name in view.limits
            if name in levels:
                effects = _factor_effects(average, name, levels[name], bases[name], is_limit, notes)
            else:
                effects = _number_effect(average, name, scenario, is_limit, notes)
            for effect, vector in effects.items():
                settings = {"effect": effect, **scenario.settings} if scenario.settings else {}
                row = _Row(scenario.label(effect), settings, vector, name in view.absorbed)
                by_effect.setdefault(effect, []).append(row)
        if sum(map(len, by_effect.values())) > MAX_COEFFICIENTS:
            raise InputError(
                f"That makes over {MAX_COEFFICIENTS:,} effects, the limit. Use fewer values."
            )
    if not by_effect:
        reasons = notes[len(view.fit.notes) :]
        raise InputError(
            " ".join(["The model has no variable whose effect can be computed.", *reasons])
        )

    if moving := [name for name in variables if name in view.limits]:
        notes.append(f"The effect of {listing(moving)} includes that of moving the limit.")
    if from_first := [name for name, its in levels.items() if bases[name] == its[0]]:
        notes.append(f"Effects of {listing(from_first)} are changes from the first level.")
    for name, base in bases.items():
        if name not in from_first:
            notes.append(f"Effects of {name!r} are changes from {base!r}.")
    rows = [row for its_rows in by_effect.values() for row in its_rows]
    title = _title(f"marginal effects on {view.subject}", at)
    return _labelled(view, title, at, rows, notes)


def average_prediction(view: View, at: At, by: By, data: Any) -> Averages:
    """The mean prediction in each scenario."""
    view = view.for_averages(at_means=at == "means")
    notes = Notes(view.fit.notes)
    rows = []
    draws = []
    for scenario in scenarios(view.indices, at, by, data, notes):
        average = Average(view.indices, view.response, scenario, at_means=at == "means")
        rows.append(_Row(scenario.label() or "prediction", scenario.settings, average.level()))
        if view.has_kinks:
            draws.append(average.simulated())
    bends = np.array([view.bend_of(row.vector[1:]) for row in rows])
    title = _title(f"prediction of {view.subject}", at)
    simulated = np.array(draws) if draws else None
    return _labelled(
        view, title, at, rows, notes, _bounds=view.bounds, _bends=bends, _draws=simulated
    )


def _labelled(
    view: View, title: str, at: At, rows: list[_Row], notes: Notes, **fields: Any
) -> Averages:
    names, settings, vectors, is_absorbed = zip(*rows, strict=True)
    table = np.array(vectors)
    estimates = view.indices.estimates.transformed(J=table[:, 1:], values=table[:, 0])
    seen = estimates.leaving_free(np.array(is_absorbed))
    estimates = seen.with_unseen_noise()
    if np.any(estimates.V.diagonal() > NOTICEABLE * seen.V.diagonal()):
        notes.warn(
            "Part of each average's noise is in single rows' or clusters' own dummies, where no "
            "residual shows it. It is taken to be like the noise that is seen, which is too little "
            "if errors persist within a cluster. A difference that cancels those dummies is not "
            "affected."
        )
    _explain_undetermined(view, names, estimates, notes)
    result = derive(view.fit, title, names, estimates, notes)
    grid = tuple(name for name in settings[0] if isinstance(at, Mapping) and name in at)
    coefficients = [name for design in view.indices.designs for name in design.names]
    tests = [view.fit._own_test(coefficients, vector[0], vector[1:]) for vector in vectors]
    return part_of(
        result,
        slice(None),
        Averages,
        title,
        names,
        _settings=settings,
        _grid=grid,
        _own_tests={row: test for row, test in enumerate(tests) if test},
        **fields,
    )


def _explain_undetermined(view: View, names: Sequence[str], fit: Estimates, notes: Notes) -> None:
    """Where some coefficients could be infinite, they are the cause, and not collinearity."""
    undetermined = fit.unidentified(unit_rows(len(names)))
    if undetermined.any() and (view.certainty is not None or view.fit._unbounded):
        notes.explained = frozenset(names)
        advice = f" {AS_FACTOR}" if view.certainty is not None else ""
        notes.warn(
            f"{NO_ESTIMATE} {listing(compress(names, undetermined))}: each depends on a "
            f"coefficient that has no finite estimate.{advice}"
        )


def _base_level(indices: Indices, name: str, first: Any) -> Any:
    """The base that some term chooses for a factor, or else its first level."""
    chosen = [base for design in indices.designs for base in design.base_levels(name)]
    return next((base for base in chosen if base != first), first)


def _number_effect(
    average: Average, name: str, scenario: Scenario, is_limit: bool, notes: Notes
) -> dict[str, Array]:
    """The derivative or, where there is none, the effect of one more unit or of a switch."""
    terms = average.terms_of(name)
    fitted = average.indices.frame
    slopes = [column_slopes(part.design, part.b, name, average.frame, fitted) for part in terms]
    label = scenario.label(name)
    if all(slope is not None for slope in slopes):
        derivative = average.derivative(terms, slopes)
        if is_limit:
            derivative = derivative + average.derivative_as_limit(name)
        if _is_determined(average, derivative) or not np.isin(fitted[name], (0, 1)).all():
            return {name: derivative}
        # A dummy that predicts some rows perfectly has no slope, but it still makes a change.
        switch = average.when(terms, name, 1.0) - average.when(terms, name, 0.0)
        if _is_determined(average, switch):
            notes.append(f"The effect of {label!r} is the change from 0 to 1: it has no slope.")
        return {name: switch}

    values = np.unique(fitted[name])
    if len(values) == 2:  # one more unit would take half the rows to a value that nobody has
        low, high = values
        notes.append(f"The effect of {label!r} is the change from {low:g} to {high:g}.")
        return {name: average.when(terms, name, high) - average.when(terms, name, low)}

    reason = "a term jumps or has an infinite slope"
    change = _one_more_unit(average, terms, name)
    if change is None:
        notes.warn(
            f"No effect is given for {label!r}: {reason}, and these data cannot show the effect "
            "of one more unit. Compare predictions at two of its values."
        )
        return {}
    notes.append(f"The effect of {label!r} is that of one more unit, because {reason}.")
    return {name: change}


def _is_determined(average: Average, effect: Array) -> bool:
    gradient = effect[None, 1:]
    return not average.indices.estimates.unidentified(gradient).any()


def _one_more_unit(average: Average, terms: list[Terms], name: str) -> Array | None:
    if np.ptp(average.indices.frame[name]) <= 1:  # rows would leave the range of the data
        return None
    x = average.frame[name]
    try:
        change = average.when(terms, name, x + 1) - average.when(terms, name, x)
    except InputError:  # past a spline's last knot, or into a level that the fit never saw
        return None
    return change if change.any() else None  # if no row crosses a step, nothing was measured


def _factor_effects(
    average: Average, name: str, levels: tuple[Any, ...], base: Any, is_limit: bool, notes: Notes
) -> dict[str, Array]:
    """The change from the base level to each other one, with every row given that level."""
    terms = average.terms_of(name)
    columns = sum(len(part.design.names) for part in terms)
    if not is_limit and all(part.design.variables == (name,) for part in terms):
        means = _means_by_shifting(average, terms, name, levels)
    elif len(levels) * columns * (average.frame.n + COLUMN_OVERHEAD) <= MAX_REBUILT_CELLS:
        means = np.array([average.when(terms, name, level) for level in levels])
    else:
        notes.warn(
            f"No effect is given for {name!r}: its {len(levels):,} levels enter an interaction, "
            "which is past the limit on work. Compare predictions at two of its values."
        )
        return {}
    changes = means - means[levels.index(base)]
    return {
        name if level is True else f"{name}[T.{level}]": change
        for level, change in zip(levels, changes, strict=True)
        if level != base
    }


def _means_by_shifting(
    average: Average, terms: list[Terms], name: str, levels: tuple[Any, ...]
) -> Array:
    """The mean at each level of a factor that interacts with nothing, and so only shifts."""
    column = average.indices.frame[name]
    if isinstance(column, Labels):
        each_level: Any = Labels(np.arange(len(levels)), levels)
    else:
        each_level = np.array(levels, dtype=column.dtype)
    one_row_a_level = Frame({name: each_level}, pd.RangeIndex(len(levels)))
    codings = [part.design.matrix(one_row_a_level) for part in terms]
    shifts = np.column_stack([X @ part.b for part, X in zip(terms, codings, strict=True)])

    table = interpolated(lambda shift: average.shifted(terms, shift), shifts)
    means, slopes = np.hsplit(table, [-len(terms)])
    gradients = means[:, 1:]
    for part, coding, slope in zip(terms, codings, slopes.T, strict=True):
        gradients[:, part.positions] = slope[:, None] * dense(coding)
    return np.column_stack([means[:, 0], gradients])


def _title(what: str, at: At) -> str:
    if at == "means":
        return f"{what[0].upper()}{what[1:]} at the means"
    given = at.items() if isinstance(at, Mapping) else ()
    fixed = [f"{name} = {value}" for name, value in given if not pd.api.types.is_list_like(value)]
    return f"Average {what} at {', '.join(fixed)}" if fixed else f"Average {what}"
