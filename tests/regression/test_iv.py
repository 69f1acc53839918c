import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import companion as cp
from companion.inference.anderson_rubin import invert
from tests.reference import cases, reference_data

weak = pytest.mark.filterwarnings("ignore:The instruments are weak")


def draw(strength=1.0, n=400, seed=0):
    rng = np.random.default_rng(seed)
    z1, z2, z3, x, u, v, t = rng.normal(size=(7, n))
    d = strength * (z1 + 0.5 * z2) + x + u + v
    c = strength * (z2 - z3) + u + t
    columns = {"y": d - c + x + 2 * u, "y1": d + x + 2 * u, "d": d, "c": c, "x": x}
    labels = {"g": rng.integers(40, size=n), "year": rng.integers(5, size=n)}
    return pd.DataFrame(columns | labels).assign(z1=z1, z2=z2, z3=z3, w=rng.uniform(1, 3, n))


@weak
@pytest.mark.parametrize("case", cases("iv"))
def test_agrees_with_linearmodels(case):
    fit = cp.iv(case["formula"], reference_data(case).query("inlf == 1"), **case["options"])
    expected = case["results"]
    assert fit.params.to_dict() == pytest.approx(expected["coef"], rel=1e-8)
    assert fit.bse.to_dict() == pytest.approx(expected["se"], rel=1e-8)
    assert fit.rsquared == pytest.approx(expected["r2"])
    assert fit.first_stage["partial_r2"].to_dict() == pytest.approx(expected["partial_r2"])
    if "overid" in expected:
        assert fit.overidentification_test.statistic == pytest.approx(expected["overid"])


@weak
@pytest.mark.parametrize("instruments", [["z1"], ["z1", "z2", "z3"]])
@pytest.mark.parametrize(
    "options", [{}, {"cov": "classical"}, {"cluster": "g", "weights": "w"}, {"absorb": "year"}]
)
def test_strength_and_intervals_come_from_ordinary_regressions(instruments, options):
    data = draw(0.35)
    fit = cp.iv("y1 ~ d", data, instruments=instruments, controls="x", **options)

    def test(outcome):
        right = " + ".join(["x", *instruments])
        return cp.ols(f"v ~ {right}", data.assign(v=outcome), **options).wald_test(instruments)

    for end in fit.anderson_rubin(0.1).span:
        assert test(data["y1"] - end * data["d"]).pvalue == pytest.approx(0.1, rel=1e-5)
    for end in fit.conf_int(0.1).loc["d"]:
        assert fit.wald_test(f"d = {end:.12f}").pvalue == pytest.approx(0.1, rel=1e-5)
    for theta, found in [(0, fit.pvalues["d"]), (1, fit.wald_test("d = 1").pvalue)]:
        pvalues = [test(data["y1"] - theta * data["d"]).pvalue]
        if len(instruments) > 1:
            t = (fit.params["d"] - theta) / fit.bse["d"]
            pvalues.append(2 * stats.t.sf(abs(t), fit.df["d"]))
        assert found == pytest.approx(max(pvalues))
    assert fit.first_stage_f == pytest.approx(test(data["d"]).statistic, rel=0.15)  # Hotelling's
    if options == {"cov": "classical"}:
        assert fit.first_stage_f == pytest.approx(test(data["d"]).statistic)


def test_an_irrelevant_instrument_gives_an_unbounded_set():
    with pytest.warns(cp.InferenceWarning, match="weak"):
        fit = cp.iv("y1 ~ d", draw(), instruments="z3", controls="x")
    assert not fit.anderson_rubin().bounded
    assert fit.conf_int().loc["d"].tolist() == [-np.inf, np.inf]


def test_instruments_that_contradict_each_other_are_detected():
    data = draw(0.4, 1500).assign(y1=lambda d: d["y1"] + d["z3"])
    fit = cp.iv("y1 ~ d", data, instruments="z1 + z2 + z3", controls="x")
    assert fit.overidentification_test.pvalue < 1e-6


def test_strong_instruments_give_the_usual_interval_close_to_refitting():
    data = draw(2)
    fit = cp.iv("y ~ d + c", data, instruments="z1 + z2 + z3", controls="x", cluster="g")
    assert not fit.notes
    call = {"instruments": "z1 + z2 + z3", "controls": "x", "cov": "classical"}
    refits = pd.DataFrame(cp.iv("y ~ d + c", data[data.g != g], **call).params for g in range(40))
    assert_allclose(fit.bse, np.sqrt(((refits - fit.params) ** 2).sum()), rtol=0.03)
    assert_allclose(fit.conf_int().mean(axis=1), fit.params)


@weak
def test_one_of_two_effects_is_rejected_only_whatever_the_other_is():
    data = draw(0.4)
    fit = cp.iv("y ~ d + c", data, instruments="z1 + z2", controls="x", cov="robust")
    low, _ = fit.conf_int().loc["d"]

    def statistic(other):
        moved = data.assign(v=data["y"] - low * data["d"] - other * data["c"])
        return 2 * cp.ols("v ~ x + z1 + z2", moved, cov="robust").wald_test(["z1", "z2"]).statistic

    lowest = optimize.minimize_scalar(statistic, (-2, 0)).fun
    assert lowest == pytest.approx(stats.f.ppf(0.95, 1, 396), rel=1e-4)
    assert fit.anderson_rubin(name="d").span[0] == low


def test_two_regressors_that_the_instruments_move_alike_are_weak_together():
    data = draw(2).assign(c=lambda d: d["d"] + d["z3"])
    with pytest.warns(cp.InferenceWarning, match="weak"):
        fit = cp.iv("y ~ d + c", data, instruments="z1 + z2", controls="x")
    assert (fit.first_stage["f"] > 100).all()
    assert (fit.first_stage["conditional_f"] < 10).all()


@pytest.mark.parametrize("cluster", [None, "g"])
def test_absorbed_effects_are_dummies_among_the_controls(cluster):
    data = draw(2)
    options = {"instruments": "z1 + z2", "cluster": cluster, "weights": "w"}
    absorbed = cp.iv("y1 ~ d", data, controls="x", absorb="year", **options)
    dummies = cp.iv("y1 ~ d", data, controls="x + C(year)", **options)
    assert_allclose(absorbed.tidy(), dummies.tidy().loc[["d", "x"]], rtol=1e-4, atol=1e-12)
    assert_allclose(absorbed.predict(data), dummies.predict(data))
    assert_allclose(absorbed.resid, data["y1"] - absorbed.predict())
    alone = cp.iv("y1 ~ d", data, absorb="year", **options)
    assert alone.params["d"] == pytest.approx(
        cp.iv("y1 ~ d", data, controls="C(year)", **options).params["d"]
    )


def test_a_factor_as_instrument_and_redundant_instruments():
    data = draw(2).assign(arm=lambda d: pd.qcut(d["z1"], 3, labels=False), twice=lambda d: 2 * d.x)
    by_hand = data.assign(a=data["arm"] == 1, b=data["arm"] == 2)
    expected = cp.iv("y1 ~ d", by_hand, instruments="a + b", controls="x")
    found = cp.iv("y1 ~ d", data, instruments=["C(arm)", "twice"], controls="x")
    assert_allclose(found.tidy(), expected.tidy(), atol=1e-12)


def test_refusals_and_their_advice():
    data = draw(2)
    with pytest.raises(cp.IdentificationError, match="Add an instrument, or move"):
        cp.iv("y1 ~ d + x", data, instruments="z1")
    assert cp.iv("y1 ~ d", data, instruments="z1", controls="x").bse.notna().all()
    with pytest.raises(cp.InputError, match="'x' has two roles"):
        cp.iv("y1 ~ d", data, instruments="z1 + x", controls="x")
    with pytest.raises(cp.IdentificationError, match="Remove the controls that determine it"):
        cp.iv("y1 ~ d", data, instruments="z1", controls="I(2 * d)")
    with pytest.raises(cp.InputError, match="no endogenous"):
        cp.iv("y1 ~ 1", data, instruments="z1")


@weak
def test_regressors_whose_first_stage_errors_are_collinear():
    """Potential experience is age less schooling, and age is an instrument."""
    data = draw(0.3).assign(experience=lambda d: d["z2"] - d["d"])
    data["squared"] = (data["experience"] + 3) ** 2
    call = {"instruments": "z1 + z2 + I(z2**2)", "controls": "x", "cov": "classical"}
    fit = cp.iv("y1 ~ d + experience + squared", data, **call)
    Z = np.column_stack([np.ones(400), data[["x", "z1", "z2"]], data["z2"] ** 2])
    X = np.column_stack([np.ones(400), data[["d", "experience", "squared", "x"]]])
    assert_allclose(fit.params, np.linalg.solve(Z.T @ X, Z.T @ data["y1"]))
    table = fit.tidy()
    assert table.eval("lower < estimate < upper").all()


def judges(seed, cases=200, spread=0.3):
    """Effects differ by defendant, symmetrically, so that two-stage least squares estimates 0."""
    rng = np.random.default_rng(seed)
    judge = np.repeat(np.arange(30), cases)
    u = rng.random(len(judge))
    d = 1.0 * (u < np.linspace(0.5 - spread, 0.5 + spread, 30)[judge])
    y = (2 * d + 1) * (u - 0.5) + 0.2 * rng.normal(size=len(d))
    return pd.DataFrame({"judge": judge, "d": d, "y": y, "town": rng.integers(25, size=len(d))})


@pytest.mark.parametrize("cluster", [None, "judge"])
def test_instruments_that_disagree_are_no_evidence_of_an_effect(cluster):
    fit = cp.iv("y ~ d", judges(0), instruments="C(judge)", cluster=cluster)
    t_test = 2 * stats.t.sf(abs(fit.params["d"] / fit.bse["d"]), fit.df["d"])
    assert not fit.anderson_rubin().intervals
    assert fit.pvalues["d"] >= t_test > 0.05
    lower, upper = fit.conf_int().loc["d"]
    assert lower < fit.params["d"] < upper < lower + 5 * fit.bse["d"]


def test_a_precise_instrument_that_two_stages_ignore_does_not_make_them_strong():
    rng = np.random.default_rng(0)
    z, v, e = rng.normal(size=(3, 3000))
    group = np.arange(3000) % 3
    spread = np.where(group == 0, 0.05, 3)
    d = 0.03 * z * (group == 0) + spread * v
    data = pd.DataFrame({"z": z, "group": group, "d": d, "y": d + spread * (0.8 * v + 0.3 * e)})
    fit = cp.iv("y ~ d", data, instruments="z:C(group)", controls="C(group)")
    assert fit.first_stage_f > 60  # the bar for three instruments is 44
    assert fit.conf_int().loc["d", "lower"] < 1 < fit.conf_int().loc["d", "upper"]


def sites(seed, K=40, m=100):
    """A lottery in each site, with one first stage and effects whose mean is 1."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(K), m)
    z = np.tile([0, 1], K * m // 2)
    v, e = rng.normal(size=(2, K * m))
    d = 0.4 * z + v
    y = np.linspace(0, 2, K)[site] * d + 0.8 * v + 0.6 * e
    return pd.DataFrame({"site": site, "z": z, "d": d, "y": y})


@weak
def test_many_weak_instruments_with_different_effects_cover():
    """Anderson and Rubin's set is then empty, and the t interval covers about 70% of the time."""
    fits = [cp.iv("y ~ d", sites(s), instruments="z:C(site)", absorb="site") for s in range(40)]
    assert sum(fit.wald_test("d = 1").pvalue < 0.05 for fit in fits) <= 4
    for fit in fits[:5]:
        for end in fit.conf_int().loc["d"]:
            assert fit.wald_test(f"d = {end}").pvalue == pytest.approx(0.05)


@weak
def test_the_correction_for_many_instruments_is_a_k_class_estimate():
    data = sites(0, K=10)
    fit = cp.iv("y ~ d", data, instruments="z:C(site)", absorb="site", cov="classical")
    columns = data[["y", "d"]]
    cell_means = columns.groupby([data["site"], data["z"]]).transform("mean")
    explained = (cell_means - columns.groupby(data["site"]).transform("mean")).to_numpy()
    left = (columns - cell_means).to_numpy()
    S = explained.T @ explained - 9 * left.T @ left / (1000 - 20)
    assert fit._reduced_form.unbiased().theta == pytest.approx(S[1, 0] / S[1, 1])


@weak
@pytest.mark.parametrize("cov", ["jackknife", "robust"])
@pytest.mark.filterwarnings("ignore:Column 'town' has only")
def test_useless_instruments_are_weak_though_they_outnumber_the_clusters(cov):
    call = {"instruments": "C(judge)", "cluster": "town", "cov": cov}
    fits = [cp.iv("y ~ d", judges(seed, 50, spread=0), **call) for seed in range(10)]
    assert np.mean([fit.first_stage_f for fit in fits]) == pytest.approx(1, abs=0.3)
    assert fits[0].overidentification_test is None


def test_a_judge_with_one_case():
    data = judges(0).assign(judge=lambda d: d["judge"].where(d.index > 0, 99))
    assert cp.iv("y ~ d", data, instruments="C(judge)").tidy().notna().all(axis=None)


def test_full_compliance_is_least_squares():
    data = draw().assign(offered=lambda d: 1.0 * (d["z1"] > 0), took=lambda d: d["offered"])
    fit = cp.iv("y ~ took", data, instruments="offered")
    assert_allclose(fit.tidy(), cp.ols("y ~ took", data).tidy())


@weak
@pytest.mark.parametrize("options", [{"instruments": "z1"}, {"instruments": "z1 + z2"}])
@pytest.mark.parametrize("absorb", [None, "year"])
def test_effects_and_combinations_keep_the_weak_instrument_interval(options, absorb):
    fit = cp.iv("y1 ~ d", draw(0.3), controls="x", absorb=absorb, **options)
    assert_allclose(fit.marginal_effects().tidy(), fit.tidy().loc[["d", "x"]])
    low, high = fit.conf_int().loc["d"]
    combined = fit.combination("3 - 2 * d")
    assert_allclose(combined.conf_int(), [[3 - 2 * high, 3 - 2 * low]])
    assert combined.pvalues.item() == pytest.approx(fit.wald_test("2 * d = 3").pvalue)


@weak
@pytest.mark.parametrize(("size", "cov"), [(1, "robust"), (1, "jackknife"), (2, "jackknife")])
def test_a_tiny_level_does_not_make_a_useless_factor_strong(size, cov):
    level = np.append(np.zeros(size), 1 + np.arange(400 - size) % 5)
    frames = [draw(0, seed=seed).assign(level=level) for seed in range(20)]
    fits = [cp.iv("y1 ~ d", data, instruments="C(level)", cov=cov) for data in frames]
    assert max(fit.first_stage_f for fit in fits) < 10


@weak
def test_a_series_with_a_slope_for_each_cluster_counts_each_cluster_once():
    data = draw().assign(state=np.arange(400) % 20)
    unclustered = cp.iv("y1 ~ d", data, instruments="z1:C(state)")
    clustered = cp.iv("y1 ~ d", data, instruments="z1:C(state)", cluster="state")
    assert clustered.first_stage_f == pytest.approx(unclustered.first_stage_f / 20)


@weak
def test_an_instrumented_event_study_leaves_out_its_base_year():
    rng = np.random.default_rng(0)
    unit, year = np.indices((200, 3)).reshape(2, -1)
    z, v = rng.normal(size=(2, 200, 1)).repeat(3, axis=2).reshape(2, -1)
    data = pd.DataFrame({"unit": unit, "year": year, "z": z, "d": z + v})
    data["y"] = year * (z + v) + v + rng.normal(size=600)
    panel = {"absorb": ["unit", "year"], "cluster": "unit"}
    fit = cp.iv("y ~ d:C(year)", data, instruments="z:C(year)", **panel)
    by_hand = data.assign(**{f"{x}{t}": data[x] * (year == t) for x in "dz" for t in (1, 2)})
    expected = cp.iv("y ~ d1 + d2", by_hand, instruments="z1 + z2", **panel)
    assert_allclose(fit.tidy(), expected.tidy(), rtol=1e-5)


@pytest.mark.parametrize("instruments", ["z:C(site)", "C(judge)"])
def test_cells_within_clusters_are_as_strong_as_without_clustering(instruments):
    site, z = np.indices((12, 2)).reshape(2, -1).repeat(100, axis=1)
    u, v = np.random.default_rng(0).normal(size=(2, len(z)))
    data = pd.DataFrame({"site": site, "z": z, "judge": 2 * site + z, "d": 4 * z + u + v, "y": u})
    fit = cp.iv("y ~ d", data, instruments=instruments, absorb="site", cluster="site")
    unclustered = cp.iv("y ~ d", data, instruments=instruments, absorb="site")
    assert fit.first_stage_f == pytest.approx(unclustered.first_stage_f)
    assert np.ptp(fit.conf_int().loc["d"]) < 5 * fit.bse["d"]


def test_a_gap_that_the_search_missed_does_not_empty_the_set():
    found = invert(lambda theta: abs(theta) > 1e-3, edges=np.array([]), estimate=10.0)
    assert found.span == (-np.inf, np.inf)


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
def test_a_function_of_a_weak_effect_takes_its_anderson_rubin_interval():
    rng = np.random.default_rng(0)
    z, v, e = rng.normal(size=(3, 400))
    data = pd.DataFrame({"z": z, "d": z / 4 + v, "y": z / 4 + 2 * v + e})
    fit = cp.iv("y ~ d", data, instruments="z")
    low, high = fit.conf_int().loc["d"]
    assert 0 < low < 1 < high

    def interval(expression):
        return fit.combination(expression).conf_int().iloc[0].tolist()

    assert interval("1 / d") == pytest.approx([1 / high, 1 / low])
    assert interval("exp(d) - 1") == pytest.approx(np.expm1([low, high]))
    assert interval("exp(d)") == pytest.approx(np.exp([low, high]))
    assert interval("(d - 1)**2") == pytest.approx([0, max(1 - low, high - 1) ** 2], abs=1e-9)
    assert interval("1 / (d - 1)") == [-np.inf, np.inf]
    assert fit.combination("exp(d) - 1").pvalues.item() == pytest.approx(fit.pvalues["d"])
    assert fit.combination("log(d)").pvalues.item() == pytest.approx(fit.wald_test("d = 1").pvalue)


@pytest.mark.parametrize("options", [{}, {"cov": "robust"}, {"cov": "classical"}, {"cluster": "g"}])
@pytest.mark.parametrize("strength", [0.3, 3])
def test_a_model_with_no_constant_and_no_controls(options, strength):
    z, v, e = np.random.default_rng(0).normal(1, 1, size=(3, 300))
    d = strength * z + v
    data = pd.DataFrame({"z": z, "d": d, "y": d + e, "g": np.arange(300) % 50})
    fit = cp.iv("y ~ d - 1", data, instruments="z", **options)
    theta = z @ data["y"] / (z @ d)
    se = np.linalg.norm(z * (data["y"] - theta * d)) / (z @ d)
    assert fit.params.to_dict() == pytest.approx({"d": theta})
    assert fit.bse["d"] == pytest.approx(se, rel=0.25)
    assert theta in fit.anderson_rubin()
    absorbed = [cp.iv(f, data, instruments="z", absorb="g") for f in ("y ~ d - 1", "y ~ d")]
    assert absorbed[0].params["d"] == pytest.approx(absorbed[1].params["d"])


@pytest.mark.parametrize("weak", [0, 1])
def test_an_instrument_that_is_weak_in_one_group_is_seen_through_an_interaction(weak):
    z, v, e = np.random.default_rng(0).normal(size=(3, 2000))
    t = np.arange(2000) % 2
    d = z * (t != weak) + v
    data = pd.DataFrame({"z": z, "t": t, "d": d, "y": d + v + e})
    with pytest.warns(cp.InferenceWarning, match="instruments are weak"):
        fit = cp.iv("y ~ d + d:t", data, instruments="z + z:t", controls="t")
    assert fit.first_stage_f < 10


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
def test_high_leverage_does_not_pass_for_weak_instruments():
    """With one error variance, the jackknife's pooled F should be about the classical one."""
    rng = np.random.default_rng(0)
    Z = pd.DataFrame(rng.normal(size=(24, 8))).add_prefix("z")
    ratios = []
    for _ in range(30):
        v, e = rng.normal(size=(2, 24))
        data = Z.assign(d=Z.sum(axis=1) + v, y=e)
        default, classical = (
            cp.iv("y ~ d", data, instruments=list(Z), cov=cov).first_stage_f
            for cov in ("jackknife", "classical")
        )
        ratios.append(classical / default)
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_instruments_with_different_effects_get_the_error_of_a_full_jackknife():
    """Leaving a cluster out of both stages also moves the weight that each site gets."""
    rng = np.random.default_rng(0)
    site, z = rng.integers([4, 2], size=(4000, 2)).T
    v, e = rng.normal(size=(2, 4000))
    d = 1.0 * (z + v > 0.5)
    g = np.arange(4000) % 100
    data = pd.DataFrame({"site": site, "z": z, "d": d, "y": 3 * d * (site == 0) + v + e, "g": g})
    options = {"instruments": "z:C(site)", "controls": "C(site)"}
    refits = [cp.iv("y ~ d", data[g != j], cov="classical", **options) for j in range(100)]
    fit = cp.iv("y ~ d", data, cluster="g", **options)
    moves = np.array([refit.params["d"] for refit in refits]) - fit.params["d"]
    assert fit.bse["d"] == pytest.approx(np.sqrt(moves @ moves), rel=0.02)


@pytest.mark.filterwarnings("ignore:The instrument")
def test_the_reciprocal_of_two_rays_is_the_reverse_regressions_interval():
    z, v, e = np.random.default_rng(0).normal(size=(3, 400))
    d = v - z * (z @ v) / (z @ z) + z / 20  # a first stage whose t ratio is about one
    data = pd.DataFrame({"z": z, "d": d, "y": z / 2 + e})
    fit = cp.iv("y ~ d", data, instruments="z")
    assert len(fit.anderson_rubin().intervals) == 2
    reverse = cp.iv("d ~ y", data, instruments="z").anderson_rubin().span
    assert fit.combination("1 / d").conf_int().iloc[0].tolist() == pytest.approx(reverse)
