"""The kernel behind a density's band: corrected for curvature, and fitted to the data's edges.

A density may jump at an edge, or rise without bound, whether or not anyone declared a limit.
Nearby it can change over distances as short as the distance to the edge itself (Chapter 6).
"""

from dataclasses import dataclass

import numpy as np

from companion.arrays import Array, Mask
from companion.smoothing.bands import clearance
from companion.smoothing.binned.values import SortedValues
from companion.smoothing.kernels import NODE_WEIGHTS, NODES, Kernel

# The band's bandwidth b over the estimate's h. This cuts the remaining bias to a fifth, which
# sharp peaks need, and widens the band by about a quarter.
UNDERSMOOTHING = 2 / 3
ROUNDING_STEPS = 3 / 4  # a narrower corrected kernel would ripple between rounded values
# The bandwidth at the edge itself spans n^(1/3) rows: ever more, but an ever smaller share.
EDGE_ROWS_POWER = 1 / 3
EMPTY_GAPS = 12  # rows seldom stop further than this many of their own gaps from a true limit
PILE = 10  # times as many rows as at the next value: more than chance or rounding would put there


def corrected_kernel(K: Kernel, left: Array, right: Array) -> tuple[Array, Array]:
    r"""The coefficients of :math:`L(u) = (a_0 + a_1 u + a_2 u^2) K(u)`, and its roughness.

    Over the ``left`` and ``right`` bandwidths that lie between each point and the edges, L
    integrates to one, and u L and u^2 L to zero. Far from both, the Gaussian's is (3 - u^2) K / 2.

    >>> from companion.smoothing.kernels import GAUSSIAN
    >>> a, R = corrected_kernel(GAUSSIAN, np.array([9.0]), np.array([9.0]))
    >>> a[0, [0, 2]].round(6), R.round(3)
    (array([ 1.5, -0.5]), array([0.476]))
    """
    # Each half of the window has its own quadrature, as a kernel may have a corner at zero.
    left = np.minimum(left, K.reach)
    right = np.minimum(right, K.reach)
    u = np.hstack([np.outer(-left, NODES), np.outer(right, NODES)])
    du = np.hstack([np.outer(left, NODE_WEIGHTS), np.outer(right, NODE_WEIGHTS)])

    Z = np.stack([np.ones_like(u), u, u**2], axis=-1)  # point, node, power
    moments = (Z * (K(u) * du)[..., None]).mT @ Z
    a = np.linalg.inv(moments)[:, 0]
    L = np.vecdot(Z, a[:, None]) * K(u)
    return a, np.sum(L**2 * du, axis=1)


@dataclass(frozen=True)
class Edge:
    """Where the data end on one side."""

    place: float
    narrowest: float  # the bandwidth at the edge itself
    clearance: float  # the bandwidths to keep between a point and the edge
    is_piled: bool  # whether many rows share the last value

    def bandwidth(self, x: Array) -> Array:
        """The widest bandwidth that this edge allows at x."""
        return np.maximum(np.abs(x - self.place) / self.clearance, self.narrowest)

    def spoils(self, x: Array, b: Array) -> Mask:
        return self.is_piled & (np.abs(x - self.place) / self.clearance < b)


def find_edge(values: Array, counts: Array, step: float, limit: float, K: Kernel) -> Edge:
    """The edge beside ``values[0]``, for distinct values that run inwards with these counts.

    A declared ``limit`` is the edge if the rows come close to it. Otherwise the edge lies just
    beyond the last row, by half the gap to the next.

    >>> from companion.smoothing.kernels import GAUSSIAN
    >>> values = np.arange(10.0, 110)
    >>> counts = np.ones(100)
    >>> [find_edge(values, counts, 0, limit, GAUSSIAN).place for limit in (-np.inf, -5.0, 9.0)]
    [9.5, 9.5, 9.0]
    """
    n = counts.sum()
    k = int(np.ceil(n**EDGE_ROWS_POWER))
    last = float(values[0])
    clear = clearance(n)

    # A point mass has no density, and is so heavy that no window may touch it at all.
    if counts[0] > max(k, PILE * counts[1]):
        kth_value = values[min(k, len(values) - 1)]
        return Edge(last, abs(kth_value - last) / K.reach, K.reach, is_piled=True)
    # After rounding, the last value may stand for a whole step or for any part of one.
    if step > 0 and counts[0] + counts[1] > k:
        return Edge(last, step / clear, clear, is_piled=True)

    holds_kth_row = int(counts[:k].cumsum().searchsorted(k))
    kth_row = values[max(holds_kth_row, 1)]
    usual_gap = abs(kth_row - last) / (k - 1)
    reaches_limit = abs(last - limit) <= EMPTY_GAPS * usual_gap
    place = limit if reaches_limit else float(last + (last - values[1]) / 2)
    return Edge(place, abs(kth_row - place), clear, is_piled=False)


@dataclass(frozen=True)
class Window:
    """The corrected kernel at any point between two edges."""

    K: Kernel
    low: Edge
    high: Edge
    widest: float
    narrowest: float

    @classmethod
    def around(
        cls, rows: SortedValues, step: float, h: float, K: Kernel, support: tuple[float, float]
    ) -> "Window":
        """For an estimate of bandwidth h, from values rounded to ``step``, or to zero if exact."""
        values = rows.distinct.X[0]
        low = find_edge(values, rows.counts, step, support[0], K)
        high = find_edge(values[::-1], rows.counts[::-1], step, support[1], K)
        widest = min(UNDERSMOOTHING * h, high.place - low.place)
        return cls(K, low, high, widest, narrowest=ROUNDING_STEPS * step)

    def bandwidth(self, x: Array) -> Array:
        allowed = np.minimum(self.low.bandwidth(x), self.high.bandwidth(x))
        return np.maximum(np.minimum(allowed, self.widest), self.narrowest)

    def weights(self, x: Array, X: Array) -> Array:
        """L((X_i - x) / b) / b, with one row for each X_i and one column for each x."""
        b = self.bandwidth(x)
        a, _ = self._kernel(x, b)
        u = (X[:, None] - x) / b
        # Powers of a distant u could overflow, and K is zero there anyway.
        u = u.clip(-2 * self.K.reach, 2 * self.K.reach)
        return (a[:, 0] + a[:, 1] * u + a[:, 2] * u**2) * self.K(u) / b

    def is_spoiled(self, x: Array) -> Mask:
        """Whether the window at x reaches a pile of rows at an edge."""
        b = self.bandwidth(x)
        return self.low.spoils(x, b) | self.high.spoils(x, b)

    def one_row(self, x: Array, n: float) -> Array:
        """v = R_L / (n b), what a typical row adds to the estimate: its variance over its mean."""
        b = self.bandwidth(x)
        _, R = self._kernel(x, b)
        return R / (n * b)

    def _kernel(self, x: Array, b: Array) -> tuple[Array, Array]:
        return corrected_kernel(self.K, (x - self.low.place) / b, (self.high.place - x) / b)
