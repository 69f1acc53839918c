"""Stand a few weighted points in for many rows, so that one exact formula serves any size.

Tied rows merge without loss. With one variable, the rows in each narrow bin become two points
with the same total weight, first three moments and least-squares line. With several they become
one point, their mean. Empty bins hold nothing and a row that is alone stays where it is, so
gaps, long tails and wild outliers cost neither time nor accuracy.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array, Codes, run_starts
from companion.errors import IdentificationError, InputError

EXACT = 1_000  # distinct rows, up to which binning saves too little to be worth any error
BINS = 8  # bins to a bandwidth, which keeps that error under 1% of a standard error
KNOTS = 16  # to a bandwidth, between which a straight line is within 0.05% of a smooth curve
BAND_EXACT = 200  # distinct rows, up to which a band is as quick without bins
CHUNK = 2**15  # numbers handled at a time, to stay in the processor's cache
WEIGHTS_HELD = 2**17  # kernel weights in one matrix, which keeps memory small
BASE_LEVEL = 11  # 2^11 bins across the middle of the data are fine enough for most bandwidths
ROWS_TO_A_BASE_BIN = 8  # with fewer, a first pass into those bins saves no time
EDGE_SHIFT = math.pi / 1000  # irrational, so that rounded values never sit on a bin's edge
EDGE_STRETCH = 1 + math.e / 1000  # likewise
NEGLIGIBLE_VARIANCE = 1e-10  # relative to the squared distances in a bin: it is rounding error
FARTHEST = 1e100  # spreads from the other values, beyond which powers of a distance overflow


class Points(NamedTuple):
    """Weighted points. ``X`` has one row a variable; the last axis of each field is the point."""

    X: Array
    w: Array  # total weight of the rows behind the point
    w2: Array  # their total squared weight
    y: Any = None  # their mean outcome, if there is one, or one row for each of several
    ss: Any = None  # their weighted sum of squares that y does not show
    group: Any = None  # rows of different groups are never merged

    def take(self, chosen: Codes) -> "Points":
        """Some of the points. Indexing would lay them out in an order that is slow to search."""
        return Points._make(None if field is None else field.take(chosen, -1) for field in self)

    def between(self, start: int, stop: int) -> "Points":
        """Consecutive points, without copying them."""
        return Points._make(None if field is None else field[..., start:stop] for field in self)


def merge(points: Points, cells: Array | Codes) -> Points:
    """Replace each run of points that share a cell by one point, or by two on a line.

    ``cells`` has a column for each point. Passing ``points.X`` itself merges ties.
    """
    starts = run_starts(cells if points.group is None else [*cells, points.group])
    if len(starts) == len(points.w):
        return points
    return _join([_merge_runs(*chunk) for chunk in _chunks(points, starts)])


def _merge_runs(points: Points, starts: Codes) -> Points:
    """:func:`merge`, for runs that begin at ``starts``."""
    sizes = np.diff(starts, append=len(points.w))
    w = np.add.reduceat(points.w, starts)
    equal_weights = points.w.min() == points.w.max()

    def mean(values: Array) -> Array:
        if equal_weights:
            return np.add.reduceat(values, starts, axis=-1) / sizes
        return np.add.reduceat(points.w * values, starts, axis=-1) / w

    # Measuring from each run's first point keeps the digits, and leaves ties exactly in place.
    first = points.take(starts)
    offset = points.X - first.X.repeat(sizes, axis=1)
    mean_offset = mean(offset)
    means = first._replace(X=first.X + mean_offset, w=w, w2=np.add.reduceat(points.w2, starts))
    if points.y is not None:
        y = first.y + mean(points.y - first.y.repeat(sizes, axis=-1))
        e = points.y - y.repeat(sizes, axis=-1)
        ss = w * mean(e**2) + np.add.reduceat(points.ss, starts, axis=-1)
        means = means._replace(y=y, ss=ss)
    if len(points.X) > 1 or not mean_offset.any():
        return means

    t = offset[0] - mean_offset[0].repeat(sizes)
    t_squared = t**2
    variance = mean(t_squared)
    spread_out = variance > NEGLIGIBLE_VARIANCE * mean_offset[0] ** 2
    variance = np.where(spread_out, variance, 1.0)  # any positive number: these stay one point
    steps, shares = _two_point_rule(variance, mean(t_squared * t))
    steps = np.where(spread_out[:, None], steps, 0.0)
    shares = np.where(spread_out[:, None], shares, [1.0, 0.0])

    run, side = shares.nonzero()
    step = steps[run, side]
    share = shares[run, side]
    pairs = means.take(run)
    pairs = pairs._replace(X=pairs.X + step, w=pairs.w * share, w2=pairs.w2 * share)
    if points.y is None:
        return pairs
    slope = np.where(spread_out, mean(t * e) / variance, 0.0)
    unexplained = np.maximum(means.ss - w * variance * slope**2, 0)
    return pairs._replace(y=pairs.y + slope[..., run] * step, ss=unexplained[..., run] * share)


def _two_point_rule(variance: Array, third_moment: Array) -> tuple[Array, Array]:
    """Two places and their probabilities, with mean zero and these moments (Gauss quadrature).

    >>> _two_point_rule(np.array([3.0]), np.array([6.0]))
    (array([[-1.,  3.]]), array([[0.75, 0.25]]))
    """
    midpoint = third_moment / (2 * variance)
    half_gap = np.sqrt(midpoint**2 + variance)
    places = np.column_stack([midpoint - half_gap, midpoint + half_gap])
    return places, np.abs(places[:, ::-1]) / (2 * half_gap[:, None])


def _chunks(points: Points, starts: Codes) -> Iterator[tuple[Points, Codes]]:
    """Whole runs, about ``CHUNK`` points at a time, so that no temporary is as long as the data."""
    edges = np.append(starts, len(points.w))
    cuts = starts.searchsorted(np.arange(0, len(points.w), CHUNK))
    for first, last in pairwise(sorted({*cuts, len(starts)})):
        yield points.between(edges[first], edges[last]), starts[first:last] - edges[first]


def _join(pieces: Sequence[Points]) -> Points:
    fields = zip(*pieces, strict=True)
    return Points._make(None if f[0] is None else np.concatenate(f, axis=-1) for f in fields)


def nearest_points(points: Points, x: Array) -> Codes:
    """For each x, the position of the nearest of some rising points on a line."""
    places = points.X[0]
    midpoints = places[:-1] + np.diff(places) / 2
    return np.searchsorted(midpoints, x)


def middle_range(x: Array) -> tuple[float, float]:
    """The ends of the middle 95% of sorted values, or of all of them if those are tied."""
    tail = (len(x) - 1) // 40  # 2.5% of the rows
    if x[tail] == x[-1 - tail]:
        tail = 0
    low = float(x[tail])
    high = float(x[-1 - tail])
    if low == high:
        raise IdentificationError("A variable to smooth over has one value in every row.")
    if (x[-1] - x[0]) / FARTHEST > high - low:
        raise InputError("A value lies over 1e100 spreads from the rest. Is it a missing code?")
    return low, high


def knots_among(x: Array, width: float) -> Array:
    """Where to evaluate a smooth curve in order to interpolate it at very many x.

    They are the first and last x in each stretch of this width, so no gap is ever bridged.
    """
    rising = np.sort(x)
    starts = run_starts([np.floor((rising - rising[len(x) // 2]) / width)])
    return np.unique(rising[np.append(starts, starts - 1)])


class NestedBins:
    """Sorted points on a line, binned at any width, with each set of bins made only once.

    Level k has 2^k bins from ``low`` to ``high``, and more of that width beyond. So the bins do
    not depend on the data's units, and each level can be made from a finer one.
    """

    def __init__(self, points: Points, low: float, high: float) -> None:
        self.points = points
        self._origin = low - EDGE_SHIFT * (high - low)
        self._unit = EDGE_STRETCH * (high - low)
        self._levels: dict[int, Points] = {}

    def no_wider_than(self, width: float) -> Points:
        """The points from the coarsest bins that are no wider than ``width``."""
        level = math.ceil(math.log2(self._unit / width))
        return self._level(max(level, 0))

    def _level(self, level: int) -> Points:
        if level not in self._levels:
            source = self._finer_than(level)
            cells = np.floor((source.X - self._origin) * (2.0**level / self._unit))
            self._levels[level] = merge(source, cells)
        return self._levels[level]

    def _finer_than(self, level: int) -> Points:
        """The fewest points from which a level can be made."""
        finer = [known for known in self._levels if known > level]
        if finer:
            return self._levels[min(finer)]
        if level < BASE_LEVEL and len(self.points.w) > ROWS_TO_A_BASE_BIN * 2**BASE_LEVEL:
            return self._level(BASE_LEVEL)
        return self.points
