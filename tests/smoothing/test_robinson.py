import pickle

import numpy as np
import pandas as pd
import pytest

import companion as cp


def draw(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, v, e = rng.normal(size=(3, n))
    d = np.sin(2 * x) + v
    return pd.DataFrame(
        {
            "y": 2 * d + np.cos(x) + e / 2,
            "d": d,
            "x": x,
            "years": rng.integers(0, 30, n),
            "kind": rng.choice([*"abc"], n),
            "w": rng.uniform(1, 3, n),
            "g": np.arange(n) // 4,
        }
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"weights": "w"}, {"cov": "classical"}])
def test_is_least_squares_on_two_residuals(options):
    d = draw(240).query("abs(x) < 2")
    fit = cp.robinson("y ~ d", d, controls=["x"], **options)
    for name in "yd":
        stage = cp.kernel_regression(f"{name} ~ x", d, **options)
        assert fit.bandwidth.loc[name, "x"] == pytest.approx(stage.bandwidth["x"])
        d[name] -= stage.predict()
    np.testing.assert_allclose(fit.residuals, d[["y", "d"]], atol=1e-9)
    np.testing.assert_allclose(fit.tidy(), cp.ols("y ~ d - 1", d, **options).tidy(), rtol=1e-6)


def test_large_sample_recovers_the_coefficient_and_the_curve():
    d = draw(20_000)
    fit = pickle.loads(pickle.dumps(cp.robinson("y ~ d + kind", d, controls="x")))
    assert np.all(abs(fit.params - [2, 0, 0]) < 3 * fit.bse)
    new = pd.DataFrame({"x": [-1.0, 0, 1], "d": [1, 2, None], "kind": "b"})
    np.testing.assert_allclose(fit.predict(new), 2 * new["d"] + np.cos(new["x"]), atol=0.05)
    truth = 2 * d["d"].mean() + np.cos(new["x"])
    np.testing.assert_allclose(fit.curve.predict(new), truth, atol=0.05)


def test_units_and_row_order_do_not_matter():
    d = draw()
    moved = d.assign(d=1e8 * d["d"] + 1e10, x=1e-5 * d["x"] - 1)[::-1]
    fit, other = (cp.robinson("y ~ d", f, controls=["x"]) for f in (d, moved))
    np.testing.assert_allclose([1e8 * other.params, 1e8 * other.bse], [fit.params, fit.bse], 1e-6)
    again = cp.robinson("y ~ d", d, controls=["x"], bandwidth=fit.bandwidth)
    np.testing.assert_allclose(again.params, fit.params)


def test_isolated_rows_are_trimmed_and_counted():
    d = draw()
    d.loc[0, ["x", "d", "y"]] = 1e6, 50, -500
    fit = cp.robinson("y ~ d", d, controls=["x"], bandwidth=0.3)
    assert (fit.nobs, fit.notes[-1][:14]) == (399, "Trimmed 1 rows")
    clean = cp.robinson("y ~ d", d[1:], controls=["x"], bandwidth=0.3)
    np.testing.assert_allclose(fit.tidy(), clean.tidy(), rtol=1e-7)


def test_repeated_people_keep_their_standard_error():
    d = draw(200).assign(person=np.arange(200))
    once = cp.robinson("y ~ d", d, controls=["x"])
    copied = cp.robinson("y ~ d", pd.concat([d] * 10), controls=["x"], cluster="person")
    assert copied.bse["d"] == pytest.approx(once.bse["d"], rel=0.1)


@pytest.mark.parametrize("bandwidth", ["cv", 1.0])
@pytest.mark.parametrize(
    ("term", "controls"),
    [
        ("x", "x"),
        ("I(x**2)", "x"),
        ("np.sin(3 * x)", "x"),
        ("np.abs(x)", "x"),
        ("I(x > 0.3)", "x"),
        ("np.floor(2 * x)", "x"),
        ("I(years % 2)", "years"),
        ("I(d + x**3)", "x"),
        ("I(x * years)", "x + years"),
        ("np.exp(x)", "x + years"),
    ],
)
def test_an_absorbed_regressor_is_named(term, controls, bandwidth):
    d = draw()
    d["absorbed"] = eval(term, {"np": np, "I": lambda v: v}, dict(d.items()))
    with pytest.raises(cp.IdentificationError, match="'absorbed'"):
        cp.robinson("y ~ d + absorbed", d, controls=controls, bandwidth=bandwidth)


def test_rare_dummies_and_strong_confounding_are_not_mistaken_for_absorbed():
    d = draw().assign(rare=np.arange(400) < 3, close=lambda f: f["x"] + f["w"] / 5)
    assert cp.robinson("y ~ d + rare + close", d, controls=["x"]).bse.notna().all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ d", {"controls": ["x", "years", "w", "g"]}, "1 to 3"),
        ("y ~ d", {"controls": []}, "1 to 3"),
        ("y ~ d", {"controls": ["kind"]}, "factor 'kind'"),
        ("y ~ d", {"controls": ["y"]}, "among the controls"),
        ("y ~ 1", {"controls": ["x"]}, "regressors"),
        ("y ~ d + I(1 - d)", {"controls": ["x"]}, "collinearity"),
        ("y ~ d", {"controls": ["x"], "bandwidth": 1e-6}, "Widen"),
        ("y ~ d", {"controls": ["x"], "bandwidth": pd.DataFrame({"x": [1]})}, "one row for each"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    with pytest.raises((cp.InputError, cp.IdentificationError), match=message):
        cp.robinson(formula, draw(100), **options)


@pytest.mark.filterwarnings("ignore:Column 'far' has only")
def test_what_trimming_leaves_unidentified_is_named():
    x, d, e = np.random.default_rng(0).normal(size=(3, 300))
    x[:3] = 50, 100, 150
    data = pd.DataFrame({"x": x, "d": d, "y": d + e, "far": x > 40, "first": x == 50})
    with pytest.raises(cp.IdentificationError, match="one cluster"):
        cp.robinson("y ~ d", data, controls=["x"], bandwidth=0.5, cluster="far")
    with pytest.raises(cp.IdentificationError, match="'first'"):
        cp.robinson("y ~ d + first", data, controls=["x"], bandwidth=0.5)


def test_an_exact_fit_has_no_standard_errors():
    x, d = np.random.default_rng(0).uniform(size=(2, 200))
    data = pd.DataFrame({"x": x, "d": d, "y": 2 * d + x})
    fit = cp.robinson("y ~ d", data, controls=["x"], bandwidth=0.2)
    assert fit.params["d"] == pytest.approx(2) and fit.bse.isna().all()
