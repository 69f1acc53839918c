"""The intervals of a truncated regression."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import companion as cp
from companion.censoring.fieller import Fieller


@pytest.mark.parametrize("correlation", [-0.9, 0, 0.5])
@pytest.mark.parametrize("se_of_log_sigma", [0.05, 0.3, 0.6])
def test_the_interval_is_the_stretch_of_accepted_values(correlation, se_of_log_sigma):
    se = np.array([0.5, se_of_log_sigma])
    test = Fieller(2.0, np.outer(se, se) * [[1, correlation], [correlation, 1]], np.inf)
    steps = np.geomspace(1e-3, 1e4, 5000)
    for end, side in (("lower", -1), ("upper", 1)):
        rejected = [b for b in 2 + side * steps if abs(test.t_ratio(b)) > stats.norm.ppf(0.975)]
        expected = rejected[0] if rejected else side * np.inf
        assert test.row(0.05)[end] - 2 == pytest.approx(expected - 2, rel=0.005)


def test_the_intercept_is_covered_when_most_rows_are_cut_off():
    """The symmetric interval covers about 87% of the time here."""
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        x, e = rng.normal(size=(2, 1200))
        fit = cp.truncated("y ~ x", pd.DataFrame({"x": x, "y": -1 + x / 2 + e}))
        lower, upper = fit.conf_int().loc["Intercept"]
        covered.append(lower <= -1 <= upper)
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_every_route_to_a_coefficient_gives_its_interval(options):
    x, e = np.random.default_rng(0).normal(size=(2, 3000))
    data = pd.DataFrame({"x": x, "y": x / 2 - 1 + e, "g": np.arange(3000) % 60})
    fit = cp.truncated("y ~ x", data, **options)
    intercept, slope = fit.conf_int().to_numpy()
    at_zero = fit.predict(pd.DataFrame({"x": [0, np.nan]}), kind="latent", se=True)
    average = fit.average_prediction(kind="latent", at={"x": 0})
    np.testing.assert_allclose(at_zero[["lower", "upper"]], [intercept, [np.nan] * 2], rtol=1e-3)
    np.testing.assert_allclose(average.conf_int(), [intercept])
    np.testing.assert_allclose(fit.marginal_effects(kind="latent").conf_int(), [slope])
    np.testing.assert_allclose(fit.combination("2 * x + 1").conf_int(), [2 * slope + 1])
    falling = fit.combination("exp(-x) - 1")
    np.testing.assert_allclose(falling.conf_int(), [np.exp(-slope[::-1]) - 1])
    assert falling.pvalues.item() == pytest.approx(fit.pvalues["x"])

    product = fit.combination("Intercept * x")
    assert product.conf_int().to_numpy().mean() == pytest.approx(product.params.item())


def test_wald_test_rejects_at_the_ends_of_the_interval():
    x, e = np.random.default_rng(0).normal(size=(2, 1200))
    fit = cp.truncated("y ~ x", pd.DataFrame({"x": x, "y": x / 2 - 1 + e}))
    for end in fit.conf_int().loc["Intercept"]:
        assert fit.wald_test(f"Intercept = {end}").pvalue == pytest.approx(0.05)
    assert fit.wald_test("x").pvalue == pytest.approx(fit.pvalues["x"])
    two_errors_up = fit.sigma + 2 * fit.joint.bse["sigma"]
    assert fit.wald_test(f"sigma = {two_errors_up}").statistic == pytest.approx(4)


def test_the_interval_for_sigma_is_symmetric_in_its_inverse_square():
    x, e = np.random.default_rng(1).normal(size=(2, 3000))
    fit = cp.truncated("y ~ x", pd.DataFrame({"x": x, "y": -1 + x / 2 + e}))
    tau = fit.combination("1 / sigma**2").conf_int().to_numpy()[0]
    np.testing.assert_allclose(fit.equations[""].conf_int().loc["sigma"], tau[::-1] ** -0.5)
    np.testing.assert_allclose(
        fit.joint.conf_int(), [*fit.conf_int().to_numpy(), tau[::-1] ** -0.5]
    )
