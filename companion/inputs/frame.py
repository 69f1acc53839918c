"""Cleaned columns, by name, as plain arrays that no index can misalign."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes, Mask, renumbered
from companion.errors import InputError, listing

LARGEST_EXACT_INTEGER = 2**53  # past this, neighbouring integers are the same float


@dataclass(frozen=True)
class Labels:
    """A factor: each row's position among the levels."""

    codes: Codes
    levels: tuple[Any, ...]
    declared: pd.CategoricalDtype | None = None  # a categorical's order, unused levels included

    @classmethod
    def of(cls, values: Any) -> "Labels":
        """Any column as a factor. A whole number is the level 2, never 2.0."""
        if isinstance(values, Labels):
            return values
        if values.dtype == bool:
            return cls(values.astype(np.intp), (False, True))
        codes, levels = pd.factorize(values, sort=True)
        if levels.dtype == float:
            is_whole = (levels == levels.round()) & (np.abs(levels) < LARGEST_EXACT_INTEGER)
            levels = levels.astype(np.int64) if is_whole.all() else levels
        return cls(codes, tuple(levels.tolist()))

    def __getitem__(self, rows: Any) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def is_among(self, levels: set[Any]) -> Mask:
        """Which rows have one of these levels."""
        return np.array([level in levels for level in self.levels], dtype=bool)[self.codes]

    def without_unused(self) -> "Labels":
        used = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if used.all():
            return self
        return Labels(renumbered(self.codes), tuple(compress(self.levels, used)), self.declared)

    def recoded(self, fitted: "Labels", name: str) -> "Labels":
        """The same rows of the column ``name``, as positions among the ``fitted`` levels."""
        if self.levels == fitted.levels:
            return replace(fitted, codes=self.codes)
        position = {level: at for at, level in enumerate(fitted.levels)}
        new_code = np.array([position.get(level, -1) for level in self.levels], dtype=np.intp)
        codes = new_code[self.codes]
        if np.any(codes < 0):
            unseen = self[codes < 0].without_unused().levels
            raise InputError(
                f"Column {name!r} has the level {listing(unseen)}, which the fit never saw. "
                f"It saw {listing(fitted.levels)}."
            )
        return replace(fitted, codes=codes)

    def categorical(self) -> pd.Categorical:
        """The column with one category for each level, from which dummies are made."""
        return pd.Categorical.from_codes(self.codes, list(self.levels))

    def series(self) -> pd.Series:
        """The column as the user had it, for code such as ``I(grade >= "B")``."""
        levels = pd.Series(self.levels, dtype=self.declared)
        return levels.take(self.codes).reset_index(drop=True)


class Frame(dict[str, Any]):
    """Each column is floats, Booleans or :class:`Labels`. Floats may be views of the user's.

    ``dropped_levels`` holds the levels of each factor that were only in rows since dropped.
    """

    def __init__(
        self,
        columns: dict[str, Any],
        index: pd.Index,
        dropped_levels: dict[str, set[Any]] | None = None,
    ) -> None:
        super().__init__(columns)
        self.index = index
        self.n = len(index)
        self.dropped_levels = dropped_levels or {}

    @property
    def floats(self) -> list[str]:
        """The names of the columns of numbers."""
        return [name for name, x in self.items() if not isinstance(x, Labels) and x.dtype == float]

    def take(self, rows: Any) -> "Frame":
        return Frame({name: values[rows] for name, values in self.items()}, self.index[rows])

    def copy(self) -> "Frame":
        """A frame that later changes to the user's data cannot reach, for a result to keep."""
        copies = {name: self[name].copy() for name in self.floats}
        return Frame(self | copies, self.index)

    def without_unused_levels(self) -> "Frame":
        factors = {name: x.without_unused() for name, x in self.items() if isinstance(x, Labels)}
        return Frame(self | factors, self.index)

    def assign(self, values: dict[str, Any]) -> "Frame":
        """A frame with some columns set: numbers to an array or one value, labels to one level."""
        columns = dict(self)
        for name, value in values.items():
            if isinstance(self[name], Labels):
                columns[name] = Labels(np.zeros(self.n, np.intp), (value,))
            else:
                column = np.full(self.n, value)
                columns[name] = column.astype(float) if column.dtype.kind in "iu" else column
        return Frame(columns, self.index)

    def numbers(self, name: str) -> Array:
        """A column that must not be a factor."""
        values = self[name]
        if isinstance(values, Labels):
            raise InputError(
                f"Column {name!r} holds labels ({listing(values.levels, 3)}) where numbers are "
                "needed. Recode it by naming the label that counts as 1, for example as "
                f"(data[{name!r}] == {values.levels[-1]!r}).where(data[{name!r}].notna()), which "
                "keeps any blanks."
            )
        return np.asarray(values, dtype=float)
