"""Polynomials fitted on one side of a cutoff, and residuals that need no polynomial.

x is the running variable less the cutoff, in rising order, and w holds the sampling weights. Every
estimate is a weighted sum of outcomes, omega'Y, whose weights omega do not depend on Y.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from companion.arrays import Array, Codes, run_starts

NEIGHBOURS = 3  # the usual choice, which rdrobust makes too
SAME_DISTANCE = 1e-6  # gaps that differ by a smaller share are equal but for rounding

LEAST_WEIGHT = 1e-5  # a row with less is on the edge of a window, but for rounding


def sides(x: Array) -> tuple[slice, slice]:
    """The rows below the cutoff, and those at or above it."""
    first_above = int(np.searchsorted(x, 0))
    return slice(0, first_above), slice(first_above, len(x))


def inside(x: Array, h: float) -> slice:
    """The rows less than h from the cutoff."""
    reach = (1 - LEAST_WEIGHT) * h
    return slice(int(np.searchsorted(x, -reach, "right")), int(np.searchsorted(x, reach)))


def distances(x: Array) -> list[Array]:
    """The distinct values of |x| on each side, nearest first."""
    values = x[run_starts([x])]
    below, above = sides(values)
    return [-values[below][::-1], values[above]]


def holding(count: int, values: list[Array]) -> float:
    """A window that gives weight to so many of each side's ``distances``, or to all there are.

    It ends at the next value, which gets none, or one gap beyond the last.
    """
    ends = [side[count] if count < len(side) else 2 * side[-1] - side[-2] for side in values]
    return float(max(ends))


def triangular(x: Array, h: float) -> Array:
    """A weight that falls from one at the cutoff to zero at a distance of h."""
    return np.maximum(1 - abs(x) / h, 0)


@dataclass(frozen=True)
class LocalPolynomial:
    """Least squares on one side, with the weights k, on the powers of x.

    Raw powers are so nearly collinear that their cross-products would lose half the digits. So
    row j of X is a polynomial of degree j, whose coefficients are column j of T, and the rows
    are orthonormal: (kX)X' = I.
    """

    k: Array
    X: Array
    T: Array

    def weights(self, j: int) -> Array:
        """The weights whose product with Y is the coefficient on x^j."""
        return self.T[j] @ self.X * self.k

    @property
    def leverage(self) -> Array:
        return self.k * np.einsum("ji,ji->i", self.X, self.X)

    def residuals(self, Y: Array) -> Array:
        """For one outcome, or for one in each row of Y."""
        return Y - (self.k * Y) @ self.X.T @ self.X


def local_polynomial(x: Array, w: Array, h: float, degree: int) -> LocalPolynomial:
    """Gram-Schmidt: each polynomial is x times the last, less its regression on all before it."""
    k = w * triangular(x, h)
    X = np.empty((degree + 1, len(x)))
    T = np.zeros((degree + 1, degree + 1))
    X[0] = T[0, 0] = 1 / np.sqrt(k.sum())
    for j in range(1, degree + 1):
        raised = x * X[j - 1]
        slopes = X[:j] @ (k * raised)
        new = raised - np.dot(slopes, X[:j])
        length = np.sqrt(new @ (k * new))
        X[j] = new / length
        raised_coefficients = np.append(0, T[:-1, j - 1])
        T[:, j] = (raised_coefficients - T[:, :j] @ slopes) / length
    return LocalPolynomial(k, X, T)


def polynomial_jump(x: Array, w: Array, h: float, degree: int) -> Array:
    """The weights that give the gap between the two sides' intercepts."""
    below, above = (local_polynomial(x[side], w[side], h, degree) for side in sides(x))
    return np.concatenate([-below.weights(0), above.weights(0)])


def neighbour_residuals(x: Array, Y: Array) -> Array:
    """Each outcome less the mean of its J nearest neighbours', times sqrt(J / (J + 1)).

    The square estimates the row's variance without a fitted curve. Rows at the same distance
    are all taken, so J may exceed ``NEIGHBOURS``. The rows must lie on one side of the cutoff.
    """
    first, last = _neighbourhoods(x)
    J = last - first
    centred = Y - Y.mean()  # so that its running total keeps its digits
    total = np.append(0, centred.cumsum())
    neighbours = (total[last + 1] - total[first] - centred) / J
    return np.sqrt(J / (J + 1)) * (centred - neighbours)


def _neighbourhoods(x: Array) -> tuple[Codes, Codes]:
    """The first and last of the consecutive rows that make up each row and its neighbours."""
    n = len(x)
    J = min(NEIGHBOURS, n - 1)
    padded = np.pad(x, J, constant_values=(-np.inf, np.inf))
    down = [x - padded[J - j : J - j + n] for j in range(J + 1)]  # to the jth row below
    up = [padded[J + j : J + j + n] - x for j in range(J + 1)]

    # Of the ways to take j rows from below and J - j from above, one reaches least far.
    reach = reduce(np.minimum, map(np.maximum, down, reversed(up))) * (1 + SAME_DISTANCE)
    taken_below = np.sum([gap <= reach for gap in down[1:]], axis=0, dtype=np.int8)
    taken_above = np.sum([gap <= reach for gap in up[1:]], axis=0, dtype=np.int8)
    first = np.arange(n) - taken_below
    last = np.arange(n) + taken_above

    # Each end then takes in the rows that are tied with it.
    starts = run_starts([x])
    ties = np.diff(starts, append=n)
    ends = starts + ties - 1
    return starts.repeat(ties)[first], ends.repeat(ties)[last]


def stata_factor(n: int, coefficients: int, G: int) -> float:
    """Stata's allowance for fitted coefficients in a sandwich of G clusters."""
    return G / (G - 1) * (n - 1) / (n - coefficients)
