"""Double machine learning: cross-fitted nuisances in an orthogonal score (Chapter 12).

The chapter's algorithm is in three files.

1. crossfit.py deals the rows into folds (``draw_folds``) and predicts each fold from the others
   (``out_of_fold``).
2. This file regresses residuals on residuals (``partially_linear``), once for each repeat.
3. scores.py gives the standard error (``jackknife``) and combines the repeats (``median_rule``).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes
from companion.errors import Notes
from companion.highdim.controls import require_outside
from companion.highdim.dml import scores
from companion.highdim.dml.arms import with_both_arms
from companion.highdim.dml.averages import average_effect, local_average_effect
from companion.highdim.dml.bias import bias_scale
from companion.highdim.dml.calibration import finished_predictions
from companion.highdim.dml.crossfit import CrossFit, Task
from companion.highdim.dml.diagnostics import diagnose
from companion.highdim.dml.group_result import report_groups
from companion.highdim.dml.groups import read_groups, with_groups
from companion.highdim.dml.level_slopes import with_level_slopes
from companion.highdim.dml.options import (
    FLEXIBLE,
    MODELS,
    by_role,
    check_by,
    check_options,
    read_benchmarks,
    read_folds,
)
from companion.highdim.dml.overlap import Overlap
from companion.highdim.dml.problem import ROLES, Problem, read_problem
from companion.highdim.dml.repeats import Repeated
from companion.highdim.dml.result import DMLResult, report
from companion.highdim.dml.split import Solution, Split
from companion.highdim.dml.uneven import with_group_effects
from companion.inputs.formula import Side, parse, parse_controls, plain
from companion.inputs.sample import Sample, column_names, prepare
from companion.numerics.parallel import SEED


class Partialled(NamedTuple):
    """The estimate, and the residuals of Y, D and Z. Without an instrument, z is d."""

    theta: float
    y: Array
    d: Array
    z: Array

    @property
    def e(self) -> Array:
        """The model's residuals. Each row's score is psi = e z."""
        return self.y - self.theta * self.d


def partially_linear(
    Y: Array,
    D: Array,
    ell: Array,
    m: Array,
    Z: Array | None = None,
    r: Array | float = 0.0,
    w: Array | float = 1.0,
) -> Partialled:
    r"""Solve :math:`\sum_i w_i (\tilde Y_i - \theta \tilde D_i) \tilde Z_i = 0` (Chapters 12, 13).

    ``ell``, ``m`` and ``r`` are out-of-fold predictions of ``Y``, ``D`` and the instrument ``Z``,
    and a tilde marks what they leave. Without an instrument :math:`\tilde Z = \tilde D`, and this
    is the regression of residuals on residuals. Returns ``theta`` and the residuals ``y``, ``d``
    and ``z``.

    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn.model_selection import cross_val_predict
    >>> X, v, e = np.random.default_rng(0).normal(size=(3, 2000))
    >>> D = X + v
    >>> Y = 2 * D + X + e
    >>> ell = cross_val_predict(LinearRegression(), X[:, None], Y)
    >>> m = cross_val_predict(LinearRegression(), X[:, None], D)
    >>> print(partially_linear(Y, D, ell, m).theta.round(1))
    2.0
    """
    y = Y - ell
    d = D - m
    z = d if Z is None else Z - r
    theta = np.sum(w * y * z) / np.sum(w * d * z)
    return Partialled(theta, y, d, z)


def dml(
    formula: str,
    data: pd.DataFrame,
    *,
    controls: str | Iterable[str],
    instrument: str | None = None,
    model: str = "partially-linear",
    learner: Any = "stack",
    folds: Any = None,
    repeats: int | None = None,
    score: str = "partialling-out",
    clip: float | None = None,
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
    absorb: str | Sequence[str] | None = None,
    by: str | None = None,
    benchmarks: str | Sequence[str | Sequence[str]] | None = None,
    seed: int = SEED,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> DMLResult:
    r"""Estimate :math:`\theta` in :math:`Y = \theta D + g(X) + e`, or an average effect.

    Each row's :math:`Y`, :math:`D` and :math:`Z` are predicted from the other folds, and the
    residuals give :math:`\hat\theta = \sum \tilde Z \tilde Y / \sum \tilde Z \tilde D`, with
    :math:`Z = D` if there is no instrument (Chapter 12). Repeats are combined by their median,
    with the variance :math:`\operatorname{Med}(se_r^2 + (\hat\theta_r - \hat\theta)^2)`.

    Parameters
    ----------
    formula, data
        The outcome and one treatment, such as ``"y ~ d"``.
    controls
        A right-hand side, in which a dot is every column that the call does not otherwise name, or
        a list of columns or terms. They may make at most 5,000 columns apart from factors.
        A factor of three levels or more is kept whole: its effects are fitted on all the
        rows, whatever the learner, which also sees the dummies of levels with at least 1% of the
        rows and 10 rows (for a propensity score, 20 in each arm). So is a column that varies in
        only one cluster, such as a state's trend. An ATE or ATT sets aside the levels that lack
        treated or untreated rows.
    instrument
        One column. Unless it is very strong, intervals and p-values are Anderson-Rubin's.
    model
        ``"partially-linear"``; or, for a treatment of zeros and ones, ``"ate"`` (the average
        effect), ``"att"`` (the average effect on the treated) or ``"late"`` (the average effect
        on those whom an instrument of zeros and ones moves, Chapter 17).
    learner
        ``"stack"`` averages the series learner and trees, weighted by out-of-fold error.
        If either predicts worse than a linear fit does, it is first mixed with that fit.
        ``"series"`` is least squares on the controls, and on those of their kinks, logs, waves,
        pairwise products and steps that help to predict any of the variables. If the controls are
        many for the rows, it takes their strong principal components and selects among the rest.
        ``"ols"``, ``"ridge"`` and ``"lasso"`` (post-lasso) use the controls as given. These five
        fit a propensity score by logit, which the first two shrink as far as held-out rows ask.
        Also ``"tree"``, ``"forest"``, ``"boosting"``, ``"best"`` (of all, for each nuisance), a
        scikit-learn estimator, or a mapping from ``"outcome"``, ``"treatment"`` and
        ``"instrument"`` to any of these. Penalties and depths are chosen by out-of-fold error.

        A learner sees only its training rows, shuffled, as a frame with the controls' names. It
        gets the clusters if its ``fit`` takes ``groups`` or its ``cv`` splits by them. Predictions
        that are clearly worse than the mean, or off on average, are recalibrated with a warning.
    folds
        A number of folds, or labels of shape (n,) or (n, repeats) for the rows of ``data``.
        By default there are 5, or one for each of 3 or 4 clusters.
    repeats
        How many times the folds are drawn: 3 by default, and 10,000 at most. With only a hundred
        rows or so, the result still varies with the seed unless there are many more.
    score
        ``"iv-type"`` solves :math:`\sum \tilde Z (Y - \theta D - \hat g(X)) = 0` instead.
    clip
        Propensity scores are held this far from 0 and 1. By default a row's chance of being in
        either arm is held above a fiftieth of that arm's share, or above 0.01 if that is less.
        If over 5% of the rows pass those default bounds, the standard error is withheld.
    cov, cluster, weights
        ``"jackknife"`` leaves out each row or cluster in turn, with the nuisances as they are,
        and gives Satterthwaite's degrees of freedom. ``"robust"`` is the sandwich. A cluster
        stays in one fold. Sampling weights enter the learners, the score and the errors, so a
        scikit-learn estimator must take ``sample_weight``.
    absorb
        Columns whose fixed effects are taken out, in the partially linear model. It is like a
        factor among the controls, but the learner sees its dummies only if it is a control too.
        So in a panel, name the period among the controls to let trends depend on the units' fixed
        characteristics.
    by
        A column with up to 100 values. ``params`` then has an effect for each group, from
        nuisances learned on all the rows. The column joins the controls as a factor, unless
        they use it already. In the partially linear model each group has its own fixed effects.
        See :class:`~companion.highdim.dml.group_result.GroupResult`.
    benchmarks
        Columns of the controls, or lists of them, to set beside a missing confounder in
        :meth:`~companion.highdim.dml.result.DMLResult.sensitivity`. Each costs another fit, on
        the same folds, without the terms that use it.
    seed, n_jobs, progress
        The seed governs the folds and every ``random_state`` that a learner leaves unset.

    Examples
    --------
    >>> import companion as cp
    >>> controls = ["inc", "age", "marr", "fsize", "pira"]
    >>> fit = cp.dml("nettfa ~ e401k", cp.load("k401ksubs"), controls=controls, repeats=1)
    >>> print(fit.params["e401k"].round(), fit.bse["e401k"].round())
    9.0 1.0
    """
    # Read the data.
    absorbed = column_names("absorb", absorb)
    check_options(model, score, instrument, clip, cov, absorbed)
    labels = [name for name in (cluster, weights, by) if isinstance(name, str)]
    pool = parse_controls(controls, formula, data, (*labels, instrument, *absorbed, folds))
    sides = parse(formula, data, reserved=(*labels, instrument, *absorbed, *pool.variables))
    if instrument:
        sides.append(plain(instrument))
    check_by(by, score, sides)
    pool = with_groups(pool, by, absorbed)
    require_outside(pool, *sides)
    shorter = read_benchmarks(benchmarks, pool, instrument, by)
    learners = by_role(learner, ROLES[: len(sides)])
    sample = prepare(data, [*sides, pool], weights, cluster, cov, copy=False, absorb=absorbed)
    by_arm = model != "partially-linear"
    if by_arm:
        sample = with_both_arms(sample, sides, pool, on_treated=model == "att")
    is_flexible = all(each in FLEXIBLE for each in learners.values())
    problem = _prepared(sample, sides, pool, by_arm, is_flexible)
    groups = read_groups(by, data, sample, problem.order)
    problem = problem.with_groups(groups, own_effects=not by_arm)
    T = problem.T

    # Choose the estimator, which takes one division into folds and gives one estimate.
    if by_arm:
        role = "instrument" if instrument else "treatment"
        overlap = Overlap.of(T[:, -1], clip, model == "att", role, problem.weights)
        average = local_average_effect if instrument else average_effect
        estimator = partial(average, T, learners, overlap=overlap)
    else:
        overlap = None
        estimator = partial(_partially_linear_split, T, learners, iv_type=score == "iv-type")

    # Estimate once for each repeat, and combine the repeats.
    plans = read_folds(folds, repeats, data, problem)
    repeated = Repeated(estimator, by_arm, seed, n_jobs, progress)
    splits = repeated.run(problem, plans)
    median = scores.median_rule([split.score for split in splits])

    # A benchmark is the same estimate without some of the controls.
    without = {}
    for name, fewer in shorter.items():
        quiet = replace(sample, notes=Notes())
        short = _prepared(quiet, sides, fewer, by_arm, is_flexible, problem.order)
        without[name] = repeated.run(short.with_groups(groups, own_effects=not by_arm), plans)

    # Say what is fragile, and label.
    has_errors = diagnose(splits, problem, overlap)
    kind = MODELS[model] + (" IV" if instrument and model != "late" else "")
    if by is not None:
        return report_groups(kind, median, splits, without, problem, has_errors, overlap)
    return report(kind, median, splits, without, problem, has_errors)


def _prepared(
    sample: Sample,
    sides: list[Side],
    controls: Side,
    by_arm: bool,
    is_flexible: bool,
    order: Codes | None = None,
) -> Problem:
    """The arrays of one fit. Our flexible learners leave some slopes to the fixed effects."""
    problem = read_problem(sample, sides, controls, is_flexible and not by_arm, order)
    return with_level_slopes(problem, by_arm) if is_flexible else problem


def _partially_linear_split(
    T: Array, learners: dict[str, Any], cross_fit: CrossFit, iv_type: bool
) -> Split:
    """One repeat. The columns of T are Y, D and perhaps an instrument Z."""
    problem = cross_fit.problem
    roles = tuple(learners)
    has_instrument = "instrument" in roles

    # Predict each column out of fold. Finishing adds any fixed effects, and repairs a learner
    # that has plainly failed. Otherwise it leaves the predictions as they are.
    nuisances = cross_fit.predict(Task(roles, T), list(learners.values()))
    fitted, repaired = finished_predictions(T, nuisances, problem)
    if problem.groups and not has_instrument and learners["outcome"] in FLEXIBLE:
        fitted = with_group_effects(T, fitted, nuisances[1], learners["outcome"], cross_fit)
    Y = T[:, 0]
    D = T[:, 1]
    Z = T[:, 2] if has_instrument else None
    ell = fitted[:, 0]
    m = fitted[:, 1]
    r = fitted[:, -1]  # used only with an instrument

    def solve(w: Array) -> Solution:
        """The estimate and its errors, with each row's weight in w."""
        fit = partially_linear(Y, D, ell, m, Z, r, w)
        score = scores.partially_linear_errors(fit.theta, fit.y, fit.d, fit.z, problem, w)
        F = scores.first_stage_f(fit.d, fit.z, score, problem, w) if has_instrument else np.nan
        variation = fit.d**2  # of the treatment, which sensitivity needs
        if iv_type:
            fit = _iv_type(Y, D, fit, learners["outcome"], cross_fit, w)
            score = scores.partially_linear_errors(fit.theta, fit.y, fit.d, fit.z, problem, w)
        if has_instrument:
            return Solution(score, first_stage_f=F)
        return Solution(score, bias_scale(fit.e, variation, variation, score, problem, w))

    # This calls solve for all the rows, and for each group if there is a ``by``.
    by_name = dict(zip(roles, nuisances, strict=True))
    return Split.of(solve, problem, T, fitted, by_name, repaired)


def _iv_type(
    Y: Array, D: Array, first: Partialled, learner: Any, cross_fit: CrossFit, w: Array
) -> Partialled:
    """Solve sum of z (Y - g - theta D) = 0, where z is the ``first`` fit's residual."""
    # g is the conditional mean of Y - theta D, so it needs a first estimate of theta.
    target = Y - first.theta * D
    (g,) = cross_fit.predict(Task(("g",), target[:, None]), [learner])

    # This is IV for Y - g on D, with nothing more to partial out but any fixed effects.
    within = cross_fit.problem.within
    zero = np.zeros(len(Y))
    return partially_linear(within(Y - g.fitted), within(D), zero, zero, Z=first.z, w=w)
