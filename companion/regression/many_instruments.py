"""The reduced form when too few rows or clusters inform each instrument's slope (Chapter 13).

F and the Anderson-Rubin statistic divide by the slopes' covariance V. A factor's small level leaves
V near zero in one direction, and a level of one row or cluster leaves it exactly so. Noise would
then pass for a very strong instrument.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from companion.arrays import Array, Codes, Matrix
from companion.inference.hypotheses import Reference
from companion.inputs.sample import Sample
from companion.numerics.fixed_effects import FixedEffects
from companion.regression.reduced_form import ReducedForm, reduced_form

FEW_DEGREES = 10  # a variance with fewer degrees of freedom is too often near zero to divide by


def stable_reduced_form(
    sample: Sample,
    outcomes: Array,
    W: Matrix,
    Z: Array,
    effects: FixedEffects | None,
    given_Z: Array,
) -> ReducedForm:
    """:func:`reduced_form`, with a V that is safe to invert. ``given_Z`` is the user's Z."""
    form, first_stage = reduced_form(sample, outcomes, W, Z, effects)
    L = Z.shape[1]
    if L == 1:
        return form

    # Count the directions in which V has noise to measure.
    each = np.eye(L)
    leverage = first_stage.leverage
    seen = L if leverage is None else L - leverage.unseen_shares(each).sum()

    if form.is_overidentified and sample.cluster is not None and round(seen) == 0:
        unclustered = replace(sample, cluster=None)
        by_row = stable_reduced_form(unclustered, outcomes, W, Z, effects, given_Z)
        design_effect = _design_effect(given_Z, L, sample.cluster)
        sample.notes.append(_own_clusters_note(design_effect))
        return replace(by_row, V=design_effect * by_row.V)

    is_too_large = min(form.reference.df, sample.units - L) < L
    is_patchy = round(seen) < L or first_stage.degrees_of_freedom(each).min() < FEW_DEGREES
    if is_too_large or (is_patchy and form.is_overidentified):
        sample.notes.append(
            f"Too few rows or clusters inform the covariance of {L} instruments' slopes, so it is "
            "pooled over them. F is then Montiel Olea and Pflueger's effective F."
        )
        if leverage is not None and first_stage.satterthwaite:
            # The jackknife overstates V where leverage is high, which would pass for weakness.
            size = max(leverage.expected_ratios(each).sum(), 1)
            df = min(first_stage.degrees_of_freedom(each).sum(), first_stage.df)
            return _pooled(form, size, df)
        return _pooled(form, max(seen, 1), first_stage.df)
    return form


def _pooled(form: ReducedForm, seen: float, df: float) -> ReducedForm:
    """V with the classical shape, Omega times the inverse of Z'Z, and the size that was found.

    The statistic is then a weighted sum of squares, which Satterthwaite's rule likens to a
    chi-square with fewer degrees of freedom.
    """
    A = form.noise
    Omega = np.trace(A, axis1=2, axis2=3) / seen
    noisy = [A[j, j] for j in range(len(A)) if Omega[j, j] > 0]
    effective = [round(np.trace(block) ** 2 / np.trace(block @ block)) for block in noisy]
    q = min([form.restrictions, *effective])
    reference = Reference(q, df, factor=q / form.restrictions)
    return replace(form, V=np.kron(Omega, np.linalg.inv(form.ZZ)), reference=reference)


def _design_effect(Z: Array, rank: int, cluster: Codes) -> float:
    """The most by which clustering can multiply V, if each instrument belongs to one cluster.

    If the instruments mark out cells, such as judges or a site's two arms, then what a cell's rows
    have in common is the instrument itself, and not noise in it. But a state's slope on a national
    series may be all noise, if its shocks last: its years then count as one.
    """
    sizes = np.bincount(cluster)
    cells = len(pd.DataFrame(Z).assign(cluster=cluster).drop_duplicates())
    is_saturated = cells <= len(sizes) + rank  # a coefficient for every cell
    return 1.0 if is_saturated else float(sizes[cluster].mean())


def _own_clusters_note(design_effect: float) -> str:
    if design_effect == 1:
        return (
            "The instruments mark out cells of single clusters, as judges' dummies do, so their "
            "strength and the Anderson-Rubin test are measured without clustering. If rows come in "
            "batches, such as a case's years or a shift's cases, that overstates their strength: "
            "cluster by the batch instead."
        )
    return (
        "Each instrument varies in one cluster only, so the data cannot tell its strength from "
        "lasting shocks there. F and the Anderson-Rubin test assume the worst. One instrument "
        "for all clusters, such as a known exposure times the series, would avoid that."
    )
