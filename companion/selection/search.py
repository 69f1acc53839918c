"""The search over rho for every peak of the selection model's likelihood (Chapter 5).

The last parameter of theta is a = atanh(rho), and the one before it is nu = 1 / sigma. The
*profile* is the likelihood maximised over everything but a.
"""

from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from companion.arrays import Array
from companion.errors import InputError
from companion.numerics.newton import NoMaximum, Quadratic, newton
from companion.selection.likelihood import Likelihood

GRID = (0.3, 0.65, 1.05, 1.5, 2.1, 2.8, 3.6, 4.6, 6.0, 7.5)  # of a, on each side of zero
BOUNDARY = 0.9999  # a rho past this is taken to be 1
NARROW = 0.05  # a gap in a that is too short to hold two peaks
CLIMBING_STEPS = 30  # Newton's method needs far fewer from beside a peak
MOST_FALL = 0.5  # the share of nu that a starting value may lose, since nu must stay positive
SAME_HEIGHT = 1e-6  # two peaks that differ by less are one
SAME_RHO_DIGITS = 3  # and so are two whose rho agrees to as many decimals as are shown

# Newton's tolerance is about twice the log-likelihood left to gain. What each task needs:
EXACT = 1e-8  # a value that is reported, or tested
SIGN_OF_SLOPE = 0.01  # the sign of the profile's slope near a peak
SIGN_AT_TURN = 0.1  # the same where the slope is at its steepest
# On the grid the sign is plainer in a large sample, and where the profile is steep.
ROUGH = 0.5
ROUGH_PER_ROW = 1e-3
ROUGH_PER_SLOPE = 0.2

# Near rho = 1 the profile always turns up again, but by less than one for each parameter.
# So the grid is abandoned once it is this far out, falling, and this much lower still.
FAR_OUT = 0.99
HOPELESS = 20
# Nearer in it can recover more: in simulations with skewed, mixed and wild errors, up to 0.015 for
# each selected row from rho = 0.9 on, and ten times that from 0.5.
WELL_OUT = 0.9
HOPELESS_PER_ROW = 0.1


class Point(NamedTuple):
    """A point of the profile."""

    theta: Array
    llf: float
    slope: float  # of the profile, by a
    tangent: Array  # how the best theta moves with a

    @property
    def a(self) -> float:
        return float(self.theta[-1])

    @property
    def rho(self) -> float:
        return float(np.tanh(self.a))


class Peak(NamedTuple):
    theta: Array
    llf: float
    hessian: Array | None  # None at the boundary

    @property
    def rho(self) -> float:
        return float(np.tanh(self.theta[-1]))


def find_peaks(likelihood: Likelihood, origin: Point) -> list[Peak]:
    """The highest peak, then any other interior ones. ``origin`` is the profile at rho = 0."""
    path = _along_grid(likelihood, origin)
    for left, right in pairwise(list(path)):
        a = _hidden_turn(left, right)
        if a is not None:
            path.append(_follow(likelihood, left, a, SIGN_AT_TURN))
    path.sort(key=lambda point: point.a)

    # A peak lies between a rising point and a falling one, or against a wall at either end.
    walled = [path[0]._replace(slope=1), *path, path[-1]._replace(slope=-1)]
    peaks = [
        _climb(likelihood, left, right)
        for left, right in pairwise(walled)
        if left.slope > 0 >= right.slope
    ]
    best, *others = sorted(peaks, key=lambda peak: -peak.llf)
    lower = [peak for peak in others if peak.llf < best.llf - SAME_HEIGHT]
    distinct = {round(peak.rho, SAME_RHO_DIGITS): peak for peak in lower}
    return [best, *(peak for peak in distinct.values() if peak.hessian is not None)]


def points_at(likelihood: Likelihood, gamma: Array, rho: Any) -> tuple[Array, list[Point]]:
    """The user's values of rho as an array, and the profile's point at each.

    They are found by working outwards from rho = 0, where ``gamma`` is the probit's estimate.
    """
    rhos = np.ravel(rho)
    if rhos.dtype.kind not in "iuf" or not np.all(np.abs(rhos) < 1):
        raise InputError("Every rho must be a number strictly between -1 and 1.")
    origin = best_given_rho(likelihood, likelihood.best_without_selection(gamma))
    points = [origin] * len(rhos)
    outwards = np.argsort(np.abs(rhos))
    positive = rhos[outwards] > 0
    for side in (outwards[positive], outwards[~positive]):
        point = origin
        for at in side:
            point = _follow(likelihood, point, np.arctanh(rhos[at]), EXACT)
            points[at] = point
    return rhos, points


def best_given_rho(likelihood: Likelihood, start: Array, tolerance: float = EXACT) -> Point:
    """Maximise over all but the last parameter, a, which stays as it is in ``start``."""
    restricted = _FixedRho(likelihood, a=start[-1])
    others, _, _ = newton(restricted, start[:-1], tolerance=tolerance)

    # Newton's last step was not evaluated, so its quadratic model gives the value and slope.
    value, gradient, hessian = restricted.latest
    cross = hessian[-1, :-1]  # by a and by each of the others
    curvature = -hessian[:-1, :-1]
    step = np.linalg.solve(curvature, gradient[:-1])
    tangent = np.linalg.solve(curvature, cross)  # keeps the others' gradient at zero as a moves
    return Point(
        theta=np.append(others, start[-1]),
        llf=value + float(gradient[:-1] @ step) / 2,
        slope=gradient[-1] + cross @ step,
        tangent=np.append(tangent, 1),
    )


class _FixedRho:
    """The likelihood as a function of all but a. It remembers its latest full derivatives."""

    def __init__(self, likelihood: Likelihood, a: float) -> None:
        self.likelihood = likelihood
        self.a = a

    def __call__(self, others: Array) -> Quadratic:
        self.latest = self.likelihood(np.append(others, self.a))
        value, gradient, hessian = self.latest
        return value, gradient[:-1], hessian[:-1, :-1]


def _follow(likelihood: Likelihood, point: Point, a: float, tolerance: float) -> Point:
    """The profile at ``a``, starting along the tangent at a nearby ``point``."""
    # The other parameters settle as rho nears 1, so extrapolate in rho rather than in a.
    tangent_by_rho = point.tangent / (1 - point.rho**2)
    move = (np.tanh(a) - point.rho) * tangent_by_rho
    fall_in_nu = -move[-2] / point.theta[-2]
    if fall_in_nu > MOST_FALL:
        move = move * MOST_FALL / fall_in_nu
    start = np.append((point.theta + move)[:-1], a)
    return best_given_rho(likelihood, start, tolerance)


def _along_grid(likelihood: Likelihood, origin: Point) -> list[Point]:
    """Rough points of the profile, in the order of a."""
    rough = ROUGH + ROUGH_PER_ROW * likelihood.n_seen
    path = [origin]
    for sign in (-1, 1):
        point = origin
        for a in GRID:
            tolerance = rough + ROUGH_PER_SLOPE * abs(point.slope)
            point = _follow(likelihood, point, sign * a, tolerance)
            path.append(point)
            shortfall = max(other.llf for other in path) - point.llf
            is_falling = sign * point.slope < 0
            if is_falling and shortfall > _recoverable(point, likelihood.n_seen):
                break
    return sorted(path, key=lambda point: point.a)


def _recoverable(point: Point, n_seen: float) -> float:
    """The most that a falling profile might regain further out than ``point``."""
    if abs(point.rho) < WELL_OUT:
        return np.inf
    per_row = HOPELESS_PER_ROW if abs(point.rho) < FAR_OUT else 0
    return HOPELESS + len(point.theta) + per_row * n_seen


def _hidden_turn(left: Point, right: Point) -> float | None:
    """The a between two points that slope the same way at which the profile may slope the other.

    The cubic that has both points' values and slopes has, a share t of the way across, the slope

        (1 - t) left.slope + t right.slope + t (1 - t) bulge.
    """
    width = right.a - left.a
    mean_slope = (right.llf - left.llf) / width
    bulge = 6 * mean_slope - 3 * (left.slope + right.slope)
    if left.slope * right.slope <= 0 or bulge == 0:
        return None
    t = 1 / 2 + (right.slope - left.slope) / (2 * bulge)  # where that slope is most extreme
    slope = (1 - t) * left.slope + t * right.slope + t * (1 - t) * bulge
    if 0 < t < 1 and slope * left.slope < 0:
        return left.a + t * width
    return None


def _climb(likelihood: Likelihood, left: Point, right: Point) -> Peak:
    """The peak between two points. If Newton's method leaps to another, halve the gap."""
    higher = max(left, right, key=lambda point: point.llf)
    if abs(higher.rho) > BOUNDARY:
        edge = best_given_rho(likelihood, higher.theta)
        return Peak(edge.theta, edge.llf, None)

    is_narrow = right.a - left.a < NARROW
    share = left.slope / (left.slope - right.slope)  # of the way across, where the slope is zero
    start = left.theta + share * (right.theta - left.theta)
    with suppress(NoMaximum):
        peak = Peak(*newton(likelihood, start, steps=CLIMBING_STEPS))
        if is_narrow or left.a <= peak.theta[-1] <= right.a:
            return peak if abs(peak.rho) < BOUNDARY else peak._replace(hessian=None)
    if is_narrow:  # no peak after all, only a rough slope on the way to the boundary
        return Peak(higher.theta, -np.inf, None)

    middle = _follow(likelihood, higher, (left.a + right.a) / 2, SIGN_OF_SLOPE)
    if middle.slope > 0:
        return _climb(likelihood, middle, right)
    return _climb(likelihood, left, middle)
