"""Leave out a whole cluster, by rotating its rows until each acts alone (Chapter 14).

A and B are as in ``leverage``. Without cluster g the estimates move by -(A'A - A_g'A_g)^(-1) s_g.
Rotate the rows x of A_g until any two have x_i'B x_j = 0, which leaves A_g'A_g as it was. By
Woodbury's identity the move is then -B t_g, where

    t_g = s_g + the sum over g's rotated rows of x x'B s_g / (1 - h).

For a cluster of one row this is s_g / (1 - h), as in HC3.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from companion.arrays import Array, Codes, Mask, Matrix, cluster_sums, rows_by_size
from companion.inference.leverage import SLIGHT, inflation
from companion.numerics.linear import scale_rows

ROTATED_CELLS = 30_000_000  # rotated rows are no longer sparse, so only this much of them is kept


class Rotated(NamedTuple):
    """Rows that each act alone, with their leverage and their unit."""

    rows: Matrix
    h: Array
    unit: Codes


def dense_clusters(given: Rotated, s: Array, root: Array, whole: float) -> tuple[Array, Rotated]:
    """Each cluster's t_g, from its score s_g, and the rotated rows. B is root root'.

    Only clusters that have leverage are rotated. The others' own rows give t_g to five digits.
    """
    heavy = np.bincount(given.unit, given.h, len(s)) > SLIGHT
    rotated = _rotated_clusters(given, heavy, root, whole)
    Bs = s @ root @ root.T
    t = s + _correction(rotated, Bs)
    if not heavy.all():
        t += _correction(given, Bs * ~heavy[:, None])
    return t, rotated


def _correction(rotated: Rotated, Bs: Array) -> Array:
    """t_g - s_g for each cluster, given B s_g."""
    x, h, unit = rotated
    pull = np.vecdot(x, Bs.take(unit, axis=0)) * inflation(h)
    return cluster_sums(scale_rows(x, pull), unit, len(Bs))


def _rotated_clusters(given: Rotated, chosen: Mask, root: Array, whole: float) -> Rotated:
    """The rotated rows of the ``chosen`` clusters. Those of one size are rotated together."""
    members = np.flatnonzero(chosen[given.unit])
    unroot = np.linalg.inv(root)

    parts = [Rotated(given.rows[:0], given.h[:0], given.unit[:0])]
    for positions in rows_by_size(given.unit[members]):
        own = members[positions]
        rows, h = _rotate(given.rows[own] @ root)
        unit = np.repeat(given.unit[own[:, 0]], h.shape[1])
        x = rows.reshape(len(unit), -1) @ unroot
        parts.append(Rotated(x, rounded(h.ravel(), whole), unit))
    return Rotated(*(np.concatenate(values) for values in zip(*parts, strict=True)))


def sparse_clusters(given: Rotated, s: Matrix, B: Array, whole: float) -> tuple[Matrix, Rotated]:
    """As ``dense_clusters``, one cluster at a time, on only the columns that it uses."""
    G, p = s.shape
    members = sparse.csr_array((np.ones(len(given.h)), (given.unit, np.arange(len(given.h)))))
    t = sparse.lil_array((G, p))
    parts = []
    for g in np.unique(given.unit):
        own = members.indices[members.indptr[g] : members.indptr[g + 1]]
        block = given.rows[own]
        used = np.unique(block.indices)
        root = np.linalg.cholesky(B[np.ix_(used, used)])
        rows, h = _rotate(block[:, used] @ root)
        h = rounded(h, whole)
        x = rows @ np.linalg.inv(root)

        s_g = s[[g]].toarray()[0, used]
        t[g, used] = s_g + (rows @ (root.T @ s_g) * inflation(h)) @ x

        if x.size > ROTATED_CELLS / G:  # the given rows then give rough degrees of freedom
            parts.append(Rotated(block, given.h[own], given.unit[own]))
            x = x[h == 1]
            h = h[h == 1]
        spread_out = sparse.csr_array(x) @ sparse.eye_array(p, format="csr")[used]
        parts.append(Rotated(spread_out, h, np.full(len(h), g)))

    stacked = Rotated(
        sparse.vstack([part.rows for part in parts], format="csr"),
        np.concatenate([part.h for part in parts]),
        np.concatenate([part.unit for part in parts]),
    )
    return sparse.csr_array(t), stacked


def _rotate(K: Array) -> tuple[Array, Array]:
    """Orthogonal rows with the same cross-products as K's, and their squared lengths.

    K is one cluster's rows of A times B's root, or a stack of clusters of one size.
    """
    size, p = K.shape[-2:]
    if size < p:
        h, rotation = np.linalg.eigh(K @ K.mT)
        return rotation.mT @ K, h
    h, axes = np.linalg.eigh(K.mT @ K)
    return np.sqrt(np.maximum(h, 0))[..., None] * axes.mT, h


def rounded(h: Array, whole: float) -> Array:
    """Leverage with its rounding error removed at both ends: above ``whole`` it is exactly 1."""
    return np.where(h > whole, 1.0, np.maximum(h, 0))
