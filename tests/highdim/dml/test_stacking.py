"""Mixing candidates by their out-of-fold errors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import companion as cp
from companion.highdim.dml.stacking import no_worse_than_linear


@pytest.mark.parametrize(("noise", "share"), [(2, 0.8), (0.5, 0)])
def test_only_a_candidate_that_loses_to_the_line_is_mixed_with_it(noise, share):
    """With independent errors, the best mixture weighs each by the other's variance."""
    rng = np.random.default_rng(0)
    truth, first, second = rng.normal(size=(3, 20_000, 2))
    candidates = {"series": truth + noise * first, "fallback": truth + second}
    errors = {name: truth - fitted for name, fitted in candidates.items()}
    mixed = no_worse_than_linear(candidates, errors)
    assert_array_equal(list(mixed), ["series"])
    expected = (1 - share) * candidates["series"] + share * candidates["fallback"]
    assert_allclose(mixed["series"], expected, atol=1e-12)


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
def test_a_curve_that_fails_in_a_heavy_cluster_does_not_spoil_the_fit():
    rng = np.random.default_rng(0)
    g = np.arange(60).repeat(10)
    x, v, e = rng.normal(size=(3, 600))
    d = np.where(g == 0, -1, 1) * np.abs(x) + 0.3 * v
    data = pd.DataFrame({"g": g, "x": x, "d": d, "y": d + e, "w": np.where(g == 0, 300, 1)})
    options = {"controls": "x", "absorb": "g", "cluster": "g", "weights": "w", "repeats": 1}
    stack, series, line = (
        cp.dml("y ~ d", data, learner=learner, **options).errors.loc["treatment", "rmse"]
        for learner in ("stack", "series", "ols")
    )
    assert stack <= line < series
