"""Cross-validation on binned points, leaving out rows, clusters or repeated values.

This is the fast path behind ``leave_one_out_cv`` in kernel_regression.py, which is Chapter 7's
criterion on plain arrays. Read that first.
"""

from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Codes
from companion.smoothing.binned.binning import Points
from companion.smoothing.binned.local_fits import fit_points
from companion.smoothing.binned.rows import BinnedRows
from companion.smoothing.kernels import Kernel
from companion.smoothing.repeats import merge_repeats

ALONE = 1e-9  # a row whose neighbours carry less of its fit than this has none
EXTRAPOLATED = 0.5  # past this leverage, the other rows' prediction is noisier than the row itself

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
