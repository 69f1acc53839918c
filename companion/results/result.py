"""The labelled, immutable result that every estimator of coefficients returns."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from companion.arrays import Array
from companion.errors import IdentificationError, InputError, listing
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Test, critical_value, joint_test
from companion.inference.rare_events import is_lengthened, margins_of_error, variance_if_zero
from companion.numerics.linear import unit_rows
from companion.results.combinations import OwnTest, carried_over, delta_method, own_df, skewed_ratio
from companion.results.expressions import value_and_gradient
from companion.results.restrictions import Coefficients, testable
from companion.results.tables import Displayed, Table, footer, number, pvalue, require_digits

FEW_DEGREES = 2  # of freedom: with fewer, a 95% interval is over twice as wide as the normal one


@dataclass(frozen=True, repr=False, eq=False)
class Result(Displayed):
    """Estimates with their covariance. Names and methods follow statsmodels.

    Attributes
    ----------
    nobs
        Rows used.
    llf
        The maximised log-likelihood, for models that have one.
    df_resid
        Rows less coefficients, or clusters less one, and infinite where intervals are normal.
        No coefficient's ``df`` is larger.
    notes
        Every warning raised by the fit, and what was dropped or assumed.
    """

    title: str
    names: tuple[str, ...]
    estimates: Array  # NaN where the data do not determine one
    covariance: Array  # NaN where inference is withheld
    _: KW_ONLY
    nobs: int
    cov_type: str
    df_resid: float = np.inf
    llf: float | None = None
    notes: tuple[str, ...] = ()
    # Tables show these too: other parameters under a prefix, and single figures at the foot.
    equations: dict[str, "Result"] = field(default_factory=dict)
    details: dict[str, object] = field(default_factory=dict)
    _fit: Estimates | None = None  # before anything was marked n/a
    _joint: "Result | None" = None
    _terms: Mapping[str, Sequence[str]] = field(default_factory=dict)  # their coefficients' names
    _own_tests: Mapping[int, OwnTest] = field(default_factory=dict)  # by the rows' positions
    _unbounded: frozenset[str] = frozenset()  # coefficients that could be infinite

    def __post_init__(self) -> None:
        self.estimates.flags.writeable = False
        self.covariance.flags.writeable = False

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self.estimates)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._se())

    @property
    def tvalues(self) -> pd.Series:
        """Each estimate over its standard error."""
        return self._series(self._inference()["statistic"])

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for the hypothesis that each coefficient is zero."""
        return self._series(self._inference()["pvalue"])

    @property
    def df(self) -> pd.Series:
        """Each interval's degrees of freedom, which are few if few rows or clusters inform it."""
        return self._series(np.where(np.isnan(self._se()), np.nan, self._df))

    @property
    def joint(self) -> "Result":
        """The parameters of all the model's equations as one result, with their covariance."""
        return self if self._joint is None else self._joint

    @property
    def facts(self) -> dict[str, object]:
        """The figures at the foot of a table."""
        fit = {} if self.llf is None else {"Log-likelihood": f"{self.llf:.2f}"}
        return {"Observations": self.nobs, **self.details, **fit}

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of ``params``."""
        return pd.DataFrame(self.covariance, list(self.names), list(self.names), copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for ``params`` that cover with probability ``1 - alpha``."""
        return pd.DataFrame(self._inference(alpha), list(self.names), ["lower", "upper"])

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row a coefficient: estimate, se, statistic, pvalue, lower and upper."""
        return pd.DataFrame(self._inference(alpha), list(self.names))

    def wald_test(self, hypothesis: str | list[str]) -> Test:
        """Test linear restrictions such as ``"a = b, c = 0"``, or a term such as ``"C(year)"``.

        A term stands for all its coefficients being zero, in one equation, and a factor may go by
        its column's name. Other equations are reached by the names in ``joint``, as in
        ``["region", "selection: region"]``. The statistic is chi-squared, or F where coefficients
        have t distributions. If too few clusters inform the restrictions to estimate their joint
        covariance, it is the largest t ratio, with Bonferroni's p-value. A restriction that rests
        on a single row or cluster is left out, with a warning.
        """
        scope = self._scope
        R, r = testable(*scope._restrictions(hypothesis), scope._inputs, scope.names)
        gap = R @ np.nan_to_num(scope._inputs.theta) - r
        gaps = delta_method(scope._inputs, self._tested_gradients(R, gap), gap, str(hypothesis))
        if np.isnan(gaps.V).any():
            reasons = " ".join(self.notes)
            raise IdentificationError(f"{hypothesis!r} has no standard errors. {reasons}".strip())
        test = joint_test(gaps, or_largest_t=True)
        if test.df < len(r):
            raise IdentificationError(
                f"The {len(r)} restrictions repeat each other or outnumber the clusters. "
                "Test fewer."
            )
        return test

    def combination(self, expression: str) -> "Result":
        """A function of the coefficients, such as ``"-x / (2 * I(x**2))"``, by the delta method.

        It may use numbers, ``+ - * / **``, ``exp``, ``log`` and ``sqrt``. The result has one row.
        The delta method's symmetric interval is replaced in two cases, except under
        ``cov="robust"``. A function of one linear combination, such as ``"exp(a + b)"``, gets that
        combination's interval, carried over. And a ratio with an imprecise denominator gets
        Fieller's, which may be unbounded. The p-value agrees with the interval.
        """
        if not isinstance(expression, str):
            raise InputError("Write the combination as text, such as 'a / b'.")
        scope = self._scope
        names = scope.names
        inputs = scope._inputs
        value, gradient = value_and_gradient(expression, names, inputs.theta)
        fit = delta_method(inputs, gradient[None], np.array([value]), expression)

        facts: dict[str, Any] = {"nobs": self.nobs, "cov_type": self.cov_type, "notes": self.notes}
        test = self._own_test(names, value, gradient, expression)
        follows_stata = self.cov_type.startswith(("robust", "clustered"))
        if test is None and not follows_stata and fit.V[0, 0] > 0:
            if ratio := skewed_ratio(expression, names, inputs, own_df(fit)):
                test = ratio.row
                note = f"The denominator is imprecise. Fieller's 95% set is {ratio.accepted(0.05)}."
                facts["notes"] = (*self.notes, note)
            elif not gradient[list(scope._own_tests)].any():  # or it would contradict the table
                test = carried_over(expression, names, inputs)
        facts["_own_tests"] = {} if test is None else {0: test}
        title = f"{self.title}, combined"
        return Result(title, (expression,), fit.theta, fit.V, df_resid=fit.df, _fit=fit, **facts)

    def summary(self, alpha: float = 0.05, *, digits: int = 4) -> Table:
        """The table shown in notebooks, with ``to_frame``, ``to_html`` and ``to_latex``."""
        require_digits(digits)
        rows = []
        for prefix, part in [("", self), *self.equations.items()]:
            table = part._inference(alpha)
            for at, name in enumerate(part.names):
                text = {key: number(float(values[at]), digits) for key, values in table.items()}
                text["pvalue"] = pvalue(table["pvalue"][at])
                cells = [text[key] for key in ("estimate", "se", "pvalue", "lower", "upper")]
                rows.append((prefix + name, *cells))
        level = f"{100 * (1 - alpha):g}%"
        columns = ("estimate", "std. error", "p-value", f"{level} lower", f"{level} upper")
        foot = footer({**self.facts, "Standard errors": self.cov_type}, digits)
        reasons = [*self._why_wide(), *self._why_lopsided(alpha)]
        return Table(self.title, columns, tuple(rows), (foot, *self.notes, *reasons))

    def _why_wide(self) -> list[str]:
        """A note on any interval that its standard error does not explain."""
        if not self._inputs.satterthwaite or self.df_resid < FEW_DEGREES:
            return []
        few = [at for at in np.flatnonzero(self._df < FEW_DEGREES) if at not in self._own_tests]
        if not few:
            return []
        return [
            f"The interval for {listing(self.names[at] for at in few)} is wide because a very few "
            f"rows or clusters dominate its estimate. It has under {FEW_DEGREES} degrees of "
            "freedom."
        ]

    def _why_lopsided(self, alpha: float) -> list[str]:
        c = critical_value(alpha, self._df)
        widened = is_lengthened(self._se() ** 2, self._inputs.variance_slopes, c)
        if not widened.any():
            return []
        return [
            f"The interval for {listing(compress(self.names, widened))} rests on few events, so "
            "it is lengthened to where there would be more. The p-value agrees with it."
        ]

    @property
    def _column_notes(self) -> tuple[str, ...]:
        """The notes for a table of several fits, where the title is not shown."""
        return self.notes

    @property
    def _inputs(self) -> Estimates:
        return self._fit or Estimates(self.estimates, self.covariance, self.df_resid)

    @property
    def _scope(self) -> "Result":
        """The result whose names a hypothesis may use: a whole model reaches all its equations."""
        return self.joint if self.equations else self

    @cached_property
    def _df(self) -> Array:
        df = np.full(len(self.names), float(self.df_resid))
        shown = np.isfinite(self._se())
        df[shown] = self._inputs.degrees_of_freedom(unit_rows(len(df))[shown])
        return df

    def _se(self) -> Array:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    def _inference(self, alpha: float = 0.05) -> dict[str, Array]:
        b = self.estimates
        se = self._se()
        slopes = self._inputs.variance_slopes  # zero but for rare events
        below, above = margins_of_error(se**2, slopes, critical_value(alpha, self._df))
        with np.errstate(divide="ignore", invalid="ignore"):
            t = b / se
            t_if_zero = b / np.sqrt(variance_if_zero(b, se**2, slopes))
        table = {
            "estimate": b,
            "se": se,
            "statistic": t,
            "pvalue": 2 * special.stdtr(self._df, -abs(t_if_zero)),
            "lower": b - below,
            "upper": b + above,
        }
        for at, own_test in self._own_tests.items():
            if np.isfinite(se[at]):
                for column, entry in own_test(alpha).items():
                    table[column][at] = entry
        return table

    def _own_test(
        self, names: Sequence[str], value: float, gradient: Array, expression: str | None = None
    ) -> OwnTest | None:
        """Any test but the usual one for a function of the coefficients with these ``names``.

        It is linear unless its ``expression`` is given.
        """
        return None

    def _tested_gradients(self, R: Array, gap: Array) -> Array:
        """The derivatives of what is tested, for a model that rescales each R theta - r first."""
        return R

    def _restrictions(self, hypothesis: str | list[str]) -> tuple[Array, Array]:
        has_lr_test = self.llf is not None and self.cov_type == "classical"
        known = Coefficients(
            self.names, self._terms, self._inputs.null, self._unbounded, has_lr_test
        )
        return known.restrictions(hypothesis)

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(values, list(self.names), copy=True)
