import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import companion as cp
from tests.smoothing.plain import SHAPES

RULES = ["sheather-jones", "normal", "silverman", "cv"]
X = np.random.default_rng(0).gamma(3, size=400)
AT = [0.7, 2.0, 5.5]


@pytest.mark.parametrize("rule", RULES)
def test_units_and_row_order_do_not_matter(rule):
    fit, moved = cp.kde(X, bandwidth=rule), cp.kde(100 * X[::-1] + 1e6, bandwidth=rule)
    assert moved.bandwidth == pytest.approx(100 * fit.bandwidth, rel=1e-8)
    np.testing.assert_allclose(100 * moved.band(uniform=True), fit.band(uniform=True), rtol=1e-6)


@pytest.mark.parametrize("rule", RULES)
def test_counts_are_repeated_rows(rule):
    counts = np.random.default_rng(1).choice([0, 1, 2], len(X), p=[0.1, 0.8, 0.1])
    weighted = cp.kde(X, weights=counts, bandwidth=rule, cov="classical")
    repeated = cp.kde(np.repeat(X, counts), bandwidth=rule, cov="classical")
    assert weighted.bandwidth == pytest.approx(repeated.bandwidth, rel=1e-3)
    np.testing.assert_allclose(weighted.band(AT), repeated.band(AT), rtol=5e-3)


def test_sampling_weights_have_no_scale_and_are_matched_by_label():
    x, w = pd.Series(X), pd.Series(np.random.default_rng(1).uniform(1, 5, len(X)))
    fit = cp.kde(x, weights=w)
    expected = stats.norm.pdf(np.c_[AT], X, fit.bandwidth) @ w / w.sum()
    np.testing.assert_allclose(fit.predict(AT), expected)
    np.testing.assert_allclose(cp.kde(x, weights=1e4 * w[::-1]).band(AT), fit.band(AT))
    with pytest.raises(cp.InputError, match="index"):
        cp.kde(x, weights=w.set_axis(w.index + 1))


@pytest.mark.parametrize(
    ("support", "h"), [((0, None), "sheather-jones"), ((0, 3), 0.2), ((0, 3), 5), ((None, 3), 1)]
)
def test_no_mass_outside_the_support(support, h):
    x = np.random.default_rng(0).exponential(size=500) % 3
    fit = cp.kde(x, support=support, bandwidth=h)
    low, high = np.where(np.equal(support, None), (-9, 9), support).astype(float)
    grid = np.linspace(low, high, 1000)
    assert np.trapezoid(fit.predict(grid), grid) == pytest.approx(1, abs=1e-5)
    outside = [x for x in (low - 1e-6, high + 1e-6) if abs(x) < 9]
    assert not fit.band(outside).to_numpy().any()
    assert not fit.derivative(outside).any()


def test_pandas_types_gaps_and_pickling():
    values = pd.Series([*(100 * X).round(), None], dtype="Int64", name="a $b$ <i>")
    fit = pickle.loads(pickle.dumps(cp.kde(values)))
    assert (fit.nobs, fit.bandwidth) == (400, cp.kde((100 * X).round()).bandwidth)
    assert "Dropped 1 of 401" in fit.notes[0]
    assert "<i>" not in fit._repr_html_()
    pd.testing.assert_series_equal(fit.predict(values.to_frame()), fit.predict(values))
    np.testing.assert_allclose(fit.predict(), fit.predict(values).dropna())
    label = fit.plot(Figure().subplots()).xaxis.label
    assert (label.get_text(), label.get_parse_math()) == ("a $b$ <i>", False)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([3, 3, 3], {}, "every row"),
        ([1.0], {}, "too few"),
        ([1, 2, np.inf], {}, "infinite in 1 rows"),
        ([*X, 1e200], {}, "missing code"),
        (["1", "2", "n/a"], {}, "n/a"),
        (np.ones((5, 2)), {}, "one column"),
        (X, {"bandwidth": 0}, "positive"),
        (X, {"bandwidth": [1, 2]}, "one number"),
        (X, {"bandwidth": "scott"}, "not available"),
        (X, {"kernel": "cosine"}, "not available"),
        (X, {"support": (1, None)}, "outside support"),
        (X, {"support": 0}, "pair"),
        (X, {"weights": -X}, "negative"),
        (X, {"weights": [1, 2]}, "one entry"),
        (X, {"weights": X, "cov": "classical"}, "whole numbers"),
        (X, {"cluster": np.arange(400) // 2, "bandwidth": "cv"}, "independent rows"),
    ],
)
def test_bad_input_is_refused(values, options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.kde(values, **options)


def test_whole_number_weights_are_sampling_weights():
    w = np.random.default_rng(1).choice([1, 10], len(X))
    pd.testing.assert_frame_equal(cp.kde(X, weights=w).band(AT), cp.kde(X, weights=w / 7).band(AT))


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_extreme_units(scale):
    x = SHAPES["skewed"](np.random.default_rng(0), 3000)
    expected = cp.kde(x).band(uniform=True)
    np.testing.assert_allclose(scale * cp.kde(scale * x).band(uniform=True), expected, 1e-5, 1e-12)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "triangular"])
@pytest.mark.parametrize("shape", ["lognormal", "cauchy", "far apart"])
def test_the_plot_reaches_the_peak(shape, kernel):
    rng = np.random.default_rng(3)
    x = {
        "lognormal": rng.lognormal(1, 3, 100),
        "cauchy": rng.standard_cauchy(100) ** 3,
        "far apart": rng.normal(size=100) + 1e5 * (np.arange(100) < 15),
    }[shape]
    fit = cp.kde(x, kernel=kernel)
    ax = fit.plot(Figure().subplots())
    assert ax.lines[0].get_ydata().max() > 0.99 * fit.predict().max()
    # The band's points do not step over the body of the data either.
    assert fit.band()["estimate"].max() > 0.5 * fit.predict().max()


@pytest.mark.parametrize("law", [stats.norm(), stats.cauchy(), stats.lognorm(1.5)])
def test_more_rows_give_a_better_curve(law):
    at = law.ppf(np.linspace(0.05, 0.95, 60))
    fits = [cp.kde(law.rvs(n, random_state=0)) for n in (500, 10_000, 200_000)]
    errors = [np.mean((fit.predict(at) - law.pdf(at)) ** 2) for fit in fits]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]


def test_the_advice_in_each_refusal_works():
    frame = pd.DataFrame({"wage": X, "group": np.arange(400) // 2})
    with_infinity = pd.Series([*X, np.inf])
    followed = [
        cp.kde(frame["wage"]),
        cp.kde(with_infinity[np.isfinite(with_infinity)]),
        cp.kde(X, support=(0, None)),
        cp.kde(X, support=(0, 20), bandwidth=200),
        cp.kde(X, cluster=frame["group"], bandwidth="silverman"),
        cp.kde(X, weights=np.ceil(X), cov="classical"),
    ]
    assert all(fit.predict(AT).gt(0).all() for fit in followed)
    with pytest.raises(cp.InputError, match="smooth kernel"):
        cp.kde(X, kernel="rectangular").derivative(AT)
    assert cp.kde(X, kernel="biweight").derivative(AT).notna().all()
    with pytest.raises(cp.InputError, match="Remove them"):
        followed[0].predict([*AT, np.inf])
    lopsided = np.where(np.arange(400) == 0, 1e30, 1)
    with pytest.raises(cp.IdentificationError, match="Give a number"):
        cp.kde(X, weights=lopsided)
    assert cp.kde(X, weights=lopsided, bandwidth=1).predict(X[0]).item() == pytest.approx(
        0.39894, 1e-4
    )


def test_a_limit_stored_in_single_precision_is_within_the_support():
    x = np.append(np.random.default_rng(0).uniform(0.7, 4 / 3, 300), [0.7, 4 / 3])
    options = {"support": (0.7, 4 / 3), "bandwidth": 0.05}
    single = cp.kde(x.astype("float32"), **options)
    at = [0.7, 0.9, 4 / 3]
    np.testing.assert_allclose(single.predict(at), cp.kde(x, **options).predict(at), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ties_that_rounding_has_split_are_not_taken_for_copies(dtype):
    rng = np.random.default_rng(0)
    before, change = rng.normal([30, 0], 4, size=(5000, 2)).round().T
    split = cp.kde(((before + change) / 10).astype(dtype) - (before / 10).astype(dtype))
    clean = cp.kde(change / 10)
    assert split.notes == clean.notes
    np.testing.assert_allclose(split.band([0]), clean.band([0]), rtol=1e-3)


def test_weights_of_a_whole_frame_serve_some_of_its_rows(mroz):
    some = cp.kde(mroz["lwage"].dropna(), weights=mroz["age"])
    whole = cp.kde(mroz["lwage"], weights=mroz["age"])
    assert some.predict([1]).item() == pytest.approx(whole.predict([1]).item())
