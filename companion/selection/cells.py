"""The cells within which Lee's bounds are computed (Chapter 15)."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes, Mask
from companion.errors import IdentificationError, Notes, listing
from companion.inference.jackknife import WHOLE
from companion.inputs.design import build, split_factors
from companion.inputs.formula import Side
from companion.inputs.frame import Frame, Labels
from companion.inputs.sample import Sample, codes_of

# An arm with one selected row has no tail to trim, so tiny cells shrink the bounds to a point.
# From about this many on, the interval's allowance for that bias is enough.
FEWEST_SELECTED = 5


def form_cells(by: Side, frame: Frame) -> tuple[Codes, list[str]]:
    """Each row's cell, which is a combination of the terms' values, and each cell's label."""
    factors, rest = split_factors(by, frame)
    columns: dict[str, Any] = {}
    for term in by.terms:
        if str(term) in factors:
            columns |= {name: Labels.of(frame[name]) for name in Side.of([term]).variables}
    if rest.variables:
        design, X = build(rest, frame)
        first = int(design.has_intercept)
        columns |= dict(zip(design.names[first:], map(Labels.of, X.T[first:]), strict=True))

    cell = np.zeros(frame.n, dtype=np.intp)
    if not columns:
        return cell, ["all"]
    for column in columns.values():
        cell = codes_of(cell * len(column.levels) + column.codes)
    examples = np.unique(cell, return_index=True)[1]
    labels = [
        ", ".join(f"{name}={x.levels[x.codes[row]]}" for name, x in columns.items())
        for row in examples
    ]
    return cell, labels


def with_both_arms(cell: Codes, labels: list[str], D: Mask, notes: Notes) -> Mask:
    """The rows of the cells that hold both treated and controls. The others allow no comparison."""
    counts = np.bincount(2 * cell + D, minlength=2 * len(labels)).reshape(-1, 2)
    has_both = counts.min(axis=1) > 0
    advice = "Use fewer cells, with a condition such as I(age > 30) for a continuous variable."
    if not has_both.any():
        raise IdentificationError(
            f"None of the {len(labels):,} cells of by, such as {listing(labels[:1])}, holds both "
            f"treated and control rows. {advice}"
        )
    kept = has_both[cell]
    if not kept.all():
        notes.warn(
            f"Set aside {np.sum(~kept):,} rows in cells that lack treated or control rows: "
            f"{listing(compress(labels, ~has_both), 3)}. The bounds are for the other cells."
        )
    return kept


def balanced_weights(cell: Codes, D: Mask, w: Array) -> Array:
    """Divide by the probability of the row's own arm, so that each arm stands for its cell."""
    group = 2 * cell + D
    totals = np.bincount(group, w).reshape(-1, 2)
    probability = totals / totals.sum(axis=1, keepdims=True)
    return w / w.sum() / probability.take(group)


def effective_sizes(cell: Codes, D: Mask, w: Array) -> Array:
    """Kish's effective number of rows among each cell's controls and among its treated."""
    group = 2 * cell + D
    return (np.bincount(group, w) ** 2 / np.bincount(group, w**2)).reshape(-1, 2)


def share_of_own_unit(sample: Sample, group: Codes, w: Array) -> Array:
    """For each row, the share of its group's weight that its own row or cluster holds."""
    own = w
    if sample.cluster is not None:
        part = codes_of(group * sample.units + sample.cluster)
        own = np.bincount(part, w).astype(float)[part]
    h = own / np.bincount(group, w)[group]
    return np.where(h > WHOLE, 1.0, h)


def pool_thin_cells(
    cell: Codes, labels: list[str], D: Mask, S: Mask, sample: Sample
) -> tuple[Codes, list[str]]:
    """Make one cell of all that are too thin to trim. Balanced weights keep its arms comparable."""
    if len(labels) == 1:
        return cell, labels
    thin = _are_thin(cell, D, S, sample)
    if not thin.any():
        return cell, labels
    if not thin.all() and _is_thin_together(thin[cell], D, S, sample):
        smallest = np.argmin(np.where(thin, np.inf, np.bincount(cell)))  # of the others
        thin = thin | (np.arange(len(thin)) == smallest)
    sample.notes.append(
        f"Pooled {thin.sum():,} of {len(labels):,} cells, as some have too few rows or clusters to "
        f"trim alone: {listing(compress(labels, thin), 3)}. They are taken to share one direction."
    )
    last = len(labels)
    merged = codes_of(np.where(thin[cell], last, cell))
    return merged, [*compress(labels, ~thin), "pooled"]


def _is_thin_together(rows: Mask, D: Mask, S: Mask, sample: Sample) -> bool:
    """Whether these rows would be too thin even as one cell."""
    _, is_thin = _are_thin(rows.astype(np.intp), D, S, sample)
    return bool(is_thin)


def _are_thin(cell: Codes, D: Mask, S: Mask, sample: Sample) -> Mask:
    """A cell's own selection rates play no part, or pooling would pick out the unlucky ones."""
    w = sample.unit_weights
    expected = effective_sizes(cell, D, w).min(axis=1) * np.average(S, weights=w)
    thin = expected < FEWEST_SELECTED
    if sample.cluster is None:
        return thin
    # A single cluster's noise cannot be told from its arm's mean, unless it holds the whole cell.
    in_arm = _cluster_counts(2 * cell + D, sample.cluster).reshape(-1, 2)
    in_cell = _cluster_counts(cell, sample.cluster)
    has_single_cluster_arm = in_arm.min(axis=1) == 1
    return thin | (has_single_cluster_arm & (in_cell > 1))


def _cluster_counts(group: Codes, cluster: Codes) -> Codes:
    """The number of clusters that have a row in each group."""
    G = cluster.max() + 1
    return np.bincount(pd.unique(group * G + cluster) // G)
