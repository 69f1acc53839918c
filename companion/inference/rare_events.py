"""Tests for an outcome that is usually zero, whose variance rises with its mean (Chapter 9).

A small group can have no event by chance. Its residuals are then all near zero, and its mean looks
both low and precise. So, as in Wilson's interval for a proportion, a hypothesis is judged by the
variance that the outcome would have if that hypothesis were true.

An estimate adds up w u Y over the rows, where u = x'Bc. If its true value is higher by delta, then
each row's mean is higher by delta u / sum(w u^2), and each row's variance by ``size`` times that.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from companion.arrays import Array, Matrix
from companion.numerics.linear import BLOCK_CELLS, gram, row_blocks

# Of the estimated variance. A smaller rise is ignored, which leaves the usual 95% interval to any
# group with about 16 events.
IGNORED = 0.5


@dataclass(frozen=True)
class RareEvents:
    """Each row's u for the j-th estimate is in column j of ``X @ loadings``."""

    X: Matrix
    w: Array
    loadings: Array
    size: float  # by which a row's variance rises with its mean: 1 - 2p if events have chance p

    def transformed(self, J: Array) -> "RareEvents":
        """The same for the estimates J theta."""
        return replace(self, loadings=self.loadings @ J.T)

    def slopes(self) -> Array:
        """How fast each estimate's variance rises with its true value."""
        slopes = np.zeros(self.loadings.shape[1])
        for block in row_blocks(len(slopes), 1 + BLOCK_CELLS // len(self.w)):
            u = self.X @ self.loadings[:, block]
            squares = u * u
            with np.errstate(invalid="ignore"):  # an estimate that cannot vary gives 0 / 0
                slopes[block] = self.size * (self.w**2 @ (squares * u)) / (self.w @ squares)
        return np.nan_to_num(slopes)

    def covariance_if_zero(self, theta: Array, V: Array) -> Array:
        """The estimates' covariance V, raised to what it would be if they were all truly zero."""
        U = self.X @ self.loadings
        UU = gram(U, self.w, U)
        change_in_means = -U @ np.linalg.solve(UU, theta)
        rise = gram(U, self.w**2 * self.size * change_in_means, U) - IGNORED * V
        # Keep only the directions in which it is a rise.
        rises, axes = linalg.eigh(rise, UU)
        directions = UU @ axes
        return V + gram(directions.T, np.maximum(rises, 0), directions.T)


def rare_events(Y: Array, X: Matrix, w: Array, bread: Array) -> RareEvents | None:
    """None unless most outcomes are at their lowest value, or at their highest."""
    for usual in (Y.min(), Y.max()):
        if np.mean(usual == Y) > 0.5:
            mean = Y.mean() - usual
            return RareEvents(X, w, bread, float(Y.var() / mean - mean))
    return None


def raised_variance(V: Array, rise: Array) -> Array:
    """The variance of single estimates, under a hypothesis that adds ``rise`` to it."""
    return V + np.maximum(rise - IGNORED * V, 0)


def margin_of_error(V: Array, slope: Array, c: Array) -> Array:
    """The delta at which delta^2 = c^2 raised_variance(V, delta slope): a quadratic's root."""
    middle = c**2 * slope / 2
    return np.maximum(middle + np.sqrt(middle**2 + c**2 * (1 - IGNORED) * V), c * np.sqrt(V))
