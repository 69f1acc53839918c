import numpy as np
import pandas as pd
import pytest

import companion as cp
from companion.smoothing.binned import search
from companion.smoothing.binned.rows import BinnedRows
from companion.smoothing.kernels import GAUSSIAN
from companion.smoothing.repeats import near_repeats
from tests.smoothing.plain import SHAPES, cross_validation


def elections(x, copies, seed=0):
    """Each row's copies share its x and nearly all of its error."""
    rng = np.random.default_rng(seed)
    once = pd.DataFrame({"x": x, "y": np.sin(6 * x) + rng.normal(0, 0.5, len(x))})
    repeated = pd.concat([once] * copies).rename_axis("election").reset_index()
    return once, repeated.assign(y=repeated["y"] + rng.normal(0, 0.1, len(repeated)))


@pytest.mark.parametrize(
    ("n", "copies", "decimals"), [(1500, 2, 15), (1500, 2, 3), (100, 10, 15), (60, 40, 15)]
)
def test_repeated_values_do_not_collapse_the_bandwidth(n, copies, decimals):
    once, repeated = elections(np.random.default_rng(1).uniform(size=n).round(decimals), copies)
    fit = cp.kernel_regression("y ~ x", repeated)
    expected = cp.kernel_regression("y ~ x", once).bandwidth["x"]
    assert fit.bandwidth["x"] == pytest.approx(expected, rel=0.2)
    assert "leaves them out together" in fit.notes[0]


@pytest.mark.parametrize("jitter", [1e-9, 1e-4, 1e-3])
@pytest.mark.parametrize(("n", "copies"), [(1500, 2), (100, 10)])
def test_nor_do_values_that_nearly_repeat(n, copies, jitter):
    rng = np.random.default_rng(1)
    once, repeated = elections(rng.uniform(size=n), copies)
    near = repeated.assign(x=rng.normal(repeated["x"], jitter))
    fit = cp.kernel_regression("y ~ x", near)
    assert fit.bandwidth["x"] > cp.kernel_regression("y ~ x", once).bandwidth["x"] / 3
    assert "nearly repeat" in fit.notes[0]
    at = np.linspace(0.2, 0.8, 13)
    declared = cp.kernel_regression("y ~ x", near, bandwidth=fit.bandwidth, cluster="election")
    assert fit.band(at)["se"].median() > 0.8 * declared.band(at)["se"].median()


@pytest.mark.parametrize("shape", ["normal", "skewed", "long tails", "gap", "heaped"])
def test_independent_rows_are_not_taken_for_near_repeats(shape):
    x = SHAPES[shape](np.random.default_rng(0), 3000)
    rows = BinnedRows(x[:, None], x[:, None])
    assert all(near_repeats(rows, share * rows.spread) is None for share in (1e-4, 1e-3, 1e-2))


@pytest.mark.parametrize("seed", range(4))
def test_nor_do_repeats_when_the_curve_is_flat(seed):
    _, repeated = elections(np.random.default_rng(seed).uniform(size=50), 5, seed)
    flat = repeated.assign(y=repeated["y"] - np.sin(6 * repeated["x"]))
    assert cp.kernel_regression("y ~ x", flat).bandwidth["x"] > 0.01


def test_the_criterion_shown_is_then_the_one_that_leaves_out_each_value():
    _, d = elections(np.random.default_rng(1).uniform(size=60), 3)
    x, y = d["x"].to_numpy(), d["y"].to_numpy()
    expected = cross_validation(x, y, 0.1, 1, GAUSSIAN, x, np.ones(180))
    assert cp.kernel_regression("y ~ x", d).cv_curve([0.1]).item() == pytest.approx(expected)


def test_repeated_values_of_two_regressors():
    x, z = np.random.default_rng(1).uniform(size=(2, 150))
    once, repeated = elections(x, 3)
    fit = cp.kernel_regression("y ~ x + z", repeated.assign(z=np.tile(z, 3)))
    expected = cp.kernel_regression("y ~ x + z", once.assign(z=z)).bandwidth["x"]
    assert fit.bandwidth["x"] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("values", [np.array([0.0, 1, 2, 5, 10, 50]), np.arange(18, 78)])
def test_a_discrete_regressor_keeps_its_jagged_means(values):
    rng = np.random.default_rng(2)
    level = rng.integers(len(values), size=12_000)
    y = rng.normal(size=len(values))[level] + rng.normal(size=12_000)
    d = pd.DataFrame({"x": values[level], "y": y})
    fit = cp.kernel_regression("y ~ x", d)
    np.testing.assert_allclose(fit.predict(values), d.groupby("x")["y"].mean(), atol=0.05)


def test_the_smallest_bandwidth_is_flagged_and_clustering_mends_it():
    shocks = np.random.default_rng(3).normal(size=40)
    state = np.repeat(np.arange(40), 10)
    d = pd.DataFrame({"x": state, "y": shocks[state]})
    with pytest.warns(cp.InferenceWarning, match=r"smallest bandwidth.*use cluster="):
        cp.kernel_regression("y ~ x", d)
    assert cp.kernel_regression("y ~ x", d, cluster="x").bandwidth["x"] > 1


def error(truth, n, d, noise):
    rng = np.random.default_rng(4)
    X = pd.DataFrame(rng.normal(size=(n, d))).add_prefix("x")
    new = pd.DataFrame(rng.uniform(-1, 1, (200, d))).add_prefix("x")
    fit = cp.kernel_regression("y ~ .", X.assign(y=truth(X) + rng.normal(0, noise, n)))
    return np.sqrt(np.mean((fit.predict(new) - truth(new)) ** 2))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_more_rows_give_a_better_curve(d, monkeypatch):
    monkeypatch.setattr(search, "FINE_POINTS", 300)  # so that small samples meet the limit

    def truth(X):
        return np.sin(2 * X["x0"]) + 0.5 * X.iloc[:, -1]

    assert error(truth, 4000, d, 0.3) < 0.6 * error(truth, 200, d, 0.3)


def test_many_rows_reveal_a_curve_too_faint_for_a_subsample():
    def truth(X):
        return 0.1 * np.sin(2 * X["x0"]) + X["x1"]

    assert error(truth, 100_000, 2, 1.0) < 0.03  # a plane misses by 0.06


def test_many_rows_reveal_a_fine_ripple():
    def truth(X):
        return np.sin(150 * X["x0"])

    assert error(truth, 100_000, 1, 1.0) < 0.12


def test_the_lower_of_two_dips_in_a_flat_criterion_is_found():
    fit = cp.kernel_regression("e401k ~ inc", cp.load("k401ksubs"))
    assert fit.cv_curve(fit.bandwidth).item() <= fit.cv_curve(np.arange(3, 13)).min()
