"""Code interactions as if the main effects that ``absorb=`` takes out were in the formula.

In an event study, ``treated:C(year)``, the units' effects absorb ``treated``. A dummy for every
year would add up to it, and leave all of them undetermined. With ``treated`` among the terms the
base year is left out, as the user expects.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from formulaic.parser.types import Factor, Term

from companion.arrays import Matrix
from companion.inputs.design import Design, build
from companion.inputs.formula import Side, is_column, plain
from companion.inputs.frame import Frame, Labels
from companion.inputs.sample import codes_of
from companion.numerics.fixed_effects import FixedEffects
from companion.results.predictions import Indices


def build_around(
    effects: FixedEffects | None, side: Side, frame: Frame
) -> tuple[Design, Matrix, list[Term]]:
    """The side's design and matrix, with any absorbed margins added, and those margins."""
    margins = [] if effects is None else _absorbed_margins(side, frame, effects)
    if margins:  # each must come before the interactions that it belongs to
        side = Side.of(sorted([*side.terms, *margins], key=lambda term: term.degree))
    design, X = build(side, frame, sparse=effects is None)
    return design, X, margins


def _absorbed_margins(side: Side, frame: Frame, effects: FixedEffects) -> list[Term]:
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


def absorbed_variables(indices: Indices, absorbed: Sequence[str]) -> list[str]:
    """The variables whose own effect is among the fixed effects, even if no term shows it."""
    if not absorbed:
        return []
    frame = indices.frame
    effects = FixedEffects([codes_of(frame[name]) for name in absorbed], np.ones(frame.n))
    alone = {name: plain(name).terms[-1] for name in indices.designs[0].variables}
    return [name for name, term in alone.items() if _is_absorbed(term, frame, effects)]


def _numbers(term: Term, frame: Frame) -> set[Factor]:
    """The parts of a term that are plain columns of numbers."""
    columns = filter(is_column, term.factors)
    return {part for part in columns if not isinstance(frame[part.expr], Labels)}


def _is_absorbed(term: Term, frame: Frame, effects: FixedEffects) -> bool:
    """The effects explain an arbitrary mix of the term's columns only if they explain each."""
    _, X = build(Side.of([term]), frame, sparse=True)
    mix = np.random.default_rng(0).normal(size=X.shape[1])
    return not effects.residuals(X @ mix).any()
