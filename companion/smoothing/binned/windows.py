"""Pair each place where a curve is wanted with the points that are within the kernel's reach.

The pairs come in blocks that fit the processor's cache. A block is some positions in ``at``, and
the positions of the points near them: a row for each place, or one row that serves them all.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from companion.arrays import Array, Codes
from companion.errors import InputError
from companion.numerics.linear import row_blocks
from companion.smoothing.binned.binning import CHUNK

MAX_PAIRS = 5_000_000_000  # of places and points, which is a few minutes' work
SAMPLED_PLACES = 30  # enough to estimate that number
NEARLY_ALL = 0.8  # with more of the points in reach, skipping the others saves no time
BOX_PLACES = 100  # neighbouring places that share one search for points, with several regressors
BOX_PAIRS = 200_000  # with fewer in a box, that search costs more than it saves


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
    if len(X) == 1:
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
    for box, in_box in boxes(X, at, reach):
        near = in_box if len(in_box) else np.zeros(1, np.intp)
        for block in row_blocks(len(box), 1 + CHUNK // len(near)):
            yield box[block], near[None]


def boxes(
    X: Array, at: Array, reach: Array, widest: Array | float = np.inf
) -> Iterator[tuple[Codes, Codes]]:
    """Groups of neighbouring places, each with the points in reach of the box that holds it.

    A box is halved across its longest side until it has few places and is no wider than ``widest``.
    """
    most_places = max(BOX_PLACES, BOX_PAIRS // X.shape[1])
    pending = [np.arange(len(at))] if len(at) else []
    while pending:
        box = pending.pop()
        low = at[box].min(axis=0)
        high = at[box].max(axis=0)
        if len(box) <= most_places and np.all(high - low <= widest):
            yield box, _points_between(X, low - reach, high + reach)
        else:
            longest = np.argmax((high - low) / np.minimum(reach, widest))
            pending += np.array_split(box[np.argsort(at[box, longest])], 2)


def _points_between(X: Array, low: Array, high: Array) -> Codes:
    first = X[0].searchsorted(low[0])
    others = X[1:, first : X[0].searchsorted(high[0], "right")]
    inside = np.all((low[1:, None] <= others) & (others <= high[1:, None]), axis=0)
    return first + np.flatnonzero(inside)
