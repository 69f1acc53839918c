"""The terms that the linear learners choose from: the controls, and flexible functions of them."""

from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement, islice, product
from typing import Any

import numpy as np

from companion.core.arrays import Array, Codes, cluster_sums, pick
from companion.core.linear import row_blocks

MAX_TERMS = 1200


class Terms:
    """A constant and the controls, then, if ``flexible``, kinks, waves, products and steps."""

    def __init__(self, X: Array, flexible: bool, probability: bool) -> None:
        (n, p), self.X, self.flexible = X.shape, X, flexible
        # Curves stop at a cap, in standard deviations, so that they do not explode at a far-out
        # row. The score divides by a probability, so there the cap is lower and stops kinks too.
        self.cap = 2 if probability else 4
        # A term is the product of two factors (see blocks), or a factor's distance from a knot.
        terms = [(j, 0, np.nan) for j in range(p + 1)]
        self.curved, self.steps = np.empty(0, int), np.empty((0, 2))  # a step: control and place
        if flexible:
            binary = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
            smooth, dummies = (p + 1 + np.flatnonzero(kind) for kind in (~binary, binary))
            self.curved = smooth - p - 1
            waves = [*(smooth + p), *(smooth + 2 * p)]
            count = min(round(n ** (1 / 3)), MAX_TERMS // 3 // max(len(smooth), 1))
            for j in smooth if count else ():
                knots = np.unique(np.quantile(X[:, j - p - 1], np.linspace(0, 1, count + 2)[1:-1]))
                terms += [(j if probability else j - p, 0, knot) for knot in knots]
            for family in (
                zip(smooth, smooth, strict=True),
                combinations(smooth, 2),
                product(smooth, dummies),
                combinations(dummies, 2),
                product(waves, [0, *dummies]),
                combinations_with_replacement(waves, 2),
            ):
                # A family enters whole or not at all, so no control is favoured by its position.
                members = [(a, b, np.nan) for a, b in islice(family, MAX_TERMS)]
                terms += members if len(terms) + len(members) <= MAX_TERMS else []
        self.factors, self.knots = np.array(terms)[:, :2].astype(np.intp), np.array(terms)[:, 2]

    def add_jumps(self, rows: Codes, R: Array, cluster: Codes | None) -> bool:
        """Add a step in each control along which the residuals R jump. Say if there was any."""
        k, n = R.shape
        R = np.linalg.solve(np.linalg.cholesky(R @ R.T / n + 1e-10 * np.eye(k)), R)
        # Noise alone seldom passes this, at any place in any control.
        threshold = 2 * np.log(n * self.X.shape[1]) + 4 * k
        threshold *= max(1, np.sum(cluster_sums(R.T, pick(cluster, rows)) ** 2) / (n * k))
        jumps = ((j, *sharpest_jump(self.X[rows, j], R)) for j in self.curved)
        new = [(j, place) for j, score, place in jumps if score > threshold]
        for step in new:
            self.factors = np.vstack([self.factors, [1 + 4 * self.X.shape[1] + len(self.steps), 0]])
            self.knots, self.steps = np.append(self.knots, np.nan), np.vstack([self.steps, step])
        return bool(new)

    def blocks(self, rows: Codes, columns: Any = slice(None)) -> Iterator[tuple[slice, Array]]:
        """Some terms (one a row) for a few ``rows`` at a time, so that they never fill memory."""
        (a, b), knots = self.factors[columns].T, self.knots[columns]
        for at in row_blocks(len(rows), max(1024, 2**16 // len(self.knots))):
            plain = np.empty((1 + self.X.shape[1], len(rows[at])))
            plain[0] = 1
            self.X.T.take(rows[at], axis=1, out=plain[1:], mode="clip")  # other modes copy twice
            if not self.flexible:
                yield at, plain if len(knots) == len(plain) else plain[columns]
                continue
            capped = plain[1:].clip(-self.cap, self.cap)
            steps = plain[1 + self.steps[:, 0].astype(int)] >= self.steps[:, 1:]
            factors = np.concatenate([plain, capped, np.sin(capped), np.cos(capped), steps])
            B, kinked = factors[a] * factors[b], ~np.isnan(knots)
            B[kinked] = np.abs(B[kinked] - knots[kinked, None])
            yield at, B


def sharpest_jump(x: Array, R: Array) -> tuple[float, float]:
    """The largest sum of squared t statistics for a jump in the residuals R along x, and where.

    Each compares the means just below and just above a cut, over windows of three widths.
    """
    n, order = len(x), np.argsort(x)
    x, R = x[order], R.take(order, axis=1)
    starts = np.unique(x.searchsorted(x[:: 1 + int(n**0.5 / 10)]))  # of bins that keep ties whole
    totals = np.add.reduceat(np.vstack([np.ones(n), R, R * R]), starts, axis=1)
    totals, cuts = np.pad(totals.cumsum(axis=1), [(0, 0), (1, 0)]), np.arange(1, len(starts))
    widths = 1 + len(starts) // np.array([[100], [30], [10]])
    difference, variance = 0.0, 1e-12
    for ends in (cuts - widths, cuts + widths):
        side = totals.take(ends, axis=1, mode="clip") - totals[:, None, cuts]
        count, means, squares = side[0], *np.split(side[1:] / side[0], 2)
        difference, variance = means - difference, variance + squares / np.abs(count)
    scores = np.sum(difference**2 / variance, axis=0).max(axis=0, initial=0)
    return (scores.max(), x[starts[1 + scores.argmax()]]) if len(cuts) else (0, 0)
