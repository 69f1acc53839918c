"""The picture of a regression discontinuity: means in bins, and the two local lines."""

from typing import Any

import numpy as np

from companion.arrays import Array
from companion.smoothing.discontinuity.local_fits import local_polynomial, sides
from companion.smoothing.discontinuity.rows import Rows


def binned_means(x: Array, Y: Array, w: Array, bins: int) -> tuple[Array, Array]:
    """The means of x and Y in bins with about equally many rows. Tied rows share a bin."""
    values = np.unique(x)
    edges = values if len(values) <= bins else np.quantile(x, np.arange(bins) / bins)
    which = np.unique(np.searchsorted(edges, x, side="right"), return_inverse=True)[1]
    total = np.bincount(which, w)
    return np.bincount(which, w * x) / total, np.bincount(which, w * Y) / total


def draw(ax: Any, rows: Rows, column: int, h: float, bins: int, color: Any) -> None:
    """Draw one column of ``rows.Y``. No bin straddles the cutoff."""
    for sign, side in zip((-1, 1), sides(rows.x), strict=True):
        x = rows.x[side]
        Y = rows.Y[side, column]
        centres, means = binned_means(x, Y, rows.w[side], bins)
        ax.plot(rows.cutoff + centres, means, "o", color="0.5", markersize=4)

        fit = local_polynomial(x, rows.w[side], h, degree=1)
        intercept = fit.weights(0) @ Y
        slope = fit.weights(1) @ Y
        ends = np.array([0, sign * min(h, abs(x).max())])
        (line,) = ax.plot(rows.cutoff + ends, intercept + slope * ends, color=color, linewidth=2)
        color = line.get_color()
    ax.axvline(rows.cutoff, color="0.5", linestyle=":", linewidth=1)
    ax.set_xlabel(rows.names[0], parse_math=False)
    ax.set_ylabel(rows.names[1 + column], parse_math=False)
