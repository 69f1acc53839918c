"""Double machine learning: learners, folds, weak instruments and overlap."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import companion as cp
from companion.highdim.learners import draw_folds
from companion.highdim.series import RIDGE_PENALTIES, LinearLearner, Task, forward_selection
from companion.highdim.terms import best_step

CONTROLS = ["a", "b", "c", "flag"]
FOLDS = np.arange(400) // 80


def dml(data, formula="y ~ d", **options):
    return cp.dml(formula, data, **{"controls": CONTROLS} | options)


def out_of_fold(model, X, y):
    return cross_val_predict(model, X, y, cv=PredefinedSplit(FOLDS))


def test_clustered_errors_by_hand(data):
    y, d = (data[v] - out_of_fold(LinearRegression(), data[CONTROLS], data[v]) for v in "yd")
    theta = y @ d / (d @ d)
    totals = (d * (y - theta * d)).groupby(data.g).sum()
    fit = dml(data, learner="ols", folds=FOLDS, cluster="g")
    assert_allclose(fit.residuals, np.column_stack([y, d]))
    assert fit.params["d"] == pytest.approx(theta)
    assert fit.bse["d"] == pytest.approx(np.sqrt(50 / 49 * 399 / 400 * totals @ totals) / (d @ d))
    assert_allclose(fit.errors["rmse"], np.sqrt([np.mean(y**2), np.mean(d**2)]))
    assert fit.df_resid == 49


def test_ridge_is_scikit_learns_at_the_best_penalty(data):
    X = StandardScaler().fit_transform(data[CONTROLS])
    tried = [out_of_fold(Ridge(alpha=320 * penalty), X, data.d) for penalty in RIDGE_PENALTIES]
    best = min(tried, key=lambda fitted: np.sum((data.d - fitted) ** 2))
    assert_allclose(dml(data, learner="ridge", folds=FOLDS).predictions["treatment"], best)


def test_forward_selection_against_refitting_everything():
    rng = np.random.default_rng(1)
    B = np.column_stack([np.ones(200), rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))])
    T = B[:, 3:8] @ rng.normal(size=(5, 2)) + rng.normal(size=(200, 2))

    def loss(columns):
        E = T - B[:, columns] @ np.linalg.lstsq(B[:, columns], T)[0]
        return np.linalg.slogdet(E.T @ E)[1]

    expected = [0, 1]
    for _ in range(4):
        expected.append(min(set(range(13)) - set(expected), key=lambda j: loss([*expected, j])))
    chosen, gains = forward_selection(np.c_[B, T].T @ np.c_[B, T], 2, 2, 4, 0)
    assert chosen.tolist() == expected
    assert gains[0] == pytest.approx(198 * (loss(expected[:2]) - loss(expected[:3])))


def test_each_series_tuning_is_least_squares_on_its_terms(data):
    X, T = data[CONTROLS].to_numpy(), data[["y", "d"]].to_numpy() + data[["a"]].to_numpy() ** 2
    learner = LinearLearner("series", Task(X, None, T, np.ones(400, dtype=bool), None))
    train, test = np.arange(300), np.arange(300, 400)
    B = np.hstack([terms for _, terms in learner.terms.blocks(np.arange(400))]).T
    tunings = learner.tunings(learner.cross_products(train), train)
    assert any(np.any(np.diff(columns) < 0) for columns, _ in tunings)
    for (columns, _), ours in zip(tunings, learner([test])(0, train, 0), strict=True):
        expected = B[test][:, columns] @ np.linalg.lstsq(B[train][:, columns], T[train])[0]
        assert_allclose(ours.T, expected.clip(T.min(axis=0), T.max(axis=0)), atol=1e-7)


def test_a_dot_leaves_out_the_controls(data):
    few = data[["y", "d", "z", "g", *CONTROLS]]
    for fit in (
        partial(cp.dml, instrument="z", controls=CONTROLS),
        partial(cp.double_selection, always=["z"], controls=CONTROLS),
    ):
        assert_allclose(
            fit("y ~ .", few, cluster="g").params, fit("y ~ d", few, cluster="g").params
        )


def test_default_removes_curved_confounding_that_ols_cannot(data):
    curve = data.a**2 + data.b * data.c
    data = data.assign(d=data.d + curve, y=data.y + 2 * curve)
    assert dml(data).params["d"] == pytest.approx(1, abs=0.12)
    assert dml(data, learner="ols").params["d"] > 1.4


@pytest.mark.parametrize("cuts", [[0.3], [-0.8, 0.1, 1.1]])
def test_default_removes_confounding_through_jumps(cuts):
    rng = np.random.default_rng(0)
    a, b, v, e = rng.normal(size=(4, 5000))
    steps = 3 * (np.digitize(a, cuts) % 2)
    data = pd.DataFrame({"a": a, "b": b, "d": steps + b + v, "y": 2 * steps + b + v + e})
    fit = dml(data, controls=["a", "b"])
    assert abs(fit.params["d"] - v @ (v + e) / (v @ v)) < fit.bse["d"] / 2  # had we known them
    moved = data.assign(a=7 - 1e6 * a).sample(frac=1, random_state=0)
    assert_allclose(dml(moved, controls=["a", "b"]).params, fit.params, rtol=1e-6)


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_best_step_against_refitting_at_every_cut(digits):
    rng = np.random.default_rng(1)
    x = np.sort(rng.normal(size=90).round(digits))
    y, B = rng.normal(size=90) + 2 * (x > 0.2), np.array([np.ones(90), x, abs(x - 0.5)])
    smooth = sm.OLS(y, B.T).fit()
    fits = {cut: sm.OLS(y, np.c_[x >= cut, B.T]).fit(cov_type="HC0") for cut in np.unique(x)[1:]}
    place = min(fits, key=lambda cut: fits[cut].ssr)
    score = min(smooth.ssr - fits[place].ssr, fits[place].tvalues[0] ** 2)
    assert best_step(x, B, y[None], None) == pytest.approx((score, place))


@pytest.mark.parametrize("seed", range(4))
def test_a_treatment_that_is_a_step_in_a_control_is_refused(seed):
    x, z, e = np.random.default_rng(seed).normal(size=(3, 3000))
    data = pd.DataFrame({"x": x, "z": z, "d": 1.0 * (x > 0), "y": (x > 0) + x + e})
    with pytest.raises(cp.IdentificationError, match="No residual variation in 'd'"):
        dml(data, controls=["x", "z"])


def test_an_outcome_that_is_constant_in_one_arm(data):
    data = data.assign(y=data["t"] * (data["c"] > 0))
    fit = dml(data, "y ~ t", model="ate", learner="lasso", repeats=1)
    assert fit.params["t"] == pytest.approx(np.mean(data["c"] > 0), abs=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_rounding_does_not_choose_among_equal_terms(seed):
    rng = np.random.default_rng(seed)
    a, (b, v, e) = rng.integers(3, size=120), rng.normal(size=(3, 120))
    data = pd.DataFrame({"a": a, "b": b, "t": 1.0 * ((a == 1) + v > 0.5)})
    data["y"] = data["t"] + 2 * (a == 1) + e
    fits = [
        dml(x, "y ~ t", controls=["a", "b"], model="ate")
        for x in (data, data.eval("a = 3 - 7 * a"))
    ]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-6)


def test_one_wild_control_value(data):
    typo = data.assign(a=data.a.mask(data.index == 0, 9999))
    assert_allclose(dml(typo).params, dml(data).params, atol=0.08)
    with pytest.warns(cp.InferenceWarning, match="One row holds"):
        dml(typo, learner="ols")


@pytest.mark.parametrize("learner", ["ridge", "lasso", "boosting"])
@pytest.mark.parametrize("model", ["partially-linear", "att"])
def test_named_learners_find_the_effect(learner, model, data):
    data["y"] -= data.d
    fit = dml(data, "y ~ t", learner=learner, model=model, folds=2, repeats=1, controls=["a", "b"])
    assert abs(fit.params["t"] - 1) < 3 * fit.bse["t"] < 1.2


def test_best_chooses_for_each_nuisance(data):
    data["y"] = 8 * (data.a > 0.4) * (data.b > 0.2) + data.c
    fit = dml(data, learner="best", folds=2, repeats=1)
    assert fit.errors.loc["outcome", "learner"] in ("tree", "forest", "boosting")
    assert fit.errors.loc["treatment", "learner"] in ("series", "ridge", "lasso")


def test_mapping_with_a_classifier(data):
    learner = {"outcome": "ols", "treatment": LogisticRegression(C=1e12, tol=1e-10)}
    mapped = dml(data, "y ~ t", model="ate", learner=learner)
    assert_allclose(mapped.tidy(), dml(data, "y ~ t", model="ate", learner="ols").tidy(), rtol=1e-3)
    assert not hasattr(learner["treatment"], "coef_")


def test_one_seed_governs_folds_and_nested_learners(data):
    forest = make_pipeline(StandardScaler(), RandomForestRegressor(3))
    options = {"learner": forest, "folds": 2, "repeats": 5}
    fit = dml(data, **options)
    pd.testing.assert_frame_equal(fit.repeats, dml(data, **options).repeats, check_exact=True)
    assert fit.repeats["estimate"].nunique() == 5
    assert "Repeats: 5, from" in repr(fit).replace("\n", " ")
    assert forest[-1].random_state is None
    given = (dml(data, learner=forest, folds=FOLDS % 2, seed=seed) for seed in (1, 2))
    assert len({fit.params["d"] for fit in given}) == 2


def test_a_searchs_own_splitter_is_seeded(data):
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 0.5, 1, 2]}, cv=KFold(2, shuffle=True))
    first, second = (dml(data, learner=search, folds=FOLDS % 2).params["d"] for _ in range(2))
    assert first == second


@pytest.mark.parametrize("repeats", [1, 3])
def test_n_jobs_changes_nothing(repeats, data):
    assert_allclose(
        dml(data, repeats=repeats, n_jobs=2).repeats, dml(data, repeats=repeats).repeats
    )


def test_folds_are_even_and_keep_clusters_whole(data):
    rng, treated = np.random.default_rng(0), 1.0 * (np.arange(400) < 10)
    folds = draw_folds(rng, 5, treated, None)
    assert np.bincount(folds).tolist() == [80] * 5
    assert np.bincount(folds, treated).tolist() == [2] * 5
    folds = pd.Series(draw_folds(rng, 5, treated, data.g.to_numpy()))
    assert folds.groupby(data.g).nunique().max() == 1


@pytest.mark.parametrize("learner", ["series", "tree"])
def test_repeated_people(learner, data):
    data["person"] = data.index
    tenfold = dml(pd.concat([data] * 10), cluster="person", learner=learner, repeats=1)
    assert_allclose(tenfold.bse, dml(data, learner=learner, repeats=1).bse, rtol=0.15)


@pytest.mark.parametrize("learner", ["ols", "ridge", "series"])
def test_income_in_dollars(learner):
    data = cp.load("k401ksubs").iloc[:2000]
    options = {"controls": "inc + I(inc**2) + age", "folds": data.index % 5, "learner": learner}
    dollars = cp.dml("nettfa ~ e401k", data.assign(inc=1000 * data.inc), **options)
    assert_allclose(dollars.tidy(), cp.dml("nettfa ~ e401k", data, **options).tidy(), rtol=1e-7)


def test_given_folds_follow_dropped_rows(data):
    gaps = dml(data.assign(a=data.a.mask(data.index < 7)), folds=FOLDS)
    assert_allclose(gaps.params, dml(data[7:], folds=FOLDS[7:]).params)
    assert gaps.residuals.index[0] == 7


@pytest.mark.filterwarnings("ignore:The instrument")
@pytest.mark.parametrize("strength", [0, 0.1, 0.15, 0.5])
def test_anderson_rubin_against_a_grid(strength, data):
    data["d"] -= (1 - strength) * data.z
    folds = np.random.default_rng(0).integers(5, size=(400, 3))
    grid, accepted = np.tan(np.linspace(-1.57, 1.57, 801)), []
    for column in folds.T:
        y, d, z = dml(data, instrument="z", learner="ols", folds=column).residuals.to_numpy().T
        psi = z * (y - grid[:, None] * d)
        accepted.append(400 * psi.mean(axis=1) ** 2 / psi.var(axis=1) <= 1.959964**2)
    fit = dml(data, instrument="z", learner="ols", folds=folds)
    found = fit.anderson_rubin()
    assert [theta in found for theta in grid] == (np.sum(accepted, axis=0) >= 2).tolist()
    assert (fit.pvalues["d"] > 0.05) == (0 in found)
    assert fit.conf_int().loc["d"].tolist() == [found.intervals[0][0], found.intervals[-1][1]]


def test_weak_instrument_never_shows_a_wald_interval():
    ajr, controls = cp.load("ajr"), "Latitude + Latitude2 + Africa + Asia + Namer + Samer"
    with pytest.warns(cp.InferenceWarning, match="'logMort' is weak"):
        fit = dml(ajr, "GDP ~ Exprop", controls=controls, instrument="logMort", repeats=25)
    assert not fit.anderson_rubin().bounded
    assert fit.conf_int().loc["Exprop"].tolist() == [-np.inf, np.inf]
    assert fit.wald_test("Exprop = 50").pvalue > 0.05
    assert "Anderson-Rubin" in cp.compare({"DML": fit}).to_latex()


def test_first_stage_f_is_the_robust_one(data):
    fit = dml(data, instrument="z", repeats=1)
    t = cp.ols("treatment ~ instrument - 1", fit.residuals).tvalues["instrument"]
    assert fit.first_stage_f == pytest.approx(t**2 * 400 / 399)


def test_perfect_compliance_is_no_instrument_at_all(data):
    fit = dml(data.assign(z=data.d), instrument="z", learner="ols")
    assert_allclose(fit.params, dml(data, learner="ols").params)


def test_poor_overlap():
    x, e = np.random.default_rng(0).normal(size=(2, 2000))
    noise = np.random.default_rng(1).logistic(size=2000)
    data = pd.DataFrame({"x": x, "t": noise < 8 * x, "y": (noise < 8 * x) + x + e})
    with pytest.warns(cp.InferenceWarning, match=r"Poor overlap: [45]\d\.\d% .* within 0.01"):
        fit = cp.dml("y ~ t", data, controls=["x"], model="ate")
    assert fit.bse.isna().all() and fit.repeats["se"].isna().all()
    moderate = data[fit.predictions["treatment"].between(0.1, 0.9)]
    trimmed = cp.dml("y ~ t", moderate, controls=["x"], model="ate")
    assert abs(trimmed.params["t"] - 1) < 3 * trimmed.bse["t"] < 0.5
    for model in ("ate", "att"):
        with pytest.raises(cp.IdentificationError, match="No overlap"):
            cp.dml("y ~ t", data.assign(t=x > 0), controls=["x"], model=model, learner="tree")


def test_treatment_that_the_controls_all_but_determine(data):
    with pytest.raises(cp.IdentificationError, match="No residual variation in 'd'"):
        dml(data.assign(d=data.a * data.b))
    with pytest.warns(cp.InferenceWarning, match="controls predict (99|100)"):
        dml(data.assign(d=np.tanh(data.a)))


def test_plot_shows_each_repeat(data):
    fit = dml(data.rename(columns={"d": "$_$"}), "y ~ `$_$`")
    ax = fit.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert_allclose(ax.lines[0].get_ydata().astype(float), np.sort(fit.repeats["estimate"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "late"}, "model='late' is not available"),
        ({"learner": "network"}, "learner='network' is not available"),
        ({"learner": Ridge}, "scikit-learn estimator"),
        ({"learner": LogisticRegression()}, "is a classifier"),
        ({"learner": {"outcome": "ols"}}, "must map 'outcome', 'treatment'"),
        ({"cov": "classical"}, "cov='classical' is not available"),
        ({"weights": "flag"}, "does not take weights"),
        ({"clip": 0.1}, "applies only to"),
        ({"model": "ate"}, "zeros and ones"),
        ({"model": "ate", "instrument": "z"}, "apply only to"),
        ({"instrument": ["z", "t"]}, "one column"),
        ({"instrument": "a"}, "controls use 'a'"),
        ({"formula": "y ~ d + t"}, "one treatment"),
        ({"folds": 1}, "from 2 to 400"),
        ({"folds": 51, "cluster": "g"}, "from 2 to 50"),
        ({"repeats": 10**9}, "10,000"),
        ({"folds": FOLDS[1:]}, "must have shape"),
        ({"folds": FOLDS, "repeats": 2}, "labels for 1"),
        ({"folds": FOLDS * 0}, "from 2 to"),
        ({"folds": np.where(FOLDS, FOLDS, np.nan)}, "none missing"),
        ({"folds": np.arange(400) % 5, "cluster": "g"}, "splits a cluster"),
        ({"folds": pd.Series(FOLDS)[::-1]}, "different index"),
        ({"formula": "y ~ I(a > 2.6)", "controls": ["b"], "model": "ate"}, "rows to learn from"),
    ],
)
def test_refusals(options, message, data):
    with pytest.raises((cp.InputError, cp.IdentificationError), match=message):
        dml(data, **options)


def test_too_many_controls():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 5003))).add_prefix("x")
    with pytest.raises(cp.InputError, match="limit of 5,000"):
        cp.dml("x0 ~ x1", data, controls=data.columns[2:])
    with pytest.raises(cp.IdentificationError, match="cannot fit 30 controls"):
        cp.dml("x0 ~ x1", data, controls=data.columns[2:32], learner="ols")
