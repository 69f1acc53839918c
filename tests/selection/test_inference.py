"""Standard errors, the search over rho and effects, against slow and obvious computations."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.stats import chi2, norm

import companion as cp
from tests.slow import jacobian

MODEL = ("y ~ x", "s ~ x + z")
LEVELS = ("wage ~ exper + expersq + educ + city", "inlf ~ age + I(age**2) + faminc + kids + educ")


def mills(c):
    return norm.pdf(c) / norm.cdf(c)


def arrays(data):
    Z = np.column_stack([np.ones(len(data)), data["x"], data["z"]])
    return data["s"].to_numpy(), data["y"].fillna(0).to_numpy(), Z[:, :2], Z


def row_likelihood(data, theta):
    """In the textbook's parameters: gamma, beta, sigma and rho."""
    (s, y, X, Z), (sigma, rho) = arrays(data), theta[5:]
    index, e = Z @ theta[:3], y - X @ theta[3:5]
    seen = norm.logpdf(e, 0, sigma) + norm.logcdf((index + rho * e / sigma) / np.sqrt(1 - rho**2))
    return np.where(s, seen, norm.logcdf(-index))


def row_moments(data, theta):
    """The probit's score and the second step's normal equations."""
    s, y, X, Z = arrays(data)
    index = Z @ theta[:3]
    W = np.column_stack([X, mills(index)])
    residual = np.where(s, mills(index), -mills(-index))
    return np.column_stack([Z * residual[:, None], W * (s * (y - W @ theta[3:]))[:, None]])


@pytest.mark.parametrize("cluster", [None, "group"])
def test_weighted_sandwiches_match_numerical_derivatives(draw, method, cluster):
    data = draw()
    fit = cp.heckit(*MODEL, data, method=method, weights="t", cluster=cluster, cov="robust")
    parts = [fit.selection, fit] + [fit.errors] * (method == "ml")
    theta = np.concatenate([part.params for part in parts])

    def moments(theta):
        if method == "ml":
            return data[["t"]].to_numpy() * jacobian(lambda t: row_likelihood(data, t), theta, 1e-5)
        return data[["t"]].to_numpy() * row_moments(data, theta)

    assert_allclose(moments(theta).sum(axis=0), 0, atol=1e-4)
    bread = np.linalg.inv(jacobian(lambda t: moments(t).sum(axis=0), theta, 1e-3))
    units = data[cluster].to_numpy() if cluster else np.arange(len(data))
    sums = np.array([moments_.sum(axis=0) for moments_ in split(moments(theta), units)])
    V = len(sums) / (len(sums) - 1) * bread @ sums.T @ sums @ bread.T
    assert_allclose(np.concatenate([part.bse for part in parts]), np.sqrt(np.diag(V)), rtol=1e-4)


def split(rows, units):
    return [rows[units == unit] for unit in np.unique(units)]


@pytest.mark.parametrize("options", [{"cluster": "group"}, {"weights": "w"}])
def test_the_default_with_clusters_or_weights_is_close_to_refitting_without_each_unit(
    draw, method, options
):
    data = draw(1000 if "cluster" in options else 150, 0.3).assign(group=lambda d: d["group"] // 2)
    fit = cp.heckit(*MODEL, data, method=method, **options)
    assert fit.cov_type.startswith("jackknife")
    assert fit.marginal_effects(kind="selected").df.max() < (20 if "cluster" in options else 150)
    if "cluster" in options or method == "two-step":
        units = data["group"] if "cluster" in options else data.index
        weights = {"weights": "w", "cov": "classical"} if "weights" in options else {}
        moves = [
            cp.heckit(*MODEL, data[units != unit], method=method, **weights).joint.params
            - fit.joint.params
            for unit in np.unique(units)
        ]
        assert_allclose(fit.joint.bse, np.sqrt(np.sum(np.square(moves), axis=0)), rtol=0.08)


def test_the_first_step_of_two_is_the_probit_itself(draw):
    data = draw()
    fit = cp.heckit(*MODEL, data, cluster="group", weights="t")
    probit = cp.probit(MODEL[1], data, cluster="group", weights="t")
    assert_allclose(fit.selection.tidy(), probit.tidy(), rtol=1e-4)
    assert fit.selection.llf == pytest.approx(probit.llf)


def test_degrees_of_freedom_ignore_the_outcome_s_units_and_the_weights_scale(draw, method):
    data = draw().assign(group=lambda d: np.sqrt(d.index).astype(int))
    fit, moved = (
        cp.heckit(*MODEL, d, method=method, cluster="group", weights="t")
        for d in (data, data.assign(y=1000 * data["y"], t=50 * data["t"]))
    )
    assert_allclose(moved.joint.df, fit.joint.df, rtol=1e-6)
    assert_allclose(moved.pvalues, fit.pvalues, rtol=1e-4)


def test_counts_equal_repeated_rows(draw, method):
    data = draw()
    fits = [
        cp.heckit(*MODEL, data, method=method, weights="w", cov="classical"),
        cp.heckit(*MODEL, data.loc[data.index.repeat(data["w"])], method=method),
    ]
    for quantity in (
        lambda fit: [*fit.params, *fit.bse, *fit.selection.bse, fit.rho, fit.sigma, fit.llf or 0],
        lambda fit: [fit.selection_test.statistic, fit.exclusion_test.statistic],
        lambda fit: [fit.mills_rsquared, *fit.rho_profile([0.3])],
        lambda fit: fit.marginal_effects(kind="selected").tidy()[["estimate", "se"]],
    ):
        assert_allclose(*map(quantity, fits), rtol=1e-5)


def test_the_profile_matches_a_general_optimiser(draw, method):
    data, rhos = draw(300), [0.95, -0.7, 0.0, 0.4]

    def best(rho):
        def loss(t):
            return -row_likelihood(data, np.r_[t[:5], np.exp(t[5]), rho]).sum()

        return -optimize.minimize(loss, np.zeros(6)).fun

    profile = cp.heckit(*MODEL, data, method=method).rho_profile(rhos)
    assert profile.index.tolist() == rhos
    assert_allclose(profile, [best(rho) for rho in rhos], atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_no_rho_on_a_fine_grid_beats_the_search(draw, seed):
    data = draw([80, 400][seed % 2], [0, -0.8, 0.95][seed % 3], seed)
    data["y"] = np.exp(data["y"] / 2) if seed > 5 else data["y"]
    with warnings.catch_warnings(action="ignore", category=cp.InferenceWarning):
        fit = cp.heckit("y ~ x", "s ~ x + z" if seed % 4 else "s ~ x", data, method="ml")
    assert fit.rho_profile(np.tanh(np.linspace(-7.5, 7.5, 121))).max() < fit.llf + 1e-4


def test_both_peaks_of_the_wage_level_likelihood(mroz):
    data = mroz.assign(kids=mroz["kidslt6"] + mroz["kidsge6"] > 0)
    both = r"2 peaks: -1479.6539 at rho = 0.993; -1581.2577 at rho = -0.132.*normality"
    with pytest.warns(cp.InferenceWarning, match=both):
        fit = cp.heckit(*LEVELS, data, method="ml")
    assert (round(fit.llf, 4), round(fit.rho, 3)) == (-1479.6539, 0.993)
    assert "-1581.2577" in fit.summary().to_latex()
    assert fit.errors.conf_int().loc["rho", "upper"] < 1


def test_the_boundary_is_named_and_inference_withheld(draw):
    with warnings.catch_warnings(action="ignore", category=cp.InferenceWarning):
        fits = [cp.heckit(*MODEL, draw(200, 0.99, seed), method="ml") for seed in range(8)]
    at_boundary = [fit for fit in fits if fit.rho > 0.9999]
    assert len(at_boundary) >= 3
    for fit in fits:
        said = any("boundary rho = 1" in note for note in fit.notes)
        assert said == (fit in at_boundary) == fit.bse.isna().all()
    for fit in at_boundary:
        assert fit.selection.bse.isna().all() and fit.errors.conf_int().isna().all(axis=None)
        assert fit.marginal_effects(kind="selected").bse.isna().all()
        assert fit.selection_test.pvalue < 0.001
        with pytest.raises(cp.IdentificationError, match="boundary"):
            fit.wald_test("x = 1")
    with warnings.catch_warnings(action="ignore", category=cp.InferenceWarning):
        advised = cp.heckit(*MODEL, draw(200, 0.99, fits.index(at_boundary[0])))
    assert advised.bse.notna().all()


def test_a_two_step_rho_past_one_is_shown_raw_and_truncated_for_errors(draw):
    with warnings.catch_warnings(action="ignore", category=cp.InferenceWarning):
        fits = {seed: cp.heckit(*MODEL, draw(300, 0.98, seed)) for seed in range(8)}
    past = {seed: fit for seed, fit in fits.items() if fit.rho > 1}
    assert past
    for seed, fit in past.items():
        assert f"rho = {fit.rho:.3f}" in fit.notes[0] and "truncate it to 1" in fit.notes[0]
        s, _, X, Z = arrays(draw(300, 0.98, seed))
        index = Z[s] @ fit.selection.params
        W, d = np.column_stack([X[s], mills(index)]), mills(index) * (index + mills(index))
        F, bread = (W.T * d) @ Z[s], np.linalg.inv(W.T @ W)
        meat = (W.T * (1 - d)) @ W + F @ fit.selection.cov_params().to_numpy() @ F.T
        assert_allclose(fit.cov_params(), fit.params["mills"] ** 2 * bread @ meat @ bread, 1e-6)


def test_the_tests_of_selection_and_exclusion(draw):
    data = draw()
    two_step, ml = (cp.heckit(*MODEL, data, method=method) for method in ("two-step", "ml"))
    assert two_step.selection_test.pvalue == pytest.approx(two_step.pvalues["mills"])
    residuals = cp.ols("y ~ x", data).resid
    apart = cp.probit(MODEL[1], data).llf + norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum()
    assert ml.selection_test.pvalue == pytest.approx(chi2.sf(2 * (ml.llf - apart), 1))
    assert ml.exclusion_test[:2] == pytest.approx(two_step.selection.wald_test("z = 0")[:2])
    s, _, X, Z = arrays(data)
    correlation = np.corrcoef(X[s, 1], mills(Z[s] @ two_step.selection.params))[0, 1]
    assert ml.mills_rsquared == pytest.approx(correlation**2)


@pytest.mark.parametrize("kind", ["unconditional", "selected", "probability"])
def test_predictions_and_effects_with_a_variable_in_both_equations(draw, method, kind):
    data = draw()
    fit = cp.heckit("y ~ x + I(x**2)", "s ~ x * z", data, method=method)
    x, z = data["x"].to_numpy(), data["z"].to_numpy()

    def mean(theta, x=x, z=z):
        index = theta[0] + theta[1] * x + theta[2] * z + theta[3] * x * z
        latent = theta[4] + theta[5] * x + theta[6] * x**2
        means = {"unconditional": latent, "selected": latent + theta[7] * mills(index)}
        return means.get(kind, norm.cdf(index))

    def effect(theta):
        return np.mean(mean(theta, x + 1e-4) - mean(theta, x - 1e-4)) / 2e-4

    theta = np.r_[fit.selection.params, fit.params.iloc[:3], fit.rho * fit.sigma]
    V = fit.joint.cov_params().to_numpy()
    if method == "ml":  # from (sigma, rho) to their product
        product = np.vstack([np.eye(7, 9), np.r_[np.zeros(7), fit.rho, fit.sigma]])
        V = product @ V @ product.T
    J, j = jacobian(mean, theta), jacobian(effect, theta, 1e-4)
    predicted, effects = fit.predict(data, kind=kind, se=True), fit.marginal_effects(kind=kind)
    assert_allclose(predicted["prediction"], mean(theta), atol=1e-9)
    assert_allclose(predicted["se"], np.sqrt(np.sum(J @ V * J, axis=1)), rtol=1e-4, atol=1e-8)
    assert effects.params["x"] == pytest.approx(effect(theta), rel=1e-6)
    assert effects.bse["x"] == pytest.approx(np.sqrt(j @ V @ j), rel=1e-4)
    assert ("z" in effects.params) == (kind != "unconditional")


def test_classical_and_robust_joint_covariances_agree_in_a_large_sample(draw, method):
    """Heckman's formula has no published block between the two steps, and effects need it."""
    data = draw(60_000, 0.8)
    V, W = (
        cp.heckit(*MODEL, data, method=method, cov=cov).joint.cov_params().to_numpy()
        for cov in ("classical", "robust")
    )
    assert np.abs((V - W) / np.sqrt(np.outer(np.diag(V), np.diag(V)))).max() < 0.04


def test_what_rests_on_one_cluster_is_not_tested():
    rng = np.random.default_rng(0)
    x, u, e = rng.normal(size=(3, 2000))
    g = rng.integers(20, size=2000)
    data = pd.DataFrame({"x": x, "g": g, "z": g == 0, "s": (g == 0) + u > 0, "y": x + u / 2 + e})
    with pytest.warns(cp.InferenceWarning, match="No standard error"):
        fit = cp.heckit("y ~ x", "s ~ z", data, cluster="g")
    assert np.isnan([fit.bse["mills"], fit.selection_test.pvalue, fit.exclusion_test.pvalue]).all()
