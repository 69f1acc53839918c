"""The window that minimises the mean squared error of the jump (Chapter 16).

The best window for the jump depends on the second derivatives at the cutoff. The best window
for those depends on the third, and theirs on the fourth, which quartics fitted to all the data
supply. This is the plug-in rule of Calonico, Cattaneo and Titiunik, called mserd in rdrobust.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.polynomial.polynomial import polyvander

from companion.arrays import Array, Codes, pick, run_starts
from companion.smoothing.bandwidths import NORMAL_IQR
from companion.smoothing.discontinuity.local_fits import (
    LocalPolynomial,
    inside,
    local_polynomial,
    neighbour_residuals,
    sides,
    stata_factor,
)
from companion.smoothing.discontinuity.rows import Rows

NORMAL_REFERENCE = 2.576  # Silverman's constant for the half-width of a triangular kernel
REGULARISATION = 3  # variances added to a squared bias, lest one near zero give an endless window
QUARTIC = 4

PILOT_VALUES = 9  # distinct values of x on each side, as in rdrobust, whose pilots end at the tenth

# Quartics in a window twice b are nearly as precise as the corrected jump. If b holds few
# distinct values, J, they must reach across a gap, and their window shrinks by J / (J + 3).
# In the coverage study, wider windows than these leave too much bias.
QUARTIC_WIDTH = 2
COARSE = 3

# In a window of m rows a side, the nearest has a leverage of up to 12 / m in a quadratic.
FEWEST_ROWS = 25


@dataclass(frozen=True)
class Half:
    """The rows on one side of the cutoff."""

    x: Array
    Y: Array
    w: Array
    cluster: Codes | None

    def within(self, h: float) -> "Half":
        near = inside(self.x, h)
        return Half(self.x[near], self.Y[near], self.w[near], pick(self.cluster, near))

    def variance(self, weights: Array, fit: LocalPolynomial) -> float:
        """That of a coefficient of the ``fit``, which is the product of these weights with Y."""
        coefficients = len(fit.X)
        G = 0 if self.cluster is None else int(np.count_nonzero(np.bincount(self.cluster)))
        if self.cluster is None or coefficients >= G:  # the fit could pass through so few clusters
            return float(weights**2 @ self._squared_residuals)
        scores = np.bincount(self.cluster, weights * fit.residuals(self.Y))
        return stata_factor(len(self.x), coefficients, G) * float(scores @ scores)

    @cached_property
    def _squared_residuals(self) -> Array:
        return neighbour_residuals(self.x, self.Y) ** 2


def optimal_windows(x: Array, Y: Array, w: Array, cluster: Codes | None) -> tuple[float, float]:
    """The window h for the local lines, and b for the quadratics that estimate their bias.

    x is the running variable less the cutoff, in rising order, and w holds the sampling weights.
    """
    distances = _distances(x)
    # The jackknife needs a value to spare, unless each of the nearest has several rows.
    spare = int(cluster is not None or not _nearest_are_repeated(x, distances))
    if min(map(len, distances)) <= QUARTIC:  # too few values to measure the derivatives
        return _holding(2 + spare, distances), _holding(3 + spare, distances)

    def limited(h: float, values: int) -> float:
        """No wider than the data, but wide enough for so many distinct values on each side."""
        return max(float(np.fmin(h, max(-x[0], x[-1]))), _holding(values, distances))

    halves = [Half(x[side], Y[side], w[side], pick(cluster, side)) for side in sides(x)]
    pilot = limited(_normal_reference(x, sum(map(len, distances))), PILOT_VALUES)
    whole = [max(own[-1], _holding(QUARTIC + 1, [own])) for own in distances]
    plug_in = partial(_plug_in, halves, [half.within(pilot) for half in halves], pilot)

    # Each window serves to estimate the derivative on which the next one's bias depends.
    d = limited(plug_in(j=3, degree=3, wider=whole, regularise=False), PILOT_VALUES)
    b = limited(plug_in(j=2, degree=2, wider=[d, d]), 3 + spare)
    h = limited(plug_in(j=0, degree=1, wider=[b, b]), 2 + spare)
    return h, b


def quartic_window(x: Array, b: float) -> float | None:
    """The window for local quartics, or None if a side has too few values to fit one."""
    distances = _distances(x)
    if min(map(len, distances)) <= QUARTIC:
        return None
    J = min(int(np.searchsorted(own, b)) for own in distances)
    return max(QUARTIC_WIDTH * b * J / (J + COARSE), _holding(QUARTIC + 1, distances))


def residual_window(rows: Rows, h: float) -> float:
    """The window for errors of prediction: h, or twice that if it holds few rows on a side.

    Predicting the nearest of a few rows is an extrapolation, whose error is mostly not the row's.
    Rows that share both their cluster and their x are left out together, and count as one.
    """
    near = rows.within(h)
    counts = [len(near.x[side]) for side in sides(near.x)]
    if near.cluster is not None:
        clusters = [np.count_nonzero(np.bincount(near.cluster[side])) for side in sides(near.x)]
        values = [len(own) for own in _distances(near.x)]
        counts = np.maximum(clusters, values).tolist()
    return h if min(counts) >= FEWEST_ROWS else 2 * h


def density_window(x: Array) -> float:
    """The window for local quadratics fitted to the density of x."""
    return max(_normal_reference(x, len(x)), _holding(3, _distances(x)))


def _normal_reference(x: Array, n: int) -> float:
    """The rule of thumb of Chapter 6."""
    low, high = np.quantile(x, [0.25, 0.75], method="averaged_inverted_cdf")
    spread = min(x.std(ddof=1), (high - low) / NORMAL_IQR)
    return float(NORMAL_REFERENCE * spread * n**-0.2)


def _plug_in(
    halves: list[Half],
    in_pilot: list[Half],
    pilot: float,
    *,
    j: int,
    degree: int,
    wider: list[float],
    regularise: bool = True,
) -> float:
    """The best window for the jump in the coefficient on x^j, in polynomials of a given degree.

    In a window of t pilots, the variance is V / t^(2j + 1) and the bias is B t^(degree + 1 - j).
    B needs the next coefficient, which comes from the ``wider`` window of each side. For the
    intercept of a line the best t is (V / (4 B^2))^(1/5), which is the chapter's formula.
    """
    V = 0.0
    biases = []
    B_variance = 0.0
    for half, near, window in zip(halves, in_pilot, wider, strict=True):
        fit = local_polynomial(near.x, near.w, pilot, degree)
        weights = fit.weights(j)
        V += near.variance(weights, fit)
        bias_per_unit = float(weights @ polyvander(near.x, degree + 1)[:, -1])

        wide = half.within(window)
        higher = local_polynomial(wide.x, wide.w, window, degree + 1)
        omitted = higher.weights(degree + 1)
        biases.append(bias_per_unit * (omitted @ wide.Y))
        if regularise:
            B_variance += bias_per_unit**2 * wide.variance(omitted, higher)
    B_squared = (biases[1] - biases[0]) ** 2 + REGULARISATION * B_variance
    if B_squared == 0:
        return np.inf
    ratio = (2 * j + 1) * V / (2 * (degree + 1 - j) * B_squared)
    return float(pilot * ratio ** (1 / (2 * degree + 3)))


def _holding(values: int, distances: list[Array]) -> float:
    """A window that gives weight to so many distinct values on each side, or to all there are.

    It ends at the next value, which gets none, or one gap beyond the last.
    """
    ends = [own[values] if values < len(own) else 2 * own[-1] - own[-2] for own in distances]
    return float(max(ends))


def _distances(x: Array) -> list[Array]:
    """The distinct values of |x| on each side, nearest first."""
    values = x[run_starts([x])]
    below, above = sides(values)
    return [-values[below][::-1], values[above]]


def _nearest_are_repeated(x: Array, distances: list[Array]) -> bool:
    nearest = [*-distances[0][:3], *distances[1][:3]]
    return bool(np.all(x.searchsorted(nearest, "right") - x.searchsorted(nearest) > 1))
