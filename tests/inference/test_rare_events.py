"""Intervals and tests for an outcome that is usually zero."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp


def placebo(seed, rate=0.01, n=2000):
    rng = np.random.default_rng(seed)
    y = 1.0 * (rng.random(n) < rate)
    columns = {"x": rng.normal(size=n), "w": rng.uniform(1, 3, n), "g": np.arange(n) % 200}
    return pd.DataFrame({"y": y, "t": 1.0 * (np.arange(n) < 100), **columns})


def without_events():
    data = placebo(0)
    return data.assign(y=data["y"] * (1 - data["t"]))


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "g"}, {"absorb": "g"}])
def test_a_placebo_is_seldom_significant(options):
    """The usual test rejects whenever the treated have no event, which is a third of the time."""
    pvalues = [cp.ols("y ~ t + x", placebo(seed), **options).pvalues["t"] for seed in range(40)]
    assert np.sum(np.less(pvalues, 0.05)) <= 4


def test_a_group_without_events_gets_wilsons_limit():
    fit = cp.ols("y ~ 0 + C(t)", without_events())
    wilson = stats.binomtest(0, 100).proportion_ci(method="wilson").high
    assert fit.conf_int()["upper"].iloc[1] == pytest.approx(wilson, rel=0.07)


def test_every_route_to_the_interval_agrees():
    fit = cp.ols("y ~ t + x", without_events(), weights="w")
    ends = fit.conf_int().loc["t"]
    assert ends["upper"] - fit.params["t"] > 5 * fit.bse["t"]
    assert "'t' rests on few events" in " ".join(str(fit).split())
    assert fit.wald_test("t").pvalue == pytest.approx(fit.pvalues["t"])
    for end in ends:
        assert fit.wald_test(f"t = {end}").pvalue == pytest.approx(0.05)
    assert_allclose(fit.marginal_effects().conf_int().loc["t"], ends)
    assert_allclose(fit.combination("-2 * t").conf_int(), [-2 * ends[::-1]])
    assert_allclose(fit.combination("exp(t)").conf_int(), [np.exp(ends)])


def test_units_and_direction_do_not_matter():
    data = without_events()
    ends = cp.ols("y ~ t + x", data).conf_int().loc["t"]
    assert_allclose(cp.ols("I(7 - 100 * y) ~ t + x", data).conf_int().loc["t"], -100 * ends[::-1])


def test_a_joint_test_of_small_groups_keeps_its_size_in_any_coding():
    """The usual test rejects in over a fifth of these samples."""
    rejected = 0
    for seed in range(60):
        data = placebo(seed, rate=0.03, n=600).assign(level=np.arange(600) % 6)
        pvalue = cp.ols("y ~ C(level)", data).wald_test("level").pvalue
        rejected += pvalue < 0.05
    assert rejected <= 6
    assert cp.ols("y ~ C(level, contr.sum)", data).wald_test("level").pvalue == pytest.approx(
        pvalue
    )


def test_two_groups_without_events_may_differ_either_way():
    data = without_events().assign(level=np.minimum(np.arange(2000) // 50, 2))
    gap = cp.ols("y ~ C(level)", data).tidy().iloc[1]
    assert gap["pvalue"] > 0.99
    assert gap["lower"] < -0.03 < 0.03 < gap["upper"]


def test_copies_of_a_row_in_one_cluster_are_one_event():
    data = without_events().assign(person=np.arange(2000))
    copies = cp.ols("y ~ t + x", pd.concat([data] * 5), cluster="person")
    assert_allclose(copies.conf_int(), cp.ols("y ~ t + x", data).conf_int(), rtol=0.01)


def test_a_group_without_failures_is_lengthened_downwards():
    data = placebo(0, rate=0.1)
    fit = cp.ols("y ~ t", data.assign(y=np.maximum(data["y"], data["t"])))
    assert fit.params["t"] - fit.conf_int().loc["t", "lower"] > 0.035  # Wilson's is 0.037


def test_large_events_elsewhere_do_not_lengthen_an_interval():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(3000) < 300, "city": np.arange(3000) >= 2900})
    data["y"] = rng.poisson(np.where(data["city"], 1000, 0.4))
    fit = cp.ols("y ~ t + city", data)
    assert np.ptp(fit.conf_int().loc["t"]) == pytest.approx(2 * 1.97 * fit.bse["t"], rel=0.01)


@pytest.mark.parametrize("take_up", [0.9, 0.4])
def test_an_instrument_with_no_events_is_not_significant(take_up):
    data = without_events()
    data["d"] = data["t"] * (np.arange(2000) < 100 * take_up)
    fit = cp.iv("y ~ d", data, instruments="t")
    assert fit.pvalues["d"] == pytest.approx(cp.ols("y ~ t", data).pvalues["t"], rel=0.1)
    assert fit.wald_test(f"d = {fit.conf_int().loc['d', 'upper']}").pvalue == pytest.approx(0.05)


@pytest.mark.parametrize(("rate", "cov"), [(0.3, "jackknife"), (0.01, "robust")])
def test_common_events_and_the_sandwich_keep_the_usual_interval(rate, cov):
    fit = cp.ols("y ~ t + x", placebo(0, rate), cov=cov)
    margin = stats.t.ppf(0.975, fit.df) * fit.bse
    assert_allclose(fit.conf_int(), np.transpose([fit.params - margin, fit.params + margin]))
