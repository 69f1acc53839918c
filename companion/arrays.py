"""Array types, and ways to pick, group and order rows."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.floating[Any]]
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]
Matrix = Any  # an Array, or a scipy.sparse array if it holds many dummies


def pick(values: Any, rows: Any) -> Any:
    """``values[rows]``, for weights or clusters that may be None."""
    return None if values is None else values[rows]


def dense(A: Matrix) -> Array:
    return A.toarray() if sparse.issparse(A) else A


def dummies(codes: Codes, levels: int | None = None) -> Matrix:
    """A sparse matrix with one row for each code, and a 1 in the column that it names."""
    n = len(codes)
    shape = (n, codes.max(initial=-1) + 1 if levels is None else levels)
    return sparse.csr_array((np.ones(n), codes, np.arange(n + 1)), shape)


def count_units(n: int, cluster: Codes | None) -> int:
    """The number of independent draws in n rows: clusters if there are any, else the rows."""
    return n if cluster is None else int(cluster.max()) + 1


def cluster_sums(A: Matrix, cluster: Codes | None, count: int | None = None) -> Matrix:
    """The rows of A added up within clusters, if there are any. There are ``count`` of them."""
    if cluster is None:
        return A
    if sparse.issparse(A):
        return sparse.csr_array(dummies(cluster, count).T @ A)
    if A.ndim == 2 and A.flags.f_contiguous:  # by columns, or SciPy would copy the whole of A
        sums = [np.bincount(cluster, column, count or 0) for column in A.T]
        return np.array(sums, dtype=float).T
    return dummies(cluster, count).T @ A


def constant_within(X: Array, cluster: Codes) -> tuple[Mask, Array]:
    """The columns that are constant within clusters, and each cluster's values of them."""
    _, first_rows = np.unique(cluster, return_index=True)
    constant = np.all(X[first_rows[cluster]] == X, axis=0)
    return constant, X[first_rows][:, constant]


def rows_by_size(cluster: Codes) -> Iterator[Codes]:
    """For each size of cluster, a table of positions that has a line for each such cluster."""
    in_order = np.argsort(cluster, kind="stable")
    sizes = np.bincount(cluster)
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        yield in_order[starts[sizes == size, None] + np.arange(size)]


def among_gaps(values: Array, complete: Mask) -> Array:
    """The complete rows' values, with NaN in the places of the others."""
    if len(values) == len(complete):
        return values
    out = np.full((len(complete), *values.shape[1:]), np.nan)
    out[complete] = values
    return out


def run_starts(columns: Iterable[Array]) -> Codes:
    """The rows that differ from the one before in any of the columns. The first does."""
    changes = reduce(np.logical_or, (column[1:] != column[:-1] for column in columns))
    return np.concatenate([[True], changes]).nonzero()[0]


def run_labels(columns: Array) -> Codes:
    """A number for each row, which rises by one wherever any of the columns changes."""
    starts = run_starts(columns)
    return np.arange(len(starts)).repeat(np.diff(starts, append=columns.shape[1]))


def renumbered(codes: Codes) -> Codes:
    """The codes as 0, 1, 2, ... in the same order, without the numbers that no row has."""
    is_present = np.bincount(codes) > 0
    return (is_present.cumsum() - 1)[codes]


def take_rows(X: Array, rows: Codes) -> Array:
    """``X[rows]`` with each column kept contiguous, which later sums over rows depend on."""
    return X.T.take(rows, axis=1).T


def canonical_order(*blocks: Array) -> Codes:
    """Positions that sort the rows by their contents, first column first.

    Random starts, folds and bootstrap draws pick rows by position. Sorting first makes
    them pick the same rows however the user's frame was ordered or its columns scaled.
    """
    first, *others = [column for block in blocks for column in np.atleast_2d(block.T)]
    order = np.argsort(first)
    # Only the ties that are left need sorting by the next column, so a full lexsort is wasteful.
    ties_with_next = np.flatnonzero(first[order[1:]] == first[order[:-1]])
    for column in others:
        if np.any(column[order[ties_with_next]] != column[order[ties_with_next + 1]]):
            order = _sorted_within_ties(order, ties_with_next, column)
            still = column[order[ties_with_next]] == column[order[ties_with_next + 1]]
            ties_with_next = ties_with_next[still]
    return order


def _sorted_within_ties(order: Codes, ties_with_next: Codes, column: Array) -> Codes:
    """``order``, with each run of tied rows sorted by ``column``."""
    ties_with_last = np.zeros(len(order) + 1, dtype=bool)
    ties_with_last[ties_with_next + 1] = True
    places = np.flatnonzero(ties_with_last[:-1] | ties_with_last[1:])
    run = np.cumsum(~ties_with_last[places])
    rows = order[places]
    result = order.copy()
    result[places] = rows[np.lexsort((column[rows], run))]
    return result
