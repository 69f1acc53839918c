"""Controls that matter only together, which the lassos miss."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import companion as cp
from companion.highdim.omitted import missed_controls
from companion.highdim.pairs import missed_pairs


@pytest.mark.parametrize("cluster", [None, "g"])
@pytest.mark.parametrize("origin", [0, 44])
def test_a_hump_is_found_wherever_age_is_measured_from(origin, cluster):
    rng = np.random.default_rng(0)
    age = rng.uniform(25, 63, 1000)
    x, v, e = rng.normal(size=(3, 1000))
    hump = -(((age - 44) / 15) ** 2)
    data = pd.DataFrame({"age": age - origin, "x": x, "g": np.arange(1000) % 20, "d": hump + v})
    data["y"] = data["d"] + hump + e
    fit = cp.double_selection("y ~ d", data, controls="age + I(age**2) + x", cluster=cluster)
    full = cp.ols("y ~ d + age + I(age**2) + x", data, cluster=cluster)
    assert abs(fit.params["d"] - full.params["d"]) < full.bse["d"] / 4
    if origin == 0:  # the lassos then keep the square alone
        assert any(note.startswith("Added 'age'") for note in fit.notes)


@pytest.mark.parametrize("seed", range(8))
def test_against_refitting(seed, monkeypatch):
    monkeypatch.setattr("companion.highdim.omitted._design_effect", lambda *_: 1)
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 8)) + rng.normal(size=(80, 1))
    y = X[:, 0] + 0.2 * (X[:, 3] - X[:, 5]) + rng.normal(size=80)

    def fit(columns):
        return sm.OLS(y, sm.add_constant(X[:, columns])).fit()

    full = fit(range(8))
    chosen = [0]
    if full.compare_f_test(fit(chosen))[1] < 0.05:
        for j in 1 + np.argsort(-abs(full.tvalues[2:])):
            if full.compare_f_test(fit(chosen))[0] <= 1:
                break
            chosen.append(j)

    redundant = np.column_stack([X, X[:, 1] + X[:, 2]])
    centred = redundant - redundant.mean(axis=0)
    missed = missed_controls((y - y.mean())[:, None], centred, np.arange(9) == 0, 79)
    assert [0, *np.flatnonzero(missed)] == sorted(chosen)


@pytest.mark.parametrize("copies", [1, 5])
def test_the_test_keeps_its_size_with_clusters_and_heteroskedasticity(copies):
    rng = np.random.default_rng(0)
    cluster = np.arange(100).repeat(copies)
    rejected = []
    for _ in range(400):
        X = rng.normal(size=(100, 5))[cluster]
        T = X[:, :1] * rng.normal(size=(100, 1))[cluster]
        none = np.zeros(5, dtype=bool)
        rows = len(X) - 1
        missed = missed_controls(T - T.mean(), X - X.mean(axis=0), none, rows, cluster)
        rejected.append(missed.any())
    assert 0.02 < np.mean(rejected) < 0.09


@pytest.mark.parametrize("cluster", [None, "g"])
def test_a_hump_is_found_among_more_controls_than_rows(cluster):
    rng = np.random.default_rng(0)
    age = rng.uniform(25, 63, 300)
    v, e = rng.normal(size=(2, 300))
    hump = -(((age - 44) / 10) ** 2)
    X = pd.DataFrame(rng.normal(size=(300, 600))).add_prefix("x").assign(age=age, z=age**2)
    data = X.assign(g=np.arange(300) % 60, d=hump + v, y=2 * hump + v + e)
    fit = cp.double_selection("y ~ d", data, controls=list(X), cluster=cluster)
    oracle = sm.OLS(data["y"], sm.add_constant(data[["d", "age", "z"]])).fit()
    assert {"age", "z"} <= set(fit.selected)
    assert abs(fit.params["d"] - oracle.params["d"]) < oracle.bse["d"]


def test_pairs_of_noise_stay_out():
    rng = np.random.default_rng(0)
    entered = []
    for _ in range(100):
        X = rng.normal(size=(100, 60)).repeat(2, axis=1) + 0.2 * rng.normal(size=(100, 120))
        T = rng.normal(size=(100, 1))
        none = np.zeros(120, dtype=bool)
        entered.append(missed_pairs(T - T.mean(), X - X.mean(axis=0), none, 50, None).any())
    assert np.mean(entered) < 0.05


def test_a_control_that_varies_mostly_in_a_few_clusters_is_found():
    """Its own signal would inflate a variance that was estimated without it."""
    rng = np.random.default_rng(0)
    cluster = np.arange(60).repeat(10)
    X = rng.normal(size=(600, 4))
    X[:, 0] *= np.where(cluster < 2, 20, 1)
    T = X[:, :1] + rng.normal(size=(600, 1))
    missed = missed_controls(T - T.mean(), X - X.mean(axis=0), np.zeros(4, bool), 599, cluster)
    assert missed[0]


def test_partialling_out_keeps_a_pair_together():
    """The lasso for the outcome finds at most half of the hump."""
    rng = np.random.default_rng(0)
    age = rng.uniform(25, 63, 1000)
    v, e = rng.normal(size=(2, 1000))
    hump = -(((age - 44) / 15) ** 2)
    data = pd.DataFrame({"age": age, "z": age**2, "d": age / 20 + hump / 2 + v, "y": 2 * hump + e})
    fit = cp.double_selection("y ~ d", data, controls="age + z", method="partialling-out")
    full = sm.OLS(data["y"], sm.add_constant(data[["d", "age", "z"]])).fit()
    assert len(fit.selected_by["y"]) < 2
    assert fit.params["d"] == pytest.approx(full.params["d"])


def test_middling_confounders_are_found_among_as_many_candidates_as_rows():
    rng = np.random.default_rng(0)
    found = {"jackknife": 0, "robust": 0}
    for _ in range(10):
        data = pd.DataFrame(rng.normal(size=(200, 200))).add_prefix("x")
        call = {"controls": list(data)}
        index = data.iloc[:, :10].sum(axis=1) / np.sqrt(10)
        data = data.assign(d=index + rng.normal(size=200), y=index + rng.normal(size=200))
        for cov in found:
            fit = cp.double_selection("y ~ d", data, cov=cov, **call)
            found[cov] += len(set(fit.selected) & set(data.columns[:10]))
    assert found["robust"] < 80 < found["jackknife"]  # of 100. The first is by the lassos alone


@pytest.mark.parametrize("p", [30, 200])
def test_confounders_that_cancel_in_the_outcome_are_found(p):
    rng = np.random.default_rng(0)
    found = []
    for _ in range(10):
        X = pd.DataFrame(rng.normal(size=(200, p))).add_prefix("x")
        v, e = rng.normal(size=(2, 200))
        index = X["x0"] + X["x1"] + X["x2"]
        d = 0.15 * index + v
        data = X.assign(d=d, y=-4 * d + 0.6 * index + e)  # so E[y | X] = 0
        fit = cp.double_selection("y ~ d", data, controls=list(X))
        found.append({"x0", "x1", "x2"} <= set(fit.selected))
    assert all(found)


def test_a_hump_that_cancels_in_the_outcome_is_found():
    rng = np.random.default_rng(0)
    age = rng.uniform(4, 6, 200)
    v, e = rng.normal(size=(2, 200))
    hump = -3 * (age - 5) ** 2
    d = 0.1 * hump + v
    T = np.column_stack([-10 * d + hump + e, d])
    X = np.column_stack([age, age**2])
    none = np.zeros(2, dtype=bool)
    assert missed_pairs(T - T.mean(axis=0), X - X.mean(axis=0), none, 50, None).all()


@pytest.mark.parametrize("cluster", [None, "g"])
def test_a_control_that_bears_on_the_gap_between_two_treatments_is_kept(cluster):
    rng = np.random.default_rng(0)
    for _ in range(5):
        X = pd.DataFrame(rng.normal(size=(300, 200))).add_prefix("x")
        shared, own, e = rng.normal(size=(3, 300))
        data = X.assign(a=shared, b=shared + (own + X["x0"]) / 10, y=e, g=np.arange(300) // 3)
        fit = cp.double_selection("y ~ a + b", data, controls=X.columns, cluster=cluster)
        assert "x0" in fit.selected_by["b"]


def test_near_misses_do_not_run_away_with_few_clusters():
    """Each false entry lowers the bar, and unchecked it would end at 49 columns."""
    walks = np.random.default_rng(0).normal(size=(12, 10, 202)).cumsum(axis=1).reshape(120, -1)
    X = pd.DataFrame(walks[:, 2:]).add_prefix("x")
    state, year = np.divmod(np.arange(120), 10)
    data = X.assign(y=walks[:, 0], d=walks[:, 1], state=state, year=year)
    panel = {"absorb": ["state", "year"], "cluster": "state"}
    assert len(cp.double_selection("y ~ d", data, controls=list(X), **panel).selected) < 30
