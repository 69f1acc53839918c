from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from scipy.stats import norm

import companion as cp
from tests.agreement.censoring import compare
from tests.reference import cases, read_cases, reference_data
from tests.slow import jacobian

BASE = "hours ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"
KINDS = ["latent", "censored", "truncated", "probability"]


@pytest.fixture
def mroz():
    return reference_data("data/mroz.csv")


def row_likelihoods(theta, y, X):
    mu, sigma = X @ theta[:-1], np.exp(theta[-1])
    return np.where(y > 0, norm.logpdf(y, mu, sigma), norm.logcdf(0, mu, sigma))


@pytest.mark.filterwarnings("ignore:.*clusters")
@pytest.mark.parametrize(
    ("file", "case"),
    [
        pytest.param(file, case.values[0], id=f"{file}-{case.id}")
        for file in ("tobit", "truncated")
        for case in cases(file)
    ],
)
def test_agrees_with_r(file, case):
    tolerance = case["tolerance"]
    for name, (ours, theirs) in compare(file, case).items():
        if name == "loglik":
            assert ours == pytest.approx(theirs, abs=tolerance["loglik_atol"], rel=0)
        else:
            rtol = tolerance["se_rtol" if name.startswith("se") else "coef_rtol"]
            assert_allclose(ours, theirs, rtol=rtol, err_msg=name)


@pytest.mark.parametrize("column", ["fw", "pw"])
def test_sampling_weights_give_the_sandwich_of_weighted_scores(mroz, column):
    fit = cp.tobit(BASE, mroz, weights=column, cov="robust")
    X, w = np.c_[np.ones(753), mroz[list(fit.names[1:])]], mroz[column].to_numpy()
    scores = jacobian(lambda t: w * row_likelihoods(t, mroz["hours"], X), fit._indices.theta)
    bread = cp.tobit(BASE, mroz, weights=column, cov="classical")._indices.estimates.V
    expected = np.sqrt(np.diag(bread @ scores.T @ scores @ bread) * 753 / 752)
    assert_allclose(fit.bse, expected[:-1], rtol=1e-6)


def test_repeated_rows_give_r_s_frequency_sandwich(mroz):
    expected = read_cases("tobit")["mroz_weights_fw"]["results"]["se_robust_frequency"]
    fit = cp.tobit(BASE, mroz.loc[mroz.index.repeat(mroz["fw"])], cov="robust")
    assert_allclose(fit.bse * np.sqrt(1505 / 1506), [*expected.values()][:-1], rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 0.37, 1500])
def test_weights_are_sampling_weights_whatever_their_size(mroz, scale):
    fit = cp.tobit(BASE, mroz.assign(w=mroz["fw"] * scale), weights="w")
    assert_allclose(fit.bse, cp.tobit(BASE, mroz, weights="fw", cov="jackknife").bse, rtol=1e-6)
    assert (fit.bse > cp.tobit(BASE, mroz, weights="fw", cov="robust").bse).all()


@pytest.mark.parametrize(("left", "right"), [(0, None), (None, 2.5), (-0.5, 2.0)])
def test_predictions_match_quadrature(left, right):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    low, high = -np.inf if left is None else left, np.inf if right is None else right
    data = pd.DataFrame({"x": x, "y": np.clip(1 + x + rng.normal(size=300), low, high)})
    fit = cp.tobit("y ~ x", data, left=left, right=right)
    latent = norm(fit.params @ [1, -1.5], fit.sigma)
    inside = latent.cdf(high) - latent.cdf(low)
    expected = {
        "latent": latent.mean(),
        "censored": integrate.quad(
            lambda y: np.clip(y, low, high) * latent.pdf(y), -15, 15, points=[-0.5, 0, 2, 2.5]
        )[0],
        "truncated": latent.expect(lb=low, ub=high) / inside,
        "probability": inside,
    }
    for kind in KINDS:
        found = fit.predict(pd.DataFrame({"x": [-1.5]}), kind=kind).item()
        assert found == pytest.approx(expected[kind], rel=1e-7)


def test_truncated_mean_is_finite_far_from_the_data(mroz):
    fit = cp.tobit("hours ~ educ", mroz)
    far = pd.DataFrame({"educ": [-2000]})
    expected = fit.sigma**2 / -fit.predict(far, kind="latent").item()
    assert fit.predict(far, kind="truncated").item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("at", ["average", {"age": 40, "town": "yes"}])
def test_effects_are_differences_of_predictions(mroz, kind, at):
    data = mroz.assign(town=np.where(mroz["city"], "yes", "no"), hours=mroz["hours"].clip(0, 2500))
    formula = "hours ~ educ * town + exper + I(exper**2) + exper:age + np.log(faminc)"
    fit = cp.tobit(formula, data, right=2500, scale="~ exper + town", weights="pw")
    rows = data if at == "average" else data.assign(**at)

    def effects(theta):
        moved = moved_to(fit, theta)

        def mean(**values):
            return np.average(moved.predict(rows.assign(**values), kind=kind), weights=data["pw"])

        found = [mean(town="yes") - mean(town="no")]
        for name, h in {"educ": 1e-3, "exper": 1e-3, "faminc": 0.5}.items():
            found.append((mean(**{name: rows[name] + h}) - mean(**{name: rows[name] - h})) / 2 / h)
        return np.array(found)

    ours = fit.marginal_effects(kind=kind, at=at).tidy()
    ours = ours.loc[["town[T.yes]", "educ", "exper", "faminc"]]
    assert_allclose(ours["estimate"], effects(fit._indices.theta), rtol=1e-5)
    if kind == "censored" and at == "average":
        J = jacobian(effects, fit._indices.theta, 1e-4)
        assert_allclose(ours["se"], np.sqrt(np.diag(J @ fit._indices.estimates.V @ J.T)), rtol=1e-4)


@pytest.mark.parametrize("name", ["mroz_left", "affairs_left", "charity_left", "tobacco_left"])
def test_average_effect_errors_match_a_numerical_delta_method(name):
    case = read_cases("tobit")[name]
    data = reference_data(case)
    fit = cp.tobit(case["formula"], data)
    X = np.c_[np.ones(len(data)), data[list(fit.names[1:])]]
    J = jacobian(
        lambda t: norm.cdf(X @ t[:-1] / np.exp(t[-1])).mean() * t[1:-1], fit._indices.theta
    )
    expected = np.sqrt(np.diag(J @ fit._indices.estimates.V @ J.T))
    assert_allclose(fit.marginal_effects().bse, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_errors_match_a_numerical_delta_method(mroz, kind):
    fit = cp.tobit("hours ~ educ", mroz, scale="~ age")

    def predict(theta):
        return moved_to(fit, theta).predict(mroz[:3], kind=kind).to_numpy()

    J = jacobian(predict, fit._indices.theta)
    expected = np.sqrt(np.diag(J @ fit._indices.estimates.V @ J.T))
    assert_allclose(fit.predict(mroz[:3], kind=kind, se=True)["se"], expected, rtol=1e-6)


def test_a_square_gives_one_effect(mroz):
    effects = cp.tobit(BASE.replace("expersq", "I(exper**2)"), mroz).marginal_effects()
    assert effects.tidy().loc["exper", ["estimate", "se"]].round(3).tolist() == [48.793, 3.587]
    assert len(effects.params) == 6


def test_raw_dollars_and_their_square(mroz):
    fit = cp.tobit(BASE + " + I(nwifeinc**2)", mroz.assign(nwifeinc=mroz["nwifeinc"] * 1000))
    assert round(fit.llf, 4) == -3818.9749
    assert (round(fit.params["educ"], 3), round(fit.bse["educ"], 3)) == (81.879, 21.729)
    assert np.isfinite(fit.bse).all()


def test_heavy_censoring_matches_a_general_optimiser():
    x, e = np.random.default_rng(0).normal(size=(2, 1000))
    y = np.maximum(x + e - 2.33, 0)
    fit = cp.tobit("y ~ x", pd.DataFrame({"x": x, "y": y}))
    X = np.c_[np.ones(1000), x]
    slow = optimize.minimize(lambda t: -row_likelihoods(t, y, X).sum(), np.zeros(3))
    assert_allclose(fit._indices.theta, slow.x, atol=1e-4)
    assert abs(fit.params["x"] - 1) < 3 * fit.bse["x"]


def test_without_censoring_it_is_ols(mroz):
    with pytest.warns(cp.InferenceWarning, match="Nothing is censored"):
        fit = cp.tobit("hours ~ educ", mroz.query("hours > 0"))
    assert (round(fit.params["educ"], 4), round(fit.sigma, 2)) == (-22.0376, 773.73)


@pytest.mark.parametrize("options", [{}, {"scale": "~ age"}, {"weights": "pw"}])
def test_separated_rows_are_set_aside_and_their_dummy_named(mroz, options):
    with pytest.warns(cp.InferenceWarning) as caught:
        fit = cp.tobit(BASE + " + three", mroz.assign(three=mroz["kidslt6"] == 3), **options)
    assert "Separation: 'three' can predict 3 rows" in str(caught[0].message)
    rest = cp.tobit(BASE, mroz[mroz["kidslt6"] < 3], **options)
    assert fit.nobs == 750
    assert np.isnan(fit.params["three"])
    assert_allclose(fit.tidy().drop("three"), rest.tidy(), rtol=1e-6, atol=1e-12)


def test_a_group_at_both_limits_is_not_separation(mroz):
    group = (mroz["hours"] == 0) & (mroz["age"] > 55) | (mroz["hours"] >= 3000)
    data = mroz.assign(group=group, hours=mroz["hours"].clip(0, 3000))
    assert np.isfinite(cp.tobit("hours ~ group", data, right=3000).bse).all()


def test_scale_cannot_come_from_censored_rows_alone(mroz):
    with pytest.raises(cp.IdentificationError, match="three"):
        cp.tobit("hours ~ educ", mroz.assign(three=mroz["kidslt6"] == 3), scale="~ three")


def test_an_exact_fit_of_the_uncensored_rows_is_refused():
    x = np.linspace(-1, 1, 40)
    with pytest.raises(cp.IdentificationError):
        cp.tobit("y ~ x", pd.DataFrame({"x": x, "y": np.maximum(x, 0)}))


def test_truncation_without_a_finite_estimate_is_refused():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.lognormal(0, 1.5, 500), "x": rng.normal(size=500)})
    with pytest.raises(cp.IdentificationError, match="too skewed"):
        cp.truncated("y ~ x", data)


def test_truncation_counts_the_rows_it_drops(mroz):
    assert cp.truncated(BASE, mroz).notes == ("Dropped 325 rows at or beyond a limit.",)


def test_heavy_tailed_cluster_scores_lower_the_degrees_of_freedom():
    rng = np.random.default_rng(0)
    x, e = rng.normal(size=(2, 4000))
    data = pd.DataFrame({"x": x, "y": 50 + x + e})
    # Far from the limit a lone row's slope score is x e, with kurtosis 9: G / 4 degrees of freedom.
    rows = cp.truncated("y ~ x", data.assign(g=np.arange(4000)), cluster="g", cov="robust")
    assert rows.df_resid == pytest.approx(4000 / 4, rel=0.35)
    # Sums of many rows are normal, and lose almost none.
    assert (
        cp.truncated(
            "y ~ x", data.assign(g=np.arange(4000) // 40), cluster="g", cov="robust"
        ).df_resid
        > 60
    )


def moved_to(fit, theta):
    """The fit, predicting as if its parameters were theta."""
    estimates = replace(fit._indices.estimates, theta=theta)
    return replace(fit, _indices=replace(fit._indices, estimates=estimates))


@pytest.mark.parametrize("kind", ["censored", "truncated", "probability", "latent"])
def test_the_effect_of_a_regressor_that_is_a_limit_moves_the_limit_too(kind):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=500), "grant": rng.integers(1, 4, 500) * 1.0})
    data["y"] = np.clip(1 + data["x"] + data["grant"] / 5 + rng.normal(size=500), 0, data["grant"])

    def mean(fit, grant):
        return fit.predict(data.assign(grant=grant), kind=kind).mean()

    fit = cp.tobit("y ~ x + grant", data, right="grant")
    slope = (mean(fit, data["grant"] + 1e-4) - mean(fit, data["grant"] - 1e-4)) / 2e-4
    assert fit.marginal_effects(kind=kind).params["grant"] == pytest.approx(slope, rel=1e-6)
    fit = cp.tobit("y ~ x + C(grant)", data, right="grant")
    change = mean(fit, 3.0) - mean(fit, 1.0)
    assert fit.marginal_effects(kind=kind).params.iloc[-1] == pytest.approx(change)
