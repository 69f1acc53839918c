import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import companion as cp

FORMULA = "hours ~ educ + exper + kidslt6"


@pytest.mark.parametrize("cov", ["classical", "robust"])
def test_agrees_with_statsmodels(mroz, cov):
    fit = cp.poisson(FORMULA, mroz, cov=cov)
    peer = smf.poisson(FORMULA, mroz).fit(
        disp=0, tol=1e-12, cov_type="HC0" if cov == "robust" else "nonrobust"
    )
    factor = np.sqrt(753 / 752) if cov == "robust" else 1
    assert_allclose(fit.params, peer.params, rtol=1e-8)
    assert_allclose(fit.bse, factor * peer.bse, rtol=1e-6)
    assert fit.llf == (None if cov == "robust" else pytest.approx(peer.llf))
    effects = peer.get_margeff()
    assert_allclose(fit.marginal_effects().params, effects.margeff, rtol=1e-6)
    assert_allclose(fit.marginal_effects().bse, factor * effects.margeff_se, rtol=1e-5)
    assert_allclose(fit.predict(mroz), peer.predict(mroz), rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_slopes_do_not_depend_on_the_outcomes_units(mroz, unit):
    scaled = cp.poisson(FORMULA, mroz.assign(hours=mroz["hours"] * unit))
    assert_allclose(scaled.tidy()[1:], cp.poisson(FORMULA, mroz).tidy()[1:], rtol=1e-6, atol=1e-12)


def test_a_group_of_zeros_is_set_aside(mroz):
    with pytest.warns(cp.InferenceWarning, match="'three' can predict 3 rows"):
        fit = cp.poisson(FORMULA + " + three", mroz.assign(three=mroz["kidslt6"] == 3))
    assert_allclose(fit.params.dropna(), cp.poisson(FORMULA, mroz.query("kidslt6 < 3")).params)


def test_negative_outcomes_are_refused_and_the_advice_works(mroz):
    coded = mroz.assign(hours=mroz["hours"].mask(mroz.index < 4, -9))
    with pytest.raises(cp.InputError, match="negative in 4 rows, such as -9"):
        cp.poisson(FORMULA, coded)
    assert cp.poisson(FORMULA, coded.replace({"hours": {-9: np.nan}})).nobs == 749


def test_the_advice_for_an_offset_gives_statsmodels_exposure(mroz):
    with pytest.raises(cp.InputError, match="write 'I\\(y / t\\) ~ x' with weights='t'"):
        cp.poisson("kidsge6 ~ educ + offset(np.log(age))", mroz)
    fit = cp.poisson("I(kidsge6 / age) ~ educ", mroz, weights="age", cov="robust")
    peer = smf.poisson("kidsge6 ~ educ", mroz, exposure=mroz["age"]).fit(disp=0, cov_type="HC0")
    assert np.allclose(fit.params, peer.params)
    assert np.allclose(fit.bse, peer.bse, rtol=1e-3)
