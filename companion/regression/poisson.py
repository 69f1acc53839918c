"""Poisson regression: a model of log E[Y | X] for any outcome of zero or more (Chapter 5)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from companion.arrays import Array, Matrix
from companion.errors import InputError, require_choice
from companion.inference.covariance import likelihood_estimates
from companion.inference.separation import separated_rows, set_aside
from companion.inputs.design import Design, build
from companion.inputs.formula import Side, parse
from companion.inputs.frame import Frame
from companion.inputs.sample import Sample, prepare
from companion.numerics.basis import Basis, orthogonalise, require_spare_rows
from companion.numerics.likelihood import IndexLikelihood, Terms
from companion.numerics.linear import gram
from companion.numerics.newton import newton
from companion.results.certainty import Certainty
from companion.results.index_result import IndexResult
from companion.results.labels import label, terms_of
from companion.results.predictions import Indices, Response
from companion.results.view import View


def poisson_terms(Y: Array, index: Array) -> Terms:
    """Each row's Y log mu - mu, where mu = exp(X'beta), with its two derivatives by the index."""
    mu = np.exp(index)
    return Terms(Y * index - mu, [Y - mu], {(0, 0): -mu})


def fit_poisson(Y: Array, X: Matrix, w: Array) -> tuple[Array, Array]:
    """Solve sum of w X (Y - exp(X'beta)) = 0 by Newton's method. Returns beta and the Hessian."""
    mean = Y.mean()
    # Start from least squares on the tangent to log Y at mu, which is halfway to the mean.
    mu = (Y + mean) / 2
    start = np.linalg.solve(gram(X, mu, X), (mu * np.log(mu) + Y - mu) @ X)
    # Dividing the criterion by the mean makes Newton's tolerance free of the outcome's units.
    beta, _, hessian = newton(IndexLikelihood(poisson_terms, [Y], [X], w / mean), start)
    return beta, hessian * mean


def poisson(
    formula: str,
    data: pd.DataFrame,
    *,
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
) -> "PoissonResult":
    r"""Poisson quasi-likelihood, for :math:`E[Y \mid X] = \exp(X'\beta)` (Chapter 5).

    Only that mean has to be right. The outcome need not be a count, may be zero, and can change
    its units without changing a slope. A regressor that marks out rows which are all zero gets
    no estimate, and those rows are set aside and counted. Predictions and averages give them a
    mean of zero. For counts over different exposures, model the rate and weight by the exposure:
    ``"I(y / t) ~ x"`` with ``weights="t"``.

    Parameters
    ----------
    formula, data, cluster, weights
        As in :func:`tobit`.
    cov
        ``"jackknife"`` or ``"robust"``, as in :func:`tobit`. ``"classical"`` assumes counts whose
        variance equals their mean, which real counts seldom have.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.poisson("hours ~ educ + kidslt6", cp.load("mroz"))
    >>> print(fit.params["kidslt6"].round(3))
    -0.788
    """
    outcome, regressors = parse(formula, data, reserved=(weights, cluster))
    sample = prepare(data, [outcome, regressors], weights, cluster, cov)
    name, Y = nonnegative(sample, outcome)
    design, X = build(regressors, sample.frame, sparse=True)

    fitted, Y, basis, beta, hessian = _fit_unseparated(sample, Y, X, design)
    likelihood = IndexLikelihood(poisson_terms, [Y], [basis.Q], fitted.unit_weights)
    fit = likelihood_estimates(fitted, beta, hessian, likelihood).unscaled(basis)

    llf = None  # a quasi-likelihood's value means nothing
    if sample.cov == "classical":
        by_row = poisson_terms(Y, basis.Q @ beta).value - special.gammaln(Y + 1)
        llf = float(fitted.unit_weights @ by_row) * fitted.mean_weight
    return label(
        PoissonResult,
        f"Poisson regression for {name}",
        design.names,
        fit,
        fitted,
        llf=llf,
        _terms=terms_of(design),
        _indices=Indices([design], fit, sample.frame, sample.weights),
        _certainty=Certainty.of(sample, fitted, X, np.full(sample.n, -1), basis.null),
        _positive_mean=positive_mean(Y, fitted.unit_weights),
    )


def positive_mean(Y: Array, w: Array) -> float:
    """What a row would typically have, if it defied a prediction of exactly zero."""
    return float(np.average(Y, weights=w * (Y > 0)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NonnegativeResult(IndexResult):
    """A model of the mean of an outcome that cannot be below zero."""

    _positive_mean: float

    def _mean_view(self, mean: Response, subject: str) -> View:
        return View(
            self,
            self._indices,
            mean,
            subject,
            bounds=(0, np.inf),
            bend=self._positive_mean,
            certainty=self._certainty,
            otherwise=(self._positive_mean, 0),
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PoissonResult(NonnegativeResult):
    """A Poisson fit. ``params`` are effects on the log of the mean."""

    def predict(self, data: pd.DataFrame | None = None, *, se: bool = False) -> Any:
        """exp(X'beta) for the fitted rows or ``data``. ``se=True`` adds errors and 95% intervals.

        An interval is that of the index passed through exp, so it stays above zero.
        """
        return self._predict_through_link(data, se)

    def _view(self, kind: str | None) -> View:
        require_choice("kind", kind or "mean", ["mean"])
        return self._mean_view(exponential, "the mean")


def exponential(frame: Frame, index: Array) -> tuple[Array, list[Array]]:
    """exp(index) and its derivative."""
    mu = np.exp(index)
    return mu, [mu]


def nonnegative(sample: Sample, side: Side) -> tuple[str, Array]:
    """The name and values of an outcome that cannot be below zero."""
    name, Y = sample.outcome(side)
    if Y.min() < 0:
        raise InputError(
            f"{name!r} is negative in {np.sum(Y < 0):,} rows, such as {Y.min():g}. If those are "
            "codes for missing values, set them to NaN. If it can be negative, use cp.ols."
        )
    return name, Y


class PoissonFit(NamedTuple):
    """A Poisson regression of Y on ``basis.Q``, in the rows of ``sample``."""

    sample: Sample
    Y: Array
    basis: Basis
    beta: Array
    hessian: Array


def _fit_unseparated(sample: Sample, Y: Array, X: Matrix, design: Design) -> PoissonFit:
    """Fit, and if some zeros turn out to be predicted perfectly, fit again without them."""
    basis = orthogonalise(X)
    require_spare_rows(sample.n, basis.rank)
    beta, hessian = fit_poisson(Y, basis.Q, sample.unit_weights)

    # A tiny mean, in units of the typical one, is about the chance of anything but zero.
    chance = np.minimum(np.exp(basis.Q @ beta) / Y.mean(), 0.5)
    separated = separated_rows(X, np.where(Y == 0, -special.ndtri(chance), 0))
    if not separated.any():
        return PoissonFit(sample, Y, basis, beta, hessian)
    kept = ~separated
    return _fit_unseparated(set_aside(sample, X, design.names, separated), Y[kept], X[kept], design)
