"""Tests for an outcome that is yes or no, or usually zero, whose variance moves with its mean.

A small group can have no event by chance. Its residuals are then all near zero, and its mean looks
both low and precise. So, as in Wilson's interval for a proportion, a hypothesis is judged by the
variance that the outcome would have if that hypothesis were true (Chapter 9).

An estimate adds up w u Y over the rows, where w is a row's weight. For one coefficient, u is the
chapter's D-tilde over its sum of squares. If the true value is higher by delta, then each row's
mean is higher by delta u / sum(w u^2). A row's variance is phi v, where v is p(1 - p) for yes or
no, and otherwise the mean distance from the usual value. The dispersion phi is that which gives the
estimate its jackknife variance, so it allows for events' sizes and for events in clusters.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from companion.arrays import Array, Mask, Matrix
from companion.numerics.linear import BLOCK_CELLS, gram, row_blocks, scale_rows

# Only the part of a rise beyond this share of the estimated variance counts. That leaves the usual
# 95% interval to any group with about 16 events.
IGNORED = 0.5
# The weight of all the rows in phi. They decide it only if an estimate's own rows have no events.
POOLED = 1e-9


@dataclass(frozen=True)
class RareEvents:
    """Each row's u for the j-th estimate is in column j of ``X @ loadings``."""

    X: Matrix
    loadings: Array
    w: Array
    v: Array  # as each row alone estimates it
    v_slope: Array  # its derivative by the row's mean
    pooled_phi: float

    def transformed(self, J: Array) -> "RareEvents":
        """The same for the estimates J theta."""
        return replace(self, loadings=self.loadings @ J.T)

    def slopes(self, variances: Array) -> Array:
        """How fast each estimate's variance rises as its true value falls, and as it rises.

        Rows whose variance would fall are left out, since a group without events has none to lose.
        """
        w = self.w
        slopes = np.zeros((2, len(variances)))
        for block in row_blocks(len(variances), 1 + BLOCK_CELLS // len(w)):
            u = self.X @ self.loadings[:, block]
            squares = u * u
            by_row = scale_rows(squares * u, self.v_slope)
            rises = [w**2 @ np.maximum(side * by_row, 0) for side in (-1, 1)]
            with np.errstate(invalid="ignore"):  # an estimate that cannot vary gives 0 / 0
                phi = self._dispersion(variances[block], squares)
                slopes[:, block] = phi * rises / (w @ squares)
        return np.nan_to_num(slopes)

    def covariance_if_zero(self, theta: Array, V: Array) -> Array:
        """The estimates' covariance V, raised to what it would be if they were all truly zero."""
        U = self.X @ self.loadings
        UU = gram(U, self.w, U)
        inverse = np.linalg.inv(UU)
        phi = self._dispersion(np.trace(inverse @ V), np.vecdot(U @ inverse, U))
        change_in_v = -self.v_slope * (U @ inverse @ theta)
        rise = phi * gram(U, self.w**2 * change_in_v, U) - IGNORED * V
        # Keep only the directions in which it is a rise.
        rises, axes = linalg.eigh(rise, UU)
        directions = UU @ axes
        return V + gram(directions.T, np.maximum(rises, 0), directions.T)

    def _dispersion(self, variance: Array, squares: Array) -> Array:
        """phi, from an estimate's variance and each row's u^2."""
        own = (self.w**2 * self.v) @ squares
        pooled = POOLED * self.v.mean() * (self.w**2 @ squares)
        return np.asarray((variance + pooled * self.pooled_phi) / (own + pooled))


def rare_events(Y: Array, e: Array, X: Matrix, bread: Array, w: Array) -> RareEvents | None:
    """None unless Y takes two values, or one in most rows. Its residuals from X are e."""
    ends = np.array([Y.min(), Y.max()])
    if np.all((ends[0] == Y) | (ends[1] == Y)):
        fitted = np.clip(Y - e, *ends)
        return RareEvents(X, bread, w, e**2, ends.sum() - 2 * fitted, pooled_phi=1)
    excess = Y - np.median(Y)
    if np.mean(excess == 0) <= 0.5:
        return None
    v = abs(excess)
    direction = np.full(len(Y), np.sign(excess.sum()))
    return RareEvents(X, bread, w, v, direction, pooled_phi=float(e @ e / v.sum()))


def variance_if_zero(theta: Array, V: Array, slopes: Array) -> Array:
    """The variance V of single estimates, raised to what it would be if each were truly zero."""
    downwards, upwards = slopes
    rise = abs(theta) * np.where(theta > 0, downwards, upwards)
    return V + np.maximum(rise - IGNORED * V, 0)


def margins_of_error(V: Array, slopes: Array, c: Array) -> Array:
    """Below and above: the delta that is c such standard errors, which is a quadratic's root."""
    middle = c**2 * slopes / 2
    return np.maximum(middle + np.sqrt(middle**2 + c**2 * (1 - IGNORED) * V), c * np.sqrt(V))


def is_lengthened(V: Array, slopes: Array, c: Array) -> Mask:
    """Whether either end of the interval is further out than usual."""
    return np.asarray(margins_of_error(V, slopes, c).max(axis=0) > c * np.sqrt(V))
