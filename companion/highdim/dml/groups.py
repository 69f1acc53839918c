"""The groups of ``by``, each of which gets an effect of its own (Chapter 17)."""

from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array, Codes
from companion.errors import IdentificationError, InputError, Notes, listing
from companion.highdim.controls import DETERMINED, FEWEST_ROWS
from companion.inputs.columns import read
from companion.inputs.formula import Side, parse_side
from companion.inputs.frame import Labels
from companion.inputs.sample import Sample

MOST_GROUPS = 100  # a column with more values is a measurement, and needs to be cut into bins


class Group(NamedTuple):
    """One value of the column, and its name, such as ``"female=1"``."""

    level: Any
    name: str
    rows: Codes


def with_groups(controls: Side, by: str | None, absorbed: tuple[str, ...]) -> Side:
    """The controls, with the groups as a factor unless they already use that column.

    A score has mean zero within a group only if the nuisances condition on the group.
    """
    if by is None or by in controls.variables or by in absorbed:
        return controls
    factor = parse_side(f"C(`{by}`)", "by").terms[1:]
    return Side.of([*controls.terms, *factor])


def read_groups(by: str | None, data: Any, sample: Sample, order: Codes) -> list[Group]:
    """Each group's rows among the sample's, once those are put in ``order``."""
    if by is None:
        return []
    # All the user's levels count, so that none can vanish along with rows that were dropped.
    given = Labels.of(read(data, [by], [by])[0][by])
    levels = list(given.levels if given.declared is None else given.declared.categories)
    if not 2 <= len(levels) <= MOST_GROUPS:
        raise InputError(
            f"by needs from 2 to {MOST_GROUPS} groups, but {by!r} has {len(levels):,}. "
            "A measurement can be cut into groups with pd.qcut."
        )

    used = Labels.of(read(data, [by], [by], rows=np.flatnonzero(sample.used))[0][by])
    code_of = {level: code for code, level in enumerate(used.levels)}
    codes = used.codes[order]
    return [
        Group(level, f"{by}={level}", np.flatnonzero(codes == code_of.get(level, -1)))
        for level in levels
    ]


def estimable(groups: list[Group], names: list[str], left: Array, notes: Notes) -> list[Group]:
    """The groups that can have an effect. A warning names the others.

    ``left`` is the standardised treatment and any instrument, less the groups' fixed effects.
    """
    faults = {group.name: _fault(names, left[group.rows]) for group in groups}
    sound = [group for group in groups if not faults[group.name]]
    if len(sound) == len(groups):
        return groups
    reasons = [
        f"{listing([name for name in faults if faults[name] == fault])} {fault}"
        for fault in dict.fromkeys(filter(None, faults.values()))
    ]
    text = f"No effect is given for the group {'; or for '.join(reasons)}."
    if len(sound) < 2:
        advice = (
            "Merge groups. If there are fixed effects, cp.ols with an interaction lets the groups "
            "share them."
        )
        raise IdentificationError(" ".join([text, advice, *notes]))
    notes.warn(f"{text} Merge groups to include their rows, which count in the overall effect.")
    return sound


def _fault(names: list[str], left: Array) -> str | None:
    if len(left) < FEWEST_ROWS:
        return f"(under {FEWEST_ROWS} rows)" if len(left) else "(no rows)"
    for name, values in zip(names, left.T, strict=True):
        if values.var() < DETERMINED:
            return f"({name!r} does not vary there, apart from any fixed effects)"
    return None
