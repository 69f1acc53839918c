"""The jump in a regression at a cutoff, by local lines with a bias correction (Chapter 16).

x is the running variable less the cutoff, Y the outcome and D the treatment. ``Setting.fit`` holds
the steps. The polynomials come from ``local_fits``, and the standard errors and the interval
from ``intervals``. The default windows are chosen in ``window``, and ``quartics`` guards them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.errors import IdentificationError, Notes, require_choice
from companion.inference.estimates import Estimates
from companion.inputs.design import outcome_of
from companion.inputs.formula import Side, parse
from companion.inputs.sample import Sample, prepare
from companion.smoothing.discontinuity.intervals import NO_JUMP, Jumps, jackknife, sandwich
from companion.smoothing.discontinuity.labels import label_discontinuity
from companion.smoothing.discontinuity.local_fits import local_polynomial, sides
from companion.smoothing.discontinuity.quartics import quartic_guard
from companion.smoothing.discontinuity.result import DiscontinuityResult
from companion.smoothing.discontinuity.rows import (
    Rows,
    read_rows,
    require_cutoff,
    require_window,
    treatment_side,
    with_exact_cutoff,
)
from companion.smoothing.discontinuity.serial import correlation, in_blocks, narrower_windows
from companion.smoothing.discontinuity.shocks import common_shocks
from companion.smoothing.discontinuity.window import optimal_windows, residual_window

VARIANCES = {"jackknife": jackknife, "robust": sandwich}


def jump_weights(x: Array, w: Array, h: float, b: float) -> tuple[Array, Array]:
    """The weights whose products with Y are the local linear jump and its corrected version.

    Lines are fitted within h of the cutoff. A line's bias is what it makes of x^2, times the
    coefficient on x^2, which a quadratic within b estimates. x is the running variable less the
    cutoff, in rising order, and w holds the sampling weights.
    """
    conventional = np.zeros(len(x))
    corrected = np.zeros(len(x))
    for sign, side in zip((-1, 1), sides(x), strict=True):
        intercept = local_polynomial(x[side], w[side], h, degree=1).weights(0)  # the chapter's w
        curvature = local_polynomial(x[side], w[side], b, degree=2).weights(2)  # its q
        bias = (intercept @ x[side] ** 2) * curvature
        conventional[side] = sign * intercept
        corrected[side] = sign * (intercept - bias)  # its omega
    return conventional, corrected


def fuzzy_effect(jumps: Estimates, linear: Estimates) -> Estimates:
    """The compliers' effect, theta = tau_Y / tau_D, with its variance by the delta method.

    The ratio is replaced by its tangent at the local ``linear`` jumps. Other ``jumps``, such as
    the corrected ones, move it along that tangent.
    """
    tau_Y, tau_D = linear.theta
    theta = tau_Y / tau_D
    gradient = np.array([[1, -theta]]) / tau_D
    return jumps.transformed(gradient, theta + gradient @ (jumps.theta - linear.theta))


def discontinuity(
    formula: str,
    data: pd.DataFrame,
    *,
    cutoff: float = 0,
    treatment: str | None = None,
    window: float | None = None,
    bias_window: float | None = None,
    cov: str = "jackknife",
    cluster: str | None = None,
    weights: str | None = None,
) -> DiscontinuityResult:
    r"""Regression discontinuity, :math:`\tau = m(c+) - m(c-)` (Chapter 16).

    The estimate is the gap at the cutoff :math:`c` between two local lines. Its interval is
    robust and bias-corrected, so it is not centred on the estimate. It is widened to hold the
    interval from local quartics too, in case the bias window is too wide, unless they are far
    noisier and the data show no more bend than a quadratic has.

    Parameters
    ----------
    formula, data
        The outcome and the running variable, such as ``"y ~ x"``.
    cutoff
        Rows at the cutoff count as above it, even if rounding has stored them just below. The
        effect is the limit from above less the limit from below, so give ``treatment`` too if
        those below are the treated.
    treatment
        For a fuzzy design, a column or condition: 1 for the treated and otherwise 0, or a dose.
        The effect is the outcome's jump over the treatment's. Unless the latter is very clear,
        the interval and p-value are Anderson and Rubin's.
    window
        The half-width of the triangular kernel. The default minimises the mean squared error
        of the outcome's jump, as rdrobust does (with ``sharpbw`` in a fuzzy design), but is at
        least three times any hole at the cutoff. Given without ``bias_window``, the estimate and
        its interval come from the rows inside it, and only the tests for correlated errors look
        further.
    bias_window
        The same for the quadratics that estimate the bias. It equals a given ``window``, and is
        otherwise chosen from the data.
    cov
        ``"jackknife"`` uses errors of prediction, leaving out a row or cluster at a time, and a
        t distribution. If residuals at nearby values are correlated, as across seasons or on
        consecutive days, it narrows the windows or leaves out blocks of values. It also allows for
        any shock that the rows at one value share, as in a panel. A note says what it did.
        ``"robust"`` gives rdrobust's default windows and standard errors, with no widening.
    cluster, weights
        As in :func:`ols`. In a panel, cluster by the unit. Clustering by a discrete running
        variable does not allow for bias.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.discontinuity("vote ~ margin", cp.load("senate"))
    >>> print(fit.params["effect"].round(3), round(fit.window, 3))
    7.414 17.754
    """
    require_choice("cov", cov, VARIANCES)
    require_cutoff(cutoff)
    require_window("window", window)
    require_window("bias_window", bias_window)
    treated = [] if treatment is None else [treatment_side(treatment, data)]
    reserved = [weights, cluster, *(name for side in treated for name in side.variables)]
    outcome, running = parse(formula, data, reserved=reserved)
    sample = prepare(data, [outcome, running, *treated], weights, cluster, cov, copy=False)

    columns = [sample.outcome(outcome)]
    for side in treated:
        columns.append(outcome_of(side, with_exact_cutoff(sample, running, cutoff).frame))
    setting = Setting(running, float(cutoff), window, bias_window, cov, cluster, weights)
    return setting.fit(sample, columns)


@dataclass(frozen=True)
class Setting:
    """All of a call but its outcome, so that covariates can be put through the same steps."""

    running: Side
    cutoff: float
    window: float | None
    bias_window: float | None
    cov: str
    cluster: str | None
    weights: str | None

    def fit(self, sample: Sample, columns: list[tuple[str, Array]]) -> DiscontinuityResult:
        """Estimate from the named outcome and, in a fuzzy design, the treatment after it."""
        rows = as_read = read_rows(sample, self.running, self.cutoff, columns)
        h, b = self._windows(rows)
        if self.cov == "jackknife":
            rows, h, b = self._free_of_correlation(rows, h, b, sample.notes)

        # The windows for residuals.
        looks_further = self.cov == "jackknife" and not self._has_one_window
        for_lines = residual_window(rows, h) if looks_further else h
        for_quadratics = residual_window(rows, b) if looks_further else b
        near = rows.within(max(for_lines, for_quadratics))

        # Each jump is a weighted sum of outcomes, and its variance follows from the weights.
        conventional, corrected = jump_weights(near.x, near.w, h, b)
        with_variance = VARIANCES[self.cov]
        jumps = {
            "conventional": Jumps(with_variance(conventional, near, for_lines, degree=1), h),
            "corrected": Jumps(with_variance(corrected, near, for_quadratics, degree=2), b),
        }
        quartic = quartic_guard(rows, jumps["corrected"]) if looks_further else None
        if quartic is not None:
            jumps["quartic"] = quartic

        effects = _effects(jumps, near)
        return label_discontinuity(jumps, effects, sample, as_read, self.covariate_fits)

    def covariate_fits(self, data: Any, term: Side) -> dict[str, DiscontinuityResult | str]:
        """A sharp fit for each column of one term, or the reason why it has none."""
        sample = prepare(data, [term, self.running], self.weights, self.cluster, self.cov)
        design, Z = sample.regressors(term)
        fits: dict[str, DiscontinuityResult | str] = {}
        for name, z in zip(design.names[1:], Z.T, strict=True):
            try:
                fits[name] = self.fit(sample, [(name, z)])
            except IdentificationError as error:
                fits[name] = str(error)
        return fits

    @property
    def _has_one_window(self) -> bool:
        """A window given alone gets no quartics, and no wider window for its residuals."""
        return self.window is not None and self.bias_window is None

    def _windows(self, rows: Rows) -> tuple[float, float]:
        if self.window is None:
            h, b = optimal_windows(rows.x, rows.Y[:, 0], rows.w, rows.cluster)
        else:
            h = b = float(self.window)
        if self.bias_window is not None:
            b = float(self.bias_window)
        rows.require_values("window" if b == h else "bias_window", b, degree=2)
        rows.require_values("window", h, degree=1)
        rows.require_variation(h)
        return h, b

    def _free_of_correlation(
        self, rows: Rows, h: float, b: float, notes: Notes
    ) -> tuple[Rows, float, float]:
        """If residuals are correlated, narrow the windows, cluster, or allow for common shocks."""
        shocks = common_shocks(rows, b)
        # Without common shocks, the given clusters hold whatever runs on.
        found = correlation(rows, b) if shocks or rows.cluster is None else None

        name = rows.names[0]
        sign = f"Residuals at nearby values of {name!r} are correlated"
        is_chosen = self.window is None and self.bias_window is None
        if found and found.is_slow and is_chosen and (narrower := narrower_windows(rows, b)):
            notes.append(
                f"{sign} around the usual window of {h:.4g}, as if it spanned seasons. So the "
                "windows were chosen from nearer rows."
            )
            h, b = narrower
            rows.require_variation(h)
            shocks = common_shocks(rows, b)
        elif found:
            notes.append(
                f"{sign}, as in a time series. So the errors are "
                f"{'' if rows.cluster is None else 'also '}clustered in blocks of "
                f"{found.length:,} values."
            )
            blocked = in_blocks(rows, found.length)
            return blocked, *self._windows(blocked)

        if shocks:
            notes.append(
                f"Rows with the same {name!r} seem to share a shock, which no smooth curve "
                "follows. The standard error allows for that."
            )
        return replace(rows, shocks=shocks), h, b


def _effects(jumps: dict[str, Jumps], rows: Rows) -> dict[str, Estimates]:
    """Each estimator's effect: its jump in a sharp design, and a ratio of jumps in a fuzzy one."""
    is_sharp = rows.Y.shape[1] == 1
    rounding = NO_JUMP * float(np.ptp(rows.Y[:, -1]))
    if is_sharp:
        return {kind: _without_rounding(found.fit, rounding) for kind, found in jumps.items()}
    linear = jumps["conventional"].fit
    if abs(linear.theta[1]) <= rounding:
        raise IdentificationError(
            f"The treatment {rows.names[-1]!r} does not jump at the cutoff, so no estimate exists."
        )
    return {kind: fuzzy_effect(found.fit, linear) for kind, found in jumps.items()}


def _without_rounding(jump: Estimates, rounding: float) -> Estimates:
    """An exact function of x has no noise, so even rounding error would be significant."""
    return replace(jump, theta=np.where(abs(jump.theta) > rounding, jump.theta, 0.0))
