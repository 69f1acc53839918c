"""A faster ``local_moments`` for the default fit in several regressors: Gaussian local lines.

Neighbouring places share the regressors Z = (1, X - centre), so only the weights K differ among
them, and their sums are one matrix product. Each place's sums are then moved from the centre to it.
"""

import numpy as np

from companion.arrays import Array, Codes, pick
from companion.numerics.linear import row_blocks
from companion.smoothing.binned.binning import WEIGHTS_HELD, Points
from companion.smoothing.binned.windows import boxes
from companion.smoothing.kernels import GAUSSIAN

WIDEST_BOX = 28  # bandwidths: moving sums from the centre of such a box costs three digits


def gaussian_line_moments(
    points: Points, at: Array, without: Codes | None, h: Array, spread: Array
) -> tuple[Array, Array, Array]:
    """S, T and the largest kernel weight at each place, as ``local_moments`` gives them."""
    terms = 1 + len(h)
    unit = np.minimum(h, spread)  # of Z, as in polynomial()
    sums = np.empty((len(at), terms, terms + len(points.y)))  # S and T, side by side
    largest = np.empty(len(at))
    centres = np.empty_like(at)
    for box, in_box in boxes(points.X, at, GAUSSIAN.reach * h, WIDEST_BOX * unit):
        centre = (at[box].min(axis=0) + at[box].max(axis=0)) / 2
        centres[box] = centre
        x = (at[box] - centre) / h
        u = (points.X.take(in_box, axis=1) - centre[:, None]) / h[:, None]

        # This kernel reaches over a ball, which spares the points in the corners.
        gap = np.maximum(np.abs(u) - x.max(axis=0)[:, None], 0)
        in_ball = np.sum(gap**2, axis=0) <= GAUSSIAN.reach**2
        near = in_box[in_ball]
        u = u.compress(in_ball, axis=1)

        Z = np.vstack([np.ones(len(near)), u * (h / unit)[:, None]])
        Z_and_Y = np.vstack([Z, points.y.take(near, axis=1)])
        products = (Z * points.w[near])[:, None] * Z_and_Y
        sums[box], largest[box] = _kernel_sums(
            x, u, products, pick(points.group, near), pick(without, box)
        )

    # A place's own regressors, (1, X - x), are AZ.
    A = np.tile(np.eye(terms), (len(at), 1, 1))
    A[:, 1:, 0] = (centres - at) / unit
    return A @ sums[..., :terms] @ A.mT, A @ sums[..., terms:], largest


def _kernel_sums(
    x: Array, u: Array, products: Array, group: Codes | None, without: Codes | None
) -> tuple[Array, Array]:
    """For each row x, the sum over the points u of K(u - x) times their matrix of ``products``."""
    # The exponent is a matrix product too: -|u - x|^2 / 2 = x'u - x'x / 2 - u'u / 2.
    of_places = np.column_stack([x, -np.sum(x**2, axis=1) / 2, np.ones(len(x))])
    of_points = np.vstack([u, np.ones(u.shape[1]), -np.sum(u**2, axis=0) / 2])

    *shape, count = products.shape
    columns = products.reshape(np.prod(shape), count).T
    sums = np.empty((len(x), columns.shape[1]))
    largest = np.empty(len(x))
    for block in row_blocks(len(x), 1 + WEIGHTS_HELD // (1 + count)):
        K = np.exp(of_places[block] @ of_points)
        if without is not None:
            K *= group != without[block, None]
        sums[block] = K @ columns
        largest[block] = K.max(axis=1, initial=0)
    peak = GAUSSIAN.peak ** len(u)
    return peak * sums.reshape(len(x), *shape), peak * largest
