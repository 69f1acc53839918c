"""Whether the correction rests on excluded variables, or on the normal curve (Chapter 5)."""

from dataclasses import replace

import numpy as np

from companion.errors import Notes
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Test, chi2, joint_test, wald
from companion.numerics.linear import gram, unit_rows
from companion.selection.data import SelectionData

WEAK = 0.001  # with one excluded variable, this p-value is an F statistic of about 10
IN_SPAN = 1e-10  # of a direction's mean square: what X leaves of it is then only rounding
MOST_CORRECTED = 50  # restrictions. Hotelling's correction takes memory for each, times the rows


def excluded_effects(data: SelectionData, fit: Estimates) -> Estimates | None:
    """The combinations of gamma that move Z'gamma while X stands still. None if there are none."""
    uncertain = ~data.certain[data.seen]
    counted = None if uncertain.all() else uncertain.astype(float)  # as weights of 0 and 1
    X = data.X
    Z = data.Z_seen
    XX = gram(X, counted, X)
    XZ = gram(X, counted, Z)
    ZZ = gram(Z, counted, Z)

    # Regress Z on X. Certain rows may be all that some column of X has, which leaves X'X singular.
    explained = XZ.T @ np.linalg.pinv(XX, rtol=IN_SPAN, hermitian=True) @ XZ
    unexplained, directions = np.linalg.eigh((ZZ - explained) / uncertain.sum())
    R = directions[:, unexplained > IN_SPAN].T
    gamma = fit.select(slice(Z.shape[1]))  # which comes first
    return gamma.transformed(R) if len(R) else None


def zero_test(effects: Estimates) -> Test:
    """The Wald test that all the effects are zero: F after the jackknife, or else chi-squared.

    It is NaN if one rests on a single row or cluster, and so has no standard error.
    """
    k = len(effects.theta)
    if effects.unseen(unit_rows(k)).any():
        return chi2(np.nan, k)
    if not effects.satterthwaite:
        return wald(effects.theta, effects.V)
    return joint_test(replace(effects, satterthwaite=k <= MOST_CORRECTED))


def warn_if_weak(effects: Estimates | None, mills_rsquared: float, notes: Notes) -> None:
    """Strength is judged by the size of the Wald statistic, however few the clusters are."""
    if effects is None:
        fault = "There is no exclusion restriction, so only functional form identifies"
    else:
        test = wald(effects.theta, effects.V)
        if test.pvalue <= WEAK:
            return
        fault = f"The excluded regressors are weak ({test}), so mostly functional form identifies"
    notes.warn(
        f"{fault} the model. The outcome's regressors explain {mills_rsquared:.1%} of the "
        "variance of the Mills ratio. Look for a variable that moves selection but not the outcome."
    )
