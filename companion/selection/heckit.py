"""Heckman's selection model from formulas, by two steps or by maximum likelihood."""

import numpy as np
import pandas as pd

from companion.arrays import Array, Mask, cluster_sums
from companion.errors import InputError, require_choice
from companion.inference.covariance import robust
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import chi2
from companion.inference.incidental import few_for_probit, warn_if_crowded
from companion.inputs.design import build
from companion.inputs.sample import Sample
from companion.numerics import normal
from companion.numerics.linear import gram, side_by_side
from companion.regression.probit import ProbitFit, fit_unseparated
from companion.results.certainty import Certainty
from companion.selection.data import SelectionData
from companion.selection.exclusion import excluded_effects, warn_if_weak, zero_test
from companion.selection.labels import Fit, Selection, label_heckit
from companion.selection.likelihood import Likelihood
from companion.selection.outcome import Outcome, parse_both, read_outcome, read_selection
from companion.selection.results import HeckitResult
from companion.selection.search import Peak, best_given_rho, find_peaks, points_at
from companion.selection.two_step import (
    heckman_covariance,
    mills_rsquared,
    second_step,
    stacked_equations,
)

LAST = slice(-1, None)  # the parameter that is zero without selection: sigma_21, or atanh(rho)


def heckit(
    outcome_formula: str,
    selection_formula: str,
    data: pd.DataFrame,
    *,
    method: str | None = None,
    rho: float | None = None,
    cov: str | None = None,
    cluster: str | None = None,
    weights: str | None = None,
) -> HeckitResult:
    r"""Regression on an outcome that is seen only where :math:`Z'\gamma + u > 0` (Chapter 4).

    .. math:: E[Y \mid X, Z, S = 1] = X'\beta + \sigma_{21}\,\lambda(Z'\gamma)

    A regressor that predicts selection perfectly for some rows gets no estimate in that
    equation, and the rows are set aside and counted. Those that are selected still count in the
    outcome equation, where they need no correction. Predictions and averages include them all,
    except that a row which is never selected has no selected mean.

    Parameters
    ----------
    outcome_formula
        Unselected rows may hold anything as the outcome, and blanks as its regressors. A
        selected row with a blank regressor counts in the selection equation alone. One with
        a blank outcome is refused, and so is an outcome that takes only two values.
    selection_formula
        As in :func:`probit`. It should hold a variable that the outcome formula does not. With
        nothing on its left, as in ``"~ x + z"``, a row is selected if its outcome is not missing.
    method
        ``"two-step"``, the default, is a probit and then least squares with the Mills ratio. If
        its rho leaves [-1, 1], classical errors take rho as 1 or -1 and sigma as
        :math:`|\sigma_{21}|`.
        ``"ml"`` searches over rho for the likelihood's highest peak, and reports any others.
        If that has :math:`|\rho| > 0.9999`, standard errors are withheld.
    rho
        An assumed correlation of the errors. The likelihood is maximised over the other
        parameters, and no excluded variable is needed. See also ``plot_rho``.
    data, cov, cluster, weights
        As in :func:`tobit`. Every kind of standard error allows for the estimated first step.

    Examples
    --------
    >>> import companion as cp
    >>> works = "inlf ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"
    >>> fit = cp.heckit("lwage ~ educ + exper + expersq", works, cp.load("mroz"))
    >>> print(fit.params["educ"].round(4), fit.selection_test)
    0.1091 chi2(1) = 0.06, p = 0.8092
    """
    # Read the selection equation.
    method = _checked_method(method, rho)
    formulas = parse_both(outcome_formula, selection_formula, data, weights, cluster)
    everyone, selected_name, S = read_selection(data, formulas, weights, cluster, cov)
    design, Z = build(formulas.selectors, everyone.frame, sparse=True)

    # Step one, which sets aside any rows that it predicts perfectly.
    first = fit_unseparated(everyone, S, Z, design)
    certainty = Certainty.of(everyone, first.sample, Z, 2 * S - 1, first.basis.null)
    bias = "the selection equation is biased, and with it the correction"
    advice = "The intervals do not allow for that."
    warn_if_crowded(first.sample, first.basis.rank, bias, advice, few_for_probit(first.S))
    selection = Selection(selected_name, everyone, design, first, certainty)

    # Read the outcome equation.
    outcome = read_outcome(data, formulas, everyone, selected_name, S)
    sample, arrays = _model_rows(everyone, S, first, outcome)

    # Step two, or the likelihood. The two steps always show what a free rho rests on.
    excludes = not set(formulas.selectors.variables) <= set(formulas.regressors.variables)
    if rho is not None:
        fit = _at_fixed_rho(arrays, first.gamma, sample, rho, excludes)
    elif method == "two-step":
        fit = _two_steps(arrays, first, sample, excludes)
        _warn_if_impossible(fit.rho, sample)
    else:
        two_steps = _two_steps(arrays, first, sample, excludes)
        fit = _maximum_likelihood(arrays, first.gamma, sample, two_steps)
    return label_heckit(fit, sample, selection, outcome, arrays)


def _two_steps(arrays: SelectionData, first: ProbitFit, sample: Sample, excludes: bool) -> Fit:
    """The second step, the errors of both, and the strength of the excluded variables."""
    c = arrays.index(first.gamma)[arrays.seen]
    second = second_step(arrays.y, arrays.X, c, arrays.w_seen)
    theta = np.concatenate([first.gamma, second.b])

    # The probit's own weights averaged one in its own rows, which are those not certain.
    V_gamma = np.linalg.inv(-first.hessian) / arrays.w[~arrays.certain].mean()
    if sample.cov == "classical":
        V = heckman_covariance(arrays, V_gamma, second)
        estimates = Estimates(theta, V / sample.mean_weight)
    else:
        H_inverse, equations = stacked_equations(arrays, first.gamma, V_gamma, second)
        estimates = robust(sample, theta, H_inverse, equations)

    excluded = excluded_effects(arrays, estimates) if excludes else None
    warn_if_weak(excluded, second.mills_rsquared, sample.notes)
    return Fit(
        estimates,
        second.sigma,
        second.rho,
        llf=None,
        selection_test=zero_test(estimates.select(LAST)),
        excluded=excluded,
        mills_rsquared=second.mills_rsquared,
    )


def _maximum_likelihood(arrays: SelectionData, gamma: Array, sample: Sample, two_steps: Fit) -> Fit:
    """The estimates at the highest peak. The diagnostics remain those of the two steps."""
    likelihood = Likelihood(arrays)
    origin = best_given_rho(likelihood, likelihood.best_without_selection(gamma))
    peaks = find_peaks(likelihood, origin)
    _warn_of_peaks(peaks, sample)
    best = peaks[0]

    bread = None if best.hessian is None else np.linalg.inv(-best.hessian)
    estimates = likelihood.estimates(sample, best.theta, bread)
    llf = best.llf * sample.mean_weight  # the likelihood's own weights average one
    if sample.cov == "classical":
        ratio = 2 * (best.llf - origin.llf) * sample.mean_weight
        test = chi2(max(ratio, 0), 1)
    else:  # the likelihood ratio is chi-squared only for independent, unweighted rows
        test = zero_test(estimates.select(LAST))

    natural = likelihood.in_natural_units(estimates)
    sigma, rho = natural.theta[-2:]
    return two_steps._replace(estimates=natural, sigma=sigma, rho=rho, llf=llf, selection_test=test)


def _at_fixed_rho(
    arrays: SelectionData, gamma: Array, sample: Sample, rho: float, excludes: bool
) -> Fit:
    """The likelihood's maximum over everything but rho."""
    likelihood = Likelihood(arrays)
    _, (point,) = points_at(likelihood, gamma, rho)
    estimates = likelihood.estimates_given_rho(sample, point.theta)
    sample.notes.append(f"rho is fixed at {rho:g}, and the standard errors take that as known.")
    mills = normal.mills(arrays.index(gamma)[arrays.seen])
    W = side_by_side([arrays.X, mills[:, None]])
    return Fit(
        estimates,
        sigma=estimates.theta[-2],
        rho=rho,
        llf=point.llf * sample.mean_weight,
        selection_test=None,
        excluded=excluded_effects(arrays, estimates) if excludes else None,
        mills_rsquared=mills_rsquared(mills, gram(W, arrays.w_seen, W), arrays.w_seen),
    )


def _checked_method(method: str | None, rho: float | None) -> str:
    if method is None:
        method = "two-step" if rho is None else "ml"
    require_choice("method", method, ("two-step", "ml"))
    if rho is not None and np.ndim(rho) > 0:
        raise InputError("rho must be one number. For several, use the result's across_rho.")
    if rho is not None and method == "two-step":
        raise InputError("A fixed rho is fitted by maximum likelihood. Drop method, or drop rho.")
    return method


def _model_rows(
    everyone: Sample, S: Mask, first: ProbitFit, outcome: Outcome
) -> tuple[Sample, SelectionData]:
    """The probit's rows, and the selected ones that it set aside, whose selection is certain."""
    in_probit = first.sample.used[everyone.used]
    kept = in_probit | S
    certain = ~in_probit[kept]
    sample = first.sample
    Z = first.basis.Q
    if certain.any():
        sample = everyone.subset(kept)
        sample.notes.append(
            f"The {certain.sum():,} selected rows among those set aside from the selection "
            "equation stay in the outcome equation, with a Mills ratio of zero."
        )
        # Each of the probit's rows goes to its place among those kept, and the others stay zero.
        Z = cluster_sums(Z, np.flatnonzero(~certain), len(certain))
    seen = np.flatnonzero(outcome.seen[kept])
    w = sample.unit_weights
    return sample, SelectionData(S[kept], Z, w, certain, seen, outcome.y, outcome.basis.Q)


def _warn_if_impossible(rho: float, sample: Sample) -> None:
    if abs(rho) > 1:
        sample.notes.warn(
            f"The two steps imply rho = {rho:.3f}, which no correlation can be. Classical "
            f"standard errors truncate it to {np.sign(rho):.0f} and take sigma = |mills|. "
            "Selection is very strong, weakly identified or not normal: compare method='ml'."
        )


def _warn_of_peaks(peaks: list[Peak], sample: Sample) -> None:
    best = peaks[0]
    scale = sample.mean_weight
    if len(peaks) > 1:
        found = "; ".join(f"{peak.llf * scale:.4f} at rho = {peak.rho:.3f}" for peak in peaks)
        sample.notes.warn(
            f"The log-likelihood has {len(peaks)} peaks: {found}. The highest is reported. "
            "Several peaks cast doubt on normality: see rho_profile(), compare the two-step "
            "estimate, and consider transforming the outcome."
        )
    if best.hessian is None:
        sample.notes.warn(
            f"The likelihood is highest at the boundary rho = {np.sign(best.rho):.0f}, where Wald "
            "inference fails, so standard errors are withheld. Use method='two-step'."
        )
