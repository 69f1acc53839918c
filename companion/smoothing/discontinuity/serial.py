"""Residuals that run on from one value of the running variable to the next (Chapter 16).

The curve may swing faster than the polynomials can follow, as it does if a window spans several
seasons. Narrower windows mend that. Or each day's error may be much like the last, so that the
rows say less than their number suggests. Then blocks of consecutive values serve as clusters.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, run_starts
from companion.smoothing.discontinuity.intervals import zero_if_exact
from companion.smoothing.discontinuity.local_fits import distances, holding, local_polynomial, sides
from companion.smoothing.discontinuity.quartics import QUARTIC_WIDTH
from companion.smoothing.discontinuity.rows import Rows
from companion.smoothing.discontinuity.window import QUARTIC, narrowest, optimal_windows

SIGNIFICANT = 2.75  # a t statistic that independent errors pass in 0.3% of samples
FEWEST_BLOCKS = 6  # on each side, within the window: a quadratic's jackknife needs about so many
SHORTEST = 2  # values in a block
FEWEST_VALUES = 30  # on each side within b: with fewer, a correlation could merely be missed
LOOKED_AT = 60  # values on each side at least, since a quartic hides the correlation of a few
SHRINKAGE = 0.75  # each narrower b is at most this share of the last
COARSER = 2  # each look for a correlation adds up so many of the last look's sums
BARTLETT = 1.1447  # the constant of Andrews (1991) for weights that fall in a line


class Correlation(NamedTuple):
    """What the residuals near the cutoff have in common."""

    length: int  # of the blocks that would hold it, in distinct values
    is_slow: bool  # whether sums of neighbours show more of it than single values, as with seasons


def correlation(rows: Rows, b: float) -> Correlation | None:
    """None if the residuals show none, in the quartics' window or somewhat beyond it."""
    values = distances(rows.x)
    longest = _values_within(values, b) // FEWEST_BLOCKS
    if longest < SHORTEST:
        return None
    near = rows.within(max(QUARTIC_WIDTH * b, holding(LOOKED_AT, values)))
    sums = [_by_value(near, side) for side in sides(near.x)]

    # A slow swing can be lost in one value's noise, and show in the sum of many.
    lengths = []
    rhos = []
    values_in_a_sum = 1
    while values_in_a_sum < longest:
        rho = clear_autocorrelation(sums)
        rhos.append(rho)
        lengths.append(values_in_a_sum * block_length(rho, sum(map(len, sums))))
        sums = [np.add.reduceat(e, np.arange(0, len(e), COARSER)) for e in sums]
        values_in_a_sum *= COARSER
    if not any(rhos):
        return None
    strongest = int(np.argmax(rhos))
    length = int(np.clip(np.ceil(lengths[strongest]), SHORTEST, longest))
    return Correlation(length, is_slow=strongest > 0)


def narrower_windows(rows: Rows, b: float) -> tuple[float, float] | None:
    """Windows h and b chosen from ever nearer rows, until they leave no correlation, if they do."""
    values = distances(rows.x)
    while True:
        near = rows.within(b)
        h, b = optimal_windows(near.x, near.Y[:, 0], near.w, near.cluster)
        b = min(b, SHRINKAGE * max(-near.x[0], near.x[-1]))
        if _values_within(values, b) < FEWEST_VALUES or b < narrowest(values):
            return None
        if correlation(rows, b) is None:
            return min(h, b), b


def in_blocks(rows: Rows, size: int) -> Rows:
    """The rows, with each run of so many values as a cluster. None straddles the cutoff.

    Any clusters that they had become a second way of clustering.
    """
    place = rows.values
    _, above = sides(rows.x)
    block = (place - place[above.start]) // size
    return replace(rows, cluster=block - block.min(), crossed=rows.cluster)


def clear_autocorrelation(series: list[Array]) -> float:
    """The correlation of each entry with the next, or zero if it is not clearly positive."""
    products = np.concatenate([e[1:] * e[:-1] for e in series])
    if products.sum() <= SIGNIFICANT * np.linalg.norm(products):
        return 0
    return float(products.sum() / sum(e @ e for e in series))


def block_length(rho: float, n: int) -> float:
    """The length that best estimates the variance of a mean of n such autocorrelated errors."""
    return float(BARTLETT * (4 * rho**2 / (1 - rho**2) ** 2 * n) ** (1 / 3))


def _by_value(near: Rows, side: slice) -> Array:
    """The weighted sum, at each value of x, of the outcome's residuals from a quartic."""
    x = near.x[side]
    Y = near.Y[side, 0]
    w = near.w[side]
    e = local_polynomial(x, w, np.inf, QUARTIC).residuals(Y)
    return np.add.reduceat(w * zero_if_exact(e, Y), run_starts([x]))


def _values_within(values: list[Array], h: float) -> int:
    """How many of the ``distances`` are below h, on the side that has fewer."""
    return min(int(side.searchsorted(h)) for side in values)
