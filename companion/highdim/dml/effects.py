"""Controls that cannot be learned from the other folds, and so are fitted on all the rows.

A held-out cluster's own effect appears in no training row, and a rare level's in few or none.
So these effects are taken out by least squares, as in the within estimator, and the learners
are left with the other controls.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes, Mask, dummies, pick
from companion.highdim.controls import root_mean_square
from companion.highdim.dml.weighting import times_roots, times_weights, with_mean_one
from companion.numerics.basis import RANK_TOLERANCE, orthogonalise
from companion.numerics.fixed_effects import FixedEffects

MOST_DUMMY_CELLS = 1_000_000  # below this, writing out small factors is quicker than iterating
REDUNDANT = 1e-10  # a direction with less than this share of a unit column's square is rounding
FIRST_LOOK = 200  # rows, which show that most columns vary widely
SAME = 1e-8  # standardised values that differ by less are equal but for rounding


@dataclass(frozen=True)
class Effects:
    """Factors, each as codes 0, 1, 2, ..., and further ``columns`` that are fitted with them."""

    factors: tuple[Codes, ...]
    columns: Array
    weights: Array | None = None

    def take(self, rows: Codes) -> "Effects":
        """The same for some of the rows, with the levels numbered in order of appearance."""
        factors = tuple(pd.factorize(codes[rows])[0] for codes in self.factors)
        weights = with_mean_one(pick(self.weights, rows))
        return replace(self, factors=factors, columns=self.columns[rows], weights=weights)

    def split(self, parts: list[Codes]) -> "Effects":
        """Separate effects for each of several sets of rows, and for any rows that are in none."""
        part = np.zeros(len(self.columns), dtype=np.intp)
        for number, rows in enumerate(parts, start=1):
            part[rows] = number
        factors = [codes * (len(parts) + 1) + part for codes in self.factors] or [part]
        # Most of a state's trend is one value. Net of that, it is needed only where it varies.
        net = self.columns - np.median(self.columns, axis=0)
        columns = []
        for number in np.unique(part):
            inside = part == number
            columns.append(net[:, net[inside].any(axis=0)] * inside[:, None])
        numbered = tuple(pd.factorize(codes)[0] for codes in factors)
        return replace(self, factors=numbered, columns=np.hstack(columns))

    def within(self, A: Array) -> Array:
        """The residuals of a vector, or of each column of a matrix, from these effects."""
        demeaned = self._demeaning.residuals(A)
        return demeaned - self._basis @ (self._basis.T @ times_weights(demeaned, self.weights))

    @property
    def count(self) -> int:
        """The number of coefficients, with the constant."""
        return self._demeaning.count + self._basis.shape[1]

    @cached_property
    def fixed(self) -> FixedEffects:
        """The factors alone, or a constant if there are none."""
        constant = np.zeros(len(self.columns), dtype=np.intp)
        return FixedEffects(self.factors or [constant], self.weights)

    @cached_property
    def net_columns(self) -> Array:
        """A basis for what the factors leave of the ``columns``."""
        if not self.columns.size:
            return self.columns
        left = self.fixed.residuals(self.columns)
        varying = left[:, root_mean_square(left) > RANK_TOLERANCE]
        return orthogonalise(varying).Q if varying.size else varying

    @cached_property
    def _written_out(self) -> list[Codes]:
        """The factors other than the largest, if they are small enough to become dummies."""
        others = [self.fixed.factors[j] for j in self.fixed.others]
        cells = sum(len(codes) * (codes.max() + 1) for codes in others)
        return others if cells <= MOST_DUMMY_CELLS else []

    @cached_property
    def _demeaning(self) -> FixedEffects:
        if not self._written_out:
            return self.fixed
        return FixedEffects([self.factors[self.fixed.largest]], self.weights)

    @cached_property
    def _basis(self) -> Array:
        """Orthonormal columns that span what is not removed by demeaning (Frisch-Waugh)."""
        written_out = [dummies(codes).toarray() for codes in self._written_out]
        columns = self._demeaning.residuals(np.hstack([self.columns, *written_out]))
        lengths = np.linalg.norm(columns, axis=0)
        unit = columns[:, lengths > 0] / lengths[lengths > 0]
        weighted = times_roots(unit, self.weights)
        squares, axes = np.linalg.eigh(weighted.T @ weighted)
        kept = squares > REDUNDANT
        return unit @ axes[:, kept] / np.sqrt(squares[kept])


def confined(X: Array, cluster: Codes | None) -> Mask:
    """Which standardised columns are constant except in one cluster, or one row.

    A state's dummy or trend is such a column. With that state held out, it never varies.
    """
    unit = np.arange(len(X)) if cluster is None else cluster
    few = slice(None, None, len(X) // FIRST_LOOK + 1)
    possible = np.flatnonzero(_constant_but_for_one(X[few], unit[few]))
    found = np.zeros(X.shape[1], dtype=bool)
    varies = np.ptp(X[:, possible], axis=0) > SAME
    found[possible] = varies & _constant_but_for_one(X[:, possible], unit)
    return found


def _constant_but_for_one(X: Array, unit: Codes) -> Mask:
    found = np.zeros(X.shape[1], dtype=bool)
    # Of two rows from different units, at least one holds the column's usual value.
    for row in (0, np.argmax(unit != unit[0])):
        differs = (X[row] + SAME < X) | (X[row] - SAME > X)
        first = unit[differs.argmax(axis=0)]
        found |= ~np.any(differs & (unit[:, None] != first), axis=0)
    return found
