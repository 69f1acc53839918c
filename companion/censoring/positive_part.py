"""The rows in which a two-part model's positive part has its regressors (Chapter 5).

Those who work no hours have no wage and no occupation. They still count in the probit, which
would otherwise lose its zeros.
"""

from functools import partial

import numpy as np
import pandas as pd

from companion.arrays import Mask, Matrix
from companion.errors import InputError
from companion.inputs.design import Design, NotFinite, build, outcome_of
from companion.inputs.formula import Side
from companion.inputs.frame import Frame, Labels
from companion.inputs.sample import Sample, prepare


def with_regressors(
    sample: Sample,
    data: pd.DataFrame,
    outcome: Side,
    regressors: Side,
    selectors: Side,
    weights: str | None,
    cluster: str | None,
) -> Sample:
    """The rows of the probit's ``sample`` for which the positive part can predict too."""
    keep = partial(_in_positive_levels, outcome, regressors, selectors)
    complete = prepare(data, [outcome, regressors, selectors], weights, cluster, keep=keep)
    if complete.n < sample.n:
        _, Y = outcome_of(outcome, complete.frame)
        sample.notes.warn(
            f"{sample.n - complete.n:,} rows count in the probit alone, since a regressor of the "
            "positive part is blank there, or has a level that only zeros have. Predictions and "
            f"averages of means describe just the other {complete.n:,}, of which "
            f"{np.sum(Y == 0):,} are zeros."
        )
    return complete


def positive_design(regressors: Side, frame: Frame, outcome: str) -> tuple[Design, Matrix]:
    try:
        return build(regressors, frame, sparse=True)
    except NotFinite as error:
        raise InputError(
            f"{error.fact} If {outcome!r} is zero there, make that column blank in those rows. "
            "Otherwise change the term."
        ) from None


def _in_positive_levels(
    outcome: Side, regressors: Side, selectors: Side, frame: Frame
) -> tuple[Mask, str]:
    """A factor that the probit has too needs no check: it predicts such a level's zeros."""
    _, Y = outcome_of(outcome, frame)
    kept = np.ones(frame.n, dtype=bool)
    for name in set(regressors.variables) - set(selectors.variables):
        if name in regressors.factors or isinstance(frame[name], Labels):
            codes = Labels.of(frame[name]).codes
            kept &= np.isin(codes, codes[Y > 0])
    return kept, "in a level that has only zeros"
