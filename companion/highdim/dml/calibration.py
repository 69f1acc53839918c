"""Finish the out-of-fold predictions: add the fixed effects, and repair a learner that failed.

Both steps are regressions on all the rows. Each function says which learners it repaired.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from companion.arrays import Array, Codes, cluster_sums, pick
from companion.highdim.dml.linear import MILD_RIDGE, logit_path
from companion.highdim.dml.overlap import Overlap
from companion.highdim.dml.problem import Problem
from companion.highdim.dml.stacking import Nuisance
from companion.highdim.dml.weighting import mean, times_roots, times_weights

# By chance, a sound learner's t statistics are seldom above 2.
WORSE_THAN_THE_MEAN = 3
OFF_ON_AVERAGE = 4
SURE = 1e-6  # no probability is taken to be nearer than this to 0 or 1
MOST_SWEEPS = 100
LONGEST_STEP = 1.0  # in log odds: Newton's method overshoots from far away
SETTLED = 1e-9


def finished_predictions(
    T: Array, nuisances: Sequence[Nuisance], problem: Problem
) -> tuple[Array, list[bool]]:
    """The partially linear model's predictions, a column for each target."""
    fitted = np.column_stack([nuisance.fitted for nuisance in nuisances])
    residuals = problem.within(T - fitted)
    w = problem.weights
    failed = []
    redone = []
    for nuisance, t, e in zip(nuisances, T.T, residuals.T, strict=True):
        # A classifier is fitted with the effects still in its target, which biases its slopes.
        is_biased = nuisance.is_classifier and problem.effects is not None
        is_checked = not (nuisance.is_calibrated or is_biased)
        failed.append(is_checked and is_miscalibrated(problem.within(t), e, problem.cluster, w))
        redone.append(is_biased or failed[-1])
    if any(redone):
        # A failed prediction becomes a control in every equation, as in double selection.
        residuals = recalibrated(residuals, problem.within(fitted[:, redone]), w)
    elif problem.effects is None:
        return fitted, failed
    return T - residuals, failed


def outcome_models(
    Y: Array, D: Array, nuisances: Sequence[Nuisance], problem: Problem
) -> tuple[Array, list[bool]]:
    """The predicted outcomes, a column for each arm. The arms share the fixed effects."""
    g = np.column_stack([nuisance.fitted for nuisance in nuisances])
    if problem.effects is not None:
        e = Y - np.where(D == 1, g[:, 1], g[:, 0])
        g = g + (e - problem.within(e))[:, None]

    columns = []
    failed = []
    for arm, (nuisance, column) in enumerate(zip(nuisances, g.T, strict=True)):
        own = arm == D
        errors = Y[own] - column[own]
        cluster = pick(problem.cluster, own)
        w = pick(problem.weights, own)
        fails = not nuisance.is_calibrated and is_miscalibrated(Y[own], errors, cluster, w)
        failed.append(fails)
        columns.append(_line_through(column[own], Y[own], w, column) if fails else column)
    return np.column_stack(columns), failed


def propensity_score(
    D: Array, nuisance: Nuisance, overlap: Overlap, problem: Problem
) -> tuple[Array, bool]:
    """The propensity scores, not yet clipped."""
    m = nuisance.fitted
    w = problem.weights
    failed = not nuisance.is_calibrated and is_miscalibrated(D, D - m, problem.cluster, w)
    if failed:
        m = platt_scaled(D, overlap.with_finite_odds(m), w)
    if problem.effects is not None and problem.effects.factors:
        m = with_level_effects(D, overlap.with_finite_odds(m), problem.effects.factors, w)
    return m, failed


def is_miscalibrated(target: Array, errors: Array, cluster: Codes | None, w: Array | None) -> bool:
    """Whether predictions are clearly worse than the mean, or too high or low on average.

    Error in the treatment's prediction acts like measurement error, and shrinks the estimate.
    """
    squares = (target - mean(target, w)) ** 2
    excess_loss = errors**2 - squares
    # Even the other folds' mean is a little worse than the mean of all the rows. What matters is
    # a loss of R-squared as large as a standard error, which is of order 1 / sqrt(n).
    is_material = mean(excess_loss, w) > mean(squares, w) / np.sqrt(len(target))
    is_worse = is_material and _t_statistic(excess_loss, cluster, w) > WORSE_THAN_THE_MEAN
    return bool(is_worse or abs(_t_statistic(errors, cluster, w)) > OFF_ON_AVERAGE)


def recalibrated(errors: Array, predictions: Array, w: Array | None) -> Array:
    """What least squares on a constant and the ``predictions`` leaves of the errors."""
    centred = errors - mean(errors, w)
    regressors = predictions - mean(predictions, w)
    lengths = np.linalg.norm(regressors, axis=0)
    unit = regressors / np.where(lengths > 0, lengths, 1)
    return centred - unit @ np.linalg.lstsq(times_roots(unit, w), times_roots(centred, w))[0]


def platt_scaled(D: Array, m: Array, w: Array | None) -> Array:
    """The fitted values of a logit of D on the log odds of the propensity scores m."""
    index = special.logit(m)
    intercept, slope = logit_path(index[:, None], D, [MILD_RIDGE], w)[0]
    return special.expit(intercept + slope * index)


def with_level_effects(D: Array, m: Array, factors: Sequence[Codes], w: Array | None) -> Array:
    """Shift the log odds of m, level by level, until they sum to the number treated in each.

    This is the maximum-likelihood logit on the factors' dummies, with those odds as an offset.
    """
    index = special.logit(m)
    for _ in range(MOST_SWEEPS):
        before = index
        for codes in factors:
            m = special.expit(index).clip(SURE, 1 - SURE)
            slope = np.bincount(codes, times_weights(D - m, w))
            step = slope / np.bincount(codes, times_weights(m * (1 - m), w))
            index = index + step.clip(-LONGEST_STEP, LONGEST_STEP)[codes]
        if np.abs(index - before).max() < SETTLED:
            break
    return special.expit(index)


def _line_through(x: Array, y: Array, w: Array | None, at: Array) -> Array:
    """The least-squares line of y on x, evaluated ``at`` some points."""
    centred = x - mean(x, w)
    weighted = times_weights(centred, w)
    slope = weighted @ y / (weighted @ centred) if centred.any() else 0.0
    return mean(y, w) + slope * (at - mean(x, w))


def _t_statistic(values: Array, cluster: Codes | None, w: Array | None) -> float:
    """The robust t statistic of a mean."""
    deviations = times_weights(values - mean(values, w), w)
    noise = np.linalg.norm(cluster_sums(deviations[:, None], cluster))
    return float(times_weights(values, w).sum() / noise) if noise else 0.0
