"""The probit model, which is also the first of Heckman's two steps (Chapter 4)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from companion.arrays import Array, Mask, Matrix
from companion.errors import IdentificationError, InputError, require_choice
from companion.inference.covariance import likelihood_estimates
from companion.inference.incidental import few_for_probit, warn_if_crowded
from companion.inference.separation import (
    complete_separation,
    determines_nothing,
    runaway,
    separated_rows,
    set_aside,
)
from companion.inputs.design import Design, build, outcome_of
from companion.inputs.formula import Side, parse
from companion.inputs.frame import Frame
from companion.inputs.sample import Sample, prepare, yes_or_no
from companion.numerics import normal
from companion.numerics.basis import Basis, orthogonalise, require_spare_rows
from companion.numerics.likelihood import IndexLikelihood, Terms
from companion.numerics.linear import gram
from companion.numerics.newton import newton
from companion.results.bounded import PROBABILITY_BEND
from companion.results.certainty import Certainty
from companion.results.index_result import IndexResult
from companion.results.labels import label, terms_of
from companion.results.predictions import Indices
from companion.results.view import View

LEAST_UNEXPLAINED = 0.1  # of the latent variance: it keeps the starting values moderate
MOST_BLAMED = 10  # regressors tried one by one as the cause of complete separation


def probit_terms(S: Mask, index: Array) -> Terms:
    """Each row's log-likelihood, with its two derivatives by the index Z'gamma."""
    sign = 2.0 * S - 1
    c = sign * index  # 1 - Phi(index) is Phi(-index)
    log_cdf, mills = normal.log_cdf_and_mills(c)
    return Terms(log_cdf, [sign * mills], {(0, 0): -mills * (c + mills)})


def fit_probit(S: Mask, Z: Matrix, w: Array) -> tuple[Array, float, Array]:
    """Maximise the likelihood by Newton's method. Returns gamma, the maximum and its Hessian."""
    return newton(IndexLikelihood(probit_terms, [S], [Z], w), _start(S, Z))


def _start(S: Mask, Z: Matrix) -> Array:
    """The linear probability model, carried through the tangent to Phi at the mean.

    If Z is normal, that estimates gamma on the scale where Z'gamma + u has variance one. The
    probit's scale gives that variance to u alone, and converting saves a step of Newton's method.
    """
    share = S.mean()
    c = special.ndtri(share)
    linearised = c + (S - share) / normal.density(c)
    gamma = np.linalg.solve(gram(Z, None, Z), linearised @ Z)
    unexplained = max(1 - np.var(Z @ gamma), LEAST_UNEXPLAINED)
    return np.asarray(gamma / np.sqrt(unexplained))


def probit(
    formula: str,
    data: pd.DataFrame,
    *,
    cov: str | None = None,
    cluster: str | None = None,
    weights: str | None = None,
) -> "ProbitResult":
    r"""The probit model, :math:`P(S = 1 \mid Z) = \Phi(Z'\gamma)` (Chapter 4).

    The outcome is 0 or 1, a Boolean, or a condition such as ``I(hours > 0)``. A regressor that
    predicts some rows perfectly gets no estimate, and those rows are set aside and counted.
    Predictions and averages give them a probability of 0 or 1. Options are as in :func:`tobit`.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.probit("inlf ~ educ + age + kidslt6", cp.load("mroz"))
    >>> print(fit.marginal_effects().params["kidslt6"].round(3))
    -0.306
    """
    outcome, regressors = parse(formula, data, reserved=(weights, cluster))
    sample = prepare(data, [outcome, regressors], weights, cluster, cov, "classical")
    name, S = indicator(sample, outcome)
    design, Z = build(regressors, sample.frame, sparse=True)

    fitted, S_fitted, basis, gamma, llf, hessian = fit_unseparated(sample, S, Z, design)
    likelihood = IndexLikelihood(probit_terms, [S_fitted], [basis.Q], fitted.unit_weights)
    fit = likelihood_estimates(fitted, gamma, hessian, likelihood).unscaled(basis)
    advice = "Average marginal effects suffer far less, and so does a linear model with cp.ols."
    bias = "a probit's estimates are biased away from zero"
    warn_if_crowded(fitted, basis.rank, bias, advice, few_for_probit(S_fitted))
    return label(
        ProbitResult,
        f"Probit for {name}",
        design.names,
        fit,
        fitted,
        llf=llf * fitted.mean_weight,
        _terms=terms_of(design),
        _indices=Indices([design], fit, sample.frame, sample.weights),
        _certainty=Certainty.of(sample, fitted, Z, 2 * S - 1, basis.null),
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProbitResult(IndexResult):
    """A probit fit. ``params`` is gamma; predictions and effects are on the probability."""

    def predict(self, data: pd.DataFrame | None = None, *, se: bool = False) -> Any:
        """Phi(Z'gamma) for the fitted rows or ``data``. ``se=True`` adds errors and 95% intervals.

        An interval is that of the index passed through Phi, so it stays between 0 and 1.
        """
        return self._predict_through_link(data, se)

    def _view(self, kind: str | None) -> View:
        require_choice("kind", kind or "probability", ["probability"])
        return View(
            self,
            self._indices,
            probability,
            "the probability",
            bounds=(0, 1),
            bend=PROBABILITY_BEND,
            certainty=self._certainty,
            otherwise=(1, 0),
        )


def probability(frame: Frame, index: Array) -> tuple[Array, list[Array]]:
    """Phi(index) and its derivative."""
    return normal.cdf(index), [normal.density(index)]


def indicator(sample: Sample, side: Side) -> tuple[str, Mask]:
    """The name and values of an outcome that must be yes or no."""
    name, values = outcome_of(side, sample.frame)
    if values.min() >= 0 and values.max() <= 1 and np.any((values > 0) & (values < 1)):
        raise InputError(
            f"{name!r} must be 0 or 1, but it holds shares. Give each group one row with 1 and one "
            "with 0, and pass their counts as weights, with cov='classical'."
        )
    S = yes_or_no(name, values)
    if S.min() == S.max():
        raise IdentificationError(
            f"{name!r} is {values[0]:g} in all {sample.n:,} usable rows. A probit needs rows of "
            "both kinds, with its regressors recorded. " + " ".join(sample.notes)
        )
    return name, S


class ProbitFit(NamedTuple):
    """A probit of S on ``basis.Q``, in the rows of ``sample``."""

    sample: Sample
    S: Mask
    basis: Basis
    gamma: Array
    llf: float
    hessian: Array


def fit_unseparated(sample: Sample, S: Mask, Z: Matrix, design: Design) -> ProbitFit:
    """Fit, and if some rows turn out to be predicted perfectly, fit again without them."""
    basis = orthogonalise(Z)
    require_spare_rows(sample.n, basis.rank)
    gamma, llf, hessian = fit_probit(S, basis.Q, sample.unit_weights)
    separated = separated_rows(Z, (2 * S - 1) * (basis.Q @ gamma))
    if not separated.any():
        return ProbitFit(sample, S, basis, gamma, llf, hessian)
    kept = ~separated
    is_one_kind = S[kept].all() or not S[kept].any()
    if is_one_kind or determines_nothing(Z[kept]):
        raise _blame(S, Z, design, basis.T @ gamma, separated)
    return fit_unseparated(set_aside(sample, Z, design.names, separated), S[kept], Z[kept], design)


def _blame(S: Mask, Z: Matrix, design: Design, gamma: Array, separated: Mask) -> Exception:
    """Complete separation leaves every coefficient undetermined, though most are innocent.

    So refit with the one that has run off furthest, then the two furthest, and so on.
    """
    variances = (Z * Z).mean(axis=0) - Z.mean(axis=0) ** 2  # a sparse matrix has no var method
    reach = abs(gamma) * np.sqrt(np.maximum(variances, 0))
    if design.has_intercept:
        reach[0] = np.inf
    for count in range(1, min(len(gamma), MOST_BLAMED)):
        few = np.sort(np.argsort(-reach)[:count])
        Q = orthogonalise(Z[:, few]).Q
        index = Q @ fit_probit(S, Q, np.ones(len(S)))[0]
        found = separated_rows(Q, np.where(S, index, -index))
        if found.sum() >= separated.sum():
            names = [design.names[j] for j in few]
            return complete_separation(runaway(Z[:, few], names, found), found)
    return complete_separation(runaway(Z, design.names, separated), separated)
