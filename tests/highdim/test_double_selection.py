"""Double selection, against least squares on the controls that it names."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp

# Least squares says this of the dummies, when a test writes them out for comparison.
pytestmark = pytest.mark.filterwarnings("ignore:No standard error is given for '(C|Intercept)")

CONTROLS = "(a + b + c + flag)**2"
ERRORS = [
    {},
    {"cov": "classical"},
    {"cov": "robust"},
    {"cluster": "g"},
    {"cluster": "g", "cov": "robust"},
    {"weights": "w"},
    {"weights": "w", "cluster": "g"},
]


def panel(seed, states=50, years=12):
    """An effect of 0.5, confounded by x and by every state."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(states), years)
    x, noise, v, e = rng.normal(size=(4, len(g)))
    confounder = rng.normal(size=states)[g] + x
    d = confounder + v
    columns = {"g": g, "year": np.tile(np.arange(years), states), "x": x, "noise": noise}
    return pd.DataFrame(columns).assign(d=d, y=0.5 * d + confounder + e, w=1 + noise**2)


def confounded_by(data, confounder):
    return data.assign(d=data.d + confounder, y=data.y + 1.5 * confounder)


def assert_is_ols_on_selected(fit, data, **options):
    ols = cp.ols("y ~ " + " + ".join([*fit.names, *fit.selected]), data, **options)
    assert_allclose(fit.tidy(), ols.tidy().loc[list(fit.names)], rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("options", ERRORS)
def test_double_selection_is_ols_on_the_union(options, data):
    data["w"], data["region"] = 1 + data.c**2, pd.Categorical(data.g % 4)
    fit = cp.double_selection("y ~ d + t", data, controls=CONTROLS, always="c + region", **options)
    ols = cp.ols("y ~ d + t + c + region + " + " + ".join(fit.selected), data, **options)
    by_lassos = set().union(*fit.selected_by.values())
    assert set(fit.selected) >= by_lassos >= {"a", "b"}
    assert all(f"'{name}'" in fit.notes[-1] for name in set(fit.selected) - by_lassos)
    assert "c" not in fit.selected
    assert_allclose(fit.tidy(), ols.tidy().loc[["d", "t"]], rtol=1e-6)
    assert_allclose(fit.cov_params(), ols.cov_params().loc[["d", "t"], ["d", "t"]])


def test_partialling_out_uses_each_post_lasso(data):
    data["y"] -= 3 * data.a  # now a predicts the treatment but not the outcome
    y, d = (data[v] - cp.lasso(f"{v} ~ {CONTROLS}", data).predict() for v in "yd")
    fit = cp.double_selection("y ~ d", data, controls=CONTROLS, method="partialling-out")
    assert fit.selected_by["y"] != fit.selected_by["d"]
    assert fit.params["d"] == pytest.approx(y @ d / (d @ d))


def test_weights_match_repeated_rows_clustered_by_original(data):
    data["w"], data["row"] = 1 + data.index % 3, data.index
    repeated = data.loc[data.index.repeat(data.w)]
    weighted = cp.double_selection("y ~ d", data, controls=CONTROLS, weights="w")
    copies = cp.double_selection("y ~ d", repeated, controls=CONTROLS, cluster="row")
    assert_allclose(weighted.params, copies.params)
    assert_allclose(weighted.bse, copies.bse, rtol=0.01)


def test_repeated_people_select_no_more(data):
    data["person"] = data.index
    once = cp.double_selection("y ~ d", data, controls=CONTROLS)
    tenfold = cp.double_selection(
        "y ~ d", pd.concat([data] * 10), controls=CONTROLS, cluster="person"
    )
    assert tenfold.selected == once.selected
    assert_allclose(tenfold.bse, once.bse, rtol=0.01)


def test_nothing_selected_is_ols(data):
    fit = cp.double_selection("a ~ b", data, controls=["c", "z", "flag"])
    assert fit.selected == ()
    assert "selected no control" in fit.notes[0]
    assert_allclose(fit.tidy(), cp.ols("a ~ b", data).tidy().loc[["b"]])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ d", {"method": "single"}, "method='single' is not available"),
        ("y ~ d", {"cov": "hac"}, "cov='hac' is not available"),
        ("y ~ d", {"always": "d"}, "No residual variation in 'd'"),
        ("y ~ d", {"absorb": 3}, "absorb must be"),
        ("y ~ 1", {}, "no treatment"),
        ("y ~ d - 1", {}, "always has a constant"),
    ],
)
def test_double_selection_refusals(formula, options, message, data):
    with pytest.raises((cp.InputError, cp.IdentificationError), match=message):
        cp.double_selection(formula, data, controls=["a", "b"], **options)


def test_advice_in_refusals_works(data):
    data["twice"] = 2 * data.d
    for extra, message in [("d", "Remove it from"), ("twice", "Remove the controls")]:
        with pytest.raises(cp.IdentificationError, match=message):
            cp.double_selection("y ~ d", data, controls=["a", "b", extra])
    assert cp.double_selection("y ~ d", data, controls=["a", "b"]).bse["d"] > 0


def test_a_treatment_of_several_levels_is_tested_by_its_term(data):
    data["arm"] = data.index % 3
    fit = cp.double_selection("y ~ d + C(arm)", data, controls=CONTROLS)
    ols = cp.ols("y ~ d + C(arm) + " + " + ".join(fit.selected), data)
    assert fit.wald_test("C(arm)").pvalue == pytest.approx(ols.wald_test("C(arm)").pvalue)


def test_nothing_to_select_is_ols(data):
    fit = cp.double_selection("y ~ d", data, controls=["a", "b"], always="a + b")
    assert_allclose(fit.tidy(), cp.ols("y ~ d + a + b", data).tidy().loc[["d"]])


def test_jackknife_leaves_out_each_cluster_of_the_final_regression():
    data = panel(0, states=8, years=10)
    fit = cp.double_selection("y ~ d", data, controls="x + noise + C(year)", cluster="g")
    assert fit.selected == ("x", "C(year)")
    X = np.column_stack([data.d, data.x, pd.get_dummies(data.year)]).astype(float)
    others = [data.g != g for g in range(8)]
    without = np.array([np.linalg.lstsq(X[rows], data.y[rows])[0][0] for rows in others])
    assert fit.bse["d"] == pytest.approx(np.linalg.norm(without - fit.params["d"]))


@pytest.mark.parametrize("method", ["double-selection", "partialling-out"])
def test_redundant_treatments_are_named_and_the_others_reported(method, data):
    data["by_group"] = data.g % 7
    options = {"controls": "a + b + c + C(g)", "method": method}
    with pytest.warns(cp.InferenceWarning, match=r"'t', 'I\(2 \* t\)', 'by_group'"):
        fit = cp.double_selection("y ~ d + t + I(2 * t) + by_group", data, **options)
    assert fit.params.isna().tolist() == [False, True, True, True]
    plain = cp.double_selection("y ~ d + t", data, **options)
    assert_allclose(fit.tidy().loc["d"], plain.tidy().loc["d"])


def test_treatment_made_of_many_weak_candidates_is_not_reported():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 100))).add_prefix("x")
    data = X.assign(total=X.sum(axis=1), d=rng.normal(size=150), y=rng.normal(size=150))
    with pytest.warns(cp.InferenceWarning, match="No estimate is given for 'total'"):
        fit = cp.double_selection("y ~ d + total", data, controls=X.columns)
    assert fit.params.isna().tolist() == [False, True]


@pytest.mark.parametrize("options", ERRORS)
def test_factor_is_kept_whole(options):
    data = panel(1)
    fit = cp.double_selection("y ~ d", data, controls="x + noise + C(g)", **options)
    assert fit.selected == ("x", "C(g)")
    assert_is_ols_on_selected(fit, data, **options)


def test_factor_leaves_no_bias():
    fits = [
        cp.double_selection("y ~ d", panel(seed), controls="x + C(g)", cluster="g")
        for seed in range(40)
    ]
    table = pd.concat([fit.tidy() for fit in fits])
    assert abs(table["estimate"].mean() - 0.5) < 0.02  # three simulation errors
    assert ((table["lower"] < 0.5) & (table["upper"] > 0.5)).mean() >= 0.85


@pytest.mark.parametrize(
    "options",
    [
        {"controls": ["x", "noise", "name"]},
        {"controls": ["x", "noise", "C(g)"]},
        {"controls": "x + noise + C(g, Treatment(7))"},
        {"controls": "x + noise + C(g + 0)"},
        {"controls": "x + noise + C(g) + C(region)"},
        {"controls": "x + noise", "always": "C(g)"},
        {"controls": "x + noise", "absorb": "g"},
        {"controls": "C(g)", "always": "x"},
    ],
)
def test_every_way_to_write_a_factor_gives_one_answer(options):
    data = panel(2).assign(name=lambda f: "state " + f.g.astype(str), region=lambda f: f.g // 10)
    fit = cp.double_selection("y ~ d", data, **options)
    assert_allclose(fit.tidy(), cp.ols("y ~ d + x + C(g)", data).tidy().loc[["d"]], rtol=1e-6)


@pytest.mark.parametrize("options", ERRORS)
def test_absorb_means_what_it_does_in_ols(options):
    data = panel(3).iloc[11:]  # the first state has one row left
    options = options | {"absorb": ["g", "year"]}
    fit = cp.double_selection("y ~ d", data, controls="x + noise", **options)
    assert fit.nobs == len(data) - 1
    assert_is_ols_on_selected(fit, data, **options)


def test_rare_levels_are_learned_from_their_own_rows():
    rng = np.random.default_rng(4)
    share = 1 / np.arange(1, 101)
    data = panel(4).assign(job=rng.choice(100, 600, p=share / share.sum()))
    data = confounded_by(data, rng.normal(size=100)[data.job])
    fit = cp.double_selection("y ~ d", data, controls="x + C(job) + C(g)")
    assert fit.nobs == 600
    assert_is_ols_on_selected(fit, data)


def test_product_of_factors_is_kept_unless_it_uses_up_the_rows():
    data = panel(5).assign(region=lambda f: f.g % 4)
    cells = cp.double_selection("y ~ d", data, controls="x + C(g) + C(region):C(year)")
    assert cells.selected == ("x", "C(g)", "C(region):C(year)")
    saturated = cp.double_selection("y ~ d", data, controls="x + C(g) * C(year)")
    assert saturated.selected[:3] == ("x", "C(g)", "C(year)")
    assert "C(g):C(year)" not in saturated.selected


def test_needless_slopes_by_level_are_mostly_left_out():
    controls = "x + noise + C(g) + noise:C(g)"
    found = [cp.double_selection("y ~ d", panel(s), controls=controls).selected for s in range(20)]
    whole = sum("noise:C(g)" in selected for selected in found)
    assert whole <= 6  # two tests at 5% keep it one time in ten


def test_trends_by_level_enter_whole():
    data = panel(6)
    controls = "x + noise + year + C(g) + year:C(g)"
    trends = 0.08 * np.random.default_rng(6).normal(size=50)  # each too small for the lasso
    data = confounded_by(data, trends[data.g] * data.year)
    fit = cp.double_selection("y ~ d", data, controls=controls)
    assert set(fit.selected) - {"noise"} == {"x", "year", "C(g)", "year:C(g)"}
    assert_is_ols_on_selected(fit, data)


def test_factors_that_outnumber_the_rows_are_selected_whole():
    rng = np.random.default_rng(7)
    answers = pd.DataFrame(rng.integers(0, 4, size=(200, 80))).add_prefix("q")
    confounder = np.array([0, 2, -2, 0.2])[answers.q3]
    d = confounder + rng.normal(size=200)
    data = answers.astype("category").assign(d=d, y=d + confounder + rng.normal(size=200))
    fit = cp.double_selection("y ~ d", data, controls=answers.columns)
    assert "q3" in fit.selected
    assert len(fit.selected) < 20
    assert_is_ols_on_selected(fit, data)


def test_factor_of_two_levels_is_a_candidate_like_its_dummy(data):
    data["answer"] = data.flag.map({0: "no", 1: "yes"})
    assert cp.double_selection("y ~ d", data, controls="a + b + answer").selected == ("a", "b")


def test_confounder_hidden_by_shocks_to_clusters_is_found_within_them():
    rng = np.random.default_rng(8)
    g = np.arange(1000) % 20
    X = pd.DataFrame(rng.normal(size=(1000, 10)) + rng.normal(size=(20, 10))[g]).add_prefix("x")
    d = 0.3 * X.x0 + 3 * rng.normal(size=20)[g] + rng.normal(size=1000)
    data = X.assign(g=g, d=d, y=3 * rng.normal(size=20)[g] + rng.normal(size=1000))
    fit = cp.double_selection("y ~ d", data, controls=X.columns, cluster="g")
    assert "x0" in fit.selected_by["d"]


def test_more_traits_of_clusters_than_clusters_get_an_answer_but_their_dummies_do_not():
    rng = np.random.default_rng(10)
    g = np.arange(600) % 20
    traits = pd.DataFrame(rng.normal(size=(20, 30))[g]).add_prefix("x")
    dummies = pd.get_dummies(g, prefix="state", dtype=float)
    d = 3 * traits.x0 + rng.normal(size=20)[g]
    data = traits.join(dummies).assign(g=g, d=d, y=d + 3 * traits.x0 + rng.normal(size=600))
    fit = cp.double_selection("y ~ d", data, controls=traits.columns, cluster="g")
    assert "x0" in fit.selected
    assert abs(fit.params["d"] - 1) < 3 * fit.bse["d"]
    with pytest.raises(cp.IdentificationError, match="No residual variation in 'd'"):
        cp.double_selection("y ~ d", data, controls=dummies.columns, cluster="g")


def test_large_factor_is_never_expanded():
    data = panel(9, states=2000, years=10)
    tracemalloc.start()
    fit = cp.double_selection("y ~ d", data, controls="x + noise + C(g)", cluster="g")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert abs(fit.params["d"] - 0.5) < 3 * fit.bse["d"]
    assert peak < 8 * 20_000 * 2000 / 10  # a tenth of what its dummies would take


def test_the_treatment_may_be_a_product_of_controls():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(500, 3)), columns=["post", "treated", "x"])
    data["both"] = data["post"] * data["treated"]
    data["y"] = data.sum(axis=1) + rng.normal(size=500)
    product, column = (
        cp.double_selection(f"y ~ {term}", data, controls="post + treated + x")
        for term in ("post:treated", "both")
    )
    assert product.params.item() == pytest.approx(column.params.item())
    with pytest.raises(cp.IdentificationError, match="No residual variation"):
        cp.double_selection("y ~ I(post - treated)", data, controls="post + treated + x")
