"""Awkward data for Heckit. Checks shared with other estimators are in tests/across."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import companion as cp
from companion.numerics import basis

WAGE = "lwage ~ educ + exper + expersq"
WORKS = "inlf ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"


def assert_same(fit, other):
    assert fit.nobs == other.nobs
    assert_allclose([fit.params, fit.bse], [other.params, other.bse], rtol=1e-6)


@pytest.mark.parametrize("filler", [0, -99, np.inf, None, "not working"])
def test_the_outcome_of_unselected_rows_is_never_read(mroz, method, filler):
    filled = mroz.assign(wage=mroz["wage"].astype(object).where(mroz["inlf"] == 1, filler))
    formula = "np.log(wage) ~ educ + exper + expersq"
    fit = cp.heckit(formula, WORKS, filled, method=method)
    assert_same(fit, cp.heckit(formula, WORKS, mroz, method=method))
    assert (fit.nobs, fit.notes) == (753, ())


def test_a_blank_outcome_in_a_selected_row_is_refused(mroz, method):
    mroz.loc[:40, "lwage"] = np.nan
    with pytest.raises(cp.InputError, match="'lwage' is missing in 41 rows that 'inlf' marks"):
        cp.heckit(WAGE, WORKS, mroz, method=method)


@pytest.mark.parametrize(
    ("term", "filler"),
    [("t", np.nan), ("np.log(t)", 0), ("bs(t, df=4)", 9), ("sector", "none"), ("sector", None)],
)
def test_regressors_of_the_outcome_may_be_undefined_in_unselected_rows(draw, method, term, filler):
    data = draw().assign(sector=lambda d: np.where(d["t"] > 2, "a", "b"))
    column = "sector" if term == "sector" else "t"
    holed = data.assign(**{column: data[column].where(data["s"], filler)})
    fit, full = (cp.heckit(f"y ~ x + {term}", "s ~ x + z", d, method=method) for d in (holed, data))
    assert_same(fit, full)
    selected = data[data["s"]]
    assert fit.predict(kind="selected").index.equals(selected.index)
    assert_allclose(fit.predict(kind="selected"), full.predict(selected, kind="selected"))
    assert len(fit.predict(kind="probability")) == len(data)
    assert f"use {len(selected)} rows" in fit.marginal_effects(kind="selected").notes[0]


@pytest.mark.parametrize(
    ("term", "odd"),
    [("np.log(k)", 0), ("bs(k, df=3)", 99), ("C(k)", 4), ("C(k // 2)", 4), ("t:bs(k, df=3)", 0)],
)
def test_one_odd_unselected_row_leaves_the_others_in_the_averages(draw, term, odd):
    data = draw().assign(k=lambda d: np.array([1.0, 2, 3, 6, 7])[d.index % 5])
    row = data.index[~data["s"]][0]
    data.loc[row, "k"] = odd
    fit = cp.heckit(f"y ~ x + {term}", "s ~ x + z", data)
    for kind in ("unconditional", "selected"):
        average = fit.average_prediction(kind=kind)
        assert "use 599 rows" in average.notes[0]
        expected = fit.predict(data.drop(index=row), kind=kind).mean()
        assert average.params.iloc[0] == pytest.approx(expected)


@pytest.mark.parametrize("term", ["C(k)", "k", "np.log(k)", "bs(k, df=3)"])
def test_a_first_level_that_is_never_selected_is_no_base_for_the_selected_mean(draw, method, term):
    data = draw().assign(k=lambda d: 1 + d.index % 5)
    never = data.index[~data["s"]][:4]
    data.loc[never, "k"] = 0
    formulas = f"y ~ x + {term}", "s ~ x + z + C(k)"
    with pytest.warns(cp.InferenceWarning, match="Separation"):
        fit = cp.heckit(*formulas, data, method=method)
    without = cp.heckit(*formulas, data.drop(index=never), method=method)
    effects, expected = (f.marginal_effects(kind="selected") for f in (fit, without))
    assert effects.names == expected.names
    assert_allclose([effects.params, effects.bse], [expected.params, expected.bse], rtol=1e-4)
    predicted = fit.predict(data, kind="selected")
    assert predicted.index[predicted.isna()].equals(never)


def test_a_selected_row_with_a_blank_regressor_still_counts_as_selected(mroz):
    mroz.loc[[3, 30, 300, 600], "city"] = np.nan
    fit = cp.heckit(f"{WAGE} + city", WORKS, mroz)
    assert "Dropped 3 selected rows with a missing value in 'city'" in fit.notes[0]
    first = cp.probit(WORKS, mroz)
    ratio = cp.mills(first.params["Intercept"] + mroz[list(first.names[1:])] @ first.params[1:])
    assert_allclose(fit.params, cp.ols(f"{WAGE} + city + m", mroz.assign(m=ratio)).params, 1e-6)
    ml = cp.heckit(f"{WAGE} + city", WORKS, mroz, method="ml")
    assert ml.rho_profile(0).iloc[0] == pytest.approx(first.llf + normal_llf(mroz))


def normal_llf(mroz):
    e = cp.ols(f"{WAGE} + city", mroz).resid
    return -len(e) / 2 * (1 + np.log(2 * np.pi * np.mean(e**2)))


def test_dropped_rows_keep_clusters_weights_and_both_equations_aligned(mroz, method):
    data = mroz.assign(w=np.arange(753) % 3 + 0.5).sample(frac=1, random_state=0)
    data.loc[[1, 100, 200, 500, 700], "educ"] = np.nan
    data.loc[[450, 500, 650], "city"] = np.nan
    data.index = np.arange(753) // 2
    fit, clean = (
        cp.heckit(f"{WAGE} + city", WORKS, d, method=method, cluster="age", weights="w")
        for d in (data, data.dropna(subset="educ").fillna({"city": 0}))
    )
    assert_same(fit, clean)
    assert fit.nobs == 748 and "Dropped 5 of 753" in fit.notes[0]


def test_raw_dollars(mroz):
    dollars = mroz.assign(nwifeinc=1000 * mroz["nwifeinc"])
    fit = cp.heckit(WAGE, f"{WORKS} + I(nwifeinc**2)", dollars, method="ml")
    assert np.round([fit.llf, fit.rho, fit.bse["educ"]], 4).tolist() == [-832.2385, 0.0369, 0.0148]


def test_results_follow_the_outcomes_units_and_sign(draw, method):
    data = draw()
    fit, moved = (
        cp.heckit("y ~ x", "s ~ x + z", d, method=method)
        for d in (data, data.assign(y=1e12 - 1e7 * data["y"], x=1e-6 * data["x"]))
    )
    assert_allclose(
        [moved.params["x"], moved.bse["x"], moved.sigma, moved.rho],
        [-1e13 * fit.params["x"], 1e13 * fit.bse["x"], 1e7 * fit.sigma, -fit.rho],
        rtol=1e-6,
    )


def test_no_intercepts(draw, method):
    data = draw().assign(one=1)
    bare = cp.heckit("y ~ 0 + x + one", "s ~ 0 + x + z + one", data, method=method)
    usual = cp.heckit("y ~ x", "s ~ x + z", data, method=method)
    assert_allclose(bare.tidy().loc[["one", "x"]], usual.tidy().loc[["Intercept", "x"]], atol=1e-6)


def test_a_dot_leaves_out_both_outcomes(draw):
    data = draw()[["y", "s", "x", "z"]]
    assert_same(cp.heckit("y ~ . - z", "s ~ .", data), cp.heckit("y ~ x", "s ~ x + z", data))


@pytest.mark.parametrize(
    "selection", ["educ + exper", "educ + exper + I(educ**2)", "years + exper"]
)
def test_no_exclusion_restriction_is_reported(mroz, method, selection):
    data = mroz.assign(years=mroz["educ"] + 6)
    with pytest.warns(cp.InferenceWarning) as caught:
        fit = cp.heckit("lwage ~ educ + exper", f"inlf ~ {selection}", data, method=method)
    assert "no exclusion restriction" in str(caught[0].message)
    assert f"{fit.mills_rsquared:.1%}" in fit.summary().to_html()
    assert fit.exclusion_test is None


def test_an_irrelevant_exclusion_restriction_is_reported(mroz):
    with pytest.warns(cp.InferenceWarning, match=r"weak \(chi2\(1\).*explain 9\d\.\d%"):
        cp.heckit("lwage ~ educ + exper", "inlf ~ educ + exper + city", mroz)


@pytest.mark.parametrize(
    ("outcome", "selection", "message"),
    [
        ("lwage ~ city", "inlf ~ city", "Mills ratio is constant or a combination"),
        ("lwage ~ 0 + educ", "inlf ~ 1", "Mills ratio is constant or a combination"),
        ("years ~ educ", WORKS, "fit 'years' exactly"),
        ("city ~ educ", WORKS, "'city' is always 0 or 1 in the selected rows"),
        ("I(5 + 95 * city) ~ educ", WORKS, "is always 5 or 100"),
        (WAGE, "I(age > 0) ~ educ", "is 1 in all 753"),
        (WAGE, "I(age < 0) ~ educ", "is 0 in all 753"),
    ],
)
def test_unidentified_models_are_refused(mroz, method, outcome, selection, message):
    data = mroz.assign(years=mroz["educ"] + 6)
    with pytest.raises(cp.IdentificationError, match=message):
        cp.heckit(outcome, selection, data, method=method)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: cp.heckit(WAGE, WORKS, d, method="gmm"), "method='gmm'"),
        (lambda d: cp.heckit(WAGE, WORKS, d, rho=1), "strictly between"),
        (lambda d: cp.heckit(WAGE, WORKS, d, rho="0.3"), "strictly between"),
        (lambda d: cp.heckit(WAGE, WORKS, d, rho=[0, 0.3]), "across_rho"),
        (lambda d: cp.heckit(WAGE, WORKS, d, rho=0, method="two-step"), "Drop method"),
        (lambda d: cp.heckit(WAGE, WORKS, d).across_rho("mills"), "name='mills'"),
        (lambda d: cp.heckit(WAGE, WORKS, d, cov="hac"), "cov='hac'"),
        (lambda d: cp.heckit(WORKS, WAGE, d), "'lwage' must be 0 or 1"),
        (lambda d: cp.heckit("lwage ~ mills", WORKS, d.assign(mills=d["educ"])), "Rename"),
        (lambda d: cp.heckit("lwage ~ city", WORKS, d.assign(city=np.nan)), "Every selected row"),
        (lambda d: cp.heckit(WAGE, WORKS, d).predict(kind="latent"), "kind='latent'"),
        (lambda d: cp.heckit(WAGE, WORKS, d).rho_profile([0, 1]), "strictly between"),
    ],
)
def test_bad_input_is_refused(mroz, call, message):
    with pytest.raises(cp.InputError, match=message):
        call(mroz)


def test_rows_that_are_never_selected_are_set_aside_and_counted(mroz, method):
    data = mroz.assign(three=1.0 * (mroz["kidslt6"] == 3))
    with pytest.warns(cp.InferenceWarning) as caught:
        fit = cp.heckit(WAGE, f"{WORKS} + three", data, method=method)
    assert "'three' can predict 3 rows" in str(caught[0].message)
    assert np.isnan(fit.selection.params["three"])
    never = data["three"] == 1
    without = cp.heckit(WAGE, WORKS, data[~never], method=method)
    assert_same(fit, without)

    # They have a wage offer and a probability of zero, but no wage when selected.
    assert_allclose(fit.predict(), without.predict(data), rtol=1e-6)
    probability = without.predict(data, kind="probability").mask(never, 0)
    assert_allclose(fit.average_prediction(kind="probability").params, probability.mean(), 1e-6)
    selected = fit.predict(data, kind="selected", se=True)
    assert selected[never].isna().all(axis=None) and selected[~never].notna().all(axis=None)
    average = fit.average_prediction(kind="selected")
    assert_allclose(average.tidy(), without.average_prediction(kind="selected").tidy(), 1e-5)
    assert "use 750 rows" in average.notes[-1]


def test_the_likelihood_ratio_counts_rows_set_aside_and_ignores_unselected_blanks(mroz):
    data = mroz.assign(three=mroz["kidslt6"] == 3, town=mroz["city"].where(mroz["inlf"] == 1))
    restricted = cp.heckit(WAGE, WORKS, data, method="ml")
    with pytest.warns(cp.InferenceWarning, match="Separation"):
        full = cp.heckit(f"{WAGE} + town + np.log(hours)", f"{WORKS} + three", data, method="ml")
    test = cp.lr_test(restricted, full)
    assert test[:2] == pytest.approx((2 * (full.llf - restricted.llf), 3))
    with pytest.raises(cp.InputError, match="different rows"):
        cp.lr_test(cp.heckit(WAGE, WORKS, data[:-1], method="ml"), full)


@pytest.mark.parametrize("options", [{}, {"cluster": "group", "weights": "t"}])
def test_rows_that_are_always_selected_still_inform_the_outcome(draw, method, options):
    """Their limit is a huge value of the excluded variable, which separates nothing."""
    data = draw().assign(sure=lambda d: 1.0 * (d.index < 60))
    data.loc[:59, "y"] = 3 + data["x"] + np.random.default_rng(1).normal(size=600)
    data.loc[:59, "s"] = True
    with pytest.warns(cp.InferenceWarning) as caught:
        fit = cp.heckit("y ~ x + sure", "s ~ x + z + sure", data, method=method, **options)
    assert "'sure' can predict 60 rows" in str(caught[0].message)
    assert (fit.nobs, fit.selection.nobs) == (600, 540)
    far = data.assign(z=data["z"] + 50 * data["sure"])
    limit = cp.heckit("y ~ x + sure", "s ~ x + z", far, method=method, **options)
    assert_allclose([fit.params, fit.bse], [limit.params, limit.bse], rtol=1e-4)
    assert fit.llf == pytest.approx(limit.llf)
    assert_allclose(fit.predict(), limit.predict(), rtol=1e-4)
    for kind in ("selected", "probability"):
        assert_allclose(fit.predict(kind=kind), limit.predict(kind=kind), rtol=1e-4, atol=1e-6)
        effects = fit.marginal_effects(kind=kind).tidy()
        off, on = (fit.predict(data.assign(sure=value), kind=kind) for value in (0.0, 1.0))
        change = np.average(on - off, weights=data["t"] if options else None)
        assert effects.at["sure", "estimate"] == pytest.approx(change)
        expected = limit.marginal_effects(kind=kind).tidy()
        columns = ["estimate", "se"]
        assert_allclose(effects.loc[["x", "z"], columns], expected.loc[["x", "z"], columns], 1e-3)
    assert fit.average_prediction(kind="selected", at="means").nobs == 540


def test_redundant_columns_of_either_equation_are_marked_by_name(mroz, method):
    data = mroz.assign(town=1 - mroz["city"], three=1.0 * (mroz["kidslt6"] == 3))
    named = "for 'selection: Intercept', 'selection: city', 'selection: town', 'three'"
    with pytest.warns(cp.InferenceWarning, match=named):
        fit = cp.heckit(f"{WAGE} + three", f"{WORKS} + city + town", data, method=method)
    plain = cp.heckit(WAGE, f"{WORKS} + city", data, method=method)
    assert_allclose(fit.conf_int().drop("three"), plain.conf_int(), rtol=1e-5)
    assert fit.exclusion_test[:2] == pytest.approx(plain.exclusion_test[:2])


def test_a_factor_kept_sparse_gives_the_dense_fit(draw, method, monkeypatch):
    data = draw(1500).assign(job=np.arange(1500) % 110)
    fits = []
    for cells in (basis.DENSE_CELLS, 0):
        monkeypatch.setattr(basis, "DENSE_CELLS", cells)
        with warnings.catch_warnings(action="ignore", category=cp.InferenceWarning):
            model = ("y ~ x + C(job)", "s ~ x + z + C(job)")
            fits.append(cp.heckit(*model, data, method=method, cluster="group"))
    assert_allclose(fits[1].tidy().loc["x"], fits[0].tidy().loc["x"], rtol=1e-3, atol=1e-9)
    assert fits[1].exclusion_test[:2] == pytest.approx(fits[0].exclusion_test[:2], rel=1e-3)


def test_the_advice_in_each_message_works(mroz):
    assert cp.probit("city ~ educ", mroz[mroz["inlf"] == 1]).bse.notna().all()
    assert cp.heckit("lwage ~ city", "inlf ~ city + kidslt6", mroz).bse.notna().all()
    assert "mill" in cp.heckit("lwage ~ mill", WORKS, mroz.assign(mill=mroz["educ"])).params

    mroz.loc[:40, "lwage"] = np.nan
    dropped = mroz[mroz["lwage"].notna() | (mroz["inlf"] == 0)]
    assert cp.heckit(WAGE, WORKS, dropped).nobs == 712
    assert cp.heckit(WAGE, WORKS, mroz.assign(inlf=mroz["lwage"].notna())).nobs == 753


def test_an_empty_left_side_selects_the_rows_whose_outcome_is_recorded(mroz, method):
    implied = WORKS.removeprefix("inlf")
    with pytest.raises(cp.IdentificationError, match="left side empty"):
        cp.heckit(WAGE, f"I(lwage > -9) {implied}", mroz, method=method)
    mroz.loc[[5, 600], "age"] = np.nan
    fit = cp.heckit(WAGE, implied, mroz, method=method)
    assert_same(fit, cp.heckit(WAGE, WORKS, mroz, method=method))
    with pytest.raises(cp.IdentificationError, match="missing in none"):
        cp.heckit(WAGE, implied, mroz.fillna({"lwage": 0}), method=method)


def test_tidy_and_wald_test_reach_both_equations(mroz, method):
    fit = cp.heckit(WAGE, "inlf ~ educ + exper + age + C(kidslt6 > 0)", mroz, method=method)
    table = fit.tidy()
    assert table.index[-2:].tolist() == ["sigma", "rho"]
    assert_allclose(table.loc["selection: age"], fit.selection.tidy().loc["age"])
    assert fit.conf_int().index.equals(fit.params.index)
    test = fit.wald_test("selection: C(kidslt6 > 0)")
    assert test.pvalue == pytest.approx(fit.selection.pvalues.iloc[-1])


def test_a_regressor_stays_a_number_when_it_also_names_the_clusters(mroz):
    formulas = ("lwage ~ educ + age", "inlf ~ educ + kidslt6")
    clustered = cp.heckit(*formulas, mroz, cluster="age")
    assert clustered.params.to_dict() == pytest.approx(cp.heckit(*formulas, mroz).params.to_dict())
