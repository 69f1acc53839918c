"""The selection model's likelihood (Chapter 5)."""

import math

import numpy as np

from companion.core import normal
from companion.core.arrays import Array, pick, take_rows
from companion.core.likelihood import log_cdf_sum, log_density_sum
from companion.core.linear import gram, row_blocks
from companion.core.newton import Quadratic
from companion.selection import probit
from companion.selection.two_step import Equations


class Likelihood:
    """The log-likelihood in theta = (gamma, b, nu, a) = (gamma, beta/sigma, 1/sigma, atanh rho).

    With r = nu y - X'b, a row whose outcome is seen adds

        log nu + log phi(r) + log Phi(cosh(a) Z'gamma + sinh(a) r)

    and any other adds its probit term. For a given a this is concave (Chapter 5), so a
    search over a alone finds every peak. y is replaced by its standardised OLS residual.
    """

    def __init__(self, data: Equations) -> None:
        self.data, self.w, self.p = data, pick(data.w, data.seen), len(data.gamma)
        self.n = len(data.seen) if self.w is None else self.w.sum()
        self.ols = np.linalg.solve(gram(data.X, self.w, data.X), gram(data.X, self.w, data.y))
        residual = data.y - data.X @ self.ols
        self.unit = np.sqrt(gram(residual, self.w, residual) / self.n)
        self.start = np.concatenate([data.gamma, 0 * self.ols, [1, 0]])  # the best at rho = 0

        # A'theta = Z'gamma + r. The last column, for a, is zero.
        A = np.zeros((len(self.start), len(residual)))
        data.Z.T.take(data.seen, axis=1, out=A[: self.p], mode="clip")
        A[self.p : -2], A[-2] = data.X.T, residual / self.unit
        A[self.p : -2] *= -1
        self.AA = gram(A.T, self.w, A.T)
        # Z usually repeats X, so A = U E' for a U with half as many columns, and far less work.
        size, E = np.linalg.eigh(self.AA)
        self.E = E[:, size > 1e-14 * size[-1]]
        self.E[-1], self.U = 0, (self.E.T @ A).T
        self.AA[: self.p] = self.AA[:, : self.p] = 0  # leaves the sum of r^2, as a quadratic form
        del A
        rest = np.delete(np.arange(len(data.Z)), data.seen)
        self.rest = take_rows(data.Z, rest), pick(data.w, rest)
        self.in_gamma = np.arange(len(E)) < self.p

    def __call__(self, theta: Array) -> Quadratic:
        p, (b, J, turn) = self.p, self._chain(theta)
        density, gradient, hessian = log_density_sum(self.AA, self.n, theta, nu_at=-2)
        selected, g, H = log_cdf_sum(self.U, self.w, b)
        rest, g_rest, H_rest = log_cdf_sum(*self.rest, theta[:p])
        gradient += J @ g
        gradient[:p] += g_rest
        hessian += J @ H @ J.T
        hessian[:p, :p] += H_rest
        hessian[-1] += turn * (self.E @ g)  # b is not linear in a
        hessian[-1, -1] += b @ g
        hessian[:, -1] = hessian[-1]
        return density - self.n * math.log(self.unit) + selected + rest, gradient, hessian

    def _chain(self, theta: Array) -> tuple[Array, Array, Array]:
        """The b for which U'b is Phi's argument, its derivative J by theta, and J's slopes in a."""
        cosh, sinh = np.cosh(theta[-1]), np.sinh(theta[-1])
        scale, turn = np.where(self.in_gamma, [[cosh], [sinh]], [[sinh], [cosh]])
        J = self.E * scale[:, None]
        b, J[-1] = theta @ J, (turn * theta) @ self.E
        return b, J, turn

    def scores(self, theta: Array) -> Array:
        """Each row's weighted gradient."""
        (b, J, _), p, data = self._chain(theta), self.p, self.data
        scores, E = np.zeros((len(data.Z), len(theta)), order="F"), self.E * ~self.in_gamma[:, None]
        scores[:, :p] = probit.scores(data.Z, data.w, theta[:p])
        for rows in row_blocks(len(self.U)):
            U = self.U[rows].T
            seen = normal.mills(b @ U) * (J @ U) - (theta @ E @ U) * (E @ U)
            seen[-2] += 1 / theta[-2]
            scores[data.seen[rows]] = (seen if self.w is None else seen * self.w[rows]).T
        return scores

    def natural(self, theta: Array) -> tuple[Array, Array]:
        """(gamma, beta, sigma_21, sigma, rho), and its derivative by theta."""
        p, b, nu = self.p, theta[self.p : -2], theta[-2]
        sigma, rho = self.unit / nu, np.tanh(theta[-1])
        values = np.concatenate([theta[:p], self.ols + sigma * b, [rho * sigma, sigma, rho]])
        J = np.eye(len(values), len(theta))
        J[p:] *= sigma
        J[p:, -2] = -sigma / nu * np.append(b, [rho, 1, 0])
        J[-3:, -1] = (1 - rho**2) * np.array([sigma, 0, 1])
        return values, J
