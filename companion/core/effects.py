"""Marginal effects, with delta-method errors, for any model of linear indices."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from companion.core.arrays import Array
from companion.core.design import Design
from companion.core.errors import InputError, Notes, listing, require_choice
from companion.core.indices import Indices, Response, index_values, spans
from companion.core.lone import withhold
from companion.core.results import Result

At = str | Mapping[str, Any]


def marginal_effects(
    fit: Result, indices: Indices, response: Response, at: At, subject: str
) -> Result:
    """One row a variable: a derivative for a number, and changes for a factor."""
    for design in indices.designs:
        design.require_rowwise(indices.frame)
    point, notes = _Point(indices, response, at), Notes(fit.notes)
    stepped = {name for design in indices.designs for name in design.coded.stepped}
    rows: dict[str, tuple[float, Array]] = {}
    for name in dict.fromkeys(v for design in indices.designs for v in design.variables):
        if name in point.levels:
            rows.update(point.changes(name))
        elif name not in stepped:
            rows[name] = point.derivative(name)
        else:
            notes.warn(
                f"No effect is given for {name!r}, because a term jumps as it moves. "
                "Make an indicator a Boolean column, and write a kink with np.maximum."
            )
    if not rows:
        raise InputError("The model has no variable whose effect can be computed.")
    if point.levels:
        notes.append(f"Effects of {listing(point.levels)} are changes from the first level.")
    effects, J = map(np.array, zip(*rows.values(), strict=True))
    V = withhold(J @ indices.covariance @ J.T, list(rows), indices.unseen(J), notes)
    title = f"Average marginal effects on {subject}"
    if isinstance(at, Mapping):
        title += " at " + ", ".join(f"{name} = {value}" for name, value in at.items())
    elif at == "means":
        title = f"Marginal effects on {subject} at the means"
    facts: dict[str, Any] = {"nobs": fit.nobs, "cov_type": fit.cov_type, "df_resid": fit.df_resid}
    return Result(title, tuple(rows), effects, V, notes=tuple(notes), **facts)


class _Point:
    """The rows over which effects are averaged. At the means they collapse to one row."""

    def __init__(self, fit: Indices, response: Response, at: At) -> None:
        self.fit, self.response, self.collapsed = fit, response, at == "means"
        self.levels = {k: v for design in fit.designs for k, v in design.levels.items()}
        n = fit.frame.n
        self.shares = np.full(n, 1 / n) if fit.weights is None else fit.weights / fit.weights.sum()
        self.frame = fit.frame.assign(self._fixed_values(at))
        if self.collapsed and not self.levels:
            self.frame, self.shares = self.frame.take(slice(1)), np.ones(1)
        self.w = np.ones(1) if self.collapsed else self.shares
        self.seen = self.frame.take(slice(1)) if self.collapsed else self.frame
        self.X = [self._collapse(design.matrix(self.frame)) for design in fit.designs]
        self.at, index = spans(self.X), index_values(self.X, fit.theta)
        self.slopes = [self.w * slope for slope in response(self.seen, *index)[1]]
        # curvatures[j][k] is the response's weighted second derivative by indices j and k.
        self.curvatures: dict[int, list[Array]] = {}
        for j, (design, unit) in enumerate(zip(fit.designs, fit.units, strict=True)):
            if design.variables:
                h = 1e-5 * unit
                up, down = ([*index[:j], index[j] + step, *index[j + 1 :]] for step in (h, -h))
                pairs = zip(response(self.seen, *up)[1], response(self.seen, *down)[1], strict=True)
                self.curvatures[j] = [(u - d) * self.w / (2 * h) for u, d in pairs]
        self.unit_moves = {j: self._gradient(self.X, bend) for j, bend in self.curvatures.items()}

    def _fixed_values(self, at: At) -> dict[str, Any]:
        frame = self.fit.frame
        if not isinstance(at, Mapping):
            require_choice("at", at, ("average", "means"))
            numeric = [name for name in frame.floats if name not in self.levels]
            return {name: self.shares @ frame[name] for name in numeric if self.collapsed}
        for name, value in at.items():
            if name not in frame:
                raise InputError(f"at names {name!r}, but the model uses {listing(frame)}.")
            if np.ndim(value) or pd.isna(value):
                raise InputError(f"at needs one value for {name!r}. Call once for each value.")
        return dict(at)

    def _collapse(self, values: Array) -> Array:
        return (self.shares @ values)[None] if self.collapsed else values

    @staticmethod
    def _gradient(X: list[Array], slopes: Any) -> Array:
        return np.concatenate([slope @ A for A, slope in zip(X, slopes, strict=True)])

    def changes(self, name: str) -> Iterator[tuple[str, tuple[float, Array]]]:
        """The mean change in the response from a factor's first level to each other one."""
        means, levels, X = [], self.levels[name], [A.copy(order="F") for A in self.X]
        for level in levels:
            frame = self.frame.assign({name: level})
            for A, design in zip(X, self.fit.designs, strict=True):
                for at, column in design.columns(frame, name).items():
                    A[:, at] = self._collapse(column)
            value, slopes = self.response(self.seen, *index_values(X, self.fit.theta))
            means.append((float(self.w @ value), self._gradient(X, [self.w * s for s in slopes])))
        for level, (mean, jacobian) in zip(levels[1:], means[1:], strict=True):
            label = name if isinstance(level, bool) else f"{name}[T.{level}]"
            yield label, (mean - means[0][0], jacobian - means[0][1])

    def derivative(self, name: str) -> tuple[float, Array]:
        """The mean of sum_j slope_j * d(index_j)/dx, and its gradient in theta."""
        effect, jacobian = 0.0, np.zeros(len(self.fit.theta))
        for j, design in enumerate(self.fit.designs):
            if name in design.variables:
                dX, first = self._column_derivatives(design, name), self.at[j].start
                move = sum(self.fit.theta[first + at] * column for at, column in dX.items())
                for at, column in dX.items():
                    share = np.sum(self.slopes[j] * column)
                    effect += share * self.fit.theta[first + at]
                    jacobian[first + at] += share
                if np.ndim(move) == 0:
                    jacobian += move * self.unit_moves[j]
                else:
                    jacobian += self._gradient(self.X, [move * c for c in self.curvatures[j]])
        return effect, jacobian

    def _column_derivatives(self, design: Design, name: str) -> dict[int, Any]:
        """How the design's columns move with one variable."""
        terms = {at: used for at, used in design.products.items() if (name, None) in used}
        if name not in design.coded.variables and all(len(used) == 1 for used in terms.values()):
            return dict.fromkeys(terms, 1.0)
        x, fitted = self.frame[name].astype(float), self.fit.frame[name]
        h = 1e-5 * fitted.std()
        if fitted.min() > 0 and x.min() > 0:
            h = np.minimum(h, 1e-4 * x)  # small beside x, for logarithms
        # Steps stay within the fitted range, outside which splines are undefined.
        low = np.maximum(x - h, np.minimum(x, fitted.min()))
        high = np.minimum(x + h, np.maximum(x, fitted.max()))
        below, above = (design.columns(self.frame.assign({name: v}), name) for v in (low, high))
        rises = {at: np.subtract(above[at], below[at], dtype=float) for at in above}
        return {at: self._collapse(rise / (high - low)) for at, rise in rises.items()}
