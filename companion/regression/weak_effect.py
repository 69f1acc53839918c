"""Tests and intervals for an endogenous regressor whose instruments may be weak (Chapter 13)."""

from dataclasses import dataclass

import numpy as np

from companion.inference.anderson_rubin import ConfidenceSet
from companion.inference.hypotheses import Reference, Test, critical_value
from companion.numerics.functions import Function, grid, supremum, zeros
from companion.regression.reduced_form import ReducedForm


@dataclass(frozen=True)
class WeakEffect:
    """The j-th effect theta, with its two-stage estimate, standard error and degrees of freedom.

    With spare instruments, Anderson and Rubin's test also rejects when the instruments disagree,
    as valid ones do if effects differ between people. It then rejects every theta, which is no
    evidence against any one. So a value is rejected only if the t test rejects it too.
    """

    form: ReducedForm
    j: int
    estimate: float
    se: float
    df: float

    def anderson_rubin(self, alpha: float) -> ConfidenceSet:
        return self.form.confidence_set(self.j, alpha, self.estimate, self.se)

    def test(self, theta: float) -> Test:
        """The test that the effect is ``theta``."""
        tests = [self.form.test(self.j, theta)]
        if self.form.is_overidentified:
            t = (self.estimate - theta) / self.se
            tests.append(Reference(1, self.df).test(t**2))
        return max(tests, key=lambda test: test.pvalue)

    def span(self, alpha: float) -> tuple[float, float]:
        """The lowest and highest values that the test accepts."""
        ends = [end for interval in self.anderson_rubin(alpha).intervals for end in interval]
        if self.form.is_overidentified:
            margin = critical_value(alpha, self.df) * self.se
            ends += [self.estimate - margin, self.estimate + margin]
        return min(ends), max(ends)

    def row(self, value: float, slope: float, alpha: float) -> dict[str, float]:
        """A table's entries for the quantity value + slope (theta - estimate)."""
        test = self.test(self.estimate - value / slope)
        lower, upper = sorted(value + slope * (end - self.estimate) for end in self.span(alpha))
        return self._entries(value, test, lower, upper)

    def row_of_function(self, value: float, g: Function, alpha: float) -> dict[str, float]:
        """The same for any g(theta). Its interval holds g of every theta that is accepted."""
        everywhere = grid(-np.inf, np.inf, self.estimate, self.se)
        tests = [self.test(theta) for theta in zeros(g, everywhere)]
        ends = self.span(alpha)
        accepted = grid(*ends, self.estimate, self.se)
        lower = -supremum(lambda theta: -g(theta), accepted, ends)
        upper = supremum(g, accepted, ends)
        return self._entries(value, max(tests, key=lambda test: test.pvalue), lower, upper)

    def _entries(self, value: float, test: Test, lower: float, upper: float) -> dict[str, float]:
        row = {"pvalue": test.pvalue, "lower": lower, "upper": upper}
        if not self.form.is_overidentified:  # the statistic is then the square of a t ratio
            row["statistic"] = np.sign(value) * np.sqrt(test.statistic)
        return row
