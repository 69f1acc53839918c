"""Intervals for a truncated regression's coefficients, by Fieller's method.

The data tell eta = beta / sigma^2 and tau = 1 / sigma^2 well: the log-likelihood is concave in
them. But under heavy truncation tau is small, so their ratio beta has a skewed distribution. So
beta = b is tested by the t ratio of eta - b tau, and the interval holds every b that passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.censoring.latent import LatentResult, with_sigma_row
from companion.inference.hypotheses import Reference, Test, critical_value
from companion.inference.projection import projected
from companion.numerics.functions import Function
from companion.results.combinations import OwnTest
from companion.results.expressions import as_function, is_linear
from companion.results.predictions import identity


@dataclass(frozen=True)
class Fieller:
    """A linear function ``beta`` of the coefficients, with the covariance V of it and log sigma."""

    beta: float
    V: Array
    df: float

    def t_ratio(self, b: float) -> float:
        """By the delta method, (beta - b) / sigma^2 moves like beta - 2 (beta - b) log sigma."""
        gap = self.beta - b
        gradient = np.array([1, -2 * gap])
        return float(gap / np.sqrt(gradient @ self.V @ gradient))

    def test(self, b: float) -> Test:
        return Reference(1, self.df).test(self.t_ratio(b) ** 2)

    def accepted(self, alpha: float) -> tuple[float, float]:
        (variance, covariance), (_, of_log_sigma) = self.V
        c = critical_value(alpha, self.df)
        lower, upper = limits(self.beta, variance, covariance, of_log_sigma, c)
        return float(lower), float(upper)

    def row(self, alpha: float) -> dict[str, float]:
        """A table's entries."""
        lower, upper = self.accepted(alpha)
        return {"pvalue": self.test(0).pvalue, "lower": lower, "upper": upper}

    def row_of_function(self, g: Function, alpha: float) -> dict[str, float]:
        """The same for any g(beta)."""
        row = projected(g, self.test, [self.accepted(alpha)], self.beta, np.sqrt(self.V[0, 0]))
        return {column: row[column] for column in ("pvalue", "lower", "upper")}


def limits(
    beta: Any, variance: Any, covariance: Any, of_log_sigma: float, c: Any
) -> tuple[Array, Array]:
    """The values of b at which the t ratio is c and -c, for one estimate or an array of them.

    An end is infinite if the data cannot rule out an infinite sigma.
    """
    # Setting the t ratio to c or -c gives a quadratic in 1 / gap, with these roots.
    middle = 2 * covariance / variance
    reach = np.sqrt(np.maximum(middle**2 + (1 / c**2 - 4 * of_log_sigma) / variance, 0))
    with np.errstate(divide="ignore"):
        lower = np.where(reach <= np.maximum(-middle, 0), -np.inf, beta - 1 / (middle + reach))
        upper = np.where(reach <= np.maximum(middle, 0), np.inf, beta - 1 / (middle - reach))
    return lower, upper


def sigma_row(sigma: float, se: float, c: float) -> dict[str, float]:
    """The interval for sigma that goes with the symmetric one for tau = 1 / sigma^2."""
    share = 2 * c * se / sigma  # tau's margin of error, over tau
    upper = sigma / np.sqrt(1 - share) if share < 1 else np.inf
    return {"lower": sigma / np.sqrt(1 + share), "upper": upper}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FiellerResult(LatentResult):
    """A truncated regression, in which every linear function of beta gets Fieller's interval."""

    def predict(
        self, data: pd.DataFrame | None = None, *, kind: str | None = None, se: bool = False
    ) -> Any:
        """As for any :class:`LatentResult`, but the latent mean's interval is Fieller's."""
        table = super().predict(data, kind=kind, se=se)
        if kind != "latent" or not se:
            return table
        V = self._indices.estimates.V
        mean = self._indices.only(0)
        with_log_sigma = replace(mean, estimates=replace(mean.estimates, theta=V[:-1, -1]))
        covariance = with_log_sigma.predict(identity, data)
        c = (table["upper"] - table["prediction"]) / table["se"]
        lower, upper = limits(table["prediction"], table["se"] ** 2, covariance, V[-1, -1], c)
        return table.assign(lower=lower, upper=upper)

    def _why_wide(self) -> list[str]:
        notes = super()._why_wide()
        if np.isinf(self.conf_int().to_numpy()).any():
            notes.append(
                "An interval is unbounded because the data cannot rule out an infinite sigma. "
                "The truncated mean and its marginal effects are far better determined."
            )
        return notes

    def _own_test(
        self, names: Sequence[str], value: float, gradient: Array, expression: str | None = None
    ) -> OwnTest | None:
        if gradient[-1] or not gradient.any():  # it depends on sigma, or on nothing
            return None
        theta = self.joint._inputs.theta
        df = self._indices.estimates.degrees_of_freedom(gradient[None])[0]
        if expression is None or is_linear(expression, names, theta):
            return self._fieller(value, gradient, df).row
        if inner := as_function(expression, names, theta):
            return partial(self._fieller(inner.value, inner.gradient, df).row_of_function, inner.g)
        return None

    def _fieller(self, value: float, gradient: Array, df: float) -> Fieller:
        log_sigma = np.eye(1, len(gradient), len(gradient) - 1)
        V = self._indices.estimates.transformed(np.vstack([gradient, log_sigma])).V
        return Fieller(value, V, df)

    def _tested_gradients(self, R: Array, gap: Array) -> Array:
        """A restriction on beta is divided by sigma^2, so that it is linear in eta and tau."""
        by_sigma = R[:, -1]
        return np.column_stack([R[:, :-1], np.where(by_sigma, by_sigma, -2 * gap / self.sigma)])


def with_fieller(result: FiellerResult) -> FiellerResult:
    """The same fit, with these intervals in its tables for each coefficient and for sigma."""
    theta = result._indices.estimates.theta
    gradients = np.eye(len(theta))
    tests = {j: result._fieller(theta[j], gradients[j], df).row for j, df in enumerate(result.df)}
    return with_sigma_row(replace(result, _own_tests=tests), sigma_row)
