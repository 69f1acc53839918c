"""Fit a learner on one fold's training rows, and predict the rows that were held out."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from companion.arrays import Array, Codes, pick
from companion.highdim.controls import standardised
from companion.highdim.dml.crossfit import Fold, Task
from companion.highdim.dml.effects import Effects
from companion.highdim.dml.learners import Learner, Lines, SeriesAndTrees, named
from companion.highdim.dml.options import FLEXIBLE
from companion.highdim.dml.problem import Problem
from companion.highdim.dml.protocol import conditional_mean, fitted, require_suitable, seeded
from companion.highdim.dml.series import ROWS_PER_FORCED_CONTROL
from companion.highdim.dml.weighting import mean, times_roots, with_mean_one


def classifies(learner: Any) -> bool:
    """Whether a learner is a user's classifier."""
    return not isinstance(learner, str) and is_classifier(learner)


def fit_fold(problem: Problem, task: Task, learner: Any, fold: Fold) -> dict[str, Array]:
    """Each of the learner's candidates' predictions, with a column for each target."""
    others, test, seed = fold
    if isinstance(learner, str):
        estimators = named(learner, task.probability, seed)
    else:
        require_suitable(learner, task.T)
        estimators = [seeded(learner, seed)]

    usable = slice(None) if task.usable is None else task.usable[others]
    train = others[usable]
    if not problem.X.any():
        return {"mean": np.tile(_mean(problem, task, others, seed), (len(test), 1))}
    groups = pick(problem.cluster, train)
    w = with_mean_one(pick(problem.weights, train))

    takes_net = [_takes_net_targets(estimator, problem, task) for estimator in estimators]
    net = _net_of_effects(problem, task, others, seed)[usable] if any(takes_net) else None

    # An arm that is too small to fit every control starts from a line that both arms inform.
    shared: Array = np.broadcast_to(0.0, task.T.shape)
    is_small = len(train) < ROWS_PER_FORCED_CONTROL * problem.X.shape[1]
    if task.arm is not None and is_small and learner in FLEXIBLE:
        line = _line_in_both_arms(problem, task.T, task.arm, others)
        shared = _scaled_to_fit(line, train, task.T[train] if net is None else net, w)

    predictions: dict[str, Array] = {}
    for estimator, is_net in zip(estimators, takes_net, strict=True):
        T = (net if net is not None and is_net else task.T[train]) - shared[train]
        if isinstance(estimator, Learner):
            effects = None if is_net or problem.effects is None else problem.effects.take(train)
            fit = estimator.fit(problem.frame(train), T, groups, effects, w)
            if effects is None or task.probability:
                predictions |= fit.predict_each(problem.frame(test))
            else:
                predictions |= _within_predictions(fit, problem, fold)
        else:
            # Each fit gets a frame of its own, since a learner may overwrite it.
            fits = [fitted(estimator, problem.frame(train), t, groups, w) for t in T.T]
            columns = [conditional_mean(fit, problem.frame(test)) for fit in fits]
            predictions[type(estimator).__name__] = np.column_stack(columns)
    return {name: shared[test] + values for name, values in predictions.items()}


def _line_in_both_arms(problem: Problem, T: Array, arm: Array, rows: Codes) -> Array:
    """For every row, a line in the controls that is fitted to both arms of these ``rows``."""
    n = len(T)
    factors = () if problem.effects is None else problem.effects.factors
    effects = Effects((arm.astype(np.intp), *factors), np.empty((n, 0)), problem.weights).take(rows)
    groups = pick(problem.cluster, rows)
    line = Lines().fit(problem.frame(rows), T[rows], groups, effects, effects.weights)
    return line.predict(problem.frame(np.arange(n))).clip(T[rows].min(), T[rows].max())


def _scaled_to_fit(line: Array, rows: Codes, T: Array, w: Array | None) -> Array:
    """The multiple of the line that best fits T in these ``rows``, whose slopes may be flatter."""
    z, centre, spread = standardised(line[rows])
    X = np.column_stack([np.ones(len(rows)), z])
    _, slope = np.linalg.lstsq(times_roots(X, w), times_roots(T, w))[0]
    return slope * (line - centre) / np.where(spread > 0, spread, np.inf)


def _within_predictions(fit: Learner, problem: Problem, fold: Fold) -> dict[str, Array]:
    """A regression's predictions for the test rows, net of the fixed effects in all the rows.

    Its terms were judged only by what the effects leave of them. The rest, such as a national
    trend, may be large and differs from fold to fold, so one set of effects could not remove it.
    """
    predictions = {}
    for name, values in fit.predict_each(problem.frame(np.arange(len(problem.X)))).items():
        net = problem.within(values)
        # A curve may go as far again as it went in training. A large state's logarithm needs that.
        seen = net if fit.is_linear else net[fold.train]
        reach = np.ptp(seen, axis=0)
        predictions[name] = net[fold.test].clip(seen.min(axis=0) - reach, seen.max(axis=0) + reach)
    return predictions


def _mean(problem: Problem, task: Task, rows: Codes, seed: int) -> Array:
    """The prediction when fixed effects are the only controls, and nothing is left to learn."""
    if task.usable is None and not task.probability:
        return np.zeros(task.T.shape[1])
    T = task.T[rows] if task.probability else _net_of_effects(problem, task, rows, seed)
    usable = slice(None) if task.usable is None else task.usable[rows]
    return mean(T[usable], pick(problem.weights, rows[usable]))


def _takes_net_targets(estimator: Any, problem: Problem, task: Task) -> bool:
    """Whether the fixed effects must be taken out of the targets for this learner.

    Our regressions take them out for themselves, unless they see only one arm, since both arms
    inform a level's effect. A classifier needs its zeros and ones as they are.
    """
    if problem.effects is None or task.probability or is_classifier(estimator):
        return False
    return task.arm is not None or not (isinstance(estimator, Learner) and estimator.takes_effects)


def _net_of_effects(problem: Problem, task: Task, rows: Codes, seed: int) -> Array:
    """The targets less their fixed effects, as a pilot fit to these training rows finds them.

    Subtracting each level's mean would remove the mean of g(X) too, and with two rows to a level
    a learner would find only half of g. So the effects are the means of the pilot's residuals.
    """
    assert problem.effects is not None
    X = problem.frame(rows)
    if task.arm is not None:
        X = X.assign(**{problem.names[1]: task.arm[rows]})
    T = task.T[rows]
    effects = problem.effects.take(rows)
    groups = pick(problem.cluster, rows)
    pilot = SeriesAndTrees(random_state=seed).fit(X, T, groups, effects, effects.weights)
    explained = pilot.predict(X)
    return explained + effects.within(T - explained)
