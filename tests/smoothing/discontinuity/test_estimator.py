"""Regression discontinuity against rdrobust and refitting, and its refusals."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import companion as cp
from companion.smoothing.discontinuity.local_fits import neighbour_residuals
from companion.smoothing.discontinuity.rounding import lowest_at_cutoff
from tests.reference import cases, reference_data


@pytest.fixture
def senate():
    return cp.load("senate")


def draw(n=2000, jump=0.8, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    u = rng.random(n)
    d = (u < 0.5 + jump * ((x >= 0) - 0.5)).astype(int)
    y = np.sin(2 * x) + d + u + rng.normal(0, 0.3, n)
    return pd.DataFrame({"x": x, "d": d, "y": y, "g": rng.integers(12, size=n), "w": 1 + u})


@pytest.mark.parametrize("case", cases("discontinuity"))
def test_agrees_with_rdrobust(case):
    fit = cp.discontinuity(case["formula"], reference_data(case), **case["options"])
    found = {
        "window": fit.window,
        "bias_window": fit.bias_window,
        "estimate": fit.params["effect"],
        "corrected": fit.corrected.params["effect"],
        "se": fit.conventional.bse["effect"],
        "robust_se": fit.bse["effect"],
    }
    if np.isinf(fit.df_resid) and not fit._tests.by_anderson_rubin:  # rdrobust's is always normal
        found["interval"] = fit.conf_int().loc["effect"]
    for name, value in found.items():
        assert_allclose(value, case["results"][name], err_msg=name, **case["tolerance"])


def test_neighbours_include_ties_and_both_of_two_equally_near():
    rng = np.random.default_rng(0)
    x = np.sort(rng.integers(60, size=50)) / 10
    Y = rng.normal(size=50)
    expected = []
    for i in range(50):
        distance = np.delete(abs(x - x[i]), i).round(9)
        near = np.delete(Y, i)[distance <= np.sort(distance)[2]]
        expected.append(np.sqrt(len(near) / (len(near) + 1)) * (Y[i] - near.mean()))
    assert_allclose(neighbour_residuals(x, Y), expected)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_the_jackknife_and_its_degrees_of_freedom_equal_refitting(cluster):
    data = draw(120)
    fit = cp.discontinuity("y ~ x", data, window=1.5, cluster=cluster, weights="w")
    x = data["x"].to_numpy()
    X = np.column_stack([x**j * side for j in range(3) for side in (x >= 0, 1)])

    def weights(kept):
        k = data["w"].to_numpy() * (1 - abs(x) / 1.5) * kept
        return np.linalg.solve(X.T @ (k[:, None] * X), X.T * k)[0]

    unit = data[cluster] if cluster else data.index
    moves = np.array([weights(np.array(unit != g)) - weights(1) for g in set(unit)])
    Gamma = moves @ moves.T
    assert_allclose(fit.corrected.params, weights(1) @ data["y"])
    assert_allclose(fit.bse, np.linalg.norm(moves @ data["y"]))
    assert_allclose(fit.df, np.trace(Gamma) ** 2 / np.sum(Gamma**2))


def test_slight_leverage_hardly_moves_the_interval(monkeypatch):
    quick = cp.discontinuity("y ~ x", draw(4000), window=1)
    monkeypatch.setattr("companion.smoothing.discontinuity.intervals.SLIGHT", 0)
    full = cp.discontinuity("y ~ x", draw(4000), window=1)
    assert quick.df_resid != full.df_resid
    assert_allclose(np.ptp(quick.conf_int().to_numpy()), np.ptp(full.conf_int().to_numpy()), 1e-3)


def test_the_default_interval_spans_the_corrected_and_the_quartic(senate):
    fit = cp.discontinuity("vote ~ margin", senate)
    ends = pd.concat([fit.corrected.conf_int(), fit.quartic.conf_int()])
    assert_allclose(fit.conf_int().loc["effect"], [ends["lower"].min(), ends["upper"].max()])

    rows = senate.dropna(subset="vote")
    k = np.maximum(1 - abs(rows["margin"]) / fit.quartic.details["Window"], 0)
    below, above = (
        np.polyfit(rows["margin"], rows["vote"], 4, w=np.sqrt(k * side))[-1]
        for side in (rows["margin"] < 0, rows["margin"] >= 0)
    )
    assert_allclose(fit.quartic.params, above - below)
    assert cp.discontinuity("vote ~ margin", senate, window=20).quartic is None


def test_passing_back_the_chosen_windows_changes_nothing(senate):
    fit = cp.discontinuity("vote ~ margin", senate)
    windows = {"window": fit.window, "bias_window": fit.bias_window}
    assert_allclose(cp.discontinuity("vote ~ margin", senate, **windows).tidy(), fit.tidy())


def test_a_window_given_alone_uses_no_row_outside_it(senate):
    near = senate[senate["margin"].abs() < 20]
    assert_allclose(
        *(cp.discontinuity("vote ~ margin", d, window=20).tidy() for d in (senate, near))
    )


@pytest.mark.parametrize("treatment", [None, "d"])
@pytest.mark.parametrize("jump", [0.75, 0.98])
def test_tests_agree_with_the_interval(treatment, jump):
    fit = cp.discontinuity("y ~ x", draw(jump=jump), treatment=treatment)
    for end in fit.conf_int(0.1).loc["effect"]:
        assert_allclose(fit.wald_test(f"effect = {end:.12f}").pvalue, 0.1, rtol=1e-6)
    assert_allclose(fit.pvalues, fit.wald_test("effect = 0").pvalue)


def test_anderson_rubin_is_a_sharp_test_on_the_adjusted_outcome():
    data = draw(jump=0.5)
    fit = cp.discontinuity("y ~ x", data, treatment="d", window=0.8, cluster="g")
    for theta in fit.anderson_rubin().span:
        adjusted = data.assign(y=data["y"] - theta * data["d"])
        assert_allclose(cp.discontinuity("y ~ x", adjusted, window=0.8, cluster="g").pvalues, 0.05)
    assert_allclose(
        fit.first_stage.tidy(), cp.discontinuity("d ~ x", data, window=0.8, cluster="g").tidy()
    )


@pytest.mark.parametrize("unit", [1e-12, 12, 1e12])
def test_a_dose_gives_the_ratio_of_two_sharp_jumps_in_any_units(unit):
    data = draw().assign(dose=lambda d: d["d"] + d["w"])
    fit = cp.discontinuity("y ~ x", data, treatment="dose")
    y, dose = (cp.discontinuity(f"{v} ~ x", data, window=fit.window).params for v in ("y", "dose"))
    assert_allclose(fit.params, y / dose)
    scaled = cp.discontinuity("y ~ x", data.assign(dose=unit * data["dose"]), treatment="dose")
    assert_allclose(unit * scaled.conf_int(), fit.conf_int())


@pytest.mark.parametrize(
    ("values", "copies", "most"), [(24, 1, 2.5), (5, 500, 1.3), (10, 250, 1.3)]
)
def test_few_values_on_a_line_get_an_interval_of_useful_width(values, copies, most):
    rng = np.random.default_rng(0)
    x = np.arange(-values, values).repeat(copies) + 0.5
    fits = [
        cp.discontinuity("y ~ x", pd.DataFrame({"x": x, "y": rng.normal(x / 20)}))
        for _ in range(60)
    ]
    ideal = 2 * 1.96 * np.std([fit.corrected.params for fit in fits])
    assert np.median([np.ptp(fit.conf_int().to_numpy()) for fit in fits]) < most * ideal


def test_few_values_that_bend_keep_the_quartics():
    rng = np.random.default_rng(0)
    x = np.arange(-10, 10).repeat(250) / 10 + 0.05
    fit = cp.discontinuity("y ~ x", pd.DataFrame({"x": x, "y": rng.normal(10 * x**3)}))
    assert fit.quartic.bse.item() > 2 * fit.bse.item()


def test_no_first_stage_gives_a_warning_and_an_unbounded_interval():
    with pytest.warns(cp.InferenceWarning, match="first stage is weak"):
        fit = cp.discontinuity("y ~ x", draw(jump=0), treatment="d")
    assert np.isinf(fit.conf_int().to_numpy()).all()


def test_treating_exactly_those_below_reverses_the_sign(senate):
    sharp = cp.discontinuity("vote ~ margin", senate)
    fit = cp.discontinuity("vote ~ margin", senate, treatment="I(margin < 0)")
    assert_allclose(fit.params, -sharp.params)
    assert_allclose(fit.conf_int(), -sharp.conf_int().iloc[:, ::-1])


@pytest.mark.parametrize("values", [3, 4, 5, 6, 12])
def test_few_distinct_values_recover_a_jump_between_quadratics(values):
    rng = np.random.default_rng(values)
    x = rng.integers(-values, values, 3000)
    data = pd.DataFrame({"x": x, "y": x**2 / 10 + 2 * (x >= 0) + rng.normal(0, 0.01, 3000)})
    fit = cp.discontinuity("y ~ x", data)
    assert_allclose(fit.corrected.params, 2, atol=0.01)
    assert np.ptp(fit.conf_int().to_numpy()) < 0.1


def test_values_that_differ_by_rounding_count_as_one():
    data = draw().assign(x=lambda d: d["x"].round(1) + 0.05)
    computed = data.assign(x=data["x"] + data["g"] / 10 - data["g"] / 10)
    assert computed["x"].nunique() > data["x"].nunique()
    assert_allclose(*(cp.discontinuity("y ~ x", d).tidy() for d in (computed, data)))


def grades():
    rng = np.random.default_rng(0)
    x = rng.normal(2.6, 0.6, 2000).round(1)
    return pd.DataFrame({"x": x, "y": x + (x >= 2.3) + rng.normal(size=2000)})


@pytest.mark.parametrize(
    ("stored", "cutoff"),
    [
        (lambda x: x.astype("float32"), 2.3),
        (lambda x: (x.astype("float32").astype(float) - 2.3).astype("float32"), 0),
        (lambda x: x.astype("float32").astype(float).round(10), 2.3),
        (lambda x: x - 0.3, 2),
        (lambda x: (x - 2.3 + 5 / 3).astype("float32"), 5 / 3),
    ],
)
def test_rounding_moves_no_row_across_the_cutoff(stored, cutoff):
    data = grades()
    clean = cp.discontinuity("y ~ x", data, cutoff=2.3, window=0.75)
    fit = cp.discontinuity("y ~ x", data.assign(x=stored(data["x"])), cutoff=cutoff, window=0.75)
    assert_allclose(fit.tidy(), clean.tidy(), rtol=1e-4, atol=1e-6)
    fuzzy = {"cutoff": cutoff, "window": 0.75, "treatment": f"I(x < {cutoff})"}
    below = cp.discontinuity("y ~ x", data.assign(x=stored(data["x"])), **fuzzy)
    assert below.params.item() == pytest.approx(-clean.params.item(), rel=1e-4)


def test_a_note_counts_the_rows_taken_to_be_at_the_cutoff():
    data = grades()
    fit = cp.discontinuity("y ~ I(x - 0.3)", data, cutoff=2)
    assert f"Took {(data['x'] == 2.3).sum()} rows to be at the cutoff" in fit.notes[0]


def test_ties_that_single_precision_has_split_count_as_one():
    data = grades().assign(x=lambda d: (d["x"] - 2.3).round(1))
    own_cutoff = np.float32(2 + data.index % 15 / 10)
    split = data.assign(x=np.float32(data["x"] + 2 + data.index % 15 / 10) - own_cutoff)
    assert split["x"].nunique() > 2 * data["x"].nunique()
    fits = [cp.discontinuity("y ~ x", d) for d in (split, data)]
    assert_allclose(*(fit.tidy() for fit in fits), rtol=1e-3, atol=1e-6)
    assert_allclose(*(fit.density_test().pvalue for fit in fits), rtol=1e-3)


def test_a_value_on_the_edge_of_a_window_is_outside_it():
    with pytest.raises(cp.IdentificationError, match="holds 2 of the 3 distinct values"):
        cp.discontinuity("y ~ x", grades(), cutoff=2.3, window=0.3)


@pytest.mark.parametrize(
    ("values", "cutoff"),
    [
        ([38, 39, 40, 40, 41], 40.000001),
        ([-2, -1, 0, 0, 1], 1e-9),
        ([99_000, 99_900, 99_999.99, 99_999.99, 101_000], 100_000),
        (1.7e9 + np.linspace(-1e6, 1e6, 5000), 1.7e9),
        (np.sort(np.random.default_rng(0).normal(size=2_000_000)), 0),
    ],
)
def test_rows_that_are_really_just_below_the_cutoff_stay_there(values, cutoff):
    assert lowest_at_cutoff(np.asarray(values, dtype=float), cutoff) == cutoff


@pytest.mark.parametrize("cov", ["jackknife", "robust"])
def test_a_side_that_is_one_cluster_has_no_standard_error(cov):
    data = draw().assign(g=lambda d: np.where(d["x"] < 0, -1, d.index % 40))
    with pytest.warns(cp.InferenceWarning, match="single row or cluster"):
        fit = cp.discontinuity("y ~ x", data, cluster="g", cov=cov)
    assert fit.params.notna().all()
    assert fit.tidy().drop(columns="estimate").isna().all(axis=None)


@pytest.mark.parametrize("step", [1e-9, 0.05])
def test_the_density_test_finds_sorting_and_only_sorting(step):
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(60):
        x = step * np.round(rng.normal(0.3, 1, 3000) / step)
        fit = cp.discontinuity("y ~ x", pd.DataFrame({"x": x, "y": np.cos(x)}), window=1)
        pvalues.append(fit.density_test().pvalue)
    assert 0.4 < np.mean(pvalues) < 0.6
    moved = np.where((x > -0.2) & (rng.random(3000) < 0.5), abs(x), x)
    fit = cp.discontinuity("y ~ x", pd.DataFrame({"x": moved, "y": np.cos(x)}), window=1)
    assert fit.density_test().pvalue < 0.001


def test_the_density_test_finds_no_sorting_in_a_skewed_variable():
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(100):
        data = pd.DataFrame({"x": rng.lognormal(0, 1.5, 10_000), "y": rng.normal(size=10_000)})
        fit = cp.discontinuity("y ~ x", data, cutoff=0.25, window=0.1)
        pvalues.append(fit.density_test().pvalue)
    assert np.mean(np.less(pvalues, 0.05)) < 0.12


def test_balance_puts_each_covariate_in_the_outcome_s_place(senate):
    fit = cp.discontinuity("vote ~ margin", senate, cutoff=1, cluster="state")
    with pytest.warns(cp.InferenceWarning, match="No jump is given for 'one'"):
        table = fit.balance(["last_vote", "C(midterm)", "one"], senate.assign(one=1))
    for row, name in zip(table.index, ["last_vote", "midterm"], strict=False):
        own = cp.discontinuity(f"{name} ~ margin", senate, cutoff=1, cluster="state")
        assert_allclose(table.loc[row][:-1], own.tidy().iloc[0].drop("statistic"))
    assert table.loc["one"].isna().all()


def test_the_plotted_lines_end_the_estimate_apart():
    data = draw().assign(x=lambda d: d["x"] + 5)
    fit = cp.discontinuity("y ~ x", data, cutoff=5, treatment="d")
    gaps = []
    for treatment in (False, True):
        points, below, _, above, _ = fit.plot(
            Figure().subplots(), bins=7, treatment=treatment
        ).lines
        assert len(points.get_xdata()) == 7
        assert_allclose(above.get_xdata(), [5, 5 + fit.window])
        gaps.append(above.get_ydata()[0] - below.get_ydata()[0])
    assert_allclose(gaps[0] / gaps[1], fit.params)


@pytest.mark.parametrize(
    ("formula", "options", "message", "remedy"),
    [
        ("y ~ x", {"cutoff": 2}, "No row has 'x' at or above the cutoff of 2", {"cutoff": 0}),
        ("y ~ x", {"cutoff": -1}, "No row has 'x' below the cutoff", {"cutoff": 0}),
        ("y ~ x", {"window": 1e-4}, "A window of 0.0001 holds", {"window": None}),
        ("y ~ x", {"bias_window": 1e-4}, "A bias_window of 0.0001", {"bias_window": 1}),
        ("y ~ x", {"treatment": "I(x > 0.9)"}, "is 0 in every row within", None),
        ("y ~ x", {"treatment": "d + k"}, "one column or condition", None),
        ("y ~ x", {"treatment": [0, 1]}, "treatment must be a column", None),
        ("y ~ x", {"window": -1}, "window must be one positive", None),
        ("y ~ x", {"window": (1, 2)}, "window must be one positive", None),
        ("y ~ x", {"cutoff": np.nan}, "cutoff must be one finite", None),
        ("y ~ x", {"cov": "classical"}, "cov='classical' is not available", None),
        ("y ~ x + w", {}, "one running variable.*'x', 'w'", None),
        ("y ~ 1", {}, "one running variable", None),
        ("y ~ np.round(x)", {}, "only 1 of the 3 distinct values below", None),
    ],
)
def test_bad_input_is_refused_by_name_and_the_advice_works(formula, options, message, remedy):
    data = draw().assign(k=lambda d: 2 * d["d"])
    with pytest.raises((cp.InputError, cp.IdentificationError), match=message):
        cp.discontinuity(formula, data, **options)
    if remedy:
        assert np.isfinite(cp.discontinuity(formula, data, **remedy).tidy()).all(axis=None)


def test_the_density_test_finds_no_sorting_in_a_balanced_panel():
    state, year = np.indices((50, 30)).reshape(2, -1)
    y = np.random.default_rng(0).normal(size=1500)
    data = pd.DataFrame({"state": state, "year": year, "y": y})
    fit = cp.discontinuity("y ~ year", data, cutoff=15, cluster="state")
    assert fit.density_test().pvalue == pytest.approx(1)


@pytest.mark.parametrize(("share", "is_explained"), [(0.0, False), (0.6, True)])
def test_a_note_says_when_one_cluster_makes_the_interval_wide(share, is_explained):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 2000))
    district = np.where(rng.random(2000) < share, 0, rng.integers(200, size=2000))
    fit = cp.discontinuity("y ~ x", pd.DataFrame({"x": x, "y": y, "g": district}), cluster="g")
    assert any("degrees of freedom" in note for note in fit.notes) == is_explained


@pytest.mark.parametrize("treatment", [None, "d"])
def test_a_multiple_of_the_effect_is_that_multiple_of_the_fit(treatment):
    x, v, e = np.random.default_rng(0).normal(size=(3, 2000))
    d = 1.0 * (1.5 * (x >= 0) + v > 0.5)
    data = pd.DataFrame({"x": x, "d": d, "y": d + np.sin(x) + e})
    fit = cp.discontinuity("y ~ x", data, treatment=treatment)
    expected = fit.tidy().iloc[0] * [100, 100, 1, 1, 100, 100]
    assert fit.combination("100 * effect").tidy().iloc[0].tolist() == pytest.approx(list(expected))


def test_an_exact_function_of_the_running_variable_is_balanced():
    senate = cp.load("senate")
    senate = senate.assign(share=50 + senate["margin"] / 2, won=senate["margin"] >= 0)
    table = cp.discontinuity("vote ~ margin", senate).balance("share + I(share**2) + won", senate)
    assert_allclose(table["pvalue"], [1, 1, 0], atol=1e-9)


def test_windows_do_not_collapse_onto_the_edge_of_a_hole():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0.2, 1, 2400) * rng.choice([-1, 1], 2400)
        fit = cp.discontinuity("y ~ x", pd.DataFrame({"x": x, "y": x + rng.normal(size=2400)}))
        assert abs(fit.params["effect"]) < 1
