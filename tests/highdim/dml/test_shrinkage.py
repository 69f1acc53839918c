"""Propensity scores are shrunk as far as the held-out rows ask."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import companion as cp
from companion.highdim.dml.shrinkage import balance_loss, shrunk_propensities
from tests.highdim.dml.helpers import dml


def test_the_loss_is_least_at_the_share_treated():
    D = 1.0 * (np.arange(10) < 3)
    best = optimize.minimize_scalar(lambda index: balance_loss(np.full(10, index), D, None))
    assert special.expit(best.x) == pytest.approx(0.3)


@pytest.mark.parametrize("exaggeration", [1, 2])
def test_overconfident_scores_are_brought_back_and_right_ones_are_not(exaggeration):
    rng = np.random.default_rng(0)
    index = rng.uniform(-2, 2, size=(20_000, 1))
    D = 1.0 * (rng.random(20_000) < special.expit(index[:, 0]))
    candidates = {"series": special.expit(exaggeration * index), "fallback": 0.5 + 0 * index}
    shrunk = shrunk_propensities(candidates, D, np.ones(20_000, dtype=bool), None)
    assert np.abs(shrunk["series"] - special.expit(index)).max() < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_a_trial_that_treats_whole_clusters(seed):
    rng = np.random.default_rng(seed)
    g = np.arange(60).repeat(20)
    data = pd.DataFrame(rng.normal(size=(60, 4))[g], columns=list("abef"))
    data = data.assign(g=g, d=1.0 * (rng.permutation(60) < 30)[g])
    data["y"] = (data.d + data.a) / 2 + 0.4 * rng.normal(size=60)[g] + rng.normal(size=1200)
    fit = dml(data, controls="a + b + e + f", cluster="g", model="ate")
    ols = cp.ols("y ~ d + a + b + e + f", data, cluster="g")
    assert abs(fit.params["d"] - ols.params["d"]) < ols.bse["d"]
    assert fit.bse["d"] < 1.3 * ols.bse["d"]


def test_one_heavy_weight_is_noted_and_a_larger_clip_narrows_the_interval():
    rng = np.random.default_rng(0)
    x = np.linspace(-3, 3, 300)
    d = 1.0 * (rng.random(300) < special.expit(1.2 * x))
    d[-1] = 0
    data = pd.DataFrame({"x": x, "d": d, "y": d + x + rng.normal(size=300)})
    options = {"controls": "x", "model": "att", "learner": "ols"}
    fit = dml(data, **options)
    assert any(note.startswith("One row had a chance of") for note in fit.notes)
    with pytest.warns(cp.InferenceWarning, match="were clipped"):
        clipped = dml(data, clip=0.1, **options)
    assert np.ptp(clipped.conf_int().to_numpy()) < np.ptp(fit.conf_int().to_numpy()) / 1.3
