"""What a fitted selection model offers: three kinds of prediction, tests and the rho profile."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from companion.arrays import Array, Mask, pick
from companion.errors import InputError, Notes, require_choice
from companion.inference.hypotheses import Test
from companion.inputs.sample import Sample
from companion.numerics.basis import Basis
from companion.regression.probit import ProbitResult
from companion.results.index_result import IndexResult
from companion.results.labels import derive
from companion.results.predictions import Indices, identity
from companion.results.result import Result
from companion.results.view import View
from companion.selection.data import SelectionData
from companion.selection.likelihood import Likelihood
from companion.selection.search import points_at
from companion.selection.selected_mean import SelectedMean
from companion.selection.support import in_support, with_levels_of

KINDS = ("unconditional", "selected", "probability")
RHO_GRID = np.tanh(np.arange(-40, 41) / 10)  # evenly spaced in atanh(rho)
ASSUMED_RHOS = np.arange(-9, 10) / 10


class ErrorParameters(Result):
    """sigma and rho. Intervals are built for log sigma and atanh rho, so they stay in range."""

    def _inference(self, alpha: float = 0.05) -> dict[str, Array]:
        table = super()._inference(alpha)
        sigma, rho = self.estimates
        if np.isfinite(table["se"]).all():
            for end in ("lower", "upper"):
                sigma_margin, rho_margin = table[end] - self.estimates
                log_sigma = np.log(sigma) + sigma_margin / sigma
                atanh_rho = np.arctanh(rho) + rho_margin / (1 - rho**2)
                table[end] = np.array([np.exp(log_sigma), np.tanh(atanh_rho)])
        return table | {"statistic": np.full(2, np.nan), "pvalue": np.full(2, np.nan)}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HeckitResult(IndexResult):
    """A fitted selection model. ``params`` is beta, and ``"mills"`` (sigma_21) after two steps.

    ``joint`` holds the parameters of both equations as one result, with their covariance.

    Attributes
    ----------
    selection
        The selection equation, as a probit result.
    errors
        ``sigma`` and ``rho`` as a result, with intervals after maximum likelihood.
    selection_test
        Of rho = 0: the Mills coefficient's Wald test after two steps. After maximum likelihood,
        the likelihood ratio, or a Wald test unless errors are classical. None if rho is fixed.
    exclusion_test
        That the excluded regressors do not move selection. None if nothing is excluded.
        Either test is NaN if what it tests has no standard error.
    mills_rsquared
        The R-squared of the Mills ratio on the outcome's regressors, among selected rows.
    """

    selection: ProbitResult
    errors: ErrorParameters
    selection_test: Test | None
    exclusion_test: Test | None
    mills_rsquared: float
    _indices: Indices  # Z'gamma, X'beta and sigma_21, in the rows that have the regressors
    _selected: Mask  # which of those rows are selected
    _arrays: SelectionData
    _gamma: Array  # the probit's coefficients on the arrays' Z
    _bases: tuple[Basis, Basis]  # of the two equations
    _sample: Sample

    @property
    def sigma(self) -> float:
        """The standard deviation of the outcome's error."""
        return float(self.errors.estimates[0])

    @property
    def rho(self) -> float:
        """The correlation of the two errors. After two steps it can lie outside [-1, 1]."""
        return float(self.errors.estimates[1])

    def rho_profile(self, rho: ArrayLike | None = None) -> pd.Series:
        """The log-likelihood at each ``rho``, maximised over the other parameters (Chapter 5).

        The default grid runs from -0.9993 to 0.9993, and is densest near its ends.
        """
        grid = RHO_GRID if rho is None else rho
        rhos, points = points_at(Likelihood(self._arrays), self._gamma, grid)
        llf = [point.llf * self._sample.mean_weight for point in points]
        return pd.Series(llf, pd.Index(rhos, name="rho"), dtype=float, name="llf")

    def across_rho(
        self, name: str, rho: ArrayLike | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """One of the outcome's coefficients, as ``heckit(..., rho=)`` gives it at each ``rho``.

        The default grid runs from -0.9 to 0.9. Columns are those of :meth:`tidy`.
        """
        selection_design, design, _ = self._indices.designs
        require_choice("name", name, design.names)
        position = [len(selection_design.names) + design.names.index(name)]
        likelihood = Likelihood(self._arrays)
        rhos, points = points_at(likelihood, self._gamma, ASSUMED_RHOS if rho is None else rho)
        if len(rhos) == 0:
            raise InputError("rho needs at least one value.")
        notes = Notes()
        rows = []
        for point in points:
            estimates = likelihood.estimates_given_rho(self._sample, point.theta)
            coefficient = estimates.unscaled(*self._bases).select(position)
            rows.append(derive(self, self.title, [name], coefficient, notes).tidy(alpha))
        return pd.concat(rows).set_axis(pd.Index(rhos, name="rho"))

    def plot_rho(self, name: str, ax: Any = None, *, rho: ArrayLike | None = None) -> Any:
        """Draw :meth:`across_rho` with its 95% intervals on matplotlib axes, and return them."""
        import matplotlib.pyplot as plt

        table = self.across_rho(name, rho).sort_index()
        if ax is None:
            _, ax = plt.subplots()
        (line,) = ax.plot(table["estimate"], label="Estimate")
        shading = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        ax.fill_between(
            table.index, table["lower"], table["upper"], label="95% interval", **shading
        )
        ax.set_xlabel(r"Assumed correlation of the errors $\rho$")
        ax.set_ylabel(f"Coefficient on {name}", parse_math=False)
        return ax

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The rows of the summary: the outcome's coefficients, the selection's, sigma and rho."""
        selection = self.selection.tidy(alpha).add_prefix("selection: ", axis=0)
        return pd.concat([super().tidy(alpha), selection, self.errors.tidy(alpha)])

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for ``params`` that cover with probability ``1 - alpha``."""
        return super().tidy(alpha)[["lower", "upper"]]

    def predict(
        self, data: pd.DataFrame | None = None, *, kind: str = "unconditional", se: bool = False
    ) -> Any:
        """Predict for ``data``, or for the fitted rows that have the regressors needed.

        Parameters
        ----------
        kind
            ``"unconditional"`` is E[Y*|X], ``"selected"`` is E[Y|X, Z, S = 1] and
            ``"probability"`` is P(S = 1|Z).
        se
            Return a frame with delta-method standard errors and 95% intervals.
        """
        if kind == "probability":
            return self.selection.predict(data, se=se)
        return self._view(kind).predict(data, se)

    @property
    def _by_equation(self) -> list[Indices]:
        """The outcome's equation is fitted to the selected rows only."""
        return [self.selection._indices, _in_rows(self._indices, self._selected).only(1)]

    def _view(self, kind: str | None) -> View:
        """The rows and indices that a kind of prediction can use.

        Those are selected and unselected rows alike, if the outcome's regressors are known.
        """
        kind = require_choice("kind", kind or "unconditional", KINDS)
        if kind == "probability":
            return self.selection._view(kind)
        usable = in_support(self._indices.designs[1], self._indices.frame, self._selected)
        if kind == "unconditional":
            indices = _in_rows(self._indices, usable).only(1)
            return View(self._averaged_over(usable), indices, identity, "the unconditional mean")

        certainty = self._certainty
        if certainty is not None:  # a row that is certain not to be selected has no selected mean
            usable = usable & (certainty.fitted | self._selected)
            certainty = replace(certainty, fitted=certainty.fitted[usable])
        indices = _in_rows(self._indices, usable)
        # Nor has a level that only such rows have, so it cannot be a factor's base.
        designs = [with_levels_of(design, indices.frame) for design in indices.designs]
        indices = replace(indices, designs=designs)
        return SelectedMean.of(self._averaged_over(usable), indices, certainty)

    def _averaged_over(self, usable: Mask) -> "HeckitResult":
        """The fit with the size and notes that an average over these rows should report."""
        count = int(usable.sum())
        total = self.selection._indices.frame.n
        if count == total:
            return replace(self, nobs=count)
        note = (
            f"Averages use {count:,} rows. In the other {total - count:,}, regressors are blank "
            "or unlike those of any selected row."
        )
        return replace(self, nobs=count, notes=(*self.notes, note))


def _in_rows(indices: Indices, rows: Mask) -> Indices:
    if rows.all():
        return indices
    return replace(indices, frame=indices.frame.take(rows), weights=pick(indices.weights, rows))
