"""Heckman's selection model from formulas: the rows each equation uses, and both estimators."""

import numpy as np
import pandas as pd
from scipy import special

from companion.core.arrays import Array, Codes, Mask, pick
from companion.core.columns import read
from companion.core.design import Design, build, outcome_of
from companion.core.errors import IdentificationError, InputError, Notes, listing, require_choice
from companion.core.formula import Side, parse, plain
from companion.core.frame import Frame
from companion.core.indices import Indices
from companion.core.likelihood import ml_covariance, unit_weights
from companion.core.linear import whiten
from companion.core.lone import blind_spot, withhold
from companion.core.results import Test, wald
from companion.core.sample import Sample, prepare
from companion.core.tables import pvalue
from companion.selection import probit
from companion.selection.likelihood import Likelihood
from companion.selection.results import ErrorParameters, HeckitResult
from companion.selection.search import Profile
from companion.selection.two_step import Equations, SecondStep

WEAK = 0.001  # with one excluded variable, this p-value is an F statistic of about 10
CONSTANT = build(plain(), Frame({}, pd.RangeIndex(1)))[0]  # the design of sigma_21

# (gamma, beta, sigma_21, sigma, rho), its covariance, the log-likelihood and the test of rho = 0.
Estimates = tuple[Array, Array, float | None, Test]


def heckit(
    outcome_formula: str,
    selection_formula: str,
    data: pd.DataFrame,
    *,
    method: str = "two-step",
    cov: str | None = None,
    cluster: str | None = None,
    weights: str | None = None,
) -> HeckitResult:
    r"""Regression on an outcome that is seen only where :math:`Z'\gamma + u > 0` (Chapter 4).

    .. math:: E[Y \mid X, Z, S = 1] = X'\beta + \sigma_{21}\,\lambda(Z'\gamma)

    Parameters
    ----------
    outcome_formula
        Unselected rows may hold anything as the outcome, and blanks as its regressors. A
        selected row with a blank regressor counts in the selection equation alone. One with
        a blank outcome is refused.
    selection_formula
        As in :func:`probit`. It should hold a variable that the outcome formula does not.
    method
        ``"two-step"`` is a probit, then least squares with the Mills ratio. If its rho leaves
        [-1, 1], classical errors take rho as 1 or -1 and sigma as :math:`|\sigma_{21}|`.
        ``"ml"`` searches over rho for the likelihood's highest peak, and reports any others.
        If that has :math:`|\rho| > 0.9999`, standard errors are withheld.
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
    two_step = require_choice("method", method, ("two-step", "ml")) == "two-step"
    # A dot in either formula must not stand for the other's outcome.
    left = parse(outcome_formula, data)[0].variables + parse(selection_formula, data)[0].variables
    outcome, regressors = parse(outcome_formula, data, reserved=(weights, cluster, *left))
    chosen, selectors = parse(selection_formula, data, reserved=(weights, cluster, *left))
    sample = prepare(data, [chosen, selectors], weights, cluster, cov, "classical")
    indicator, S = probit.indicator(sample, chosen)
    frame, known = _with_regressors(sample, S, data, regressors)
    seen, seen_in_frame = np.flatnonzero(S & known), np.flatnonzero(S[known])
    name, y = _outcome(data, np.flatnonzero(sample.used)[seen], outcome, indicator)
    design, X, T = _outcome_design(regressors, frame, seen_in_frame)
    first = probit.Probit(sample, indicator, S, selectors)

    level = y.mean() if design.has_intercept else 0.0  # a huge mean would cost digits
    arrays = Equations(first.Z, first.w, first.gamma, seen, y - level, X)
    second, p, k = SecondStep(arrays), len(first.T), len(T)
    if second.sigma <= 1e-12 * np.abs(y).max():
        raise IdentificationError(f"The regressors fit {name!r} exactly, so sigma is zero.")
    V = second.covariance(first.hessian, sample.cov != "classical", sample.cluster)
    V /= first.mean_weight if sample.cov == "classical" else 1
    excluded = not set(selectors.variables) <= set(regressors.variables)
    relevance = second.exclusion_test(V[:p, :p]) if excluded else None
    _judge_exclusion(relevance, rsquared := second.mills_rsquared, sample.notes)
    if two_step:
        theta, V, llf, test = _two_step(second, V, sample.notes)
    else:
        del second  # its arrays are as large as the data
        theta, V, llf, test = _maximum_likelihood(Likelihood(arrays), sample)

    for M, at in ((first.T, slice(p)), (T, slice(p, p + k))):  # back to the data's units
        theta[at], V[at] = M @ theta[at], M @ V[at]
        V[:, at] = V[:, at] @ M.T
    theta[p] += level
    whole, blind, sigma = V[:-2, :-2], None, theta[-2]
    if sample.cov != "classical":
        blind = np.zeros_like(V)
        blind[:p, :p] = blind_spot(first.Z, first.T, sample.cluster)
        blind[p:-3, p:-3] = blind_spot(X, sigma * T, pick(sample.cluster, seen))
        names = [*(f"selection: {z}" for z in first.design.names), *design.names, "", "", ""]
        V, blind = withhold(V, names, blind.diagonal(), sample.notes), blind[:-2, :-2]
    designs, w = (first.design, design, CONSTANT), pick(sample.weights, known)
    selection = first.result(theta[:p], V[:p, :p], first.llf if two_step else None)
    errors = sample.result(ErrorParameters, "Errors", ("sigma", "rho"), theta[-2:], V[-2:, -2:])
    shown = slice(p, p + k + two_step)
    return sample.result(
        HeckitResult,
        f"Heckit for {name}, by {'two steps' if two_step else 'maximum likelihood'}",
        design.names + ("mills",) * two_step,
        theta[shown],
        V[shown, shown],
        llf=llf,
        equations={"selection: ": selection, "": errors},
        details={"Selected": len(seen), "p-value for rho = 0": pvalue(test.pvalue)},
        indices=Indices(designs, theta[:-2], whole, frame, w, (1.0, sigma, sigma), blind),
        selection=selection,
        errors=errors,
        selection_test=test,
        exclusion_test=relevance,
        mills_rsquared=rsquared,
        seen=seen_in_frame,
        arrays=arrays,
    )


def _two_step(second: SecondStep, V: Array, notes: Notes) -> Estimates:
    if abs(second.rho) > 1:
        notes.warn(
            f"The two steps imply rho = {second.rho:.3f}, which no correlation can be. Classical "
            f"standard errors truncate it to {np.sign(second.rho):.0f} and take sigma = |mills|. "
            "Selection is very strong, weakly identified or not normal: compare method='ml'."
        )
    padded = np.full((len(V) + 2, len(V) + 2), np.nan)
    padded[:-2, :-2] = V
    theta = np.concatenate([second.data.gamma, second.b, [second.sigma, second.rho]])
    return theta, padded, None, wald(second.b[-1:], V[-1:, -1:])


def _maximum_likelihood(likelihood: Likelihood, sample: Sample) -> Estimates:
    peaks = (profile := Profile(likelihood)).peaks()
    (theta, llf, hessian), mean_weight = peaks[0], unit_weights(sample)[1]
    if len(peaks) > 1:
        found = (f"{v * mean_weight:.4f} at rho = {np.tanh(t[-1]):.3f}" for t, v, _ in peaks)
        sample.notes.warn(
            f"The log-likelihood has {len(peaks)} peaks: {'; '.join(found)}. The highest is "
            "reported. Several peaks cast doubt on normality: see rho_profile(), compare the "
            "two-step estimate, and consider transforming the outcome."
        )
    if hessian is None:
        V = np.full((len(theta), len(theta)), np.nan)
        sample.notes.warn(
            f"The likelihood is highest at the boundary rho = {np.sign(theta[-1]):.0f}, where Wald "
            "inference fails, so standard errors are withheld. Use method='two-step'."
        )
    else:
        V = ml_covariance(sample, hessian, lambda: likelihood.scores(theta))
    ratio = max(2 * float(llf - profile.origin.llf) * mean_weight, 0.0)
    test = Test(ratio, 1, float(special.chdtrc(1, ratio)))
    if sample.cov != "classical":
        test = wald(theta[-1:], V[-1:, -1:])
    values, J = likelihood.natural(theta)
    return values, J @ V @ J.T, float(llf) * mean_weight, test


def _judge_exclusion(test: Test | None, rsquared: float, notes: Notes) -> None:
    if test is None:
        fault = "There is no exclusion restriction, so only functional form identifies"
    elif test.pvalue > WEAK:
        fault = f"The excluded regressors are weak ({test}), so mostly functional form identifies"
    else:
        return
    notes.warn(
        f"{fault} the model. The outcome's regressors explain {rsquared:.1%} of the variance of "
        "the Mills ratio. Look for a variable that moves selection but not the outcome."
    )


def _with_regressors(sample: Sample, S: Mask, data: pd.DataFrame, side: Side) -> tuple[Frame, Mask]:
    """The sample's rows for which the outcome's regressors are known, with those added."""
    own = [name for name in side.variables if name not in sample.frame]
    if not own:
        return sample.frame, np.ones(sample.n, dtype=bool)
    extra, complete, gaps = read(data, own, side.factors)
    known = complete[sample.used]
    if lost := np.sum(S & ~known):
        if lost == S.sum():
            raise InputError(f"Every selected row has a missing value in {listing(gaps)}.")
        # Dropping rows of one kind only would distort the probit.
        sample.notes.append(
            f"Dropped {lost:,} selected rows with a missing value in {listing(gaps)} from the "
            "outcome equation. They still count as selected."
        )
    frame = sample.frame if known.all() else sample.frame.take(known)
    return Frame(frame | extra.take(sample.used[complete]), frame.index), known


def _outcome_design(side: Side, frame: Frame, rows: Codes) -> tuple[Design, Array, Array]:
    """The design with the levels and knots of the selected rows, whitened."""
    part = Frame({name: frame[name] for name in side.variables}, frame.index).take(rows)
    design, X = build(side, part.without_unused_levels())
    if "mills" in design.names:
        raise InputError("The name 'mills' is kept for the Mills ratio. Rename that column.")
    return design, *whiten(X, design.names)


def _outcome(data: pd.DataFrame, rows: Codes, side: Side, indicator: str) -> tuple[str, Array]:
    frame, complete, gaps = read(data, side.variables, side.factors, rows)
    if gaps:
        raise InputError(
            f"{listing(gaps)} is missing in {np.sum(~complete):,} rows that {indicator!r} marks as "
            "selected. Drop those rows if they are missing at random, or else redefine "
            f"{indicator!r} to say whether the outcome was recorded."
        )
    return outcome_of(side, frame)
