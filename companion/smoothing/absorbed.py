"""Find the linear regressors that the smoothed controls determine, whatever the bandwidth.

A first stage would leave only its own bias in such a regressor, and its coefficient would be noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import linalg

from companion.arrays import Array, Codes, Mask
from companion.errors import IdentificationError, Notes, listing
from companion.inference.estimates import Estimates
from companion.numerics.basis import independent_columns, orthogonalise
from companion.smoothing.binned.local_fits import fits_at_rows
from companion.smoothing.binned.rows import BinnedRows, typical_bandwidth
from companion.smoothing.kernels import GAUSSIAN

ABSORBED = 1e-3  # the share of its variance that a smooth fit leaves of an absorbed regressor
RARELY = 1 / 20  # noise changes direction at two rows in three, and a curve far less often
INVOLVED = 0.1  # in standard deviations: a smaller part in an absorbed combination is rounding
MOSTLY = 0.9  # of a coefficient's variance, which triples its standard error
MOST_ROWS = 1_000  # which are plenty to tell a curve from noise
TAIL = 1.645  # normal scores beyond this, the outer 5% at each end, are too sparse to judge by
MAX_LEVERAGE = 0.5  # past this a row's residual is small because it fits itself
NARROW = 1 / 2  # of the typical bandwidth, so as to follow any smooth curve
NARROW_IN_SEVERAL = 4 / 3  # likewise with several controls, where a quadratic needs more rows
SPARE_DF = 2  # so that a handful of rows cannot look like a perfect fit
NO_VARIANCE = 1e-10  # relative to the largest: the combination is constant in the rows looked at


@dataclass(frozen=True)
class Identification:
    """Which regressors to use, and the directions in which theta is not determined."""

    names: Sequence[str]
    kept: Mask
    collinear: Array  # combinations of the intercept and the regressors that are zero
    absorbed: Array  # combinations of the regressors that the controls determine
    traced: Mask  # those of them that are a factor's dummies, which stay in the regression

    def for_all_regressors(self, fit: Estimates, notes: Notes) -> Estimates:
        """The fit to the kept regressors as one solution for them all, with what it leaves open."""
        if not self.traced.all():
            notes.warn(_message(self.names, self.absorbed[:, ~self.traced]))
        if self.traced.any():
            dummies = compress(self.names, np.count_nonzero(self.absorbed[:, self.traced], axis=1))
            notes.warn(
                f"Together {listing(dummies, 3)} can trace a curve in the controls, so neither "
                "they nor the curve can be estimated. The other coefficients are not affected."
            )
        notes.explained |= set(compress(self.names, np.count_nonzero(self.absorbed, axis=1)))
        fit = fit.transformed(np.eye(len(self.kept))[:, self.kept])
        directions = [self.collinear[1:], self.absorbed]
        null = np.hstack(directions if fit.null is None else [*directions, fit.null])
        return replace(fit, null=null if null.size else None)

    def linear_part(self, theta: Array, intercept: float) -> Estimates:
        """Coefficients for prediction. What the controls absorb is in the curve, and not lost."""
        k = 1 + len(theta)
        null = self.collinear if self.collinear.size else None
        return Estimates(np.append(intercept, theta), np.zeros((k, k)), null=null)


def identify(
    X: Array, scores: Array, D: Array, names: Sequence[str], unit: Array | Codes, effects: Mask
) -> Identification:
    """Set aside collinear and absorbed regressors, and refuse if no coefficient is left.

    ``effects`` marks the clusters' own dummies, if they have them.
    """
    with_intercept = np.column_stack([np.ones(len(D)), D])
    kept = independent_columns(with_intercept)[1:]
    redundant = (
        f"No coefficient is identified: each of {listing(names)} is constant, or a combination of "
        "the others (collinearity)."
    )
    if not kept.any():
        raise IdentificationError(redundant)
    collinear: Array = np.zeros((1 + len(names), 0))
    if not kept.all():
        collinear = orthogonalise(with_intercept).null

    independent = D[:, kept]
    combinations = absorbed_combinations(X, scores, independent, unit)
    absorbed = np.eye(len(names))[:, kept] @ combinations
    if np.all(absorbed.any(axis=1) | collinear[1:].any(axis=1)):
        raise IdentificationError(_message(names, absorbed) if absorbed.size else redundant)
    # Dummies trace a curve only roughly. If one were dropped, what it misses would confound.
    involved = combinations != 0
    is_dummy = np.isin(independent, (0, 1)).all(axis=0)
    only_dummies = ~involved[~is_dummy].any(axis=0)
    traced = only_dummies & ((involved.sum(axis=0) > 1) | involved[effects[kept]].any(axis=0))
    kept[kept] = ~_pivots(combinations[:, ~traced] * independent.std(axis=0)[:, None])
    return Identification(names, kept, collinear, absorbed, traced)


def _message(names: Sequence[str], absorbed: Array) -> str:
    involved = np.count_nonzero(absorbed, axis=1)
    return (
        f"The controls determine {listing(compress(names, involved))} (or a "
        "combination), which leaves no variation to identify a coefficient. Drop it, as g(X) holds "
        "its effect. If rows repeat the same people or places, say so with cluster=."
    )


def absorbed_combinations(X: Array, scores: Array, D: Array, unit: Array | Codes) -> Array:
    """Columns c such that Dc is a function of one control, or of all of them together.

    ``scores`` are the controls' normal scores, and ``unit`` tells people apart. The columns
    returned are independent, and there are none if every coefficient is identified.
    """
    d = X.shape[1]
    spread = D.std(axis=0)
    subsets = [[j] for j in range(d)] + ([list(range(d))] if d > 1 else [])
    found: Array = np.zeros((D.shape[1], 0))
    for subset in subsets:
        order = np.lexsort(X.T[::-1]) if len(subset) > 1 else np.argsort(X[:, subset[0]])
        stepwise = _stepwise(X[order][:, subset], D, order, unit[order])
        found = _extended(found, np.eye(D.shape[1])[:, stepwise])

        # A curve may be smooth in the control as given, or only in its logarithm and the like.
        inside = order[np.all(np.abs(scores[order][:, subset]) <= TAIL, axis=1)]
        chosen = inside[:: 1 + len(inside) // MOST_ROWS]
        for controls in (X, scores):
            found = _extended(found, _smooth(controls[chosen][:, subset], D[chosen] / spread))
    return found / spread[:, None]


def _pivots(combinations: Array) -> Mask:
    """One regressor for each combination, without which the rest are free of them all."""
    chosen = np.zeros(len(combinations), dtype=bool)
    count = combinations.shape[1]
    if count:
        _, order = linalg.qr(combinations.T, mode="r", pivoting=True)
        chosen[order[:count]] = True
    return chosen


def _stepwise(X: Array, D: Array, order: Codes, unit: Array | Codes) -> Mask:
    """Columns of D that are constant wherever the sorted X is tied, and follow a pattern.

    A column that repeats only because the same people do, or that is rarely anything but its
    median, is constant at ties by chance.
    """
    tied = np.all(X[1:] == X[:-1], axis=1)
    first_of_value = np.append(True, ~tied)
    many_units_tie = np.sum(tied & (unit[1:] != unit[:-1])) > first_of_value.sum()

    def follows_pattern(column: Array) -> bool:
        steps = np.diff(column)
        if steps[tied].any():
            return False
        rising = steps[steps != 0] > 0
        turns = np.sum(rising[1:] != rising[:-1]) + 1
        if many_units_tie or turns >= RARELY * len(column):
            return bool(many_units_tie)
        values = column[first_of_value]
        unusual = np.sum(values != np.median(values))
        return bool(turns < RARELY * unusual)

    return np.array([follows_pattern(column[order]) for column in D.T])


def _smooth(X: Array, D: Array) -> Array:
    """Combinations of the columns of D that a narrow local quadratic fits almost perfectly."""
    n, d = X.shape
    none = np.zeros((D.shape[1], 0))
    if n == 0 or np.any(np.ptp(X, axis=0) == 0):
        return none
    rows = BinnedRows(X, D)
    h = rows.spread * typical_bandwidth(n, d) * (NARROW if d == 1 else NARROW_IN_SEVERAL)
    fits = fits_at_rows(rows, h, 2, GAUSSIAN)
    judged = (fits.leverage < MAX_LEVERAGE) & ~np.isnan(fits.value[:, 0])
    df = np.sum(1 - fits.leverage[judged]) - D.shape[1] - SPARE_DF
    if df <= 0:
        return none

    centred = D[judged] - D[judged].mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    varies = variances > NO_VARIANCE * max(variances.max(), 1)
    standard = axes[:, varies] / np.sqrt(variances[varies])  # uncorrelated, with variance one
    left = (D - fits.value)[judged] @ standard
    squares, directions = np.linalg.eigh(left.T @ left)
    combinations = standard @ directions
    absorbed = squares < ABSORBED * df

    # Many dummies can trace any curve roughly, and then borrow a little of every other regressor.
    # One is really involved only if such combinations make up most of its coefficient's variance.
    parts = combinations**2 / np.maximum(squares, NO_VARIANCE * df)
    involved = parts[:, absorbed].sum(axis=1) > MOSTLY * parts.sum(axis=1)
    found = combinations[:, absorbed] * involved[:, None]
    return found if involved.any() else none


def _extended(found: Array, more: Array) -> Array:
    """Combinations that span both sets, each with as few regressors in it as can be."""
    if more.shape[1] == 0:
        return found
    both = np.hstack([found, more / np.linalg.norm(more, axis=0)])
    span, sizes, _ = np.linalg.svd(both, full_matrices=False)
    span = span[:, sizes > INVOLVED]
    # Give each combination a regressor of its own, and drop the traces of others.
    simple = span @ np.linalg.inv(span[_pivots(span)])
    return np.where(np.abs(simple) > INVOLVED, simple, 0)
