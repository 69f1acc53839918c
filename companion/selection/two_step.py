"""Heckman's second step, and the covariance of both steps together (Chapter 4).

The first step is :func:`companion.regression.probit.fit_probit`.
"""

from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Matrix
from companion.errors import IdentificationError
from companion.inference.jackknife import Equation
from companion.numerics import normal
from companion.numerics.linear import gram, side_by_side
from companion.regression.probit import probit_terms
from companion.selection.data import SelectionData

COLLINEAR = 1e-11  # the share of the Mills ratio's sum of squares that rounding could leave


class SecondStep(NamedTuple):
    b: Array  # beta, then sigma_21
    sigma: float
    rho: float
    W: Matrix  # X, then the Mills ratio
    A_inverse: Array  # of A = W'W
    eta: Array  # the residuals
    d: Array  # the Mills ratio's slope, lambda'(c)
    mills_rsquared: float


def second_step(y: Array, X: Matrix, c: Array, w: Array) -> SecondStep:
    """Regress y on X and the Mills ratio lambda(c), where c = Z'gamma, in the selected rows."""
    mills = normal.mills(c)
    W = side_by_side([X, mills[:, None]])
    A = gram(W, w, W)
    rsquared = mills_rsquared(mills, A, w)
    if rsquared == 1:
        raise IdentificationError(
            "The Mills ratio is constant or a combination of the outcome's regressors, so its "
            "coefficient cannot be told apart. Add a variable to the selection equation alone, "
            "or assume a correlation with rho=."
        )
    A_inverse = np.linalg.inv(A)
    b = np.linalg.solve(A, (w * y) @ W)
    eta = y - W @ b

    # Among the selected, the error's variance is sigma^2 + sigma_21^2 lambda'(c).
    sigma_21 = b[-1]
    d = -mills * (c + mills)
    sigma = np.sqrt(np.average(eta**2 - sigma_21**2 * d, weights=w))
    return SecondStep(b, sigma, sigma_21 / sigma, W, A_inverse, eta, d, rsquared)


def heckman_covariance(data: SelectionData, V_gamma: Array, second: SecondStep) -> Array:
    """Heckman's covariance of (gamma, b), which carries the probit's noise into b."""
    W = second.W
    A_inverse = second.A_inverse
    sigma_21 = second.b[-1]
    sigma = max(second.sigma, abs(sigma_21))  # as if |rho| <= 1, so that no variance is negative
    w = data.w_seen

    F = gram(W, w * second.d, data.Z_seen)
    variance = sigma**2 + sigma_21**2 * second.d
    M = gram(W, w * variance, W) + sigma_21**2 * F @ V_gamma @ F.T
    V_b = A_inverse @ M @ A_inverse
    across = -sigma_21 * A_inverse @ F @ V_gamma  # the covariance of b with gamma
    return np.block([[V_gamma, across.T], [across, V_b]])


def stacked_equations(
    data: SelectionData, gamma: Array, V_gamma: Array, second: SecondStep
) -> tuple[Array, list[Equation]]:
    """The inverse of H, and both steps' estimating equations psi, for a jackknife or sandwich.

    The second step's are divided by sigma^2, which puts their noise on the probit's scale when
    degrees of freedom are counted.
    """
    w = data.w_seen
    variance = second.sigma**2
    probit = probit_terms(data.S, data.index(gamma))
    equations = [
        Equation(data.Z, data.w * probit.first[0], -data.w * probit.second[0, 0]),
        Equation(second.W, w * second.eta / variance, w / variance, rows=data.seen),
    ]

    sigma_21 = second.b[-1]
    F = gram(second.W, w * second.d, data.Z_seen)
    corner = sigma_21 * F
    corner[-1] -= (w * second.d * second.eta) @ data.Z_seen  # averages zero if the model is right
    H_inverse = np.block(
        [
            [V_gamma, np.zeros_like(F.T)],
            [-second.A_inverse @ corner @ V_gamma, variance * second.A_inverse],
        ]
    )
    return H_inverse, equations


def mills_rsquared(mills: Array, A: Array, w: Array) -> float:
    """The R-squared of the Mills ratio on X, from the cross-products A of X and then the ratio.

    At one, the second step cannot be run.
    """
    with_X = A[-1, :-1]
    unexplained = A[-1, -1] - with_X @ np.linalg.solve(A[:-1, :-1], with_X)
    total = w @ (mills - np.average(mills, weights=w)) ** 2
    if min(unexplained, total) <= COLLINEAR * A[-1, -1]:
        return 1.0
    return max(float(1 - unexplained / total), 0.0)
