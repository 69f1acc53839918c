"""Rows of a regression that repeat each other, exactly or nearly, and may share their error.

A row's twin gives its error away, so cross-validation must leave them out together (Chapter 7).
"""

import numpy as np

from companion.arrays import Array, Codes, run_labels
from companion.smoothing.binned.rows import BinnedRows, typical_bandwidth
from companion.smoothing.ties import are_evenly_spaced

FEW_VALUES = 20  # with no more, neighbouring values are too far apart to stand in for each other
FEW_STEPS = 100  # likewise for evenly spaced values, such as ages in years
CHANCE = 2.0  # standard errors, within which tied rows' residuals may agree by chance

# Rows that nearly repeat each other
SUSPECT = 1 / 3  # of the typical bandwidth: a wider one has not collapsed
TEST_CELL = 4  # collapsed bandwidths, which are about as wide as twins are far apart
LEFT_OUT_CELL = 16  # likewise: the edges of such cells part few twins
DECILES = np.linspace(0, 1, 11)
FEW_CELLS = 20  # with no more that hold several rows, there is nothing to judge by
FULLEST = 0.2  # the share of cells that are ignored
MOST_SQUARE = 5  # so that no few cells can decide
CLUMPED = 3.5  # standard errors, beyond which rows do not fall together by chance


def merge_repeats(rows: BinnedRows) -> BinnedRows:
    """One row for each distinct X, so that leaving it out leaves out all its repeats."""
    means = rows.distinct
    return BinnedRows(means.X.T, means.y.T + rows.level, means.w)


def repeats_may_share_noise(rows: BinnedRows) -> bool:
    """Whether X has ties but is not discrete.

    At a value of a discrete regressor, whatever the rows share is part of m(x) itself.
    """
    return len(rows.distinct.w) < rows.n and not all(map(is_discrete, rows.values))


def is_discrete(values: Array) -> bool:
    """Whether these distinct, rising values are few, or fairly few and mostly evenly spaced."""
    if not FEW_VALUES < len(values) <= FEW_STEPS:
        return len(values) <= FEW_VALUES
    return are_evenly_spaced(values)


def value_labels(rows: BinnedRows) -> Codes:
    """For each row, in the order given, a number that it shares with the rows at the same X."""
    return rows.unsorted(run_labels(rows.rows.X))


def near_repeats(rows: BinnedRows, h: Array) -> tuple[Codes, Array] | None:
    """Cells to leave out whole, and their usual widths, if h is narrow because rows nearly repeat.

    The cells hold about equally many rows.
    """
    typical = typical_bandwidth(rows.n, rows.d)
    if np.all(h > SUSPECT * typical * rows.spread) or not _are_clumped(rows, h):
        return None
    shares = np.clip(LEFT_OUT_CELL * h / rows.spread, SUSPECT * typical, typical)
    places = []
    widths = []
    for x, values, share in zip(rows.rows.X, rows.values, shares, strict=True):
        # Edges lie between deciles, as an edge at a quantile would always fall among some twins.
        edges = np.interp(np.arange(share / 2, 1, share), DECILES, np.quantile(values, DECILES))
        places.append(edges.searchsorted(x, "right"))
        widths.append(np.median(np.diff(edges)))
    return rows.unsorted(_cells(np.transpose(places))), np.array(widths)


def _are_clumped(rows: BinnedRows, h: Array) -> bool:
    """Independent rows in a small cell fall into its two halves as coins do. Twins fall together.

    The fullest cells are ignored, as the density may be steep there.
    """
    j = np.argmin(h / rows.spread)
    places = (rows.distinct.X.T - rows.low) / (TEST_CELL * h)
    cell = _cells(places)
    count = np.bincount(cell)
    in_lower_half = places[:, j] % 1 < 0.5
    excess = np.bincount(cell, np.where(in_lower_half, 1, -1))
    shared = count > 1
    if shared.sum() <= FEW_CELLS:
        return False
    judged = shared & (count <= np.quantile(count[shared], 1 - FULLEST))
    squares = np.minimum(excess**2 / count, MOST_SQUARE)[judged]  # each about chi-squared(1)
    return bool(squares.mean() > 1 + CLUMPED * np.sqrt(2 / len(squares)))


def _cells(places: Array) -> Codes:
    """For each row, a number that it shares with those in the same cell of the unit grid."""
    corners = np.floor(places).T
    order = np.lexsort(corners)
    cell = np.empty(len(order), np.intp)
    cell[order] = run_labels(corners[:, order])
    return cell


def share_noise(labels: Codes, residuals: Array) -> bool:
    """Test whether the residuals of rows with one label are positively correlated.

    Each label gives the sum of e_i e_j over its pairs of rows, whose mean is zero if they are not.
    """
    products = np.bincount(labels, residuals) ** 2 - np.bincount(labels, residuals**2)
    return bool(products.sum() > CHANCE * np.linalg.norm(products))
