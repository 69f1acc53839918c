"""The pieces of a local polynomial fit: distances, regressors, and reading off the answer.

Arrays of distances are indexed by regressor, point and row, in that order.
"""

from collections.abc import Callable
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Mask
from companion.smoothing.kernels import Kernel

NEAR = 3  # bandwidths: a point with no row this close has no estimate
MAX_INFLATION = 1e4  # nor has one with this many times the variance of a local average
VANISHED = 12  # bandwidths, where every kernel is as good as zero; powers of more could overflow
RIDGE = 1e-13  # too small to move a fit, but enough to invert S where all nearby rows are tied
TINY = 1e-100  # likewise where there are no nearby rows at all


class LocalFits(NamedTuple):
    """What the fits around some points say about each outcome. NaN where the data say nothing."""

    value: Array  # m(x), by point and outcome
    slopes: Array  # m'(x), by point, regressor and outcome; empty for a local constant
    leverage: Array  # the weight in m(x) of a row at x itself, were its sampling weight one

    def each(self, change: Callable[[Array], Array]) -> "LocalFits":
        """The same change made to every field, such as putting the points in another order."""
        return LocalFits._make(map(change, self))


def distances(X: Array, at: Array, h: Array) -> Array:
    """u = (X - x) / h for each point x, where X is indexed like the result.

    h has a bandwidth for each regressor, or a row of them for each point.
    """
    u = (X - at.T[:, :, None]) * (1 / np.atleast_2d(h)).T[:, :, None]
    return u.clip(-VANISHED, VANISHED)


def polynomial(u: Array, degree: int, stretch: Array | None = None) -> Array:
    """The regressors 1, u, u^2, ... and their cross-products, by point, term and row.

    Where the bandwidth dwarfs a regressor's spread, u would be too small to compute with, and
    is measured in spreads instead. ``stretch`` is h / spread.
    """
    if stretch is not None and stretch.max() > 1:
        u = u * np.maximum(stretch, 1)[:, None, None]
    terms = [np.ones(u.shape[1:])]
    for power in range(1, degree + 1):
        for factors in combinations_with_replacement(u, power):
            terms.append(reduce(np.multiply, factors))
    return np.stack(terms, axis=1)


def invert(S: Array) -> Array:
    """The inverse of each point's matrix of local moments. The ridge spares the intercept."""
    diagonal = S.diagonal(axis1=1, axis2=2)
    ridge = RIDGE * (diagonal + diagonal[:, :1])
    ridge[:, 0] = 0
    return np.linalg.inv(S + (ridge + TINY)[:, :, None] * np.eye(S.shape[1]))


def read_off(
    S: Array, T: Array, largest: Array, kernel: Kernel, h: Array, spread: Array
) -> LocalFits:
    """Solve S beta = T at each point. The intercept is m(x), and the next d terms its slopes.

    ``largest`` is the kernel's weight on the row that is nearest to each point.
    """
    d = len(h)
    inverse = invert(S)
    beta = inverse @ T
    beta[_unknown(S, inverse, largest, kernel, d)] = np.nan

    slopes = beta[:, 1 : 1 + d]
    if slopes.size:
        slopes = slopes / np.minimum(h, spread)[:, None]
    return LocalFits(beta[:, 0], slopes, inverse[:, 0, 0] * kernel.peak**d)


def coefficient_weights(
    X: Array, w: Array, at: Array, H: Array, degree: int, kernel: Kernel
) -> Array:
    """The weights q_i(x) = S^(-1) K_i Z_i of the intercept and slopes, by point, term and row.

    X has a row for each regressor, and H the bandwidths at each point. The weights are for a row
    whose sampling weight is one, and NaN where the data say nothing.
    """
    d = len(X)
    u = distances(X[:, None], at, H)
    K = kernel.product(u)
    Z = polynomial(u, degree)
    S = (Z * (K * w)[:, None]) @ Z.mT
    inverse = invert(S)
    units = np.column_stack([np.ones(len(at)), H])  # since Z measures distance in bandwidths
    q = (inverse[:, : 1 + d] / units[:, :, None]) @ Z * K[:, None]
    q[_unknown(S, inverse, K.max(axis=1), kernel, d)[:, : 1 + d]] = np.nan
    return q


def _unknown(S: Array, inverse: Array, largest: Array, kernel: Kernel, d: int) -> Mask:
    """The coefficients, by point and term, of which the data say nothing."""
    inflation = np.abs(inverse.diagonal(axis1=1, axis2=2)) * S[:, :1, 0]
    nothing_near = largest <= kernel(NEAR) * kernel.peak ** (d - 1)
    return (inflation > MAX_INFLATION) | nothing_near[:, None]


def own_fits(fits: LocalFits, Y: Array, w: Array) -> tuple[Array, Array]:
    """Fitted values and leverage, from fits at the rows. A row with no estimate fits itself."""
    unknown = np.isnan(fits.value[:, 0])
    return np.where(unknown[:, None], Y, fits.value), np.where(unknown, 1, fits.leverage * w)
