"""Inference on a treatment effect after the lasso has chosen the controls (Chapter 11)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array, Mask, cluster_sums
from companion.errors import InputError, listing, require_choice
from companion.highdim.controls import (
    DETERMINED,
    FEWEST_ROWS,
    ROWS_PER_TESTED,
    Controls,
    candidates,
    require_outside,
    require_variation,
    root_mean_square,
    standardised,
    too_many_to_fit,
    unexplained,
)
from companion.highdim.lasso import MARGIN, plug_in_lasso
from companion.highdim.omitted import missed_controls, overlooked
from companion.highdim.overfitting import Overfitting, outnumber_clusters
from companion.highdim.whole import (
    Kept,
    always_kept,
    complete_terms,
    partial_out,
    selected_names,
    set_factors_aside,
)
from companion.inference.absorbed import is_nested
from companion.inference.estimates import Estimates
from companion.inputs.formula import parse, parse_side
from companion.inputs.sample import Sample, column_names, prepare
from companion.numerics.basis import RANK_TOLERANCE
from companion.regression.ols import regress
from companion.results.labels import label, terms_of
from companion.results.result import Result

METHODS = ("double-selection", "partialling-out")


def select_twice(
    Y: Array, D: Array, X: Array, lasso: Callable[[Array, Array], Array] = plug_in_lasso
) -> Mask:
    """The controls that predict the outcome, and those that predict each treatment (Chapter 11).

    The variables are centred, and in any units. The result has a row for the outcome, then one
    for each column of ``D``. Regressing ``Y`` on ``D`` and every control that is marked in some
    row gives the post-double-selection estimate.

    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> X = X - X.mean(axis=0)
    >>> select_twice(X[:, 0], X[:, [2]], X)
    array([[ True, False, False, False],
           [False, False,  True, False]])
    """
    for_outcome = lasso(X, Y) != 0
    for_treatments = [lasso(X, d) != 0 for d in D.T]
    return np.array([for_outcome, *for_treatments])


def double_selection(
    formula: str,
    data: pd.DataFrame,
    *,
    controls: str | Iterable[str],
    always: str | Iterable[str] = (),
    method: str = "double-selection",
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
    absorb: str | Sequence[str] | None = None,
) -> "DoubleSelectionResult":
    r"""Estimate :math:`\theta` in :math:`Y = \theta D + X'\beta + e`, with many controls.

    One :func:`lasso` selects the controls that predict :math:`Y`, another those that predict
    :math:`D`, and :math:`Y` is regressed on :math:`D` and both sets (Chapter 11). The standard
    errors are those of that regression, and allow for the leverage of every control in it.

    Parameters
    ----------
    formula, data
        The outcome and one or more treatments, such as ``"y ~ d"``.
    controls
        The candidates: a right-hand side such as ``"(a + b + c)**2"``, or a list of columns or
        terms. They may outnumber the rows. A factor is kept whole, and so is a product of
        factors that leaves half the rows free. Any other term with a factor in it, such as
        ``year:C(state)``, is kept whole if an F test finds it significant and the rows allow.
        Failing that, the lassos may still pick some of its columns.
    always
        Controls that are kept whatever the lasso says.
    method
        ``"double-selection"``, or ``"partialling-out"`` to regress the outcome's post-lasso
        residuals on the treatment's, where each equation also takes those of the other's controls
        that an F test asks for. The two have one limiting distribution, and the jackknife
        of the first serves for both.
    cov, cluster, weights, absorb
        As in :func:`ols`. Clusters and weights also enter the lasso's penalty. With the
        jackknife the penalty allows for fixed effects and for few clusters, and controls are
        also sought within and between clusters. And controls that matter only together, such as
        age and its square, are added: by an F test if there are two rows for each candidate, and
        otherwise in pairs or at a false discovery rate of a tenth, among up to 5,000. So the other
        kinds may select differently.

    Examples
    --------
    >>> import companion as cp
    >>> growth = cp.load("fls_growth")
    >>> others = growth.columns.drop(["growth", "GDP60"])
    >>> fit = cp.double_selection("growth ~ GDP60", growth, controls=others)
    >>> print(fit.params["GDP60"].round(4), len(fit.selected))
    -0.0133 12
    """
    # Read the data.
    require_choice("method", method, METHODS)
    offered = parse_side(controls, "controls", data)
    fixed = parse_side(always, "always", data)
    absorbed = column_names("absorb", absorb)
    reserved = (weights, cluster, *absorbed, *offered.variables, *fixed.variables)
    outcome, treatment = parse(formula, data, reserved=reserved)
    require_outside(offered, outcome, treatment)
    sides = [outcome, treatment, offered, fixed]
    sample = prepare(data, sides, weights, cluster, cov, copy=False, absorb=absorbed)
    name, Y = sample.outcome(outcome)
    design, D = sample.regressors(treatment)
    targets = (name, *design.names[1:])
    if len(targets) == 1:
        raise InputError("The formula has no treatment. Write it as 'y ~ d'.")

    # Select among the controls that are not kept whole.
    kept, others = set_factors_aside(sample, offered, always_kept(sample, fixed))
    pool = candidates(sample, others, may_be_empty=kept.count > 1)
    choice = _choose(sample, targets, np.column_stack([Y, D]), pool, kept)

    # Regress on the union of the selections.
    fit, k = _final_regression(sample, Y, D, pool.X[:, choice.union], kept)
    if method == "partialling-out":
        fit = _partialling_out(sample, choice.residuals(), fit, k)
    fit = _without(choice.determined, fit)

    # Label.
    aside = set(offered.terms) - set(others.terms) - set(fixed.terms)
    whole = sorted(map(str, aside)) + choice.entered
    details: dict[str, object] = {"Controls selected": f"{choice.union.sum():,} of {choice.free:,}"}
    if absorbed:
        details["Absorbed"] = sample.absorbed_levels
    if whole:
        sample.notes.append(
            f"Kept {listing(whole)} whole, since a factor's effects are not sparse."
        )
    if choice.missed.any():
        sample.notes.append(
            f"Added {listing(pool.named(choice.missed))}, since the controls that the lassos left "
            "out matter together."
        )
    if not (whole or choice.union.any()):
        sample.notes.append("The lasso selected no control, so this is OLS without the candidates.")
    return label(
        DoubleSelectionResult,
        f"{method.replace('-', ' ').capitalize()} for {name}",
        targets[1:],
        fit,
        sample,
        details=details,
        selected=selected_names(pool, choice.union, offered, whole),
        _terms=terms_of(design),
        _selections=tuple(zip(targets, map(pool.named, choice.by_target), strict=True)),
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DoubleSelectionResult(Result):
    """Treatment effects. ``selected`` names those of ``controls`` in the final regression.

    A term that was kept whole is named once, as in ``"C(state)"``.
    """

    selected: tuple[str, ...]
    _selections: tuple[tuple[str, tuple[str, ...]], ...]

    @property
    def selected_by(self) -> dict[str, tuple[str, ...]]:
        """The columns that the lasso chose for the outcome and for each treatment."""
        return dict(self._selections)


class _Choice(NamedTuple):
    by_target: Mask  # as from select_twice
    union: Mask  # which also has every column of the terms that entered whole
    entered: list[str]
    missed: Mask  # columns that matter only together
    free: int  # candidates of which the kept controls leave something
    determined: Mask  # treatments of which the controls leave nothing
    residuals: Callable[[], Array]  # of each target on its own selection


def _choose(sample: Sample, names: Sequence[str], T: Array, pool: Controls, kept: Kept) -> _Choice:
    """Run the lassos for the targets T, which are the outcome and then the treatments."""
    # Frisch-Waugh: take the kept controls out of everything.
    T, _, units = standardised(T)
    T_left = kept.residuals(T)
    X_left = kept.residuals(pool.X)
    T_scaled = T_left / np.where(T_left.any(axis=0), root_mean_square(T_left), 1)

    # A lasso would not notice that the candidates determine a target exactly, so check first.
    spent = sample.n if outnumber_clusters(pool.X, sample.cluster) else kept.count - 1
    share_left = unexplained(X_left, T_scaled, spent)
    _require_some_variation(names, share_left)

    # Steps 1 and 2 of the chapter's algorithm, and the union.
    by_target = _select(sample, T_left, X_left, pool, kept)
    if sample.cluster is not None and _worth_splitting(sample, kept):
        within = kept.adding([sample.cluster])
        by_target |= _select(sample, within.residuals(T), within.residuals(pool.X), pool, within)
        by_target |= _select_between(sample, T_left, X_left)
    picked = np.logical_or.reduce(by_target)

    # Add what a lasso is apt to miss: the rest of a term, and controls that matter only together.
    rows = sample.n - kept.count
    completed, entered = complete_terms(pool, T_left, X_left, picked, rows)
    missed = np.zeros_like(picked)
    if sample.cov == "jackknife":
        missed = overlooked(T_left, X_left, picked | completed, pool.X, rows, sample.cluster)
    completed = completed | missed

    # The same check again, since a selection can be fitted where all the candidates could not.
    own = by_target | completed
    if too_many_to_fit(X_left, spent):
        share_left = np.minimum(share_left, np.mean(_residuals(T_scaled, X_left, own) ** 2, axis=0))
    _require_some_variation(names, share_left)
    return _Choice(
        by_target=by_target,
        union=picked | completed,
        entered=entered,
        missed=missed,
        free=int(X_left.any(axis=0).sum()),
        determined=share_left[1:] < DETERMINED,
        residuals=partial(_checked_residuals, sample, T_left * units, X_left, own, rows),
    )


def _residuals(T: Array, X: Array, selections: Mask) -> Array:
    """What least squares on its own selection leaves of each target."""
    pairs = zip(T.T, selections, strict=True)
    return np.column_stack([partial_out(X[:, own], target)[0] for target, own in pairs])


def _checked_residuals(sample: Sample, T: Array, X: Array, selections: Mask, rows: int) -> Array:
    """The same, once each target has been given what it needs of the others' selections.

    Age may be chosen for one target and its square for another, though both need both.
    """
    union = np.logical_or.reduce(selections)
    checked = selections.copy()
    if sample.cov == "jackknife" and 0 < union.sum() * ROWS_PER_TESTED <= rows:
        tested = union & X.any(axis=0)
        for target, own in zip(T.T, checked, strict=True):
            missed = missed_controls(
                target[:, None], X[:, tested], own[tested], rows, sample.cluster
            )
            own[tested] |= missed
    return _residuals(T, X, checked)


def _select(sample: Sample, T: Array, X: Array, pool: Controls, kept: Kept) -> Mask:
    """:func:`select_twice` with the penalty that suits the sample. T and X are net of ``kept``."""
    selections = np.zeros((T.shape[1], X.shape[1]), dtype=bool)
    free = X.any(axis=0)
    if not free.any():
        return selections
    columns = slice(None) if free.all() else free  # a slice makes no copy

    # The loadings are standard errors, and only the jackknife corrects those in small samples.
    corrected = sample.cov == "jackknife"
    absorbed = kept.levels if corrected else 0
    # Fixed effects shrink each row's residual. Sums within clusters allow for that already.
    shrinkage = np.sqrt(sample.n / (sample.n - absorbed)) if sample.cluster is None else 1
    lasso = partial(
        plug_in_lasso,
        cluster=sample.cluster,
        c=MARGIN * shrinkage,
        leave_out=corrected,
        overfitting=Overfitting.of(pool.X[:, columns], sample.cluster, absorbed),
    )
    selections[:, columns] = select_twice(T[:, 0], T[:, 1:], X[:, columns], lasso)
    return selections


def _select_between(sample: Sample, T: Array, X: Array) -> Mask:
    """:func:`select_twice` on the clusters' means, which counts each cluster once."""
    w = sample.unit_weights[:, None]
    both = np.hstack([T, X]) * np.sqrt(w)  # they carry one root of the weights already
    means = cluster_sums(both, sample.cluster) / cluster_sums(w, sample.cluster)
    means = means - means.mean(axis=0)
    means = np.where(root_mean_square(means) > RANK_TOLERANCE, means, 0)
    T, X = np.hsplit(means, [T.shape[1]])

    selections = np.zeros((T.shape[1], X.shape[1]), dtype=bool)
    free = X.any(axis=0)
    if free.any() and sample.units >= FEWEST_ROWS:
        selections[:, free] = select_twice(T[:, 0], T[:, 1:], X[:, free])
    return selections


def _worth_splitting(sample: Sample, kept: Kept) -> bool:
    """Whether to select again, within the clusters and between them.

    The shocks to a few large clusters can hide a confounder from the lasso. Deviations from the
    clusters' means are free of those shocks, and the means give them no extra weight. Neither
    helps if the means are absorbed, or if most clusters are single rows.
    """
    already_within = any(is_nested(codes, sample.cluster) for codes in kept.factors)
    enough_rows = sample.n - kept.count >= 2 * sample.units - 1  # two a cluster, less the constant
    return sample.cov == "jackknife" and enough_rows and not already_within


def _require_some_variation(names: Sequence[str], left: Array) -> None:
    """Refuse if the controls determine the outcome, or every treatment."""
    if np.all(left[1:] < DETERMINED):
        require_variation(names, left)
    require_variation(names[:1], left[:1])


def _final_regression(
    sample: Sample, Y: Array, D: Array, selected: Array, kept: Kept
) -> tuple[Estimates, int]:
    """Step 3: regress Y on D and the union. Returns D's coefficients, and the k of n - k."""
    X = np.column_stack([kept.X, selected, D])
    fit = regress(sample, Y - Y.mean(), X, kept.effects).estimates
    rank = X.shape[1] - (0 if fit.null is None else fit.null.shape[1])
    k = rank + (0 if kept.effects is None else kept.effects.count)
    fit = fit.select(slice(-D.shape[1], None))
    if sample.cov != "robust":
        return fit, k

    # As in ols, Stata's correction counts every dummy of a formula, but not the absorbed effects
    # that are nested in the clusters. regress took all the factors to be absorbed.
    nested = [codes for codes in kept.factors if is_nested(codes, sample.cluster)]
    absorbed = [codes for codes in nested if any(codes is one for one in sample.absorbed_codes)]
    k_assumed = k - sum(int(codes.max()) for codes in nested)
    k = k - sum(int(codes.max()) for codes in absorbed)
    return fit.with_covariance(fit.V * (sample.n - k_assumed) / (sample.n - k)), k


def _partialling_out(sample: Sample, residuals: Array, double: Estimates, k: int) -> Estimates:
    """The slopes of the outcome's residuals on the treatments', which are weighted already."""
    y = residuals[:, 0]
    d = residuals[:, 1:]
    fit = regress(replace(sample, weights=None), y, d, partialled=k - d.shape[1]).estimates
    V = double.V if sample.cov == "jackknife" else fit.V
    return replace(double, theta=fit.theta).with_covariance(V)


def _without(determined: Mask, fit: Estimates) -> Estimates:
    """Mark treatments that the candidates determine, even if the lasso did not find how."""
    if not determined.any():
        return fit
    free_to_move = np.eye(len(determined))[:, determined]
    null = free_to_move if fit.null is None else np.hstack([fit.null, free_to_move])
    return replace(fit, null=null)
