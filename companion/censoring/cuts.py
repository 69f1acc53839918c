"""Check that a truncated sample really ends at its limits (Chapter 2)."""

import numpy as np

from companion.arrays import Array
from companion.inputs.sample import Sample
from companion.numerics import normal

MOST_ABSENT = 15  # expected rows: all are absent by chance in under one sample in a million


def check_cuts(
    name: str, y: Array, left: Array, right: Array, mu: Array, sigma: float, sample: Sample
) -> None:
    """Warn if the fit puts many rows between a fixed limit and the edge of the data.

    If the outcome is rounded, that edge is half a step beyond its last value, and the limit can
    miss it on either side.
    """
    w = sample.unit_weights
    seen = np.exp(normal.interval((left - mu) / sigma, (right - mu) / sigma, orders=0)[0])
    values = np.unique(y)
    for side, limit, nearest in (("left", left, values[:3]), ("right", right, values[::-1][:3])):
        if np.ndim(limit) or np.isinf(limit) or len(nearest) < 3:
            continue
        # A rounded value stands for half a step on either side. Otherwise allow a whole step.
        end = nearest[0]
        step, next_step = np.diff(nearest)
        is_rounded = np.isclose(step, next_step, atol=0)
        edge = end - step / 2 if is_rounded else end - step
        chance = normal.cdf((edge - mu) / sigma) - normal.cdf((limit - mu) / sigma)
        absent = np.sign(step) * w @ (chance / seen) / w[y == end].mean()

        # Fewer rows than the root of n would move the estimates by under a standard error or so.
        most = max(MOST_ABSENT, np.sqrt(len(y)))
        if is_rounded and abs(absent) > most:
            sample.notes.warn(
                f"{name!r} stops at {end:.12g}, in steps of {abs(step):g}, which does not fit "
                f"{side}={limit:.12g}. If it was rounded and then cut there, pass "
                f"{side}={edge:.12g}. If it was cut before rounding, keep the limit at that cut. "
                "Otherwise the errors are not normal."
            )
        elif absent > most:
            sample.notes.warn(
                f"{name!r} stops at {end:g}, but the fit expects {absent:,.0f} rows between that "
                f"and {side}={limit:g}. If the sample was cut there, move the limit to the cut. If "
                "not, the errors are not normal."
            )
