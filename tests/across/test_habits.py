"""What someone used to R or Stata types first either works or is told what to type."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(240), 4)
    z, u, e = rng.normal(size=(3, 240))
    x = 0.4 * z + u
    y = np.maximum(2 + x + 0.2 * year + e, 0)
    return pd.DataFrame({"y": y, "x": x, "z": z, "firm": firm, "year": year, "big": firm % 2})


@pytest.mark.parametrize("estimator", [cp.ols, cp.tobit, cp.clad, cp.poisson])
def test_a_factor_is_tested_by_its_term_or_its_column(data, estimator):
    options = {"bootstrap": 50} if estimator is cp.clad else {}
    fit = estimator("y ~ x + C(year)", data, **options)
    expected = fit.wald_test([f"C(year)[T.{year}] = 0" for year in (1, 2, 3)])
    for name in ("C(year)", "year"):
        assert fit.wald_test(name).df == 3
        assert_allclose(fit.wald_test(name).statistic, expected.statistic)


def test_a_factor_is_tested_in_both_equations(data):
    fit = cp.two_part("I(y * (x > 0)) ~ C(year, contr.treatment(2))", data)
    assert fit.wald_test(["year", "participation: year"]).df == 6


@pytest.mark.parametrize(
    ("formula", "options", "advice"),
    [
        ("y ~ x | firm + year", {}, "absorb="),
        ("y ~ 1 | x ~ z", {}, "instruments="),
        ("y ~ x", {"absorb": "firm + year"}, r"list: \['firm', 'year'\]"),
        ("y ~ x", {"absorb": "big^year"}, r"groupby\(\['big', 'year'\]\).ngroup"),
        ("y ~ x", {"cluster": ["firm", "year"]}, "no two-way clustering"),
    ],
)
def test_other_programs_spellings_get_advice(data, formula, options, advice):
    with pytest.raises(cp.InputError, match=advice):
        cp.ols(formula, data, **options)


def test_the_advice_on_crossed_effects_works(data):
    cells = data.assign(cell=data.groupby(["big", "year"]).ngroup())
    dummies = cp.ols("y ~ x + C(big) * C(year)", data)
    assert_allclose(cp.ols("y ~ x", cells, absorb="cell").params["x"], dummies.params["x"])
