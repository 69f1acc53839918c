"""Walk down Powell's criterion from vertex to vertex (Chapter 3).

The criterion is piecewise linear, and has a minimum at a *vertex*: a point where k rows, the
*basis*, are fitted exactly. Releasing one of them leads along an *edge*, on which the criterion
bends only at a *kink*, where another row's fit crosses its outcome or a limit. Sorting the kinks
gives the lowest point of the whole edge exactly, and the row that makes it enters the basis.
This is the simplex method of quantile regression, with extra kinks at the limits.

The tolerances suit the standard form of ``clad_form.py``, where everything is of order one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from companion.arrays import Array, Codes, take_rows

EMPTY = -1  # a place in the basis that no row has taken yet
NUDGE = 1e-7  # breaks ties: far above rounding error, and far below any real gap
NEGLIGIBLE = 1e-9  # a slope or a movement below this is rounding error
TILT = 1e-11  # added to the slope for each row, so that rounding cannot make a flat edge fall
LEAST_GAIN = 1e-13  # a smaller fall in the criterion is rounding error too


class Kinks(NamedTuple):
    """Where the rows' losses bend, as functions of their fitted values."""

    row: Codes
    position: Array  # the fitted value at the kink
    bend: Array  # the rise in the loss's slope there


@dataclass(frozen=True)
class Problem:
    """A censored quantile regression. Each row has a weight, and limits that hold its y."""

    y: Array
    X: Array
    left: Array
    right: Array
    w: Array
    tau: float

    def take(self, rows: Codes) -> "Problem":
        X = take_rows(self.X, rows)
        return Problem(self.y[rows], X, self.left[rows], self.right[rows], self.w[rows], self.tau)

    def untied(self, rng: np.random.Generator) -> "Problem":
        """Nudge each row, so that no vertex fits more than k rows: such vertices trap a walk."""
        nudge = rng.uniform(-NUDGE, NUDGE, len(self.y))
        return replace(self, y=self.y + nudge, left=self.left + nudge, right=self.right + nudge)

    @cached_property
    def has_limits(self) -> bool:
        return bool(np.isfinite(self.left).any() or np.isfinite(self.right).any())

    @cached_property
    def slope_below(self) -> Array:
        """The slope of each row's loss while its fit is between the left limit and y."""
        return -self.tau * self.w * (self.y > self.left)

    @cached_property
    def slope_above(self) -> Array:
        """The slope while the fit is between y and the right limit. Past a limit it is zero."""
        return (1 - self.tau) * self.w * (self.y < self.right)

    def slopes_at(self, fit: Array) -> Array:
        """The slope of each row's loss at its fitted value."""
        below = (self.left < fit) & (fit < self.y)
        above = (self.y <= fit) & (fit < self.right)
        return self.slope_below * below + self.slope_above * above

    @cached_property
    def kinks(self) -> Kinks:
        """A trough at each row's outcome, and a shoulder at each limit that it is not on."""
        below = self.slope_below
        above = self.slope_above
        has_left = np.flatnonzero((below != 0) & np.isfinite(self.left))
        has_right = np.flatnonzero((above != 0) & np.isfinite(self.right))
        return Kinks(
            row=np.concatenate([np.arange(len(self.y)), has_left, has_right]),
            position=np.concatenate([self.y, self.left[has_left], self.right[has_right]]),
            bend=np.concatenate([above - below, below[has_left], -above[has_right]]),
        )


class Vertex(NamedTuple):
    b: Array
    basis: Codes  # the rows fitted exactly
    edges: Array  # the inverse of X[basis]: column j moves row basis[j]'s fit by 1, and no other's

    @property
    def exact_rows(self) -> Codes:
        return self.basis[self.basis != EMPTY]

    def among(self, rows: Codes) -> "Vertex":
        """A vertex of ``problem.take(rows)``, with its basis numbered as in ``problem``."""
        return self._replace(basis=np.where(self.basis == EMPTY, EMPTY, rows[self.basis]))


class Step(NamedTuple):
    length: float
    row: int  # the row whose kink ends the step


def descend(problem: Problem, start: Array, cross_ridges: bool = False) -> Vertex:
    """Walk from ``start`` to a vertex from which no edge leads lower.

    With ``cross_ridges``, edges that begin uphill are searched too, for a deeper valley beyond.
    """
    k = len(start)
    vertex = Vertex(start, np.full(k, EMPTY), np.eye(k))  # at first the edges are the axes
    visited = set()
    while vertex.basis.tobytes() not in visited:  # only a tie could lead the walk in a circle
        visited.add(vertex.basis.tobytes())
        lower = _lower_neighbour(problem, vertex, cross_ridges)
        if lower is None:
            break
        vertex = lower
    return vertex


def descend_reweighted(problem: Problem, start: Array, w: Array) -> Vertex:
    """The same walk when the rows have the weights w, as in a resample. Many of them are zero."""
    drawn = np.flatnonzero(w)
    return descend(replace(problem, w=w).take(drawn), start).among(drawn)


def _lower_neighbour(problem: Problem, vertex: Vertex, cross_ridges: bool) -> Vertex | None:
    """The lowest point of the steepest edge that leads lower, if any does."""
    fit = problem.X @ vertex.b
    exact = vertex.exact_rows
    fit[exact] = problem.y[exact]  # without the rounding error
    gaps = problem.kinks.position - fit.take(problem.kinks.row)  # take is a quicker fit[rows]

    directions = np.concatenate([vertex.edges, -vertex.edges], axis=1)
    slopes = _slopes_along_edges(problem, vertex, fit)
    steepness = slopes / np.sqrt((directions * directions).sum(axis=0))
    for j in steepness.argsort().tolist():
        if slopes[j] >= NEGLIGIBLE and not cross_ridges:
            continue
        step = _line_search(problem.kinks, gaps, problem.X @ directions[:, j], slopes[j])
        if step is not None:
            b = vertex.b + step.length * directions[:, j]
            released = j % len(b)  # each row of the basis has two directions, k columns apart
            return _pivot(problem, vertex, b, place=released, row=step.row)
    return None


def _slopes_along_edges(problem: Problem, vertex: Vertex, fit: Array) -> Array:
    """The criterion's slope on leaving the vertex by each edge, forwards and then backwards."""
    row_slopes = problem.slopes_at(fit)
    row_slopes[vertex.exact_rows] = 0
    other_rows = row_slopes @ problem.X @ vertex.edges

    # The released row starts in its trough, so its own loss rises in both directions.
    taken = vertex.basis != EMPTY
    forwards = other_rows + problem.slope_above[vertex.basis] * taken
    backwards = -other_rows - problem.slope_below[vertex.basis] * taken
    return np.concatenate([forwards, backwards])


def _line_search(kinks: Kinks, gaps: Array, movement: Array, slope: float) -> Step | None:
    """The step to the lowest point of an edge, or None if no point of it is lower.

    A step of length t moves the fits by t * ``movement``, and ``gaps`` are their distances
    from the kinks. If kink i is met at t_i and raises the slope by d_i, the criterion changes by

        slope * t + the sum over kinks already passed of d_i * (t - t_i).
    """
    speed = movement.take(kinks.row)
    ahead = np.flatnonzero((gaps * speed > 0) & (np.abs(speed) > NEGLIGIBLE))
    if len(ahead) == 0:
        return None
    speed = speed.take(ahead)
    arrival = gaps.take(ahead) / speed
    order = arrival.argsort()
    t = arrival.take(order)
    d = (kinks.bend.take(ahead) * np.abs(speed)).take(order)

    tilted_slope = slope + TILT * len(gaps)
    change = t * (tilted_slope + d.cumsum()) - (d * t).cumsum()
    lowest = change.argmin()
    if change[lowest] >= -LEAST_GAIN:
        return None
    return Step(t[lowest], kinks.row[ahead[order[lowest]]])


def _pivot(problem: Problem, vertex: Vertex, b: Array, place: int, row: int) -> Vertex:
    """The vertex at b, where ``row`` takes a ``place`` in the basis.

    One round of Gauss-Jordan elimination updates the inverse of X[basis].
    """
    basis = vertex.basis.copy()
    basis[place] = row
    movement = problem.X[row] @ vertex.edges  # of the entering row's fit, along each old edge
    entering = vertex.edges[:, place] / movement[place]
    edges = vertex.edges - entering[:, None] * movement
    edges[:, place] = entering
    return Vertex(b, basis, edges)


def without_nudges(problem: Problem, vertex: Vertex) -> Vertex:
    """The vertex of ``problem`` that has the same basis as one found on its untied copy."""
    rows = vertex.exact_rows
    residuals = problem.y[rows] - problem.X[rows] @ vertex.b
    correction = np.linalg.lstsq(problem.X[rows], residuals)[0]
    return vertex._replace(b=vertex.b + correction)
