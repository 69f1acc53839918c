"""The average slope of a regression curve, and its standard error (Chapter 7).

Each local slope is a weighted sum of the outcomes, so their mean is one too: sum_i a_i Y_i. Its
error has two parts, the noise sum_i a_i e_i, and the sampling error of a mean of true slopes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Codes, cluster_sums
from companion.errors import IdentificationError
from companion.inference.estimates import Estimates
from companion.results.result import Result
from companion.smoothing.bands import satterthwaite
from companion.smoothing.binned.band_terms import BLOCK, points_and_nearest
from companion.smoothing.binned.local_fits import fits_at_rows
from companion.smoothing.polynomials import coefficient_weights
from companion.smoothing.regression_bands import SLOPE_DEGREE, Regression, estimate_noise

MOST_PLACES = 1_000  # evenly spaced rows, which stand in for them all when there are more
ROWS_A_TERM = 2  # of a local cubic, that each window must hold
REACH = 3  # bandwidths, within which a row counts as held


class AverageSlopes(NamedTuple):
    """The estimates, and by row and regressor what their errors are made of."""

    delta: Array
    weights: Array  # a_i
    errors: Array  # how far each row moves each estimate
    cluster: Codes | None  # those declared, or else rows that repeat each other


def average_slopes(fit: Regression) -> AverageSlopes:
    """The mean of the local cubic's slopes, over the rows in the middle of the data."""
    rows = fit.rows
    X = rows.rows.X.T
    inside = np.all((rows.low <= X) & (rows.high >= X), axis=1)
    places, shares = _places(np.flatnonzero(inside), rows.rows.w[inside])

    H = _reaching_neighbours(fit, X[places])
    points, nearest = points_and_nearest(rows, H.min(axis=0), fit.kernel)
    total = np.zeros((rows.d, len(points.w)))
    slopes = np.empty((len(places), rows.d))
    size = 1 + BLOCK // len(points.w)
    for block in np.array_split(np.arange(len(places)), 1 + len(places) // size):
        at = X[places[block]]
        q = coefficient_weights(points.X, points.w, at, H[block], SLOPE_DEGREE, fit.kernel)[:, 1:]
        slopes[block] = q @ (points.w * points.y[0])
        total = total + np.tensordot(shares[block], q, axes=1)
    if np.isnan(slopes).any():
        raise IdentificationError(
            "The data do not determine the slope at some rows, as they are too sparse or the "
            "values of a regressor too far apart. Compare the curve at two points with band()."
        )

    a = rows.unsorted(total.T[nearest] * rows.rows.w[:, None])
    noise = estimate_noise(fit)
    # Evenly spaced places on a line represent all the rows. In a box they are a smaller sample.
    share = rows.rows.w * inside if rows.d == 1 else np.bincount(places, shares, rows.n)
    errors = a * noise.scaled[:, None] + _slope_deviations(fit, rows.unsorted(share / share.sum()))
    return AverageSlopes(shares @ slopes, a, errors, noise.cluster)


def _places(inside: Codes, w: Array) -> tuple[Codes, Array]:
    """The sorted rows at which slopes are fitted, and each one's share of the mean."""
    if len(inside) <= MOST_PLACES:
        return inside, w / w.sum()
    targets = (np.arange(MOST_PLACES) + 0.5) / MOST_PLACES
    places = inside[np.searchsorted(w.cumsum() / w.sum(), targets)]
    return places, np.full(MOST_PLACES, 1 / MOST_PLACES)


def _reaching_neighbours(fit: Regression, at: Array) -> Array:
    """The band's bandwidths, widened where a sparse tail has too few rows for a cubic."""
    from scipy.spatial import KDTree

    rows = fit.rows
    H = fit.band_h_at(at)
    if rows.step.any():  # between repeated values, no wider window would reveal a slope
        return H
    X = rows.distinct.X.T
    k = min(ROWS_A_TERM * math.comb(rows.d + SLOPE_DEGREE, rows.d), len(X))
    distance, _ = KDTree(X / fit.band_h, balanced_tree=False).query(at / fit.band_h, [k])
    return np.where(distance > REACH, fit.band_h * distance / REACH, H)


def _slope_deviations(fit: Regression, share: Array) -> Array:
    """Each row's share of the mean, times how far the slope there lies from the mean slope."""
    slopes = fits_at_rows(fit.rows, fit.band_h, 1, fit.kernel).slopes[:, :, 0]
    weighted = share[:, None] * np.nan_to_num(slopes)
    return weighted - share[:, None] * weighted.sum(axis=0)


def label_slopes(
    title: str,
    names: Sequence[str],
    found: AverageSlopes,
    cluster: Codes | None,
    cov_type: str,
) -> Result:
    """A result whose covariance adds up the errors of independent rows or clusters."""
    cluster = found.cluster if cluster is None else cluster
    G = len(found.errors) if cluster is None else int(cluster.max()) + 1
    moves = cluster_sums(found.errors, cluster, G)
    shares = cluster_sums(found.weights**2, cluster, G)
    df = min(float(satterthwaite(shares).min()), G - 1)
    fit = Estimates(found.delta, moves.T @ moves, df)
    return Result(
        title,
        tuple(names),
        fit.theta,
        fit.V,
        nobs=len(found.errors),
        cov_type=cov_type,
        df_resid=df,
        _fit=fit,
    )
