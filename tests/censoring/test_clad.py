import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from companion.censoring import powell
from tests.agreement.censoring import DEGENERATE, compare, fit_clad
from tests.reference import cases, read_cases

BASE = "hours ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"


@pytest.mark.parametrize("shuffle", [None, 1, 2])
@pytest.mark.parametrize("case", cases("clad", lambda case: case["id"] not in DEGENERATE))
def test_matches_or_beats_quantreg_in_any_row_order(case, shuffle):
    best = case["results"].get("best", case["results"])
    assert fit_clad(case, shuffle).objective <= best["objective"] * (1 + 1e-9)


@pytest.mark.parametrize("case", cases("clad", lambda case: "_rq_" in case["id"]))
def test_without_limits_it_is_quantile_regression(case):
    assert_allclose(*compare("clad", case)["coef"], rtol=case["tolerance"]["coef_rtol"])


@pytest.mark.parametrize(
    ("name", "lowest", "reason"),
    [
        ("affairs_50", 413.5, "only 7 of 601 fitted values"),
        ("tobacco_50", 16.4758, r"only \d+ of 2,724 fitted values"),
        ("charity_50", 13060.72, "do not pin down 'Intercept', 'resplast'"),
    ],
)
def test_a_degenerate_minimum_is_refused_and_the_named_quantile_works(name, lowest, reason):
    case = read_cases("clad")[name]
    with pytest.raises(
        cp.IdentificationError, match=f"median .* not identified.*{reason}"
    ) as error:
        fit_clad(case)
    assert float(re.search(r"found, ([\d.]+)", str(error.value))[1]) <= lowest
    tau = float(re.search(r"higher quantile, such as quantile=(0.\d+)", str(error.value))[1])
    assert fit_clad(case | {"options": case["options"] | {"tau": tau}}).n_uncensored_fits > 300


def test_ninety_five_percent_censoring_is_refused():
    x, e = np.random.default_rng(0).normal(size=(2, 1000))
    with pytest.raises(cp.IdentificationError, match=r"only \d+ of 1,000 fitted values"):
        cp.clad("y ~ x", pd.DataFrame({"x": x, "y": np.maximum(x + e - 2.33, 0)}))


@pytest.mark.parametrize("seed", range(8))
def test_finds_the_global_minimum_over_every_vertex(seed):
    rng = np.random.default_rng(seed)
    X, w = np.c_[np.ones(40), rng.normal(size=(40, 2))], rng.uniform(1, 2, 40)
    y, tau = np.clip(X @ [1, 1, 0.5] + rng.standard_t(3, 40), 0, 3), rng.uniform(0.4, 0.7)
    bases = np.array([*combinations(range(40), 3)])
    u = y - np.clip(np.linalg.solve(X[bases], y[bases, None])[..., 0] @ X.T, 0, 3)
    data = pd.DataFrame({"y": y, "a": X[:, 1], "b": X[:, 2], "w": w})
    fit = cp.clad("y ~ a + b", data, right=3, quantile=tau, weights="w", bootstrap=0)
    assert fit.objective == pytest.approx((u * (tau - (u < 0)) @ w).min(), rel=1e-10)


def test_mroz_gives_one_answer_in_any_row_order():
    mroz = cp.load("mroz")
    fits = [cp.clad(BASE, mroz.sample(frac=1, random_state=r), bootstrap=20) for r in range(3)]
    for fit in fits:
        assert np.abs(mroz["hours"] - fit.predict(mroz)).sum() <= 392_245.90
        assert 2 * fit.objective == pytest.approx(np.abs(mroz["hours"] - fit.predict(mroz)).sum())
        assert_allclose(fit.tidy(), fits[0].tidy(), rtol=1e-9)


def test_a_search_on_part_of_a_large_sample_ends_at_the_same_minimum(monkeypatch):
    mroz = cp.load("mroz")
    whole = cp.clad(BASE, mroz, bootstrap=0)
    monkeypatch.setattr(powell, "SEARCH_ROWS", 300)
    assert cp.clad(BASE, mroz, bootstrap=0).objective == pytest.approx(whole.objective, rel=1e-9)


def test_a_wild_outcome_changes_nothing():
    mroz = cp.load("mroz")
    wild = mroz.assign(hours=mroz["hours"].mask(mroz["hours"] > 4000, 1e12))
    assert_allclose(
        cp.clad(BASE, wild, bootstrap=0).params, cp.clad(BASE, mroz, bootstrap=0).params
    )


def test_bootstrap_errors_match_powell_s_formula_and_respect_clusters():
    x, e = np.random.default_rng(0).normal(size=(2, 2000))
    data = pd.DataFrame({"x": x, "y": np.maximum(0.5 + x + e, 0), "person": np.arange(2000)})
    X = np.c_[np.ones(2000), x][0.5 + x > 0]
    expected = np.sqrt(np.pi / 2 * np.diag(np.linalg.inv(X.T @ X)))
    fit = cp.clad("y ~ x", data, bootstrap=200)
    assert_allclose(fit.bse, expected, rtol=0.3)
    copies = cp.clad("y ~ x", pd.concat([data] * 5), bootstrap=200, cluster="person")
    assert_allclose(copies.bse, fit.bse, rtol=0.25)


def test_estimates_only():
    fit = cp.clad("hours ~ exper", cp.load("mroz"), bootstrap=0, starts=3)
    assert fit.bse.isna().all()
    assert fit.starts == 3
    with pytest.raises(cp.IdentificationError, match="no standard errors"):
        fit.wald_test("exper = 0")


def test_progress_bar(capsys):
    cp.clad("hours ~ exper", cp.load("mroz"), bootstrap=5, progress=True)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option",
    [{"quantile": 50}, {"bootstrap": 1}, {"starts": 0}, {"cov": "classical"}, {"seed": -1}],
)
def test_bad_options(option):
    with pytest.raises(cp.InputError, match=next(iter(option))):
        cp.clad("hours ~ exper", cp.load("mroz"), **option)


def test_a_heap_at_the_median_gives_no_standard_error_of_zero():
    rng = np.random.default_rng(0)
    hours = rng.choice([0, 20, 40, 50], 600, p=[0.15, 0.1, 0.6, 0.15])
    with pytest.warns(cp.InferenceWarning, match="bootstrap fails"):
        fit = cp.clad("y ~ x", pd.DataFrame({"y": hours, "x": rng.normal(size=600)}), bootstrap=20)
    assert_allclose(fit.params, [40, 0], atol=1e-9)
    assert fit.bse.isna().all()


def test_rounding_does_not_steer_the_bootstrap_along_flat_edges():
    mroz, formula = cp.load("mroz"), "hours ~ nwifeinc + educ + exper + expersq + age + kidslt6"
    errors = [
        cp.clad(formula, mroz.assign(nwifeinc=k * mroz["nwifeinc"]), bootstrap=200).bse["kidslt6"]
        for k in (1, 3, 7)
    ]
    assert errors == pytest.approx([errors[0]] * 3, rel=1e-3)


def test_n_jobs_is_checked_without_a_bootstrap():
    with pytest.raises(cp.InputError, match="n_jobs"):
        cp.clad("hours ~ educ", cp.load("mroz"), bootstrap=0, n_jobs="x")
