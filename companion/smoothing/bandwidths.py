"""Bandwidths for a density: two reference rules, Sheather-Jones and cross-validation (Chapter 6).

Both data-driven rules are made of averages over pairs of rows. They take that average as an
argument, ``pairs(f, h)``: :func:`pair_mean` defines it, and ``PairDistances`` computes it quickly.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from companion.arrays import Array
from companion.errors import IdentificationError, Notes
from companion.smoothing.binned.pairs import PairDistances
from companion.smoothing.binned.values import SortedValues
from companion.smoothing.kernels import GAUSSIAN, Kernel
from companion.smoothing.ties import Ties

RULES = ("sheather-jones", "normal", "silverman", "cv")
NORMAL_IQR = 1.349  # the interquartile range of the standard normal
FEWEST_ROWS = 1.01  # effective ones: a single row has no spread
OVERSMOOTHED = 1.144  # no density's best bandwidth exceeds this times sigma n^(-1/5)

# The pilot bandwidths of Sheather and Jones (1991), which are best for a normal density.
PILOT_FOR_SECOND_DERIVATIVE = 1.24
PILOT_FOR_THIRD_DERIVATIVE = 1.23
PILOT_TO_BANDWIDTH = 1.357
BRACKET_STEP = 0.5  # in log h, while looking for the two sides of their equation to cross
ROOT_TOLERANCE = 2e-5  # in log h
DEEPEST = 1e-6  # times Silverman's bandwidth: a search that gets here has found only ties

# Heaps and point masses may pull Sheather-Jones down only so far before it draws them as spikes.
HEAP_FLOOR = 1 / 2  # times its bandwidth for a sample smaller by the design effect
POINT_MASS_FLOOR = 1 / 4  # times Silverman's bandwidth

# The scan of the cross-validation criterion, which can have several local minima.
CV_WIDEST = 2.3  # times sigma n^(-1/5): twice the oversmoothed bandwidth
CV_NARROWEST = 1 / 9  # likewise: a tenth of it
CV_RATIO = 1.4  # between neighbouring trials
CV_MOST_TRIALS = 36
CV_TOLERANCE = 1e-3  # in log h
CONVOLUTION_STEPS = 1000  # across half a kernel, for six digits

PairMean = Callable[[Callable[[Array], Array], float], float]


def pair_mean(X: Array, w: Array, f: Callable[[Array], Array], h: float) -> float:
    """The weighted mean of f(abs(X_i - X_j) / h) over all i and j, those with i = j included."""
    u = np.abs(X[:, None] - X) / h
    return float(w @ f(u) @ w / w.sum() ** 2)


def normal_reference(sd: float, n: float, K: Kernel) -> float:
    """The best bandwidth for a normal density, sigma C_K n^(-1/5)."""
    return sd * K.reference_constant * n ** (-1 / 5)


def silverman(sd: float, iqr: float, n: float) -> float:
    """Silverman's rule of thumb for the Gaussian kernel, 0.9 min(s, IQR / 1.34) n^(-1/5)."""
    return 0.9 * _robust_scale(sd, iqr / 1.34) * n ** (-1 / 5)


def sheather_jones(pairs: PairMean, n: float, scale: float, floor: float = 0.0) -> float:
    r"""Solve :math:`h = (R_K / (n \hat R(f'')))^{1/5}` for the Gaussian kernel (Chapter 6).

    The curvature :math:`R(f'')` is estimated with a pilot bandwidth :math:`g = c\,h^{5/7}`.
    ``pairs(f, g)`` averages :math:`f(|X_i - X_j| / g)` over all pairs of rows, and ``scale`` is
    the data's standard deviation, or a robust version. Returns 0 if no root exceeds ``floor``.

    >>> import companion as cp
    >>> X = cp.load("faithful")["waiting"].to_numpy()
    >>> round(sheather_jones(partial(pair_mean, X, np.ones(272)), 272, X.std(ddof=1)), 2)
    2.5
    """
    from scipy.optimize import brentq

    # Bandwidths here are multiples of the scale, as their seventh powers could overflow.
    def R2(g: float) -> float:
        return n / (n - 1) * pairs(_fourth_derivative, g * scale) / g**5

    def R3(g: float) -> float:
        return -n / (n - 1) * pairs(_sixth_derivative, g * scale) / g**7

    a = PILOT_FOR_SECOND_DERIVATIVE * n ** (-1 / 7)
    b = PILOT_FOR_THIRD_DERIVATIVE * n ** (-1 / 9)
    c = PILOT_TO_BANDWIDTH * (R2(a) / R3(b)) ** (1 / 7)

    @cache
    def excess(log_h: float) -> float:
        """The log of the right side of the equation, less that of the left."""
        g = c * np.exp(log_h) ** (5 / 7)
        return np.log(GAUSSIAN.roughness / (n * R2(g))) / 5 - log_h

    log_h = np.log(OVERSMOOTHED * n ** (-1 / 5))
    step = np.copysign(BRACKET_STEP, excess(log_h))
    while excess(log_h + step) * step > 0:
        log_h += step
        if step < 0 and scale * np.exp(log_h) < floor:
            return 0.0
    root = brentq(excess, log_h, log_h + step, xtol=ROOT_TOLERANCE)
    return float(scale * np.exp(root))


def _fourth_derivative(u: Array) -> Array:
    """Of the standard normal density."""
    u2 = u**2
    return (u2**2 - 6 * u2 + 3) * GAUSSIAN(u)


def _sixth_derivative(u: Array) -> Array:
    u2 = u**2
    return (u2**3 - 15 * u2**2 + 45 * u2 - 15) * GAUSSIAN(u)


def least_squares_cv(pairs: PairMean, n: float, K: Kernel, h: float) -> float:
    r""":math:`CV(h) = \int \hat f^2 - \frac2n \sum_i \hat f_{-i}(X_i)` (Chapter 6).

    >>> pairs = partial(pair_mean, np.array([0.0, 1.0, 3.0]), np.ones(3))
    >>> round(least_squares_cv(pairs, 3, GAUSSIAN, h=1.0), 4)
    -0.0277
    """
    integral = pairs(_convolution(K), h) / h
    # Of all pairs, a share 1 / n are a row with itself, and each of those adds K(0).
    left_out = (n * pairs(K, h) - K.peak) / ((n - 1) * h)
    return integral - 2 * left_out


@cache
def _convolution(K: Kernel) -> Callable[[Array], Array]:
    """The density of the sum of two draws from the kernel."""
    if K == GAUSSIAN:
        return lambda u: GAUSSIAN(u / np.sqrt(2)) / np.sqrt(2)
    step = K.reach / CONVOLUTION_STEPS
    midpoints = step * (np.arange(-CONVOLUTION_STEPS, CONVOLUTION_STEPS) + 0.5)
    heights = np.pad(step * np.convolve(K(midpoints), K(midpoints)), 1)
    places = np.linspace(-2 * K.reach, 2 * K.reach, len(heights))
    return lambda u: np.interp(u, places, heights)


def select_bandwidth(rule: str, values: SortedValues, ties: Ties, K: Kernel, notes: Notes) -> float:
    """The bandwidth that one of the ``RULES`` gives."""
    if values.n < FEWEST_ROWS:
        raise IdentificationError("One row has nearly all the weight. Give a number as bandwidth.")
    sd = values.sd
    iqr = values.iqr
    if rule == "normal":
        return normal_reference(sd, values.n, K)
    if rule == "cv":
        h = _cross_validate(values, ties, K, notes)
        if h is not None:
            return h
    if iqr == 0:
        notes.append("The interquartile range is zero, so the standard deviation sets the scale.")
    # The best bandwidth depends on the kernel only through R_K^(1/5).
    from_gaussian = (K.roughness / GAUSSIAN.roughness) ** (1 / 5)
    if rule == "silverman":
        return from_gaussian * silverman(sd, iqr, values.n)
    return from_gaussian * _sheather_jones_with_ties(values, ties, notes)


def _sheather_jones_with_ties(values: SortedValues, ties: Ties, notes: Notes) -> float:
    """Sheather-Jones, kept from mistaking repeated values for curvature."""
    n = _discounted(values.n, ties.shared_effect)
    thumb = silverman(values.sd, values.iqr, n)
    floor = max(ties.step / 2, thumb * (POINT_MASS_FLOOR if ties.point_mass else DEEPEST))
    scale = _robust_scale(values.sd, values.iqr / NORMAL_IQR)
    solve = partial(sheather_jones, PairDistances(values).mean, scale=scale, floor=floor)

    h = solve(n)
    if ties.design_effect > ties.shared_effect:
        floor = max(floor, HEAP_FLOOR * solve(_discounted(values.n, ties.design_effect)))
    if h >= floor:
        return h
    notes.warn(
        "The values are so heavily tied that Sheather-Jones would draw a spike at each heap. The "
        "bandwidth is Silverman's, or wider if it takes that to smooth over the heaps."
    )
    return max(thumb, floor)


def _discounted(n: float, design_effect: float) -> float:
    """The number of independent rows that n are worth. A pair needs two."""
    return max(n / design_effect, min(n, 2))


def _cross_validate(values: SortedValues, ties: Ties, K: Kernel, notes: Notes) -> float | None:
    """The minimiser of CV(h), or None with a warning if it has none to trust."""
    criterion = cv_criterion(values, K)
    trials, scores = cv_scan(values, ties, criterion)
    best = int(scores.argmin())
    unbounded = "Ties make the cross-validation criterion unbounded as the bandwidth shrinks"
    if 0 < best < len(trials) - 1 and ties.shared_effect == 1:
        if ties.heavy:
            notes.append(f"{unbounded}, so this is a local minimum.")
        return refine(criterion, trials, best)
    cause = unbounded if ties.heavy else "Cross-validation ended at a limit of its search"
    notes.warn(f"{cause}. The Sheather-Jones bandwidth is used instead.")
    return None


def cv_criterion(values: SortedValues, K: Kernel) -> Callable[[float], float]:
    """CV(h) for these values, as a function of h."""
    return partial(least_squares_cv, PairDistances(values, K.sharpness).mean, values.n, K)


def cv_scan(
    values: SortedValues, ties: Ties, criterion: Callable[[float], float]
) -> tuple[Array, Array]:
    """Falling trial bandwidths, and CV(h) at each."""
    sd = values.sd
    iqr = values.iqr
    rate = values.n ** (-1 / 5)
    low = max(CV_NARROWEST * _robust_scale(sd, iqr / NORMAL_IQR) * rate, ties.step / 2)
    high = max(CV_WIDEST * min(sd, values.spread) * rate, 2 * low)
    count = 2 + int(np.log(high / low) / np.log(CV_RATIO))
    trials = list(np.geomspace(high, low, count))
    scores = [criterion(h) for h in trials]
    # Narrow humps need a smaller bandwidth still. With heavy ties, the fall would never end.
    while scores[-1] < min(scores[:-1]) and len(trials) < CV_MOST_TRIALS and not ties.heavy:
        trials.append(trials[-1] / CV_RATIO)
        scores.append(criterion(trials[-1]))
    return np.array(trials), np.array(scores)


def refine(criterion: Callable[[float], float], grid: Array, best: int) -> float:
    """The minimiser of a criterion between the neighbours of the best point on a grid."""
    from scipy.optimize import minimize_scalar

    h = float(grid[best])
    if best in (0, len(grid) - 1):
        return h
    neighbours = np.sort(np.log(grid[[best - 1, best + 1]] / h))
    found = minimize_scalar(
        lambda t: criterion(h * np.exp(t)), bounds=neighbours, options={"xatol": CV_TOLERANCE}
    )
    return h * float(np.exp(found.x))


def _robust_scale(sd: float, from_quartiles: float) -> float:
    """The smaller of two estimates of sigma, unless the quartiles are tied."""
    return min(sd, from_quartiles) if from_quartiles > 0 else sd
