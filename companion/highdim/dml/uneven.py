"""A second pass of learning, for groups whose effects differ (Chapter 17)."""

import numpy as np

from companion.arrays import Array
from companion.highdim.dml.calibration import finished_predictions
from companion.highdim.dml.crossfit import CrossFit, Task
from companion.highdim.dml.stacking import Nuisance


def with_group_effects(
    T: Array, first: Array, treatment: Nuisance, learner: str, cross_fit: CrossFit
) -> Array:
    """Better predictions of Y and D, the columns of T, than the ``first``.

    If group j has the effect theta_j, then E[Y | X] = theta_j m(X) + g(X). That interaction is
    hard to learn, and what is missed pulls the effects together. So learn g, from Y - theta_j D.
    """
    problem = cross_fit.problem
    Y, D = T.T
    theta = np.zeros(len(T))
    for _, _, rows in problem.groups:
        theta[rows] = _pilot_effect(T[rows], first[rows], problem.w[rows])

    net = Y - theta * D
    (outcome,) = cross_fit.predict(Task(("g by group",), net[:, None]), [learner])
    fitted, _ = finished_predictions(np.column_stack([net, D]), [outcome, treatment], problem)
    g, m = fitted.T
    return np.column_stack([theta * m + g, m])


def _pilot_effect(T: Array, fitted: Array, w: Array) -> float:
    """The slope of Y on D in one group, with both predictions as controls."""
    Y, D = T.T
    root = np.sqrt(w)
    regressors = np.column_stack([D, fitted, np.ones(len(D))])
    slopes, *_ = np.linalg.lstsq(root[:, None] * regressors, root * Y)
    return float(slopes[0])
