"""Replace the regressors by uncorrelated columns that span the same space.

Estimators run on those columns, so that neither units nor near-collinearity can cost digits,
and a redundant regressor does no harm.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from companion.arrays import Array, Mask, Matrix, dense
from companion.errors import IdentificationError, InputError
from companion.numerics.linear import gram

MAX_COEFFICIENTS = 5_000
RANK_TOLERANCE = 1e-7  # a column is redundant if the others leave less of its spread than this
GRAM_TOLERANCE = 1e-12  # the same for cross-products, which keep only half as many digits
WELL_CONDITIONED = 1e-7  # cross-products with a larger reciprocal condition number are safe
CONSTANT = 1e-6  # of a column's mean: the least spread assumed, or rounding would pass for data
CANCELLED = 1e-6  # a sum this small beside its terms is zero but for rounding
DENSE_CELLS = 10_000_000  # a sparse matrix up to this size is made dense, which is more accurate


@dataclass(frozen=True)
class Basis:
    """Columns Q = XT of full rank. Coefficients b on Q are the coefficients Tb on X.

    Adding a column of ``null`` to those changes no fitted value, so the data determine only
    the combinations of coefficients that are orthogonal to it.
    """

    Q: Matrix
    T: Array
    null: Array

    @property
    def rank(self) -> int:
        return self.T.shape[1]


def orthogonalise(X: Matrix) -> Basis:
    """A basis for the columns of X. Those of Q have mean square one, and are orthogonal if dense.

    If X starts with an intercept, so does Q.
    """
    n, k = X.shape
    if k > MAX_COEFFICIENTS:
        raise InputError(f"{k:,} coefficients is past the limit of {MAX_COEFFICIENTS:,}.")
    if k == 0:  # as with the controls of a model in differences
        return Basis(np.empty((n, 0)), np.empty((0, 0)), np.empty((0, 0)))
    if sparse.issparse(X) and n * k > DENSE_CELLS:
        return _sparse_basis(X)
    centred, means = _centre(dense(X))
    R, spread = _triangular_factor(centred, means)
    kept = _independent(R)

    if kept.all():
        square = R
        null = np.zeros((k, 0))
    else:
        rotation, square = np.linalg.qr(R[:, kept])
        null = _null_space(kept, np.linalg.solve(square, rotation.T @ R[:, ~kept]))
    T = np.zeros((k, kept.sum()))
    T[kept] = np.sqrt(n) * np.linalg.inv(square) / spread[kept, None]
    Q = (T.T @ centred.T).T

    uncentre = np.eye(k)  # coefficients on the given columns, from those on centred ones
    uncentre[0] -= means
    return Basis(Q, uncentre @ T, exact_product(uncentre, null / spread[:, None]))


def require_spare_rows(n: int, k: int) -> None:
    """Refuse a model that fits every row whatever the data, or that has nothing to estimate."""
    if n <= k:
        raise IdentificationError(f"{k:,} coefficients need more than {n:,} rows.")
    if k == 0:
        raise IdentificationError("Every regressor is zero in all the rows used.")


def undetermined(X: Matrix) -> Mask:
    """Which coefficients the rows of X fail to pin down."""
    if X.shape[0] == 0:
        return np.ones(X.shape[1], dtype=bool)
    return np.asarray(orthogonalise(X).null.any(axis=1))


def independent_columns(X: Array) -> Mask:
    """The columns that add something to those before them. They span the same space as X."""
    R, _ = _triangular_factor(*_centre(X))
    return _independent(R)


def exact_product(A: Matrix, B: Array) -> Array:
    """AB, with exact zeros where the terms of a sum cancel."""
    product = A @ B
    size = abs(A) @ abs(B)
    return np.where(abs(product) > CANCELLED * size, product, 0.0)


def _centre(X: Array) -> tuple[Array, Array]:
    """X less its means, and the means. Nothing is subtracted unless X has an intercept."""
    means = np.zeros(X.shape[1])
    if np.all(X[:, 0] == 1):
        means[1:] = X[:, 1:].mean(axis=0)
    return X - means, means


def _triangular_factor(centred: Array, means: Array) -> tuple[Array, Array]:
    """The R of a QR decomposition of the columns, each divided by its length; and the lengths."""
    cross = centred.T @ centred
    spread = np.maximum(np.sqrt(cross.diagonal()), CONSTANT * np.sqrt(len(centred)) * abs(means))
    spread[spread == 0] = 1
    # Cholesky's method is quickest, but squares the condition number, so hard cases use QR.
    # A column of zeros, such as an absorbed intercept, is no hard case: it is lent a length.
    lent = np.diag(cross.diagonal() == 0)
    R, failed = linalg.lapack.dpotrf(cross / np.outer(spread, spread) + lent)
    if failed or linalg.lapack.dpocon(R, 1)[0] < WELL_CONDITIONED:
        R = np.linalg.qr(centred / spread, mode="r")
    else:
        R = R - lent
    return R, spread


def _independent(R: Array) -> Mask:
    """Gram-Schmidt: keep each column of which those kept so far leave something."""
    n, k = R.shape
    if n == k and abs(R.diagonal()).min() >= RANK_TOLERANCE:
        return np.ones(k, dtype=bool)
    kept = np.zeros(k, dtype=bool)
    found = np.zeros((k, n))
    for j, column in enumerate(R.T):
        for _ in range(2):  # a second pass removes what rounding left of the first
            column = column - (found[:j] @ column) @ found[:j]
        length = np.linalg.norm(column)
        if length >= RANK_TOLERANCE:
            kept[j] = True
            found[j] = column / length
    return kept


def _null_space(kept: Mask, recipes: Array) -> Array:
    """One direction for each redundant column, from its coefficients on the kept ones."""
    null = np.zeros((len(kept), recipes.shape[1]))
    null[kept] = np.where(abs(recipes) > CANCELLED, -recipes, 0.0)
    null[~kept] = np.eye(null.shape[1])
    return null


def _sparse_basis(X: Matrix) -> Basis:
    """Orthogonalise the few full columns, and only scale the dummies, so that Q stays sparse."""
    n, k = X.shape
    full = (X != 0).sum(axis=0) > n / 2
    lengths = np.sqrt((X * X).sum(axis=0) / n)
    T = np.diag(1 / np.where(lengths > 0, lengths, 1))[:, ~full]
    null = np.zeros((k, 0))
    if full.any():
        part = orthogonalise(X[:, full].toarray())
        place = np.eye(k)[:, full]
        T = np.hstack([place @ part.T, T])
        null = place @ part.null
    Q = X @ sparse.csr_array(T)

    cross = gram(Q, None, Q) / n
    _, pivots, rank, _ = linalg.lapack.dpstrf(cross, tol=GRAM_TOLERANCE * len(cross))
    kept = np.isin(np.arange(len(cross)), pivots[:rank] - 1)  # LAPACK counts from one
    if not kept.all():
        recipes = np.linalg.solve(cross[kept][:, kept], cross[kept][:, ~kept])
        null = np.hstack([null, exact_product(T, _null_space(kept, recipes))])
    return Basis(Q[:, kept], T[:, kept], null)
