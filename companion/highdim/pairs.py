"""Look for pairs of controls that matter only together, where all cannot be fitted (Chapter 11).

Two columns can hide from the lasso only if they nearly cancel, as age and its square do in a
hump. So each column is paired with the one most like it, and their difference is tested.
"""

import numpy as np

from companion.arrays import Array, Codes, Mask
from companion.highdim.controls import DETERMINED, root_mean_square, with_net_outcome
from companion.highdim.lasso import cut_off, loadings
from companion.highdim.whole import partial_out
from companion.numerics.basis import RANK_TOLERANCE

ALIKE = 0.7  # two columns with less correlation cannot cancel enough to hide a strong effect
BLOCK = 500  # columns whose correlations with the rest are held at once


def missed_pairs(T: Array, X: Array, selected: Mask, room: int, cluster: Codes | None) -> Mask:
    """Pairs whose difference passes the lasso's cut-off for a target, beside those ``selected``.

    The strongest enters first, until none passes or there is no ``room`` for more columns.

    >>> age, e = np.random.default_rng(0).uniform(-1, 1, size=(2, 200))
    >>> X = np.column_stack([age + 5, e, (age + 5) ** 2])
    >>> hump = (e - 3 * age**2)[:, None]
    >>> selected = np.array([False, True, False])
    >>> missed_pairs(hump - hump.mean(), X - X.mean(axis=0), selected, 100, None)
    array([ True, False,  True])
    """
    n, p = X.shape
    Z = X / root_mean_square(X)
    partner, rho = _partners(Z)
    paired = np.flatnonzero(np.abs(rho) > ALIKE)
    differences = Z[:, paired] - rho[paired] * Z[:, partner[paired]]
    critical = cut_off(n, p, cluster)

    chosen = selected.copy()
    T_left, _ = partial_out(Z[:, selected], T)
    for target in with_net_outcome(T, T_left).T:
        while len(paired) and chosen.sum() + 2 <= room:
            t = t_ratios(target, differences, Z[:, chosen], cluster)
            if t.max() < critical:
                break
            j = paired[t.argmax()]
            chosen[[j, partner[j]]] = True
    return chosen & ~selected


def _partners(Z: Array) -> tuple[Codes, Array]:
    """For each standardised column, the other that is most like it, and their correlation."""
    n, p = Z.shape
    partner = np.empty(p, dtype=np.intp)
    for start in range(0, p, BLOCK):
        block = np.arange(start, min(start + BLOCK, p))
        likeness = np.abs(Z[:, block].T @ Z)
        likeness[block - start, block] = 0  # with itself
        partner[block] = likeness.argmax(axis=1)
    return partner, np.einsum("ij,ij->j", Z, Z[:, partner]) / n


def t_ratios(target: Array, W: Array, chosen: Array, cluster: Codes | None) -> Array:
    """The robust |t| of each column of W, if it alone joined the ``chosen`` columns."""
    u, _ = partial_out(chosen, target)
    left, _ = partial_out(chosen, W)
    t = np.zeros(W.shape[1])
    is_new = root_mean_square(left) > RANK_TOLERANCE
    if u @ u > DETERMINED * (target @ target):
        left = left[:, is_new]
        t[is_new] = np.abs(u @ left) / (np.sqrt(len(u)) * loadings(left, u, cluster))
    return t
