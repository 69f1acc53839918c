"""Code interactions as if the main effects that ``absorb=`` takes out were in the formula.

In an event study, ``treated:C(year)``, the units' effects absorb ``treated``. A dummy for every
year would add up to it, and leave all of them undetermined. With ``treated`` among the terms the
base year is left out, as the user expects.
"""

from itertools import combinations

import numpy as np
from formulaic.parser.types import Factor, Term

from companion.inputs.design import build
from companion.inputs.formula import Side, is_column
from companion.inputs.frame import Frame, Labels
from companion.numerics.fixed_effects import FixedEffects


def absorbed_margins(side: Side, frame: Frame, effects: FixedEffects) -> list[Term]:
    """The parts of interactions that the formula leaves out, and the effects explain entirely."""
    margins = dict.fromkeys(
        Term(parts)
        for term in side.terms
        for size in range(1, len(term.factors))
        for parts in combinations(term.factors, size)
        if _numbers(term, frame) <= set(parts)  # only a factor has a level to leave out
    )
    missing = [margin for margin in margins if margin not in side.terms]
    return [margin for margin in missing if _is_absorbed(margin, frame, effects)]


def with_margins(side: Side, margins: list[Term]) -> Side:
    """The side with these terms added, before the interactions that they belong to."""
    if not margins:
        return side
    return Side.of(sorted([*side.terms, *margins], key=lambda term: term.degree))


def _numbers(term: Term, frame: Frame) -> set[Factor]:
    """The parts of a term that are plain columns of numbers."""
    columns = filter(is_column, term.factors)
    return {part for part in columns if not isinstance(frame[part.expr], Labels)}


def _is_absorbed(term: Term, frame: Frame, effects: FixedEffects) -> bool:
    """The effects explain an arbitrary mix of the term's columns only if they explain each."""
    _, X = build(Side.of([term]), frame, sparse=True)
    mix = np.random.default_rng(0).normal(size=X.shape[1])
    return not effects.residuals(X @ mix).any()
