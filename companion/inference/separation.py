"""Separation: regressors that predict some rows perfectly, and so have no finite coefficient.

The likelihood keeps rising as those coefficients run off to infinity. In the limit the rows
add nothing to it, so the other coefficients are those of a fit to the remaining rows.
"""

from collections.abc import Sequence

import numpy as np

from companion.arrays import Array, Mask, Matrix
from companion.errors import IdentificationError, listing
from companion.inputs.sample import Sample
from companion.numerics.basis import exact_product, orthogonalise, undetermined

CERTAIN = 5.0  # a probit index past this predicts its row with probability 0.9999997
ROWS_PER_COLUMN = 200  # enough to meet all but rare dummies


def separated_rows(X: Matrix, margin: Array) -> Mask:
    """The rows predicted with certainty by coefficients on which no other row bears.

    ``margin`` is the probit index of what each row did, where Newton's method stopped.
    """
    certain = margin > CERTAIN
    if certain.all() or not certain.any():
        return certain
    rest = np.flatnonzero(~certain)
    # What a few of the other rows determine, they all do, and that usually settles the matter.
    if not undetermined(X[rest[:: 1 + len(rest) // (ROWS_PER_COLUMN * X.shape[1])]]).any():
        return np.zeros_like(certain)
    null = orthogonalise(X[rest]).null
    return certain & exact_product(X, null).any(axis=1)


def runaway(X: Matrix, names: Sequence[str], separated: Mask) -> list[str]:
    """The coefficients that only the ``separated`` rows bear on."""
    lost = undetermined(X[~separated]) & ~undetermined(X)
    return [name for name, is_lost in zip(names, lost, strict=True) if is_lost]


def determines_nothing(X: Matrix) -> bool:
    """Whether these rows give no coefficient, and no comparison of two kinds of row either.

    Losing a factor's base level loses all its coefficients, but the other levels still compare.
    """
    return bool(undetermined(X).all()) and (not abs(X).sum() or orthogonalise(X).rank < 2)


def set_aside(sample: Sample, X: Matrix, names: Sequence[str], separated: Mask) -> Sample:
    """The sample without the ``separated`` rows, with a note that counts them."""
    rest = X[~separated]
    blamed = runaway(X, names, separated)
    if determines_nothing(rest) or rest.shape[0] <= orthogonalise(rest).rank:
        raise complete_separation(blamed, separated)
    sample.notes.warn(
        f"Separation: {listing(blamed or names)} can predict {separated.sum():,} rows perfectly, "
        "and no finite estimate exists for them. Those rows are set aside."
    )
    sample.notes.unbounded |= set(blamed)
    return sample.subset(~separated)


def complete_separation(blamed: Sequence[str], separated: Mask) -> IdentificationError:
    """The error for data that leave nothing to estimate once the separated rows have gone."""
    return IdentificationError(
        f"Separation: {listing(blamed)} can predict {np.sum(separated):,} rows perfectly, and "
        "the other rows determine nothing. No finite estimate exists: drop the variable."
    )
