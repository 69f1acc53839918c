"""Truncated normal regression: rows outside the limits are never seen (Chapter 2)."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from companion.arrays import Array, Mask, Matrix, cluster_sums
from companion.censoring import latent
from companion.censoring.cuts import check_cuts
from companion.censoring.fieller import FiellerResult, with_fieller
from companion.censoring.limits import Limit, Limits
from companion.errors import IdentificationError
from companion.inference.covariance import likelihood_estimates
from companion.inference.estimates import Estimates
from companion.inference.incidental import warn_if_crowded
from companion.inputs.design import build
from companion.inputs.formula import Side, parse, plain
from companion.inputs.frame import Frame
from companion.inputs.sample import Sample, prepare
from companion.numerics.basis import orthogonalise, require_spare_rows
from companion.numerics.indices import row_gradients
from companion.numerics.likelihood import IndexLikelihood, Terms
from companion.numerics.newton import NoMaximum, newton

MAX_SIGMA_RATIO = 100  # to the OLS residuals; past it the fit is an exponential or a uniform


def truncated_terms(y: Array, left: Array, right: Array, mu: Array, log_sigma: Array) -> Terms:
    """Each row's log density, less the log probability that the row was seen at all.

    With a left limit of zero that probability is Phi(c). The derivatives subtract in the same way.
    """
    density = latent.log_density(y, mu, log_sigma)
    seen = latent.log_probability(left, right, mu, log_sigma)
    return Terms(
        density.value - seen.value,
        [slope - seen.first[j] for j, slope in enumerate(density.first)],
        {pair: bend - seen.second[pair] for pair, bend in density.second.items()},
    )


def fit_truncated(
    y: Array, X: Matrix, left: Array, right: Array, w: Array
) -> tuple[Array, float, Array]:
    """Newton's method from OLS. Returns (beta, log sigma), the maximum and its Hessian."""
    # Measuring from the OLS fit only shifts beta, and keeps a large y from costing digits.
    b, e, s = latent.ols_start(y, X)
    fitted = X @ b
    ones = np.ones((len(y), 1))
    likelihood = IndexLikelihood(truncated_terms, [e, left - fitted, right - fitted], [X, ones], w)
    start = np.append(np.zeros(len(b)), np.log(s))
    theta, llf, hessian = newton(likelihood, start)
    if theta[-1] > np.log(MAX_SIGMA_RATIO * s):
        raise NoMaximum
    return theta + np.append(b, 0), llf, hessian


def truncated(
    formula: str,
    data: pd.DataFrame,
    *,
    left: Limit = 0,
    right: Limit = None,
    cov: str | None = None,
    cluster: str | None = None,
    weights: str | None = None,
) -> latent.LatentResult:
    r"""Normal regression on a sample that holds only rows between the limits (Chapter 2).

    With a left limit of zero and :math:`c = X'\beta/\sigma`, the density is

    .. math:: f(y \mid X) = \frac{1}{\sigma}\,\phi\Big(\frac{y - X'\beta}{\sigma}\Big) \Big/ \Phi(c)

    Rows at or beyond a limit are dropped and counted. If the outcome is rounded, put a limit
    halfway between two values: 64.5 if the lowest allowed is 65. Options are as in :func:`tobit`.
    A coefficient's distribution is skewed when much is cut off, so its interval and p-value are
    Fieller's, except under ``cov="robust"``. The interval need not be symmetric, or finite. The
    same goes for linear combinations, and for predictions and effects with ``kind="latent"``.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.truncated("hours ~ educ + kidslt6", cp.load("mroz"))
    >>> print(fit.nobs, fit.params["kidslt6"].round(1))
    428 -558.6
    """
    limits = Limits(left, right)
    outcome, regressors = parse(formula, data, reserved=(weights, cluster, left, right))
    sides = [outcome, regressors, limits.side]
    keep = partial(_between, limits, outcome)
    sample = prepare(data, sides, weights, cluster, cov, "classical", keep)
    name, y, low, high = limits.truncate(outcome, sample)
    design, X = build(regressors, sample.frame, sparse=True)
    scale_design, ones = build(plain(), sample.frame)

    w = sample.unit_weights
    basis = orthogonalise(X)
    require_spare_rows(sample.n, basis.rank)
    try:
        theta, llf, hessian = fit_truncated(y, basis.Q, low, high, w)
    except NoMaximum:
        raise IdentificationError(
            f"The likelihood keeps rising as sigma grows: {name!r} is too skewed or too flat to be "
            "part of a normal curve, so no finite estimate exists. If it is skewed, try its "
            "logarithm, with the logarithms of the limits (None for a limit of zero)."
        ) from None

    check_cuts(name, y, low, high, basis.Q @ theta[:-1], np.exp(theta[-1]), sample)
    bias = "sigma and the slopes are biased towards zero"
    warn_if_crowded(sample, basis.rank, bias, "The intervals do not allow for that.")

    likelihood = IndexLikelihood(truncated_terms, [y, low, high], [basis.Q, ones], w)
    fit = likelihood_estimates(sample, theta, hessian, likelihood, spreads=[1])
    if sample.cov == "robust" and sample.cluster is not None:
        fit = _with_effective_clusters(fit, sample, likelihood, hessian)
    fit = fit.unscaled(basis)
    result = latent.label_latent(
        latent.LatentResult if sample.cov == "robust" else FiellerResult,
        f"Truncated regression for {name}",
        (design, scale_design),
        fit,
        sample,
        whole=sample,
        llf=llf * sample.mean_weight,
        _limits=limits,
        _default_kind="truncated",
    )
    return with_fieller(result) if isinstance(result, FiellerResult) else result


def _with_effective_clusters(
    fit: Estimates, sample: Sample, likelihood: IndexLikelihood, hessian: Array
) -> Estimates:
    """Give a clustered sandwich Satterthwaite's degrees of freedom for the typical parameter.

    Truncation gives the scores heavy tails, so a few clusters make most of the variance, and
    tests with G - 1 degrees of freedom reject too often.
    """
    slopes, _ = likelihood.slopes_and_curvatures(fit.theta)
    scores = cluster_sums(row_gradients(likelihood.blocks, slopes), sample.cluster)
    shares = (scores @ np.linalg.inv(hessian)) ** 2
    # A sum of G shares has mean G m and variance G v. For a chi-square, df is 2 mean^2 / variance.
    with np.errstate(divide="ignore", invalid="ignore"):  # two clusters have equal shares
        df = 2 * sample.units * shares.mean(axis=0) ** 2 / shares.var(axis=0)
    return replace(fit, df=float(np.fmin(np.median(df), fit.df)))


def _between(limits: Limits, outcome: Side, frame: Frame) -> tuple[Mask, str]:
    """The rows to keep, and how to describe the others."""
    _, y, left, right = limits.outcome(outcome, frame)
    return (left < y) & (y < right), "at or beyond a limit"
