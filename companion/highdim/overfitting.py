"""Keep the plug-in lasso's rounds from running away in a tiny sample.

There, a few columns fit much of the noise. Small residuals then lower the penalty, which admits
more columns, until everything is fitted. The same befalls columns that are constant within
clusters, for which a sample has only as many rows as it has clusters.
"""

from dataclasses import dataclass

import numpy as np

from companion.arrays import Array, Codes, Mask, constant_within

SATURATED = 0.8  # columns a row: the residuals of a larger fit say nothing about the errors
LEAST_SHRINKAGE = 2  # overfitting that does not halve the residuals is ignored, as hdm ignores it


@dataclass(frozen=True)
class Overfitting:
    """Groups of columns, each with the number of rows that it has to fit."""

    groups: tuple[tuple[Mask, int], ...]

    @classmethod
    def of(cls, X: Array, cluster: Codes | None, absorbed: int = 0) -> "Overfitting":
        """``X`` is not yet weighted. Each of ``absorbed`` fixed effects uses up a row."""
        n, p = X.shape
        every_column = (np.ones(p, dtype=bool), max(n - absorbed, 1))
        if cluster is None:
            return cls((every_column,))
        constant, values = constant_within(X, cluster)
        return cls((every_column, (constant, len(values))))

    @property
    def fewest_rows(self) -> int:
        return min(n for columns, n in self.groups if columns.any())

    def shrinkage(self, selected: Mask) -> Array:
        """For each column, roughly how far the best s of its group's p shrink n draws of noise."""
        factors = np.ones(len(selected))
        for columns, n in self.groups:
            p = int(columns.sum())
            s = int(np.sum(selected & columns))
            from_fitting = np.sqrt(n / (n - s))
            from_searching = (p / max(s, 1)) ** (s / n)
            if from_fitting * from_searching > LEAST_SHRINKAGE:
                factors[columns] = from_fitting * from_searching
        return factors

    def saturated(self, selected: Mask) -> Mask:
        """The columns of each group so fully selected that its search had better start again."""
        too_many = np.zeros(len(selected), dtype=bool)
        for columns, n in self.groups:
            if np.sum(selected & columns) > SATURATED * n:
                too_many |= columns
        return too_many


def outnumber_clusters(X: Array, cluster: Codes | None) -> bool:
    """Whether so many columns are constant within clusters that they fit any such variable.

    An exact fit then says no more than one by more columns than rows. Dummies for single clusters
    do not count: those are fixed effects, and a treatment that they fit is not identified.
    """
    if cluster is None:
        return False
    _, values = constant_within(X, cluster)
    unusual_clusters = np.sum(values != np.median(values, axis=0), axis=0)
    return bool(np.sum(unusual_clusters > 1) >= len(values) - 1)
