"""Tests and intervals for an endogenous regressor whose instruments may be weak (Chapter 13)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from companion.inference.anderson_rubin import ConfidenceSet
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import (
    USUAL_ALPHA,
    Test,
    critical_value,
    least_significant,
    outer_limits,
)
from companion.inference.projection import projected
from companion.inference.rare_events import is_lengthened
from companion.numerics.functions import Function
from companion.regression.reduced_form import ReducedForm


@dataclass(frozen=True)
class WeakEffect:
    """The j-th effect theta, with its two-stage estimate in ``fit``.

    With spare instruments, Anderson and Rubin's test also rejects when the instruments disagree,
    as valid ones do if effects differ between people. It then rejects every theta, which is no
    evidence against any one. So a value is rejected only if the t test rejects it too, both with
    and without a correction for the bias of many instruments. The same goes if events are few.
    """

    form: ReducedForm
    j: int
    fit: Estimates

    @property
    def estimate(self) -> float:
        return float(self.fit.theta[0])

    @property
    def se(self) -> float:
        return float(np.sqrt(self.fit.V[0, 0]))

    def anderson_rubin(self, alpha: float) -> ConfidenceSet:
        return self.form.confidence_set(self.j, alpha, self.estimate, self.se)

    def test(self, theta: float) -> Test:
        """The test that the effect is ``theta``."""
        tests = [self.form.test(self.j, theta)]
        if self.by_t_test:
            tests.append(least_significant(self.by_t_test, theta))
        return max(tests, key=lambda test: test.pvalue)

    def accepted(self, alpha: float) -> list[tuple[float, float]]:
        """Intervals, which may overlap, of the values that the test accepts."""
        intervals = list(self.anderson_rubin(alpha).intervals)
        if self.by_t_test:
            intervals.append(outer_limits(self.by_t_test, alpha))
        return intervals

    def span(self, alpha: float) -> tuple[float, float]:
        """The lowest and highest of them."""
        ends = [end for interval in self.accepted(alpha) for end in interval]
        return min(ends), max(ends)

    def row(self, value: float, slope: float, alpha: float) -> dict[str, float]:
        """A table's entries for the quantity value + slope (theta - estimate)."""
        test = self.test(self.estimate - value / slope)
        lower, upper = sorted(value + slope * (end - self.estimate) for end in self.span(alpha))
        statistic = np.sign(value) * np.sqrt(test.statistic)
        row = {"statistic": statistic, "pvalue": test.pvalue, "lower": lower, "upper": upper}
        return self._shown(row)

    def row_of_function(self, g: Function, alpha: float) -> dict[str, float]:
        """The same for any g(theta)."""
        return self._shown(projected(g, self.test, self.accepted(alpha), self.estimate, self.se))

    @cached_property
    def by_t_test(self) -> list[Estimates]:
        """The estimates whose t tests must also reject."""
        fit = self.fit
        if not self.form.is_overidentified:  # only a t test allows for rare events
            c = critical_value(USUAL_ALPHA, fit.df)
            return [fit] if is_lengthened(fit.V[0], fit.variance_slopes, c).item() else []
        unbiased = self.form.unbiased()
        if unbiased is None:  # with one error variance, Anderson and Rubin's set is then unbounded
            return [fit]
        return [fit, replace(unbiased.select([self.j]), df=fit.df)]

    def _shown(self, row: dict[str, float]) -> dict[str, float]:
        """Only without spare instruments is the test's statistic the square of a t ratio."""
        hidden = "statistic" if self.form.is_overidentified else None
        return {column: entry for column, entry in row.items() if column != hidden}
