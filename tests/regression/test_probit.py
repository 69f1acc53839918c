import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import companion as cp

WORKS = "inlf ~ nwifeinc + educ + exper + expersq + age + kidslt6"


def test_a_saturated_model_returns_the_shares(mroz):
    shares = mroz.groupby("city")["inlf"].mean()
    fit = cp.probit("inlf ~ 0 + C(city)", mroz)
    assert_allclose(fit.params, norm.ppf(shares))
    assert_allclose(cp.probit("inlf ~ 1", mroz).predict(), mroz["inlf"].mean())


def test_the_outcome_may_be_a_condition_or_a_boolean(mroz):
    expected = cp.probit("inlf ~ educ", mroz).params
    assert_allclose(cp.probit("I(hours > 0) ~ educ", mroz).params, expected)
    assert_allclose(cp.probit("inlf ~ educ", mroz.astype({"inlf": "boolean"})).params, expected)


def test_the_advice_for_shares_gives_the_fit_to_single_rows(mroz):
    groups = mroz.groupby("educ")["inlf"].agg(["mean", "size"]).reset_index()
    with pytest.raises(cp.InputError, match=r"holds shares.*counts as weights"):
        cp.probit("mean ~ educ", groups, weights="size")
    counts = mroz.value_counts(["educ", "inlf"]).reset_index()
    fit = cp.probit("inlf ~ educ", counts, weights="count", cov="classical")
    assert_allclose(fit.tidy(), cp.probit("inlf ~ educ", mroz).tidy(), rtol=1e-4)


def test_other_outcomes_are_refused(mroz):
    with pytest.raises(cp.InputError, match=r"'hours' must be 0 or 1, but 428 rows"):
        cp.probit("hours ~ educ", mroz)
    with pytest.raises(cp.InputError, match="holds labels"):
        cp.probit("job ~ educ", mroz.assign(job=np.where(mroz["inlf"], "yes", "no")))
    with pytest.raises(cp.IdentificationError, match="'inlf' is 1 in all 428"):
        cp.probit("inlf ~ educ + wage", mroz)


@pytest.mark.parametrize(
    ("terms", "guilty"),
    [
        ("copy", {"copy"}),  # every row, by a dummy
        ("hours", {"hours"}),  # by a number, with ties at the threshold
        ("score", {"score"}),  # by a number, with no ties
        ("a + b", {"a", "b"}),  # by a sum, and neither alone
    ],
)
def test_separation_names_only_the_guilty(mroz, terms, guilty):
    rng = np.random.default_rng(0)
    score = (2 * mroz["inlf"] - 1) * rng.exponential(size=len(mroz))
    a = 3 * rng.normal(size=len(mroz))
    data = mroz.assign(copy=mroz["inlf"], score=1e6 * score + 5, a=a, b=score - a)
    with pytest.raises(cp.IdentificationError, match="Separation") as caught:
        cp.probit(f"{WORKS} + {terms}", data)
    assert {name for name in data if f"'{name}'" in str(caught.value)} == guilty


@pytest.mark.parametrize("school", [0, 7])  # the first level has no dummy of its own
def test_a_school_where_nobody_passes_is_set_aside(school):
    x, u = np.random.default_rng(0).normal(size=(2, 2000))
    data = pd.DataFrame({"x": x, "school": np.arange(2000) % 20})
    data["passes"] = (x + u > 0) & (data["school"] != school)
    with pytest.warns(cp.InferenceWarning) as caught:
        fit = cp.probit("passes ~ x + C(school)", data)
    assert "'C(school)[T.7]'" in str(caught[0].message)
    assert "100 rows" in str(caught[0].message)
    rest = cp.probit("passes ~ x + C(school)", data[data["school"] != school])
    assert fit.nobs == 1900
    assert np.isnan(fit.params["C(school)[T.7]"])
    assert_allclose(fit.tidy().loc["x"], rest.tidy().loc["x"], rtol=1e-6, atol=1e-12)
    assert_allclose(fit.predict(), rest.predict().reindex(data.index, fill_value=0), atol=1e-7)
    effect = fit.marginal_effects().tidy().loc["x", ["estimate", "se"]]
    assert_allclose(effect, 0.95 * rest.marginal_effects().tidy().loc["x", effect.index], rtol=1e-5)


def test_a_steep_slope_is_not_separation():
    x, u = np.random.default_rng(1).normal(size=(2, 20_000))
    fit = cp.probit("s ~ x", pd.DataFrame({"x": x, "s": 20 * x + u > 0}))
    assert abs(fit.params["x"] - 20) < 3 * fit.bse["x"] < 4


def test_intervals_for_probabilities_stay_inside_the_unit_interval(mroz):
    fit = cp.probit("inlf ~ educ", mroz)
    rows = np.array([[1, -20], [1, 12], [1, 40]])
    index, se = rows @ fit.params, np.sqrt(np.diag(rows @ fit.cov_params().to_numpy() @ rows.T))
    table = fit.predict(pd.DataFrame({"educ": rows[:, 1]}), se=True)
    assert_allclose(table["prediction"], norm.cdf(index))
    assert_allclose(table["se"], norm.pdf(index) * se)
    assert_allclose(table["lower"], norm.cdf(index - norm.ppf(0.975) * se))
    assert_allclose(table["upper"], norm.cdf(index + norm.ppf(0.975) * se))


def test_counts_equal_repeated_rows(draw):
    data = draw()
    weighted = cp.probit("s ~ x + z", data, weights="w", cov="classical")
    repeated = cp.probit("s ~ x + z", data.loc[data.index.repeat(data["w"])])
    assert_allclose(weighted.tidy(), repeated.tidy(), rtol=1e-4, atol=1e-12)
    assert weighted.llf == pytest.approx(repeated.llf)


def test_a_dummy_for_each_short_history_is_warned_of():
    x, u = np.random.default_rng(0).normal(size=(2, 400))
    data = pd.DataFrame({"x": x, "person": np.arange(400) // 16, "y": x + u > 0})
    with pytest.warns(cp.InferenceWarning, match="incidental"):
        cp.probit("y ~ x + C(person)", data)
