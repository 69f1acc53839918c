"""The pairs and cluster bootstrap, its covariances, and the bias that parts show (Chapter 3)."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import special

from companion.arrays import Array, Codes
from companion.numerics.parallel import replicate

Draw = TypeVar("Draw")

LEVEL = 0.95  # of the usual interval, so the draws beyond this share may be treated as strays
CRITICAL = special.ndtri((1 + LEVEL) / 2)
# A draw is wild if its squared Mahalanobis distance is twice what one normal draw in 10,000 has.
WILD_CHANCE = 1e-4
WILD_MARGIN = 2
PARTS = 4  # halves differ so little from the whole that its own noise can hide their extra bias
SPLITS = 10  # enough that their noise adds only a few percent to a standard error


def resample(
    estimate: Callable[[Codes], Draw], unit: Codes, draws: int, **parallel: Any
) -> list[Draw]:
    """``estimate(counts)`` for each resample, which holds row i ``counts[i]`` times.

    ``unit`` numbers from zero the rows themselves, or their clusters.
    """
    G = unit.max() + 1

    def draw(rng: np.random.Generator) -> Draw:
        counts = np.bincount(rng.integers(G, size=G), minlength=G)
        return estimate(counts[unit])

    return replicate(draw, draws, label="bootstrap", **parallel)


def split_sample_bias(move: Callable[[Codes], Array], n: int, rng: np.random.Generator) -> Array:
    """A generous estimate of the bias that comes of having few rows for each coefficient.

    ``move(counts)`` is a resample's estimate less the sample's. The moves of parts that make up
    the sample cancel, but for their extra bias. At its slowest the bias falls as the root of the
    rows, like the error in a small group's own level, so a quarter has twice as much.
    """
    moves = []
    for _ in range(SPLITS):
        part = rng.permutation(n) % PARTS
        moves += [move(1 * (part == j)) for j in range(PARTS)]
    # A part that barely identifies a coefficient is drawn in, or it alone would set the mean.
    lengths = np.linalg.norm(moves, axis=1)
    allowed = np.minimum(lengths, np.median(lengths))
    shrinkage = allowed / np.where(lengths > 0, lengths, 1)
    extra_bias = shrinkage @ moves / len(moves)
    return extra_bias / (np.sqrt(PARTS) - 1)


def trimmed_covariance(draws: Array) -> tuple[Array, int]:
    """The covariance of the draws that are not wild, and the number that are.

    A resample that barely identifies a coefficient can land so far out that it alone sets the
    variance. If many do, they are no strays, and they stay in.
    """
    furthest = WILD_MARGIN * special.chdtri(draws.shape[1], WILD_CHANCE)
    kept = draws
    while True:
        centred = kept - kept.mean(axis=0)
        V = centred.T @ centred / (len(kept) - 1)
        distance = np.vecdot(centred @ np.linalg.pinv(V), centred)
        tame = distance <= furthest
        if tame.all() or tame.sum() < LEVEL * len(draws):
            return V, len(draws) - len(kept)
        kept = kept[tame]


def widened_covariance(moves: Array, C: Array) -> Array:
    """A covariance for an estimate that moves in jumps, as the median of counts does.

    ``moves`` holds each draw less the estimate. A rare jump adds little to their mean square,
    and lies beyond the normal interval. So the mean square is scaled up until, for each row c
    of C, the normal interval of c'b holds the symmetric percentile interval.
    """
    V = moves.T @ moves / len(moves)
    combined = moves @ C.T
    normal_half_width = CRITICAL * np.sqrt(np.mean(combined**2, axis=0))
    moved = normal_half_width > 0
    ratios = half_width(combined)[moved] / normal_half_width[moved]
    return V * ratios.max(initial=1) ** 2


def half_width(moves: Array) -> Array:
    """The distance within which 95% of each column's moves fall."""
    return np.quantile(np.abs(moves), LEVEL, axis=0, method="higher")
