"""Products of matrices, written once for dense ones and for sparse ones full of dummies."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from companion.arrays import Array, Matrix, dense

BLOCK_CELLS = 2**21  # 16 MB: large enough to hide Python's overhead


def row_blocks(n: int, size: int = 8192) -> list[slice]:
    """Consecutive slices of n rows, for work whose temporaries would outgrow the data."""
    return [slice(start, start + size) for start in range(0, n, size)]


def unit_rows(k: int) -> Matrix:
    """The identity matrix, whose rows pick out single coefficients. Sparse, if that is quicker."""
    return np.eye(k) if k**3 < BLOCK_CELLS else sparse.eye_array(k, format="csr")


def scale_rows(A: Matrix, factors: Array) -> Matrix:
    """Row i of A times ``factors[i]``."""
    if sparse.issparse(A):
        return sparse.csr_array(A * factors[:, None])
    return (A.T * factors).T


def gram(A: Matrix, w: Array | None, B: Matrix) -> Array:
    """The weighted cross-product A'WB."""
    weighted = A if w is None else scale_rows(A, w)
    return dense(weighted.T @ B)


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """The blocks' columns in one matrix, which is sparse if any of them is."""
    if len(blocks) == 1:
        return blocks[0]
    if any(sparse.issparse(block) for block in blocks):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.vstack([block.T for block in blocks]).T  # columns stay contiguous, for quick sums


def quadratic_forms(A: Matrix, M: Array, through: Array | None = None) -> Array:
    """a'Ma for each row a of A or, ``through`` a matrix J, a'JMJ'a.

    JMJ' is not formed, since it would lose twice as many digits as a'J does.
    """
    JM = M if through is None else through @ M
    forms = np.empty(A.shape[0])
    for rows in row_blocks(A.shape[0], 1 + BLOCK_CELLS // len(M)):
        block = A[rows]
        left = block if through is None else block @ through
        right = (JM.T @ block.T).T  # by columns, as the block is
        forms[rows] = (left * right).sum(axis=1)
    return forms
