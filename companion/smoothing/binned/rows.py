"""The rows of a regression, sorted once and then binned as finely as each bandwidth needs."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from companion.arrays import Array, Codes, Mask, pick, run_labels, run_starts
from companion.smoothing.binned.binning import (
    EDGE_SHIFT,
    EXACT,
    NestedBins,
    Points,
    merge,
    middle_range,
)

FOLDS = 10  # bins cannot mix clusters, so many rows are left out a tenth of the clusters at a time
BLOCK_CELLS = 4_000_000  # rows times outcomes smoothed at a time, which bounds the memory
BEYOND = 0.25  # spreads past the last row, which is as far as a curve is ever carried


class BinnedRows:
    """Regressors X (n by d), outcomes Y (n by k) and weights w, in the data's units.

    Attributes
    ----------
    rows
        One point a row, in sorted order. Each outcome is less its ``level``, to keep its digits.
    distinct
        The same with tied rows merged, which loses nothing.
    weights
        In the order given, scaled so that the largest is one.
    low, high, spread
        The ends and the length of the middle 95% of each regressor.
    """

    def __init__(
        self, X: Array, Y: Array, w: Array | None = None, group: Codes | None = None
    ) -> None:
        self.n, self.d = X.shape
        if self.d == 1 and group is None:
            self.order = np.argsort(X[:, 0])
            columns = X.T.take(self.order, axis=1)
            ascending = columns
        else:
            keys = [*X.T[::-1]] if group is None else [*X.T[::-1], group]
            self.order = np.lexsort(keys)  # by group, then by the first regressor, and so on
            columns = X.T.take(self.order, axis=1)
            ascending = np.sort(columns)
        self.low, self.high = np.transpose([middle_range(x) for x in ascending])
        self.spread = self.high - self.low
        self.least = columns.min(axis=1)
        self.most = columns.max(axis=1)

        self.level = Y.mean(axis=0)
        y = Y.T.take(self.order, axis=1) - self.level[:, None]
        unexplained = np.broadcast_to(0.0, y.shape)
        if w is None:
            self.weights = weight = squared_weight = np.broadcast_to(1.0, self.n)
        else:
            self.weights = w / w.max()
            weight = self.weights[self.order]
            squared_weight = weight**2
        self.rows = Points(columns, weight, squared_weight, y, unexplained, pick(group, self.order))
        self.distinct = merge(self.rows, columns)
        self._nested = NestedBins(self.distinct, self.low[0], self.high[0])

    @cached_property
    def values(self) -> list[Array]:
        """The distinct values of each regressor, rising."""
        is_rising = self.d == 1 and self.rows.group is None
        return [x[run_starts([x])] for x in (self.rows.X if is_rising else np.sort(self.rows.X))]

    @cached_property
    def step(self) -> Array:
        """The usual gap between the values of each regressor if most are repeated, else zero."""
        if self.d == 1 and self.rows.group is None and 2 * len(self.distinct.w) > self.n:
            return np.zeros(1)  # known without listing the values
        return np.array([np.median(np.diff(x)) if 2 * len(x) <= self.n else 0 for x in self.values])

    def points(self, widths: Array, exact: int = EXACT) -> Points:
        """Points from bins no wider than ``widths``, in order of the first regressor.

        Up to ``exact`` distinct rows are returned as they are.
        """
        points = self.distinct
        if len(points.w) > exact and self.d == 1:
            points = self._nested.no_wider_than(widths[0])
        elif len(points.w) > exact:
            order, labels = self.in_cells(points, widths)
            points = merge(points.take(order), labels[None])
        if points.group is None and (self.d == 1 or points is self.distinct):
            return points
        return points.take(np.argsort(points.X[0], kind="stable"))

    def in_cells(self, points: Points, widths: Array) -> tuple[Codes, Codes]:
        """An order that puts together the points of each group and bin, and their labels in it."""
        cells = np.floor((points.X - self.low[:, None]) / widths[:, None] + EDGE_SHIFT)
        keys = cells if points.group is None else np.vstack([cells, points.group])
        order = np.lexsort(keys)
        return order, run_labels(keys[:, order])

    def is_beyond(self, at: Array) -> Mask:
        """Which points lie well outside the range of some regressor."""
        margin = BEYOND * self.spread
        return np.any((at < self.least - margin) | (at > self.most + margin), axis=1)

    def outcomes(self) -> Array:
        """Y, in the order given."""
        return self.unsorted(self.rows.y.T) + self.level

    def unsorted(self, values: Any) -> Any:
        """Values of the sorted rows, back in the order in which the rows came."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def grouped(self, cluster: Codes | None) -> "BinnedRows":
        """The sorted rows, marked with what is left out together: clusters, or folds of them."""
        if cluster is None:
            return self
        group = cluster if self.n <= EXACT else cluster % FOLDS
        rows = self.rows
        return BinnedRows(rows.X.T, rows.y.T + self.level, rows.w, group[self.order])


def spreads(X: Array) -> Array:
    """The length of the middle 95% of each column."""
    return np.ptp([middle_range(x) for x in np.sort(X.T)], axis=1)


def column_blocks(columns: Codes, n: int) -> list[Codes]:
    """These columns of n rows, a few at a time."""
    size = max(BLOCK_CELLS // n, 1)
    return [columns[first : first + size] for first in range(0, len(columns), size)]


def sharing_a_bandwidth(H: Array, n: int) -> Iterator[tuple[Codes, Array]]:
    """Outcomes that can be smoothed in one pass, as their rows of H are equal; and that row."""
    for h in np.unique(H, axis=0):
        for columns in column_blocks(np.flatnonzero((h == H).all(axis=1)), n):
            yield columns, h


def typical_bandwidth(n: int, d: int) -> float:
    """The normal reference rule, in spreads: the middle 95% span about four standard deviations."""
    return float(n ** (-1 / (4 + d)) / 4)
