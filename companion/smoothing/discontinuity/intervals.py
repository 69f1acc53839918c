"""From a jump omega'Y to its standard error, and on to the interval for the effect (Chapter 16).

Residuals come from a polynomial of the given degree on each side, within h of the cutoff. A
variance is NaN if that polynomial cannot do without some row or cluster.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import block_diag

from companion.arrays import Array, Codes, cluster_sums
from companion.inference.anderson_rubin import STRONG, ConfidenceSet, boundaries, invert
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import (
    Reference,
    Test,
    critical_value,
    least_significant,
    outer_limits,
)
from companion.inference.jackknife import WHOLE
from companion.smoothing.bands import traces
from companion.smoothing.discontinuity.local_fits import (
    LocalPolynomial,
    local_polynomial,
    neighbour_residuals,
    sides,
    stata_factor,
)
from companion.smoothing.discontinuity.rows import Rows

SLIGHT = 0.01  # leverage, below which the fit moves a critical value by under 0.1%
NO_JUMP = 1e-10  # of a variable's range: a smaller jump is zero but for rounding


@dataclass(frozen=True)
class Jumps:
    """One estimator's jumps, in the outcome and any treatment, and the window of its fits."""

    fit: Estimates
    window: float


def jackknife(omega: Array, rows: Rows, h: float, degree: int) -> Estimates:
    """Leave out each row or cluster, and add any noise that is shared more widely."""
    if rows.cluster is None:
        fit = _row_jackknife(omega, rows, h, degree)
    else:
        fit = _cluster_jackknife(omega, rows, rows.cluster, h, degree)
    if rows.crossed is not None:  # what both kinds of cluster hold counts twice, which is cautious
        crossed = _cluster_jackknife(omega, rows, rows.crossed, h, degree)
        return _added(fit, crossed.V, crossed.df)
    if rows.shocks is not None:
        by_value = np.bincount(rows.values, omega)
        pairs = by_value @ by_value - omega @ omega  # the sum of omega_i omega_j at one value
        return _added(fit, pairs * rows.shocks.V, rows.shocks.df)
    return fit


def _added(fit: Estimates, V: Array, df: float) -> Estimates:
    """The fit with a further variance, and Satterthwaite's degrees of freedom for the sum."""
    parts = np.array([fit.V[0, 0], V[0, 0]])
    if not parts.sum() > 0:
        return Estimates(fit.theta, fit.V + V, fit.df)
    df = parts.sum() ** 2 / np.sum(parts**2 / [fit.df, df])
    return Estimates(fit.theta, fit.V + V, max(float(df), 1))


def _row_jackknife(omega: Array, rows: Rows, h: float, degree: int) -> Estimates:
    """V adds up (omega_i e_i)^2, where e_i is the error in predicting row i without it.

    The degrees of freedom are (tr Gamma)^2 / tr(Gamma^2), as in Chapter 9. Gamma is the
    covariance that these scores would have if the errors were independent with variance one.
    """
    theta = omega @ rows.Y
    V = np.zeros((len(theta), len(theta)))
    totals = np.zeros(2)
    for side in sides(rows.x):
        fit = local_polynomial(rows.x[side], rows.w[side], h, degree)
        leverage = fit.leverage
        if leverage.max() > WHOLE:
            return Estimates(theta, V + np.nan)
        a = omega[side] / (1 - leverage)
        scores = a * fit.residuals(rows.Y[side].T)
        V += scores @ scores.T
        d = a**2
        if leverage.max() < SLIGHT:  # Gamma is as good as diagonal
            totals += d.sum(), d @ d
        else:
            totals += traces(d, *_low_rank_part(fit, a * fit.X, a * fit.k * fit.X))
    trace, trace_of_square = totals
    return Estimates(theta, V, float(np.clip(trace**2 / trace_of_square, 1, len(omega) - 1)))


def _cluster_jackknife(
    omega: Array, rows: Rows, cluster: Codes, h: float, degree: int
) -> Estimates:
    """Leaving out cluster g adds kX_g'c_g to the weights on its residuals, which become a.

    Here c_g = (I - kX_g X_g')^(-1) X_g omega_g. A cluster may have rows on both sides.
    """
    theta = omega @ rows.Y
    G = int(cluster.max()) + 1
    scores = np.zeros((G, len(theta)))
    d = np.zeros(G)
    parts = []
    for side in sides(rows.x):
        fit = local_polynomial(rows.x[side], rows.w[side], h, degree)
        own = cluster[side]
        leverage = _cluster_leverage(fit, own, G)
        if _rests_on_one(leverage):
            return Estimates(theta, np.full((len(theta), len(theta)), np.nan))
        totals = cluster_sums((omega[side] * fit.X).T, own, G)
        c = np.linalg.solve(np.eye(degree + 1) - leverage, totals[..., None])[..., 0].T
        a = omega[side] + fit.k * np.einsum("ji,ji->i", fit.X, c.take(own, axis=1))
        scores += cluster_sums((a * fit.residuals(rows.Y[side].T)).T, own, G)
        d += np.bincount(own, a**2, G)
        parts.append(_low_rank_part(fit, c, cluster_sums((a * fit.k * fit.X).T, own, G).T))
    U, M = zip(*parts, strict=True)
    trace, trace_of_square = traces(d, np.vstack(U), block_diag(*M))
    return Estimates(theta, scores.T @ scores, float(np.clip(trace**2 / trace_of_square, 1, G - 1)))


def _low_rank_part(fit: LocalPolynomial, c: Array, m: Array) -> tuple[Array, Array]:
    """U and M such that Gamma = diag(d) + U'MU, which is diag(d) + c'Sc - m'c - c'm.

    For each row or cluster, d adds up a^2 and m adds up a kX. S is (kX)(kX)'.
    """
    S = (fit.k**2 * fit.X) @ fit.X.T
    identity = np.eye(len(S))
    return np.vstack([c, m]), np.block([[S, -identity], [-identity, np.zeros_like(S)]])


def _cluster_leverage(fit: LocalPolynomial, cluster: Codes, G: int) -> Array:
    """The matrix kX_g X_g' of each cluster. They add up to the identity."""
    p = len(fit.X)
    kX = fit.k * fit.X
    leverage = np.empty((G, p, p))
    for i, j in combinations_with_replacement(range(p), 2):
        leverage[:, i, j] = leverage[:, j, i] = np.bincount(cluster, kX[i] * fit.X[j], G)
    return leverage


def _rests_on_one(leverage: Array) -> bool:
    heavy = np.trace(leverage, axis1=1, axis2=2) > WHOLE
    return bool(np.any(np.linalg.eigvalsh(leverage[heavy]) > WHOLE))


def sandwich(omega: Array, rows: Rows, h: float, degree: int) -> Estimates:
    """As in rdrobust: V comes from neighbours' residuals or, with clusters, from ordinary ones.

    The two sides are treated as independent, even if a cluster has rows on both.
    """
    theta = omega @ rows.Y
    V = np.zeros((len(theta), len(theta)))
    for side in sides(rows.x):
        x = rows.x[side]
        Y = rows.Y[side].T
        if rows.cluster is None:
            scores = omega[side] * np.array([neighbour_residuals(x, y) for y in Y])
            V += scores @ scores.T
            continue
        fit = local_polynomial(x, rows.w[side], h, degree)
        labels, own = np.unique(rows.cluster[side], return_inverse=True)
        if _rests_on_one(_cluster_leverage(fit, own, len(labels))):
            return Estimates(theta, V + np.nan)
        scores = cluster_sums((omega[side] * fit.residuals(Y)).T, own).T
        V += stata_factor(len(x), degree + 1, len(labels)) * scores @ scores.T
    return Estimates(theta, V, np.inf if rows.cluster is None else int(rows.cluster.max()))


def zero_if_exact(E: Array, Y: Array) -> Array:
    """The residuals E of each column of Y, or zeros if they are only rounding error."""
    is_exact = abs(E).max(axis=0) <= NO_JUMP * abs(Y).max(axis=0)
    return np.where(is_exact, 0, E)


def margins(fit: Estimates, alpha: float = 0.05) -> Array:
    """Each estimate's margin of error, which is half the width of its interval."""
    return critical_value(alpha, fit.df) * np.sqrt(fit.V.diagonal())


@dataclass(frozen=True)
class EffectTests:
    """Tests of the effect, from each estimator's ``jumps``, in Y and any D, and its ``effects``.

    The estimators are the corrected one and, as a guard against what it misses, local quartics.
    A value of the effect is rejected only if both reject it, in the same direction.
    """

    jumps: list[Estimates]
    effects: list[Estimates]

    @cached_property
    def first_stage_F(self) -> float:
        """Infinite if the cutoff decides treatment exactly, as it does in a sharp design."""
        corrected = self.jumps[0]
        if len(corrected.theta) == 1 or corrected.V[1, 1] < (NO_JUMP * corrected.theta[1]) ** 2:
            return np.inf
        return least_significant([fit.select([1]) for fit in self.jumps]).statistic

    @property
    def by_anderson_rubin(self) -> bool:
        return self.first_stage_F < STRONG

    def test(self, theta: float) -> Test:
        if self.by_anderson_rubin:
            return self._anderson_rubin_test(theta)
        return least_significant(self.effects, theta)

    def limits(self, alpha: float) -> tuple[float, float]:
        """The lowest and highest values that ``test`` accepts."""
        if self.by_anderson_rubin:
            return self.anderson_rubin(alpha).span
        return outer_limits(self.effects, alpha)

    def accepted(self, alpha: float) -> tuple[tuple[float, float], ...]:
        """The intervals of values that ``test`` accepts."""
        if self.by_anderson_rubin:
            return self.anderson_rubin(alpha).intervals
        return (self.limits(alpha),)

    def anderson_rubin(self, alpha: float) -> ConfidenceSet:
        edges: list[float] = []
        for fit in self.jumps:
            critical = Reference(1, fit.df).critical(alpha)
            edges.extend(boundaries(fit.theta[1:], fit.theta[:1], fit.V[::-1, ::-1], critical))
        return invert(
            lambda theta: self._anderson_rubin_test(theta).pvalue >= alpha,
            np.array(edges),
            self.effects[0].theta[0],
        )

    def _anderson_rubin_test(self, theta: float) -> Test:
        """That Y - theta D does not jump."""
        return least_significant([fit.transformed(np.array([[1, -theta]])) for fit in self.jumps])
