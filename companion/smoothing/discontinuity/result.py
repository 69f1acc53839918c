"""What a regression discontinuity reports, and the checks on its design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.errors import (
    IdentificationError,
    InputError,
    require_count,
    require_flag,
    require_fraction,
    warn,
)
from companion.inference.anderson_rubin import ConfidenceSet
from companion.inference.hypotheses import Test
from companion.inference.projection import projected
from companion.inputs.formula import Side, parse_side
from companion.inputs.libraries import require_frame
from companion.numerics.functions import Function
from companion.results.expressions import value_along
from companion.results.result import Result
from companion.smoothing.discontinuity.density import density_test, density_window
from companion.smoothing.discontinuity.figure import draw
from companion.smoothing.discontinuity.intervals import EffectTests
from companion.smoothing.discontinuity.rows import Rows, require_window

MOST_BINS = 1000  # on each side, which is more than a figure can show

Refit = Callable[[pd.DataFrame, Side], Mapping[str, "DiscontinuityResult | str"]]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DiscontinuityResult(Result):
    """A regression discontinuity. ``params`` holds the local linear estimate, named "effect".

    ``bse`` and ``df`` belong to the ``corrected`` estimate. The interval holds
    its interval and the ``quartic`` one, and p-values agree with it. In a fuzzy design whose
    first stage is not very strong, both are Anderson and Rubin's.

    Attributes
    ----------
    window
        The half-width within which the lines were fitted.
    bias_window
        The half-width within which their bias was estimated.
    conventional
        The local linear estimate with its own standard error. Its interval ignores the bias.
    corrected
        The bias-corrected estimate, with its standard error and the interval around it.
    quartic
        The estimate from local quartics in a wider window, if the interval is widened to hold
        theirs. Otherwise None.
    first_stage
        The jump in the treatment, as a sharp fit in the same windows. None if sharp.
    """

    window: float
    bias_window: float
    conventional: Result
    corrected: Result
    quartic: Result | None
    first_stage: "DiscontinuityResult | None"
    _tests: EffectTests
    _rows: Rows
    _refit: Refit

    def anderson_rubin(self, alpha: float = 0.05) -> ConfidenceSet:
        """The effects theta for which Y - theta D shows no jump, however weak the first stage."""
        require_fraction("alpha", alpha)
        if self.first_stage is None:
            raise InputError("A sharp design has no first stage to be weak. Use conf_int().")
        if np.isnan(self.covariance).any():
            raise IdentificationError(" ".join(self.notes))
        return self._tests.anderson_rubin(alpha)

    def wald_test(self, hypothesis: str | list[str]) -> Test:
        """Test a value of the effect, such as ``"effect = 5"``, as the interval does."""
        super().wald_test(hypothesis)  # which refuses what cannot be tested
        R, r = self._restrictions(hypothesis)
        return self._tests.test(r[0] / R[0, 0])

    def combination(self, expression: str) -> Result:
        """A function of the effect, such as ``"100 * effect"``, with the interval carried over."""
        corrected = super().combination(expression)
        g = partial(value_along, expression, self.names, self.estimates, 0)
        own_tests = {0: partial(self._row_of_function, g)}
        return replace(corrected, estimates=g(self.estimates), _own_tests=own_tests)

    def density_test(self, window: float | None = None) -> Test:
        """Test that the density of the running variable does not jump, in the rows used.

        A jump suggests that units choose their side. The default ``window`` follows the normal
        reference rule, but reaches at most halfway to the nearer end of the data. Test before
        removing any rows near the cutoff, since the hole would count as missing density.
        """
        require_window("window", window)
        rows = self._rows
        h = window or density_window(rows.x)
        rows.require_values("window", h, degree=2)
        return density_test(rows.x, rows.w, rows.cluster, h)

    def balance(
        self, covariates: str | Sequence[str], data: pd.DataFrame, alpha: float = 0.05
    ) -> pd.DataFrame:
        """The jump in each covariate, which should be zero if it was settled before treatment.

        ``covariates`` is a right-hand side or a list of columns of ``data``. Each takes the
        outcome's place, with its own complete rows and, unless one was given, its own window.
        """
        require_frame(data)
        require_fraction("alpha", alpha)
        terms = parse_side(covariates, "covariates", data).terms
        constant = parse_side("1", "covariates").terms
        table = {}
        for term in (term for term in terms if term not in constant):
            for name, fit in self._refit(data, Side.of([*constant, term])).items():
                if isinstance(fit, str):
                    warn(f"No jump is given for {name!r}. {fit}")
                    table[name] = {"estimate": np.nan}
                else:
                    table[name] = {**fit.tidy(alpha).iloc[0], "window": fit.window}
        if not table:
            raise InputError("covariates is empty. Name the columns to check.")
        columns = ["estimate", "se", "pvalue", "lower", "upper", "window"]
        return pd.DataFrame(list(table.values()), list(table), columns)

    def plot(
        self, ax: Any = None, *, bins: int = 20, color: Any = None, treatment: bool = False
    ) -> Any:
        """Draw means in bins and the two local lines on matplotlib axes, and return them.

        Parameters
        ----------
        bins
            The number on each side. They hold about equally many rows.
        color
            That of the lines.
        treatment
            Whether to draw the mean treatment in a fuzzy design, in place of the outcome.
        """
        import matplotlib.pyplot as plt

        require_count("bins", bins, 1, MOST_BINS)
        require_flag("treatment", treatment)
        if treatment and self.first_stage is None:
            raise InputError("A sharp design has no treatment column to draw.")
        ax = plt.subplots()[1] if ax is None else ax
        draw(ax, self._rows, int(treatment), self.window, bins, color)
        return ax

    def _row_of_function(self, g: Function, alpha: float) -> dict[str, float]:
        accepted = self._tests.accepted(alpha)
        return projected(g, self._tests.test, accepted, self.corrected.estimates[0], self._se()[0])

    def _inference(self, alpha: float = 0.05) -> dict[str, Array]:
        test = self._tests.test(0)
        lower, upper = self._tests.limits(alpha)
        row = {
            "estimate": self.estimates[0],
            "se": self._se()[0],
            "statistic": np.sign(self.corrected.estimates[0]) * np.sqrt(test.statistic),
            "pvalue": test.pvalue,
            "lower": lower,
            "upper": upper,
        }
        return {key: np.array([value]) for key, value in row.items()}
