"""Large samples are binned. The answers must stay those of the exact sums."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion.smoothing.binned import local_fits
from companion.smoothing.binned.gaussian_lines import gaussian_line_moments
from companion.smoothing.binned.rows import BinnedRows
from companion.smoothing.kernel_regression import local_polynomial
from companion.smoothing.kernels import KERNELS
from tests.smoothing.plain import SHAPES, local_weights

LIMITS = {name: 0.05 if name == "rectangular" else 0.01 for name in KERNELS}


def sample(shape, n):
    rng = np.random.default_rng(1)
    x = SHAPES[shape](rng, n)
    y = np.sin(2 * (x - np.median(x))) + rng.normal(0, 0.3, n)
    return x, y, np.quantile(x, np.linspace(0.01, 0.99, 14), method="nearest") + 0.013


@pytest.mark.parametrize(
    ("kernel", "degree"), [("gaussian", 0), ("gaussian", 2), *((name, 1) for name in KERNELS)]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_regression_is_within_a_sliver_of_its_standard_error(shape, kernel, degree):
    x, y, at = sample(shape, 20_000)
    data = pd.DataFrame({"x": x, "y": y})
    fit = cp.kernel_regression("y ~ x", data, bandwidth=0.15, kernel=kernel, degree=degree)
    L = np.array([local_weights(x, point, 0.15, degree, KERNELS[kernel]) for point in at])
    se = 0.3 * np.linalg.norm(L, axis=1)
    assert np.all(abs(fit.predict(at) - L @ y) <= LIMITS[kernel] * se)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_many_points_are_interpolated_closely(degree):
    x, y, _ = sample("gap", 20_000)
    data = pd.DataFrame({"x": x, "y": y})
    fit = cp.kernel_regression("y ~ x", data, bandwidth=0.1, degree=degree)
    se = fit.band(x[:300])["se"].to_numpy()
    assert np.all(abs(fit.predict()[:300] - fit.predict(x[:300])) < 0.01 * se)
    with pytest.warns(cp.InferenceWarning, match="too few data"):
        assert fit.predict(np.linspace(2, 39, 5000)).isna().all()


def test_two_regressors():
    rng = np.random.default_rng(2)
    X = np.column_stack([rng.normal(size=30_000), rng.lognormal(size=30_000)])
    y = np.sin(X).sum(axis=1) + rng.normal(0, 0.3, len(X))
    data, h = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}), np.array([0.25, 0.3])
    L = np.array([local_weights(X, at, h, 1, KERNELS["gaussian"]) for at in X[:20]])
    ours = cp.kernel_regression("y ~ a + b", data, bandwidth=h).predict(data[:20])
    assert np.sqrt(np.mean(((ours - L @ y) / (0.3 * np.linalg.norm(L, axis=1))) ** 2)) < 0.05


@pytest.mark.parametrize("shape", ["skewed", "gap"])
def test_bandwidths_are_those_of_the_exact_criteria(shape, monkeypatch):
    x, y, _ = sample(shape, 650)
    data = pd.DataFrame({"x": x, "y": y})

    def chosen():
        fit = cp.kernel_regression("y ~ x", data)
        return fit.bandwidth["x"]

    binned = chosen()
    monkeypatch.setattr(BinnedRows, "points", lambda self, *args, **options: self.distinct)
    np.testing.assert_allclose(binned, chosen(), rtol=0.01)


def test_memory_is_a_small_multiple_of_the_data():
    x, y, at = sample("skewed", 500_000)
    data = pd.DataFrame({"x": x, "y": y})
    tracemalloc.start()
    cp.kernel_regression("y ~ x", data, bandwidth=0.1).predict(at)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * (x.nbytes + y.nbytes)


def test_too_many_kernel_weights_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(120_000, 6)), columns=[*"yabcde"])
    fit = cp.kernel_regression("y ~ .", data, bandwidth=0.6)
    with pytest.raises(cp.InputError, match="past the limit of 5,000,000,000"):
        fit.predict()


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize(("d", "places"), [(1, 50), (2, 50), (3, 1500)])
def test_windows_and_batches_give_the_plain_answer(d, places, degree, monkeypatch):
    monkeypatch.setattr(local_fits, "BATCH", 1400 if d == 3 else 30)
    monkeypatch.setattr("companion.smoothing.binned.windows.BOX_PAIRS", 20_000)
    rng = np.random.default_rng(3)
    X, at = rng.uniform(size=(400, d)), rng.uniform(0.1, 0.9, (places, d))
    Y, w = rng.normal(size=(400, 2)), rng.uniform(1, 3, 400)
    h, K = np.full(d, 0.04 * d), KERNELS["gaussian"]
    fast = local_fits.local_polynomial(BinnedRows(X, Y, w), at, h, degree, K)
    plain = local_polynomial(X, Y, at, h, degree, K, w / w.max())
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("h", [0.02, 0.3, 1e6])
@pytest.mark.parametrize("grouped", [False, True])
def test_gaussian_lines_have_the_general_moments_despite_outliers(grouped, h):
    rng = np.random.default_rng(5)
    X = 1e4 + rng.standard_cauchy((900, 3))
    group = rng.integers(4, size=900) if grouped else None
    rows = BinnedRows(X, rng.normal(size=(900, 2)), rng.uniform(1, 3, 900), group)
    points = rows.points(rows.spread)
    arguments = (points, points.X.T, points.group, h * np.array([1, 2, 3]), rows.spread)
    fast = gaussian_line_moments(*arguments)
    general = local_fits.local_moments(*arguments, 1, KERNELS["gaussian"])
    for ours, theirs in zip(fast, general, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("d", [1, 2])
def test_rough_fits_without_each_cluster_are_close_to_refits(d):
    rng = np.random.default_rng(4)
    X, cluster = rng.uniform(size=(3000, d)), rng.integers(6, size=3000)
    y = np.sin(4 * X).sum(axis=1) + rng.normal(size=6)[cluster] + rng.normal(size=3000)
    h, K = np.full(d, 0.1), KERNELS["gaussian"]
    ours = local_fits.fits_without_cluster(BinnedRows(X, y[:, None]), cluster, h, 1, K).value
    refits = [local_weights(X, X[i], h, 1, K, cluster != cluster[i]) @ y for i in range(40)]
    np.testing.assert_allclose(ours[:40, 0], refits, atol=0.05)


def test_slopes_of_a_local_constant_at_many_points():
    x, y, _ = sample("normal", 3000)
    fit = cp.kernel_regression("y ~ x", pd.DataFrame({"x": x, "y": y}), degree=0, bandwidth=0.2)
    np.testing.assert_allclose(fit.derivative()[:50], fit.derivative(x[:50]), atol=0.01)
