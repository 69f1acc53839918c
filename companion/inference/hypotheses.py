"""Critical values and tests."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from companion.arrays import Array
from companion.errors import require_fraction
from companion.inference.estimates import Estimates
from companion.inference.rare_events import RareEvents, margins_of_error, variance_if_zero

RANK_TOLERANCE = 1e-12  # of a correlation matrix's largest eigenvalue
REPEAT = 1e-8  # a restriction this close to the others differs only by rounding
USUAL_ALPHA = 0.05  # the level at which two tests are compared


class Test(NamedTuple):
    """A test statistic, its degrees of freedom and its p-value."""

    statistic: float
    df: int
    pvalue: float
    distribution: str = "chi2"

    def __repr__(self) -> str:
        p = "< 0.0001" if self.pvalue < 1e-4 else f"= {self.pvalue:.4f}"
        return f"{self.distribution}({self.df}) = {self.statistic:.2f}, p {p}"


def critical_value(alpha: float, df: Any = np.inf) -> Any:
    """The two-sided critical value of a t distribution, which is normal at infinite ``df``."""
    require_fraction("alpha", alpha)
    distinct, which = np.unique(df, return_inverse=True)  # t quantiles are slow
    finite = np.isfinite(distinct)
    values = np.full(len(distinct), -special.ndtri(alpha / 2))
    values[finite] = -special.stdtrit(distinct[finite], alpha / 2)
    return values[which].reshape(np.shape(df))[()]


def chi2(statistic: float, df: int) -> Test:
    return Test(float(statistic), df, float(special.chdtrc(df, statistic)))


def wald(gap: Array, V: Array) -> Test:
    """The chi-squared test that all of ``gap`` is zero. Few clusters can leave V short of rank."""
    if np.isnan(V).any():
        return chi2(np.nan, len(V))
    se = np.sqrt(abs(V.diagonal()))
    se[se == 0] = 1
    solution, _, rank, _ = np.linalg.lstsq(V / se / se[:, None], gap / se, rcond=RANK_TOLERANCE)
    return chi2(float(gap / se @ solution), int(rank))


@dataclass(frozen=True)
class Reference:
    """The distribution against which a Wald statistic of q restrictions is judged.

    The statistic times ``factor`` / q is F with q and ``df`` degrees of freedom. At infinite
    ``df`` the statistic is chi-squared.
    """

    q: int
    df: float
    factor: float = 1.0

    def test(self, statistic: float) -> Test:
        if np.isinf(self.df):
            return chi2(statistic, self.q)
        F = self.factor * statistic / self.q
        return Test(F, self.q, float(special.fdtrc(self.q, self.df, F)), "F")

    def critical(self, alpha: float) -> float:
        """The largest statistic that a test of size ``alpha`` accepts."""
        if np.isinf(self.df):
            return float(special.chdtri(self.q, alpha))
        return float(special.fdtri(self.q, self.df, 1 - alpha)) * self.q / self.factor


def reference_for(gaps: Estimates) -> Reference:
    """Chi-squared, or F if intervals use t.

    After the jackknife the statistic is treated as Hotelling's T-squared, since the noise in an
    estimated covariance matters more the more restrictions there are.
    """
    q = len(gaps.theta)
    if not gaps.satterthwaite or gaps.leverage is None:
        return Reference(q, gaps.df)
    eta = max(min(gaps.leverage.hotelling(np.eye(q)), gaps.df), q)
    return Reference(q, eta - q + 1, (eta - q + 1) / eta)


def joint_test(gaps: Estimates, *, or_largest_t: bool = False) -> Test:
    """The Wald test that all the estimates are zero. If V is short of rank, so is the test.

    With ``or_largest_t``, Bonferroni's test is used if it would have more power.
    """
    distinct = _orthogonal(gaps)
    test = wald(distinct.theta, distinct.V)
    if len(distinct.theta) < len(gaps.theta):
        return test
    if distinct.events is not None and np.isfinite(distinct.V).all():
        test = _wald_with_events(distinct, distinct.events)
    reference = reference_for(distinct)
    if or_largest_t and _lacks_power(reference, gaps):
        return largest_t_test(gaps)
    return test if test.df < len(gaps.theta) else reference.test(test.statistic)


def _wald_with_events(gaps: Estimates, events: RareEvents) -> Test:
    """Wald's test with the covariance that it implies. One restriction agrees with its interval."""
    if len(gaps.theta) > 1:
        return wald(gaps.theta, events.covariance_if_zero(gaps.theta, gaps.V))
    return wald(gaps.theta, variance_if_zero(gaps.theta, gaps.V, gaps.variance_slopes))


def _t_if_zero(gaps: Estimates) -> Array:
    """Each estimate over the standard error that it would have if it were truly zero."""
    variances = variance_if_zero(gaps.theta, gaps.V.diagonal(), gaps.variance_slopes)
    return gaps.theta / np.sqrt(variances)


def largest_t_test(gaps: Estimates) -> Test:
    """Bonferroni's test that all q estimates are zero: q times the smallest p-value."""
    q = len(gaps.theta)
    t = abs(_t_if_zero(gaps))
    pvalues = 2 * special.stdtr(gaps.degrees_of_freedom(np.eye(q)), -t)
    return Test(float(t.max()), q, min(q * float(pvalues.min()), 1.0), "max t")


def least_significant(fits: list[Estimates], value: float = 0) -> Test:
    """The test with the largest p-value, among estimates of what should have this ``value``."""
    gaps = [replace(fit, theta=fit.theta - value) for fit in fits]
    if np.ptp([np.sign(gap.theta[0]) for gap in gaps]) > 0:
        return Reference(1, gaps[0].df).test(0.0)
    with np.errstate(divide="ignore", invalid="ignore"):  # an outcome may have no noise at all
        tests = [Reference(1, gap.df).test(_t_if_zero(gap)[0] ** 2) for gap in gaps]
    return max(tests, key=lambda test: test.pvalue)


def outer_limits(fits: list[Estimates], alpha: float) -> tuple[float, float]:
    """The interval that goes with that test: the shortest that holds each estimate's own."""
    ends = []
    for fit in fits:
        c = critical_value(alpha, fit.df)
        below, above = margins_of_error(fit.V[0], fit.variance_slopes, c)
        ends += [fit.theta - below, fit.theta + above]
    return np.min(ends), np.max(ends)


def _lacks_power(reference: Reference, gaps: Estimates) -> bool:
    """Whether Wald's test has less power than Bonferroni's, to judge by the design alone.

    With few treated clusters each variance can be estimated, but their joint covariance cannot,
    and Wald's critical value becomes huge.
    """
    q = reference.q
    if q == 1 or not gaps.satterthwaite:
        return False
    if reference.df >= q:  # keep Wald's test, which does not depend on how a factor is coded
        return False
    bars = critical_value(USUAL_ALPHA / q, gaps.degrees_of_freedom(np.eye(q)))
    # Wald's statistic adds up q squares. Would it accept even if each were at Bonferroni's bar?
    # The lowest bar is the one to match, or a few tiny levels would hide a large one's effect.
    return bool(q * bars.min() ** 2 < reference.critical(USUAL_ALPHA))


def _orthogonal(gaps: Estimates) -> Estimates:
    """Equivalent restrictions, orthogonal in the fitted parameters, less any that are repeats.

    Those on the powers of a calendar year are so nearly alike that V could not be inverted.
    """
    if gaps.jacobian is None or np.isnan(gaps.V).any():
        return gaps
    J = gaps.jacobian * np.sqrt(abs(gaps.covariance.diagonal()))  # free of the parameters' units
    length = np.linalg.norm(J, axis=1)
    length[length == 0] = 1
    U, singular_values, _ = np.linalg.svd(J / length[:, None], full_matrices=False)
    new = singular_values > REPEAT
    return gaps.transformed((U[:, new] / singular_values[new]).T / length) if new.any() else gaps
