"""Pair each place where a curve is wanted with the points that are within the kernel's reach.

The pairs come in blocks that fit the processor's cache. A block is some positions in ``at``, and
the positions of the points near them: a row for each place, or one row that serves them all.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from companion.arrays import Array, Codes
from companion.errors import InputError
from companion.smoothing.binned.binning import CHUNK

MAX_PAIRS = 5_000_000_000  # of places and points, which is a few minutes' work
SAMPLED_PLACES = 30  # enough to estimate that number
NEARLY_ALL = 0.8  # with more of the points in reach, skipping the others saves no time
BOX_PLACES = 64  # neighbouring places that share one search for points, with several regressors
BOX_PAIRS = 1_000_000  # with fewer in all, that search costs more than it saves


def require_few_pairs(X: Array, at: Array, reach: Array) -> None:
    """Refuse a job that would take too long, judging by a sample of the places."""
    if X.shape[1] * len(at) <= MAX_PAIRS:
        return
    sampled = at[:: 1 + len(at) // SAMPLED_PLACES]
    in_reach = [np.all(np.abs(X.T - x) <= reach, axis=1).sum() for x in sampled]
    pairs = round(np.mean(in_reach) * len(at))
    if pairs > MAX_PAIRS:
        raise InputError(
            f"This needs about {pairs:,} kernel weights, past the limit of {MAX_PAIRS:,}. "
            "Use fewer points, rows or variables."
        )


def windows(X: Array, at: Array, reach: Array) -> Iterator[tuple[Any, Codes]]:
    """The blocks, for points X that have one row a regressor and are sorted by the first."""
    if len(X) == 1 or len(at) == 0:
        return _on_a_line(X[0], at[:, 0], reach[0])
    return _in_boxes(X, at, reach)


def _ranges(x: Array, at: Array, reach: float) -> tuple[Codes, Codes]:
    """The first of the sorted x in reach of each place, and how many are, counting at least one."""
    start = x.searchsorted(at - reach)
    return start, np.maximum(x.searchsorted(at + reach, "right") - start, 1)


def _on_a_line(x: Array, at: Array, reach: float) -> Iterator[tuple[slice, Codes]]:
    start, count = _ranges(x, at, reach)
    first = 0
    while first < len(at):
        # A block's windows all take the longest one's length, to make a rectangle of CHUNK cells.
        longest = np.maximum.accumulate(count[first : first + 1 + CHUNK // count[first]])
        cells = longest * np.arange(1, len(longest) + 1)
        size = max(int(cells.searchsorted(CHUNK, "right")), 1)
        block = slice(first, first + size)
        length = longest[size - 1]
        if length > NEARLY_ALL * len(x):
            yield block, np.arange(len(x))[None]
        else:
            yield block, np.minimum(start[block], len(x) - length)[:, None] + np.arange(length)
        first += size


def _in_boxes(X: Array, at: Array, reach: Array) -> Iterator[tuple[Codes, Codes]]:
    from scipy.spatial import KDTree

    if X.shape[1] * len(at) < BOX_PAIRS:
        boxes = [np.arange(len(at))]
    else:
        neighbourly = KDTree(at / reach).indices  # an order in which neighbours come together
        boxes = np.array_split(neighbourly, 1 + len(at) // (BOX_PLACES + 1))
    for box in boxes:
        low = at[box].min(axis=0) - reach
        high = at[box].max(axis=0) + reach
        inside = np.all((low[:, None] <= X) & (high[:, None] >= X), axis=0)
        near = np.flatnonzero(inside) if inside.any() else np.zeros(1, np.intp)
        size = 1 + CHUNK // len(near)
        for first in range(0, len(box), size):
            yield box[first : first + size], near[None]
