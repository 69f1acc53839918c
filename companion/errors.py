"""The package's two errors, its one warning, and the checks on options."""

import inspect
import numbers
import warnings
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np


class InputError(ValueError):
    """The data or an option cannot be used as given. The message says what to change."""


class IdentificationError(ValueError):
    """The input is well formed, but these data do not determine an estimate."""


class InferenceWarning(UserWarning):
    """The fit is valid but fragile. The same text is kept in the result's ``notes``."""


class Notes(list[str]):
    """What a reader of the fit should know: ``append`` records, ``warn`` also warns.

    For some coefficients a note already says why they have no estimate. Those in ``unbounded``
    could be infinite, as under separation, and ``explained`` holds any others.
    """

    unbounded: frozenset[str] = frozenset()
    explained: frozenset[str] = frozenset()

    def warn(self, message: str) -> None:
        if message not in self:
            self.append(message)
            warn(message)


def warn(message: str) -> None:
    """Raise an :class:`InferenceWarning` that points at the user's line, not ours."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("companion."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InferenceWarning, stacklevel=level)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not available. Use one of {listing(choices)}.")
    return value


def require_count(name: str, value: Any, low: int, high: int) -> None:
    whole: bool = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and low <= value <= high):
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def require_fraction(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
