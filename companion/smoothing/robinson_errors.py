"""The standard errors of Robinson's estimator (Chapter 8).

The last step is OLS of Y-tilde on D-tilde. A row helps to fit itself in the first stages too, so
the jackknife replaces that step's residuals by those from first stages that leave the row out.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from companion.arrays import Array
from companion.inference.covariance import design_leverage, jackknife
from companion.inference.estimates import Estimates
from companion.inference.jackknife import Equation
from companion.inference.leverage import Leverage
from companion.inputs.sample import Sample
from companion.numerics.basis import orthogonalise
from companion.numerics.linear import gram
from companion.smoothing.binned.local_fits import fits_without_cluster
from companion.smoothing.binned.rows import BinnedRows, sharing_a_bandwidth
from companion.smoothing.cross_validation import EXTRAPOLATED
from companion.smoothing.first_stages import FirstStages
from companion.smoothing.kernels import Kernel

COLLINEAR = 1e-9  # of the largest singular value: a smaller one is rounding
MOST_LEVERAGE = 0.9  # allowed for in the jackknife; past it a prediction is mostly extrapolation


def with_errors(
    sample: Sample, fit: Estimates, D: Array, D_tilde: Array, left_out: Callable[[], Array]
) -> Estimates:
    """The last step's ``fit``, with the jackknife's errors if the sample asks for them.

    ``left_out`` gives the :func:`left_out_residuals`, which with clusters take a further fit.
    """
    X = np.column_stack([np.ones(sample.n), D])
    leverage = None if sample.cov == "classical" else design_leverage(sample, X)
    if sample.cov == "jackknife" and leverage is not None and np.isfinite(fit.V).all():
        Z = _with_own_dummies(sample, D_tilde, X, leverage)
        fit = _with_jackknife(sample, fit, Z, left_out())
    return _with_design_leverage(fit, X, leverage)


def left_out_residuals(
    sample: Sample,
    stages: FirstStages,
    V: Array,
    tilde: Array,
    leverage: Array,
    theta: Array,
    degree: int,
    kernel: Kernel,
) -> Array:
    """Y - D'theta, less its first stages fitted without the row or without its cluster.

    Without clusters, and with one bandwidth for all the stages, this is e_i / (1 - w_ii).
    """
    coefficients = np.append(1, -theta)
    e = np.zeros(sample.n)
    for columns, h in sharing_a_bandwidth(stages.H, sample.n):
        c = coefficients[columns]
        shrinkage = 1 - np.minimum(leverage[:, columns[0]], MOST_LEVERAGE)
        error = tilde[:, columns] @ c / shrinkage
        if sample.cluster is not None:
            combined = V[:, columns] @ c
            rows = BinnedRows(stages.X, combined[:, None], sample.weights)
            others = fits_without_cluster(rows, sample.cluster, h, degree, kernel)
            # Where a cluster is nearly alone, refitting would lose its rows and not predict them.
            weight = others.leverage * rows.weights
            with_row_put_back = weight / (1 + weight)
            is_predicted = ~np.isnan(others.value[:, 0]) & (with_row_put_back < EXTRAPOLATED)
            error = np.where(is_predicted, combined - others.value[:, 0], error)
        e = e + error
    return e


def _with_own_dummies(sample: Sample, D_tilde: Array, X: Array, leverage: Leverage) -> Array:
    """D-tilde for the jackknife, where X = (1, D) may hold dummies for single rows or clusters.

    Smoothing blurs such a dummy over its neighbours. Without its own cluster only the blur would
    be left, and be fitted as if it were a regressor. So the dummy itself takes its place.
    """
    alone = leverage.rows[leverage.h == 1]
    if not len(alone):
        return D_tilde
    combinations = (alone @ leverage.loadings).T
    dummies = X @ combinations
    blurred = D_tilde @ combinations[1:]
    root = np.sqrt(sample.unit_weights)[:, None]
    slopes, *_ = np.linalg.lstsq(root * blurred, root * D_tilde, rcond=COLLINEAR)
    return np.column_stack([D_tilde + (dummies - blurred) @ slopes, np.ones(sample.n)])


def _with_jackknife(sample: Sample, fit: Estimates, Z: Array, e: Array) -> Estimates:
    """The jackknife of the last step, on the regressors Z, with the left-out residuals e.

    It divides each of them once more, by one minus the row's leverage in that step.
    """
    basis = orthogonalise(Z)
    w = sample.unit_weights
    bread = np.linalg.inv(gram(basis.Q, w, basis.Q))
    found = jackknife(sample, np.zeros(basis.rank), bread, [Equation(basis.Q, w * e, w)])
    return replace(fit, covariance=found.covariance, jacobian=basis.T[: len(fit.theta)])


def _with_design_leverage(fit: Estimates, X: Array, leverage: Leverage | None) -> Estimates:
    """Mark any coefficient that rests on one row or cluster, or on trimmed rows alone.

    Smoothing makes its noise no easier to measure, so this goes by X = (1, D) and its leverage.
    """
    null = orthogonalise(X).null[1:]
    if null.size:
        fit = replace(fit, null=null)
    slopes = np.eye(X.shape[1])[1:]
    if leverage is None or not leverage.unseen(slopes).any():
        return fit
    return replace(fit, leverage=leverage.transformed(slopes))
