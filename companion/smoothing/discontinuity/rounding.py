"""Keep rounding error from moving rows across the cutoff.

A grade of 2.3, less 0.3, is stored as 1.9999999999999998. Every student at a cutoff of 2 would
then count as below it, where they matter most.
"""

import numpy as np

from companion.arrays import Array
from companion.inputs.precision import DOUBLE, SINGLE, widened

ISOLATED = 1000  # real values thin out towards the cutoff, but rounded ones leave this wide a gap
STRAY_DECIMALS = 3  # a price of 99,999.99 is meant, and so is a cutoff of 40.000001


def lowest_at_cutoff(X: Array, cutoff: float) -> float:
    """The cutoff itself, or the lowest of the sorted X that falls short of it only by rounding.

    >>> lowest_at_cutoff(np.array([2.1, 2.2, 2.3, 2.4]) - 0.3, 2)
    1.9999999999999998
    """
    size = max(abs(X[0]), abs(X[-1]))
    first, exact, end = X.searchsorted(cutoff - size * np.array([SINGLE, DOUBLE, 0]))
    if 0 < first < exact and _is_noise(X[first - 1], X[first], cutoff):
        return float(X[first])
    (stored,) = widened(np.array([cutoff], dtype=np.float32))
    if stored in X[first:exact] and _decimals(stored) > STRAY_DECIMALS:
        return float(stored)
    return float(X[exact]) if exact < end else cutoff


def _is_noise(neighbour: float, lowest: float, cutoff: float) -> bool:
    """Whether the values from ``lowest`` up to the cutoff are it, after single-precision sums."""
    is_isolated = cutoff - neighbour > ISOLATED * (cutoff - lowest)
    return is_isolated and _decimals(lowest) > _decimals(cutoff) + STRAY_DECIMALS


def _decimals(value: float) -> int:
    _, decimals = np.format_float_positional(value).split(".")
    return len(decimals)
