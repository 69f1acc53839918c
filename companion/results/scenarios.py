"""What ``at`` and ``by`` ask for: the rows to average over, and the values to set in them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes, pick
from companion.errors import InputError, Notes, listing, require_choice
from companion.inputs.columns import read
from companion.inputs.frame import Frame, Labels
from companion.inputs.libraries import index_of, require_frame
from companion.inputs.sample import column_names
from companion.results.predictions import Indices

At = str | Mapping[str, Any]
By = str | Sequence[str] | None

MAX_SCENARIOS = 1_000  # each builds the model's matrices again, which takes milliseconds at least


@dataclass(frozen=True)
class Scenario:
    """One group's rows, at one point of the grid."""

    settings: dict[str, Any]  # what tells it from the other scenarios
    frame: Frame
    weights: Array | None

    def label(self, name: str = "") -> str:
        """Such as ``"educ | female=1, age=30"``."""
        settings = ", ".join(f"{key}={_text(value)}" for key, value in self.settings.items())
        return " | ".join(filter(None, [name, settings]))


def scenarios(indices: Indices, at: At, by: By, data: Any, notes: Notes) -> Iterator[Scenario]:
    """Each group of ``by`` at each combination of the values in ``at``."""
    for design in indices.designs:
        design.require_rowwise(indices.frame)
    fixed, grid = _read_at(indices.frame, at)
    names = column_names("by", by)
    if both := [name for name in names if name in grid]:
        raise InputError(f"{listing(both)} is in both at and by. Set it, or group by it.")
    groups = _groups(indices, names, data, notes)
    count = len(groups) * math.prod(map(len, grid.values()))
    if count > MAX_SCENARIOS:
        raise InputError(
            f"at and by make {count:,} combinations, and the limit is {MAX_SCENARIOS:,}. "
            "Use fewer values, or bin the column."
        )

    for group, rows in groups:
        frame = indices.frame.take(rows)
        weights = pick(indices.weights, rows)
        if at == "means":
            fixed = _means(indices, frame, weights)
        for values in product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            yield Scenario(group | point, frame.assign(fixed | point), weights)


def _read_at(frame: Frame, at: At) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The variables that ``at`` sets to one value, and those for which it lists values."""
    fixed: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    if not isinstance(at, Mapping):
        if not isinstance(at, str):
            raise InputError("at must be 'average', 'means' or a dict, as in at={'age': 40}.")
        require_choice("at", at, ("average", "means"))
        return fixed, grid
    for name, given in at.items():
        if name not in frame:
            raise InputError(f"at names {name!r}, but the model uses {listing(frame)}.")
        is_list = pd.api.types.is_list_like(given)
        values = list(given) if is_list else [given]
        if not values or any(np.ndim(value) or pd.isna(value) for value in values):
            raise InputError(f"at needs a value or a list of values for {name!r}, none missing.")
        if is_list:
            grid[name] = list(dict.fromkeys(values))
        else:
            fixed[name] = given
    return fixed, grid


def _means(indices: Indices, frame: Frame, weights: Array | None) -> dict[str, Any]:
    factors = {name for design in indices.designs for name in design.levels}
    numbers = [name for name in frame.floats if name not in factors]
    return {name: np.average(frame[name], weights=weights) for name in numbers}


def _groups(
    indices: Indices, names: Sequence[str], data: Any, notes: Notes
) -> list[tuple[dict[str, Any], Codes | slice]]:
    """Each combination of the named columns' values that occurs, and its fitted rows."""
    frame = indices.frame
    if not names:
        if data is not None:
            raise InputError("data only supplies the columns of by. For new rows, use predict.")
        return [({}, slice(None))]

    rows = np.arange(frame.n)
    others = [name for name in names if name not in frame]
    if data is not None:
        positions = _fitted_positions(indices, data)
        extra, complete, gaps = read(data, others, factors=others, rows=positions)
        rows = rows[complete]
        if not len(rows):
            raise InputError(f"Every fitted row has a missing value in {listing(gaps)}.")
        if gaps:
            notes.append(f"Groups leave out {frame.n - len(rows):,} rows with no {listing(gaps)}.")
        frame = Frame(frame.take(rows) | extra, extra.index)
    elif others:
        raise InputError(
            f"The fit keeps only the columns that it used, and {listing(others)} is not one. "
            "Pass the frame that was fitted too, as data=."
        )

    columns = {name: Labels.of(frame[name]) for name in names}
    codes = pd.DataFrame({name: column.codes for name, column in columns.items()})
    return [
        ({name: x.levels[x.codes[members[0]]] for name, x in columns.items()}, rows[members])
        for members in codes.groupby(list(names)).indices.values()
    ]


def _fitted_positions(indices: Indices, data: Any) -> Codes:
    """Where the fitted rows stand in ``data``, which must hold the same regressors there."""
    require_frame(data)
    frame = indices.frame
    index = index_of(data)
    if index.equals(frame.index):
        positions = np.arange(frame.n)
    elif index.is_unique and frame.index.is_unique:
        positions = index.get_indexer(frame.index)
    else:
        raise InputError(
            "The index repeats, so the fitted rows cannot be found in data. "
            "Fit again to data.reset_index(drop=True)."
        )

    advice = "Pass the frame that was fitted, with any new columns added."
    if np.any(positions < 0):
        raise InputError(f"data lacks {np.sum(positions < 0):,} of the fitted rows. {advice}")
    for design in indices.designs:
        found, _, _ = read(data, design.variables, design.levels, positions)
        for name in design.variables:
            if not np.array_equal(_values(found[name]), _values(frame[name])):
                raise InputError(f"{name!r} is not what it was in the fitted rows. {advice}")
    return positions


def _values(column: Any) -> Any:
    return column.series().to_numpy() if isinstance(column, Labels) else column


def _text(value: Any) -> str:
    """A float without the rounding error in its last digits."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)
