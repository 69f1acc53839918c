"""Add controls that just missed the lasso's cut-off, where all cannot be fitted (Chapter 11).

That cut-off makes even one false entry unlikely. So it misses several middling controls, whose
biases add up. Here a share of the entries may be false, and the bar falls as more of them pass.
"""

import numpy as np
from scipy import special

from companion.arrays import Array, Codes, Mask, count_units
from companion.highdim.controls import ROWS_PER_TESTED, root_mean_square, with_net_outcome
from companion.highdim.pairs import t_ratios
from companion.highdim.whole import partial_out

FALSE_DISCOVERY_RATE = 0.1  # the usual level


def near_misses(T: Array, X: Array, selected: Mask, room: int, cluster: Codes | None) -> Mask:
    """Columns enter one at a time, while Benjamini and Hochberg's rule finds any for a target.

    With m of the p columns in, it finds some if the p-value of rank r among the others is
    below the rate times (m + r) / p, for any r. The targets are tested one by one, then jointly.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 300))
    >>> y = X[:, :2].sum(axis=1) + rng.normal(size=200) / 10
    >>> found = near_misses(y[:, None], X, np.arange(300) == 0, 100, None)
    >>> bool(found[1])
    True
    """
    n, p = X.shape
    Z = X / root_mean_square(X)
    units = count_units(n, cluster)
    # Nearly as many columns as clusters would fit their noise, and then ever more would pass.
    room = min(room, units // ROWS_PER_TESTED)
    each_alone = np.hsplit(T, T.shape[1])
    chosen = selected.copy()
    for targets in [*each_alone, T]:
        for m in range(chosen.sum(), min(room, p)):
            F = _f_statistics(targets, Z, chosen, cluster)
            pvalues = np.sort(special.fdtrc(targets.shape[1], units - 1, F))[: room - m]
            r = np.arange(1, len(pvalues) + 1)
            if np.all(pvalues > FALSE_DISCOVERY_RATE * (m + r) / p):
                break
            chosen[F.argmax()] = True
    return chosen & ~selected


def _f_statistics(T: Array, Z: Array, chosen: Mask, cluster: Codes | None) -> Array:
    """For each column of Z, its mean squared t ratio for the targets, if it joined the ``chosen``.

    Each target is taken net of those after it, so that their ratios are nearly independent.
    """
    residuals, _ = partial_out(Z[:, chosen], T)
    squares = []
    for j in range(T.shape[1]):
        net = with_net_outcome(T[:, j:], residuals[:, j:])[:, -1]
        squares.append(t_ratios(net, Z, Z[:, chosen], cluster) ** 2)
    return np.mean(squares, axis=0)
