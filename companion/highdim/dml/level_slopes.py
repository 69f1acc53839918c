"""Give a control its own slope in each level of a factor, where no learner could find them.

An average effect learns the outcome in one arm at a time, and a level's few rows there cannot
show such a slope. Nor can any model learn it for a cluster that is held out, or for levels too
rare to get dummies. So it joins the fixed effects, which all the rows inform.

A panel gets only a warning, since a unit's own trend would absorb an effect that grows.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from companion.arrays import Array, Codes, cluster_sums, constant_within, dummies
from companion.highdim.controls import DETERMINED, standardised
from companion.highdim.dml.blocks import zheng_statistic
from companion.highdim.dml.effects import SAME, Effects
from companion.highdim.dml.problem import COMMON_SHARE, ROWS_PER_SLOPE, Problem
from companion.highdim.dml.terms import CAP
from companion.highdim.dml.weighting import times_roots
from companion.inference.absorbed import is_nested

FALSE_SLOPES = 0.002  # about the chance that noise alone gets such slopes fitted
FEW_LEVELS = 6  # with no more, the learners find the slopes one by one, and for each arm
MOST_SETS = 3  # of slopes, each for one control and one factor
CONFOUNDS = 1.645  # a 10% test that they move the estimate, since a miss costs more than a find
MANY_RARE = 0.25  # of the rows, in levels too rare to get dummies
ROWS_PER_LEVEL = 4  # with fewer, a level's own line leaves next to nothing to compare
MOST_CELLS = 10_000_000  # of such slopes: past this a fit would take many minutes


def with_level_slopes(problem: Problem, by_arm: bool) -> Problem:
    """The problem, with any slopes by level among its effects."""
    effects = problem.effects
    p = problem.X.shape[1] - problem.dummies
    if effects is None or not p:
        return problem
    Z, _, _ = standardised(problem.X[:, :p])
    for _ in range(MOST_SETS):
        needed = _needed_slopes(problem, effects, Z, by_arm)
        if needed is None:
            break
        codes, j = needed
        if _is_unlearnable(codes, problem.cluster) and _is_panel(codes, effects, Z, problem):
            problem.sample.notes.warn(
                f"A slope on {problem.columns[j]!r} for each of {codes.max() + 1:,} units would "
                "move the estimate. Either their trends differ, or the effect changes over time "
                "and such slopes would absorb it. None is fitted unless you write the interaction."
            )
            break
        if len(Z) * codes.max() > MOST_CELLS:
            problem.sample.notes.warn(
                f"The slope of {problem.columns[j]!r} differs between {codes.max() + 1:,} levels "
                "of a factor, in both equations. Those are too many slopes for dml, so expect "
                "bias. Take each level's own line out of every variable first."
            )
            break
        problem.sample.notes.append(
            f"{problem.columns[j]!r} has its own slope in each of {codes.max() + 1:,} levels."
        )
        slopes = _slopes(codes, Z[:, j], problem.cluster)
        effects = replace(effects, columns=np.hstack([effects.columns, slopes]))
        problem = replace(problem, effects=effects)
    return problem


def _needed_slopes(
    problem: Problem, effects: Effects, Z: Array, by_arm: bool
) -> tuple[Codes, int] | None:
    """The factor and the control whose slopes differ most clearly, if any do."""
    n, p = Z.shape
    room = n / ROWS_PER_SLOPE - effects.columns.shape[1] - p
    named = effects.factors[: len(effects.factors) - len(problem.sample.absorbed)]
    candidates = []
    for f, codes in enumerate(named):
        is_hidden_by_arms = by_arm and FEW_LEVELS <= codes.max() < room
        has_rows = 0 < codes.max() < n / ROWS_PER_LEVEL
        is_unlearnable = _is_unlearnable(codes, problem.cluster)
        if (is_unlearnable and has_rows) or (is_hidden_by_arms and not is_unlearnable):
            candidates.append(f)
    if not candidates:
        return None

    y, d = _residuals(problem, Z)
    statistics = {}
    for f in candidates:
        codes = named[f]
        within = Z - (cluster_sums(Z, codes) / np.bincount(codes)[:, None])[codes]
        for j in np.flatnonzero(abs(within).max(axis=0) > SAME).tolist():
            statistics[f, j] = _evidence(y, d, within[:, j], codes, problem)
    if not statistics:
        return None
    f, j = max(statistics, key=lambda pair: statistics[pair])
    is_clear = statistics[f, j] > -special.ndtri(FALSE_SLOPES / len(statistics))
    return (named[f], j) if is_clear else None


def _evidence(y: Array, d: Array, z: Array, codes: Codes, problem: Problem) -> float:
    """How clearly the outcome's slope on z differs by level. It is about normal if it does not.

    Errors that run on within a cluster look like a slope of its own. So slopes that no learner
    would be offered count only if they also move the estimate, by Hausman's test.
    """
    z = times_roots(z, problem.weights)
    squares = np.maximum(np.bincount(codes, z * z), SAME)
    d_slopes = np.bincount(codes, d * z) / squares
    d_left = d - d_slopes[codes] * z
    if d_left @ d_left <= DETERMINED * (d @ d):
        return 0
    e = y - d * (d_left @ y) / (d_left @ d_left)  # with the effect that allows for such slopes

    if _is_unlearnable(codes, problem.cluster):
        # Each level's part in the bias from leaving them out, and in the noise of that effect.
        bias = d_slopes * np.bincount(codes, e * z)
        noise = np.bincount(codes, e * d_left) * (d_slopes**2 @ squares) / (d_left @ d_left)
        if abs(bias.mean()) <= CONFOUNDS * np.std(bias - noise) / np.sqrt(len(bias) - 1):
            return 0
    cluster = None if is_nested(codes, problem.cluster) else problem.cluster
    # Each level counts alike, or one large level would hide all the small ones.
    products = e * z / max(e.std(), SAME)
    sizes = np.sqrt(np.maximum(np.bincount(codes, products**2), SAME))
    return zheng_statistic((products / sizes[codes])[:, None], codes, cluster)


def _is_unlearnable(codes: Codes, cluster: Codes | None) -> bool:
    """Whether the learners see none of this factor's dummies, or none for many of the rows."""
    shares = np.bincount(codes) / len(codes)
    return is_nested(codes, cluster) or bool(shares[shares < COMMON_SHARE].sum() > MANY_RARE)


def _is_panel(units: Codes, effects: Effects, Z: Array, problem: Problem) -> bool:
    """Whether the unit and a period fix the treatment, as they do a state's law.

    A period is a factor or a control whose values are so few that one unit could have them all.
    """
    arm = problem.T[:, -1:]
    most_rows = np.bincount(units).max()
    for column in [*effects.factors, *Z.T]:
        values, period = np.unique(column, return_inverse=True)
        if len(values) <= most_rows:
            _, cells = np.unique(units * len(values) + period, return_inverse=True)
            if constant_within(arm, cells)[0].all():
                return True
    return False


def _slopes(codes: Codes, z: Array, cluster: Codes | None) -> Array:
    """The levels' slopes on z, in a form that leaves the learners all of its line or none.

    If they got only its far-out rows, their line would differ wildly from fold to fold.
    """
    levels = dummies(codes).toarray()
    if _is_unlearnable(codes, cluster):
        # A fold's training rows lack some levels, so even the differences would span the line.
        return np.asarray(levels * z[:, None])
    differences = levels[:, 1:] - levels[:, 1:].mean(axis=0)
    return np.asarray(differences * z.clip(-CAP, CAP)[:, None])


def _residuals(problem: Problem, Z: Array) -> tuple[Array, Array]:
    """What the effects and the controls' lines leave of Y, and of the treatment or instrument."""
    T, _, _ = standardised(problem.T[:, [0, -1]])
    T = times_roots(problem.within(T), problem.weights)
    X = times_roots(problem.within(Z), problem.weights)
    y, d = (T - X @ np.linalg.lstsq(X, T, rcond=SAME)[0]).T
    return y, d
