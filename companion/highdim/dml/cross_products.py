"""A fast path for the learners "ols" and "ridge", whose folds can share their cross-products.

With five folds, each row is in four training sets. Here its products are formed only once. The
predictions are those of ``LeastSquares`` and ``Ridge`` in learners.py.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array, Codes, Mask, take_rows
from companion.highdim.controls import ROUNDING
from companion.highdim.dml.linear import RIDGE_PENALTIES, solve_ridge
from companion.highdim.dml.problem import Problem

PENALTIES = {
    "ols": {"ols": 0.0},
    "ridge": {f"ridge {at}": penalty for at, penalty in enumerate(RIDGE_PENALTIES)},
}


class Moments(NamedTuple):
    """The means of some rows, and their cross-products about those means."""

    n: int
    x_mean: Array
    t_mean: Array
    XX: Array
    XT: Array

    @classmethod
    def of(cls, X: Array, T: Array) -> "Moments":
        x_mean = X.mean(axis=0)
        t_mean = T.mean(axis=0)
        centred = X - x_mean
        return cls(len(X), x_mean, t_mean, centred.T @ centred, centred.T @ (T - t_mean))

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        """The sums of squares within the parts, plus those between them."""
        counts = np.array([part.n for part in parts])
        x_means = np.array([part.x_mean for part in parts])
        t_means = np.array([part.t_mean for part in parts])
        x_mean = counts @ x_means / counts.sum()
        t_mean = counts @ t_means / counts.sum()
        gaps = (x_means - x_mean).T * counts
        XX = sum((part.XX for part in parts), gaps @ (x_means - x_mean))
        XT = sum((part.XT for part in parts), gaps @ (t_means - t_mean))
        return cls(counts.sum(), x_mean, t_mean, XX, XT)


def can_share(problem: Problem, learner: Any, usable: Mask, folds: Codes) -> bool:
    """Whether the regression is a plain one, and each fold has more rows than there are controls.

    The folds' cross-products then take less memory than the data.
    """
    is_plain = problem.effects is None and problem.weights is None
    fewest_rows = np.bincount(folds, usable).min()
    is_ours = isinstance(learner, str) and learner in PENALTIES
    return bool(is_ours and is_plain and fewest_rows > problem.X.shape[1] + 1)


def shared_out_of_fold(
    X: Array, T: Array, learner: str, usable: Mask, folds: Codes
) -> dict[str, Array]:
    """For each penalty, every fold's predictions from the ``usable`` rows of the other folds."""
    tests = [np.flatnonzero(folds == k) for k in range(folds.max() + 1)]
    blocks = [take_rows(X, test) for test in tests]
    moments = []
    for test, block in zip(tests, blocks, strict=True):
        seen = np.flatnonzero(usable[test])
        rows = block if len(seen) == len(test) else take_rows(block, seen)
        moments.append(Moments.of(rows, T[test[seen]]))

    penalties = PENALTIES[learner]
    fitted = np.empty((len(X), len(penalties), T.shape[1]))
    for k, (test, block) in enumerate(zip(tests, blocks, strict=True)):
        training = Moments.pooled(moments[:k] + moments[k + 1 :])
        slopes = np.hstack(_slopes(training, list(penalties.values())))
        deviations = (block - training.x_mean) @ slopes
        fitted[test] = training.t_mean + deviations.reshape(len(test), len(penalties), -1)
    return {name: fitted[:, at] for at, name in enumerate(penalties)}


def _slopes(training: Moments, penalties: list[float]) -> list[Array]:
    """Ridge on the standardised controls, with the slopes put back in the data's units."""
    n = training.n
    spreads = np.sqrt(training.XX.diagonal() / n)
    varies = spreads > ROUNDING * np.abs(training.x_mean)
    scale = 1 / np.where(varies, spreads, np.inf)[:, None]
    ZZ = scale * training.XX * scale.T
    ZT = scale * training.XT
    return [scale * solve_ridge(ZZ, ZT, n * penalty, n) for penalty in penalties]
