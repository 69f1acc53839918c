"""Tests and intervals for g(theta), where theta has a test of its own, such as Anderson-Rubin's.

The delta method would throw that test away. Instead the interval holds g of every theta that the
test accepts, and g(theta) = 0 is rejected only if every theta that gives zero is.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Test, least_significant, outer_limits
from companion.numerics.functions import Function, grid, supremum, zeros


def projected_t(g: Function, fit: Estimates, alpha: float) -> dict[str, float]:
    """The same as :func:`projected`, for a single estimate whose own test is the t test."""
    test = partial(least_significant, [fit])
    row = projected(g, test, [outer_limits([fit], alpha)], fit.theta[0], np.sqrt(fit.V[0, 0]))
    return {column: row[column] for column in ("pvalue", "lower", "upper")}


def projected(
    g: Function,
    test: Callable[[float], Test],
    accepted: Iterable[tuple[float, float]],
    estimate: float,
    se: float,
) -> dict[str, float]:
    """A table's entries for g(theta), from the ``accepted`` intervals of theta.

    The ``estimate`` of theta and its ``se`` say where to search most closely.
    """
    everywhere = grid(-np.inf, np.inf, estimate, se)
    mildest = max(map(test, zeros(g, everywhere)), key=lambda found: found.pvalue)
    grids = {ends: grid(*ends, estimate, se) for ends in accepted}
    lowest = [-supremum(lambda theta: -g(theta), x, ends) for ends, x in grids.items()]
    highest = [supremum(g, x, ends) for ends, x in grids.items()]
    return {
        "statistic": float(np.sign(g(np.array(estimate))) * np.sqrt(mildest.statistic)),
        "pvalue": mildest.pvalue,
        "lower": min(lowest, default=np.nan),
        "upper": max(highest, default=np.nan),
    }
