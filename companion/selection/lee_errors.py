"""The sampling error of Lee's bounds (Chapter 15).

Let the treated be selected more often, and cut at the quantile c. The chapter writes their trimmed
mean as c - E[W] / q, where W = max(c - Y, 0) and q = s0 / s1. Subtract the controls' mean and
multiply by s0. Then s0 times the lower bound is

    E[S min(Y - c, 0) | D = 1] - E[S (Y - c) | D = 0].

No other c makes this larger, so an error in c has no first-order effect, and the bound has the
variance of a difference of two means, allowing for the division by s0. Without cells, clusters or
weights, that is the sum of the chapter's three lines. Changing the sign of Y gives the upper bound.
Changing it and exchanging the arms gives the other direction.

This form gives the same bounds as ``trimming_bounds``, so a change to one must be made in both.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Mask, cluster_sums
from companion.inference.covariance import design_leverage
from companion.inference.estimates import Estimates
from companion.inference.leverage import inflation
from companion.selection.cells import share_of_own_unit
from companion.selection.experiment import Experiment
from companion.selection.lee_cuts import Cuts, bias_of_sums, find_cuts

LOWER = 1
UPPER = -1  # the upper bound is the lower bound of -Y, with its sign changed

# Skewness moves the 95% point z of a t ratio by (2 z^2 + 1) / 6 times itself (Cornish and Fisher).
SKEWNESS_SHIFT = (2 * 1.645**2 + 1) / 6


class Factors(NamedTuple):
    """What multiplies each row's residual, and its cell's, in the error of a bound."""

    within: Array
    between: Array


class Bound(NamedTuple):
    """A bound, the cuts that give it, and each row's and each unit's part of its error."""

    value: float
    cuts: Cuts
    by_row: Array
    influence: Array


def bounds_with_errors(trial: Experiment) -> tuple[Estimates, tuple[Estimates, ...]]:
    """The bounds with their covariance, and the candidates on which the interval rests.

    Close selection rates can point the wrong way, and the two directions can have very
    different errors. So there is a candidate for the directions seen, one for a treatment that
    raises selection everywhere, and one for the reverse. One that the data contradict has
    crossed bounds, and adds little or nothing. Each is widened by its allowances. Under
    ``cov="robust"`` the bounds as estimated are the only candidate.
    """
    df = _degrees_of_freedom(trial)
    factors = _factors(trial)
    found = []
    candidates = []
    for raises in _directions(trial):
        lower = _bound(trial, raises, LOWER, factors)
        upper = _bound(trial, raises, UPPER, factors)
        influence = np.array([lower.influence, upper.influence])
        V = np.full((2, 2), np.nan) if df is None else influence @ influence.T
        fit = Estimates(np.array([lower.value, upper.value]), V, df or np.inf)
        found.append(fit)
        if trial.sample.cov == "robust":
            return fit, (fit,)
        allowances = np.array([-_allowance(trial, lower, LOWER), _allowance(trial, upper, UPPER)])
        candidates.append(replace(fit, theta=fit.theta + allowances))
    return found[0], tuple(candidates)


def _directions(trial: Experiment) -> list[Mask]:
    """For each candidate, the cells in which the treatment raises selection. The first is as seen.

    A cell with nobody selected in one arm keeps the direction seen.
    """
    seen = trial.gaps >= 0
    can_trim = trial.rates.min(axis=1) > 0
    raised_everywhere = seen | can_trim
    lowered_everywhere = seen & ~can_trim
    others = [raised_everywhere, lowered_everywhere]
    return [seen, *(other for other in others if not np.array_equal(other, seen))]


def _bound(trial: Experiment, raises: Mask, side: int, factors: Factors) -> Bound:
    """A bound, if the treatment ``raises`` selection in some cells and lowers it in the others.

    ``side`` is LOWER or UPPER. Tables have a line for each cell and a column for each arm.
    """
    cuts = find_cuts(trial, raises, side)
    is_trimmed, keeps_low, always, c = cuts

    # Each row's term in the two means at the top of this module.
    floor = np.where(is_trimmed & (keeps_low < 0)[:, None], 0, -np.inf)
    ceiling = np.where(is_trimmed & (keeps_low > 0)[:, None], 0, np.inf)
    arm = trial.arm
    past_cut = trial.Y - c.take(trial.cell)
    terms = trial.S * np.clip(past_cut, floor.take(arm), ceiling.take(arm))
    term_means = trial.means(terms)
    total = trial.shares @ always
    value = trial.shares @ (term_means[:, 1] - term_means[:, 0]) / total

    # The bound is a ratio. Its error is that of numerator - bound * denominator, over the latter.
    by_denominator = value * np.array([1, -1]) * ~is_trimmed  # for each selected row
    R = terms + trial.S * by_denominator.take(arm)
    means = term_means + trial.rates * by_denominator
    residual = R - means.take(arm)
    cell_residual = (means[:, 1] - means[:, 0]).take(trial.cell)
    by_row = (factors.within * residual + factors.between * cell_residual) / total
    return Bound(float(value), cuts, by_row, cluster_sums(by_row, trial.sample.cluster))


def _allowance(trial: Experiment, bound: Bound, side: int) -> float:
    """How far outwards to move a bound, for its bias and its skewness."""
    bias = trial.shares @ bias_of_sums(trial, bound.cuts) / (trial.shares @ bound.cuts.always)
    return float(bias) + _skewness_shift(bound.by_row, bound.influence, side)


def _skewness_shift(by_row: Array, influence: Array, side: int) -> float:
    """A sample that misses a long tail on this side has both a tight bound and a small error."""
    third_moment = side * (by_row**2 @ by_row)
    if third_moment >= 0:
        return 0.0
    variance = max(by_row @ by_row, influence @ influence)
    return float(-SKEWNESS_SHIFT * third_moment / variance)


def _factors(trial: Experiment) -> Factors:
    within, between = _inflations(trial)
    contrast = trial.w * (2 * trial.D - 1)
    share = trial.sample.unit_weights / trial.sample.n
    return Factors(contrast * within, share * between)


def _inflations(trial: Experiment) -> tuple[Array, Array]:
    """Leaving a unit out moves a mean by its residual over 1 - h, where h is its share of it."""
    sample = trial.sample
    if sample.cov == "robust":
        factor = np.full(sample.n, np.sqrt(sample.units / (sample.units - 1)))
        return factor, factor
    in_arm = share_of_own_unit(sample, trial.arm, trial.w)
    in_cell = share_of_own_unit(sample, trial.cell, sample.unit_weights)
    overall = share_of_own_unit(sample, np.zeros_like(trial.cell), sample.unit_weights)
    reweighting = (1 - in_cell) * inflation(overall)  # of the cell that has lost the unit
    return reweighting * inflation(in_arm), inflation(overall)


def _degrees_of_freedom(trial: Experiment) -> float | None:
    """Those of the difference of the selected rows' means. None if an arm is a single unit."""
    sample = trial.sample
    unit = np.arange(sample.n) if sample.cluster is None else sample.cluster
    for arm, rows in (("treated", trial.D), ("control", ~trial.D)):
        if np.ptp(unit.compress(rows & trial.S)) == 0:
            sample.notes.warn(
                f"No standard error is given: the selected {arm} rows are a single row or cluster, "
                "whose noise robust errors cannot measure."
            )
            return None
    if sample.cov == "robust":
        return sample.df()
    arm_totals = np.bincount(trial.D, sample.unit_weights)[trial.D.astype(int)]
    selected = replace(sample, weights=trial.w * arm_totals).subset(trial.S)
    D = trial.D.compress(trial.S)
    arms = np.array([~D, D], dtype=float).T
    return float(design_leverage(selected, arms).satterthwaite(np.array([[-1.0, 1.0]]))[0])
