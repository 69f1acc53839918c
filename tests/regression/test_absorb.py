import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import companion as cp
from tests.reference import cases, reference_data


@pytest.fixture
def panel():
    """Unbalanced, with a text factor, and two variables that the effects absorb."""
    rng = np.random.default_rng(0)
    firm = rng.integers(40, size=600)
    year = rng.integers(2000, 2010, size=600)
    x = rng.normal(size=600) + rng.normal(size=40)[firm]
    y = x + rng.normal(size=40)[firm] + 0.1 * year + rng.normal(size=600)
    columns = {"y": y, "x": x, "firm": [f"f{g}" for g in firm], "year": year}
    return pd.DataFrame(columns).assign(size=np.sqrt(firm), age=year - 1950 - firm)


@pytest.mark.filterwarnings("ignore:.*clusters")
@pytest.mark.parametrize("case", cases("absorb"))
def test_agrees_with_pyfixest(case):
    fit = cp.ols(case["formula"], reference_data(case), cov="robust", **case["options"])
    expected = case["results"]
    assert fit.nobs == expected["nobs"]
    assert fit.rsquared == pytest.approx(expected["r2"], rel=1e-9)
    assert fit.details["Within R-squared"] == f"{expected['r2_within']:.3f}"
    for ours, key in [(fit.params, "coef"), (fit.bse, "se"), (fit.pvalues, "pvalue")]:
        assert ours.to_dict() == pytest.approx(expected[key], rel=1e-8)


@pytest.mark.parametrize("cov", ["classical", "robust", "jackknife"])
def test_it_is_the_regression_with_dummies(panel, cov):
    absorbed = cp.ols("y ~ x + I(x**2)", panel, absorb=["firm", "year"], cov=cov)
    dummies = cp.ols("y ~ x + I(x**2) + firm + C(year)", panel, cov=cov)
    assert_allclose(absorbed.tidy(), dummies.tidy().loc[["x", "I(x ** 2)"]], rtol=1e-4, atol=1e-9)
    assert_allclose(absorbed.resid, dummies.resid, atol=1e-9)
    assert_allclose(absorbed.predict(), dummies.predict())
    new = panel.assign(x=1.0, year=panel["year"].to_numpy()[::-1])
    assert_allclose(absorbed.predict(new), dummies.predict(new))
    assert_allclose(absorbed.marginal_effects().bse["x"], dummies.marginal_effects().bse["x"], 1e-6)


def test_a_chain_of_barely_linked_levels_is_solved_exactly():
    rng = np.random.default_rng(0)
    worker = np.repeat(np.arange(400), 3)
    data = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["y", "x"])
    data = data.assign(worker=worker, firm=worker + np.tile([0, 0, 1], 400))
    data["x"] += worker / 10
    D = pd.get_dummies(data[["worker", "firm"]].astype(str))
    expected = np.linalg.lstsq(np.column_stack([data["x"], D]).astype(float), data["y"])[0][0]
    assert cp.ols("y ~ x", data, absorb=["worker", "firm"]).params["x"] == pytest.approx(expected)


def test_regressors_that_the_effects_absorb_are_named(panel):
    with pytest.warns(cp.InferenceWarning, match="No estimate is given for 'size', 'age'"):
        fit = cp.ols("y ~ x + size + age", panel, absorb=["firm", "year"])
    assert_allclose(fit.tidy().dropna(), cp.ols("y ~ x", panel, absorb=["firm", "year"]).tidy())
    assert fit.predict(panel).notna().all()
    assert fit.predict(panel.assign(size=100.0)).isna().all()


def test_predictions_need_levels_that_the_fit_saw_and_linked(panel):
    early = panel["year"] < 2005
    apart = panel[early == (panel["size"] < 4)]  # no firm is seen in both periods
    fit = cp.ols("y ~ x", apart, absorb=["firm", "year"])
    assert fit.predict(panel).notna().equals(pd.Series(panel.index.isin(apart.index)))
    assert fit.predict(apart.assign(firm="new")).isna().all()


def test_singletons_and_missing_levels_are_counted(panel):
    extra = pd.DataFrame({"y": 1.0, "x": 2.0, "firm": ["a", "a", None], "year": [2000, 1990, 2001]})
    fit = cp.ols("y ~ x", pd.concat([panel, extra]), absorb=["firm", "year"])
    assert fit.nobs == 600
    assert "Dropped 1 of 603 rows" in fit.notes[0]
    assert "Dropped 2 rows alone" in fit.notes[1]  # one once the other has gone


def test_a_dot_leaves_out_the_absorbed_columns(panel):
    assert cp.ols("y ~ .", panel[["y", "x", "year"]], absorb="year").params.index.tolist() == ["x"]


def test_advice_works(panel):
    with pytest.raises(cp.InputError, match=r"Write C\(year\) in the formula"):
        cp.ols("y ~ x", panel, absorb="year").predict(se=True)
    assert cp.ols("y ~ x + C(year)", panel).predict(se=True)["se"].notna().all()
    with pytest.raises(cp.IdentificationError, match="Absorb fewer factors"):
        cp.ols("y ~ size", panel, absorb=["firm", "year"])
    assert cp.ols("y ~ size", panel, absorb="year").bse.notna().all()
    with pytest.raises(cp.InputError, match="absorb must be a column's name"):
        cp.ols("y ~ x", panel, absorb=panel["year"])


@pytest.mark.parametrize(
    ("short", "shown"),
    [
        ("treated:C(year, contr.treatment(2))", 3),
        ("C(year):treated + x", 4),
        ("C(treated):C(late)", 1),
        ("treated:C(year):x", 4),
    ],
)
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_an_interaction_needs_no_main_effect_that_is_absorbed(short, shown):
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(160), 4)
    data = pd.DataFrame({"unit": unit, "year": year, "treated": unit % 2, "late": year // 2})
    data = data.assign(x=rng.normal(size=160), y=rng.normal(size=160))
    fit = cp.ols(f"y ~ {short}", data, absorb=["unit", "year"], cluster="unit")
    dummies = smf.ols(f"y ~ {short} + C(unit) + C(year)".replace("contr.t", "T"), data).fit()
    assert fit.bse.notna().sum() == len(fit.params) == shown
    assert np.allclose(fit.predict(data), dummies.fittedvalues)
    if "contr" in short:
        gaps = data.pivot_table("y", "year", "treated").diff(axis=1)[1]
        assert np.allclose(fit.params, (gaps - gaps[2]).drop(2))


def test_a_factor_in_the_index_is_pointed_out():
    data = pd.DataFrame({"unit": [0, 0, 1, 1, 1], "x": [1, 2, 3, 5, 4], "y": [1, 3, 2, 9, 4]})
    with pytest.raises(cp.InputError, match=r"pass data.reset_index\(\)"):
        cp.ols("y ~ x", data.set_index("unit"), absorb="unit")
    assert cp.ols("y ~ x", data.set_index("unit").reset_index(), absorb="unit").nobs == 5


def test_a_variable_that_the_effects_hold_has_no_marginal_effect():
    rng = np.random.default_rng(0)
    person, year = np.indices((50, 6)).reshape(2, -1)
    x, e = rng.normal(size=(2, 300))
    exper = rng.integers(10, size=50)[person] + year
    data = pd.DataFrame({"person": person, "year": year, "x": x, "exper": exper, "y": x + e})
    fit = cp.ols("y ~ x + I(exper**2)", data, absorb=["person", "year"])
    with pytest.warns(cp.InferenceWarning, match="No estimate is given for 'exper'"):
        effects = fit.marginal_effects()
    assert effects.tidy().loc["exper"].isna().all()
    assert_allclose(effects.tidy().loc["x"], fit.tidy().loc["x"])
