"""Functions of a fit's coefficients: their covariance, and two better intervals than its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from companion.arrays import Array
from companion.errors import IdentificationError
from companion.inference.estimates import Estimates
from companion.inference.projection import projected_t
from companion.inference.ratios import Ratio
from companion.numerics.linear import unit_rows
from companion.results.expressions import as_function, as_ratio

# From alpha, the entries of a row whose test and interval do not rest on its standard error.
OwnTest = Callable[[float], dict[str, float]]


def delta_method(fit: Estimates, J: Array, values: Array, text: str) -> Estimates:
    """Estimates of ``values``, whose derivative by the coefficients is J."""
    if fit.unidentified(J).any():
        raise IdentificationError(f"The data do not determine {text!r}.")
    used = J.any(axis=0)  # the others may have no variance to multiply by zero
    combined = fit.select(used).transformed(J[:, used], values)
    if fit.unseen(J).any():
        return Estimates(values, np.full_like(combined.V, np.nan), fit.df)
    return combined


def skewed_ratio(expression: str, names: Sequence[str], fit: Estimates, df: float) -> Ratio | None:
    """The two parts of the ``expression``, if it is a ratio that needs Fieller's interval."""
    parts = as_ratio(expression, names, fit.theta)
    if parts is None:
        return None
    values, J = parts
    ratio = Ratio(values, delta_method(fit, J, values, expression).V, df)
    return ratio if ratio.is_skewed else None


def carried_over(expression: str, names: Sequence[str], fit: Estimates) -> OwnTest | None:
    """The t test of a linear combination, if the ``expression`` is a curve in only that."""
    found = as_function(expression, names, fit.theta)
    if found is None:
        return None
    index = delta_method(fit, found.gradient[None], np.array([found.value]), expression)
    return partial(projected_t, found.g, replace(index, df=own_df(index)))


def own_df(single: Estimates) -> float:
    """The degrees of freedom of a single estimate."""
    return float(single.degrees_of_freedom(unit_rows(1))[0])
