"""The call itself: options, folds, repeats and refusals."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import (
    LogisticRegression,
    Ridge,
    RidgeClassifier,
)

import companion as cp
from companion.highdim.dml.crossfit import draw_folds, out_of_fold
from companion.highdim.dml.estimator import partially_linear
from tests.highdim.dml.helpers import (
    CONTROLS,
    FOLDS,
    dml,
)


@pytest.mark.parametrize("instrument", [None, "z"])
def test_the_functions_on_arrays_give_the_public_estimate(data, instrument):
    X = data[CONTROLS].to_numpy()
    T = data[["y", "d", "z"]].to_numpy()

    def learn(fold):
        return {"ridge": Ridge().fit(X[fold.train], T[fold.train]).predict(X[fold.test])}

    Y, D, Z = T.T
    ell, m, r = out_of_fold(learn, FOLDS, seed=0)["ridge"].T
    by_hand = partially_linear(Y, D, ell, m, Z if instrument else None, r)
    fit = dml(data, learner=Ridge(), folds=FOLDS, instrument=instrument)
    assert_allclose(fit.params["d"], by_hand.theta)
    assert_allclose(fit.residuals["treatment"], by_hand.d, atol=1e-10)


def test_a_dot_leaves_out_the_controls(data):
    few = data[["y", "d", "z", "g", *CONTROLS]]
    for fit in (
        partial(cp.dml, instrument="z", controls=CONTROLS),
        partial(cp.double_selection, always=["z"], controls=CONTROLS),
    ):
        assert_allclose(
            fit("y ~ .", few, cluster="g").params, fit("y ~ d", few, cluster="g").params
        )


@pytest.mark.parametrize("seed", range(4))
def test_a_treatment_that_is_a_step_in_a_control_is_refused(seed):
    x, z, e = np.random.default_rng(seed).normal(size=(3, 3000))
    data = pd.DataFrame({"x": x, "z": z, "d": 1.0 * (x > 0), "y": (x > 0) + x + e})
    with pytest.raises(cp.IdentificationError, match="No residual variation in 'd'"):
        dml(data, controls=["x", "z"])


def test_treatment_that_the_controls_all_but_determine(data):
    for d in (data.a * data.b, np.tanh(data.a)):
        with pytest.raises(cp.IdentificationError, match="No residual variation in 'd'"):
            dml(data.assign(d=d))
    with pytest.warns(cp.InferenceWarning, match=r"\(stack\), the controls predict 99"):
        dml(data.assign(d=data.a + data.z / 30))


def test_an_outcome_that_is_constant_in_one_arm(data):
    data = data.assign(y=data["t"] * (data["c"] > 0))
    fit = dml(data, "y ~ t", model="ate", learner="lasso", repeats=1)
    assert fit.params["t"] == pytest.approx(np.mean(data["c"] > 0), abs=0.05)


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


@pytest.mark.parametrize("learner", ["stack", "tree"])
def test_repeated_people(learner, data):
    data["person"] = data.index
    tenfold = dml(pd.concat([data] * 10), cluster="person", learner=learner, repeats=1)
    assert_allclose(tenfold.bse, dml(data, learner=learner, repeats=1).bse, rtol=0.15)


@pytest.mark.parametrize("learner", ["ols", "ridge", "stack"])
def test_income_in_dollars(learner):
    data = cp.load("k401ksubs").iloc[:2000]
    options = {"controls": "inc + I(inc**2) + age", "folds": data.index % 5, "learner": learner}
    dollars = cp.dml("nettfa ~ e401k", data.assign(inc=1000 * data.inc), **options)
    assert_allclose(dollars.tidy(), cp.dml("nettfa ~ e401k", data, **options).tidy(), rtol=1e-7)


def test_given_folds_follow_dropped_rows(data):
    gaps = dml(data.assign(a=data.a.mask(data.index < 7)), folds=FOLDS)
    assert_allclose(gaps.params, dml(data[7:], folds=FOLDS[7:]).params)
    assert gaps.residuals.index[0] == 7


def test_plot_shows_each_repeat(data):
    fit = dml(data.rename(columns={"d": "$_$"}), "y ~ `$_$`", learner="ols", repeats=3)
    ax = fit.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert_allclose(ax.lines[0].get_ydata().astype(float), np.sort(fit.repeats["estimate"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "late"}, "needs an instrument"),
        ({"learner": "network"}, "learner='network' is not available"),
        ({"learner": Ridge}, "scikit-learn estimator"),
        ({"learner": LogisticRegression()}, "is a classifier"),
        ({"learner": {"outcome": "ols"}}, "must map 'outcome', 'treatment'"),
        ({"cov": "classical"}, "cov='classical' is not available"),
        ({"learner": RidgeClassifier(), "formula": "flag ~ t", "controls": "a"}, "predict_proba"),
        ({"model": "ate", "absorb": "g"}, "Write C.g. among the controls"),
        ({"clip": 0.1}, "applies only to"),
        ({"model": "ate"}, "zeros and ones"),
        ({"model": "ate", "instrument": "z"}, "applies only to"),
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
    assert np.isfinite(dml(data, "x0 ~ x1", controls=data.columns[2:32]).bse).all()


def test_a_classifier_without_probabilities_works_once_calibrated(data):
    learner = {"outcome": "ols", "treatment": CalibratedClassifierCV(RidgeClassifier(), cv=2)}
    fit = dml(data.eval("y = y - d"), "y ~ t", learner=learner, folds=2)
    assert abs(fit.params["t"] - 1) < 3 * fit.bse["t"]


def test_folds_with_the_index_put_right(data):
    folds = pd.Series(FOLDS)[::-1].loc[data.index]
    fits = [dml(data, learner="ols", folds=given) for given in (folds, FOLDS)]
    assert fits[0].params["d"] == fits[1].params["d"]


def test_importing_the_package_leaves_scikit_learn_for_later():
    code = "import sys, companion; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("ignore::companion.errors.InferenceWarning")
def test_fewer_than_five_clusters_get_a_fold_each(data):
    data = data.assign(region=np.arange(len(data)) % 3)
    default = dml(data, cluster="region", learner="ols")
    by_hand = dml(data, cluster="region", learner="ols", folds=data["region"])
    assert_allclose(default.tidy(), by_hand.tidy())


def test_two_clusters_are_sent_to_double_selection(data):
    data = data.assign(region=np.arange(len(data)) % 2)
    with pytest.raises(cp.IdentificationError, match=r"Use cp\.double_selection"):
        dml(data, cluster="region")
    fit = cp.double_selection("y ~ d", data, controls=CONTROLS, cluster="region")
    assert fit.bse["d"] > 0


def test_a_difference_in_differences_is_sent_to_least_squares():
    near, late, e = np.random.default_rng(0).normal(size=(3, 400))
    data = pd.DataFrame({"near": 1.0 * (near > 0), "late": 1.0 * (late > 0)})
    data["d"] = data["near"] * data["late"]
    data["y"] = data["d"] + e
    with pytest.raises(cp.IdentificationError, match=r"difference in differences, use cp\.ols"):
        cp.dml("y ~ d", data, controls="near + late", repeats=1)
    assert cp.ols("y ~ d + near + late", data).bse["d"] < 0.3
