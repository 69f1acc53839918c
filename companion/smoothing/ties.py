"""What repeated values in a sample amount to: rounding, heaps, copied rows or a point mass."""

from dataclasses import dataclass

import numpy as np

from companion.arrays import Array
from companion.smoothing.kernels import GAUSSIAN

# With more observations than this at the average one's value, CV(h) falls without bound as h
# nears zero: the ties' reward, 2 K(0) for each pair, outgrows their charge of R_K.
HEAVILY_TIED = 2 * GAUSSIAN.peak / (2 * GAUSSIAN.peak - GAUSSIAN.roughness)
SAME_GAP = 1e-3  # gaps that differ by a smaller share are equal but for rounding
POINT_MASS = 0.05  # the share of a sample at one value that would tower over any density


@dataclass(frozen=True)
class Ties:
    """The defaults describe a sample with no ties to speak of."""

    heavy: bool = False
    step: float = 0.0  # the usual gap between values, if most are tied
    point_mass: bool = False
    design_effect: float = 1.0  # how many times noisier than independent draws the values are
    shared_effect: float = 1.0  # the part of that which all values share, and heaps do not explain
    copies: float = 1.0  # the same, if it is due to copied rows


def describe_ties(values: Array, counts: Array) -> Ties:
    """The ties among sorted, distinct ``values`` that occur ``counts`` times each.

    >>> X = np.sort(np.random.default_rng(0).normal(size=1000))
    >>> round(describe_ties(X, np.full(1000, 5)).copies)
    5
    >>> describe_ties(*np.unique(X.round(1), return_counts=True)).copies
    1.0
    """
    n = counts.sum()
    if n == len(values) or counts @ counts / n <= HEAVILY_TIED:
        return Ties()
    effect = max(design_effect(values, counts), 1.0)
    mostly_tied = len(values) <= n / 2
    # Whole numbers such as years of schooling tie, and heap, without any row being a copy.
    is_lattice = are_evenly_spaced(values)
    shared = min(effect, float(np.median(counts)))
    common_factor = float(np.gcd.reduce(counts.astype(int)))
    return Ties(
        heavy=True,
        step=float(np.median(np.diff(values))) if mostly_tied else 0.0,
        point_mass=bool(counts.max() > POINT_MASS * n),
        design_effect=effect,
        shared_effect=shared,
        copies=min(shared, common_factor) if is_lattice else shared,
    )


def are_evenly_spaced(values: Array) -> bool:
    """Whether most gaps between distinct, rising values are as small as the smallest."""
    gaps = np.diff(values)
    return bool(np.isclose(np.median(gaps), gaps.min(), rtol=SAME_GAP, atol=0))


def design_effect(values: Array, counts: Array) -> float:
    """How jagged the empirical distribution function is, against that of independent draws.

    Each value's rank is compared with the line through its two neighbours. Differencing those
    errors removes the shape of the density and leaves noise, whose squares sum to about n for
    independent draws, to m n if each is copied m times, and to less than n after rounding.
    """
    rank = counts.cumsum() - counts / 2
    along = (values[1:-1] - values[:-2]) / (values[2:] - values[:-2])
    error = rank[1:-1] - (rank[:-2] + along * (rank[2:] - rank[:-2]))
    return float(np.sum(np.diff(error) ** 2) / counts.sum())
