"""E[Y | X, Z, S = 1] as a prediction of the selection model (Chapter 4)."""

from dataclasses import replace

import numpy as np

from companion.arrays import Array
from companion.inputs.frame import Frame
from companion.numerics import normal
from companion.results.certainty import Certainty
from companion.results.predictions import Indices
from companion.results.result import Result
from companion.results.view import View
from companion.selection.data import INFINITE_INDEX


def selected_mean(frame: Frame, c: Array, mu: Array, sigma_21: Array) -> tuple[Array, list[Array]]:
    """mu + sigma_21 lambda(c), with its derivatives by c = Z'gamma, mu = X'beta and sigma_21."""
    mills = np.where(c > -INFINITE_INDEX, normal.mills(c), np.nan)  # nobody is selected at -inf
    mills_slope = -mills * (c + mills)
    return mu + sigma_21 * mills, [sigma_21 * mills_slope, np.ones_like(mu), mills]


class SelectedMean(View):
    """A row that is certain to be selected needs no correction, so its selected mean is X'beta."""

    @classmethod
    def of(cls, fit: Result, indices: Indices, certainty: Certainty | None) -> View:
        if certainty is not None:
            # A row that defied the certainty would have no outcome, so nothing is at stake.
            certainty = replace(certainty, scales=np.zeros_like(certainty.scales))
        subject = "the selected mean"
        return cls(fit, indices, selected_mean, subject, certainty=certainty, otherwise=(0, 0))

    def for_averages(self, at_means: bool) -> View:
        """As for any view, without its note on a margin of error for those rows."""
        return super().for_averages(at_means) if at_means else self._with_certain_rows()
