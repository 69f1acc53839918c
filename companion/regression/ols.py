"""Ordinary least squares: the baseline that every chapter is measured against (Chapter 9)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array, Matrix, dense
from companion.errors import IdentificationError, InputError, require_choice
from companion.inference.absorbed import absorbed_equation, is_nested
from companion.inference.covariance import sandwich
from companion.inference.estimates import Estimates
from companion.inference.jackknife import Equation, jackknife
from companion.inference.rare_events import rare_events
from companion.inputs.design import Design
from companion.inputs.formula import parse
from companion.inputs.sample import Sample, column_names, prepare
from companion.numerics.basis import orthogonalise, require_spare_rows
from companion.numerics.fixed_effects import FixedEffects
from companion.numerics.linear import gram
from companion.regression.absorbed_predictions import predict_with_effects
from companion.regression.margins import absorbed_variables, build_around
from companion.results.index_result import IndexResult
from companion.results.labels import R, label, terms_of
from companion.results.predictions import Indices, identity
from companion.results.view import View

EXACT = 1e-10  # residuals this small beside the outcome are rounding error


def least_squares(Y: Array, X: Matrix, w: Array) -> tuple[Array, Array, Array]:
    """Weighted least squares. Returns beta, the residuals and the bread (X'WX)^(-1).

    If Y has several columns, so have beta and the residuals.
    """
    bread = np.linalg.inv(gram(X, w, X))
    beta = bread @ gram(Y, w, X).T
    beta = beta + bread @ gram(Y - X @ beta, w, X).T  # a second pass removes rounding error
    return beta, Y - X @ beta, bread


class Regression(NamedTuple):
    """A least-squares fit. ``within`` is the outcome less any fixed effects."""

    estimates: Estimates
    residuals: Array
    within: Array


def regress(
    sample: Sample, Y: Array, X: Matrix, effects: FixedEffects | None = None, partialled: int = 0
) -> Regression:
    """Regress Y on X and any fixed ``effects``, with the sample's weights and kind of error.

    The fit is made on ``basis.Q``, which spans the same space as X with orthogonal columns, so
    that units and collinearity cost no digits. ``unscaled`` returns to X's own coefficients.
    ``partialled`` counts coefficients that were taken out of Y and X beforehand.
    """
    given = Y
    if effects is None:
        basis = orthogonalise(X)
    else:  # Frisch-Waugh
        Y = effects.residuals(Y)
        basis = orthogonalise(effects.residuals(dense(X)))
        if basis.rank == 0 or not Y.any():
            what = "any regressor" if Y.any() else "the outcome"
            raise IdentificationError(
                f"The fixed effects leave no variation in {what}. Absorb fewer factors."
            )
    b, e, bread = least_squares(Y, basis.Q, sample.unit_weights)
    fit = least_squares_errors(sample, basis.Q, bread, [b], [e], effects, partialled)
    if np.linalg.norm(e) <= EXACT * np.linalg.norm(Y):
        sample.notes.append("The fit is exact, so there are no standard errors.")
        fit = fit.with_covariance(np.full_like(fit.V, np.nan))
    elif sample.cov == "jackknife":
        fit = replace(fit, events=rare_events(given, e, basis.Q, bread, sample.unit_weights))
    return Regression(fit.unscaled(basis), e, Y)


def least_squares_errors(
    sample: Sample,
    Q: Matrix,
    bread: Array,
    coefficients: Sequence[Array],
    residuals: Sequence[Array],
    effects: FixedEffects | None = None,
    partialled: int = 0,
) -> Estimates:
    """The coefficients of one or more regressions on Q, stacked, with their joint covariance."""
    w = sample.unit_weights
    k = Q.shape[1] + partialled + (0 if effects is None else effects.count)
    require_spare_rows(sample.n, k)
    theta = np.concatenate(coefficients)

    if sample.cov == "classical":
        E = np.column_stack(residuals)
        error_covariance = gram(E, w, E) / (sample.n - k)  # sigma^2, for one regression
        return Estimates(theta, np.kron(error_covariance, bread), sample.df(k))

    equations = [Equation(Q, slope=w * e, curvature=w) for e in residuals]
    if sample.cov == "jackknife" and effects is not None:
        # The effects add to the leverage. Some return as further columns, orthogonal to Q's.
        equations = [absorbed_equation(Q, e, effects, sample.cluster) for e in residuals]
        further = equations[0].X.shape[1] - Q.shape[1]
        bread = np.hstack([bread, np.zeros((len(bread), further))])

    breads = np.kron(np.eye(len(residuals)), bread)  # one block for each regression
    if sample.cov == "jackknife":
        fit = jackknife(sample, theta, breads, equations)
    else:
        fit = sandwich(sample, theta, breads, equations, k - uncounted_effects(sample, effects))
    return replace(fit, df=sample.df(k))


def ols(
    formula: str,
    data: pd.DataFrame,
    *,
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
    absorb: str | Sequence[str] | None = None,
) -> "OLSResult":
    r"""Least squares, :math:`\hat\beta = (X'X)^{-1}X'Y` (Chapter 9).

    Coefficients that the data cannot tell apart, as in a dummy trap, are NaN and named in a
    warning. The others are reported as usual.

    Parameters
    ----------
    formula
        Such as ``"y ~ x + I(x**2) + C(region)"``. A formula is run as Python code, so never
        take one from an untrusted source.
    data
        Rows with a missing value in a column that is used are dropped and counted.
    cov
        ``"jackknife"`` is :math:`\sum_g (\hat\beta_{-g} - \hat\beta)(\hat\beta_{-g} -
        \hat\beta)'`, leaving out each row or cluster :math:`g` in turn (HC3 or CR3). Each
        interval then has its own degrees of freedom, Satterthwaite's, given in ``df``. If the
        outcome is yes or no, or usually zero, an interval that rests on few events is lengthened.
        ``"robust"`` is Stata's sandwich (HC1 or CR1), and ``"classical"`` assumes one variance.
    cluster
        A column of labels. Errors may be correlated among rows that share one.
    weights
        A column of sampling weights, whose scale does not matter. Classical errors read them as
        inverse variances instead.
    absorb
        A column of labels, or a list of them, whose fixed effects are taken out and not
        reported. Rows alone in their level say nothing of the slopes, and are dropped and counted.
        An interaction, such as ``treated:C(year)``, needs no main effect that is absorbed.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.ols("hours ~ educ", cp.load("mroz").query("hours > 0"))
    >>> print(fit.params["educ"].round(4))
    -22.0376
    """
    absorbed = column_names("absorb", absorb)
    outcome, regressors = parse(formula, data, reserved=(weights, cluster, *absorbed))
    sample = prepare(data, [outcome, regressors], weights, cluster, cov, absorb=absorbed)
    name, Y = sample.outcome(outcome)
    w = sample.unit_weights
    effects = FixedEffects(sample.absorbed_codes, w) if absorbed else None
    design, X, margins = build_around(effects, regressors, sample.frame)

    # A huge mean would cost digits, so it is taken out of Y and then added to the intercept.
    level = np.average(Y, weights=w) if design.has_intercept or absorbed else 0.0
    fit, e, within = regress(sample, Y - level, X, effects)

    details: dict[str, object] = {}
    if effects is None:
        fit = replace(fit, theta=np.append(fit.theta[0] + level, fit.theta[1:]))
    else:
        details["Within R-squared"] = f"{1 - w @ e**2 / (w @ within**2):.3f}"
    return label_linear(OLSResult, f"OLS for {name}", design, fit, sample, Y, e, details, margins)


def label_linear(
    kind: type[R],
    title: str,
    design: Design,
    fit: Estimates,
    sample: Sample,
    Y: Array,
    e: Array,
    details: dict[str, object],
    margins: Sequence[object] = (),
    **fields: Any,
) -> R:
    """Label a linear model of Y with residuals e.

    Absorbed effects take the place of the intercept, and of any ``margins`` of interactions.
    """
    w = sample.unit_weights
    level = np.average(Y, weights=w) if design.has_intercept or sample.absorbed else 0.0
    rsquared = float(1 - w @ e**2 / (w @ (Y - level) ** 2))
    details = {"R-squared": f"{rsquared:.3f}", **details}
    hidden = {"1", *map(str, margins)} if sample.absorbed else set()
    shown = [at for term, its in design.term_columns.items() if term not in hidden for at in its]
    if sample.absorbed:
        details["Absorbed"] = sample.absorbed_levels
    return label(
        kind,
        title,
        [design.names[at] for at in shown],
        fit.select(shown),
        sample,
        details=details,
        rsquared=rsquared,
        _indices=Indices([design], fit, sample.frame, sample.weights),
        _terms={term: its for term, its in terms_of(design).items() if term not in hidden},
        _outcome=Y,
        _residuals=e,
        _absorbed=sample.absorbed,
        **fields,
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OLSResult(IndexResult):
    """A least-squares fit, which adds ``resid``, ``rsquared``, predictions and effects."""

    rsquared: float
    _outcome: Array
    _residuals: Array
    _absorbed: tuple[str, ...]

    @property
    def resid(self) -> pd.Series:
        """The residuals, labelled like the rows used."""
        return pd.Series(self._residuals, self._indices.frame.index, copy=True)

    def predict(self, data: pd.DataFrame | None = None, *, se: bool = False) -> Any:
        """X'b for the fitted rows or for ``data``. ``se=True`` adds errors and 95% intervals.

        Absorbed effects are added in. A level that the fit never saw gives NaN. The intervals
        make no allowance for rare events. Those of ``average_prediction`` do.
        """
        if not self._absorbed:
            return self._indices.predict(identity, data, se)
        if se:
            self._require_errors_of_predictions()
        fitted = self._outcome - self._residuals
        return predict_with_effects(self._indices, self._absorbed, fitted, data)

    def _view(self, kind: str | None) -> View:
        self._require_errors_of_predictions()
        return self._effects_view(kind)

    def _effects_view(self, kind: str | None) -> View:
        require_choice("kind", kind or "mean", ["mean"])
        absorbed = absorbed_variables(self._indices, self._absorbed)
        return View(self, self._indices, identity, "the mean", absorbed=absorbed)

    def _require_errors_of_predictions(self) -> None:
        if self._absorbed:
            raise InputError(
                "Absorbed effects have no standard errors, so predictions have none. Write "
                f"C({self._absorbed[0]}) in the formula in place of absorb."
            )


def uncounted_effects(sample: Sample, effects: FixedEffects | None) -> int:
    """Effects nested in the clusters, which fixest and Stata's xtreg leave out of their k."""
    if effects is None:
        return 0
    pairs = zip(effects.factors, effects.levels, strict=True)
    return sum(levels - 1 for codes, levels in pairs if is_nested(codes, sample.cluster))
