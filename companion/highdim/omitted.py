"""Check the lassos' choice against the controls that they left out (Chapter 11).

The lasso admits a column for what it adds alone. Age and its square can make a hump that neither
shows alone, and many small effects can matter together. Where the rows are enough to fit every
control, an F test finds both faults.

A confounder's own effect on the outcome can also cancel what it does through the treatment, and
then the outcome's lasso cannot see it. So each check also looks at the outcome net of that part.
"""

import numpy as np
from scipy import linalg, special

from companion.arrays import Array, Codes, Mask, cluster_sums, constant_within
from companion.highdim.controls import DETERMINED, ROWS_PER_TESTED, SIGNIFICANT, with_net_outcome
from companion.highdim.discoveries import near_misses
from companion.highdim.pairs import missed_pairs
from companion.inference.jackknife import WHOLE
from companion.numerics.basis import MAX_COEFFICIENTS

JITTER = 1e-12  # lets Cholesky's method pass a redundant column
REDUNDANT = 1e-8  # of a column's square: well above what that jitter leaves


def overlooked(
    T: Array, X: Array, selected: Mask, original: Array, rows: int, cluster: Codes | None
) -> Mask:
    """The columns that matter only together: any such, or with few rows pairs and near misses.

    X is what the kept controls leave of the ``original`` columns, with ``rows`` degrees of freedom.
    """
    tested = X.any(axis=0)
    if cluster is not None:
        constant, values = constant_within(original, cluster)
        if constant.sum() * ROWS_PER_TESTED > len(values):  # these would fit the clusters' means
            tested = tested & (selected | ~constant)

    missed = np.zeros_like(selected)
    if not 0 < tested.sum() <= MAX_COEFFICIENTS:
        return missed
    room = rows // ROWS_PER_TESTED
    columns = slice(None) if tested.all() else tested  # a slice makes no copy
    if tested.sum() <= room:
        missed[columns] = missed_controls(T, X[:, columns], selected[columns], rows, cluster)
    else:
        pairs = missed_pairs(T, X[:, columns], selected[columns], room, cluster)
        singles = near_misses(T, X[:, columns], selected[columns] | pairs, room, cluster)
        missed[columns] = pairs | singles
    return missed


def missed_controls(
    T: Array, X: Array, selected: Mask, rows: int, cluster: Codes | None = None
) -> Mask:
    """If the columns not ``selected`` are jointly significant for a target, those that make it so.

    They enter in the order of their t statistics in the regression on all of X, until the rest
    explain no more than noise would. T holds the outcome, then any treatments. T and X are
    centred, and have ``rows`` degrees of freedom.

    >>> age, e = np.random.default_rng(0).uniform(-1, 1, size=(2, 200))
    >>> X = np.column_stack([age + 5, (age + 5) ** 2])
    >>> hump = (e - 3 * age**2)[:, None]
    >>> missed_controls(hump - hump.mean(), X - X.mean(axis=0), np.zeros(2, dtype=bool), 199)
    array([ True,  True])
    """
    XX = X.T @ X
    in_turn = np.argsort(~selected, kind="stable")  # the selected first
    columns = in_turn[_independent(XX[np.ix_(in_turn, in_turn)])]
    s = int(selected[columns].sum())
    q = len(columns) - s
    missed = np.zeros_like(selected)
    if q == 0:
        return missed

    # The first s columns of Q span the selected, and the other q what the omitted would add.
    root = np.linalg.cholesky(XX[np.ix_(columns, columns)])
    Q = linalg.blas.dtrsm(1.0, root, X[:, columns], side=1, lower=1, trans_a=1)
    df = rows - s - q
    critical_F = special.fdtri(q, df, 1 - SIGNIFICANT)
    for target in with_net_outcome(T, T - Q @ (Q.T @ T)).T:
        u = target - Q[:, :s] @ (target @ Q[:, :s])
        if u @ u <= DETERMINED * (target @ target):
            continue
        gains = u @ Q[:, s:]
        e = u - Q[:, s:] @ gains
        if e @ e <= DETERMINED * (u @ u):  # an exact fit needs no test
            noise = DETERMINED * (u @ u)
        else:
            # In u, an omitted control's own signal would pass for noise.
            noise = _design_effect(Q[:, s:], e, cluster) * (e @ e) / df
        if gains @ gains / q > critical_F * noise:
            missed[columns[s:][_strongest(root[s:, s:], gains, noise)]] = True
    return missed


def _design_effect(Q: Array, e: Array, cluster: Codes | None) -> float:
    """The robust variances of the entries of Q'e, over their classical variances."""
    if cluster is None:
        robust = np.einsum("ij,ij->i", Q, Q) @ e**2
    else:
        # A cluster pulls each slope its own way, which the jackknife's 1 - leverage undoes.
        # Its pull through the other slopes stays, so with few clusters this errs towards adding.
        h = cluster_sums(Q**2, cluster)
        sums = cluster_sums(Q * e[:, None], cluster) / (1 - np.where(h < WHOLE, h, 0))
        robust = np.sum(sums**2)
    return float(robust / (Q.shape[1] * np.mean(e**2)))


def _strongest(root: Array, gains: Array, noise: float) -> Codes:
    """The positions of the columns to add, given the Cholesky root of their cross-products."""
    inverse = linalg.solve_triangular(root, np.eye(len(root)), lower=True)
    t = np.abs(gains @ inverse) / np.linalg.norm(inverse, axis=0)  # but for a common factor
    order = np.argsort(-t)
    Q, _ = np.linalg.qr(root[order].T)
    falls = (gains @ Q) ** 2  # in the sum of squares, as each enters
    left = np.cumsum(falls[::-1])[::-1]  # what it and all that follow would explain
    expected = noise * np.arange(len(order), 0, -1)
    is_needed = np.logical_and.accumulate(left > expected)
    return order[is_needed]


def _independent(XX: Array) -> Mask:
    """The columns of which those before them leave something."""
    lengths = np.sqrt(XX.diagonal())
    correlations = XX / np.outer(lengths, lengths)
    root = np.linalg.cholesky(correlations + JITTER * np.eye(len(XX)))
    return root.diagonal() ** 2 > REDUNDANT
