"""From jumps and effects to a result, with its first stage and its notes."""

from dataclasses import replace

import numpy as np

from companion.errors import Notes
from companion.inference.anderson_rubin import STRONG, WEAK
from companion.inference.estimates import Estimates
from companion.inputs.sample import Sample
from companion.results.labels import label
from companion.results.result import FEW_DEGREES, Result
from companion.smoothing.discontinuity.intervals import EffectTests, Jumps
from companion.smoothing.discontinuity.local_fits import inside, sides
from companion.smoothing.discontinuity.result import DiscontinuityResult, Refit
from companion.smoothing.discontinuity.rows import Rows


def label_discontinuity(
    jumps: dict[str, Jumps], effects: dict[str, Estimates], sample: Sample, rows: Rows, refit: Refit
) -> DiscontinuityResult:
    """Label the "conventional", "corrected" and any "quartic" effects, which rest on ``jumps``."""
    _, outcome, *treatment = rows.names
    h = jumps["conventional"].window
    x = rows.x[inside(rows.x, h)]
    below, above = (len(x[side]) for side in sides(x))
    details: dict[str, object] = {
        "Cutoff": f"{rows.cutoff:.10g}",
        "Window": h,
        "Bias window": jumps["corrected"].window,
        "Rows in the window": f"{below:,} below, {above:,} above",
    }
    if np.isnan(jumps["corrected"].fit.V).any():
        sample.notes.warn(
            f"No standard error is given for the jump in {outcome!r}: on one side of the cutoff "
            "the fit rests on a single row or cluster, whose noise robust errors cannot measure."
        )

    tested = [kind for kind in jumps if kind != "conventional"]
    tests = EffectTests([jumps[kind].fit for kind in tested], [effects[kind] for kind in tested])
    first_stage = None
    if treatment:
        first_stage = _first_stage(jumps, sample, rows, refit)
        details["First-stage F"] = tests.first_stage_F
        _report_strength(tests.first_stage_F, sample.notes)

    title = f"{'Fuzzy' if treatment else 'Sharp'} regression discontinuity for {outcome}"
    parts = {}
    for kind, fit in effects.items():
        facts = {"Window": jumps[kind].window}
        parts[kind] = label(Result, f"{title}, {kind}", ["effect"], fit, sample, details=facts)

    guard = ", and widened to hold that of local quartics" if "quartic" in jumps else ""
    sample.notes.append(f"The interval is robust and bias-corrected{guard}.")
    df = min(jumps[kind].fit.df for kind in tested)
    if df < FEW_DEGREES and jumps["corrected"].fit.V[0, 0] > 0:
        sample.notes.append(
            "It is wide because a very few rows, clusters or values near the cutoff dominate it, "
            f"and leave {df:.1f} degrees of freedom."
        )
    return label(
        DiscontinuityResult,
        title,
        ["effect"],
        replace(effects["corrected"], theta=effects["conventional"].theta),
        sample,
        details=details,
        window=h,
        bias_window=jumps["corrected"].window,
        conventional=parts["conventional"],
        corrected=parts["corrected"],
        quartic=parts.get("quartic"),
        first_stage=first_stage,
        _fit=effects["corrected"],
        _tests=tests,
        _rows=rows,
        _refit=refit,
    )


def _first_stage(
    jumps: dict[str, Jumps], sample: Sample, rows: Rows, refit: Refit
) -> DiscontinuityResult:
    """A sharp fit with the treatment as its outcome."""
    own = {kind: replace(found, fit=found.fit.select([1])) for kind, found in jumps.items()}
    treated = replace(rows, names=rows.names[::2], Y=rows.Y[:, 1:])
    effects = {kind: found.fit for kind, found in own.items()}
    with_own_notes = replace(sample, notes=Notes(sample.notes))
    return label_discontinuity(own, effects, with_own_notes, treated, refit)


def _report_strength(F: float, notes: Notes) -> None:
    if F < STRONG:
        report = notes.warn if F < WEAK else notes.append
        report(
            f"The first stage is {'weak' if F < WEAK else 'not very strong'} (F = {F:.3g}), so "
            "the standard error may mislead. The interval and p-value are Anderson-Rubin's."
        )
