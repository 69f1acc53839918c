"""The lasso with a plug-in penalty, and post-lasso (Chapter 11)."""

import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from companion.arrays import Array, Codes, Mask, cluster_sums, count_units
from companion.errors import IdentificationError, InputError, require_flag
from companion.highdim.controls import candidates, root_mean_square
from companion.highdim.overfitting import Overfitting
from companion.inference.estimates import Estimates
from companion.inference.jackknife import WHOLE
from companion.inputs.formula import parse
from companion.inputs.sample import prepare
from companion.numerics.basis import RANK_TOLERANCE
from companion.results.predictions import Indices, identity
from companion.results.result import Result
from companion.results.tables import Table

# The first six are the choices of the R package hdm, whose selections we reproduce.
MARGIN = 1.1  # how far the penalty stands above the noise
FALSE_ENTRY = 0.1  # over log n, this is alpha: the chance that any irrelevant column gets in
FIRST_SHARE = 0.5  # of the penalty, in the first round
FIRST_COLUMNS = 5  # the first residuals come from this many columns
MOST_ROUNDS = 15  # of updating the loadings
SETTLED = 1e-5  # of y's spread: the rounds end when the residuals' spread changes by less
LEAST_LOADING = 1e-6  # of y's spread: even an exact fit is charged something
CONVERGED = 1e-6  # of y's variance: the solver's bound on its distance from the minimum
TOLERANCE = 1e-10  # the bound that it aims for. Rounding can keep it from a much lower one
MOST_SWEEPS = 10**6  # over the columns, which only near-copies need
LEAST_BATCH = 20  # columns join the working set this many at a time, or enough to double it
FEW_COLUMNS = 100  # with more, forming X'X costs more than a sparse fit does
# The solver draws a seed that it never uses. Without a generator it would advance NumPy's own.
UNUSED_GENERATOR = np.random.RandomState(0)


def plug_in_lasso(
    X: Array,
    y: Array,
    post: bool = True,
    cluster: Codes | None = None,
    c: float = MARGIN,
    *,
    leave_out: bool = True,
    overfitting: Overfitting | None = None,
) -> Array:
    r"""Post-lasso or lasso coefficients, with each penalty just above the noise (Chapter 11).

    ``X`` and ``y`` are centred, and in any units. Column :math:`j` is charged
    :math:`\lambda\psi_j`, where :math:`\lambda = 2c\sqrt{n}\,\Phi^{-1}(1 - \alpha/2p)`. The
    loadings :math:`\psi_j` depend on the errors, so residuals and loadings are updated in turn.
    ``leave_out`` is as in :func:`loadings`, and ``overfitting`` matters only in tiny samples.

    >>> X = np.random.default_rng(0).normal(size=(100, 300))
    >>> X = X - X.mean(axis=0)
    >>> np.flatnonzero(plug_in_lasso(X, X[:, 7] - 2 * X[:, 20]))
    array([ 7, 20])
    """
    n, p = X.shape
    lam = 2 * np.sqrt(n) * cut_off(n, p, cluster, c)

    y_spread = root_mean_square(y)
    if y_spread == 0:
        return np.zeros(p)
    spreads = root_mean_square(X)
    least_psi = LEAST_LOADING * y_spread * spreads
    overfitting = overfitting or Overfitting.of(X, cluster)

    # Only the loadings need the rows. The fits need no more than the cross-products.
    X_fit, y_fit = _compressed(X, y) if p < min(n, FEW_COLUMNS) else (X, y)

    most_correlated = np.argsort(-np.abs(y @ X) / spreads)
    first_columns = most_correlated[: min(FIRST_COLUMNS, overfitting.fewest_rows // 2)]
    b = refit(X_fit, y_fit, first_columns)
    u = y - X @ b

    # Residuals give loadings, loadings give a selection, and the selection gives new residuals.
    for step in range(MOST_ROUNDS):
        psi = loadings(X, u, cluster, leave_out) * overfitting.shrinkage(b != 0)
        penalties = lam * np.maximum(psi, least_psi)
        # A generous first selection keeps omitted signal out of the later loadings.
        share = FIRST_SHARE if post and step == 0 else 1
        b = lasso_coefficients(X_fit, y_fit, share * penalties, guess=b != 0)
        b = np.where(overfitting.saturated(b != 0), 0, b)
        if post:
            b = refit(X_fit, y_fit, np.flatnonzero(b))

        before = root_mean_square(u)
        u = y - X @ b
        if step > 0 and abs(root_mean_square(u) - before) < SETTLED * y_spread:
            break
    return b


def cut_off(n: int, p: int, cluster: Codes | None, c: float = MARGIN) -> float:
    """The t ratio that a column must pass: c times the normal's quantile at 1 - alpha / 2p."""
    units = count_units(n, cluster)
    alpha = FALSE_ENTRY / np.log(units)
    return float(-c * special.ndtri(alpha / (2 * p)))


def loadings(X: Array, u: Array, cluster: Codes | None, leave_out: bool = True) -> Array:
    """Each psi_j: the standard deviation of the sum of X_ij u_i, over the root of n.

    With clusters, products are first summed within each. But if column j is wrongly left out,
    those sums hold its own signal, and its t ratio cannot pass the root of the number of
    clusters. With ``leave_out`` we also take them net of the slope in the other clusters, and
    use the smaller loading.
    """
    n = len(u)
    if cluster is None:
        return np.sqrt(u**2 @ X**2 / n)
    sums = cluster_sums(X * u[:, None], cluster)
    variances = np.sum(sums**2, axis=0)
    if leave_out:
        squares = cluster_sums(X**2, cluster)
        h = squares / squares.sum(axis=0)  # each cluster's leverage in the regression on column j
        h = np.where(h < WHOLE, h, 0)  # a column that one cluster has to itself has no such slope
        net_sums = (sums - h * sums.sum(axis=0)) / (1 - h)
        variances = np.minimum(variances, np.sum(net_sums**2, axis=0))
    return np.sqrt(variances / n)


def lasso_coefficients(X: Array, y: Array, penalties: Array, guess: Mask | None = None) -> Array:
    """Minimise sum((y - Xb)**2) + sum(penalties * |b|).

    By the soft threshold, b_j is zero if 2 |X_j'u| <= penalty_j. So we solve on a working set
    of columns, at first those of the ``guess``, and add the ones that break this condition
    until none does. A sparse fit then never forms the whole of X'X.
    """
    p = X.shape[1]
    working = np.zeros(p, dtype=bool) if guess is None else guess.copy()
    while True:
        b = np.zeros(p)
        # Dividing a column by its penalty gives all the columns a penalty of one.
        W = X[:, working] / penalties[working]
        scaled = _coordinate_descent(W, y)
        b[working] = scaled / penalties[working]

        u = y - W @ scaled
        excess = np.where(working, 0, 2 * np.abs(u @ X) / penalties)
        if excess.max() <= 1:
            return b
        worst = np.argsort(-excess)[: LEAST_BATCH + working.sum()]
        working[worst[excess[worst] > 1]] = True


def refit(X: Array, y: Array, columns: Codes) -> Array:
    """Least-squares coefficients on ``columns``, which may be collinear, and zeros elsewhere."""
    spreads = root_mean_square(X[:, columns])
    W = X[:, columns] / spreads
    b = np.zeros(X.shape[1])
    b[columns] = np.linalg.lstsq(W.T @ W, W.T @ y, rcond=RANK_TOLERANCE**2)[0] / spreads
    return b


def _compressed(X: Array, y: Array) -> tuple[Array, Array]:
    """A problem of p + 1 rows in which any b has the same sum of squared residuals."""
    Xy = (y @ X)[:, None]
    products = np.block([[X.T @ X, Xy], [Xy.T, y @ y]])
    lengths = np.sqrt(products.diagonal())
    squares, axes = np.linalg.eigh(products / np.outer(lengths, lengths))
    root = np.asfortranarray((axes * np.sqrt(np.maximum(squares, 0))).T * lengths)
    return root[:, :-1], root[:, -1]


def _coordinate_descent(W: Array, y: Array) -> Array:
    """Minimise sum((y - Wb)**2) + sum(|b|), by soft-thresholding each coefficient in turn."""
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import enet_path

    n, p = W.shape
    if p == 0:
        return np.zeros(0)
    with config_context(skip_parameter_validation=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the gap is judged below
        _, path, gap = enet_path(
            W,
            y,
            l1_ratio=1,
            alphas=[1 / (2 * n)],  # scikit-learn divides the sum of squares by 2n
            precompute=W.T @ W,
            Xy=y @ W,
            tol=TOLERANCE,
            max_iter=MOST_SWEEPS,
            check_input=False,
            random_state=UNUSED_GENERATOR,
        )
    if gap[0] > CONVERGED * np.mean(y**2):
        raise IdentificationError("The lasso did not converge. Drop near-copies of columns.")
    return np.asarray(path[:, 0])


def lasso(
    formula: str,
    data: pd.DataFrame,
    *,
    post: bool = True,
    penalty: float | None = None,
    cluster: str | None = None,
    weights: str | None = None,
) -> "LassoResult":
    r"""Minimise :math:`\sum_i (Y_i - X_i'b)^2 + \lambda \sum_j \psi_j |b_j|` (Chapter 11).

    The plug-in penalty is :math:`\lambda = 2.2\sqrt{n}\,\Phi^{-1}(1 - \alpha/2p)`, where
    :math:`\alpha = 0.1/\log n`, with loadings :math:`\psi_j^2 = n^{-1}\sum_i X_{ij}^2 u_i^2`.
    Selection invalidates standard errors, so there are none: see :func:`double_selection`.

    Parameters
    ----------
    formula, data
        As in :func:`ols`. There may be more regressors than rows. The constant is not penalised.
        Each dummy of a factor is a regressor like any other, so the base level matters.
    post
        Refit the selected regressors by least squares, which undoes the shrinkage.
    penalty
        A fixed penalty instead, on glmnet's scale: half the mean squared error is added to
        ``penalty`` times the sum of the absolute coefficients of the standardised regressors.
    cluster, weights
        Columns of cluster labels and of sampling weights. The loadings allow for both.

    Examples
    --------
    >>> import companion as cp
    >>> cp.lasso("lwage ~ (educ + tenure + female + nonwhite)**2", cp.load("wage1")).selected
    ('educ', 'female', 'educ:tenure')
    """
    _require_options(post, penalty, cluster)
    outcome, regressors = parse(formula, data, reserved=(weights, cluster))
    sample = prepare(data, [outcome, regressors], weights, cluster)
    name, Y = sample.outcome(outcome)
    controls = candidates(sample, regressors)
    y, Y_mean = _centred(Y, sample.weights)
    X, X_means = _centred(controls.X, sample.weights)

    if penalty is None:
        overfitting = Overfitting.of(controls.X, sample.cluster)
        b = plug_in_lasso(X, y, post, sample.cluster, overfitting=overfitting)
    else:
        b = lasso_coefficients(X, y, 2 * sample.n * penalty * root_mean_square(X))
        if post:
            b = refit(X, y, np.flatnonzero(b))

    slopes = b / controls.spreads  # in the units of the data
    beta = np.zeros(len(controls.design.names))
    beta[controls.positions] = slopes
    beta[0] = Y_mean - X_means @ b - controls.means @ slopes
    return LassoResult(
        f"{'Post-lasso' if post else 'Lasso'} for {name}",
        controls.design.names,
        beta,
        _no_covariance(len(beta)),
        nobs=sample.n,
        cov_type="none, since selection invalidates them",
        notes=tuple(sample.notes),
        details={"Selected": f"{np.count_nonzero(b):,} of {len(b):,}"},
        selected=controls.named(b != 0),
        _indices=Indices([controls.design], Estimates(beta, np.empty(0)), sample.frame),
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LassoResult(Result):
    """A lasso fit. ``selected`` names the regressors whose coefficients are not zero."""

    selected: tuple[str, ...]
    _indices: Indices

    def predict(self, data: pd.DataFrame | None = None) -> pd.Series:
        """X'b for the fitted rows or for ``data``."""
        return self._indices.predict(identity, data)

    def summary(self, alpha: float = 0.05, *, digits: int = 4) -> Table:
        """The coefficients that are not zero."""
        table = super().summary(alpha, digits=digits)
        shown = {"Intercept", *self.selected}
        rows = tuple((name, estimate) for name, estimate, *_ in table.rows if name in shown)
        return replace(table, columns=("estimate",), rows=rows)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"covariance": None}  # pickling would fill in all p x p of it

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, covariance=_no_covariance(len(state["names"])))


def _no_covariance(p: int) -> Array:
    return np.broadcast_to(np.nan, (p, p))  # takes no memory


def _centred(A: Array, w: Array | None) -> tuple[Array, Array]:
    """A less its weighted means, with each row times the root of its weight; and those means."""
    means = np.average(A, axis=0, weights=w)
    if w is None:
        return A - means, means
    return ((A - means).T * np.sqrt(w / w.mean())).T, means


def _require_options(post: bool, penalty: float | None, cluster: str | None) -> None:
    require_flag("post", post)
    if penalty is None:
        return
    if not isinstance(penalty, Real) or isinstance(penalty, bool) or not 0 < penalty < np.inf:
        raise InputError(f"penalty must be a positive number or None, not {penalty!r}.")
    if cluster is not None:
        raise InputError("cluster only changes the plug-in penalty. Drop it, or drop penalty.")
