"""The two-part model where its probit predicts some rows perfectly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import companion as cp


@pytest.fixture
def states():
    """State a is never at zero, b is always at zero, and c and d are sometimes."""
    rng = np.random.default_rng(0)
    state = np.repeat(list("abcd"), 40)
    x = rng.normal(size=160)
    is_positive = (state == "a") | ((state != "b") & (x + rng.normal(size=160) > 0))
    y = is_positive * np.exp(0.3 * x + (state == "a") + rng.normal(size=160) / 4)
    return pd.DataFrame({"y": y, "x": x, "state": state, "w": rng.uniform(1, 3, 160)})


def fitted(formula, data, **options):
    with pytest.warns(cp.InferenceWarning, match="Separation"):
        return cp.two_part(formula, data, **options)


def test_a_saturated_model_gives_every_states_mean(states):
    fit = fitted("y ~ state", states, weights="w", cov="robust")
    plain = cp.ols("y ~ state", states, weights="w", cov="robust")
    assert_allclose(fit.predict(), plain.predict(), atol=1e-7)
    assert_allclose(fit.predict(states), plain.predict(), atol=1e-7)
    mean = np.average(states["y"], weights=states["w"])
    assert fit.average_prediction().params.iloc[0] == pytest.approx(mean)
    effects = fit.marginal_effects()
    assert_allclose(effects.params, plain.params.iloc[1:], rtol=1e-6)

    # A state's share of positives has an exact binomial margin, even where it is 0 or 1.
    w = states.groupby("state")["w"]
    size = w.sum() ** 2 / w.agg(lambda w: w @ w)
    se = (1 - stats.beta.ppf(0.025, size, 1)) / stats.norm.ppf(0.975)
    positive = states.query("y > 0")
    in_a = se[0] * plain.params["Intercept"]
    in_b = se[1] * np.average(positive["y"], weights=positive["w"])
    variances = plain.bse.iloc[1:] ** 2 + in_a**2 + np.array([in_b**2, 0, 0])
    assert_allclose(effects.bse, np.sqrt(variances), rtol=0.02)  # small-sample factors differ


@pytest.mark.parametrize("base", [0, 3])
def test_three_zeros_do_not_prove_an_effect(mroz, base):
    fit = fitted(f"hours ~ educ + C(kidslt6, contr.treatment({base}))", mroz)
    means = fit.average_prediction(at={"kidslt6": [0, 3]})
    assert means.wald_test(f"`{means.names[0]}` = `{means.names[1]}`").pvalue > 0.05


def test_an_effect_is_averaged_over_all_rows(states):
    fit = fitted("y ~ x + state", states)
    moved = fit.predict(states.assign(x=states["x"] + 1e-6)) - fit.predict(states)
    assert moved.notna().all()
    assert fit.marginal_effects().params["x"] == pytest.approx(moved.mean() / 1e-6, rel=1e-4)
    with pytest.warns(cp.InferenceWarning, match=r"No estimate is given for 'state\[T.b\]'"):
        positive = fit.marginal_effects(kind="positive")
    assert "Averages use 120 rows" in " ".join(positive.notes)


def test_a_row_pulled_to_both_certainties_has_no_prediction(states):
    data = states.assign(always=states["state"] == "a", never=states["state"] == "b")
    with pytest.warns(cp.InferenceWarning, match="Separation"):
        fit = cp.two_part("y ~ x", data, "x + always + never")
    assert fit.predict(data.assign(always=True, never=True)).isna().all()
    assert (fit.predict(data.assign(always=False, never=True)) == 0).all()


@pytest.mark.parametrize("estimator", [cp.probit, cp.poisson])
def test_losing_the_base_level_leaves_the_others_to_compare(states, estimator):
    data = states.query("state != 'a'").assign(y=lambda rows: 1.0 * (rows["y"] > 0))
    with pytest.warns(cp.InferenceWarning, match="Separation"):
        fit = estimator("y ~ state", data)
    shares = data.groupby("state")["y"].transform("mean")
    assert_allclose(fit.predict(), shares, rtol=1e-6)
