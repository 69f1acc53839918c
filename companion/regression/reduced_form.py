"""The reduced form of an IV model: instrument strength and Anderson-Rubin tests (Chapter 13)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from companion.arrays import Array, Matrix
from companion.inference.anderson_rubin import ConfidenceSet, boundaries, invert
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Reference, Test, reference_for, wald
from companion.inputs.sample import Sample
from companion.numerics.fixed_effects import FixedEffects
from companion.numerics.linear import gram, side_by_side
from companion.regression.ols import least_squares, least_squares_errors

SEARCH_POINTS = 80  # values of one effect at which several are searched for the set's edges
FARTHEST = 10_000  # standard errors: the statistic is then at its limit


@dataclass(frozen=True)
class ReducedForm:
    """The regressions of Y and of each endogenous D on the L instruments, given the controls.

    Column 0 of ``Pi`` holds Y's coefficients, and the others each D's. So ``Pi @ a`` holds those
    of the combination a of (Y, D), and the model says that they are zero at a = (1, -theta).
    With one instrument and one D, ``Pi`` is the chapter's (pi_Y, pi_D).
    """

    Pi: Array
    V: Array  # of Pi's columns, stacked
    ZZ: Array  # the instruments' cross-products
    residual_covariance: Array  # of Y and the D
    reference: Reference  # of the Anderson-Rubin statistic

    @property
    def restrictions(self) -> int:
        """Those that a value of one effect implies. Each further effect uses up one of the L."""
        L, outcomes = self.Pi.shape
        return int(L - (outcomes - 2))

    @property
    def is_overidentified(self) -> bool:
        """Whether there are more instruments than endogenous regressors."""
        return self.restrictions > 1

    def wald(self, a: Array) -> float:
        """The Wald statistic for the instruments, in the regression of the combination a.

        At a = (1, -theta) it is the square of the chapter's t(theta), and at (0, 1) it is F.
        """
        slopes, variance = self._combined(a)
        return wald(slopes, variance).statistic if variance.any() else np.inf

    def _combined(self, a: Array) -> tuple[Array, Array]:
        """The instruments' slopes in the regression of the combination a, and their covariance."""
        slopes = self.Pi @ a  # pi_Y - theta pi_D
        C = np.kron(a, np.eye(len(self.Pi)))  # forms that combination of the stacked columns
        variance = C @ self.V @ C.T  # s^2(theta)
        return slopes, variance

    def first_stage_f(self, j: int) -> float:
        """The usual F of the instruments in the first stage of the j-th endogenous regressor."""
        regressor_alone = np.eye(self.Pi.shape[1])[1 + j]
        return self.wald(regressor_alone) / len(self.Pi)

    def conditional_f(self, j: int) -> float:
        """Sanderson and Windmeijer's F: how far they move it apart from the other regressors."""
        others = self._others(j)
        explained = self.Pi.T @ self.ZZ @ self.Pi
        # The combination a is this regressor, less its 2SLS regression on the others.
        a = np.eye(len(explained))[1 + j]
        a[others] = -np.linalg.solve(explained[np.ix_(others, others)], explained[others, 1 + j])
        statistic = min(self.wald(a), self._pooled_wald(a)) if others else self.wald(a)
        return statistic / self.restrictions

    def effective_f(self, j: int) -> float:
        """The F of the combination that two stages use, which may not be the most precise one."""
        regressor_alone = np.eye(self.Pi.shape[1])[1 + j]
        return self._pooled_wald(regressor_alone) / len(self.Pi)

    def _pooled_wald(self, a: Array) -> float:
        """The same statistic with the slopes' average variance, as in the effective F.

        In d:group less a trace of d, the other group has a tiny slope with a tinier variance. The
        Wald statistic would credit this group with all of that one's strength.
        """
        slopes, variance = self._combined(a)
        noise = np.trace(self.ZZ @ variance) / len(slopes)
        return float(slopes @ self.ZZ @ slopes / noise) if noise > 0 else np.inf

    def test(self, j: int, theta: float) -> Test:
        """The Anderson-Rubin test that the j-th effect is ``theta``."""
        return self.reference.test(self._statistic(j, theta))

    def confidence_set(self, j: int, alpha: float, estimate: float, se: float) -> ConfidenceSet:
        """The values of the j-th effect that this test accepts."""
        critical = self.reference.critical(alpha)
        if self._others(j):
            edges = self._search(j, critical, estimate, se)
        else:  # with one instrument, these edges are the roots of the chapter's quadratic
            swap = np.roll(np.arange(len(self.V)), len(self.Pi))  # D's coefficients first
            edges = boundaries(self.Pi[:, 1], self.Pi[:, 0], self.V[np.ix_(swap, swap)], critical)
        return invert(lambda theta: self._statistic(j, theta) <= critical, edges, estimate)

    def unbiased(self) -> Estimates | None:
        r"""Two-stage least squares without the leading bias of spare instruments (Chapter 13).

        The estimate solves :math:`S_{DD}\,\theta = S_{DY}`, where :math:`S = \Pi' Z'Z \Pi` and
        :math:`\Pi` holds the instruments' slopes for Y and D. Their noise adds to S on average, and
        the spare instruments' share of that is taken out. None if the first stage is no stronger
        than this noise.
        """
        L, m = self.Pi.shape
        spare = (self.restrictions - 1) / L
        S = self.Pi.T @ self.ZZ @ self.Pi - spare * np.trace(self.noise, axis1=2, axis2=3)
        if not np.isfinite(S).all() or np.linalg.eigvalsh(S[1:, 1:])[0] <= 0:
            return None
        theta = np.linalg.solve(S[1:, 1:], S[1:, 0])

        # The delta method, from the derivative of Pi_D' Z'Z Pi a by the stacked columns of Pi.
        a = np.append(1, -theta)
        by_slopes = np.kron(a, self.Pi[:, 1:].T @ self.ZZ)
        by_weights = np.kron(np.eye(m)[1:], self.ZZ @ self.Pi @ a)
        J = np.linalg.solve(S[1:, 1:], by_slopes + by_weights)
        return Estimates(theta, J @ self.V @ J.T)

    @property
    def noise(self) -> Array:
        """At [i, j], the covariance of columns i and j of Pi, times Z'Z."""
        L, m = self.Pi.shape
        return self.V.reshape(m, L, m, L).transpose(0, 2, 1, 3) @ self.ZZ

    def _others(self, j: int) -> list[int]:
        return [column for column in range(1, self.Pi.shape[1]) if column != 1 + j]

    def _statistic(self, j: int, theta: float) -> float:
        """The smallest Wald statistic over the other effects, if there are any."""
        each = np.eye(self.Pi.shape[1])
        a = each[0] - theta * each[1 + j]
        if not self._others(j):
            return self.wald(a)
        # With one error variance the minimum is an eigenvector, which starts the search.
        span = np.column_stack([a, each[:, self._others(j)]])
        explained = span.T @ self.Pi.T @ self.ZZ @ self.Pi @ span
        total = explained + span.T @ self.residual_covariance @ span
        axes = span @ linalg.eigh(explained, total)[1]
        start = np.zeros(axes.shape[1] - 1)
        return float(optimize.minimize(lambda t: self.wald(axes @ np.append(1, t)), start).fun)

    def _search(self, j: int, critical: float, estimate: float, se: float) -> Array:
        """Where the statistic crosses ``critical``, on a grid that reaches almost to infinity."""

        def gap(angle: float) -> float:
            return self._statistic(j, estimate + se * np.tan(angle)) - critical

        angles = np.linspace(-1, 1, SEARCH_POINTS + 1) * np.arctan(FARTHEST)
        rejected = np.array([gap(angle) > 0 for angle in angles])
        changes = np.flatnonzero(rejected[1:] != rejected[:-1])
        roots = [optimize.brentq(gap, angles[at], angles[at + 1]) for at in changes]
        return estimate + se * np.tan(roots)


def reduced_form(
    sample: Sample, outcomes: Array, W: Matrix, Z: Array, effects: FixedEffects | None
) -> tuple[ReducedForm, Estimates]:
    """Regress Y and each D on the controls and instruments, and keep the instruments' slopes.

    Those of the first D are also returned as estimates, which know how reliable V is.
    """
    w = sample.unit_weights
    L = Z.shape[1]
    exogenous = side_by_side([W, Z])
    slopes, E, bread = least_squares(outcomes, exogenous, w)
    every = least_squares_errors(sample, exogenous, bread, list(slopes.T), list(E.T), effects)

    # Each regression has a row of positions in ``every``, and the L instruments come last in it.
    positions = np.arange(len(every.theta)).reshape(outcomes.shape[1], -1)[:, -L:]
    V = every.select(positions.ravel()).V
    first_stage = every.select(positions[1])
    form = ReducedForm(slopes[-L:], V, gram(Z, w, Z), gram(E, w, E), reference_for(first_stage))
    return replace(form, reference=replace(form.reference, q=form.restrictions)), first_stage
