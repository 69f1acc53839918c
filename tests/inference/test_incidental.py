"""Every likelihood that a dummy for each small group biases says so."""

import numpy as np
import pandas as pd
import pytest

import companion as cp

MODELS = {
    "tobit": lambda data: cp.tobit("censored ~ x + C(g)", data),
    "truncated": lambda data: cp.truncated("censored ~ x + C(g)", data),
    "two_part": lambda data: cp.two_part("censored ~ x + C(g)", data),
    "heckit": lambda data: cp.heckit("y ~ x + C(g)", "s ~ x + z + C(g)", data),
}


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("rows", [9, 80])
def test_only_small_groups_get_the_warning(model, rows):
    x, z, e, u = np.random.default_rng(0).normal(size=(4, 25 * rows))
    y = 0.7 + x / 2 + e
    data = pd.DataFrame({"x": x, "z": z, "y": y, "censored": y.clip(0), "s": z + u > 0})
    fit = MODELS[model](data.assign(g=np.arange(len(data)) % 25))
    assert any("incidental" in note for note in fit.notes) == (rows == 9)


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
@pytest.mark.parametrize("threshold", [0, 1.9])
def test_a_probit_counts_its_events(threshold):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 41))).add_prefix("x")
    fit = cp.probit(f"I(x0 > {threshold}) ~ .", data)
    assert any("incidental" in note for note in fit.notes) == (threshold > 0)
