"""Array types, and the one row order that does not depend on how the data were sorted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]


def pick(values: Any, rows: Any) -> Any:
    """``values[rows]``, for weights or clusters that may be None."""
    return None if values is None else values[rows]


def take_rows(X: Array, rows: Codes) -> Array:
    """``X[rows]`` with each column kept contiguous, which later sums over rows depend on."""
    return X.T.take(rows, axis=1).T


def canonical_order(*blocks: Array) -> Codes:
    """Positions that sort the rows by their contents, first column first.

    Random starts, folds and bootstrap draws pick rows by position. Sorting first makes
    them pick the same rows however the user's frame was ordered or its columns scaled.
    """
    columns = [column for block in blocks for column in np.atleast_2d(block.T)]
    order = np.argsort(columns[0])
    tied = _repeats(columns[0][order])
    for column in columns[1:]:
        if not tied.any():
            break
        # Only rows still tied are sorted again, which is far quicker than a full lexsort.
        run = np.concatenate([[0], np.cumsum(~tied)])
        open_rows = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
        rows = order[open_rows]
        order[open_rows] = rows[np.lexsort((column[rows], run[open_rows]))]
        tied &= _repeats(column[order])
    return order


def _repeats(values: Array) -> Mask:
    return values[1:] == values[:-1]
