"""Training rows, and the regression on chosen terms that all our own learners end with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from companion.arrays import Array, Codes, pick
from companion.highdim.controls import root_mean_square
from companion.highdim.dml.effects import Effects
from companion.highdim.dml.terms import Term, evaluate
from companion.highdim.dml.weighting import mean, times_roots, times_weights, with_mean_one
from companion.numerics.newton import Quadratic, newton

RIDGE_PENALTIES = np.logspace(-4, 1, 8)  # for each training row
ABSORBED = 1e-6  # a standardised control with less spread within the effects has none
JITTER = 1e-10  # for each row: a ridge that only lets collinear terms be solved for
SEPARATION = 1e-7  # the least ridge of a logit, which keeps its slopes finite
MILD_RIDGE = 0.25  # a logit's slopes are expected to be within about 1 / sqrt(0.25) = 2 of zero
CLOSE_ENOUGH = 1e-4  # Newton's method stops a hundredth of a standard error from the maximum
# A search over m rows leaves a bias of order 1/m, against a standard error of order 1/sqrt(n).
# So m = 100 sqrt(n) keeps the bias as slight as it is at 10,000 rows.
SEARCHED_PER_ROOT_ROW = 100
MANY_LEVELS = 1000  # with more, a search takes whole levels, or few rows would share one


@dataclass(frozen=True)
class Training:
    """Standardised controls Z, and a column of T for each target. A search needs shuffled rows."""

    Z: Array
    T: Array
    groups: Codes | None
    effects: Effects | None
    probability: bool  # whether T is one column of zeros and ones, to be fitted by logit
    weights: Array | None = None  # with mean one

    def within(self, A: Array) -> Array:
        """A less its fixed effects, or less its mean if there are none."""
        return A - mean(A, self.weights) if self.effects is None else self.effects.within(A)

    def for_least_squares(self, A: Array) -> Array:
        """The same times the roots of any weights, so that plain least squares is weighted."""
        return times_roots(self.within(A), self.weights)

    @cached_property
    def varying(self) -> Codes:
        """The controls of which the fixed effects leave something."""
        left = self.Z if self.effects is None else self.within(self.Z)
        return np.flatnonzero(root_mean_square(left) > ABSORBED)

    @cached_property
    def searched(self) -> "Training":
        """The rows on which terms are chosen. Their coefficients come from all the rows."""
        n = len(self.Z)
        count = int(SEARCHED_PER_ROOT_ROW * np.sqrt(n))
        if count >= n:
            return self
        rows = np.arange(count)
        if self.effects is not None and max(self.effects.fixed.levels) > MANY_LEVELS:
            codes = self.effects.factors[self.effects.fixed.largest]
            rows = np.argsort(codes, kind="stable")[:count]
        groups = pick(self.groups, rows)
        return replace(
            self,
            Z=np.asfortranarray(self.Z[rows]),
            T=self.T[rows],
            groups=None if groups is None else pd.factorize(groups)[0],
            effects=None if self.effects is None else self.effects.take(rows),
            weights=with_mean_one(pick(self.weights, rows)),
        )


@dataclass(frozen=True)
class Regression:
    """Predicts from ``terms``, or from the controls themselves if ``terms`` is None."""

    terms: Sequence[Term] | None
    intercept: Array
    slopes: Array
    probability: bool

    def __call__(self, Z: Array) -> Array:
        B = Z if self.terms is None else evaluate(self.terms, Z)
        index = self.intercept + B @ self.slopes
        return special.expit(index) if self.probability else index


def regress(training: Training, terms: Sequence[Term] | None, penalty: float = 0) -> Regression:
    """Least squares, or logit for a probability, with a ridge ``penalty``."""
    return ridge_path(training, terms, [penalty])[0]


def ridge_path(
    training: Training, terms: Sequence[Term] | None, penalties: Sequence[float]
) -> list[Regression]:
    """A regression for each of several penalties, which share their cross-products."""
    B = training.Z if terms is None else evaluate(terms, training.Z)
    w = training.weights
    if training.probability:
        # A factor's dummies are among the controls, and a small level can lack an arm.
        least = SEPARATION if training.effects is None else MILD_RIDGE
        fits = logit_path(B, training.T[:, 0], [max(penalty, least) for penalty in penalties], w)
        return [Regression(terms, b[:1], b[1:, None], True) for b in fits]

    centred = terms is None and training.effects is None and w is None  # by standardising
    within = B if centred else training.for_least_squares(B)
    BB = within.T @ within
    BT = within.T @ times_roots(training.T, w)
    term_means = mean(B, w)
    target_means = mean(training.T, w)
    slopes = [solve_ridge(BB, BT, penalty, len(B)) for penalty in penalties]
    return [Regression(terms, target_means - term_means @ b, b, False) for b in slopes]


def logit_path(B: Array, d: Array, penalties: Sequence[float], w: Array | None) -> list[Array]:
    """The intercept and slopes of a ridge logit for each penalty. Each fit starts from the last."""
    X = np.vstack([np.ones(len(B)), B.T]).T
    b = np.zeros(X.shape[1])
    ones = times_weights(d, w).sum()
    b[0] = special.logit((ones + 0.5) / (len(d) + 1))  # finite even if d never varies
    fits = []
    for penalty in penalties:
        b = _logit(X, d, w, penalty, b)
        fits.append(b)
    return fits


def _logit(X: Array, d: Array, w: Array | None, penalty: float, start: Array) -> Array:
    P = np.diag([SEPARATION] + [penalty] * (X.shape[1] - 1))
    sign = 2 * d - 1

    def objective(b: Array) -> Quadratic:
        observed = special.expit(sign * (X @ b))  # the probability of each row's own outcome
        missed = 1 - observed
        weighted = X * np.sqrt(times_weights(observed * missed, w))[:, None]
        value = times_weights(np.log(observed), w).sum() - b @ P @ b / 2
        gradient = times_weights(sign * missed, w) @ X - P @ b
        information = weighted.T @ weighted + P
        return value, gradient, -information

    return newton(objective, start, tolerance=CLOSE_ENOUGH)[0]


def solve_ridge(BB: Array, BT: Array, penalty: float, n: int) -> Array:
    """Solve (B'B + penalty I) b = B'T, where B has n rows."""
    if not len(BB):
        return BT
    jitter = JITTER * n
    A = BB.copy()
    np.fill_diagonal(A, BB.diagonal() + max(penalty, jitter))
    root = linalg.lapack.dpotrf(A.T, lower=True, overwrite_a=True, clean=False)[0]
    b = linalg.lapack.dpotrs(root, BT, lower=True)[0]
    if penalty < jitter:  # a second pass undoes the jitter, except along collinear directions
        b = b + linalg.lapack.dpotrs(root, BT - BB @ b, lower=True)[0]
    return b
