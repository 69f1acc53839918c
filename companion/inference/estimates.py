"""Estimates with everything that inference needs, carried through the delta method together."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from companion.arrays import Array, Mask, Matrix, pick
from companion.inference.leverage import MOST_MADE_UP, NEGLIGIBLE, Leverage
from companion.inference.rare_events import RareEvents
from companion.numerics.basis import Basis, exact_product
from companion.numerics.linear import quadratic_forms, unit_rows


@dataclass(frozen=True)
class Estimates:
    """Estimates theta and their covariance V. Methods take combinations as the rows c of C.

    Intervals use a t distribution with ``df`` degrees of freedom or, if ``satterthwaite``, with
    those that ``leverage`` gives each estimate. Where the data leave theta free to move along
    ``null``, it holds one of the solutions.

    ``covariance`` belongs to the parameters that were fitted, and ``jacobian`` is theta's
    derivative by those, if it differs from them. The two are kept apart because V itself can
    hold too few digits: with a cubic in calendar years, its entries cancel in every prediction.
    """

    theta: Array
    covariance: Array
    df: float = np.inf
    leverage: Leverage | None = None
    satterthwaite: bool = False
    null: Array | None = None
    jacobian: Array | None = None
    events: RareEvents | None = None

    @cached_property
    def V(self) -> Array:
        """The covariance of theta."""
        J = self.jacobian
        return self.covariance if J is None else J @ self.covariance @ J.T

    def variances(self, C: Matrix) -> Array:
        """The variance of each c'theta."""
        return quadratic_forms(C, self.covariance, through=self.jacobian)

    @cached_property
    def variance_slopes(self) -> Array:
        """As from :meth:`RareEvents.slopes`, or zeros if there are no ``events``."""
        if self.events is None:
            return np.zeros((2, len(self.theta)))
        return self.events.slopes(self.V.diagonal())

    def with_covariance(self, V: Array) -> "Estimates":
        """The same estimates with another covariance."""
        return replace(self, covariance=V, jacobian=None)

    def transformed(self, J: Array, values: Array | None = None) -> "Estimates":
        """The delta method: estimates of J theta, or of ``values`` whose derivative is J."""
        return replace(
            self,
            theta=J @ self.theta if values is None else values,
            jacobian=J if self.jacobian is None else J @ self.jacobian,
            leverage=None if self.leverage is None else self.leverage.transformed(J),
            null=None if self.null is None else exact_product(J, self.null),
            events=None if self.events is None else self.events.transformed(J),
        )

    def select(self, at: Any) -> "Estimates":
        """Some of the estimates, by a slice or by their positions."""
        leverage = self.leverage
        if leverage is not None:
            leverage = replace(leverage, loadings=leverage.loadings[:, at])
        events = self.events
        if events is not None:
            events = replace(events, loadings=events.loadings[:, at])
        null = pick(self.null, at)
        chosen = replace(self, theta=self.theta[at], leverage=leverage, null=null, events=events)
        if self.jacobian is None:
            return chosen.with_covariance(self.covariance[at][:, at])
        return replace(chosen, jacobian=self.jacobian[at])

    def unscaled(self, *bases: Basis) -> "Estimates":
        """Coefficients on the users' columns, from those on each equation's basis in turn.

        Any further parameters stay as they are.
        """
        further = len(self.theta) - sum(basis.rank for basis in bases)
        T = block_diag(*(basis.T for basis in bases), np.eye(further))
        null = block_diag(*(basis.null for basis in bases), np.zeros((further, 0)))
        return replace(self.transformed(T), null=null if null.size else None)

    def leaving_free(self, free: Mask) -> "Estimates":
        """The same estimates, if the data turn out not to determine those that are ``free``."""
        if not free.any():
            return self
        directions = np.eye(len(free))[:, free]
        null = directions if self.null is None else np.hstack([self.null, directions])
        return replace(self, null=null)

    def unidentified(self, C: Matrix) -> Mask:
        """Whether the data fail to determine c'theta."""
        if self.null is None:
            return np.zeros(C.shape[0], dtype=bool)
        return np.asarray(exact_product(C, self.null).any(axis=1))

    def unseen(self, C: Matrix) -> Mask:
        """Whether c'theta rests on a single row or cluster, and so has no robust error."""
        if self.leverage is None:
            return np.zeros(C.shape[0], dtype=bool)
        return self.leverage.unseen(C)

    def with_unseen_noise(self) -> "Estimates":
        """The same averages, with the noise that the clusters' own dummies hide added back.

        An average over many clusters moves with their dummies, whose noise no residual shows.
        Where that is the lesser part of a variance, it is taken to be as large as the noise seen.
        """
        if self.leverage is None or self.jacobian is None:
            return self
        each = unit_rows(len(self.theta))
        unseen = self.leverage.unseen_shares(each)
        mended = (unseen > NEGLIGIBLE) & (unseen <= MOST_MADE_UP)
        if not mended.any():
            return self
        seen = (1 - unseen) * self.leverage.variances(each)  # if every e had variance one
        noise = np.mean(self.variances(each)[mended] / seen[mended])
        z = self.leverage.alone @ self.leverage.loadings
        return replace(
            self,
            covariance=block_diag(self.covariance, noise * np.eye(len(z))),
            jacobian=np.hstack([self.jacobian, z.T]),
            leverage=replace(self.leverage, most_unseen=MOST_MADE_UP),
        )

    def degrees_of_freedom(self, C: Matrix, exact: bool = True) -> Array:
        """Those of the t distribution for each c'theta."""
        if self.leverage is None or not self.satterthwaite:
            return np.full(C.shape[0], self.df)
        return np.minimum(self.leverage.satterthwaite(C, exact), self.df)
