"""Undo what rounding does to decimals, above all in Stata's single precision."""

import numpy as np

from companion.arrays import Array

DIGITS = np.finfo(np.float32).precision  # no two decimals this short are stored alike
EXACT_BITS = 16  # of the 24. A value that needs no more, such as 3 / 1024, was stored exactly
# The relative error after a few steps of arithmetic, in each precision.
SINGLE = 1e-5
DOUBLE = 1e-14
APART = 100  # times as far as the values that rounding has split, at least, are any others
FEWEST_SPLIT = 5  # with fewer, they may be real values beside a far-off code such as 9999999


@np.errstate(all="ignore")
def widened(single: Array) -> Array:
    """Single-precision values as doubles, with each short decimal as it was typed.

    A plain conversion gives 3.79999995 for 3.8, which would then fail the condition x >= 3.8.

    >>> widened(np.float32([3.8, 0, 1 / 3])).tolist()
    [3.8, 0.0, 0.3333333432674408]
    """
    x = single.astype(float)
    decimals = DIGITS - 1 - np.floor(np.log10(abs(x)))
    scale = 10 ** np.maximum(decimals, 0)
    typed = np.round(x * scale) / scale
    mantissa, _ = np.frexp(x)
    is_exact = mantissa * 2**EXACT_BITS % 1 == 0
    return np.where((typed.astype(np.float32) == single) & ~is_exact, typed, x)


def with_ties_restored(x: Array) -> Array:
    """Sorted values, with those that differ only by rounding set to the lowest of them.

    A difference of two grades in tenths can be 0.3 in one row and 0.29999999 in the next.

    >>> with_ties_restored(np.array([0.2, 0.3, 0.1 + 0.2])).tolist()
    [0.2, 0.3, 0.3]
    """
    gaps = np.diff(x)
    is_new = gaps > np.maximum(DOUBLE * abs(x[1:]), _widest_split(gaps))
    if np.array_equal(is_new, gaps > 0):
        return x
    starts = np.flatnonzero(np.append(True, is_new))
    return np.repeat(x[starts], np.diff(starts, append=len(x)))


def _widest_split(gaps: Array) -> float:
    """Rounding leaves tiny gaps, far smaller than all the others, at many of the values."""
    sizes = np.sort(gaps[gaps > 0])
    is_break = (sizes[:-1] <= SINGLE * gaps.sum()) & (APART * sizes[:-1] <= sizes[1:])
    for widest in sizes[:-1][is_break][::-1]:
        value = np.cumsum(gaps > widest)
        is_split = (gaps > 0) & (gaps <= widest)
        if len(np.unique(value[is_split])) >= FEWEST_SPLIT:
            return float(widest)
    return 0.0
