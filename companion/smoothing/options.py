"""Checks on the numbers passed to a density or a regression curve: points and bandwidths."""

from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.errors import InputError

BANDWIDTH_RANGE = 1e12  # a bandwidth further than this from the data's spread loses all digits


def as_numbers(values: Any, option: str, missing: bool = False) -> Array:
    """An option as an array of finite numbers, with NaN among them if ``missing`` is allowed."""
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        numbers = array.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{option} must hold numbers only.") from None
    if array.dtype.kind not in "biufO":  # text and dates would convert without complaint
        raise InputError(f"{option} must hold numbers only.")
    bad = np.isinf(numbers) if missing else ~np.isfinite(numbers)
    if bad.any():
        raise InputError(f"{option} holds {bad.sum():,} values that are not finite. Remove them.")
    return numbers


def given_bandwidths(values: Any, spread: Array | float) -> Array:
    """A user's bandwidths, checked against the ``spread`` of each variable, in its units."""
    h, spreads = np.broadcast_arrays(as_numbers(values, "bandwidth"), spread)
    usable = (h > spreads / BANDWIDTH_RANGE) & (h < spreads * BANDWIDTH_RANGE)
    if isinstance(values, bool) or not usable.all():
        raise InputError(
            "A bandwidth must be positive, and within a factor of 1e12 of the data's spread."
        )
    return h.copy()
