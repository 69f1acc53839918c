"""Robinson's first stages: what they smooth over, and how widely (Chapter 8).

By default they share one bandwidth, and smooth over the normal scores of the controls unless the
controls as given predict clearly better.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from companion.arrays import Array, Codes, Mask, constant_within, run_starts
from companion.errors import InputError, Notes, listing, require_choice
from companion.inputs.sample import Sample
from companion.smoothing.binned.local_fits import fits_at_rows
from companion.smoothing.binned.rows import BinnedRows, column_blocks, spreads
from companion.smoothing.binned.search import minimise
from companion.smoothing.kernel_regression import fitted_and_leverage
from companion.smoothing.kernels import Kernel
from companion.smoothing.regression_bandwidths import (
    RULES,
    choose_bandwidth,
    read_bandwidths,
    without_near_repeats,
)
from companion.smoothing.repeats import merge_repeats

SHARED_RULES = ("auto", "ranks")  # which give every stage the same bandwidth
RANKS = "ranks of"  # names the axis of controls in a table of bandwidths that apply to ranks
WIDEST = 1.0  # times n^(-1/(4+d)), which is the normal reference bandwidth for normal scores
PILOT = 1 / 3  # of that, or the dummies of a pilot fit would take up much of the curve
UNDERSMOOTHING = 0.75  # of the best bandwidth for prediction, which about halves a stage's bias

SUPPORTED = 0.5  # leverage, past which a row's neighbours are too few to judge a scale by
CLEAR_GAIN = 0.5  # over root n, in log CV: less leaves under about 0.2 standard errors of bias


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
    spread = spreads(X)
    # Bandwidths for ranks are shown as if the scores had the same spread as the controls.
    stretch = spread / spreads(scores)
    w = sample.weights
    rules = _rule_of_each_stage(rule, stages)
    curve_rule = rules[0]

    if not isinstance(rule, str):
        ranked = isinstance(rule, pd.DataFrame | pd.Series) and rule.axes[-1].name == RANKS
        H = np.array([read_bandwidths(each, controls, spread) for each in rules])
    elif require_choice("bandwidth", rule, (*SHARED_RULES, *RULES)) in SHARED_RULES:
        scales = [scores] if rule == "ranks" else [scores, X / stretch]
        best, h = choose_scale(scales, V, effects, sample, degree, kernel, progress)
        ranked = best == 0
        H = np.tile(h * stretch, (len(stages), 1))
        curve_rule = "cv"
    else:
        ranked = False
        H = np.empty((len(stages), len(controls)))
        for j, name in enumerate(stages):
            rows = BinnedRows(X, V[:, [j]], w)
            H[j] = choose_bandwidth(
                rule, rows, sample.cluster, degree, kernel, controls, name, sample.notes, progress
            ).h

    table = pd.DataFrame(H, list(stages), pd.Index(controls, name=RANKS if ranked else None))
    if ranked:
        return FirstStages(scores, H / stretch, table, ranked, "cv")
    return FirstStages(X, H, table, ranked, curve_rule)


def choose_scale(
    scales: Sequence[Array],
    V: Array,
    effects: Mask,
    sample: Sample,
    degree: int,
    kernel: Kernel,
    progress: bool | None,
) -> tuple[int, Array]:
    """Which of one or two scales of the controls to smooth over, and its bandwidth.

    The first is kept unless the second predicts clearly better. What a smoother leaves of g biases
    theta. Ranks turn a gap in the controls into a jump in g, as between the towns on a map, while
    on a skewed control's own scale g is often steep where the rows crowd.
    """
    w = sample.weights
    notes = [Notes() for _ in scales]
    H = [
        within_bandwidth(Z, V, w, degree, kernel, progress)
        if effects.any()
        else shared_bandwidth(Z, V, w, sample.cluster, degree, kernel, own_notes, progress)
        for Z, own_notes in zip(scales, notes, strict=True)
    ]
    best = 0
    if len(scales) > 1:
        first = leave_one_out(scales[0], V, w, H[0], degree, kernel)
        second = leave_one_out(scales[1], V, w, H[1], degree, kernel)
        best = int(is_clearly_smaller(second, first, sample.unit_weights))
    sample.notes.extend(notes[best])
    return best, H[best]


def leave_one_out(
    Z: Array, V: Array, w: Array | None, h: Array, degree: int, kernel: Kernel
) -> Array:
    """Each row's error in Y - D'theta, if g is smoothed over Z without it. NaN if unsupported."""
    residuals = []
    for columns in column_blocks(np.arange(V.shape[1]), len(V)):
        fitted, leverage = fitted_and_leverage(Z, V[:, columns], h, degree, kernel, w)
        residuals.append(V[:, columns] - fitted)
    tilde = np.hstack(residuals)
    theta, *_ = np.linalg.lstsq(tilde[:, 1:], tilde[:, 0])
    e = tilde[:, 0] - tilde[:, 1:] @ theta
    return e / np.where(leverage <= SUPPORTED, 1 - leverage, np.nan)


def is_clearly_smaller(errors: Array, rival: Array, w: Array) -> bool:
    """Whether the errors have a smaller mean square than their rivals, where both are known."""
    rows = ~np.isnan(errors + rival)
    margin = 1 + CLEAR_GAIN / np.sqrt(len(w))
    return bool(margin * (w[rows] @ errors[rows] ** 2) < w[rows] @ rival[rows] ** 2)


def _rule_of_each_stage(rule: Any, stages: Sequence[str]) -> list[Any]:
    if not isinstance(rule, pd.DataFrame):
        return [rule] * len(stages)
    if rule.index.has_duplicates or not set(stages) <= set(rule.index):
        raise InputError(f"A frame of bandwidths needs one row for each of {listing(stages)}.")
    return [rule.loc[stage] for stage in stages]


def shared_bandwidth(
    Z: Array,
    V: Array,
    w: Array | None,
    cluster: Codes | None,
    degree: int,
    kernel: Kernel,
    notes: Notes,
    progress: bool | None,
) -> Array:
    """One bandwidth a control for every first stage. V holds the outcome, then the regressors.

    Z holds the normal scores, or the controls shrunk to the same spread.
    It minimises the product of the stages' cross-validation criteria, and is then narrowed. With
    one smoother for all, a narrow window adds no bias to theta, whereas a wide one does. Each
    criterion is ``leave_one_out_cv`` of kernel_regression.py, which ``minimise`` takes on bins.
    """
    rows = BinnedRows(Z, V, w)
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
    Z: Array, V: Array, w: Array | None, degree: int, kernel: Kernel, progress: bool | None
) -> Array:
    """The same if each cluster has a dummy, so that theta rests on changes within the clusters.

    It is the bandwidth for g itself, in Y - D'theta from a pilot fit, leaving out single rows. The
    dummies' own stages, or leaving out clusters, would make it too wide to follow those changes.
    """
    rows = BinnedRows(Z, V, w)
    widest = _widest(rows)
    tilde = np.nan_to_num(V - fits_at_rows(rows, PILOT * widest, degree, kernel).value)
    theta, *_ = np.linalg.lstsq(tilde[:, 1:], tilde[:, :1])
    rest = V[:, :1] - V[:, 1:] @ theta
    found = minimise(BinnedRows(Z, rest, w), degree, kernel, progress)
    return np.minimum(UNDERSMOOTHING * found.h, widest)


def _widest(rows: BinnedRows) -> Array:
    return np.full(rows.d, WIDEST * rows.n ** (-1 / (4 + rows.d)))
