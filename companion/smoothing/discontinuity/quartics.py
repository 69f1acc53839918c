"""Local quartics, whose interval guards against the bias that the correction misses (Chapter 16).

With few rows or few values of x they are far noisier than the corrected jumps. They are then used
only if the data show more bend than a quadratic has.
"""

import numpy as np

from companion.arrays import Array
from companion.smoothing.discontinuity.intervals import NO_JUMP, Jumps, jackknife, margins
from companion.smoothing.discontinuity.local_fits import distances, holding, polynomial_jump
from companion.smoothing.discontinuity.rows import Rows
from companion.smoothing.discontinuity.window import QUARTIC

# Quartics in a window twice b are nearly as precise as the corrected jump. If b holds few
# distinct values, J, they must reach across a gap, and their window shrinks by J / (J + 3).
# In the coverage study, wider windows than these leave too much bias.
QUARTIC_WIDTH = 2
COARSE = 3

NOISIER = 1.5  # times the corrected margin of error; with many values of x, quartics' is about 1.1
BEND_WIDTH = 4  # bias windows, across which a bend too slight to see within one shows clearly


def quartic_guard(rows: Rows, corrected: Jumps) -> Jumps | None:
    """The jumps of local quartics, or None if they cannot be fitted or are not worth it."""
    h = _quartic_window(rows.x, corrected.window)
    if h is None:
        return None
    near = rows.within(h)
    omega = polynomial_jump(near.x, near.w, h, QUARTIC)
    quartic = jackknife(omega, near, h, QUARTIC)
    if not np.isfinite([quartic.V, corrected.fit.V]).all():
        return None
    is_precise = margins(quartic)[0] <= NOISIER * margins(corrected.fit)[0]
    wider = max(BEND_WIDTH * corrected.window, h)
    return Jumps(quartic, h) if is_precise or _bends(rows, wider) else None


def _quartic_window(x: Array, b: float) -> float | None:
    """None if a side has too few values to fit a quartic."""
    values = distances(x)
    if min(map(len, values)) <= QUARTIC:
        return None
    J = min(int(np.searchsorted(side, b)) for side in values)
    return max(QUARTIC_WIDTH * b * J / (J + COARSE), holding(QUARTIC + 1, values))


def _bends(rows: Rows, h: float) -> bool:
    """Whether a term in x^3, or then one in x^4, moves a jump significantly in the window h."""
    near = rows.within(h)
    omegas = [polynomial_jump(near.x, near.w, h, degree) for degree in (2, 3, QUARTIC)]
    moves = [jackknife(step, near, h, QUARTIC) for step in np.diff(omegas, axis=0)]
    rounding = NO_JUMP * np.ptp(near.Y, axis=0)
    return any(np.any(abs(move.theta) > margins(move) + rounding) for move in moves)
