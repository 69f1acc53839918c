"""The controls that double selection keeps whole: factors, and those it is told to keep.

A factor's effects are seldom sparse. Every state differs from the base state, so a lasso that
took a few of the dummies would leave most of the confounding behind (Chapter 11).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from formulaic.parser.types import Factor, Term
from scipy import special

from companion.arrays import Array, Codes, Mask
from companion.highdim.controls import (
    FEWEST_ROWS,
    SIGNIFICANT,
    Controls,
    has_three_levels,
    root_mean_square,
    standardised,
)
from companion.inference.absorbed import is_nested
from companion.inputs.design import split_factors
from companion.inputs.formula import Side, is_code
from companion.inputs.sample import Sample
from companion.numerics.basis import RANK_TOLERANCE, orthogonalise
from companion.numerics.fixed_effects import FixedEffects


@dataclass(frozen=True)
class Kept:
    """Columns ``X``, which start with the constant, and ``factors`` that are never expanded."""

    X: Array
    factors: Sequence[Codes]
    weights: Array | None  # with mean one

    def adding(self, factors: Iterable[Codes]) -> "Kept":
        """With more factors. One that another subdivides, as states do regions, is redundant."""
        needed: list[Codes] = []
        for codes in sorted([*self.factors, *factors], key=np.max, reverse=True):
            if not any(is_nested(finer, codes) for finer in needed):
                needed.append(codes)
        return replace(self, factors=needed)

    @cached_property
    def effects(self) -> FixedEffects | None:
        return FixedEffects(self.factors, self.weights) if self.factors else None

    @property
    def levels(self) -> int:
        """The number of fixed effects, apart from the constant."""
        return sum(int(codes.max()) for codes in self.factors)

    @property
    def count(self) -> int:
        return self.X.shape[1] + self.levels

    def residuals(self, A: Array) -> Array:
        """What is left of standardised columns, with each row times the root of its weight.

        A column of which nothing is left comes back as exact zeros.
        """
        if self.count == 1 and self.weights is None:
            return A  # it is centred already
        X = self.X
        if self.effects is not None:
            A = self.effects.residuals(A)
            X = self.effects.residuals(X)
        if self.weights is not None:
            A = A * np.sqrt(self.weights)[:, None]
            X = X * np.sqrt(self.weights)[:, None]
        left, _ = partial_out(X, A)
        return np.where(root_mean_square(left) > RANK_TOLERANCE, left, 0)


def partial_out(X: Array, A: Array) -> tuple[Array, int]:
    """The residuals of A's columns on X's, which may be collinear, and the rank of X."""
    X = X[:, X.any(axis=0)]
    if X.shape[1] == 0:
        return A, 0
    Q = orthogonalise(X).Q
    return A - Q @ np.linalg.solve(Q.T @ Q, Q.T @ A), Q.shape[1]


def always_kept(sample: Sample, always: Side) -> Kept:
    """The constant, the terms of ``always`` and the sample's absorbed factors."""
    factors, others = split_factors(always, sample.frame)
    _, X = sample.regressors(others)
    X, _, _ = standardised(X)
    weights = None if sample.weights is None else sample.unit_weights
    kept = Kept(np.column_stack([np.ones(sample.n), X]), [], weights)
    return kept.adding([*sample.absorbed_codes, *factors.values()])


def set_factors_aside(sample: Sample, controls: Side, kept: Kept) -> tuple[Kept, Side]:
    """Add the factors among the controls to ``kept``, and return the other controls too.

    Factors stay among the candidates only if together they would use up the rows. Products of
    factors are factors too, but are often written on the chance that they matter, so they may
    use up only half of the rows that remain. A factor of two levels is a single column, which
    selection cannot split.
    """
    factors, _ = split_factors(controls, sample.frame)
    single: dict[Term, Codes] = {}
    products: dict[Term, Codes] = {}
    for term in controls.terms if factors else ():
        if str(term) in factors and has_three_levels(sample, term):
            group = single if len(term.factors) == 1 else products
            group[term] = factors[str(term)]

    with_single = kept.adding(single.values())
    if not (single or products) or with_single.count > sample.n - FEWEST_ROWS:
        return kept, controls
    with_products = with_single.adding(products.values())
    if sample.n - with_products.count < (sample.n - with_single.count) / 2:
        return with_single, Side.of(term for term in controls.terms if term not in single)
    aside = single | products
    return with_products, Side.of(term for term in controls.terms if term not in aside)


def complete_terms(
    controls: Controls, T: Array, X: Array, selected: Mask, rows: int
) -> tuple[Mask, list[str]]:
    """Complete the candidate terms with a factor in them, such as state trends, that matter.

    A term enters whole if its columns are jointly significant for a target in T. Otherwise, or
    if it is too large, it stays as the lassos left it. X and T are net of the kept controls,
    which leave ``rows`` degrees of freedom. Returns the columns that entered, and the terms.
    """
    completed = np.zeros_like(selected)
    entered = []
    for term in _terms_with_factors(controls):
        short = (selected & ~term.columns) | completed
        long = short | term.with_margins
        if long.sum() > rows - FEWEST_ROWS or not X[:, term.columns].any():
            continue
        if term.is_factor or _f_test(T, X[:, short], X[:, long], rows) < SIGNIFICANT:
            completed = completed | term.with_margins
            entered.append(term.name)
    return completed, entered


def selected_names(
    controls: Controls, selected: Mask, offered: Side, whole: list[str]
) -> tuple[str, ...]:
    """The terms kept ``whole`` and the other selected columns, in the order they were offered."""
    if not whole:
        return controls.named(selected)
    positions = set(controls.positions[selected])
    spans = controls.design.term_columns
    names = []
    for term in map(str, offered.terms):
        if term in whole:
            names.append(term)
        else:
            names += [controls.design.names[at] for at in spans.get(term, ()) if at in positions]
    return tuple(names)


@dataclass(frozen=True)
class _Term:
    name: str
    columns: Mask
    with_margins: Mask  # x:C(g) has no slope for g's base level if x is a term, so it needs x
    is_factor: bool  # a computed one, such as C(age // 10)


def _terms_with_factors(controls: Controls) -> list[_Term]:
    """The terms of several columns that have a factor in them, smallest first."""
    design = controls.design
    if design.spec is None or len(design.names) == len(design.side.terms):
        return []
    kinds = {name: kind for name, (kind, _) in design.spec.encoder_state.items()}
    spans = dict(zip(design.side.terms, design.term_columns.values(), strict=True))
    found = []
    for term, span in spans.items():
        has_factor = any(kinds.get(part.expr) is Factor.Kind.CATEGORICAL for part in term.factors)
        if has_factor and len(span) > 1:
            margins = [other for other in spans if set(other.factors) <= set(term.factors)]
            positions = [at for other in margins for at in spans[other]]
            columns = np.isin(controls.positions, span)
            with_margins = np.isin(controls.positions, positions)
            is_factor = len(term.factors) == 1 and is_code(term.factors[0])
            found.append(_Term(str(term), columns, with_margins, is_factor))
    return sorted(found, key=lambda term: (not term.is_factor, term.columns.sum(), term.name))


def _f_test(T: Array, short: Array, long: Array, rows: int) -> float:
    """The smallest p-value, over the targets, of the columns that ``long`` adds to ``short``."""
    short_residuals, short_rank = partial_out(short, T)
    long_residuals, long_rank = partial_out(long, T)
    if long_rank == short_rank:
        return 1.0
    # If the added columns are noise, the share of the squares that they leave has a beta
    # distribution. That is the F test, without a division by residuals that may be zero.
    before = np.sum(short_residuals**2, axis=0)
    after = np.sum(long_residuals**2, axis=0)
    share = np.min(after[before > 0] / before[before > 0], initial=1)
    return float(special.betainc((rows - long_rank) / 2, (long_rank - short_rank) / 2, share))
