"""Pointwise intervals and uniform bands for any curve (Chapters 6 and 7)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from companion.arrays import Array, Mask

# A uniform band reaches far into the tail, where a t with fewer degrees of freedom than this
# overstates the risk many times over.
FEWEST_TAIL_DF = 5
SKEW_SHARE = 0.5  # of the usual correction for skewness; the floor under the variance does the rest
CLEARANCE = 1.4  # times n^(1/9): see clearance()
LARGEST_Z = 39  # a normal tail beyond this is zero in floating point


@dataclass(frozen=True, kw_only=True)
class Pointwise:
    """A bias-corrected estimate and its sampling error, at each point of a path.

    A subclass overrides ``limits`` to make them asymmetric or to keep them within bounds.
    """

    centre: Array
    se: Array
    df: Array
    correlation: Array  # of the estimate at each point with that at the next
    thin: Mask  # where the data are too few for an interval
    reason: str = "there are too few data there for an interval that can be trusted"

    def limits(self, c: Array) -> tuple[Array, Array]:
        """The lower and upper limits for the critical values c."""
        return self.centre - c * self.se, self.centre + c * self.se

    @property
    def left_out(self) -> Mask:
        """The points that get no limits."""
        return self.thin | np.isnan(self.centre) | np.isnan(self.se)

    def band(self, alpha: float, uniform: bool) -> tuple[Array, Array]:
        """Limits that miss with probability alpha, at each point or anywhere. NaN if left out."""
        c = -special.stdtrit(self.df, alpha / 2)
        if uniform:
            level = pointwise_level(alpha, self._kept_correlation())
            tail_df = np.maximum(self.df, FEWEST_TAIL_DF)
            c = np.maximum(c, -special.stdtrit(tail_df, level / 2))
        lower, upper = self.limits(c)
        return np.where(self.left_out, np.nan, lower), np.where(self.left_out, np.nan, upper)

    def _kept_correlation(self) -> Array:
        """Of each kept point with the next. Across a gap, zero is the cautious value."""
        kept = np.flatnonzero(~self.left_out)
        adjacent = np.diff(kept) == 1
        return np.where(adjacent, self.correlation[kept[:-1]], 0.0)


class Pile(NamedTuple):
    """An extreme value that many rows share, like zero in counts, and the usual step from it."""

    value: float
    step: float


@dataclass(frozen=True, kw_only=True)
class Skewed(Pointwise):
    """Limits for an estimate whose own skewness is ``skewness``."""

    skewness: Array
    trials: Array  # the number of independent rows whose plain mean would be as precise
    floor: Pile | None = None
    ceiling: Pile | None = None

    def limits(self, c: Array) -> tuple[Array, Array]:
        """Lengthen the side of the long tail, and allow for events that a window has not seen."""
        shift = SKEW_SHARE * self.skewness * (2 * c**2 + 1) / 6  # Cornish and Fisher's, for a t
        lower = self.centre - (c + np.maximum(-shift, 0)) * self.se
        upper = self.centre + (c + np.maximum(shift, 0)) * self.se

        # A window whose rows all lie in a pile shows no variance, yet this share could lie outside.
        unseen = 1 - special.ndtr(-c) ** (1 / self.trials)
        if self.floor is not None:
            upper = np.maximum(upper, self.floor.value + unseen * self.floor.step)
        if self.ceiling is not None:
            lower = np.minimum(lower, self.ceiling.value + unseen * self.ceiling.step)
        return lower, upper


@dataclass(frozen=True, kw_only=True)
class Binary(Pointwise):
    """Limits for the mean of an outcome that is always ``no`` or ``yes``."""

    no: float
    yes: float
    trials: Array  # the number of independent rows whose plain mean would be as precise

    def limits(self, c: Array) -> tuple[Array, Array]:
        """Clopper and Pearson's exact binomial limits, for that number of trials."""
        gap = self.yes - self.no
        successes = self.trials * (self.centre - self.no) / gap
        failures = self.trials - successes
        tail = special.ndtr(-c)
        lower = special.betaincinv(successes, failures + 1, tail)
        upper = 1 - special.betaincinv(failures, successes + 1, tail)
        lower = np.where(successes > 0, lower, 0)
        upper = np.where(failures > 0, upper, 1)
        return self.no + gap * lower, self.no + gap * upper


def pointwise_level(alpha: float, correlation: Array) -> float:
    """The level at which pointwise intervals along a path all cover with probability 1 - alpha.

    A miss begins at the first point or between two neighbours. Adding those chances bounds the
    chance of any miss (Hunter 1976), tightly for a smooth curve and with no simulation.

    >>> round(pointwise_level(0.05, np.full(100, 0.98)), 4)
    0.0018
    """
    from scipy.optimize import brentq

    angle = np.arccos(np.minimum(np.abs(correlation), 1))

    def chance_of_a_miss(c: float) -> float:
        at_first_point = 2 * special.ndtr(-c)
        # Two standard normals lie one below c and the next above with probability 2 T, where T
        # is Owen's function. The same holds at -c.
        crossings = 4 * special.owens_t(c, np.tan(angle / 2))
        return at_first_point + crossings.sum()

    c = brentq(lambda c: chance_of_a_miss(c) - alpha, 0, LARGEST_Z)
    return float(2 * special.ndtr(-c))


def clearance(n: float) -> float:
    """The bandwidths to keep between a point and a place where the curve may rise without bound.

    That is 3 at n = 1,000. A corrected estimate's bias, of order h^4, then shrinks as fast as its
    standard error.
    """
    return float(CLEARANCE * n ** (1 / 9))


def in_blocks(compute: Callable[[slice], Sequence[Array]], count: int, size: int) -> list[Array]:
    """Run ``compute`` on a path of ``count`` points, ``size`` at a time so as to bound the memory.

    Its results have an entry for each point, or for each pair of neighbours. So blocks overlap
    by one point.

    >>> x = np.arange(6) ** 2
    >>> in_blocks(lambda block: (x[block], np.diff(x[block])), 6, size=2)
    [array([ 0,  1,  4,  9, 16, 25]), array([1, 3, 5, 7, 9])]
    """
    blocks = [compute(slice(0, size))]
    for first in range(size, count, size):
        new = min(size, count - first)
        results = compute(slice(first - 1, first + new))
        blocks.append([result[-new:] for result in results])
    return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]


def errors_along(changes: Array) -> tuple[Array, Array]:
    """Standard errors along a path, and the correlation of each point with the next.

    ``changes[g, j]`` is how far the independent unit g moves the estimate at point j.
    """
    se = np.sqrt(np.sum(changes**2, axis=0))
    covariance = np.sum(changes[:, :-1] * changes[:, 1:], axis=0)
    return se, _ratio(covariance, se[:-1] * se[1:])


def satterthwaite(shares: Array, count: Array | float = 1) -> Array:
    """The degrees of freedom of a variance to which unit g adds ``shares[g, j]`` at point j.

    Row g may stand for ``count[g]`` units that divide its share equally.

    >>> satterthwaite(np.array([[1.0, 9.0], [1.0, 0.0], [1.0, 0.0]]))
    array([3., 1.])
    """
    squares = shares**2 / np.reshape(count, (-1, 1))
    return np.maximum(_ratio(shares.sum(axis=0) ** 2, squares.sum(axis=0)), 1)


def traces(d: Array, U: Array, M: Array) -> tuple[float, float]:
    """The traces of Gamma = diag(d) + U'MU and of its square, for Satterthwaite's formula.

    Gamma itself would have a column for every row or cluster. U has only a few rows.

    >>> traces(np.ones(2), np.array([[1.0, 2.0]]), np.eye(1))  # Gamma is [[2, 2], [2, 5]]
    (7.0, 37.0)
    """
    diagonal = np.einsum("ji,ji->i", U, M @ U)
    inner = M @ (U @ U.T)
    return float(d.sum() + diagonal.sum()), float(d @ (d + 2 * diagonal) + np.trace(inner @ inner))


def _ratio(numerator: Array, denominator: Array) -> Array:
    """The ratio, taken as one where nothing varies."""
    return np.divide(numerator, denominator, out=np.ones_like(numerator), where=denominator > 0)
