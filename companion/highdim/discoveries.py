"""Add controls that just missed the lasso's cut-off, where all cannot be fitted (Chapter 11).

That cut-off makes even one false entry unlikely. So it misses several middling controls, whose
biases add up. Here a share of the entries may be false, and the bar falls as more of them pass.
"""

import numpy as np
from scipy import special

from companion.arrays import Array, Codes, Mask, count_units
from companion.highdim.controls import root_mean_square
from companion.highdim.pairs import t_ratios

FALSE_DISCOVERY_RATE = 0.1  # the usual level


def near_misses(T: Array, X: Array, selected: Mask, room: int, cluster: Codes | None) -> Mask:
    """Columns enter one at a time, while Benjamini and Hochberg's rule finds any for a target.

    With m of the p columns in, it finds some if the p-value of rank r among the others is
    below the rate times (m + r) / p, for any r.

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
    chosen = selected.copy()
    for target in T.T:
        for m in range(chosen.sum(), min(room, p)):
            t = t_ratios(target, Z, Z[:, chosen], cluster)
            pvalues = np.sort(2 * special.stdtr(units - 1, -t))[: room - m]
            r = np.arange(1, len(pvalues) + 1)
            if np.all(pvalues > FALSE_DISCOVERY_RATE * (m + r) / p):
                break
            chosen[t.argmax()] = True
    return chosen & ~selected
