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
