"""Kernel density estimation (Chapter 6)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.errors import require_choice
from companion.smoothing.bands import Pointwise
from companion.smoothing.bandwidths import RULES, cv_criterion, cv_scan, select_bandwidth
from companion.smoothing.binned.binning import EXACT, KNOTS, knots_among, middle_range
from companion.smoothing.binned.values import SortedValues
from companion.smoothing.curve import BAND_POINTS, PLOT_POINTS, Curve
from companion.smoothing.density_band import density_band
from companion.smoothing.density_inputs import (
    read_bandwidth,
    read_support,
    read_values,
    refuse_clustered_cv,
)
from companion.smoothing.density_window import Window
from companion.smoothing.kernels import GAUSSIAN, Kernel, kernel_named
from companion.smoothing.options import given_bandwidths
from companion.smoothing.ties import Ties, describe_ties

CV_CURVE_POINTS = 50
QUANTILE_KNOTS = 20  # few enough that no single row decides where a band's points fall

# Drawing.
PLOT_SPREADS = 2  # the plot ends this many spreads beyond the middle 95%, short of wild outliers
BUMP_REACH = 3  # bandwidths from its row, where a bump has all but ended
POINTS_TO_A_BANDWIDTH = 8  # at which the highest point drawn is within 0.2% of a smooth peak
MOST_BUMPS = 10_000  # more cannot be told apart in a figure
MOST_TICKS = 2_000


def kernel_density(
    x: Array, X: Array, h: float, K: Kernel = GAUSSIAN, w: Array | None = None
) -> Array:
    r"""The estimate :math:`\hat f(x) = \frac{1}{nh}\sum_i K((X_i - x)/h)` at each x (Chapter 6).

    With weights ``w``, the mean over the rows is a weighted one.

    >>> kernel_density(np.array([0.0, 1.0]), X=np.array([-1.0, 1.0]), h=1.0).round(4)
    array([0.242 , 0.2265])
    """
    u = (X - x[:, None]) / h
    return np.average(K(u), axis=1, weights=w) / h


def mirror_images(x: Array, support: tuple[float, float], reach: float) -> list[Array]:
    """The places whose mass lands on x when all that spills past a limit is reflected back.

    >>> mirror_images(np.array([3.0]), (1, np.inf), reach=7)
    [array([3.]), array([-1.])]
    """
    a, b = support
    images = [x]
    images += [2 * limit - x for limit in support if np.isfinite(limit)]
    # Between two limits, a kernel that reaches across is reflected again and again.
    round_trip = 2 * (b - a)
    for k in range(1, 1 + int(np.ceil(reach / round_trip))):
        shift = k * round_trip
        images += [x - shift, x + shift, 2 * a - x - shift, 2 * b - x + shift]
    return images


def kde(
    values: Any,
    *,
    bandwidth: str | float = "sheather-jones",
    kernel: str = "gaussian",
    support: tuple[float | None, float | None] | None = None,
    weights: Any = None,
    cluster: Any = None,
    cov: str | None = None,
) -> "Density":
    r"""Kernel density estimate, :math:`\hat f(x) = \frac{1}{nh}\sum_i K((X_i - x)/h)` (Chapter 6).

    The estimate sums up to 1,000 distinct values exactly. More are binned, which moves it by under
    1% of its standard error (5% with the rectangular kernel). Bands and searches bin sooner.

    Parameters
    ----------
    values
        A Series or a sequence of numbers. Missing values are dropped and counted.
    bandwidth
        A number in the data's units, or a rule: ``"sheather-jones"``, ``"normal"``
        (:math:`s C_K n^{-1/5}`), ``"silverman"`` (:math:`0.9 \min(s, IQR/1.34) n^{-1/5}` for the
        Gaussian kernel) or ``"cv"`` (least-squares cross-validation).
    kernel
        ``"gaussian"``, ``"epanechnikov"``, ``"biweight"``, ``"triangular"`` or
        ``"rectangular"``. Each has unit variance.
    support
        Known limits, such as ``(0, None)``. Mass that spills past one is reflected back.
    weights, cluster
        One weight or label for each value. A Series is matched to a Series by its index.
    cov
        The errors of a band: ``"jackknife"``, the default, leaves out one row or cluster at a
        time, and ``"robust"`` is the sandwich. Both read weights as sampling weights.
        ``"classical"`` reads them as counts of repeated rows.

    Examples
    --------
    >>> import companion as cp
    >>> density = cp.kde(cp.load("faithful")["waiting"])
    >>> round(density.bandwidth, 2), density.predict([55, 80]).round(4).tolist()
    (2.5, [0.0207, 0.0408])
    """
    K = kernel_named(kernel)
    name, X, sample = read_values(values, weights, cluster, cov)
    limits = read_support(support, X, name)

    rows = SortedValues.sort(X, sample.weights, sample.cluster, counts=sample.cov == "classical")
    ties = describe_ties(rows.distinct.X[0], rows.counts)

    if ties.copies > 1 and sample.cluster is None:
        sample.notes.append(
            f"Values repeat too often to be independent draws, so the {rows.n:,.0f} observations "
            f"count as {rows.n / ties.copies:,.0f} in the band and for Sheather-Jones."
        )

    if isinstance(bandwidth, str):
        if require_choice("bandwidth", bandwidth, RULES) == "cv":
            refuse_clustered_cv(sample.cluster)
        h = select_bandwidth(bandwidth, rows, ties, K, sample.notes)
    else:
        h = read_bandwidth(bandwidth, rows.spread, limits)

    return Density._from_sample(
        sample,
        bandwidth,
        title=f"Kernel density of {name}",
        names=(name,),
        kernel=K,
        _label="density",
        _h=np.array([h]),
        _X=X[:, None],
        _rows=rows,
        _ties=ties,
        _support=limits,
        _cov=sample.cov,
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Density(Curve):
    """A fitted density, with ``predict``, ``derivative``, ``band``, ``cv_curve`` and ``plot``."""

    _rows: SortedValues
    _ties: Ties
    _support: tuple[float, float]
    _cov: str

    @property
    def bandwidth(self) -> float:
        """The kernel's standard deviation, in the data's units."""
        return self._h.item()

    def derivative(self, points: Any = None) -> pd.Series:
        """The slope of the estimated density, at points given as for ``predict``."""
        at, complete, index = self._read(points)

        def slope(at: Array) -> Array:
            return self._central_differences(self._reflected, at, self._h)[:, 0]

        slopes = self._within_support(slope, at)
        return pd.Series(self._among_gaps(slopes, complete), index, name="derivative")

    def cv_curve(self, bandwidths: Any = None) -> pd.Series:
        """The least-squares cross-validation criterion, by bandwidth."""
        refuse_clustered_cv(self._rows.cluster)
        criterion = cv_criterion(self._rows, self.kernel)
        if bandwidths is None:
            trials, _ = cv_scan(self._rows, self._ties, criterion)
            grid = np.geomspace(trials.min(), trials.max(), CV_CURVE_POINTS)
        else:
            grid = given_bandwidths(bandwidths, self._rows.spread).ravel()
        scores = [criterion(h) for h in grid]
        return pd.Series(scores, pd.Index(grid, name="bandwidth"), name="cv")

    def _estimate(self, at: Array) -> Array:
        return self._within_support(self._reflected, at)

    def _reflected(self, at: Array) -> Array:
        """:func:`kernel_density`, summed over each point and its mirror images."""
        h = self.bandwidth
        images = mirror_images(at[:, 0], self._support, self.kernel.reach * h)
        terms = [self._rows.kernel_sum(kernel_density, x, h, self.kernel) for x in images]
        return np.sum(terms, axis=0)

    def _within_support(self, function: Callable[[Array], Array], at: Array) -> Array:
        """``function(at)``, and zero outside the support. Very many points are interpolated."""
        x = at[:, 0]
        if len(x) <= EXACT:
            values = function(at)
        else:
            knots = knots_among(x, self.bandwidth / KNOTS)
            values = np.interp(x, knots, function(knots[:, None]))
        a, b = self._support
        return np.where((a <= x) & (x <= b), values, 0.0)

    def _pointwise(self, at: Array) -> Pointwise:
        rows = self._rows
        window = Window.around(rows, self._ties.step, self.bandwidth, self.kernel, self._support)
        return density_band(at[:, 0], window, rows, self._ties.copies, self._support, self._cov)

    def _band_points(self) -> Array:
        """Evenly spaced, unless that would step over the place where most of the rows are."""
        X = self._rows.X
        low, high = middle_range(X)
        if (high - low) / BAND_POINTS <= self.bandwidth / 2:
            return np.linspace(low, high, BAND_POINTS)
        # Space them by the average of distance and rank, so that body and tail both get points.
        middle = X[(low <= X) & (high >= X)]
        rank = np.linspace(0, 1, QUANTILE_KNOTS)
        knots = middle[np.round(rank * (len(middle) - 1)).astype(int)]
        distance = (knots - low) / (high - low)
        return np.interp(np.linspace(0, 1, BAND_POINTS), (distance + rank) / 2, knots)

    def _plot_points(self) -> Array:
        """An even grid, and a finer one around the rows, as only there can a peak be."""
        h = self.bandwidth
        X = self._rows_drawn()
        start = max(X[0] - BUMP_REACH * h, self._support[0])
        end = min(X[-1] + BUMP_REACH * h, self._support[1])
        occupied = np.unique(np.round((X - start) / h))  # cells one bandwidth wide
        if len(occupied) > MOST_BUMPS:
            fine = X
        else:
            nearby = np.unique(np.add.outer(occupied, np.arange(-BUMP_REACH, BUMP_REACH)))
            within = np.arange(POINTS_TO_A_BANDWIDTH) / POINTS_TO_A_BANDWIDTH
            fine = start + h * np.add.outer(nearby, within).ravel()
        return np.union1d(np.linspace(start, end, PLOT_POINTS), fine.clip(start, end))

    def _draw_data(self, ax: Any) -> None:
        X = self._rows_drawn()
        ticks = X[:: 1 + len(X) // MOST_TICKS]
        ax.plot(ticks, np.zeros_like(ticks), "|", color="grey", alpha=0.4)

    def _rows_drawn(self) -> Array:
        X = self._rows.X
        low, high = middle_range(X)
        margin = PLOT_SPREADS * (high - low)
        return X[(low - margin <= X) & (high + margin >= X)]
