"""A fast path for CLAD's bootstrap: pool the rows that are far from the fit.

A resample moves the fit only a little, so most rows pass no kink, and their losses stay linear in
b. One row can stand for their sum. The walk runs on that row and the near ones, and afterwards
every pooled row is checked, so that it ends at a minimum of the whole resample's criterion.
This is the preprocessing of Portnoy and Koenker (1997), with the limits as further kinks.
"""

from dataclasses import replace

import numpy as np

from companion.arrays import Array, Codes, Mask
from companion.censoring.powell import NEGLIGIBLE, Problem, Vertex, descend, descend_reweighted
from companion.numerics.linear import gram, quadratic_forms

# The walk ends when the rows that it passes have cancelled the gradient. Those lie among the
# nearest rows, of which this many for each unit of the gradient's length are usually enough.
ROWS_PER_GRADIENT = 16
LEAST_POOLED = 1_000  # fewer rows than this cost a walk less than their check does
RIDGE = 1e-6  # gives a huge leverage to a row on which no uncensored fit bears


class Pooling:
    """What all the resamples share: each row's slope at ``start``, and its rank in nearness."""

    def __init__(self, problem: Problem, start: Array) -> None:
        self.problem = replace(problem, w=np.ones(len(problem.y)))
        self.start = start
        fit = problem.X @ start
        self.slopes = self.problem.slopes_at(fit)

        # A row's distance from its nearest kink, in proportion to the standard error of its fit.
        gaps = np.full(len(fit), np.inf)
        kinks = self.problem.kinks
        np.minimum.at(gaps, kinks.row, abs(kinks.position - fit[kinks.row]))
        information = gram(problem.X, 1.0 * (self.slopes != 0), problem.X)
        bread = np.linalg.inv(information + RIDGE * np.eye(len(start)))
        nearness = np.sqrt(quadratic_forms(problem.X, bread)) / (gaps + NEGLIGIBLE)
        self.rank = np.argsort(np.argsort(-nearness))

    def descend_reweighted(self, w: Array) -> Vertex:
        """The end of the walk from ``start``, when the rows have the weights w."""
        X = self.problem.X
        drawn = w > 0
        gradient = (w * self.slopes) @ X
        count = ROWS_PER_GRADIENT * (np.linalg.norm(gradient) + len(gradient))
        while count + LEAST_POOLED < len(w):
            is_near = self.rank < count
            near = np.flatnonzero(drawn & is_near)
            far = drawn & ~is_near
            end = descend(self._pooled(w, near, far), self.start)
            passed_a_kink = far & (self.problem.slopes_at(X @ end.b) != self.slopes)
            pooled_row = len(near)
            if not passed_a_kink.any() and pooled_row not in end.basis:
                return end.among(near)
            count *= 2
        return descend_reweighted(self.problem, self.start, w)

    def _pooled(self, w: Array, near: Codes, far: Mask) -> Problem:
        """The near rows, and a last one whose loss is the far rows' sum of slope * (X'b - y)."""
        kept = replace(self.problem, w=w).take(near)
        slopes = w * self.slopes * far
        return Problem(
            y=np.append(kept.y, slopes @ self.problem.y),
            X=np.column_stack([kept.X.T, slopes @ self.problem.X]).T,
            left=np.append(kept.left, -np.inf),
            right=np.append(kept.right, np.inf),
            w=np.append(kept.w, 1 / (1 - kept.tau)),  # its fit is above y, so its slope is one
            tau=kept.tau,
        )
