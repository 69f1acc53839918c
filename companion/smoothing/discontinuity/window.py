"""The window that minimises the mean squared error of the jump (Chapter 16).

The best window for the jump depends on the second derivatives at the cutoff. The best window
for those depends on the third, and theirs on the fourth, which quartics fitted to all the data
supply. This is the plug-in rule of Calonico, Cattaneo and Titiunik, called mserd in rdrobust.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.polynomial.polynomial import polyvander

from companion.arrays import Array, Codes, pick
from companion.smoothing.bandwidths import NORMAL_IQR
from companion.smoothing.discontinuity.local_fits import (
    LocalPolynomial,
    distances,
    holding,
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
LINE_TERMS = 2
QUADRATIC_TERMS = 3

PILOT_VALUES = 9  # distinct values of x on each side, as in rdrobust, whose pilots end at the tenth
PAST_HOLE = 3  # a window reaches so many times as far as each side's nearest row, at least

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
    values = distances(x)
    # The jackknife needs a value to spare, unless each of the nearest has several rows.
    spare = int(cluster is not None or not _nearest_are_repeated(x, values))
    for_line = LINE_TERMS + spare
    for_quadratic = QUADRATIC_TERMS + spare
    if min(map(len, values)) <= QUARTIC:  # too few values to measure the derivatives
        return holding(for_line, values), holding(for_quadratic, values)

    def limited(h: float, count: int) -> float:
        """No wider than the data, but wide enough for so many distinct values on each side."""
        farthest = max(-x[0], x[-1])
        return max(float(np.fmin(max(h, narrowest(values)), farthest)), holding(count, values))

    halves = [Half(x[side], Y[side], w[side], pick(cluster, side)) for side in sides(x)]
    pilot = limited(normal_reference(x, sum(map(len, values))), PILOT_VALUES)
    whole = [max(side[-1], holding(QUARTIC + 1, [side])) for side in values]
    plug_in = partial(_plug_in, halves, [half.within(pilot) for half in halves], pilot)

    # Each window serves to estimate the derivative on which the next one's bias depends.
    d = limited(plug_in(j=3, degree=3, wider=whole, regularise=False), PILOT_VALUES)
    b = limited(plug_in(j=2, degree=2, wider=[d, d]), for_quadratic)
    h = limited(plug_in(j=0, degree=1, wider=[b, b]), for_line)
    return h, b


def narrowest(values: list[Array]) -> float:
    """The formulas assume no hole at the cutoff. A line through a strip beside one is wild."""
    return PAST_HOLE * max(float(side[0]) for side in values)


def residual_window(rows: Rows, h: float) -> float:
    """The window for errors of prediction: h, or twice that if it holds few rows on a side.

    Predicting the nearest of a few rows is an extrapolation, whose error is mostly not the row's.
    Rows that share both their cluster and their x are left out together, and count as one.
    """
    near = rows.within(h)
    counts = [len(near.x[side]) for side in sides(near.x)]
    if near.cluster is not None:
        clusters = [np.count_nonzero(np.bincount(near.cluster[side])) for side in sides(near.x)]
        values = [len(own) for own in distances(near.x)]
        counts = np.maximum(clusters, values).tolist()
    return h if min(counts) >= FEWEST_ROWS else 2 * h


def normal_reference(x: Array, n: int) -> float:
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


def _nearest_are_repeated(x: Array, values: list[Array]) -> bool:
    below, above = values
    nearest = [*-below[:QUADRATIC_TERMS], *above[:QUADRATIC_TERMS]]
    counts = x.searchsorted(nearest, "right") - x.searchsorted(nearest)
    return bool(np.all(counts > 1))
