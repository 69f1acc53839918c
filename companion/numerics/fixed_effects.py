"""Take any number of factors out of a variable, without making their dummies (Chapter 9)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from companion.arrays import Array, Codes, dummies
from companion.errors import IdentificationError
from companion.numerics.basis import RANK_TOLERANCE

TOLERANCE = 1e-12  # of a variable's size: how closely the normal equations are solved


class FixedEffects:
    """Weighted least squares on the dummies of ``factors``, each given as codes 0, 1, 2, ...

    The factor with most levels is removed by subtracting its means. By Frisch-Waugh, the
    effects of the others then solve a smaller system, and conjugate gradients solve that.
    """

    def __init__(self, factors: Sequence[Codes], w: Array | None = None) -> None:
        self.factors = list(factors)
        self.levels = [int(codes.max()) + 1 for codes in factors]
        self.w = np.ones(len(factors[0])) if w is None else w

        self.largest = int(np.argmax(self.levels))
        self.others = [j for j in range(len(factors)) if j != self.largest]
        self.sizes = np.bincount(factors[self.largest], self.w)
        if self.others:  # D holds their dummies, and L those of the largest factor
            self.D = sparse.hstack([dummies(factors[j]) for j in self.others], format="csr")
            weighted = self.D if w is None else sparse.diags_array(w) @ self.D
            self.own = sparse.csr_array(self.D.T @ weighted)  # D'WD
            self.crossed = sparse.csr_array(dummies(factors[self.largest]).T @ weighted)  # L'WD

    @property
    def count(self) -> int:
        """The number of coefficients. Each factor after the first loses one to the constant."""
        return sum(self.levels) - len(self.others)

    def residuals(self, A: Array) -> Array:
        """What the factors leave of a vector, or of each column of a matrix.

        This is the within transformation (Chapter 14), for any weights and any missing rows.
        A column that the factors explain entirely comes back as exact zeros.
        """
        if A.ndim == 2:
            left = np.empty(A.shape, order="F")
            for j, column in enumerate(A.T):
                left[:, j] = self.residuals(column)
            return left
        if A.min() == A.max():
            return np.zeros(len(A))
        centred = A - np.average(A, weights=self.w)
        left = centred - self.fitted(self.coefficients(centred), self.factors)
        explained = np.linalg.norm(left) <= RANK_TOLERANCE * np.linalg.norm(centred)
        return np.zeros(len(A)) if explained else left

    def coefficients(self, v: Array) -> list[Array]:
        """Each factor's effects in one of the least-squares fits of v."""
        wv = self.w * v
        means = np.bincount(self.factors[self.largest], wv) / self.sizes
        if not self.others:
            return [means]
        alpha = self._other_effects(wv, means)
        ends = np.cumsum([self.levels[j] for j in self.others])
        effects = dict(zip(self.others, np.split(alpha, ends[:-1]), strict=True))
        effects[self.largest] = means - self.crossed @ alpha / self.sizes  # those of v - D alpha
        return [effects[j] for j in range(len(self.factors))]

    @staticmethod
    def fitted(effects: Sequence[Array], factors: Sequence[Codes]) -> Array:
        """The sum of each row's effects."""
        total = np.zeros(len(factors[0]))
        for alpha, codes in zip(effects, factors, strict=True):
            total += alpha[codes]
        return total

    def _other_effects(self, wv: Array, means: Array) -> Array:
        """Solve D'WMD alpha = D'WMv, where M subtracts the largest factor's ``means``."""

        def left_side(alpha: Array) -> Array:
            return self.own @ alpha - self.crossed.T @ (self.crossed @ alpha / self.sizes)

        right_side = self.D.T @ wv - self.crossed.T @ means
        size = np.linalg.norm(self.D.T @ abs(wv))
        alpha, failed = cg(
            LinearOperator(self.own.shape, left_side, dtype=float),
            right_side,
            rtol=0,
            atol=TOLERANCE * size,
            M=sparse.diags_array(1 / self.own.diagonal()),
        )
        if failed:
            raise IdentificationError(
                "Too few rows link the absorbed factors for their effects to be told apart. "
                "Absorb fewer factors."
            )
        return alpha
