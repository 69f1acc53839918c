"""Forward selection of terms for several targets at once.

The outcome and the treatment share their terms, as in double selection. A spare term then
costs little, since the noise that it fits in one target is unrelated to that in the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from companion.arrays import Array, Codes
from companion.highdim.dml.linear import JITTER, Training
from companion.highdim.dml.terms import Term, evaluate
from companion.highdim.dml.weighting import times_roots

REDUNDANT = 1e-7  # a term is passed over if those chosen leave less than this share of its square
TIED = 1e-7  # scores this close, in proportion, are equal but for rounding
MOST_TERMS = 200  # chosen by selection
ROWS_PER_TERM = 4  # with fewer, the residuals would say little about the noise
BLOCK_CELLS = 200_000  # terms are computed a block at a time, so that temporary copies stay small
MOST_CELLS = 1_000_000  # rows times candidates: with more, the candidates are screened first
FEWEST_SCREENED = 40  # at a time, so that one control's kinks can compete with each other
LEAST_SPARE = 1e-6  # keeps 1 - leverage from being zero


def price(targets: int, tried: float, spare: float) -> float:
    """The score that only about ``spare`` of ``tried`` useless terms would reach by chance.

    A useless term's score is chi-squared, with a degree of freedom for each target. The price
    is never below Akaike's, which is twice that number.
    """
    chance = min(spare / max(tried, 1), 1)
    return max(float(special.chdtri(targets, chance)), 2 * targets)


@dataclass(frozen=True)
class Selection:
    """The ``terms`` chosen so far, an orthonormal basis Q for them, and the residuals R.

    With sampling weights, each row of Q and R is multiplied by the root of its weight.
    """

    training: Training
    terms: tuple[Term, ...]
    Q: Array
    R: Array
    df: float  # of the residuals
    selected: int = 0  # how many of the terms were not forced

    @classmethod
    def empty(cls, training: Training) -> "Selection":
        n = len(training.T)
        fitted = 1 if training.effects is None else training.effects.count
        return cls(
            training, (), np.empty((n, 0)), training.for_least_squares(training.T), n - fitted
        )

    @property
    def whitener(self) -> Array:
        """The matrix that gives R uncorrelated columns with variance one."""
        return _whitener(self.R.T @ self.R, self.df, len(self.R))

    @property
    def noise(self) -> Array:
        """The whitened residuals times any weights, to be multiplied by terms as they come."""
        return times_roots(self.R @ self.whitener, self.training.weights)

    def partial_out(self, B: Array) -> Array:
        """What the fixed effects and the chosen terms leave of B."""
        within = self.training.for_least_squares(B)
        return within - self.Q @ (self.Q.T @ within)

    def columns(self, terms: Sequence[Term]) -> Array:
        """A column for each term, ready for least squares."""
        Z = self.training.Z
        B = np.empty((len(Z), len(terms)), order="F")
        width = max(BLOCK_CELLS // len(Z), 1)
        for start in range(0, len(terms), width):
            block = slice(start, start + width)
            B[:, block] = self.training.for_least_squares(evaluate(terms[block], Z))
        return B

    def force(self, terms: Sequence[Term]) -> "Selection":
        """Add all of ``terms``."""
        if not terms:
            return self
        B = self.columns(terms)
        if self.terms:
            B = B - self.Q @ (self.Q.T @ B)
        root = np.linalg.cholesky(B.T @ B + JITTER * len(B) * np.eye(len(terms)))
        Q = linalg.blas.dtrsm(1.0, root, B, side=1, lower=1, trans_a=1)  # B = Q root'
        rank = round(float(np.einsum("ij,ij->", Q, Q)))  # a redundant term gives a column of zeros
        return replace(
            self,
            terms=(*self.terms, *terms),
            Q=np.hstack([self.Q, Q]),
            R=self.R - Q @ (Q.T @ self.R),
            df=self.df - rank,
        )

    def screened(self, prices: dict[Term, float]) -> dict[Term, float]:
        """If the terms are too many to hold at once, those that their batch buys at half price."""
        terms = list(prices)
        width = max(MOST_CELLS // len(self.R), FEWEST_SCREENED)
        if len(terms) <= width:
            return prices
        passed: list[Term] = []
        for start in range(0, len(terms), width):
            batch = {term: prices[term] / 2 for term in terms[start : start + width]}
            passed += self.offer(batch).terms[len(self.terms) :]
        return {term: prices[term] for term in passed}

    def offer(self, prices: Mapping[Term, float]) -> "Selection":
        """Add terms one by one, each time the one whose score most exceeds its price.

        The score is the fall in the whitened sum of squares. The best term must also reach its
        price by :func:`robust_score` and :func:`moulton_score`, or an outlier or a cluster's
        shared noise could buy it.
        """
        terms = list(prices)
        cost = np.array(list(prices.values()))
        B = self.columns(terms)
        n = len(B)
        groups = self.training.groups
        allowed = min(MOST_TERMS, n // ROWS_PER_TERM)
        room = min(allowed - self.selected, int(self.df / 2))

        # What the chosen terms leave of each term's square, and of its products with R.
        QB = self.Q.T @ B
        size = np.einsum("ij,ij->j", B, B) - np.einsum("ij,ij->j", QB, QB)
        cross = B.T @ self.R
        floor = REDUNDANT * np.maximum(size, n)
        available = size > floor
        R = self.R
        added = np.empty((0, n))  # a row for each new member of the basis
        chosen: list[Term] = []

        while len(chosen) < room and available.any():
            whitener = _whitener(R.T @ R, self.df - len(chosen), n)
            score = np.sum((cross @ whitener) ** 2, axis=1) / np.maximum(size, floor)
            surplus = np.where(available, score - cost, -1)
            if surplus.max() <= 0:
                break
            # On a control with few values many terms tie. The first wins, whatever the rounding.
            best = int(np.argmax(surplus >= surplus.max() - TIED * score.max()))
            available[best] = False

            q = B[:, best] - self.Q @ QB[:, best] - (added @ B[:, best]) @ added
            q = q / np.linalg.norm(q)
            W = R @ whitener
            if groups is not None and moulton_score(q, W, groups) < cost[best]:
                continue
            if robust_score(q, W, groups) < cost[best]:
                continue

            added = np.vstack([added, q])
            chosen.append(terms[best])
            along = q @ B
            slopes = q @ R
            size = size - along**2
            cross = cross - np.outer(along, slopes)
            R = R - np.outer(q, slopes)
            available &= size > floor

        return replace(
            self,
            terms=(*self.terms, *chosen),
            Q=np.hstack([self.Q, added.T]) if chosen else self.Q,
            R=R,
            df=self.df - len(chosen),
            selected=self.selected + len(chosen),
        )


def robust_score(q: Array, R: Array, groups: Codes | None) -> float:
    """The sum of the squared jackknife t statistics of R's columns on q, which has length one."""
    slopes = q @ R
    products = q * R.T
    leverage = q * q
    if groups is not None:
        products = np.array([np.bincount(groups, row) for row in products])
        leverage = np.bincount(groups, leverage).astype(float)
    # The slope without a unit, less the slope with it.
    changes = (slopes[:, None] - products) / np.maximum(1 - leverage, LEAST_SPARE) - slopes[:, None]
    t_squared = slopes**2 / (np.sum(changes**2, axis=1) + JITTER)
    if groups is None:
        return float(np.sum(t_squared))
    # A term may rest on few clusters. This turns a squared t into an equally rare chi-squared.
    df = 1 / np.sum(leverage**2)
    return float(np.sum(df * np.log1p(t_squared / df)))


def moulton_score(q: Array, W: Array, groups: Codes) -> float:
    """The score of q, if any two rows of a cluster have the same correlation in the whitened W.

    The jackknife is fooled by a term that marks a few clusters which happen to be alike, such
    as five that are all treated. Here they count as five draws, however well they agree.
    """
    sizes = np.bincount(groups)
    sums = np.array([np.bincount(groups, column) for column in W.T])
    correlation = (sums @ sums.T - W.T @ W) / max(int(sizes @ (sizes - 1)), 1)
    rho, axes = np.linalg.eigh(correlation)
    pairs = np.sum(np.bincount(groups, q) ** 2) - 1  # the sum of q_i q_j within the clusters
    inflation = 1 + np.maximum(rho, 0) * max(pairs, 0)
    return float(np.sum((q @ W @ axes) ** 2 / inflation))


def _whitener(RR: Array, df: float, n: int) -> Array:
    covariance = (RR + JITTER * n * np.eye(len(RR))) / max(df, 1)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T
