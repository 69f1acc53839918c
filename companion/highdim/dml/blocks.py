"""Terms that are each too slight to be selected, and so enter together by ridge (Chapter 12).

A *surface* is a sum of many bumps, or radial basis functions, in one to three controls. It follows
years of seasons, or prices over a map. *Slopes* give a control its own slope in each level of a
factor. Either is fitted only where there is a sign of its pattern.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from companion.arrays import Array, Codes, cluster_sums
from companion.highdim.dml.effects import SAME
from companion.highdim.dml.forward import Selection
from companion.highdim.dml.linear import solve_ridge
from companion.highdim.dml.terms import CAP, Piece, Term, is_binary
from companion.numerics.linear import row_blocks

FALSE_BLOCKS = 0.02  # about the chance that noise alone gets a block fitted
MOST_BLOCKS = 3
MANY_TERMS = 6  # in the same one or two controls: a simple curve or interaction needs fewer
MANY_IN_A_TRIO = 10
ROWS_PER_CELL = 15  # of the grid on which a surface is sought
BUMPS = (40, 100, 250)  # in a coarse, a middling and a fine surface
ROWS_PER_BUMP = 4  # with fewer, that surface is not tried
WIDTH = 1.5  # of a bump, in units of the farthest distance from any row to a centre
PENALTIES = np.logspace(-3, 4, 8)
UNDERSMOOTHING = 0.1  # of the penalty that predicts best, since what it shrinks away is bias
ROWS = 400  # at a time, and COLUMNS likewise, since all the bumps would far outweigh the data
COLUMNS = 4
FOLDS = 3  # of whole clusters, where there are any

Features = Callable[[Array], Array]  # from the standardised controls to a block's columns


@dataclass(frozen=True, eq=False)
class Block:
    """A sum of features, each times its weight in w."""

    features: Features
    w: Array

    def __call__(self, Z: Array) -> Array:
        return np.concatenate(
            [self.features(Z[rows]) @ self.w for rows in row_blocks(len(Z), ROWS)]
        )


class Pattern(NamedTuple):
    """How clearly the residuals show a pattern, and the sets of features that could follow it."""

    columns: set[int]  # the controls that it is made of
    statistic: float
    candidates: Callable[[], list[Features]]
    many_terms: int = MANY_TERMS


def with_blocks(selection: Selection, leading: Codes) -> Selection:
    """Add a block for each target, for as long as there is a sign that one is needed."""
    curved = [j for j in leading.tolist() if not is_binary(selection.training.Z[:, j])]
    curves = [_columns(term) for term in selection.terms if _is_curve(term)]
    for _ in range(MOST_BLOCKS):
        needed = _needed([*_surfaces(selection, curved), *_slopes(selection)], curves)
        if needed is None:
            break
        fits = [_ridge(selection, features) for features in needed.candidates()]
        _, terms = min(fits, key=lambda fit: fit[0])
        selection = selection.offer(dict.fromkeys(terms, 0.0))  # free, unless they add nothing
        curves = [columns for columns in curves if not columns <= needed.columns]
    return selection


def _needed(patterns: list[Pattern], curves: list[set[int]]) -> Pattern | None:
    """The pattern that the residuals show or, failing that, one from which many terms were taken.

    Those terms have fitted the clearest part of it, and hide the rest from the test.
    """
    if not patterns:
        return None
    clearest = max(patterns, key=lambda pattern: pattern.statistic)
    if clearest.statistic > -special.ndtri(FALSE_BLOCKS / len(patterns)):
        return clearest

    def surplus(pattern: Pattern) -> int:
        return sum(columns <= pattern.columns for columns in curves) - pattern.many_terms

    fullest = max(patterns, key=surplus)
    return fullest if surplus(fullest) >= 0 else None


def zheng_statistic(R: Array, cells: Codes, groups: Codes | None) -> float:
    """How far the residuals R agree within cells. It is about standard normal if they do not.

    After Zheng (1996), it adds up the product of every two residuals in a cell. Two from one
    cluster are left out.
    """
    if groups is not None:
        G = groups.max() + 1
        pairs, pair = np.unique(cells * G + groups, return_inverse=True)
        R = cluster_sums(R, pair)
        cells = pairs // G
    products = 0.0
    variance = 0.0
    for r in R.T:
        squares = np.bincount(cells, r * r)
        products += np.sum(np.bincount(cells, r) ** 2 - squares)
        variance += 2 * (squares @ squares - (r * r) @ (r * r))
    return float(products / np.sqrt(max(variance, 1)))


def bumps(columns: list[int], centres: Array, width: float, Z: Array) -> Array:
    """exp(-|x - c|^2 / (2 width^2)) for each centre c, where x holds the controls ``columns``."""
    X = Z[:, columns].clip(-CAP, CAP)
    return np.exp(-cdist(X, centres, "sqeuclidean") / (2 * width**2))


def times_dummies(column: int, dummies: Codes, Z: Array) -> Array:
    """One control times each of some standardised dummies."""
    return Z[:, [column]].clip(-CAP, CAP) * Z[:, dummies]


def _surfaces(selection: Selection, curved: Sequence[int]) -> list[Pattern]:
    """A pattern for each control, each pair, and each trio that holds the clearest pair."""
    training = selection.training
    R = selection.noise
    n = len(R)
    if n < ROWS_PER_BUMP * BUMPS[0]:
        return []
    ranks = {j: _ranks(training.Z[:, j]) for j in curved}

    def pattern(*columns: int) -> Pattern:
        side = round((n / ROWS_PER_CELL) ** (1 / len(columns)))
        cells = sum(ranks[j] * side // n * side**place for place, j in enumerate(columns))
        statistic = zheng_statistic(R, np.asarray(cells), training.groups)
        return Pattern(set(columns), statistic, partial(_coarse_to_fine, training.Z, list(columns)))

    pairs = {pair: pattern(*pair) for pair in combinations(curved, 2)}
    clearest = max(pairs, key=lambda pair: pairs[pair].statistic, default=())
    trios = [pattern(*clearest, j) for j in curved if clearest and j not in clearest]
    trios = [trio._replace(many_terms=MANY_IN_A_TRIO) for trio in trios]
    return [*map(pattern, curved), *pairs.values(), *trios]


def _ranks(x: Array) -> Codes:
    """How many values lie below each one."""
    _, value, counts = np.unique(x, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts)[value]


def _coarse_to_fine(Z: Array, columns: list[int]) -> list[Features]:
    """Sets of bumps, each centred on the row that is farthest from those before it."""
    X = Z[:, columns].clip(-CAP, CAP)
    centres = [X[np.linalg.norm(X, axis=1).argmin()]]
    distances = np.linalg.norm(X - centres[0], axis=1)
    surfaces: list[Features] = []
    for count in BUMPS:
        if count * ROWS_PER_BUMP > len(X) or not distances.any():
            break
        while len(centres) < count and distances.any():
            gap = distances.max()
            centres.append(X[distances.argmax()])
            distances = np.minimum(distances, np.linalg.norm(X - centres[-1], axis=1))
        surfaces.append(partial(bumps, columns, np.array(centres), WIDTH * gap))
    return surfaces


def _slopes(selection: Selection) -> Iterator[Pattern]:
    """A pattern for each control's slope in each factor whose dummies are among the controls."""
    training = selection.training
    Z = training.Z
    for levels in () if training.effects is None else training.effects.factors:
        means = cluster_sums(Z, levels) / np.bincount(levels)[:, None]
        within = Z - means[levels]
        varies = abs(within).max(axis=0) > SAME
        dummies = np.array([j for j in np.flatnonzero(~varies) if is_binary(Z[:, j])], dtype=int)
        if not Z[:, dummies].any():
            continue
        R = selection.noise
        for j in np.flatnonzero(varies).tolist():
            statistic = zheng_statistic(R * within[:, [j]], levels, training.groups)
            yield Pattern({j, *dummies}, statistic, partial(_slope_features, j, dummies))


def _slope_features(column: int, dummies: Codes) -> list[Features]:
    return [partial(times_dummies, column, dummies)]


def _ridge(selection: Selection, features: Features) -> tuple[float, list[Term]]:
    """The cross-validated error of a ridge regression on the features, and each target's block."""
    Z = selection.training.Z
    own = _cross_products_by_fold(selection, features)
    BB = np.sum([BB_k for BB_k, _ in own], axis=0)
    BR = np.sum([BR_k for _, BR_k in own], axis=0)

    errors = np.zeros(len(PENALTIES))
    for BB_k, BR_k in own:
        for at, penalty in enumerate(PENALTIES):
            W = solve_ridge(BB - BB_k, BR - BR_k, penalty, len(Z))
            errors[at] += np.sum(W * (BB_k @ W - 2 * BR_k))  # |R - BW|^2, less |R|^2

    W = solve_ridge(BB, BR, UNDERSMOOTHING * PENALTIES[errors.argmin()], len(Z))
    spreads = np.maximum(Block(features, W)(Z).std(axis=0), SAME)  # terms are standardised
    return errors.min(), [(Block(features, w),) for w in (W / spreads).T]


def _cross_products_by_fold(selection: Selection, features: Features) -> list[tuple[Array, Array]]:
    B = _partialled(selection, features)
    R = selection.R @ selection.whitener
    groups = selection.training.groups
    fold = (np.arange(len(B)) if groups is None else groups) % FOLDS
    return [_cross_products(B, R, np.flatnonzero(fold == k)) for k in range(FOLDS)]


def _partialled(selection: Selection, features: Features) -> Array:
    """What the chosen terms leave of the features, in single precision to halve the memory."""
    Z = selection.training.Z
    B = np.empty((len(Z), features(Z[:1]).shape[1]), dtype=np.float32)
    for rows in row_blocks(len(B), ROWS):
        B[rows] = features(Z[rows])
    for columns in row_blocks(B.shape[1], COLUMNS):
        B[:, columns] = selection.partial_out(B[:, columns].astype(float))
    return B


def _cross_products(B: Array, R: Array, rows: Codes) -> tuple[Array, Array]:
    """B'B and B'R in some of the rows."""
    BB = np.zeros((B.shape[1], B.shape[1]))
    BR = np.zeros((B.shape[1], R.shape[1]))
    for block in row_blocks(len(rows), ROWS):
        part = B[rows[block]].astype(float)
        BB += part.T @ part
        BR += part.T @ R[rows[block]]
    return BB, BR


def _is_curve(term: Term) -> bool:
    """Whether a term bends or multiplies single controls."""
    is_of_pieces = all(isinstance(piece, Piece) for piece in term)
    return is_of_pieces and (len(term) > 1 or term[0].shape != "line")


def _columns(term: Term) -> set[int]:
    return {piece.column for piece in term}
