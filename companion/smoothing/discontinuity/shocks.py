"""Shocks that are common to the rows at one value of the running variable (Chapter 16).

In a panel with a date as the running variable, a day's weather hits every unit. That day's rows
then say far less than their number suggests, and clustering by unit does not allow for it. The
shocks are taken to be independent with one variance, since a window may hold too few days to
serve as clusters.
"""

import numpy as np
from scipy import special

from companion.arrays import Array, Codes, cluster_sums
from companion.smoothing.discontinuity.intervals import zero_if_exact
from companion.smoothing.discontinuity.local_fits import distances, holding, local_polynomial, sides
from companion.smoothing.discontinuity.quartics import QUARTIC_WIDTH
from companion.smoothing.discontinuity.rows import Rows, Shocks

FALSE_ALARM = 0.05  # the chance that independent rows or clusters seem to share a shock
FEWEST_VALUES = 16  # on each side, if the data have them, so that a polynomial leaves some spare
# A smooth curve must not pass for shocks. So a side's polynomial has a coefficient for every other
# value, within these degrees.
LOWEST_DEGREE = 2
HIGHEST_DEGREE = 8


def common_shocks(rows: Rows, b: float) -> Shocks | None:
    """None unless residuals at the same x agree, in the window where the quartics are fitted.

    If they are independent, the square of their sum is about the sum of their squares. So the
    ratios of the two add up to a chi-square, with a degree of freedom for each repeated value,
    less its leverage. A cluster's rows at one value count as one.
    """
    if np.all(np.diff(rows.x) > 0):
        return None
    near = rows.within(max(QUARTIC_WIDTH * b, holding(FEWEST_VALUES, distances(rows.x))))
    value = near.values
    E, leverage = _residuals(near)
    terms, w, its_value = _independent_terms(E, near.w, near.cluster, value)
    sums = cluster_sums(terms, its_value)
    squares = np.bincount(its_value, terms[:, 0] ** 2)
    is_repeated = (np.bincount(its_value) > 1) & (squares > 0)
    spare = is_repeated * (1 - np.bincount(value, leverage))
    statistic = np.sum(sums[is_repeated, 0] ** 2 / squares[is_repeated])
    if spare.sum() < 1 or special.chdtrc(spare.sum(), statistic) >= FALSE_ALARM:
        return None

    # The mean product of two terms at one value estimates the shock's variance. The fit has
    # shrunk each value's sum by its share that is not spare.
    sums = sums[is_repeated]
    products = sums.T @ sums - (terms.T * spare[its_value]) @ terms
    pairs = spare * (np.bincount(its_value, w) ** 2 - np.bincount(its_value, w**2))
    df = pairs.sum() ** 2 / np.sum(pairs[spare > 0] ** 2 / spare[spare > 0])  # Satterthwaite's
    return Shocks(_as_covariance(products / pairs.sum()), float(df))


def _residuals(near: Rows) -> tuple[Array, Array]:
    """The residuals of Y's columns from a polynomial on each side, and each row's leverage."""
    E = np.empty(near.Y.shape)
    leverage = np.empty(len(near.x))
    for side, values in zip(sides(near.x), distances(near.x), strict=True):
        degree = min(max(len(values) // 2, LOWEST_DEGREE), HIGHEST_DEGREE, len(values) - 1)
        fit = local_polynomial(near.x[side], near.w[side], np.inf, degree)
        E[side] = fit.residuals(near.Y[side].T).T
        leverage[side] = fit.leverage
    return zero_if_exact(E, near.Y), leverage


def _independent_terms(
    E: Array, w: Array, cluster: Codes | None, value: Codes
) -> tuple[Array, Array, Codes]:
    """The weighted residuals of each row, or of each cluster at each value; weights; and values.

    A cluster that has several values loses its own mean, which would swamp a common shock.
    """
    if cluster is None:
        return w[:, None] * E, w, value
    G = cluster.max() + 1
    cells, cell = np.unique(value * G + cluster, return_inverse=True)
    its_value, its_cluster = np.divmod(cells, G)
    has_several = np.bincount(its_cluster)[:, None] > 1
    means = cluster_sums(w[:, None] * E, cluster) / np.bincount(cluster, w)[:, None]
    net = E - (has_several * means)[cluster]
    return cluster_sums(w[:, None] * net, cell), cluster_sums(w, cell), its_value


def _as_covariance(V: Array) -> Array:
    """V with no negative variance, and no correlation past one, as noise could give it."""
    spreads = np.sqrt(np.maximum(V.diagonal(), 0))
    largest = np.outer(spreads, spreads)
    return V.clip(-largest, largest)
