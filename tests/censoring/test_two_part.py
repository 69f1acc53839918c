import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import companion as cp

FORMULA = "hours ~ educ + kidslt6"


def test_the_parts_are_statsmodels_probit_and_poisson(mroz):
    fit = cp.two_part(FORMULA, mroz, "educ + age", cov="robust")
    probit = smf.probit("inlf ~ educ + age", mroz).fit(disp=0, cov_type="HC0")
    amount = smf.poisson(FORMULA, mroz.query("hours > 0")).fit(disp=0, cov_type="HC0", tol=1e-12)
    for ours, theirs in [(fit.participation, probit), (fit, amount)]:
        assert_allclose(ours.params, theirs.params, rtol=1e-7)
        assert_allclose(ours.bse, theirs.bse * np.sqrt(753 / 752), rtol=1e-5)
    assert_allclose(fit.predict(), probit.predict(mroz) * amount.predict(mroz), rtol=1e-6)
    assert_allclose(fit.predict(mroz, kind="positive"), amount.predict(mroz), rtol=1e-6)
    assert_allclose(fit.predict(mroz, kind="probability"), probit.predict(mroz), rtol=1e-6)


def test_a_saturated_model_gives_the_difference_in_means(mroz):
    data = mroz.assign(city=mroz["city"] == 1)
    effect = cp.two_part("hours ~ city", data, cov="robust", cluster="age").marginal_effects()
    plain = cp.ols("hours ~ city", data, cov="robust", cluster="age")
    assert effect.params["city"] == pytest.approx(plain.params.iloc[1])
    assert effect.bse["city"] == pytest.approx(plain.bse.iloc[1] * np.sqrt(751 / 752), rel=1e-5)


def test_the_overall_effect_is_the_slope_of_the_mean_prediction(mroz):
    fit = cp.two_part(FORMULA, mroz)
    up, down = (fit.predict(mroz.assign(educ=mroz["educ"] + h)).mean() for h in (1e-4, -1e-4))
    assert fit.marginal_effects().params["educ"] == pytest.approx((up - down) / 2e-4, rel=1e-6)
    assert fit.wald_test(["educ", "participation: educ"]).df == 2


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
def test_a_group_of_zeros_moves_no_coefficient_and_has_no_slope(mroz):
    fit = cp.two_part(FORMULA + " + three", mroz.assign(three=mroz["kidslt6"] == 3))
    rest = cp.two_part(FORMULA, mroz.query("kidslt6 < 3"))
    pd.testing.assert_series_equal(fit.params.dropna(), rest.params)
    effects = rest.marginal_effects().params * rest.nobs / fit.nobs
    assert_allclose(fit.marginal_effects().params[effects.index], effects, 1e-6)


def test_an_outcome_without_zeros_is_sent_to_poisson(mroz):
    workers = mroz.query("hours > 0")
    with pytest.raises(cp.IdentificationError, match=r"Use cp\.poisson"):
        cp.two_part(FORMULA, workers)
    assert cp.poisson(FORMULA, workers).bse.notna().all()


@pytest.mark.parametrize("some_zeros_have_one", [False, True])
def test_a_row_that_lacks_a_wage_counts_in_the_probit(mroz, some_zeros_have_one):
    reported = some_zeros_have_one & (mroz["hours"] == 0) & (mroz.index % 10 == 0)
    data = mroz.assign(lwage=mroz["lwage"].mask(reported, 1.0).mask(mroz.index < 5))
    with pytest.warns(cp.InferenceWarning, match="count in the probit alone"):
        fit = cp.two_part("hours ~ lwage + educ", data, "educ + kidslt6")
    probit = smf.probit("inlf ~ educ + kidslt6", data).fit(disp=0)
    amount = smf.poisson("hours ~ lwage + educ", data.query("hours > 0")).fit(disp=0, tol=1e-12)
    assert_allclose(fit.participation.params, probit.params, rtol=1e-6)
    assert_allclose(fit.params, amount.params, rtol=1e-6)
    assert_allclose(fit.predict(kind="probability"), probit.predict(data), rtol=1e-6)
    overall = (probit.predict(data) * amount.predict(data)).dropna()
    assert_allclose(fit.predict(), overall, rtol=1e-6)
    assert fit.average_prediction().params.item() == pytest.approx(overall.mean())
    assert f"just the other {len(overall)}" in fit.notes[0]


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
@pytest.mark.parametrize("at", ["average", "means"])
def test_blank_regressors_beside_a_group_of_zeros(mroz, at):
    data = mroz.assign(three=mroz["kidslt6"] == 3, age=mroz["age"].mask(mroz.index % 7 == 1))
    fit = cp.two_part("hours ~ age", data, "educ + three")
    assert np.isfinite(fit.marginal_effects(at=at).bse["age"])
    assert len(fit.predict()) == data["age"].count()


def test_zeros_lost_to_a_blank_regressor_are_explained(mroz):
    with pytest.raises(cp.IdentificationError, match=r"Dropped 325 .* in participation="):
        cp.two_part("hours ~ lwage + educ", mroz)


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
def test_a_level_that_only_zeros_have_is_like_a_blank(mroz):
    job = pd.Series(np.where(mroz["educ"] > 12, "office", "shop")).where(mroz["hours"] > 0)
    blank, labelled = (
        cp.two_part("hours ~ age + job", mroz.assign(job=column), "educ + age")
        for column in (job, job.fillna("not asked"))
    )
    pd.testing.assert_frame_equal(labelled.tidy(), blank.tidy())
    assert_allclose(labelled.marginal_effects().tidy(), blank.marginal_effects().tidy())
    assert blank.params.notna().all()


def test_the_logarithm_of_a_zero_wage_is_not_met_with_advice_to_drop_the_zeros(mroz):
    with pytest.raises(cp.InputError, match="make that column blank"):
        cp.two_part("hours ~ np.log(wage)", mroz.fillna({"wage": 0}), "educ")
