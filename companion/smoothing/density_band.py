"""Confidence limits for a density (Chapter 6, "An interval at one point").

The centre is a mean over the rows, of a kernel corrected for curvature and for the edges of the
data. Its error comes from the jackknife, and its limits are those of a weighted count.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from companion.arrays import Array, Mask
from companion.smoothing.bands import Pointwise, errors_along, in_blocks, traces
from companion.smoothing.binned.binning import WEIGHTS_HELD, Points
from companion.smoothing.binned.values import SortedValues
from companion.smoothing.density_window import Window

POOLING_POINTS = 19  # every fifth percentile, where the clusters' design effect is measured
BINS = 4  # to a bandwidth, times the kernel's fineness: enough for 2% of a standard error
UNSEEN = "there are too few data there, beyond the last row, to say where the density ends"
PILED = "many rows share the last value at an edge, which hides the density beside it"


def density_band(
    x: Array,
    window: Window,
    rows: SortedValues,
    copies: float,
    support: tuple[float, float],
    cov: str,
) -> Pointwise:
    r"""The corrected estimate at rising points x, with all that its limits need (Chapter 6).

    The centre is :math:`\tilde f`, the mean of the :math:`L_i`, and ``one_more`` is :math:`v`.
    Without clusters, rows that come in ``copies`` are worth that many times fewer.

    >>> import companion as cp
    >>> band = cp.kde(cp.load("fls_growth")["GDP60"]).band([7.5])
    >>> band[["corrected", "lower", "upper"]].round(3).to_numpy()
    array([[0.484, 0.273, 0.802]])
    """
    at = x.clip(window.low.place, window.high.place)
    centre, se, correlation = _estimate_and_error(at, window, rows, cov)

    one_row = window.one_row(at, rows.n)
    heaviest_row = one_row * np.max(rows.rows.w2 / rows.rows.w)
    if rows.cluster is None:
        se = se * np.sqrt(copies)
        df = rows.n / copies - 1
        one_more = heaviest_row * copies
    else:
        design_effect = _cluster_design_effect(window, rows, cov)
        share = np.bincount(rows.cluster, rows.rows.w) / rows.n
        row_variance = np.bincount(rows.cluster, rows.rows.w2) / rows.n
        df = len(share) - 1
        if cov == "jackknife":
            df = _cluster_df(share, row_variance, design_effect)
        one_cluster = np.minimum(design_effect * one_row, _neighbour_bound(at, rows.X, share))
        one_more = np.maximum(heaviest_row, one_cluster)

    # Outside a declared support the density is zero. Past the last row, nothing is known of it.
    possible = (support[0] <= x) & (x <= support[1])
    piled = possible & window.is_spoiled(at)
    left_out = piled | (possible & (x != at))
    return GammaLimits(
        centre=_masked(centre, possible, left_out),
        se=_masked(se, possible, left_out),
        one_more=_masked(one_more, possible, left_out),
        df=np.full(len(x), max(df, 1.0)),
        correlation=correlation,
        thin=left_out,
        reason=PILED if piled.any() else UNSEEN,
    )


@dataclass(frozen=True, kw_only=True)
class GammaLimits(Pointwise):
    """The limits of Fay and Feuer (1997) for a weighted count.

    Each is a quantile of a gamma distribution with the estimate's mean and variance. For the
    upper one the count is first raised by one, so a window with no rows still allows a density.
    """

    one_more: Array  # v: what one more row, or cluster, would add to the estimate

    def limits(self, c: Array) -> tuple[Array, Array]:
        f = np.maximum(self.centre, 0)
        lower = _gamma_quantile(f, self.se, -c)
        upper = _gamma_quantile(f + self.one_more, np.hypot(self.se, self.one_more), c)
        return lower, upper


def _gamma_quantile(mean: Array, sd: Array, z: Array) -> Array:
    """As far into the tail as z is for the normal. With no mean or no variance, it is the mean."""
    varies = (mean > 0) & (sd > 0)
    shape = np.divide(mean, sd, out=np.ones_like(mean), where=varies) ** 2
    shape = np.maximum(shape, np.finfo(float).eps)
    # Each tail is inverted from its own end, since 1 - p rounds to one long before p is zero.
    tail = np.maximum(special.ndtr(-np.abs(z)), np.finfo(float).tiny)
    quantile = np.where(z < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
    return np.where(varies, mean * quantile / shape, mean)


def _masked(values: Array, possible: Mask, unknown: Mask) -> Array:
    return np.where(unknown, np.nan, np.where(possible, values, 0.0))


def _estimate_and_error(
    x: Array, window: Window, rows: SortedValues, cov: str
) -> tuple[Array, Array, Array]:
    """The corrected estimate, its standard error, and each point's correlation with the next."""
    bins = BINS * window.K.fineness(len(rows.X))
    finest = window.bandwidth(x).min() / bins
    points = rows.binned_locally(lambda X: window.bandwidth(X) / bins, finest)
    influence = _influence(rows, points, cov)

    def sums(block: slice) -> tuple[Array, Array, Array]:
        L = window.weights(x[block], points.X[0])
        f = points.w @ L / rows.n
        return f, *errors_along(influence @ (L - f))

    centre, se, correlation = in_blocks(sums, len(x), 1 + WEIGHTS_HELD // max(influence.shape))
    return centre, se, correlation


def _influence(rows: SortedValues, points: Points, cov: str) -> Any:
    """The matrix that turns L - f at the points into each unit's effect on the estimate f.

    Leaving out a unit g of weight W_g moves f by the sum over g of w_i (L_i - f) / (n - W_g).
    The sandwich divides by n instead. Independent rows that share a point add in squares.
    """
    from scipy.sparse import diags_array

    n = rows.n
    if rows.cluster is None:
        left_out = points.w2 / points.w if cov == "jackknife" else 0.0
        return diags_array(np.sqrt(points.w2) / _rest(n, left_out))
    W = np.bincount(rows.cluster, rows.rows.w).astype(float)
    G = len(W)
    factor = 1 / _rest(n, W) if cov == "jackknife" else np.full(G, np.sqrt(G / (G - 1)) / n)
    return diags_array(factor) @ rows.cluster_weights(points, rows.cluster)


def _rest(n: float, left_out: Array | float) -> Array:
    """The weight that remains, which rounding must not take to zero."""
    return np.maximum(n - left_out, n * np.finfo(float).eps)


def _cluster_design_effect(window: Window, rows: SortedValues, cov: str) -> float:
    """The clustered variance over that of independent rows, pooled along the density.

    A tail that no cluster happened to visit shows nothing of what one would have added to it.
    """
    ranks = np.linspace(0, len(rows.X), POOLING_POINTS + 2)[1:-1]
    x = rows.X[ranks.astype(int)]
    f, se, _ = _estimate_and_error(x, window, rows, cov)
    # For independent rows the variance is f times one row's worth.
    ratio = np.sum(se * (se / window.one_row(x, rows.n))) / f.sum()
    return max(float(ratio), 1.0)


def _neighbour_bound(x: Array, X: Array, share: Array) -> Array:
    """The most that a typical cluster adds at x: a nearest-neighbour density over as many rows.

    In a long tail this is far less than what one adds to the body of the distribution.
    """
    typical = float(share @ share)  # the share of the cluster that an average row belongs to
    k = int(np.ceil(min(typical, 1 / 2) * len(X))) - 1
    rank = X.searchsorted(x)
    above = np.where(rank + k < len(X), X.take(rank + k, mode="clip") - x, np.inf)
    below = np.where(rank > k, x - X.take(rank - 1 - k, mode="clip"), np.inf)
    width = 2 * np.minimum(above, below)
    return np.divide(typical, width, out=np.full(len(x), np.inf), where=width > 0)


def _cluster_df(share: Array, row_variance: Array, design_effect: float) -> float:
    """Satterthwaite's degrees of freedom for the jackknife variance of a clustered mean.

    They are (tr Gamma)^2 / tr(Gamma^2), where Gamma is the covariance of the leave-one-out changes.
    As in Imbens and Kolesár (2016), a cluster's variance has one part from its rows and one from
    a shock that they share, here of the size that explains the design effect.
    """
    variance = row_variance + (design_effect - 1) * share**2 / (share @ share)

    rest = _rest(1, share)
    U = np.array([share, variance]) / rest
    M = np.array([[variance.sum(), -1], [-1, 0]])
    trace, trace_of_square = traces(variance / rest**2, U, M)
    return float(np.clip(trace**2 / trace_of_square, 1, len(share) - 1))
