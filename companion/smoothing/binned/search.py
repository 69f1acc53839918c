"""Find the bandwidths that minimise the cross-validation criterion, on bins that follow them.

The criterion can have several minima, so each search scans widely on a rough version of the data,
and then goes downhill on a finer one. Bandwidths here are in spreads of their regressors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array, Codes
from companion.smoothing.bandwidths import refine
from companion.smoothing.binned.binning import Points
from companion.smoothing.binned.rows import BinnedRows, typical_bandwidth
from companion.smoothing.cross_validation import (
    CELL_BINS,
    EXTRAPOLATED,
    WIDEST_BIN,
    WIDEST_CELL,
    prediction_errors,
)
from companion.smoothing.kernels import SMOOTH, Kernel
from companion.smoothing.repeats import FEW_STEPS

WIDEST = 32.0  # where the fit is one global polynomial
NARROWEST = 1 / 15  # of the typical bandwidth, unless the criterion is still falling there
STEP_BANDWIDTHS = 4  # between repeated values, at which each fit is just the mean at its value
CLOSEST = 1e-4  # values nearer than this are not told apart, so that the grid stays short
HIGHEST_FLOOR = 0.4  # leaves room to search even for a regressor with two values
ROUNDING = 1e-16  # of an outcome's variance: smaller errors are ties, which the smoothest fit wins
TAIL_ALLOWANCE = 10  # error variances that the middle rows may lose for the sake of the tails
AT_LIMIT = 1e-3  # a bandwidth within this share of a floor or ceiling has reached it
MARGIN = 1e-3  # spreads, so that rounding cannot move a value at an end of the middle 95% outside
ALL, MIDDLE, SUPPORTED = range(3)  # the rows that a score covers

# With one regressor
FIRST_TRIAL = 0.5  # of the falling grid: the criterion hardly bends above half a spread
WIDE_TRIALS = (WIDEST, 6.0, 2.0, 1.0)
TRIAL_RATIO = 1.55  # between one trial and the next, which is finer than any dip in the criterion
EXTRA_TRIALS = 15  # below the usual floor, which reach a thousandth of it
SCAN_BINS = 0.7  # to a bandwidth: enough to rank trials
SCAN_EXACT = 60  # points, below which binning saves nothing
CLOSE = 4  # error variances in all, within which rough bins may rank two trials wrongly
RESCAN_BINS = 2.0
FINE_BINS = 4.0  # enough to place the minimum within 1%
MANY_ROWS = 10_000  # past which the criterion is smooth, and fewer bins and trials do as well
MANY_ROWS_BINS = 1.5
MANY_ROWS_RATIO = 2.4
FINE_EXACT = 300

# With several
TRIALS_A_REGRESSOR = 15
SCAN_POINTS = 300
FINE_POINTS = 2_000  # the work grows as the square of this
POINTS_TO_ROOT_N = 5  # the bins that a good bandwidth needs grow no faster than the root of n
LOWEST_TRIAL = 1 / 4  # of the typical bandwidth, below which a subsample has no neighbours
PRIMES = (2, 3, 5, 7, 11)  # whose roots are irrational steps, so that the trials never line up
AT_BIN_WIDTH = 1e-2  # a descent that ends within this share of it needs finer bins
APART = 0.7  # in log bandwidth: a second start must differ from the first by a factor of two
ROUNDS = 6  # of binning more finely; the limit on points ends the search sooner
ROUGH_SLOPE = 1e-2  # of the criterion, in units of its noise, at which a descent stops
FINE_SLOPE = 2e-4
LOG_STEP = 1e-5  # in log bandwidth, for that slope by finite differences
SIMPLEX_SIZE = 0.05  # likewise, at which a descent without slopes stops


class Minimum(NamedTuple):
    """The chosen bandwidths, in the data's units, and how the search ended."""

    h: Array
    middle_only: bool  # outlying rows were not scored
    at_floor: bool
    at_ceiling: bool


def minimise(
    rows: BinnedRows, degree: int, kernel: Kernel, progress: bool | None = False
) -> Minimum:
    """Minimise CV(h), or with several outcomes the product of their criteria."""
    from tqdm import tqdm

    hidden = None if progress is None else not progress  # None hides it except on a terminal
    delay = 1 if progress is None else 0
    with tqdm(desc="Bandwidths tried", unit="", disable=hidden, delay=delay) as counter:
        kind = LineSearch if rows.d == 1 else BoxSearch
        search = kind(rows, degree, kernel, counter.update)
        h, part = search.run()
    # With tied rows, the floor of a discrete regressor is a real answer: the mean at each value.
    cell_means = (search.floor == search.cell_means) & rows.distinct.ss.any()
    at_floor = np.isclose(h, search.floor, rtol=AT_LIMIT, atol=0) & ~cell_means
    at_ceiling = np.isclose(h, WIDEST, rtol=AT_LIMIT)
    return Minimum(h * rows.spread, part == MIDDLE, bool(at_floor.any()), bool(at_ceiling.any()))


class Search:
    """The criterion, and the choice of which rows it should score."""

    def __init__(
        self, rows: BinnedRows, degree: int, kernel: Kernel, count_trial: Callable[[], object]
    ) -> None:
        self.count_trial = count_trial
        self.rows = rows
        self.degree = degree
        self.kernel = kernel
        self.typical = typical_bandwidth(rows.n, rows.d)
        self.cell_means = rows.step / rows.spread / STEP_BANDWIDTHS
        self.floor = np.maximum(self.cell_means, NARROWEST * self.typical)
        for j in np.flatnonzero(rows.step):
            if len(rows.values[j]) <= FEW_STEPS:  # each value may need a mean of its own
                closest = np.diff(rows.values[j]).min() / rows.spread[j]
                self.cell_means[j] = self.floor[j] = max(closest, CLOSEST) / STEP_BANDWIDTHS
        self.floor = np.minimum(self.floor, HIGHEST_FLOOR)

    def scores(self, h: Array, points: Points) -> Array:
        """log CV(h) over all rows, over the middle 95%, and over those not extrapolated to."""
        self.count_trial()
        rows = self.rows
        errors = prediction_errors(points, h * rows.spread, self.degree, self.kernel, rows.spread)
        margin = MARGIN * rows.spread
        inside = (rows.low - margin < points.X.T) & (rows.high + margin > points.X.T)
        parts = np.ones((len(points.w), 3))
        parts[:, MIDDLE] = inside.all(axis=1)
        parts[:, SUPPORTED] = errors.leverage <= EXTRAPOLATED
        variation = points.y**2 @ points.w + points.ss.sum(axis=1)
        # In a subsample a rare dummy may not vary at all.
        shares = errors.squared @ parts / np.where(variation > 0, variation, np.inf)[:, None]
        return np.log(np.maximum(shares, ROUNDING)).mean(axis=0)

    def part_to_score(self, scores: Array, n: int) -> int:
        """All the rows, unless a few outlying ones would decide at the others' expense."""
        best_for_all = scores[scores[:, ALL].argmin()]
        best_for_middle = scores[scores[:, MIDDLE].argmin()]
        loss = best_for_all - best_for_middle
        costly = loss[MIDDLE] > np.log1p(TAIL_ALLOWANCE * self.rows.d / n)
        return MIDDLE if costly and loss[SUPPORTED] > 0 else ALL


class LineSearch(Search):
    """For one regressor: a falling grid, then Brent's method around its best point."""

    def run(self) -> tuple[Array, int]:
        trials, scores = self.scan()
        part = self.part_to_score(scores, self.rows.n)
        best = int(scores[:, part].argmin())
        close = np.flatnonzero(scores[:, part] < scores[best, part] + CLOSE / self.rows.n)
        if len(close) > 2 and trials[best] < WIDEST and self.rows.n <= MANY_ROWS:
            trials, best = self.rescan(trials, close, part)
        bins = MANY_ROWS_BINS if self.rows.n > MANY_ROWS else FINE_BINS
        points = self.binned(trials[best], bins, FINE_EXACT)
        h = refine(lambda h: self.scores(np.array([h]), points)[part], trials, best)
        return np.array([h]), part

    def scan(self) -> tuple[Array, Array]:
        ratio = MANY_ROWS_RATIO if self.rows.n > MANY_ROWS else TRIAL_RATIO
        count = 2 + int(np.log(FIRST_TRIAL / self.floor[0]) / np.log(ratio))
        trials = [*WIDE_TRIALS, *np.geomspace(FIRST_TRIAL, self.floor[0], count)]
        scores = [self.rough_scores(h) for h in trials]
        # Long tails and far-apart groups put the best bandwidth far below the data's spread.
        for _ in range(EXTRA_TRIALS):
            best = np.argmin(scores, axis=0)
            still_falling = len(trials) - 1 in (best[ALL], best[MIDDLE])
            if not still_falling or trials[-1] <= self.cell_means[0]:
                break
            self.floor = np.maximum(trials[-1] / TRIAL_RATIO, self.cell_means)
            trials.append(self.floor[0])
            scores.append(self.rough_scores(self.floor[0]))
        return np.array(trials), np.array(scores)

    def rescan(self, trials: Array, close: Codes, part: int) -> tuple[Array, int]:
        """Halve the steps along a flat stretch of the criterion, which may hide a second dip."""
        flat = trials[close[0] : close[-1] + 1]
        finer = np.sort(np.append(trials, np.sqrt(flat[1:] * flat[:-1])))[::-1]
        contenders = np.flatnonzero((finer <= flat[0]) & (finer >= flat[-1]))
        scores = [
            self.scores(np.array([h]), self.binned(h, RESCAN_BINS, SCAN_EXACT))[part]
            for h in finer[contenders]
        ]
        return finer, int(contenders[np.argmin(scores)])

    def rough_scores(self, h: float) -> Array:
        return self.scores(np.array([h]), self.binned(h, SCAN_BINS, SCAN_EXACT))

    def binned(self, h: float, bins: float, exact: int) -> Points:
        width = min(h, WIDEST_BIN) / (bins * self.kernel.fineness())
        return self.rows.points(width * self.rows.spread, exact)


class BoxSearch(Search):
    """For several regressors: scattered trials on a subsample, then a descent.

    Many rows are binned if bins narrower than the bandwidths are few enough. Otherwise the
    bandwidths of a subsample are scaled down at the rate n^(-1/(4+d)). Either way they are free to
    shrink as rows are added.
    """

    def run(self) -> tuple[Array, int]:
        h, part = self.scan()
        most = max(FINE_POINTS, int(POINTS_TO_ROOT_N * np.sqrt(self.rows.n)))
        if len(self.rows.distinct.w) <= most:
            points, _ = self.subsample(most)
            return self.settle(h, points, part, self.floor, FINE_SLOPE)

        points, _ = self.cells(h)
        if len(points.w) > most:
            points, shrink = self.subsample(most)
            h, part = self.settle(h / shrink, points, part, self.floor, ROUGH_SLOPE)
            h = self.scaled(h, shrink)
        for _ in range(ROUNDS):
            points, widths = self.cells(h)
            if len(points.w) > most:
                break
            floor = np.maximum(widths, self.floor)
            h, part = self.settle(h, points, part, floor, ROUGH_SLOPE)
            if not np.any(np.isclose(h, floor, rtol=AT_BIN_WIDTH) & (floor > self.floor)):
                break
        return h, part

    def scan(self) -> tuple[Array, int]:
        """Bandwidths for all the rows, from descents that start at two good and unlike trials."""
        d = self.rows.d
        points, shrink = self.subsample(SCAN_POINTS)
        lowest = np.clip(self.floor, LOWEST_TRIAL * self.typical, HIGHEST_FLOOR)
        steps = np.sqrt(PRIMES[:d])
        shares = np.arange(1, TRIALS_A_REGRESSOR * d)[:, None] * steps % 1
        trials = np.vstack([np.full(d, WIDEST), lowest ** (1 - shares)])
        scores = np.array([self.scores(h, points) for h in trials])
        part = self.part_to_score(scores, len(points.w))

        ranked = trials[np.argsort(scores[:, part], kind="stable")]
        unlike = np.abs(np.log(ranked / ranked[0])).max(axis=1) > APART
        starts = (ranked[0], ranked[unlike.argmax()])
        ends = [self.descend(h, points, part, self.floor, ROUGH_SLOPE) for h in starts]
        best = min(ends, key=lambda h: self.scores(h, points)[part])
        return self.scaled(best, shrink), part

    def settle(
        self, start: Array, points: Points, part: int, floor: Array, slope: float
    ) -> tuple[Array, int]:
        """Descend, and again without the outlying rows if they turn out to have decided."""
        # Near the ceiling the criterion is flat, and would hide a curve that more rows reveal.
        start = np.minimum(start, 1) if len(points.w) > SCAN_POINTS else start
        h = self.descend(start, points, part, floor, slope)
        scores = np.array([self.scores(start, points), self.scores(h, points)])
        if part == ALL and self.part_to_score(scores, len(points.w)) == MIDDLE:
            return self.descend(start, points, MIDDLE, floor, slope), MIDDLE
        return h, part

    def descend(self, start: Array, points: Points, part: int, floor: Array, slope: float) -> Array:
        """Go downhill in log h, by gradients if the kernel is smooth."""
        from scipy.optimize import minimize

        noise = len(points.w) ** -0.5

        def criterion(log_h: Array) -> float:
            return float(self.scores(np.exp(log_h), points)[part] / noise)

        method: dict[str, Any]
        if self.kernel.sharpness == SMOOTH:
            method = {"method": "L-BFGS-B", "options": {"eps": LOG_STEP, "ftol": 0, "gtol": slope}}
        else:
            method = {"method": "Nelder-Mead", "options": {"xatol": SIMPLEX_SIZE, "fatol": np.inf}}
        bounds = [(np.log(low), np.log(WIDEST)) for low in floor]
        first = np.log(np.clip(start, floor, WIDEST))
        return np.exp(minimize(criterion, first, bounds=bounds, **method).x)

    def subsample(self, count: int) -> tuple[Points, float]:
        """Evenly spaced distinct rows, and how much smaller bandwidths should be for them all."""
        distinct = self.rows.points(self.rows.spread, exact=self.rows.n)
        total = len(distinct.w)
        if total <= count:
            return distinct, 1.0
        chosen = (2 * np.arange(count) + 1) * total // (2 * count)
        return distinct.take(chosen), (count / total) ** (1 / (4 + self.rows.d))

    def scaled(self, h: Array, shrink: float) -> Array:
        """A subsample's bandwidths for all the rows. A global fit stays global."""
        return np.where(np.isclose(h, WIDEST), h, np.maximum(h * shrink, self.floor))

    def cells(self, h: Array) -> tuple[Points, Array]:
        """Bins that suit h, each of which counts as one row, and their widths."""
        widths = np.minimum(h, WIDEST_CELL) / CELL_BINS
        points = self.rows.points(widths * self.rows.spread)
        return points._replace(w2=points.w**2, ss=np.zeros_like(points.ss)), widths
