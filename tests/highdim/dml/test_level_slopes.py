"""Effects when a control confounds with its own slope in each level of a factor."""

import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion.highdim.dml import level_slopes

pytestmark = pytest.mark.filterwarnings("ignore::companion.InferenceWarning")


def draw(control, n=1500):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": rng.integers(30, size=n), "w": rng.uniform(1, 3, n)})
    data["married"] = rng.choice([-1.0, 1.0], n)
    data["age"] = np.append(4.2, rng.normal(size=n - 1))  # one row is past the cap on curves
    data["c"] = rng.normal(size=30)[data["site"]] * data[control]
    data["d"] = 1.0 * (rng.logistic(size=n) < data["c"] / 2)
    return data.assign(y=data["d"] + 2 * data["c"] + rng.normal(size=n))


@pytest.mark.parametrize("options", [{"model": "ate"}, {"model": "att", "weights": "w"}])
@pytest.mark.parametrize("control", ["married", "age"])
def test_the_default_does_as_well_as_knowing_the_confounder(control, options):
    data = draw(control)
    known = cp.ols("y ~ d + c", data, weights=options.get("weights"))
    fit = cp.dml("y ~ d", data, controls="C(site) + married + age", repeats=1, **options)
    assert abs(fit.params["d"] - known.params["d"]) < known.bse["d"]
    assert fit.bse["d"] < 1.3 * known.bse["d"]


@pytest.mark.parametrize("model", ["partially-linear", "ate"])
def test_clusters_that_are_held_out_keep_their_own_slopes(model):
    data = draw("age")
    known = cp.ols("y ~ d + c", data)
    options = {"controls": "C(site) + married + age", "model": model, "repeats": 1}
    fit = cp.dml("y ~ d", data, cluster="site", **options)
    assert abs(fit.params["d"] - known.params["d"]) < known.bse["d"]
    assert fit.bse["d"] < 1.5 * known.bse["d"]


def rare_levels(confounding, n=1800):
    rng = np.random.default_rng(1)
    site = np.arange(n) % 150
    x, v, e = rng.normal(size=(3, n))
    c = rng.normal(size=150)[site] * x
    d = confounding * c + v
    return pd.DataFrame({"site": site, "x": x, "d": d, "y": d + c + e})


def test_levels_too_rare_for_dummies_get_their_slopes():
    data = rare_levels(0.5)
    known = cp.ols("y ~ d + x * C(site)", data)
    fit = cp.dml("y ~ d", data, controls="C(site) + x", learner="series", repeats=1)
    assert abs(fit.params["d"] - known.params["d"]) < known.bse["d"] / 4


@pytest.mark.parametrize("cluster", [None, "site"])
def test_slopes_that_make_most_of_the_treatment_are_found_in_short_levels(cluster):
    data = rare_levels(2.5, n=750)
    known = cp.ols("y ~ d + x:C(site)", data, absorb="site")
    fit = cp.dml("y ~ d", data, controls="C(site) + x", cluster=cluster, repeats=1)
    assert abs(fit.params["d"] - known.params["d"]) < known.bse["d"]
    assert "'x' has its own slope in each of 150 levels." in fit.notes


@pytest.mark.parametrize("small", [59, 149])
def test_one_large_level_does_not_hide_the_small_ones_slopes(small):
    rng = np.random.default_rng(0)
    site = np.append(np.zeros(600, int), 1 + np.arange(600) % small)
    x, v, e = rng.normal(size=(3, 1200))
    c = rng.normal(size=1 + small)[site] * x
    data = pd.DataFrame({"site": site, "x": x, "d": c + v, "y": c + v + c + e})
    known = cp.ols("y ~ d + x:C(site)", data, absorb="site")
    fit = cp.dml("y ~ d", data, controls="C(site) + x", repeats=1)
    assert abs(fit.params["d"] - known.params["d"]) < known.bse["d"]


def test_a_growing_effect_in_a_panel_is_not_taken_for_trends():
    state, year = np.divmod(np.arange(1000), 20)
    d = 1.0 * (state < 25) * (year >= 10)
    x, e = np.random.default_rng(0).normal(size=(2, 1000))
    y = d * (year - 9) / 5 + x + e
    data = pd.DataFrame({"state": state, "year": year, "x": x, "d": d, "y": y})
    known = cp.ols("y ~ d + x", data, absorb=["state", "year"], cluster="state")
    with pytest.warns(cp.InferenceWarning, match="'year' for each of 50 units"):
        fit = cp.dml("y ~ d", data, controls="x + year + C(state)", cluster="state", repeats=1)
    assert fit.params["d"] > known.params["d"] - 2 * known.bse["d"]


def test_an_average_effect_pays_for_the_slopes_as_least_squares_does():
    rng = np.random.default_rng(0)
    site = np.arange(900) % 60
    female = rng.integers(2, size=900)
    c = rng.uniform(-1, 1, 60)[site] * (2 * female - 1)
    d = 1.0 * (rng.random(900) < 0.5 + 0.4 * c)
    data = pd.DataFrame({"site": site, "female": female, "d": d})
    data["y"] = d + 2 * c + rng.normal(size=900)
    known = cp.ols("y ~ d + female:C(site)", data, absorb="site", cluster="site")
    fit = cp.dml("y ~ d", data, controls="female + C(site)", cluster="site", model="ate", repeats=1)
    assert fit.bse["d"] == pytest.approx(known.bse["d"], rel=0.1)


def test_only_slopes_that_confound_are_worth_a_warning_when_too_many(monkeypatch):
    monkeypatch.setattr(level_slopes, "MOST_CELLS", 1000)
    options = {"controls": "C(site) + x", "learner": "series", "repeats": 1}
    with pytest.warns(cp.InferenceWarning, match="'x' differs between 150 levels"):
        cp.dml("y ~ d", rare_levels(0.5), **options)
    assert not cp.dml("y ~ d", rare_levels(0), **options).notes


def test_units_and_row_order_change_nothing():
    data = draw("age")
    other = data.eval("age = 40 + 12 * age").eval("y = y / 1000").iloc[::-1]
    options = {"controls": "C(site) + married + age", "model": "ate", "repeats": 1}
    fit = cp.dml("y ~ d", data, **options)
    assert 1000 * cp.dml("y ~ d", other, **options).params["d"] == pytest.approx(fit.params["d"])


def test_one_far_out_row_does_not_set_the_learners_common_slope():
    data = draw("age")
    fit = cp.dml("y ~ d", data, controls="C(site) + married + age", model="ate", repeats=1)
    assert fit.errors["rmse"].max() < 1.15
