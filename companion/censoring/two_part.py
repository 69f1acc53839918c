"""The two-part model, for an outcome whose zeros are real (Chapter 5).

A probit says whether Y is positive, and a second model how large it is then. Neither is a
latent outcome that the zeros hide, so nothing is assumed of how the two errors are related.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from companion.arrays import Array, Codes, Mask, pick
from companion.censoring.positive_part import positive_design, with_regressors
from companion.errors import IdentificationError, require_choice
from companion.inference.covariance import robust
from companion.inference.estimates import Estimates
from companion.inference.incidental import few_for_probit, warn_if_crowded
from companion.inference.jackknife import Equation
from companion.inputs.design import Design, build
from companion.inputs.formula import parse, parse_side
from companion.inputs.frame import Frame
from companion.inputs.sample import Sample, prepare
from companion.numerics import normal
from companion.numerics.basis import orthogonalise, require_spare_rows
from companion.numerics.likelihood import IndexLikelihood
from companion.regression.poisson import (
    NonnegativeResult,
    exponential,
    fit_poisson,
    nonnegative,
    poisson_terms,
    positive_mean,
)
from companion.regression.probit import ProbitResult, fit_unseparated, probit_terms
from companion.results.certainty import Certainty
from companion.results.labels import label, part_of, terms_of
from companion.results.predictions import Indices
from companion.results.result import Result
from companion.results.view import View

KINDS = ("overall", "positive", "probability")


def overall_mean(frame: Frame, c: Array, index: Array) -> tuple[Array, list[Array]]:
    """E[Y | X] = Phi(c) exp(index), with its derivatives by c = Z'gamma and index = X'beta."""
    if_positive = np.exp(index)
    mean = normal.cdf(c) * if_positive
    return mean, [normal.density(c) * if_positive, mean]


def two_part(
    formula: str,
    data: pd.DataFrame,
    participation: str | Sequence[str] | None = None,
    *,
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
) -> "TwoPartResult":
    r"""A probit for :math:`Y > 0`, and a log-link mean for the positive part (Chapter 5).

    .. math:: E[Y \mid X, Z] = \Phi(Z'\gamma)\,\exp(X'\beta)

    The second part is :func:`poisson` on the positive rows. It models their mean itself, not
    the mean of their logarithm, so predictions need no retransformation.

    Parameters
    ----------
    formula, data
        An outcome of zero or more, and the regressors :math:`X` of its positive part.
    participation
        The probit's regressors :math:`Z`, as a right-hand side or a list. By default :math:`X`.
        A row that has :math:`Z` but not :math:`X` counts in the probit alone.
    cov, cluster, weights
        ``"jackknife"`` or ``"robust"``, as in :func:`tobit`, for both parts together.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.two_part("hours ~ educ + kidslt6", cp.load("mroz"))
    >>> print(fit.marginal_effects().params["kidslt6"].round())
    -507.0
    """
    # Read the data.
    require_choice("cov", cov, ("jackknife", "robust"))
    outcome, regressors = parse(formula, data, reserved=(weights, cluster))
    selectors = regressors
    if participation is not None:
        selectors = parse_side(participation, "participation", data)
    sample = prepare(data, [outcome, selectors], weights, cluster, cov)
    name, Y = nonnegative(sample, outcome)
    if Y.min() > 0:
        message = f"{name!r} has no zeros, so there is one part. Use cp.poisson."
        if sample.notes:
            message = (
                f"{name!r} has no zeros in the usable rows. {' '.join(sample.notes)} If a "
                "regressor is blank for the zeros, name the others in participation=."
            )
        raise IdentificationError(message)
    probit_design, Z = build(selectors, sample.frame, sparse=True)
    if participation is None:
        complete = sample
        design, X = probit_design, Z
    else:
        complete = with_regressors(sample, data, outcome, regressors, selectors, weights, cluster)
        design, X = positive_design(regressors, complete.frame, name)
    known = complete.used[sample.used]

    # Part one is whether Y is positive. It sets aside any rows that it predicts perfectly.
    first = fit_unseparated(sample, Y > 0, Z, probit_design)
    certainty = Certainty.of(sample, first.sample, Z, np.where(Y > 0, 1, -1), first.basis.null)
    bias = "the probit's estimates are biased away from zero"
    advice = "Averages suffer far less."
    warn_if_crowded(first.sample, first.basis.rank, bias, advice, few_for_probit(first.S))
    uncertain = np.flatnonzero(first.sample.used[sample.used])

    # Part two is how large Y is when it is positive.
    w = sample.unit_weights
    positive = np.flatnonzero((Y > 0) & known)
    basis = orthogonalise(X[np.flatnonzero(Y[known] > 0)])
    require_spare_rows(len(positive), basis.rank)
    beta, hessian = fit_poisson(Y[positive], basis.Q, w[positive])

    # Each part has its own parameters, but rows and clusters tie their errors together.
    whether = IndexLikelihood(probit_terms, [first.S], [first.basis.Q], w[uncertain])
    how_much = IndexLikelihood(poisson_terms, [Y[positive]], [basis.Q], w[positive])
    equations = [_equation(whether, first.gamma, uncertain), _equation(how_much, beta, positive)]
    probit_hessian = first.hessian * w[uncertain].mean()  # it was fitted with weights of mean one
    bread = np.linalg.inv(-block_diag(probit_hessian, hessian))
    fit = robust(sample, np.append(first.gamma, beta), bread, equations)

    # Label.
    fit = fit.unscaled(first.basis, basis)
    return _label(name, (probit_design, design), fit, sample, complete, Y, certainty)


def _equation(part: IndexLikelihood, theta: Array, rows: Codes) -> Equation:
    """One part's first-order conditions, and the rows of the sample that enter them."""
    slopes, curvatures = part.slopes_and_curvatures(theta)
    return Equation(part.blocks[0], slopes[0], curvatures[0], rows)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TwoPartResult(NonnegativeResult):
    """A two-part fit. ``params`` is beta, and ``participation`` is the probit, as a result."""

    participation: ProbitResult
    _can_be_positive: Mask  # false in the fitted rows that are certain to be zero

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The rows of the summary: the positive part's coefficients, and then the probit's."""
        probit = self.participation.tidy(alpha).add_prefix("participation: ", axis=0)
        return pd.concat([super().tidy(alpha), probit])

    def predict(
        self, data: pd.DataFrame | None = None, *, kind: str = "overall", se: bool = False
    ) -> Any:
        """Predict for the fitted rows, or for ``data``.

        Parameters
        ----------
        kind
            ``"overall"`` is E[Y|X], ``"positive"`` is E[Y|X, Y > 0] and ``"probability"`` is
            P(Y > 0|X).
        se
            Return a frame with delta-method standard errors and 95% intervals.
        """
        if require_choice("kind", kind, KINDS) == "probability":
            return self.participation.predict(data, se=se)
        return self._view(kind).predict(data, se)

    def _view(self, kind: str | None) -> View:
        kind = require_choice("kind", kind or "overall", KINDS)
        if kind == "probability":
            return self.participation._view(kind)
        if kind == "positive":
            return self._positive_view()
        return self._mean_view(overall_mean, "the overall mean")

    def _positive_view(self) -> View:
        indices = self._indices.only(1)
        fit = self
        rows = self._can_be_positive
        if not rows.all():
            frame = indices.frame.take(rows)
            indices = replace(indices, frame=frame, weights=pick(indices.weights, rows))
            note = f"Averages use {frame.n:,} rows: the others are certain to be zero."
            fit = replace(self, notes=(*self.notes, note))
        return View(fit, indices, exponential, "the positive mean", (0, np.inf))


def _label(
    name: str,
    designs: tuple[Design, Design],
    fit: Estimates,
    sample: Sample,
    complete: Sample,
    Y: Array,
    certainty: Certainty | None,
) -> TwoPartResult:
    """Label both parts. Only the ``complete`` rows of the sample have a mean to predict."""
    known = complete.used[sample.used]
    is_positive = Y > 0
    is_uncertain = np.full(sample.n, True) if certainty is None else certainty.fitted
    probit_names, names = (design.names for design in designs)
    p = len(probit_names)
    title = f"Two-part model for {name}"
    prefixed = [f"participation: {z}" for z in probit_names]
    sample.notes.unbounded |= {f"participation: {z}" for z in sample.notes.unbounded}
    terms = terms_of(designs[0], "participation: ") | terms_of(designs[1])
    joint = label(Result, title, [*prefixed, *names], fit, sample, _terms=terms)
    indices = Indices(designs, fit, complete.frame, complete.weights, units=(1.0, 1.0))
    participation = part_of(
        joint,
        slice(p),
        ProbitResult,
        f"Probit for {name} > 0",
        probit_names,
        nobs=int(is_uncertain.sum()),
        _indices=replace(indices.only(0), frame=sample.frame, weights=sample.weights),
        _certainty=certainty,
    )
    return part_of(
        joint,
        slice(p, None),
        TwoPartResult,
        title,
        names,
        equations={"participation: ": participation},
        details={"Positive": int(is_positive.sum())},
        participation=participation,
        _indices=indices,
        _can_be_positive=(is_positive | is_uncertain)[known],
        _certainty=certainty and replace(certainty, fitted=certainty.fitted[known]),
        _positive_mean=positive_mean(Y, sample.unit_weights),
    )
