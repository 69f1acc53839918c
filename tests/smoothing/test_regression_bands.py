import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import companion as cp
from companion.smoothing.kernels import GAUSSIAN
from tests.smoothing.plain import local_weights

AT = [-1.5, 0.2, 1.1]
H = 0.25


def wave(n=150):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, n)
    return pd.DataFrame(
        {"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.3, n), "g": np.arange(n) // 3}
    )


def test_the_sandwich_and_the_classical_band():
    d = wave()
    x, y = d["x"].to_numpy(), d["y"].to_numpy()
    hat = np.array([local_weights(x, at, H, 1, GAUSSIAN) for at in x])
    e = (y - hat @ y) / np.sqrt(1 - np.diag(hat))
    L = np.array([local_weights(x, at, H, 2, GAUSSIAN) for at in AT])
    sums = (L * e).reshape(3, 50, 3).sum(axis=2)
    pooled = np.sum((y - hat @ y) ** 2) / (150 - np.trace(hat))
    for options, variance in [
        ({"cov": "robust"}, L**2 @ e**2),
        ({"cov": "robust", "cluster": "g"}, np.sum(sums**2, axis=1) * 50 / 49),
        ({"cov": "classical"}, pooled * np.sum(L**2, axis=1)),
    ]:
        fit = cp.kernel_regression("y ~ x", d, bandwidth=H, **options)
        band, uniform = fit.band(AT), fit.band(AT, uniform=True)
        np.testing.assert_allclose(band["corrected"], L @ y, rtol=1e-8)
        np.testing.assert_allclose(band["se"] ** 2, variance, rtol=1e-8)
        assert (uniform["lower"] < band["lower"]).all()


@pytest.mark.parametrize("cluster", [None, "g"])
def test_the_jackknife_uses_errors_of_prediction_and_a_wider_window(cluster):
    d = wave()
    x, y = d["x"].to_numpy(), d["y"].to_numpy()
    unit = np.arange(150) if cluster is None else d["g"].to_numpy()
    e = y - [local_weights(x, x[i], H, 1, GAUSSIAN, unit != unit[i]) @ y for i in range(150)]
    at = np.linspace(-1.8, 1.8, 13)
    L = np.array([local_weights(x, point, H, 2, GAUSSIAN) for point in at])
    own = np.array([np.sum(np.bincount(unit, weights * e) ** 2) for weights in L])
    nearby = np.array([local_weights(x, point, 2 * H, 0, GAUSSIAN) @ e**2 for point in at])
    floor = nearby * np.sum(L**2, axis=1)
    assert (own > floor).any() and (own < floor).any()
    band = cp.kernel_regression("y ~ x", d, bandwidth=H, cluster=cluster).band(at)
    np.testing.assert_allclose(band["se"] ** 2, np.maximum(own, floor), rtol=1e-7)


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (-5, 100)])
def test_a_binary_outcome_in_separate_cells_gets_the_exact_binomial_interval(no, yes):
    successes = [0, 3, 20, 40]
    said_yes = np.concatenate([np.arange(40) < count for count in successes])
    d = pd.DataFrame({"x": np.repeat(range(4), 40), "y": np.where(said_yes, yes, no)})
    band = cp.kernel_regression("y ~ x", d, bandwidth=0.05).band(range(4))
    exact = np.array([stats.binomtest(count, 40).proportion_ci() for count in successes])
    np.testing.assert_allclose(band[["lower", "upper"]], no + (yes - no) * exact, atol=1e-6)


def rare(rng, x):
    p = special.expit(x - 3)
    return 1.0 * (rng.random(len(x)) < p), lambda x: special.expit(x - 3)


def lognormal(rng, x):
    return np.sin(x) + rng.lognormal(size=len(x)) - np.exp(0.5), np.sin


def counts(rng, x):
    return rng.poisson(np.exp(x - 2)), lambda x: np.exp(x - 2)


@pytest.mark.filterwarnings("ignore:The band leaves out")
@pytest.mark.parametrize("outcome", [rare, lognormal, counts])
def test_uniform_bands_hold_for_binary_and_skewed_outcomes(outcome):
    rng = np.random.default_rng(1)
    misses = 0
    for _ in range(50):
        x = rng.normal(size=1000)
        y, truth = outcome(rng, x)
        band = cp.kernel_regression("y ~ x", pd.DataFrame({"x": x, "y": y})).band(uniform=True)
        m = truth(band.index.to_numpy())
        misses += ((m < band["lower"]) | (m > band["upper"])).any()
        assert band["lower"].notna().mean() > 0.9
        if outcome is rare:
            shown = band.drop(columns="se").dropna()
            assert ((shown >= 0) & (shown <= 1)).all(axis=None)
    assert misses <= 6  # a true 95% band misses more often in one run in eighty


@pytest.mark.filterwarnings("ignore:The band leaves out")
@pytest.mark.parametrize("sign", [1, -1])
def test_the_band_follows_a_logarithm_where_a_skewed_regressor_crowds(sign):
    rng = np.random.default_rng(3)
    at = np.array([0.05, 0.1, 0.3])
    hits = []
    for _ in range(20):
        size = rng.lognormal(0, 2, 1000)
        d = pd.DataFrame({"x": sign * size, "y": rng.normal(np.log(size))})
        fit = cp.kernel_regression("y ~ x", d)
        band = fit.band(sign * at)
        hits.append((band["lower"] < np.log(at)) & (np.log(at) < band["upper"]))
        assert fit.average_derivative().bse.notna().all()  # however sparse the tail
    assert np.mean(hits) > 0.85


def test_the_long_side_follows_the_long_tail():
    d = wave(500).assign(y=np.random.default_rng(2).lognormal(size=500))
    band, mirrored = (
        cp.kernel_regression("y ~ x", f, bandwidth=H).band(AT) for f in (d, d.assign(y=-d["y"]))
    )
    assert (band["upper"] + band["lower"] > 2 * band["corrected"]).all()
    np.testing.assert_allclose(mirrored["lower"], -band["upper"])


def test_a_stretch_that_one_cluster_has_to_itself_is_left_out_and_named():
    d = wave(600).assign(g=lambda f: np.where(f["x"] > 1, -1, f["g"] % 30))
    fit = cp.kernel_regression("y ~ x", d, bandwidth=0.1, cluster="g")
    with pytest.warns(cp.InferenceWarning, match=r"leaves out .* \(x from [01]\.\d+ to 1\.\d+\)"):
        band = fit.band(uniform=True)
    assert band.loc[:0.7].notna().all(axis=None)
    assert band.loc[1.2:, "lower"].isna().all()


def test_repeats_that_share_their_error_do_not_narrow_the_band():
    d = pd.concat([wave(300)] * 3)
    declared = cp.kernel_regression("y ~ x", d, bandwidth=H, cluster="x")
    found = cp.kernel_regression("y ~ x", d, bandwidth=H)
    pd.testing.assert_frame_equal(found.band(AT), declared.band(AT))


def test_blocks_of_points_change_nothing(monkeypatch):
    fit = cp.kernel_regression("y ~ x", wave(), bandwidth=H, cluster="g")
    whole = fit.band(uniform=True)
    monkeypatch.setattr("companion.smoothing.regression_bands.WEIGHTS_HELD", 1000)
    pd.testing.assert_frame_equal(fit.band(uniform=True), whole)
