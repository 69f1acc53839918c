"""Orthogonal scores psi = b - theta a, their errors and the median rule (Chapters 12 and 13).

Each is solved by theta = B / A, where A and B are the sums of a and b, with each row's weight w.
For the effect in one group, w is zero outside the group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Codes, Matrix, cluster_sums
from companion.highdim.dml.problem import Problem
from companion.inference.absorbed import absorbed_equation, is_nested, stretched
from companion.inference.anderson_rubin import ConfidenceSet, boundaries, invert
from companion.inference.jackknife import Equation, leave_out
from companion.inference.leverage import Leverage, inflation

TINY = 1e-300  # a variance that rounding has made zero or negative


def partially_linear(y: Array, d: Array, z: Array) -> tuple[Array, Array]:
    """The a and b of psi = (y - theta d) z, in residuals. With no instrument, z is d's."""
    return d * z, y * z


def average_effect(Y: Array, D: Array, g0: Array, g1: Array, m: Array) -> tuple[Array, Array]:
    """The predicted effect, corrected by each arm's residuals over its probability."""
    return np.ones_like(D), g1 - g0 + D * (Y - g1) / m - (1 - D) * (Y - g0) / (1 - m)


def effect_on_treated(Y: Array, D: Array, g0: Array, m: Array) -> tuple[Array, Array]:
    """The untreated rows are weighted to resemble the treated."""
    return D, (D - (1 - D) * m / (1 - m)) * (Y - g0)


@dataclass(frozen=True)
class Score:
    """A solved score: theta, its standard error, and the sums A and B with their covariance V."""

    theta: float
    A: float
    B: float
    V: Array
    se: float
    df: float
    influence: Array  # each row's or cluster's part in theta's error: se is its length

    def statistic(self, theta: float) -> float:
        """The Anderson-Rubin t statistic. It never divides by A, which may be near zero."""
        return abs(self.B - theta * self.A) / np.sqrt(_variance(self.V, theta))

    def without_rows(self) -> "Score":
        return replace(self, influence=np.empty(0))


def sandwich(theta: float, a: Array, b: Array, problem: Problem, w: Array) -> Score:
    """se = sqrt(sum of psi^2) / |sum of a|, where psi is first added up within clusters."""
    A = np.sum(w * a)
    B = np.sum(w * b)
    parts = np.column_stack([w * (a - A / w.sum()), w * (b - B / w.sum())])
    sums = np.sqrt(small_sample_factor(problem)) * cluster_sums(parts, problem.cluster)
    V = sums.T @ sums
    se = np.sqrt(_variance(V, theta)) / abs(A)
    psi = sums @ [-theta, 1]
    return Score(theta, A, B, V, se, problem.sample.df(), psi / A)


def jackknife(theta: float, A: float, B: float, t: Array, df: float) -> Score:
    """se^2 = sum over units g of (theta_(-g) - theta)^2, with the nuisances held as they are.

    Row g of t is what unit g takes away from A and B, so theta_(-g) = (B - t_b) / (A - t_a).
    """
    t_a, t_b = t.T
    psi = t_b - theta * t_a
    with np.errstate(divide="ignore", invalid="ignore"):  # one unit may hold all of A
        changes = -psi / (A - t_a)
    se = float(np.linalg.norm(changes))
    return Score(theta, A, B, t.T @ t, se, df, -changes)


def partially_linear_errors(
    theta: float, y: Array, d: Array, z: Array, problem: Problem, w: Array
) -> Score:
    """The errors of theta = z'y / z'd, of the kind that was asked for."""
    a, b = partially_linear(y, d, z)
    if problem.sample.cov == "robust":
        return sandwich(theta, a, b, problem, w)
    A = np.sum(w * a)
    B = np.sum(w * b)

    # theta is the ratio of the slopes of y and of d on z, and each has a jackknife of its own.
    # Without an instrument the second is one in every sample. Then t_a = 0 and t_b is the
    # chapter's psi_i / (1 - h_i), with h_i = d_i^2 / A, so theta moves by -psi_i / (A - d_i^2).
    inside = w > 0
    zz = (w * z) @ z
    y_on_z = y - z * B / zz
    t_b, df = _leave_out(inside * z, inside * y_on_z, problem)
    t_a = np.zeros_like(t_b)
    if z is not d:
        d_on_z = d - z * A / zz
        t_a, _ = _leave_out(inside * z, inside * d_on_z, problem)
    return jackknife(theta, A, B, np.column_stack([t_a, t_b]), df)


def solve_average(a: Array, b: Array, alpha: Array, e: Array, problem: Problem, w: Array) -> Score:
    """theta = sum of b / sum of a, where b holds each row's residual e times alpha."""
    A = np.sum(w * a)
    B = np.sum(w * b)
    theta = B / A
    if problem.sample.cov == "robust":
        return sandwich(theta, a, b, problem, w)
    # A row helped to fit its own level's effect, so its residual is less than its error.
    errors = e[:, None]
    for codes in () if problem.effects is None else problem.effects.factors:
        for _ in range(2):  # each pass divides by the root of 1 - leverage
            errors = stretched(errors, codes, problem.cluster, problem.w)
    errors = errors[:, 0] / _share_left(alpha, problem)
    parts = np.column_stack([w * a, w * (b + alpha * (errors - e))])
    t = cluster_sums(parts, problem.cluster)
    # If a few units hold most of the weight, the variance rests on those few.
    _, df = _leave_out((w > 0) * problem.within(alpha), e, problem)
    score = jackknife(theta, A, B, t, df)

    # The Anderson-Rubin test needs the jackknife covariance of the two means themselves.
    share = cluster_sums(w[:, None], problem.cluster) / w.sum()
    deviations = (t - share * [score.A, score.B]) * inflation(share)
    return replace(score, V=deviations.T @ deviations)


def _share_left(alpha: Array, problem: Problem) -> float:
    """How much of the contrast between the arms survives slopes that only the outcome was given."""
    if problem.effects is None or not problem.effects.columns.size:
        return 1.0
    treated = problem.w * (alpha > 0)
    return min(float(treated @ problem.within(alpha) / (treated @ alpha)), 1.0)


def first_stage_f(d: Array, z: Array, score: Score, problem: Problem, w: Array) -> float:
    """The squared t statistic in the regression of residual d on residual z."""
    noise = score.V[0, 0]
    if problem.sample.cov == "robust":
        products = w * z * (d - z * score.A / ((w * z) @ z))
        sums = cluster_sums(products[:, None], problem.cluster)
        noise = small_sample_factor(problem) * np.sum(sums**2)
    return f_statistic(score.A, noise)


def f_statistic(estimate: float, variance: float) -> float:
    """It is infinite if the instrument is the treatment itself."""
    return float(estimate**2 / variance) if variance else np.inf


class Median(NamedTuple):
    """An estimate and its variance, over all the repeats."""

    theta: float
    variance: float


def median_rule(scores: Sequence[Score]) -> Median:
    """The median estimate over repeats, and a variance that adds their disagreement."""
    theta = np.median([score.theta for score in scores])
    variance = np.median([score.se**2 + (score.theta - theta) ** 2 for score in scores])
    return Median(float(theta), float(variance))


def median_statistic(scores: Sequence[Score], theta: float) -> float:
    """The lower median, so that a value is rejected when most of the repeats reject it."""
    return sorted(score.statistic(theta) for score in scores)[(len(scores) - 1) // 2]


def anderson_rubin(scores: Sequence[Score], critical: float) -> ConfidenceSet:
    """The values not rejected. The verdict can change only at some repeat's boundary."""
    edges = [boundaries(np.array([s.A]), np.array([s.B]), s.V, critical**2) for s in scores]
    return invert(
        lambda theta: median_statistic(scores, theta) <= critical,
        np.concatenate(edges),
        scores[0].theta,
    )


def _variance(V: Array, theta: float) -> float:
    """That of B - theta A."""
    return max(V[1, 1] - 2 * theta * V[0, 1] + theta**2 * V[0, 0], TINY)


def small_sample_factor(problem: Problem) -> float:
    """Stata's G/(G - 1) (n - 1)/(n - k). Only effects that cut across the clusters count in k."""
    n = problem.sample.n
    G = problem.sample.units
    factors: Sequence[Codes] = () if problem.effects is None else problem.effects.factors
    k = sum(codes.max() + 1 for codes in factors if not is_nested(codes, problem.cluster))
    return G / (G - 1) * (n - 1) / max(n - k, 1)


def _leave_out(z: Array, e: Array, problem: Problem) -> tuple[Array, float]:
    """Each unit's leave-out score in a regression on z with residuals e, and the slope's df.

    For a single row it is z_i e_i / (1 - h_i), where h_i is the leverage, as in Chapter 9.
    """
    t, leverage, slope = _regression_on(z, e, problem)
    return np.linalg.norm(z) * t[:, 0], float(leverage.satterthwaite(slope)[0])


def rests_on_one_unit(z: Array, problem: Problem) -> bool:
    """Whether, beside the fixed effects, a slope on z is lost without some row or cluster."""
    _, leverage, slope = _regression_on(z, np.zeros_like(z), problem)
    return bool(leverage.unseen(slope)[0])


def _regression_on(z: Array, e: Array, problem: Problem) -> tuple[Matrix, Leverage, Array]:
    """The leave-out scores and leverage, and the row that picks out the slope on z."""
    w = problem.w
    Q = z[:, None] / np.linalg.norm(z)
    if problem.effects is None:
        equation = Equation(Q, w * e, w)
    else:
        Q = np.hstack([Q, problem.effects.net_columns])  # their leverage counts too
        equation = absorbed_equation(Q, e, problem.effects.fixed, problem.cluster)
    t, leverage = leave_out(equation, problem.cluster, problem.sample.units)
    return t, leverage, np.eye(1, equation.X.shape[1])
