"""Factors among the controls, absorbed effects, and columns that one cluster has to itself."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import companion as cp
from companion.highdim.dml.effects import Effects, confined
from tests.highdim.dml.helpers import (
    confounded,
    dml,
    miss,
    panel,
)

POLYNOMIAL = make_pipeline(PolynomialFeatures(2), LinearRegression())


@pytest.mark.parametrize("rows", [300, 30_000])  # the second is too large to write out dummies
def test_within_is_least_squares_on_every_dummy(rows):
    rng = np.random.default_rng(0)
    factors = (np.arange(rows) % 60, pd.factorize(rng.integers(40, size=rows))[0])
    columns = rng.normal(size=(rows, 2))
    B = np.hstack([columns, *(pd.get_dummies(codes) for codes in factors)])
    y = rng.normal(size=rows)
    effects = Effects(factors, columns)
    assert_allclose(effects.within(y), y - B @ np.linalg.lstsq(B, y)[0], atol=1e-8)
    assert effects.count == 2 + 60 + 40 - 1


def test_confined_columns():
    cluster = np.repeat([0, 1, 2], 2)
    X = np.array([[1, 2, 0, 0, 0, 0], [5, 5, 5, 5, 1, 5], [1, 0, 1, 0, 0, 0], [3, 3, 3, 3, 3, 3]]).T
    assert confined(X, cluster).tolist() == [True, True, False, False]
    assert confined(X, None).tolist() == [False, True, False, False]


@pytest.mark.parametrize("cov", ["jackknife", "robust"])
@pytest.mark.parametrize("cluster", [None, "unit", "year"])
def test_factors_alone_give_the_within_estimator(cov, cluster):
    data = panel(np.random.default_rng(0), 30, 31).sample(frac=0.8, random_state=0)
    fit = dml(data, controls=[], absorb=["unit", "year"], cov=cov, cluster=cluster)
    within = cp.ols("y ~ d", data, absorb=["unit", "year"], cov=cov, cluster=cluster)
    assert_allclose(fit.params, within.params)
    assert_allclose(fit.bse, within.bse, rtol=1e-7 if cov == "jackknife" else 0.01)
    assert "unit (30)" in fit.facts["Absorbed"]


@pytest.mark.parametrize("learner", ["stack", "ols", "ridge", "lasso", Ridge()], ids=str)
@pytest.mark.parametrize("cluster", [None, "unit"])
def test_unit_effects_with_any_learner(learner, cluster):
    data = panel(np.random.default_rng(1))
    fit = dml(data, controls="x + C(unit)", cluster=cluster, learner=learner)
    assert miss(fit, data, ["unit"]) < 0.5


@pytest.mark.parametrize(
    "learner", ["stack", POLYNOMIAL, "boosting"], ids=["stack", "own", "boost"]
)
def test_a_curve_beside_unit_effects_with_two_periods(learner):
    data = panel(np.random.default_rng(2), 500, 2, curve=np.square)
    fit = dml(data, controls="x + C(unit) + C(year)", cluster="unit", learner=learner, folds=3)
    assert miss(fit, data, ["unit", "year"]) < (2 if learner == "boosting" else 0.7)


def test_absorb_is_a_factor_whose_dummies_are_hidden():
    data = panel(np.random.default_rng(3))
    written = dml(data, controls=["x", "C(unit)"], cluster="unit")
    assert_allclose(dml(data, controls="x", absorb="unit", cluster="unit").tidy(), written.tidy())


def jobs(rng, n=1000, levels=200):
    share = 1 / np.arange(1, levels + 1)
    job = rng.choice(levels, n, p=share / share.sum())
    return pd.DataFrame({"job": job, "x": rng.normal(size=n)}), rng.normal(size=levels)[job]


@pytest.mark.parametrize("learner", ["stack", Ridge()], ids=str)
def test_rare_levels_and_levels_of_one_row(learner):
    rng = np.random.default_rng(4)
    X, effect = jobs(rng)
    data = confounded(rng, X, 2 * effect + X.x)
    assert (data.job.value_counts() == 1).any()
    assert miss(dml(data, controls="x + C(job)", learner=learner), data, ["job"]) < 0.5


@pytest.mark.parametrize("written", ["dummies", "trends"])
def test_columns_that_one_cluster_has_to_itself(written):
    rng = np.random.default_rng(5)
    data = panel(rng, 20, 30)
    if written == "dummies":
        own = pd.get_dummies(data.unit, prefix="in", drop_first=True)
        data, controls = data.join(own), " + ".join(["x", *own])
    else:
        trend = data.year * rng.normal(size=20)[data.unit]
        data = data.assign(d=data.d + trend, y=data.y + 2 * trend)
        controls = "x + C(unit) * year"
    fit = dml(data, controls=controls, cluster="unit")
    regression = cp.ols(f"y ~ d + {controls}", data, cov="classical")
    assert abs(fit.params["d"] - regression.params["d"]) < regression.bse["d"] / 2


def test_an_instrument_and_the_iv_type_score_beside_unit_effects():
    data = panel(np.random.default_rng(6)).eval("z = v + unit / 10")
    for options in ({"instrument": "z"}, {"score": "iv-type"}):
        fit = dml(data, controls="x + C(unit)", cluster="unit", **options)
        assert miss(fit, data, ["unit"]) < 0.5


def test_a_classifier_beside_unit_effects():
    rng = np.random.default_rng(7)
    data = panel(rng, 100, 20)
    effect = data.groupby("unit").x.transform("mean")
    data["d"] = 1.0 * (3 * effect + rng.logistic(size=2000) > 0)
    data["y"] = 2 * data.d + 3 * effect + data.x + data.e
    learner = {"outcome": "ols", "treatment": LogisticRegression()}
    fit = dml(data, controls="x + C(unit)", cluster="unit", learner=learner)
    within = cp.ols("y ~ d + x", data, absorb="unit")
    assert abs(fit.params["d"] - within.params["d"]) < fit.bse["d"] / 2


def test_the_labels_and_order_of_levels_do_not_matter():
    data = panel(np.random.default_rng(8), curve=np.abs)
    renamed = data.assign(unit="u" + (99 - data.unit).astype(str)).sample(frac=1, random_state=0)
    fits = [dml(each, controls="x + C(unit)", cluster="unit") for each in (data, renamed)]
    assert_allclose(fits[0].tidy(), fits[1].tidy(), rtol=1e-7)


def test_memory_does_not_grow_with_the_levels():
    rng = np.random.default_rng(9)
    data = panel(rng, 2000, 10)
    tracemalloc.start()
    fit = dml(data, controls="x + C(unit)", learner="ols")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 * 8 / 10  # a tenth of what the dummies would take
    assert miss(fit, data, ["unit"]) < 0.5


@pytest.mark.parametrize("model", ["ate", "att"])
@pytest.mark.parametrize("learner", ["stack", "ols"])
def test_an_average_effect_with_rare_levels(model, learner):
    rng = np.random.default_rng(10)
    data, effect = jobs(rng, 1500)
    data["d"] = 1.0 * (effect + data.x / 2 + rng.logistic(size=1500) > 0)
    data["y"] = data.d + 3 * effect + data.x + rng.normal(size=1500)
    arms = data.groupby("job").d.transform("nunique")
    with pytest.warns(cp.InferenceWarning, match=f"Set aside {np.sum(arms == 1)} rows"):
        fit = dml(data, controls="x + C(job)", model=model, learner=learner, folds=3)
    assert fit.nobs == np.sum(arms == 2)
    assert abs(fit.params["d"] - 1) < 2.5 * fit.bse["d"] < 0.5


def test_effects_that_differ_by_level_are_averaged_as_by_stratifying():
    rng = np.random.default_rng(11)
    level = rng.integers(150, size=6000)
    chance = rng.uniform(0.3, 0.7, 150)[level]
    d = 1.0 * (rng.random(6000) < chance)
    data = pd.DataFrame({"level": level, "d": d, "y": 10 * chance * d + rng.normal(size=6000)})
    means = data.groupby(["level", "d"]).y.mean().unstack()
    gaps = (means[1] - means[0])[level].to_numpy()
    for model, expected in {"ate": gaps.mean(), "att": gaps[d == 1].mean()}.items():
        fit = dml(data, controls="C(level)", model=model)
        assert fit.params["d"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", ["ate", "att"])
def test_a_blocked_experiment_may_be_clustered_by_block(model):
    rng = np.random.default_rng(12)
    block = np.arange(800) // 20
    d = 1.0 * (rng.permutation(20)[np.arange(800) % 20] < 5 + block % 10)
    y = (1 + rng.normal(size=40)[block]) * d + block / 10 + rng.normal(size=800)
    data = pd.DataFrame({"block": block, "d": d, "y": y})
    fit = dml(data, controls="C(block)", model=model, cluster="block")
    means = data.groupby(["block", "d"]).y.mean().unstack()
    gaps = pd.DataFrame({"gap": means[1] - means[0], "treated": data.groupby("block").d.sum()})
    by_block = cp.ols("gap ~ 1", gaps, weights="treated" if model == "att" else None)
    assert_allclose([*fit.params, *fit.bse], [*by_block.params, *by_block.bse], rtol=0.02)


def trending_panel(rng):
    """Controls that mostly follow a national trend, and one state whose own swing is large."""
    data = panel(rng, periods=20)
    u, v = rng.normal(size=(2, len(data))) / 4
    data["a"] = data.year + np.where(data.unit == 0, 20, 1) * u
    data["b"] = np.exp(data.year / 8) + v
    return data.eval("d = d + a").eval("y = y + 1.5 * a")


def test_with_clusters_and_linear_confounding_the_default_is_near_least_squares():
    data = trending_panel(np.random.default_rng(0))
    options = {"absorb": ["unit", "year"], "cluster": "unit"}
    fit = dml(data, controls="x + a + b", **options)
    ols = cp.ols("y ~ d + x + a + b", data, **options)
    assert abs(fit.params["d"] - ols.params["d"]) < ols.bse["d"] / 4
    assert fit.bse["d"] == pytest.approx(ols.bse["d"], rel=0.1)


def test_each_folds_slopes_are_applied_to_the_demeaned_controls():
    data = trending_panel(np.random.default_rng(1))
    folds = data.unit.to_numpy() % 5
    fit = dml(data, controls="x + b", absorb=["unit", "year"], learner="ols", folds=folds)
    dummies = pd.get_dummies(data[["unit", "year"]].astype(str), dtype=float).to_numpy()

    def within(values):
        return values - dummies @ np.linalg.lstsq(dummies, values)[0]

    X = within(data[["x", "b"]].to_numpy())
    fitted = np.empty(len(data))
    for k in range(5):
        slopes = cp.ols("d ~ x + b", data[folds != k], absorb=["unit", "year"]).params[["x", "b"]]
        fitted[folds == k] = X[folds == k] @ slopes
    assert_allclose(fit.residuals["treatment"], within(data.d.to_numpy() - fitted), atol=1e-6)


@pytest.mark.parametrize("model", ["partially-linear", "ate"])
@pytest.mark.parametrize("learner", ["stack", "ols"])
def test_two_labels_are_the_same_as_zeros_and_ones(model, learner, data):
    options = {"controls": "a + b + flag", "model": model, "learner": learner}
    labelled = data.assign(flag=data.flag.map({0: "male", 1: "female"}))
    assert_allclose(dml(labelled, "y ~ t", **options).tidy(), dml(data, "y ~ t", **options).tidy())


@pytest.mark.parametrize("folds", [None, 2, np.arange(400) % 2])
def test_two_clusters_are_refused_whatever_the_folds(folds, data):
    data = data.assign(g=np.arange(400) % 2)
    with pytest.raises(cp.IdentificationError, match=r"With 2 clusters.*double_selection"):
        dml(data, cluster="g", folds=folds)
    assert cp.double_selection("y ~ d", data, controls="a + b", cluster="g").bse.notna().all()


def test_a_treatment_that_a_factor_sets():
    data = panel(np.random.default_rng(13)).eval("t = 1.0 * (unit % 2)").eval("y = t + x + e")
    with pytest.raises(cp.IdentificationError, match=r"Remove that factor.* cluster by it"):
        dml(data, "y ~ t", model="ate", controls="x + C(unit)")
    advised = dml(data, "y ~ t", model="ate", controls="x", cluster="unit")
    assert abs(advised.params["t"] - 1) < 3 * advised.bse["t"]


def test_the_logarithm_of_a_very_skewed_control_is_found_within_units():
    """Firms' sizes span powers of ten, and what confounds is each firm's growth."""
    rng = np.random.default_rng(0)
    firm = np.arange(2000) // 8
    growth, v, e = rng.normal(size=(3, 2000))
    size = np.exp(1.5 * rng.normal(size=250)[firm] + growth / 4)
    data = pd.DataFrame({"firm": firm, "size": size, "d": growth + v, "y": 2 * growth + v + e})
    panel = {"absorb": "firm", "cluster": "firm"}
    fit = cp.dml("y ~ d", data, controls="size", repeats=1, **panel)
    oracle = cp.ols("y ~ d + np.log(size)", data, **panel)
    assert abs(fit.params["d"] - oracle.params["d"]) < oracle.bse["d"]


@pytest.mark.parametrize(
    "learner", ["ols", {"outcome": Ridge(), "treatment": LogisticRegression()}]
)
@pytest.mark.parametrize("controls", ["x + C(school)", "C(school)"])
@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
def test_a_row_does_not_lower_its_own_propensity_in_a_small_level(learner, controls):
    rng = np.random.default_rng(0)
    school = np.arange(1000) // 20
    d = 1 * (rng.random(1000) < rng.uniform(0.15, 0.85, 50)[school])
    x, e = rng.normal(size=(2, 1000))
    data = pd.DataFrame({"school": school, "x": x, "d": d, "y": d + x + e})
    fit = cp.dml("y ~ d", data, controls=controls, model="ate", learner=learner, repeats=1)
    m = fit.predictions["treatment"]
    used = data.loc[m.index]
    share = used.groupby("school")["d"].transform("mean")
    assert np.mean((m - share) ** 2) < 0.03**2  # the lottery was fair within each school


def test_exposure_to_yearly_shocks_is_learned_from_an_absorbed_year():
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(1500), 10)
    exposure = rng.normal(size=150)[unit]
    confounder = exposure * rng.normal(size=10)[year]
    v, e = rng.normal(size=(2, 1500))
    columns = {"unit": unit, "year": year, "b": exposure, "d": confounder + v}
    data = pd.DataFrame(columns).assign(y=2 * confounder + v + e)
    options = {"absorb": ["unit", "year"], "cluster": "unit", "repeats": 1}
    fit = cp.dml("y ~ d", data, controls="b + year", **options)
    assert fit.params.item() == pytest.approx(1, abs=3 * fit.bse.item())
