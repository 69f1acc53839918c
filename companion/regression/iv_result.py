"""What two-stage least squares reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.errors import InputError, listing, require_fraction
from companion.inference.anderson_rubin import STRONG, WEAK, ConfidenceSet
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Test
from companion.inputs.design import Design
from companion.inputs.sample import Sample
from companion.regression.ols import OLSResult, label_linear
from companion.regression.reduced_form import ReducedForm
from companion.regression.weak_effect import WeakEffect
from companion.results.combinations import OwnTest
from companion.results.expressions import value_along
from companion.results.tables import pvalue

# With L > 1 instruments, Stock and Yogo's F for a 5% test to reject at most 10% is about
# 15 + 2.4 L. Twice that is asked for here.
STRONG_BASE = 30
STRONG_PER_INSTRUMENT = 4.8

ANDERSON_RUBIN_NOTE = (
    " The endogenous regressors' intervals and p-values are Anderson-Rubin's{}, and so are those "
    "of any quantity that depends on one such coefficient alone."
)
WIDENED = ", widened to hold the t test's"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IVResult(OLSResult):
    """A two-stage least squares fit. Predictions and residuals use the regressors themselves.

    Unless the instruments are very strong, an endogenous regressor's ``conf_int`` spans its
    Anderson-Rubin set, and its p-value and ``wald_test`` use that test. ``bse`` is then a
    description, not a guide. With more instruments than endogenous regressors, a value is
    rejected only if the t test rejects it too, with and without a correction for their bias.

    Attributes
    ----------
    first_stage_f
        The instruments' F statistic. With several endogenous regressors, the lowest conditional F.
    overidentification_test
        That all the instruments imply the same effects: Hansen's J, or Sargan's test under
        classical errors. None unless there are spare instruments, and twice as many clusters.
    """

    first_stage_f: float
    overidentification_test: Test | None
    _effects: dict[str, WeakEffect]  # of the endogenous regressors
    _reduced_form: ReducedForm
    _by_anderson_rubin: bool

    @property
    def first_stage(self) -> pd.DataFrame:
        """Each endogenous regressor's F, its F given the others, and its partial R-squared."""
        form = self._reduced_form
        explained = np.vecdot(form.Pi.T @ form.ZZ, form.Pi.T)
        rsquared = explained / (explained + form.residual_covariance.diagonal())
        rows = [
            (form.first_stage_f(j), form.conditional_f(j), rsquared[1 + j])
            for j in range(len(self._effects))
        ]
        return pd.DataFrame(rows, list(self._effects), ["f", "conditional_f", "partial_r2"])

    def anderson_rubin(self, alpha: float = 0.05, *, name: str | None = None) -> ConfidenceSet:
        """The effects that the instruments cannot reject, however weak they are (Chapter 13).

        With several endogenous regressors, ``name`` picks one, and a value is rejected only if
        it is whatever the others' effects. An empty set means that the instruments disagree.
        """
        require_fraction("alpha", alpha)
        if name is None and len(self._effects) == 1:
            (name,) = self._effects
        if name not in self._effects:
            raise InputError(f"name must be one of {listing(self._effects)}.")
        return self._effects[name].anderson_rubin(alpha)

    def wald_test(self, hypothesis: str | list[str]) -> Test:
        """Test linear restrictions. A value of one weakly instrumented effect gets its own test."""
        test = super().wald_test(hypothesis)
        R, r = self._restrictions(hypothesis)
        effect = self._weak_effect(self.names, R[0]) if len(R) == 1 else None
        return test if effect is None else effect.test(r[0] / R.sum())

    def _own_test(
        self, names: Sequence[str], value: float, gradient: Array, expression: str | None = None
    ) -> OwnTest | None:
        effect = self._weak_effect(names, gradient)
        if effect is None:
            return None
        if expression is None:
            return partial(effect.row, value, gradient.sum())
        j = int(np.flatnonzero(gradient)[0])
        g = partial(value_along, expression, names, self._inputs.theta, j)
        return partial(effect.row_of_function, g)

    def _weak_effect(self, names: Sequence[str], gradient: Array) -> WeakEffect | None:
        """The weakly instrumented effect on which a quantity depends, if it depends on no other."""
        used = np.flatnonzero(gradient)
        if self._by_anderson_rubin and len(used) == 1:
            return self._effects.get(names[used[0]])
        return None


def label_iv(
    title: str,
    design: Design,
    fit: Estimates,
    sample: Sample,
    endogenous: list[str],
    form: ReducedForm,
    overidentification: Test | None,
    Y: Array,
    e: Array,
    margins: Sequence[object],
) -> IVResult:
    """Judge the instruments' strength, and label the fit."""
    F = min(form.conditional_f(j) for j in range(len(endogenous)))
    L = len(form.Pi)
    bar = STRONG if L == 1 else STRONG_BASE + STRONG_PER_INSTRUMENT * L
    is_strong = bar <= min(F, *map(form.effective_f, range(len(endogenous))))
    by_anderson_rubin = not is_strong and bool(np.isfinite(fit.V).all())

    at = [design.names.index(name) for name in endogenous]
    own = fit.select(at)
    df = own.degrees_of_freedom(np.eye(len(at)))
    effects = {
        name: WeakEffect(form, j, replace(own.select([j]), df=df[j]))
        for j, name in enumerate(endogenous)
    }

    if not is_strong:
        is_widened = any(effect.by_t_test for effect in effects.values())
        _doubt(F, by_anderson_rubin, is_widened, sample)

    details: dict[str, object] = {"First-stage F": F}
    if overidentification is not None:
        details["p-value for over-identification"] = pvalue(overidentification.pvalue)
    result = label_linear(
        IVResult,
        title,
        design,
        fit,
        sample,
        Y,
        e,
        details,
        margins,
        first_stage_f=F,
        overidentification_test=overidentification,
        _effects=effects,
        _reduced_form=form,
        _by_anderson_rubin=by_anderson_rubin,
    )
    if not by_anderson_rubin:
        return result
    own_tests = {
        result.names.index(name): partial(effect.row, effect.estimate, 1.0)
        for name, effect in effects.items()
    }
    return replace(result, _own_tests=own_tests)


def _doubt(F: float, by_anderson_rubin: bool, is_widened: bool, sample: Sample) -> None:
    strength = "weak" if F < WEAK else "not very strong"
    message = f"The instruments are {strength} (F = {F:.3g}), so standard errors may mislead."
    if by_anderson_rubin:
        message += ANDERSON_RUBIN_NOTE.format(WIDENED if is_widened else "")
    report = sample.notes.append if F >= WEAK and by_anderson_rubin else sample.notes.warn
    report(message)
