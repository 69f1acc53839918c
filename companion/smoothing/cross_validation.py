"""Cross-validation on binned points, and whether it leaves out rows, clusters or repeated values.

This is the fast path behind ``leave_one_out_cv`` in kernel_regression.py, which is Chapter 7's
criterion on plain arrays. Read that first.
"""

from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Codes
from companion.smoothing.binned.binning import Points, run_labels
from companion.smoothing.binned.local_fits import fit_points
from companion.smoothing.binned.rows import BinnedRows
from companion.smoothing.kernels import Kernel

ALONE = 1e-9  # a row whose neighbours carry less of its fit than this has none
EXTRAPOLATED = 0.5  # past this leverage, the other rows' prediction is noisier than the row itself
FEW_VALUES = 20  # with no more, neighbouring values are too far apart to stand in for each other
FEW_STEPS = 100  # likewise for evenly spaced values, such as ages in years
CHANCE = 2.0  # standard errors, within which tied rows' residuals may agree by chance

# Rows that nearly repeat each other
SUSPECT = 1 / 3  # of the typical bandwidth: a wider one has not collapsed
TEST_CELL = 4  # collapsed bandwidths, which are about as wide as twins are far apart
LEFT_OUT_CELL = 16  # likewise: the edges of such cells part few twins
DECILES = np.linspace(0, 1, 11)
FULLEST = 0.2  # the share of cells that are ignored
MOST_SQUARE = 5  # so that no few cells can decide
CLUMPED = 3.5  # standard errors, beyond which rows do not fall together by chance

WIDEST_BIN = 0.1  # spreads: bins suit a bandwidth no wider, so that a global fit still sees a shape
WIDEST_CELL = 1 / 3  # likewise with several regressors, where bins multiply
CELL_BINS = 1.5  # to a bandwidth there, at which a bin holds under a tenth of its own fit
CURVE_BINS = 4  # to a bandwidth on a line, for a criterion that is shown
CURVE_EXACT_BOX = 3_000  # distinct rows of several regressors, up to which that is exact


class Errors(NamedTuple):
    """How well the rows behind each point are predicted when they are left out."""

    squared: Array  # the weighted sum of squared errors, by outcome and point
    leverage: Array


def prediction_errors(
    points: Points, h: Array, degree: int, kernel: Kernel, spread: Array
) -> Errors:
    r"""The terms of CV(h): each row's squared error when it, or its group, is left out.

    Without groups no refit is needed: the error is :math:`(Y_i - \hat m(X_i))/(1 - w_{ii})`, where
    :math:`w_{ii}` is the leverage (Chapter 7). A row with no other in reach is predicted by the
    mean of the rest.

    >>> import companion as cp
    >>> fit = cp.kernel_regression("accel ~ times", cp.load("mcycle"))
    >>> print(fit.cv_curve([1, 1.5, 2]).idxmin())
    1.5
    """
    fits = fit_points(points, points.X.T, h, degree, kernel, spread, points.group, near_only=False)
    row_weight = np.minimum(points.w2 / points.w, points.w)  # of one row behind each point
    leverage = np.abs(fits.leverage) * row_weight
    if points.group is None:
        shrinkage = 1 - leverage
    else:
        leverage = leverage / (1 + leverage)  # what it would be with the row put back
        shrinkage = np.ones_like(leverage)

    alone = (leverage > 1 - ALONE) | np.isnan(fits.value[:, 0])
    residual = points.y - np.where(alone, _mean_of_others(points), fits.value.T)
    # Isolating every row would then look as good as a flat curve, though it doubles the error.
    isolation = 1 + points.w @ alone / points.w.sum()
    inflation = np.where(alone, isolation, np.maximum(shrinkage, ALONE) ** -2)
    return Errors(inflation * (points.w * residual**2 + points.ss), leverage)


def _mean_of_others(points: Points) -> Array | float:
    """Each point's outcomes as the other groups' mean predicts them. They all have mean zero.

    The overall mean would give away a large group's own level, and so reward isolating its rows.
    """
    if points.group is None:
        return 0.0
    totals = np.array([np.bincount(points.group, points.w * y) for y in points.y])
    rest = points.w.sum() - np.bincount(points.group, points.w)
    return -np.divide(totals, rest, out=np.zeros_like(totals), where=rest > 0)[:, points.group]


def criterion(
    rows: BinnedRows,
    cluster: Codes | None,
    by_value: bool,
    trials: Array,
    degree: int,
    kernel: Kernel,
) -> Array:
    """CV(h) for each row h of ``trials``, leaving out rows, clusters or repeated values."""
    left_out = merge_repeats(rows) if by_value else rows.grouped(cluster)
    within_values = rows.distinct.ss.sum() / rows.weights.sum() if by_value else 0
    if rows.d > 1:
        # With several regressors one set of bins serves every h, as their errors would not cancel.
        widths = np.minimum(trials.min(axis=0), WIDEST_CELL * rows.spread) / CELL_BINS
        points = left_out.points(widths, CURVE_EXACT_BOX)
    values = []
    for h in trials:
        if rows.d == 1:
            widths = np.minimum(h, WIDEST_BIN * rows.spread) / (CURVE_BINS * kernel.fineness())
            points = left_out.points(widths)
        errors = prediction_errors(points, h, degree, kernel, rows.spread)
        values.append(errors.squared.sum() / points.w.sum() + within_values)
    return np.array(values)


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
    gaps = np.diff(values)
    return bool(np.isclose(np.median(gaps), gaps.min(), rtol=1e-3, atol=0))


def value_labels(rows: BinnedRows) -> Codes:
    """For each row, in the order given, a number that it shares with the rows at the same X."""
    return rows.unsorted(run_labels(rows.rows.X))


def near_repeats(rows: BinnedRows, h: Array) -> tuple[Codes, Array] | None:
    """Cells to leave out whole, and their usual widths, if h is narrow because rows nearly repeat.

    A row's twins then give its error away. The cells hold about equally many rows.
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
    excess = np.bincount(cell, np.where(places[:, j] % 1 < 0.5, 1, -1))
    shared = count > 1
    if shared.sum() <= FEW_VALUES:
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


def typical_bandwidth(n: int, d: int) -> float:
    """The normal reference rule, in spreads: the middle 95% span about four standard deviations."""
    return float(n ** (-1 / (4 + d)) / 4)


def share_noise(labels: Codes, residuals: Array) -> bool:
    """Test whether the residuals of rows with one label are positively correlated.

    Each label gives the sum of e_i e_j over its pairs of rows, whose mean is zero if they are not.
    """
    products = np.bincount(labels, residuals) ** 2 - np.bincount(labels, residuals**2)
    return bool(products.sum() > CHANCE * np.linalg.norm(products))
