"""Averages over all pairs of rows, from a table of how often each distance occurs.

The data-driven bandwidths of a density are made of such averages. Counting the distances by the
fast Fourier transform takes the cost from n^2 to n log n.
"""

import math
from collections.abc import Callable

import numpy as np

from companion.arrays import Array, Codes
from companion.smoothing.binned.values import SortedValues
from companion.smoothing.kernels import SMOOTH

REACH = 10  # bandwidths, beyond which every function averaged is negligible
SPAN = 4  # one table serves all bandwidths within this factor
STEPS = 12  # of the grid of distances, to the smallest of those bandwidths
STEPS_FOR_SHARPNESS = 16  # a kernel with a jump needs a grid nine times finer
BIN_STEPS = 4  # rows are first gathered into bins this many steps wide
FEW_PAIRS = 5_000  # so few are quicker listed than counted on a grid
UNBINNED = 8_000  # so few values are quicker placed on the grid than binned first


class PairDistances:
    """``PairDistances(values).mean(f, h)`` is the fast ``bandwidths.pair_mean(X, w, f, h)``."""

    def __init__(self, values: SortedValues, sharpness: float = SMOOTH) -> None:
        self._values = values
        self._steps = STEPS * (1 + STEPS_FOR_SHARPNESS * sharpness)
        self._tables: dict[int, tuple[Array, Array]] = {}

    def mean(self, f: Callable[[Array], Array], h: float) -> float:
        """The weighted mean of f(abs(X_i - X_j) / h) over all i and j."""
        level = math.floor(math.log(h / self._values.spread, SPAN))
        if level not in self._tables:
            smallest_h = self._values.spread * SPAN**level
            self._tables[level] = self._table(smallest_h / self._steps, REACH * SPAN * smallest_h)
        distance, weight = self._tables[level]
        return float(weight @ f(distance / h)) / self._values.n**2

    def _table(self, step: float, reach: float) -> tuple[Array, Array]:
        """Distances up to ``reach``, and the total weight of the pairs at each."""
        points = self._values.binned(BIN_STEPS * step, exact=UNBINNED)
        x = points.X[0]
        # A gap that no pair in reach spans may as well be short, so outliers cost nothing.
        gaps = np.minimum(np.diff(x), reach + BIN_STEPS * step)
        place = np.concatenate([[1], gaps / step]).cumsum()
        partners = x.searchsorted(x + reach, "right") - np.arange(len(x))
        if partners.sum() < max(place[-1], FEW_PAIRS):
            return _listed(x, points.w, partners)
        lags = int(reach / step)
        return step * np.arange(lags), _weight_at_each_lag(place, points.w, lags)


def _listed(x: Array, w: Array, partners: Codes) -> tuple[Array, Array]:
    """The exact distance and weight of each pair (i, i), ..., (i, i + partners[i] - 1)."""
    i = np.arange(len(x)).repeat(partners)
    first_pair_of = partners.cumsum() - partners
    j = i + np.arange(len(i)) - first_pair_of[i]
    both_orders = np.where(i == j, 1, 2)
    return x[j] - x[i], both_orders * w[i] * w[j]


def _weight_at_each_lag(place: Array, w: Array, lags: int) -> Array:
    """The weight of the pairs 0, 1, 2, ... steps apart: the autocorrelation of the grid."""
    from scipy import fft

    # Each point is shared among three nodes, so as to keep its mean and add no variance.
    node = place.round().astype(int)
    t = place - node
    nodes = np.concatenate([node - 1, node, node + 1])
    shares = np.concatenate([w * t * (t - 1) / 2, w * (1 - t**2), w * t * (t + 1) / 2])
    # Empty nodes at the end keep the transform from wrapping around.
    size = fft.next_fast_len(nodes[-1] + 1 + lags, real=True)
    mass = np.bincount(nodes, shares, size)
    weight = fft.irfft(np.abs(fft.rfft(mass)) ** 2, size)[:lags]
    both_orders = np.where(np.arange(lags) == 0, 1, 2)
    return both_orders * weight
