"""Two-stage least squares (Chapter 13).

Y is the outcome, D the endogenous regressors, W the controls and Z the instruments. The chapter
calls the controls X, which here is the whole design: W and D together. Its slopes pi_Y and pi_D,
with their covariance V, the first-stage F and the Anderson-Rubin test, are in reduced_form.py.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from companion.arrays import Array, Mask, Matrix, cluster_sums, dense
from companion.errors import IdentificationError, InputError, listing
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Test, chi2, wald
from companion.inference.rare_events import rare_events
from companion.inputs.formula import Side, parse, parse_side
from companion.inputs.sample import Sample, column_names, prepare
from companion.numerics.basis import RANK_TOLERANCE, Basis, orthogonalise
from companion.numerics.fixed_effects import FixedEffects
from companion.numerics.linear import gram, scale_rows, side_by_side
from companion.regression.iv_result import IVResult, label_iv
from companion.regression.many_instruments import stable_reduced_form
from companion.regression.margins import build_around
from companion.regression.ols import least_squares, least_squares_errors, uncounted_effects


def two_stage_least_squares(
    Y: Array, D: Array, W: Matrix, Z: Array, w: Array
) -> tuple[Array, Array, Array]:
    r"""Regress D on W and Z, and then Y on W and the fitted D, with weights w (Chapter 13).

    With one instrument, the coefficient on D is :math:`\hat\pi_Y/\hat\pi_D`: the reduced form
    over the first stage. Returns the coefficients on (W, D), the residuals and the fitted D.

    >>> Z = np.array([[0.0], [0.0], [1.0], [1.0]])
    >>> D = np.array([[0.0], [2.0], [2.0], [4.0]])  # Z raises it by 2
    >>> Y = np.array([0.0, 4.0, 7.0, 9.0])  # and this by 6
    >>> beta, _, _ = two_stage_least_squares(Y, D, np.ones((4, 1)), Z, np.ones(4))
    >>> print(beta[-1].round(6))
    3.0
    """
    exogenous = side_by_side([W, Z])
    first_stage, _, _ = least_squares(D, exogenous, w)
    D_hat = exogenous @ first_stage

    # A weak instrument leaves D_hat nearly collinear with W, so solve in uncorrelated columns.
    basis = orthogonalise(side_by_side([W, D_hat]))
    on_basis, _, _ = least_squares(Y, basis.Q, w)
    beta = basis.T @ on_basis  # T takes coefficients back to the original columns

    e = Y - side_by_side([W, D]) @ beta  # the model's residuals use D itself, not D_hat
    return beta, e, D_hat


def iv(
    formula: str,
    data: pd.DataFrame,
    *,
    instruments: str | Sequence[str],
    controls: str | Sequence[str] = (),
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
    absorb: str | Sequence[str] | None = None,
) -> IVResult:
    r"""Two-stage least squares, :math:`\hat\beta = (\hat X'\hat X)^{-1}\hat X'Y` (Chapter 13).

    :math:`\hat X` holds the controls, and each endogenous regressor's fitted values from a
    regression on the controls and instruments. Unless the instruments are very strong, the
    endogenous regressors' intervals and p-values are Anderson and Rubin's.

    Parameters
    ----------
    formula, data
        The outcome and the endogenous regressors, such as ``"y ~ d"``.
    instruments, controls
        Each a right-hand side, or a list of column names or terms. There must be at least as
        many instruments as endogenous regressors.
    cov, cluster, weights, absorb
        As in :func:`ols`. The jackknife does not refit the first stage. With spare instruments, a
        further term allows for the noise in the weight that the first stage gives to each.

    Examples
    --------
    >>> import companion as cp
    >>> workers = cp.load("mroz").query("inlf == 1")
    >>> parents = ["motheduc", "fatheduc"]
    >>> fit = cp.iv("lwage ~ educ", workers, instruments=parents, controls="exper + expersq")
    >>> print(fit.params["educ"].round(4), fit.overidentification_test)
    0.0614 chi2(1) = 0.44, p = 0.5055
    """
    # Read the data.
    absorbed = column_names("absorb", absorb)
    excluded = parse_side(instruments, "instruments", data)
    included = parse_side(controls, "controls", data)
    reserved = (weights, cluster, *absorbed, *excluded.variables, *included.variables)
    outcome, endogenous = parse(formula, data, reserved=reserved)
    _require_separate_roles(outcome, endogenous, excluded, included)
    sides = [outcome, endogenous, excluded, included]
    sample = prepare(data, sides, weights, cluster, cov, absorb=absorbed)

    # One design for both, so that factors and their interactions are coded as in ols.
    name, given_Y = sample.outcome(outcome)
    w = sample.unit_weights
    effects = FixedEffects(sample.absorbed_codes, w) if absorbed else None
    design, X, margins = build_around(effects, _joined(endogenous, included), sample.frame)
    is_endogenous = _columns_from(design.term_columns, endogenous, len(design.names))
    instrument_design, ZW, _ = build_around(effects, _joined(excluded, included), sample.frame)
    is_excluded = _columns_from(instrument_design.term_columns, excluded, ZW.shape[1])
    Y = given_Y
    D = dense(X[:, is_endogenous])
    W = X[:, ~is_endogenous]
    Z = given_Z = dense(ZW[:, is_excluded])

    # Take out any fixed effects, and partial the controls out of the instruments.
    if effects is not None:
        Y, D, W, Z = map(effects.residuals, [Y, D, W, Z])
    W_basis = orthogonalise(W)
    Z = _beyond_controls(Z, W_basis, w)
    names = np.array(design.names)[is_endogenous].tolist()
    _require_enough_instruments(names, Z.shape[1])

    # Estimate, and compute errors.
    beta, e, D_hat = two_stage_least_squares(Y, D, W_basis.Q, Z, w)
    second = orthogonalise(side_by_side([W_basis.Q, D_hat]))
    _require_relevance(names, second)
    fit = _second_stage(sample, given_Y, beta, e, second, effects)
    if sample.cov == "jackknife" and Z.shape[1] > D.shape[1]:
        fit = _with_noisy_weights(fit, sample, e, D - D_hat, Z, second)
    fit = fit.unscaled(W_basis)
    form = stable_reduced_form(sample, np.column_stack([Y, D]), W_basis.Q, Z, effects, given_Z)
    overidentification = _overidentification(sample, e, D_hat, Z, effects)

    # Label. The fit has the controls first, so its coefficients go back to the design's order.
    controls_first = np.argsort(is_endogenous, kind="stable")
    in_design_order = np.argsort(controls_first)
    return label_iv(
        f"Two-stage least squares for {name}",
        design,
        fit.select(in_design_order),
        sample,
        names,
        form,
        overidentification,
        given_Y,
        e,
        margins,
    )


def _second_stage(
    sample: Sample, Y: Array, beta: Array, e: Array, basis: Basis, effects: FixedEffects | None
) -> Estimates:
    """Least squares' errors for the regression on fitted values, with the model's residuals."""
    b = np.linalg.solve(basis.T, beta)
    bread = np.linalg.inv(gram(basis.Q, sample.unit_weights, basis.Q))
    fit = least_squares_errors(sample, basis.Q, bread, [b], [e], effects)
    if sample.cov == "jackknife":
        fit = replace(fit, events=rare_events(Y, e, basis.Q, bread, sample.unit_weights))
    return fit.transformed(basis.T, beta)


def _with_noisy_weights(
    fit: Estimates, sample: Sample, e: Array, v: Array, Z: Array, second: Basis
) -> Estimates:
    """Add the noise that comes from the first stage's errors v (Lee 2018).

    If the instruments have different effects, Z predicts a part e_hat of e, and the first stage
    decides which average of them is estimated. A row's score is then D_hat e + v e_hat. The
    ``fit`` has the variance of the first term, so this adds the second's and their covariances.
    """
    w = sample.unit_weights
    Q = second.Q
    _, unpredicted, _ = least_squares(e, Z, w)
    e_hat = e - unpredicted
    first_terms = cluster_sums(scale_rows(Q, w * e), sample.cluster)
    second_terms = cluster_sums(scale_rows(v, w * e_hat), sample.cluster)

    bread = np.linalg.inv(gram(Q, w, Q))
    bread_of_D = second.T[-v.shape[1] :] @ bread  # the second terms are in D's columns, not Q's
    covariance = bread @ gram(first_terms, None, second_terms) @ bread_of_D
    variance = bread_of_D.T @ gram(second_terms, None, second_terms) @ bread_of_D
    return replace(fit, covariance=fit.covariance + covariance + covariance.T + variance)


def _overidentification(
    sample: Sample, e: Array, D_hat: Array, Z: Array, effects: FixedEffects | None
) -> Test | None:
    """Are the residuals related to the combinations of Z that the first stage did not use?"""
    w = sample.unit_weights
    used = gram(D_hat, w, Z)
    unused = Z @ linalg.null_space(used / np.linalg.norm(used, axis=1, keepdims=True))
    if not 0 < unused.shape[1] < sample.units / 2:  # with fewer clusters, J tells only their number
        return None
    if sample.cov == "classical":  # Sargan's test
        V = gram(unused, w, unused) * (w @ e**2) / sample.n
    else:  # Hansen's J
        scores = cluster_sums(scale_rows(unused, w * e), sample.cluster)
        V = scores.T @ scores
    fitted = 0 if effects is None else effects.count - uncounted_effects(sample, effects) - 1
    test = wald((w * e) @ unused, V)
    return chi2(test.statistic * (1 - fitted / sample.n), test.df)  # effects shrink the residuals


def _beyond_controls(Z: Array, W: Basis, w: Array) -> Array:
    """Uncorrelated columns for what the instruments add to the controls."""
    _, left, _ = least_squares(Z, W.Q, w)
    size = np.linalg.norm(Z - Z.mean(axis=0), axis=0) + RANK_TOLERANCE * np.linalg.norm(Z, axis=0)
    adds_something = np.linalg.norm(left, axis=0) > RANK_TOLERANCE * size  # more than rounding
    return orthogonalise(left * adds_something).Q


def _joined(first: Side, controls: Side) -> Side:
    """The terms of both, with an intercept unless either leaves it out."""
    constant = [term for term in first.terms if str(term) == "1" and controls.has_intercept]
    return Side.of([*constant, *(t for t in (*first.terms, *controls.terms) if str(t) != "1")])


def _columns_from(term_columns: dict[str, range], side: Side, k: int) -> Mask:
    """Which of a design's k columns come from the terms of ``side``, its intercept aside."""
    chosen = [at for term in side.terms if str(term) != "1" for at in term_columns[str(term)]]
    return np.isin(np.arange(k), chosen)


def _require_separate_roles(
    outcome: Side, endogenous: Side, excluded: Side, included: Side
) -> None:
    if not endogenous.variables:
        raise InputError("The formula has no endogenous regressor. Write it as 'y ~ d'.")
    if not excluded.variables:
        raise InputError("instruments is empty. Without instruments, use cp.ols.")
    seen: set[object] = set()
    for side in (outcome, endogenous, excluded, included):
        terms = {term for term in side.terms if str(term) != "1"}
        if terms & seen:
            raise InputError(
                f"{listing(terms & seen)} has two roles. Give each term once: in the formula if "
                "it is endogenous, and otherwise among the instruments or the controls."
            )
        seen |= terms


def _require_enough_instruments(names: list[str], count: int) -> None:
    if count < len(names):
        raise IdentificationError(
            f"{listing(names)} need{'s' * (len(names) == 1)} at least {len(names)} of the "
            f"instruments to vary apart from the controls and each other, but {count} do. "
            "Add an instrument, or move an exogenous regressor to controls."
        )


def _require_relevance(names: list[str], second: Basis) -> None:
    if second.null.size:
        raise IdentificationError(
            f"The instruments do not move {listing(names)} apart from the controls and each "
            "other, so no estimate exists. Remove the controls that determine it."
        )
