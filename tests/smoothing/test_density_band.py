import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, special, stats

import companion as cp
from companion.smoothing import density_band
from companion.smoothing.binned import values
from companion.smoothing.density_window import corrected_kernel
from companion.smoothing.kernels import KERNELS
from tests.smoothing.plain import SHAPES

RNG = np.random.default_rng(0)
X = np.append(RNG.normal(size=148), [-30, 30])  # no edge is near the points
WEIGHTS = RNG.uniform(1, 5, 150)
CLUSTER = np.sqrt(np.arange(150)).astype(int)
AT = np.array([-1.0, 0.2, 1.5])


def terms(h):
    """The fourth-order Gaussian kernel at two thirds of the bandwidth, one row a point."""
    b = 2 * h / 3
    u = (X - AT[:, None]) / b
    return (3 - u**2) / 2 * stats.norm.pdf(u) / b


@pytest.mark.parametrize("cluster", [None, CLUSTER], ids=["rows", "clusters"])
def test_the_error_is_that_of_refitting_without_each_unit(cluster):
    unit = np.arange(150) if cluster is None else cluster
    f = np.average(terms(0.6), axis=1, weights=WEIGHTS)
    refits = [np.average(terms(0.6), axis=1, weights=WEIGHTS * (unit != g)) for g in set(unit)]
    band = cp.kde(X, bandwidth=0.6, weights=WEIGHTS, cluster=cluster).band(AT)
    np.testing.assert_allclose(band["corrected"], f, rtol=1e-6)
    np.testing.assert_allclose(band["se"], np.linalg.norm(refits - f, axis=0), rtol=1e-6)


def test_the_sandwich():
    band = cp.kde(X, bandwidth=0.6, cov="robust").band(AT)
    np.testing.assert_allclose(band["se"], terms(0.6).std(axis=1) / np.sqrt(150), rtol=1e-6)
    clustered = cp.kde(X, bandwidth=0.6, cov="robust", cluster=np.arange(150) % 50).band(AT)
    means = terms(0.6).reshape(3, 3, 50).mean(axis=1)
    np.testing.assert_allclose(clustered["se"], stats.sem(means, axis=1), rtol=1e-6)


@pytest.mark.parametrize("design_effect", [1, 6])
def test_degrees_of_freedom_are_those_of_the_full_covariance(design_effect):
    share = np.bincount(CLUSTER) / 150
    variance = share + (design_effect - 1) * share**2 / np.sum(share**2)
    changes = (np.eye(len(share)) - share[:, None]) / (1 - share[:, None])
    eigenvalues = np.linalg.eigvalsh(changes * variance @ changes.T)
    ours = density_band._cluster_df(share, share, design_effect)
    assert ours == pytest.approx(eigenvalues.sum() ** 2 / np.sum(eigenvalues**2))


def test_limits_of_a_plain_count_are_the_exact_poisson_ones():
    count, ones = np.array([0.0, 1, 7]), np.ones(3)
    fields = {"df": 1e9 * ones, "correlation": ones[1:], "thin": ones < 0}
    limits = density_band.GammaLimits(centre=count, se=count**0.5, one_more=ones, **fields)
    lower, upper = limits.band(0.05, uniform=False)
    assert lower[0] == 0
    np.testing.assert_allclose(stats.poisson.sf(count[1:] - 1, lower[1:]), 0.025, rtol=1e-6)
    np.testing.assert_allclose(stats.poisson.cdf(count, upper), 0.025, rtol=1e-6)


@pytest.mark.parametrize("K", KERNELS.values(), ids=KERNELS)
def test_the_corrected_kernel_reproduces_a_quadratic_at_an_edge(K):
    (a,), _ = corrected_kernel(K, np.array([0.4]), np.array([np.inf]))

    def integrand(u):
        return np.polyval(a[::-1], u) * K(u) * (5 - 2 * u + u**2)

    assert integrate.quad(integrand, -0.4, K.reach, points=[0])[0] == pytest.approx(5)


def coverage(fit, density, samples=100):
    """Of the uniform band, which must be whole, and on average of the pointwise intervals."""
    uniform, pointwise = [], []
    for _ in range(samples):
        fitted = fit()
        band, intervals = fitted.band(uniform=True), fitted.band()
        truth = density(band.index)
        uniform.append(np.all((band["lower"] <= truth) & (truth <= band["upper"])))
        pointwise.append(np.mean((intervals["lower"] <= truth) & (truth <= intervals["upper"])))
    return min(np.mean(uniform), np.mean(pointwise))


@pytest.mark.parametrize(
    "law",
    [stats.lognorm(1.5), stats.expon(), stats.beta(0.5, 0.5)],
    ids=["skewed", "undeclared edge", "unbounded"],
)
def test_bands_cover(law):
    rng = np.random.default_rng(0)
    assert coverage(lambda: cp.kde(law.rvs(1000, random_state=rng)), law.pdf) >= 0.92


def test_bands_cover_with_ten_unequal_clusters():
    rng, law = np.random.default_rng(0), stats.expon()
    cluster = np.repeat(np.arange(10), [8, 14, 20, 27, 35, 45, 58, 78, 110, 205])

    def fit():
        z = (rng.normal(size=10)[cluster] + rng.normal(size=600)) / np.sqrt(2)
        return cp.kde(law.ppf(special.ndtr(z)), cluster=cluster)

    assert coverage(fit, law.pdf) >= 0.92


def test_a_limit_that_the_data_do_not_reach_hides_no_edge():
    x = 10 + np.random.default_rng(0).exponential(size=5000)
    band = cp.kde(x, support=(0, None)).band([10.02, 10.1])
    np.testing.assert_allclose(band["corrected"], np.exp([-0.02, -0.1]), rtol=0.25)
    assert np.all(band["estimate"][:10.05] < 0.8)


def test_a_gap_between_rows_still_has_an_upper_limit():
    band = cp.kde(X).band([15])
    assert band["lower"].item() < 1e-12 < 1e-3 < band["upper"].item()


def test_points_beyond_the_last_row_are_left_out_and_named():
    fit = cp.kde(X[:-2])
    with pytest.warns(cp.InferenceWarning, match=r"3 of the 4 points \(x at -9, from 8 to 9\)"):
        band = fit.band([9, 0, 8, -9], uniform=True)
    assert band["upper"].isna().tolist() == [True, False, True, True]
    assert band.loc[0, "upper"] == pytest.approx(fit.band([0])["upper"].item())


def test_a_point_mass_at_the_edge_does_not_leak_into_the_band():
    x = np.random.default_rng(0).normal(0.3, 1, 5000).clip(0)
    fit = cp.kde(x, bandwidth=0.2)
    with pytest.warns(cp.InferenceWarning, match="share the last value"):
        band = fit.band(uniform=True).dropna()
    truth = stats.norm.pdf(band.index, 0.3)
    assert len(band) > 95
    assert np.all((band["lower"] <= truth) & (truth <= band["upper"]))
    with pytest.warns(cp.InferenceWarning, match="share the last value"):
        legend = fit.plot(Figure().subplots()).get_legend()
    assert "where the data allow" in legend.get_texts()[1].get_text()


@pytest.mark.parametrize("support", [None, (0, None)])
def test_a_rounded_edge_is_left_out(support):
    x = np.random.default_rng(0).exponential(size=5000).round(1)  # so 0 stands for half a step
    with pytest.warns(cp.InferenceWarning, match="share the last value"):
        band = cp.kde(x, support=support).band(uniform=True).dropna()
    truth = np.exp(-band.index)
    assert band.index[0] < 0.35
    assert np.all((band["lower"] <= truth) & (truth <= band["upper"]))


@pytest.mark.parametrize("clusters", [None, 30])
@pytest.mark.parametrize("shape", SHAPES)
def test_binning_hardly_moves_the_band(shape, clusters, monkeypatch):
    x = SHAPES[shape](np.random.default_rng(1), 5000)
    fit = cp.kde(x, bandwidth=0.15, cluster=clusters and np.arange(5000) % clusters)
    at = np.quantile(x, np.linspace(0.02, 0.98, 25), method="nearest")
    binned = fit.band(at, uniform=True)
    monkeypatch.setattr(values, "BAND_EXACT", np.inf)
    monkeypatch.setattr(density_band, "WEIGHTS_HELD", 20_000)  # which also splits it into blocks
    exact = fit.band(at, uniform=True)
    assert np.all(abs(binned["corrected"] - exact["corrected"]) < 0.02 * exact["se"])
    np.testing.assert_allclose(binned["upper"], exact["upper"], rtol=0.05)


def test_heaps_among_whole_numbers_are_not_taken_for_copied_rows():
    rng = np.random.default_rng(0)
    years = np.where(rng.random(20_000) < 0.4, 12, rng.binomial(18, 0.7, 20_000))
    with warnings.catch_warnings(action="ignore"):  # of spikes, which is not the point here
        once, thrice = cp.kde(years), cp.kde(np.tile(years, 3))
    assert not any("count as" in note for note in once.notes)
    assert any("count as 20,000" in note for note in thrice.notes)
