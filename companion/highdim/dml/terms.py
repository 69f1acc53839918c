"""The terms of the series learner, each a product of simple pieces, and which ones to try."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array, Codes

# A logarithm's origin lies below the least value, by a share of that value's gap from the mean.
# Firms' sizes or countries' populations span several powers of ten, and need the small shares.
LOG_SHIFTS = (0.5, 0.05, 0.005)
SHAPES: dict[str, Callable[[Array, float], Array]] = {
    "line": lambda x, knot: x,
    "kink": lambda x, knot: np.abs(x - knot),
    "sine": lambda x, knot: np.sin(x),
    "cosine": lambda x, knot: np.cos(x),
    "logarithm": lambda x, knot: np.log(x - knot),
    "above": lambda x, knot: 1.0 * (x > knot),
    "below": lambda x, knot: 1.0 * (x <= knot),
}
CAP = 4  # standard deviations, where curves stop so that they do not explode at a far-out row
MOST_KNOTS = 32  # in one control: more would cost time, and remove no bias that could be seen
SYMMETRIC = 1e-9  # a standardised column whose two ends differ by less has no longer side
ABOVE_NOISE = 1.2  # a margin, since in a finite sample the largest spread of noise varies
SHORTLIST = 60  # products that go on from one screening to the exact selection
SCORE_DECIMALS = 6  # scores that agree this far are equal but for rounding


class Piece(NamedTuple):
    """A function of one standardised control, which is first held between -cap and cap.

    A logarithm's control is also held at or above a ``floor``, which lies above its origin.
    """

    shape: str
    column: int
    knot: float = 0.0
    cap: float = np.inf
    floor: float = -np.inf

    def __call__(self, Z: Array) -> Array:
        x = Z[:, self.column]
        if self.cap < np.inf:
            x = np.minimum(np.maximum(x, -self.cap), self.cap)
        if self.floor > -np.inf:
            x = np.maximum(x, self.floor)
        return SHAPES[self.shape](x, self.knot)


@dataclass(frozen=True, eq=False)
class Component:
    """A principal component: the sum of the controls, each times its weight in w."""

    w: Array
    shape = "component"

    def __call__(self, Z: Array) -> Array:
        return Z @ self.w


Term = tuple[Any, ...]  # pieces, or other functions of the controls, to be multiplied


def evaluate(terms: Sequence[Term], Z: Array) -> Array:
    """A column for each term. A piece that several products share is computed once."""
    in_products = {piece for term in terms if len(term) > 1 for piece in term}
    known = {piece: piece(Z) for piece in in_products}
    B = np.ones((len(Z), len(terms)), order="F")
    for column, term in zip(B.T, terms, strict=True):
        for piece in term:
            column *= known[piece] if piece in known else piece(Z)
    return B


def lines(columns: Sequence[int] | Codes) -> list[Term]:
    """The controls themselves."""
    return [(Piece("line", j),) for j in columns]


def components(Z: Array, count: int) -> list[Term]:
    """Of the first ``count`` principal components of standardised controls, those that stand out.

    Unrelated controls would give none a spread above 1 + sqrt(p / n) (Marchenko and Pastur).
    """
    from sklearn.utils.extmath import randomized_svd

    n, p = Z.shape
    _, lengths, axes = randomized_svd(Z, count, random_state=0)
    spreads = lengths / np.sqrt(n)
    strong = spreads > ABOVE_NOISE * (1 + np.sqrt(p / n))
    return [(Component(w),) for w in axes[strong] / spreads[strong, None]]


def is_binary(x: Array) -> bool:
    """Whether x has at most two values, so that every function of it is a line."""
    return bool(np.all((x == x.min()) | (x == x.max())))


def longer_side(Z: Array) -> Array:
    """The sign that puts each standardised column's longer tail on the right."""
    return np.where(Z.max(axis=0) + Z.min(axis=0) < -SYMMETRIC, -1.0, 1.0)


def kinks(Z: Array, column: int, cap: float) -> list[Term]:
    """|x - c| at about n^(1/3) quantiles c. With the line itself, these make a linear spline."""
    n = len(Z)
    count = min(round(n ** (1 / 3)), MOST_KNOTS)
    ranks = np.arange(1, count + 1) * n // (count + 1)
    knots = np.unique(np.sort(Z[:, column])[ranks])
    return [(Piece("kink", column, knot, cap),) for knot in knots.tolist()]


def logarithms(Z: Array, column: int) -> list[Term]:
    """Steep where a skewed control's values crowd, and nearly flat in its long tail.

    The gentlest comes first.
    """
    least = float(Z[:, column].min())
    origins = [least - share * abs(least) for share in LOG_SHIFTS]
    return [(Piece("logarithm", column, origin, floor=least),) for origin in origins]


def best_products(pieces: Sequence[Piece], Z: Array, R: Array) -> list[Term]:
    """The squares and pairwise products of ``pieces`` that best predict the residuals R.

    Every pair is scored, and none need be formed: with F the pieces, the cross-products of all
    pairs with a residual r are the entries of F' diag(r) F.
    """
    F = evaluate([(piece,) for piece in pieces], Z).astype(np.float32)  # halves the time
    F = F - F.mean(axis=0)  # so that a product gets no credit for what its pieces do alone
    explained = sum(((F.T * r) @ F) ** 2 for r in R.T.astype(np.float32))
    squares = F * F
    score = explained / np.maximum(squares.T @ squares, 1)
    first, second = np.triu_indices(len(pieces))
    best = np.argsort(-score[first, second], kind="stable")[:SHORTLIST]
    return [(pieces[first[at]], pieces[second[at]]) for at in np.sort(best)]


def leading_controls(Z: Array, targets: Sequence[Array], count: int) -> Codes:
    """The ``count`` controls that are most related to any of several sets of targets.

    A control's size and sign are tried as well as its value, to notice a bend or a jump.
    """
    if Z.shape[1] <= count:
        return np.arange(Z.shape[1])
    scores = np.zeros((len(targets), Z.shape[1]))
    for feature in (Z, np.abs(Z), np.sign(Z)):
        squares = np.einsum("ij,ij->j", feature, feature) - feature.sum(axis=0) ** 2 / len(Z)
        for score, T in zip(scores, targets, strict=True):
            score += np.sum((T.T @ feature) ** 2, axis=0) / np.maximum(squares, 1)
    # Scores that are zero but for rounding must tie, or the units would break the tie.
    ranks = np.argsort(-scores.round(SCORE_DECIMALS), kind="stable").argsort()
    return np.sort(np.argsort(ranks.min(axis=0), kind="stable")[:count])
