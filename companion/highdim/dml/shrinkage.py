"""Shrink a flexible learner's propensity scores, as far as the held-out rows ask (Chapter 12).

Squared error hardly minds a score of 0.98 where 0.8 is right, yet the estimate would give that
row ten times its proper weight. So the scores are judged by a loss that counts the weights.
"""

import numpy as np
from scipy import special

from companion.arrays import Array, Mask
from companion.highdim.dml.overlap import Overlap
from companion.highdim.dml.stacking import FALLBACK, SHARES, best_share
from companion.highdim.dml.weighting import mean

SURE = 1e-12  # keeps the log odds finite


def balance_loss(index: Array, D: Array, w: Array | None) -> float:
    """The mean of each row's inverse probability, less the log odds of its own arm.

    Its derivative in the log odds ``index`` is (1 - D) / (1 - m) - D / m. So it is least where
    the weights balance the arms, which the true propensity score does.
    """
    own = (2 * D - 1) * index
    return float(mean(1 + np.exp(-own) - own, w))


def shrunk_propensities(
    candidates: dict[str, Array], D: Array, usable: Mask, w: Array | None
) -> dict[str, Array]:
    """Move each candidate's log odds toward those of the fallback, a logit, and then the mean."""
    seen = D[usable]
    overlap = Overlap.of(seen, None, False, "treatment", w)
    low, high = special.logit(overlap.bounds)
    indices = {name: special.logit(m.clip(SURE, 1 - SURE)) for name, m in candidates.items()}
    plainer = [indices[FALLBACK], special.logit(mean(seen, w))]

    def shrunk(index: Array) -> Array:
        for goal in plainer:
            gap = goal - index
            tried = ((index + share * gap)[usable, 0].clip(low, high) for share in SHARES)
            loss = np.array([balance_loss(each, seen, w) for each in tried])
            index = index + best_share(loss) * gap
        return special.expit(index)

    return {name: shrunk(index) for name, index in indices.items() if name != FALLBACK}
