"""Robinson's first stages: what they smooth over, how widely, and which rows to trim (Chapter 8).

By default they smooth over the normal scores of the controls, with one bandwidth for them all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from companion.arrays import Array, Codes, Mask, constant_within, run_starts
from companion.errors import IdentificationError, InputError, Notes, listing, require_choice
from companion.inputs.sample import Sample
from companion.smoothing.binned.local_fits import fits_at_rows
from companion.smoothing.binned.rows import BinnedRows, column_blocks, spreads
from companion.smoothing.binned.search import minimise
from companion.smoothing.kernels import GAUSSIAN, Kernel
from companion.smoothing.regression_bandwidths import (
    RULES,
    choose_bandwidth,
    read_bandwidths,
    without_near_repeats,
)
from companion.smoothing.repeats import merge_repeats

RANKS = "ranks of"  # names the axis of controls in a table of bandwidths that apply to ranks
WIDEST = 1.0  # times n^(-1/(4+d)), which is the normal reference bandwidth for normal scores
PILOT = 1 / 3  # of that, or the dummies of a pilot fit would take up much of the curve
UNDERSMOOTHING = 0.75  # of the best bandwidth for prediction, which about halves a stage's bias

ISOLATED = 0.9999  # a row with this leverage has no neighbours, and its residuals say nothing
MOST_ISOLATED = 0.5  # of the rows: with more, the rest no longer stand for the sample
TAIL = special.ndtri(0.9)  # only the outer tenth of a control's ranks can be trimmed
WALK = 0.23  # smoothing a random walk leaves this much of the variance that it gains in a bandwidth
SLOPE_BINS = 0.7  # to a bandwidth, which is enough to tell how steep a stage is
BIAS_ALLOWED = 0.25  # standard errors, from the tails that are kept


def normal_scores(X: Array) -> Array:
    r""":math:`Z_i = \Phi^{-1}((r_i - 1/2)/n)`, where :math:`r_i` is the rank (Chapter 8).

    Each column is ranked on its own, and tied values share their mean rank.

    >>> normal_scores(np.array([[1.0], [1000], [10]])).ravel().round(2)
    array([-0.97,  0.97,  0.  ])
    """
    n = len(X)
    scores = np.empty_like(X)
    for j, x in enumerate(X.T):
        order = np.argsort(x)
        starts = run_starts([x[order]])
        ties = np.diff(starts, append=n)
        # A run of ties holds the ranks start + 1 to start + ties, so r - 1/2 = start + ties / 2.
        scores[order, j] = special.ndtri((starts + ties / 2) / n).repeat(ties)
    return scores


def cluster_effects(D: Array, cluster: Codes | None) -> Mask:
    """The columns that give each cluster a level of its own, as states' dummies do, if any do."""
    none = np.zeros(D.shape[1], dtype=bool)
    if cluster is None:
        return none
    constant, values = constant_within(D, cluster)
    return constant if constant.sum() >= len(values) - 1 else none


class FirstStages(NamedTuple):
    """The kernel regressions of the outcome and of each regressor."""

    X: Array  # the controls, or their normal scores
    H: Array  # bandwidths in the units of X, one row a stage
    table: pd.DataFrame  # the same in the controls' units, labelled so as to be passed back
    ranked: bool
    curve_rule: Any  # the bandwidth for the curve g, which is always in the controls' units


def choose_first_stages(
    rule: Any,
    sample: Sample,
    X: Array,
    scores: Array,
    V: Array,
    effects: Mask,
    controls: Sequence[str],
    stages: Sequence[str],
    degree: int,
    kernel: Kernel,
    progress: bool | None,
) -> FirstStages:
    """Bandwidths for the columns of V, which are the outcome and then the regressors.

    ``effects`` marks any :func:`cluster_effects` among them.
    """
    if isinstance(rule, str):
        ranked = require_choice("bandwidth", rule, ("ranks", *RULES)) == "ranks"
    else:
        ranked = isinstance(rule, pd.DataFrame | pd.Series) and rule.axes[-1].name == RANKS
    spread = spreads(X)
    # Bandwidths for ranks are shown as if the scores had the same spread as the controls.
    unit = spread / spreads(scores) if ranked else np.ones(len(controls))
    w = sample.weights

    rules = _rule_of_each_stage(rule, stages)
    if not isinstance(rule, str):
        H = np.array([read_bandwidths(each, controls, spread) for each in rules]) / unit
    elif ranked and effects.any():
        h = within_bandwidth(scores, V, w, degree, kernel, progress)
        H = np.tile(h, (len(stages), 1))
    elif ranked:
        h = shared_bandwidth(scores, V, w, sample.cluster, degree, kernel, sample.notes, progress)
        H = np.tile(h, (len(stages), 1))
    else:
        H = np.empty((len(stages), len(controls)))
        for j, name in enumerate(stages):
            rows = BinnedRows(X, V[:, [j]], w)
            H[j] = choose_bandwidth(
                rule, rows, sample.cluster, degree, kernel, controls, name, sample.notes, progress
            ).h

    columns = pd.Index(controls, name=RANKS if ranked else None)
    table = pd.DataFrame(H * unit, list(stages), columns)
    return FirstStages(scores if ranked else X, H, table, ranked, "cv" if ranked else rules[0])


def _rule_of_each_stage(rule: Any, stages: Sequence[str]) -> list[Any]:
    if not isinstance(rule, pd.DataFrame):
        return [rule] * len(stages)
    if rule.index.has_duplicates or not set(stages) <= set(rule.index):
        raise InputError(f"A frame of bandwidths needs one row for each of {listing(stages)}.")
    return [rule.loc[stage] for stage in stages]


def shared_bandwidth(
    scores: Array,
    V: Array,
    w: Array | None,
    cluster: Codes | None,
    degree: int,
    kernel: Kernel,
    notes: Notes,
    progress: bool | None,
) -> Array:
    """One bandwidth a control for every first stage. V holds the outcome, then the regressors.

    It minimises the product of the stages' cross-validation criteria, and is then narrowed. With
    one smoother for all, a narrow window adds no bias to theta, whereas a wide one does. Each
    criterion is ``leave_one_out_cv`` of kernel_regression.py, which ``minimise`` takes on bins.
    """
    rows = BinnedRows(scores, V, w)
    n, k = V.shape
    distinct = len(rows.distinct.w)
    varies_within_ties = rows.distinct.ss[1:].any(axis=1)  # for each regressor
    if cluster is None and distinct < n and not varies_within_ties.all():
        # A regressor is the same in tied rows, so the mean at each value would reproduce it.
        if 2 * distinct <= n:
            notes.append(
                "Rows with the same controls also share a regressor. If they repeat the same "
                "people or places, say so with cluster=."
            )
        found = minimise(merge_repeats(rows), degree, kernel, progress)
    else:
        found = minimise(rows.grouped(cluster), degree, kernel, progress)
        if cluster is None:
            found, _ = without_near_repeats(rows, found, degree, kernel, notes, progress)

    # If only one stage curves, pooling it with the others has multiplied h^(4+d) by k.
    return np.minimum(found.h * k ** (-1 / (4 + rows.d)), _widest(rows))


def within_bandwidth(
    scores: Array, V: Array, w: Array | None, degree: int, kernel: Kernel, progress: bool | None
) -> Array:
    """The same if each cluster has a dummy, so that theta rests on changes within the clusters.

    It is the bandwidth for g itself, in Y - D'theta from a pilot fit, leaving out single rows. The
    dummies' own stages, or leaving out clusters, would make it too wide to follow those changes.
    """
    rows = BinnedRows(scores, V, w)
    widest = _widest(rows)
    tilde = np.nan_to_num(V - fits_at_rows(rows, PILOT * widest, degree, kernel).value)
    theta, *_ = np.linalg.lstsq(tilde[:, 1:], tilde[:, :1])
    rest = V[:, :1] - V[:, 1:] @ theta
    found = minimise(BinnedRows(scores, rest, w), degree, kernel, progress)
    return np.minimum(UNDERSMOOTHING * found.h, widest)


def _widest(rows: BinnedRows) -> Array:
    return np.full(rows.d, WIDEST * rows.n ** (-1 / (4 + rows.d)))


def untrimmed_rows(
    sample: Sample,
    stages: FirstStages,
    V: Array,
    effects: Mask,
    tilde: Array,
    leverage: Array,
    kernel: Kernel,
) -> Mask:
    """The rows for the last step: all but the isolated ones, and any in a tail too steep."""
    isolated = leverage.max(axis=1) >= ISOLATED
    if isolated.mean() > MOST_ISOLATED:
        raise IdentificationError(
            f"Only {np.sum(~isolated):,} rows have neighbours. Widen the bandwidth."
        )
    if isolated.any():
        sample.notes.append(f"Trimmed {isolated.sum():,} rows with no neighbour in the controls.")
    if not stages.ranked:
        return ~isolated

    if effects.any():  # a jump from one cluster to the next does no harm, since they take it out
        levels, *_ = np.linalg.lstsq(tilde[:, effects], tilde[:, ~effects])
        V = V[:, ~effects] - V[:, effects] @ levels
        tilde = tilde[:, ~effects] - tilde[:, effects] @ levels
    h = stages.H.min(axis=0)
    steep = steep_tails(stages.X, V, tilde, sample.weights, h, kernel) & ~isolated
    if steep.any():
        sample.notes.append(
            f"Trimmed {steep.sum():,} rows in the tails of the controls, where a first stage "
            "changes too fast from one row to the next."
        )
    return ~(isolated | steep)


def steep_tails(
    scores: Array, V: Array, residuals: Array, w: Array | None, h: Array, kernel: Kernel
) -> Mask:
    """Rows in the tails where a first stage is too steep for ranks to follow.

    Ranks forget the gaps between values. Where a stage rises a great deal from one rank to the
    next, as it does among the largest firms, those uneven gaps make it a random walk in the rank.
    No smoother follows that, and what is left in each residual would bias theta. For a stage of
    slope s, what is left has variance WALK s^2 gap h, where gap = 1 / (n phi(Z)) (Chapter 8).
    """
    n = len(scores)
    in_tail = np.abs(scores) > TAIL
    tail_rows = np.flatnonzero(in_tail.any(axis=1))
    density = GAUSSIAN(scores[tail_rows])
    gap = in_tail[tail_rows] / (n * density * _ties(scores[tail_rows]))  # to the next rank's score

    steep = np.zeros(n, dtype=bool)
    for columns in column_blocks(np.arange(V.shape[1]), n):
        rows = BinnedRows(scores, V[:, columns], w)
        slopes = np.nan_to_num(fits_at_rows(rows, h, 1, kernel, SLOPE_BINS).slopes[tail_rows])
        walk_variance = WALK * np.einsum("ijk,ij,j->ki", slopes**2, gap, h)
        for variance, e in zip(walk_variance, residuals.T[columns], strict=True):
            steep[_worst(tail_rows, variance, e)] = True
    return steep


def _worst(rows: Codes, variance: Array, e: Array) -> Codes:
    """The fewest rows without which the walk's variance adds up to an allowed bias."""
    n = len(e)
    worst_first = np.argsort(-variance, kind="stable")
    walk_left = np.cumsum(variance[worst_first][::-1])[::-1]
    squares = e[rows[worst_first]] ** 2
    noise_left = (e @ e - np.cumsum(squares) + squares) / n
    too_much = walk_left > BIAS_ALLOWED * np.sqrt(n) * noise_left
    return rows[worst_first[np.logical_and.accumulate(too_much)]]


def _ties(X: Array) -> Array:
    """For each entry, how many in its column have the same value."""
    counts = np.empty_like(X)
    for j, x in enumerate(X.T):
        _, position, count = np.unique(x, return_inverse=True, return_counts=True)
        counts[:, j] = count[position]
    return counts
