"""Propensity scores near zero and one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LinearRegression

import companion as cp
from tests.highdim.dml.helpers import (
    dml,
    normals,
)


def test_poor_overlap():
    x, e = np.random.default_rng(0).normal(size=(2, 2000))
    noise = np.random.default_rng(1).logistic(size=2000)
    data = pd.DataFrame({"x": x, "t": noise < 8 * x, "y": (noise < 8 * x) + x + e})
    with pytest.warns(
        cp.InferenceWarning,
        match=r"Poor overlap: [45]\d\.\d% .* .stack. were below 0.0097 or above 0.99",
    ):
        fit = dml(data, "y ~ t", controls=["x"], model="ate")
    assert fit.bse.isna().all() and fit.repeats["se"].isna().all()
    moderate = data[fit.predictions["treatment"].between(0.1, 0.9)]
    trimmed = dml(moderate, "y ~ t", controls=["x"], model="ate")
    assert abs(trimmed.params["t"] - 1) < 3 * trimmed.bse["t"] < 0.5
    linear = dml(data, "y ~ t", controls=["x"])
    assert abs(linear.params["t"] - 1) < 3 * linear.bse["t"] < 0.5
    for model in ("ate", "att"):
        with pytest.raises(cp.IdentificationError, match="No overlap"):
            dml(data.assign(t=x > 0), "y ~ t", controls=["x"], model=model, learner="tree")


@pytest.mark.parametrize("share", [0.005, 0.995])
def test_a_rare_arm_in_an_experiment(share):
    rng = np.random.default_rng(0)
    data = normals(rng, 30_000, 2).assign(d=1.0 * (rng.random(30_000) < share))
    data["y"] = data.d + data.x0 + data.x1
    fit = dml(data, controls=["x0"], model="ate", folds=3)
    regression = cp.ols("y ~ d + x0", data)
    assert abs(fit.params["d"] - regression.params["d"]) < fit.bse["d"] / 2
    assert_allclose(fit.bse["d"], regression.bse["d"], rtol=0.15)
    assert not fit.notes


def test_negative_scores_are_not_counted_as_near_one():
    rng = np.random.default_rng(0)
    data = normals(rng, 10_000, 2)
    data["d"] = 1.0 * (rng.random(10_000) < special.expit(1.5 * data.x0 - 5))
    data["y"] = data.d + data.x0 + data.x1
    fit = dml(data, controls=["x0"], model="att", learner=LinearRegression())
    assert (fit.predictions["treatment"] < 0).mean() > 0.1
    assert abs(fit.params["d"] - 1) < 3 * fit.bse["d"] < 0.3
    assert not fit.notes


def test_too_small_an_arm_can_be_fitted_as_partially_linear(data):
    data["t"] = 1.0 * (data.index < 5)
    with pytest.raises(cp.IdentificationError, match="Use model='partially-linear'"):
        dml(data, "y ~ t", model="ate")
    assert dml(data, "y ~ t").df["t"] < 6


def test_staggered_adoption_is_sent_to_the_partially_linear_model():
    unit, year = np.indices((30, 6)).reshape(2, -1)
    data = normals(np.random.default_rng(0), 180, 2).assign(unit=unit, year=year)
    data["d"] = 1.0 * (year > unit % 6)
    data["y"] = 5 * data["d"] + np.random.default_rng(1).normal(size=180)
    options = {"controls": "C(unit) + C(year)", "cluster": "unit"}
    with pytest.raises(cp.IdentificationError, match=r"together determine 'd'.*partially-linear"):
        dml(data, "y ~ d", model="att", **options)
    fit = dml(data, "y ~ d", model="partially-linear", **options)
    assert abs(fit.params["d"] - 5) < 3 * fit.bse["d"] < 2
