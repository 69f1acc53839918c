import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import companion as cp
from companion.censoring.limits import pile, without_rounding

CENSORED = [cp.tobit, partial(cp.clad, bootstrap=0)]
FORMULA = "hours ~ educ + exper + kidslt6"


@pytest.fixture
def mroz():
    return cp.load("mroz")


@pytest.mark.parametrize("estimator", CENSORED)
def test_all_censored(mroz, estimator):
    with pytest.raises(cp.IdentificationError, match="no uncensored observations"):
        estimator(FORMULA, mroz.query("hours == 0"))


@pytest.mark.parametrize("estimator", CENSORED)
@pytest.mark.parametrize("shift", [0, 100])
def test_missing_value_codes_beyond_the_limit_are_refused(mroz, estimator, shift):
    mroz["hours"] += shift
    mroz.loc[:6, "hours"] = -9
    with pytest.raises(cp.InputError, match="7 values of 'hours' lie beyond left"):
        estimator(FORMULA, mroz, left=shift)


@pytest.mark.parametrize("estimator", CENSORED)
def test_the_default_left_limit_never_swallows_negative_outcomes(mroz, estimator):
    with pytest.raises(cp.InputError, match="left=None"):
        estimator("lwage ~ educ", mroz, right=4)


@pytest.mark.parametrize("estimator", CENSORED)
def test_a_new_limit_censors_with_a_warning(mroz, estimator):
    with pytest.warns(cp.InferenceWarning, match="beyond right=2345"):
        fit = estimator(FORMULA, mroz, right=2345)
    clipped = estimator(FORMULA, mroz.assign(hours=mroz["hours"].clip(0, 2345)), right=2345)
    assert_allclose(fit.params, clipped.params)


@pytest.mark.parametrize("estimator", [*CENSORED, cp.truncated])
def test_a_mirrored_outcome_swaps_the_limits(mroz, estimator):
    mirrored = estimator(FORMULA, mroz.assign(hours=-mroz["hours"]), left=None, right=0)
    fit = estimator(FORMULA, mroz)
    assert_allclose(mirrored.params, -fit.params, rtol=1e-7)
    assert_allclose(mirrored.bse, fit.bse, rtol=1e-6)
    assert_allclose(mirrored.predict(), -fit.predict(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("estimator", [*CENSORED, cp.truncated])
def test_a_limit_column_moves_with_the_outcome(mroz, estimator):
    moved = mroz.assign(floor=10 * mroz["educ"], hours=mroz["hours"] + 10 * mroz["educ"])
    fit, plain = estimator(FORMULA, moved, left="floor"), estimator(FORMULA, mroz)
    assert_allclose(fit.params - [0, 10, 0, 0], plain.params, rtol=1e-6)
    assert_allclose(fit.predict(moved) - moved["floor"], plain.predict(mroz), atol=1e-4)


@pytest.mark.parametrize("top", [9.99, 9.97])  # single precision rounds one down, one up
def test_a_single_precision_top_code_is_still_censored(top):
    wages = cp.load("wage1").eval(f"wage = wage.clip(0, {top})")
    fit = cp.tobit("wage ~ educ", wages.astype("float32"), left=None, right=top)
    assert_allclose(fit.params, cp.tobit("wage ~ educ", wages, left=None, right=top).params, 1e-6)


@pytest.mark.parametrize("limits", [{"right": 0}, {"left": np.nan}, {"left": [0]}, {"left": "no"}])
def test_bad_limits(mroz, limits):
    with pytest.raises(cp.InputError):
        cp.tobit(FORMULA, mroz, **limits)


@pytest.mark.parametrize("estimator", CENSORED)
def test_a_yes_or_no_outcome_is_refused(mroz, estimator):
    with pytest.raises(cp.IdentificationError, match="use probit"):
        estimator("inlf ~ educ", mroz)


@pytest.mark.parametrize("estimator", CENSORED)
@pytest.mark.parametrize(
    ("outcome", "limits", "advice"),
    [
        ("I(hours + 100)", {}, "Pass left=100.0"),
        ("np.log(hours + 100)", {"left": 4.6}, "Pass left=4.605"),
        ("I(5000 - hours)", {}, "Pass right=5000.0"),
        ("np.minimum(hours, 2000)", {"right": 2001}, "Pass right=2000.0"),
    ],
)
def test_a_limit_that_misses_the_pile_is_refused(mroz, estimator, outcome, limits, advice):
    with pytest.raises(cp.InputError, match=advice):
        estimator(f"{outcome} ~ educ", mroz, **limits)


@pytest.mark.parametrize("kind", ["censored", "probability"])
def test_intervals_stay_within_what_is_possible(mroz, kind):
    far = mroz.head(1).assign(kidslt6=5)
    found = cp.tobit(FORMULA, mroz).predict(far, kind=kind, se=True).iloc[0]
    assert found["prediction"] - 1.96 * found["se"] < 0 < found["lower"] < found["prediction"]


@pytest.mark.parametrize("estimator", [cp.tobit, cp.truncated])
def test_a_forgotten_top_code_is_refused(mroz, estimator):
    mroz["hours"] = mroz["hours"].clip(0, 1800)
    with pytest.raises(cp.InputError, match="Pass right=1800"):
        estimator(FORMULA, mroz)
    assert estimator(FORMULA, mroz, right=np.inf).bse.notna().all()


def latent(n, seed=0):
    x, e = np.random.default_rng(seed).normal(size=(2, n))
    return pd.DataFrame({"x": x, "y": x + e})


@pytest.mark.parametrize("level", [0, 5])  # at 0 the logs of the top codes are near zero
@pytest.mark.parametrize("sign", [1, -1])
def test_a_limit_is_recognised_through_single_precision_and_a_log(level, sign):
    data = latent(2000)
    top = np.exp(level) * np.linspace(0.8, 1.3, 20)[np.arange(2000) % 20]
    wage = np.minimum(np.exp(level + data["y"]), top)
    stored = wage.astype(np.float32).astype(float)
    data["top"] = sign * np.log(top)
    limits = {"left": None, "right": "top"} if sign > 0 else {"left": "top"}
    rounded = cp.tobit("y ~ x", data.assign(y=sign * np.log(stored)), **limits)
    exact = cp.tobit("y ~ x", data.assign(y=sign * np.log(wage)), **limits)
    assert_allclose(rounded.params, exact.params, atol=1e-6)


@pytest.mark.parametrize("error", [0.1 + 0.2 - 0.3, 0.3 - 0.2 - 0.1])
def test_a_zero_that_arithmetic_missed_is_still_censored(error):
    data = latent(300).eval("y = y.clip(0)")
    fit = cp.tobit("y ~ x", data.assign(y=data["y"] + error))
    assert_allclose(fit.params, cp.tobit("y ~ x", data).params)


def test_real_values_near_a_limit_are_left_alone():
    y = latent(2000)["y"].clip(0).to_numpy()
    cases = [
        (1e9 + y, 1e9),  # a limit so far from zero that single precision could not hold the data
        (np.append(y, 1e15), 0.0),
        (np.append(y, 1e-8), 0.0),
        (np.exp(4 * latent(2000)["y"].to_numpy()), 0.0),
    ]
    for values, limit in cases:
        assert_array_equal(without_rounding(values, np.float64(limit), outward=-1), values)


def test_one_value_between_two_limits_identifies_the_scale():
    data = latent(300)
    data["y"] = 50.0 * np.digitize(data["y"], [-0.6, 0.6])

    def loss(theta):
        model = stats.norm(theta[0] + theta[1] * data["x"], np.exp(theta[2]))
        ends = np.where(data["y"] == 0, model.logcdf(0), model.logsf(100))
        return -np.where(data["y"] == 50, model.logpdf(50), ends).sum()

    best = optimize.minimize(loss, [50, 50, 4], method="Nelder-Mead", tol=1e-4).x
    assert_allclose(cp.tobit("y ~ x", data, left=0, right=100).params, best[:2], rtol=1e-4)


@pytest.mark.parametrize("step", [0.5, 1, 1.5])
@pytest.mark.parametrize("shift", [0, 1, 2])
def test_rounding_is_not_a_pile(step, shift):
    y = step * np.ceil((latent(5000)["y"].to_numpy() - shift) / step)
    assert pile(y[y > 0]) == pile(-y[y > 0]) == 0


def test_a_rounded_truncated_outcome_is_fitted():
    data = latent(1000).eval("y = 5 * ceil(0.8 * y - 1)")
    fit = cp.truncated("y ~ x", data, left=0)
    assert fit.nobs == (data["y"] > 0).sum()
    assert fit.params["x"] > 0


def test_the_advice_on_a_pile_works(mroz):
    logged = mroz.assign(hours=np.log(mroz["hours"] + 100))
    with pytest.raises(cp.InputError) as refusal:
        cp.tobit(FORMULA, logged, left=4.6)
    advised = float(re.search(r"Pass left=(.*?),", str(refusal.value))[1])
    moved = cp.tobit(FORMULA, logged.assign(hours=logged["hours"] - np.log(100)))
    assert_allclose(cp.tobit(FORMULA, logged, left=advised).params[1:], moved.params[1:])
    with pytest.warns(cp.InferenceWarning, match="Nothing is censored"):
        unlimited = cp.tobit(FORMULA, logged, left=-np.inf)
    assert_allclose(unlimited.params, cp.ols(FORMULA, logged).params)


def test_the_advice_on_values_beyond_a_limit_works(mroz):
    coded = mroz.assign(hours=mroz["hours"].mask(mroz.index < 7, -9))
    assert cp.tobit(FORMULA, coded.replace({"hours": {-9: np.nan}})).nobs == 746
    assert cp.tobit(FORMULA, coded.assign(hours=coded["hours"].clip(0))).nobs == 753
    assert_allclose(cp.tobit(FORMULA, coded, left=None).params, cp.ols(FORMULA, coded).params)


def test_the_advice_on_two_values_works(mroz):
    data = mroz.assign(hours=40 * mroz["inlf"])
    with pytest.raises(cp.IdentificationError, match="use probit on whether it is 40"):
        cp.tobit("hours ~ educ", data)
    fit = cp.probit("I(hours == 40) ~ educ", data)
    assert_allclose(fit.params, cp.probit("inlf ~ educ", data).params)


def test_a_forgotten_truncation_limit_is_noticed():
    x, e = np.random.default_rng(0).normal(size=(2, 20_000))
    data = pd.DataFrame({"x": x, "y": 1.5 + x + e}).query("1 < y < 4")
    with pytest.warns(cp.InferenceWarning, match=r"stops at 1.00.*left=0"):
        cp.truncated("y ~ x", data, right=4)
    with pytest.warns(cp.InferenceWarning, match="right=5"):
        cp.truncated("y ~ x", data, left=1, right=5)
    assert not cp.truncated("y ~ x", data, left=1, right=4).notes
    assert not cp.truncated("y ~ x", pd.DataFrame({"x": x, "y": 20 + x + e})).notes


@pytest.mark.parametrize("left", [0, 64.99, 65])
def test_the_advice_for_a_rounded_outcome_recovers_the_slope(left):
    x, e = np.random.default_rng(0).normal(size=(2, 6000))
    data = pd.DataFrame({"x": x, "y": np.round(66 + x + 2.5 * e)}).query("y >= 65")
    advised = 65.5 if left == 65 else 64.5  # the rows at a limit are dropped
    with pytest.warns(cp.InferenceWarning, match=f"pass left={advised}"):
        cp.truncated("y ~ x", data, left=left)
    lower, upper = cp.truncated("y ~ x", data, left=advised).conf_int().loc["x"]
    assert lower < 1 < upper


@pytest.mark.filterwarnings("ignore:'hours' stops at 100")
def test_a_pile_inside_a_truncation_limit_warns_until_the_limit_is_moved(mroz):
    shifted = mroz.assign(hours=mroz["hours"] + 100)
    with pytest.warns(cp.InferenceWarning, match="pile up at 100.*move the limit"):
        cp.truncated("hours ~ educ", shifted, left=-1000)
    moved = cp.truncated(FORMULA, shifted, left=100)
    assert_allclose(moved.params[1:], cp.truncated(FORMULA, mroz).params[1:])
