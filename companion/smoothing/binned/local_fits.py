"""Local polynomial regression on many rows: the fast path behind ``local_polynomial``.

Three things save time. Binned points stand in for the rows. Each fit visits only the points
within the kernel's reach. And among very many places, the curve is fitted at a few and carried
to the rest.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from companion.arrays import Array, Codes, pick
from companion.smoothing.binned.binning import BINS, EXACT, KNOTS, Points, knots_among
from companion.smoothing.binned.gaussian_lines import gaussian_line_moments
from companion.smoothing.binned.rows import BinnedRows
from companion.smoothing.binned.windows import require_few_pairs, windows
from companion.smoothing.kernels import GAUSSIAN, Kernel
from companion.smoothing.polynomials import LocalFits, distances, polynomial, read_off

BATCH = 5_000  # places whose local moments are held at a time
ROUGH_BINS = 2  # to a bandwidth: enough for residuals, which are far larger than the curve's error
ROUGH_EXACT = 150  # distinct rows on a line, past which such rough bins save time


def local_polynomial(
    rows: BinnedRows, at: Array, h: Array, degree: int, kernel: Kernel
) -> LocalFits:
    """The plain function's answer, to within a sliver of its standard error."""
    resolution = np.minimum(h, rows.spread)
    bins = BINS * kernel.fineness(rows.n)
    if rows.d == 1:
        bins /= 2  # on a line each bin keeps two points
    points = rows.points(resolution / bins)

    def fit(x: Array) -> LocalFits:
        return fit_points(points, x, h, degree, kernel, rows.spread)

    if rows.d == 1 and len(at) > EXACT:
        fits = _interpolated(fit, at[:, 0], resolution[0] / KNOTS)
    else:
        fits = fit(at)
    return fits._replace(value=fits.value + rows.level)


def fits_at_rows(
    rows: BinnedRows, h: Array, degree: int, kernel: Kernel, bins: float = ROUGH_BINS
) -> LocalFits:
    """Rougher fits at every row, in the order given. A row's group, if any, is left out."""
    widths = np.minimum(h, rows.spread) / bins
    exact = ROUGH_EXACT if rows.d == 1 else EXACT
    X = rows.rows.X.T
    group = rows.rows.group
    points = rows.points(widths, exact)

    def fit(chosen: Any) -> LocalFits:
        own = None if group is None else group[chosen]
        return fit_points(points, X[chosen], h, degree, kernel, rows.spread, own)

    if rows.n <= exact or degree == 0:
        fits = fit(slice(None)).each(rows.unsorted)
        return fits._replace(value=fits.value + rows.level)

    # One row of each bin gets a fit of its own, whose slopes carry it to the others.
    knot_widths = widths / 2 if rows.d == 1 else widths  # on a line each bin keeps two points
    knots, its_knot = _middles_of_bins(rows, knot_widths)
    at_knots = fit(knots)
    value = at_knots.value[its_knot] + rows.level
    for j, x in enumerate(X.T):
        run = rows.unsorted(x) - x[knots][its_knot]
        value += run[:, None] * np.nan_to_num(at_knots.slopes[:, j])[its_knot]
    return LocalFits(value, at_knots.slopes[its_knot], at_knots.leverage[its_knot])


def _middles_of_bins(rows: BinnedRows, widths: Array) -> tuple[Codes, Codes]:
    """A sorted row from the middle of each bin, and the bin of each row in the order given."""
    order, labels = rows.in_cells(rows.rows, widths)
    sizes = np.bincount(labels)
    starts = sizes.cumsum() - sizes
    its_bin = np.empty(rows.n, np.intp)
    its_bin[rows.order[order]] = labels
    return order[starts + sizes // 2], its_bin


def fits_without_cluster(
    rows: BinnedRows, cluster: Codes, h: Array, degree: int, kernel: Kernel
) -> LocalFits:
    """The fit at each row from the other clusters alone, or NaN if they are too far away."""
    fits = fits_at_rows(rows.grouped(cluster), h, degree, kernel)
    return fits.each(rows.unsorted)


def fit_points(
    points: Points,
    at: Array,
    h: Array,
    degree: int,
    kernel: Kernel,
    spread: Array,
    without: Codes | None = None,
    near_only: bool = True,
) -> LocalFits:
    """Exact fits to sorted points. The fit at ``at[i]`` leaves out the group ``without[i]``.

    Unless ``near_only``, a place gets a value even if the nearest point is many bandwidths away.
    """
    require_few_pairs(points.X, at, kernel.reach * h)

    def fit(places: Array, left_out: Codes | None) -> LocalFits:
        if len(h) > 1 and degree == 1 and kernel == GAUSSIAN:
            S, T, largest = gaussian_line_moments(points, places, left_out, h, spread)
        else:
            S, T, largest = local_moments(points, places, left_out, h, spread, degree, kernel)
        if not near_only:
            largest = np.full(len(places), np.inf)
        return read_off(S, T, largest, kernel, h, spread)

    if len(at) <= BATCH:
        return fit(at, without)
    outcomes = len(points.y)
    shapes = [(outcomes,), (len(h) if degree else 0, outcomes), ()]
    fits = LocalFits._make(np.empty((len(at), *shape)) for shape in shapes)
    for batch in np.array_split(np.argsort(at[:, 0]), 1 + len(at) // BATCH):
        for field, found in zip(fits, fit(at[batch], pick(without, batch)), strict=True):
            field[batch] = found
    return fits


def local_moments(
    points: Points,
    at: Array,
    without: Codes | None,
    h: Array,
    spread: Array,
    degree: int,
    kernel: Kernel,
) -> tuple[Array, Array, Array]:
    """The sums S and T of Chapter 7 at each place, and the largest kernel weight in them."""
    terms = math.comb(len(h) + degree, degree)
    S = np.empty((len(at), terms, terms))
    T = np.empty((len(at), terms, len(points.y)))
    largest = np.empty(len(at))
    outcomes = np.ascontiguousarray(points.y.T)
    for block, near in windows(points.X, at, kernel.reach * h):
        u = distances(points.X.take(near, axis=1), at[block], h)
        K = kernel.product(u)
        if without is not None:
            K = K * (points.group[near] != without[block, None])
        Z = polynomial(u, degree, h / spread)
        ZK = Z * (K * points.w[near])[:, None]
        S[block] = ZK @ Z.mT
        T[block] = ZK @ outcomes.take(near, axis=0)
        largest[block] = K.max(axis=1)
    return S, T, largest


def _interpolated(fit: Callable[[Array], LocalFits], x: Array, width: float) -> LocalFits:
    """Fits at many points on a line, from fits at a few of them."""
    knots = knots_among(x, width)

    def carried(field: Array) -> Array:
        columns = field.reshape(len(knots), -1).T
        lines = np.array([np.interp(x, knots, column) for column in columns])
        return lines.T.reshape(len(x), *field.shape[1:])

    return fit(knots[:, None]).each(carried)
