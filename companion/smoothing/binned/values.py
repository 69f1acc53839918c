"""The values behind a density: sorted once, and binned as finely as each kernel sum needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from companion.arrays import Array, Codes, pick, run_starts
from companion.inputs.precision import with_ties_restored
from companion.smoothing.binned.binning import (
    BAND_EXACT,
    BASE_LEVEL,
    CHUNK,
    EXACT,
    ROWS_TO_A_BASE_BIN,
    NestedBins,
    Points,
    merge,
    middle_range,
    nearest_points,
)
from companion.smoothing.kernels import SMOOTH, Kernel

# Bins to a bandwidth that keep an estimate within 1% of its standard error of the exact sum.
BINS_IF_SMOOTH = 2
BINS_AT_CORNERS = 4  # times the kernel's fineness

Estimator = Callable[[Array, Array, float, Kernel, Array], Array]


@dataclass(frozen=True)
class SortedValues:
    """Rows in rising order. Weights and squared weights both sum to the effective sample size."""

    rows: Points
    cluster: Codes | None
    repeats: Array  # how many observations each row stands for

    @classmethod
    def sort(cls, X: Array, w: Array | None, cluster: Codes | None, counts: bool) -> "SortedValues":
        """Weights are ``counts`` of repeated rows, or else sampling weights of any scale."""
        ones = np.broadcast_to(1.0, len(X))
        if w is None and cluster is None:
            return cls(Points(with_ties_restored(np.sort(X))[None], ones, ones), None, ones)
        order = np.argsort(X)
        X = with_ties_restored(X[order])[None]
        w = ones if w is None else w[order]
        if counts:
            return cls(Points(X, w, w), pick(cluster, order), w)
        relative = w / w.max()
        w = relative * (relative.sum() / (relative @ relative))
        return cls(Points(X, w, w**2), pick(cluster, order), ones)

    @property
    def X(self) -> Array:
        return self.rows.X[0]

    @cached_property
    def n(self) -> float:
        """Kish's effective sample size, which without weights is the number of rows."""
        return float(self.rows.w.sum())

    @cached_property
    def spread(self) -> float:
        """The width of the middle 95% of the values."""
        low, high = middle_range(self.X)
        return high - low

    @cached_property
    def sd(self) -> float:
        """With equal weights, NumPy's ``std(ddof=1)``. Bins keep the variance exactly."""
        points = self.binned(self.spread / 2**BASE_LEVEL, exact=ROWS_TO_A_BASE_BIN * 2**BASE_LEVEL)
        X = points.X[0]
        deviation = (X - np.average(X, weights=points.w)) / self.spread
        return self.spread * float(np.sqrt(points.w @ deviation**2 / (self.n - 1)))

    @cached_property
    def iqr(self) -> float:
        """With equal weights, the gap between NumPy's quartiles."""
        # Of n equal observations, numbered from 0, a quartile lies between two neighbours.
        place = (self.n - 1) * np.array([0.25, 0.75])
        below = self._observation(np.floor(place))
        above = self._observation(np.floor(place) + 1)
        lower, upper = below + (place % 1) * (above - below)
        return float(upper - lower)

    def _observation(self, number: Array) -> Array:
        """The value of an observation, counting from 0 and each row by its weight."""
        if self.n == len(self.X) and np.all(self.rows.w == 1):
            return self.X.take(number.astype(int), mode="clip")
        return self.X.take(self.rows.w.cumsum().searchsorted(number + 0.5), mode="clip")

    @cached_property
    def distinct(self) -> Points:
        """One point for each distinct value."""
        w = self._sum_ties(self.rows.w)
        w2 = self._sum_ties(self.rows.w2)
        return Points(self.rows.X[:, self._starts], w, w2)

    @cached_property
    def counts(self) -> Array:
        """The number of observations at each distinct value."""
        return self._sum_ties(self.repeats)

    def binned(self, width: float, exact: int = EXACT) -> Points:
        """Points from bins of at most ``width``, unless there are only ``exact`` values."""
        if len(self.distinct.w) <= exact:
            return self.distinct
        return self._bins.no_wider_than(width)

    def binned_locally(self, width: Callable[[Array], Array], finest: float) -> Points:
        """Points from bins whose ``width`` varies with the place, but is at least ``finest``."""
        if len(self.distinct.w) <= BAND_EXACT:
            return self.distinct
        points = self._bins.no_wider_than(finest)
        X = points.X[0]
        widths = np.maximum(width(X), finest)
        bins_crossed = np.minimum(np.diff(X, prepend=X[0]) / widths, 1)
        return merge(points, np.floor(bins_crossed.cumsum())[None])

    def cluster_weights(self, points: Points, cluster: Codes) -> Any:
        """A sparse matrix of the weight that each cluster has nearest to each of the points."""
        from scipy.sparse import csr_array

        nearest = nearest_points(points, self.X)
        shape = (cluster.max() + 1, len(points.w))
        return csr_array((self.rows.w, (cluster, nearest)), shape)

    def kernel_sum(self, estimator: Estimator, x: Array, h: float, K: Kernel) -> Array:
        """``estimator(x, X, h, K, w)``, from the bins within the kernel's reach of each x."""
        bins = BINS_IF_SMOOTH
        if K.sharpness != SMOOTH:
            bins = int(BINS_AT_CORNERS * K.fineness(len(self.X)))
        points = self.binned(h / bins)
        X = points.X[0]
        first = X.searchsorted(x - K.reach * h)
        last = X.searchsorted(x + K.reach * h, "right")
        reached = np.flatnonzero(first < last)  # everywhere else the estimate is zero
        rising = reached[np.argsort(x[reached])]

        f = np.zeros(len(x))
        for block in _blocks(first[rising], last[rising]):
            places = rising[block]
            near = slice(first[places[0]], last[places[-1]])
            w = points.w[near]
            share_of_rows = w.sum() / self.n
            f[places] = share_of_rows * estimator(x[places], X[near], h, K, w)
        return f

    @cached_property
    def _bins(self) -> NestedBins:
        return NestedBins(self.distinct, *middle_range(self.X))

    @cached_property
    def _starts(self) -> Codes | slice:
        """Where each distinct value first appears. With no ties, that is everywhere."""
        return run_starts([self.X]) if np.any(self.X[1:] == self.X[:-1]) else slice(None)

    def _sum_ties(self, values: Array) -> Array:
        return values if isinstance(self._starts, slice) else np.add.reduceat(values, self._starts)


def _blocks(first: Codes, last: Codes) -> list[slice]:
    """Runs of places that between them reach few enough points for one small matrix.

    Place j reaches the points from ``first[j]`` up to ``last[j]``, and both rise with j.
    """
    blocks = []
    pending = [slice(0, len(first))] if len(first) else []
    while pending:
        block = pending.pop()
        places = block.stop - block.start
        points = last[block.stop - 1] - first[block.start]
        if places == 1 or places * points <= CHUNK:
            blocks.append(block)
        else:
            middle = block.start + places // 2
            pending += [slice(block.start, middle), slice(middle, block.stop)]
    return blocks
