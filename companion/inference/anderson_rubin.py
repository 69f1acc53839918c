"""The effects that instruments cannot reject, however weak they are (Chapter 13).

At the true theta, Y - theta D is unrelated to the instruments. Testing that never divides by
the first stage, so the test keeps its size even if the first stage is zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg

from companion.arrays import Array

STRONG = 104.7  # above this first-stage F the usual 5% t test keeps its size (Lee et al. 2022)
WEAK = 10  # the usual rule of thumb
REAL = 1e-7  # a root whose imaginary part is a smaller share of it is real but for rounding


@dataclass(frozen=True, repr=False)
class ConfidenceSet:
    """A union of ``intervals``, which may be unbounded. ``theta in it`` tests membership."""

    intervals: tuple[tuple[float, float], ...]

    @property
    def bounded(self) -> bool:
        """Whether every end is finite."""
        return bool(np.isfinite(self.intervals).all())

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and highest values in the set, or NaN if it is empty."""
        if not self.intervals:
            return np.nan, np.nan
        return self.intervals[0][0], self.intervals[-1][1]

    def __contains__(self, theta: float) -> bool:
        return any(low <= theta <= high for low, high in self.intervals)

    def __repr__(self) -> str:
        text = " or ".join(f"[{low:.4g}, {high:.4g}]" for low, high in self.intervals)
        return text.replace("[-inf", "(-inf").replace("inf]", "inf)") or "empty"


def boundaries(a: Array, b: Array, V: Array, critical: float) -> Array:
    """The theta at which the Wald statistic of b - theta a equals ``critical``.

    V is the covariance of a and b, stacked. With one instrument these are the roots of a
    quadratic. In general they are where M_bb - theta (M_ab + M_ba) + theta^2 M_aa is singular.
    """
    L = len(a)
    unit = np.sqrt((a @ a + np.trace(V[:L, :L])) / (b @ b + np.trace(V[L:, L:])))
    scale = np.repeat([1, unit], L)  # so that theta is about one
    stacked = np.concatenate([a, b])
    M = (np.outer(stacked, stacked) - critical * V) * np.outer(scale, scale)
    M = M / abs(M).max()
    zero = np.zeros((L, L))
    one = np.eye(L)
    roots = linalg.eigvals(
        np.block([[zero, one], [-M[L:, L:], M[:L, L:] + M[L:, :L]]]),
        np.block([[one, zero], [zero, M[:L, :L]]]),
    )
    roots = roots[np.isfinite(roots)]
    return roots[abs(roots.imag) <= REAL * abs(roots)].real / unit


def invert(is_accepted: Callable[[float], bool], edges: Array, estimate: float) -> ConfidenceSet:
    """The values that a test accepts, given every point at which its verdict can change."""
    points = np.unique(edges).tolist()
    far = 2 * np.abs([*points, estimate]).max()  # a value beyond every edge
    intervals: list[tuple[float, float]] = []
    for low, high in pairwise([-np.inf, *points, np.inf]):
        # A search can miss a narrow gap, so the estimate speaks for its own stretch.
        middle = (max(low, -far) + min(high, far)) / 2
        if is_accepted(estimate if low < estimate < high else middle):
            continues_the_last = bool(intervals) and intervals[-1][1] == low
            start = intervals.pop()[0] if continues_the_last else low
            intervals.append((start, high))
    return ConfidenceSet(tuple(intervals))
