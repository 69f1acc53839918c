"""Keep rounding error from moving rows across the cutoff, or from splitting a tie.

Stata stores a grade of 2.3 as 2.29999995. Every student at a cutoff of 2.3 would then count as
below it, where they matter most.
"""

import numpy as np

from companion.arrays import Array, Mask

# Both are shares of the largest value.
DOUBLE = 1e-14  # 0.1 + 0.2 and 0.3 must count as one value, not two
SINGLE = 1e-6  # a few steps of arithmetic in single precision
ISOLATED = 1000  # real values thin out towards the cutoff, but rounded ones leave this wide a gap
STRAY_DECIMALS = 3  # a price of 99,999.99 is meant, and so is a cutoff of 40.000001


def rounded_below(X: Array, cutoff: float) -> Mask:
    """Which of the sorted X fall short of the cutoff only by rounding.

    >>> rounded_below(np.float32([2.1, 2.2, 2.3, 2.4]).astype(float), 2.3)
    array([False, False,  True, False])
    """
    size = max(abs(X[0]), abs(X[-1]))
    first, exact, end = X.searchsorted(cutoff - size * np.array([SINGLE, DOUBLE, 0]))
    if not (0 < first < exact and _are_stray(X[first - 1], X[first], cutoff)):
        first = exact
    rounded = np.zeros(len(X), dtype=bool)
    rounded[first:end] = True
    return rounded


def _are_stray(neighbour: float, lowest: float, cutoff: float) -> bool:
    """Whether values from ``lowest`` up to the cutoff are its images in single precision."""
    is_stored_cutoff = lowest == np.float32(cutoff)
    is_isolated = cutoff - neighbour > ISOLATED * (cutoff - lowest)
    has_stray_decimals = _decimals(lowest) > _decimals(cutoff) + STRAY_DECIMALS
    return bool(has_stray_decimals and (is_stored_cutoff or is_isolated))


def _decimals(value: float) -> int:
    _, decimals = np.format_float_positional(value).split(".")
    return len(decimals)


def tied(x: Array, size: float) -> Array:
    """Sorted values, with those on one side of zero that differ only by rounding made equal."""
    is_new = (np.diff(x) > DOUBLE * size) | np.diff(x >= 0)
    if is_new.all():
        return x
    starts = np.flatnonzero(np.concatenate([[True], is_new]))
    return np.repeat(x[starts], np.diff(starts, append=len(x)))
