"""A raw cubic in calendar years gives the same inference as one in years since the start."""

import numpy as np
import pandas as pd
import pytest

import companion as cp


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"cov": "robust"}], ids=str)
@pytest.mark.parametrize("estimator", [cp.ols, cp.tobit, cp.poisson, cp.two_part])
def test_errors_do_not_depend_on_the_origin_of_time(estimator, options):
    rng = np.random.default_rng(0)
    t = rng.integers(12, size=600)
    y = np.maximum(np.sin(t / 3) + rng.normal(size=600), 0)
    data = pd.DataFrame({"y": y, "t": t, "g": rng.integers(30, size=600)})
    formula = "y ~ t + I(t**2) + I(t**3)"
    small = estimator(formula, data, **options)
    large = estimator(formula, data.assign(t=t + 2005), **options)

    assert np.allclose(large.predict(se=True), small.predict(se=True), rtol=1e-4, atol=1e-5)
    assert np.allclose(large.average_prediction().tidy(), small.average_prediction().tidy(), 1e-4)
    assert np.allclose(large.marginal_effects().bse, small.marginal_effects().bse, 1e-2)
    trend = ["t", "I(t**2)", "I(t**3)"]
    assert large.wald_test(trend)[:3] == pytest.approx(small.wald_test(trend)[:3], rel=1e-3)
