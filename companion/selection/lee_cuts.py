"""Where each cell is trimmed for one of Lee's bounds, and the bias that noise there causes.

The sum of the lowest values is convex in the share that is kept, so noise raises it on average
(Jensen's inequality). It lowers that of the highest. Either way the bound moves inwards, by an
amount that depends on a cell's size, and so does not average out over many cells (Chapter 15).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Mask
from companion.inference.leverage import inflation
from companion.inputs.sample import codes_of
from companion.selection.cells import effective_sizes, share_of_own_unit
from companion.selection.experiment import ROUNDING, Experiment, Ranked


class Cuts(NamedTuple):
    """An entry for each cell."""

    is_trimmed: Mask  # with a column for each arm
    keeps_low: Array  # 1 where the top of the trimmed arm is cut off, and -1 the bottom
    always: Array  # the selection rate of the other arm, and so the mass that is kept
    c: Array


def find_cuts(trial: Experiment, raises: Mask, side: int) -> Cuts:
    """The cuts if the treatment ``raises`` selection in some cells and lowers it in the others.

    ``side`` is 1 for the lower bound and -1 for the upper.
    """
    is_trimmed = np.column_stack([~raises, raises])
    keeps_low = side * np.where(raises, 1, -1)
    always = trial.rates[~is_trimmed]
    c = np.zeros(len(always))
    for x, (y, mass) in _trimmed_arms(trial, is_trimmed, keeps_low):
        # Where the cut falls between two rows, take the middle, as for a median.
        neighbours = mass[:-1].cumsum().searchsorted([always[x] - ROUNDING, always[x] + ROUNDING])
        c[x] = y[neighbours].mean()
    return Cuts(is_trimmed, keeps_low, always, c)


def bias_of_sums(trial: Experiment, cuts: Cuts) -> Array:
    """For each cell, the kept sum's mean at a step to either side of the cut, less its value there.

    A standard error is the right step if the outcome is smooth at the cut. At a gap, as between
    no and yes, it finds under half of the bias, and over many cells that adds up. So the step
    rises towards two with their number.
    """
    sizes = effective_sizes(trial.cell, trial.D, trial.w)
    binomial = cuts.always * abs(1 - cuts.always)  # rounding can put a rate past one
    se = np.sqrt(_design_effect(trial, cuts) * binomial * np.sum(1 / sizes, axis=1))
    weights = trial.shares * cuts.always
    effective_cells = weights.sum() ** 2 / (weights @ weights)
    further = (1 - 1 / np.sqrt(effective_cells)) * se
    past_the_end = further * trial.coarseness  # a rare outcome has its gap near one end

    bias = np.zeros(len(se))
    for x, (y, mass) in _trimmed_arms(trial, cuts.is_trimmed, cuts.keeps_low):
        kept = cuts.always[x]
        room = max(min(kept, mass.sum() - kept), 0) + past_the_end[x]
        step = min(se[x] + further[x], room)
        mass = np.append(mass[:-1], mass[-1] + step)  # so that the sum runs on past the last row
        masses = np.append(0, mass.cumsum())
        sums = np.append(0, np.cumsum(mass * abs(y - y[0])))
        below, at, above = np.interp([kept - step, kept, kept + step], masses, sums)
        bias[x] = (below + above) / 2 - at
    return bias


def _trimmed_arms(
    trial: Experiment, is_trimmed: Mask, keeps_low: Array
) -> Iterator[tuple[int, Ranked]]:
    """Each cell's number and its trimmed arm, with the end that is kept first."""
    for x, (control, treated) in enumerate(trial.ranked):
        y, mass = treated if is_trimmed[x, 1] else control
        if len(y):
            way = keeps_low[x]
            yield x, Ranked(y[::way], mass[::way])


def _design_effect(trial: Experiment, cuts: Cuts) -> float:
    """How much clusters raise the variance of the gap between the arms' shares of kept rows."""
    sample = trial.sample
    if sample.cluster is None:
        return 1.0
    is_past_cut = cuts.keeps_low[trial.cell] * (trial.Y - cuts.c[trial.cell]) > 0
    is_kept = trial.S & ~(cuts.is_trimmed.take(trial.arm) & is_past_cut)
    residual = is_kept - trial.means(is_kept).take(trial.arm)
    by_row = trial.w * (2 * trial.D - 1) * residual

    # A cluster pulls its arm's mean towards itself, which hides a share h of its variance.
    h = share_of_own_unit(sample, trial.arm, trial.w)
    cluster_in_cell = codes_of(trial.cell * sample.units + sample.cluster)
    by_cluster = np.bincount(cluster_in_cell, by_row * np.sqrt(inflation(h)))
    clustered = by_cluster @ by_cluster
    independent = by_row @ by_row
    return float(clustered / independent) if clustered > independent else 1.0
