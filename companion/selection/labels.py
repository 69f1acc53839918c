"""Give a selection model's estimates the names of both equations."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import pick
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Test
from companion.inputs.design import Design, build
from companion.inputs.formula import plain
from companion.inputs.frame import Frame
from companion.inputs.sample import Sample
from companion.regression.probit import ProbitFit, ProbitResult
from companion.results.certainty import Certainty
from companion.results.labels import label, part_of, terms_of
from companion.results.predictions import Indices
from companion.results.result import Result
from companion.results.tables import pvalue
from companion.selection.data import SelectionData
from companion.selection.exclusion import zero_test
from companion.selection.outcome import Outcome
from companion.selection.results import ErrorParameters, HeckitResult

CONSTANT, _ = build(plain(), Frame({}, pd.RangeIndex(1)))  # the design of sigma_21


class Selection(NamedTuple):
    """The selection equation, and its probit."""

    name: str
    everyone: Sample  # with the rows that the probit set aside
    design: Design
    first: ProbitFit
    certainty: Certainty | None  # of those rows


class Fit(NamedTuple):
    """What either method finds, before it is labelled."""

    estimates: Estimates  # gamma, beta and sigma_21; after maximum likelihood, sigma and rho too
    sigma: float
    rho: float
    llf: float | None  # None after two steps
    selection_test: Test | None  # None if rho is fixed
    excluded: Estimates | None  # the effects of the excluded regressors on selection
    mills_rsquared: float


def label_heckit(
    fit: Fit, sample: Sample, selection: Selection, outcome: Outcome, arrays: SelectionData
) -> HeckitResult:
    """The estimates on the user's columns, with the names of both equations."""
    selected_name, everyone, selection_design, first, certainty = selection
    estimates = fit.estimates.unscaled(first.basis, outcome.basis)
    p = len(selection_design.names)
    k = len(outcome.design.names)
    prefixed = [f"selection: {name}" for name in selection_design.names]
    error_names = ["sigma", "rho"]
    terms = terms_of(selection_design, "selection: ") | terms_of(outcome.design)
    # The note on separation has already named some of the selection equation's coefficients.
    sample.notes.unbounded = frozenset(f"selection: {name}" for name in sample.notes.unbounded)

    if fit.llf is None:
        title = f"Heckit for {outcome.name}, by two steps"
        names = [*outcome.design.names, "mills"]
        joint = label(Result, title, [*prefixed, *names], estimates, sample, _terms=terms)
        without_errors = Estimates(np.array([fit.sigma, fit.rho]), np.full((2, 2), np.nan))
        errors = label(ErrorParameters, "Errors", error_names, without_errors, sample)
        probit_llf = first.llf * first.sample.mean_weight
    else:
        title = f"Heckit for {outcome.name}, by maximum likelihood"
        names = [*outcome.design.names]
        without_sigma_21 = estimates.select(np.delete(np.arange(p + k + 3), p + k))
        all_names = [*prefixed, *names, *error_names]
        joint = label(Result, title, all_names, without_sigma_21, sample, _terms=terms)
        errors = part_of(joint, slice(-2, None), ErrorParameters, "Errors", error_names)
        probit_llf = None

    gamma = estimates.select(slice(p))
    probit = part_of(
        joint,
        slice(p),
        ProbitResult,
        f"Probit for {selected_name}",
        selection_design.names,
        nobs=first.sample.n,
        llf=probit_llf,
        _indices=Indices([selection_design], gamma, everyone.frame, everyone.weights),
        _certainty=certainty,
    )
    if certainty is not None:
        certainty = replace(certainty, fitted=certainty.fitted[outcome.known])
    indices = Indices(
        [selection_design, outcome.design, CONSTANT],
        estimates.select(slice(p + k + 1)),
        outcome.frame,
        pick(everyone.weights, outcome.known),
        units=(1.0, fit.sigma, fit.sigma),
    )
    details: dict[str, object] = {"Selected": len(outcome.y)}
    if fit.selection_test is not None:
        details["p-value for rho = 0"] = pvalue(fit.selection_test.pvalue)
    return part_of(
        joint,
        slice(p, p + len(names)),
        HeckitResult,
        title,
        names,
        llf=fit.llf,
        equations={"selection: ": probit, "": errors},
        details=details,
        selection=probit,
        errors=errors,
        selection_test=fit.selection_test,
        exclusion_test=None if fit.excluded is None else zero_test(fit.excluded),
        mills_rsquared=fit.mills_rsquared,
        _indices=indices,
        _selected=outcome.seen[outcome.known],
        _certainty=certainty,
        _arrays=arrays,
        _gamma=first.gamma,
        _bases=(first.basis, outcome.basis),
        _sample=sample,
    )
