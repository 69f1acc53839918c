"""The rows and levels at which a selection model can predict an outcome.

The outcome equation's levels and knots are learned from the selected rows. Another row may hold a
level that none of them has, lie outside a spline's range, or leave log(tenure) undefined.
"""

from dataclasses import replace

import numpy as np

from companion.arrays import Codes, Mask
from companion.errors import InputError
from companion.inputs.design import Design
from companion.inputs.frame import Frame, Labels


def in_support(design: Design, frame: Frame, S: Mask) -> Mask:
    """Whether each row has a value for every term of a design fitted to the rows S."""
    usable = np.ones(frame.n, dtype=bool)
    for name, levels in design.levels.items():
        usable &= Labels.of(frame[name]).is_among(set(levels))

    # A spline refuses all its rows if one is outside the fitted range.
    for name in design.side.computed:
        terms, _ = design.using(name)
        if name not in design.levels and _refuses(terms, frame.take(usable)):
            x = frame[name]
            usable &= (x[S].min() <= x) & (x <= x[S].max())

    usable[_undefined(design, frame, np.flatnonzero(usable & ~S))] = False
    return usable


def _refuses(design: Design, frame: Frame) -> bool:
    try:
        design.unchecked_matrix(frame)
    except InputError:
        return True
    return False


def _undefined(design: Design, frame: Frame, rows: Codes) -> Codes:
    """Those of the rows in which some term is not finite, or is refused."""
    if len(rows) == 0:
        return rows
    try:
        X = design.unchecked_matrix(frame.take(rows))
    except InputError:  # as by C(age // 10) at a new level. Halving finds the rows to blame
        if len(rows) == 1:
            return rows
        return np.concatenate([_undefined(design, frame, half) for half in np.array_split(rows, 2)])
    return rows[~np.isfinite(abs(X).sum(axis=1))]


def with_levels_of(design: Design, frame: Frame) -> Design:
    """The same columns, for only the levels that these rows have. The others count as dropped."""
    factors = {name: Labels.of(frame[name]).without_unused() for name in design.levels}
    dropped = {
        name: design.dropped_levels.get(name, set()) | (set(levels) - set(factors[name].levels))
        for name, levels in design.levels.items()
    }
    return replace(design, factors=factors, dropped_levels=dropped)
