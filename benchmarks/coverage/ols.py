"""Least squares, with each kind of standard error and under leverage, weights and clusters."""

from functools import partial

import numpy as np
import pandas as pd

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters
from companion.arrays import Array

YEARS = 12


def _check(x: Array, z: Array, e: Array, extra: dict[str, Array], **options: str) -> Outcomes:
    data = pd.DataFrame({"y": 1 + x + z + e, "x": x, "z": z, **extra})
    fit = cp.ols("y ~ x + z", data, **options)
    return {"slope": covers(fit, "x", 1), "Wald test": fit.wald_test("x = 1, z = 1").pvalue < 0.05}


def classical(rng: np.random.Generator, n: int) -> Outcomes:
    x, z, e = rng.normal(size=(3, n))
    return _check(x, z, e, {}, cov="classical")


def heteroskedastic(rng: np.random.Generator, n: int) -> Outcomes:
    x, z, e = rng.normal(size=(3, n))
    return _check(x, z, e * np.exp(x / 2), {})


def leverage(rng: np.random.Generator, n: int) -> Outcomes:
    u, z, e = rng.normal(size=(3, n))
    skewed = _check(np.exp(u), z, e * np.exp(u / 2), {})
    rare = _check(1.0 * (np.arange(n) < 3), z, e, {})
    return {"lognormal regressor": skewed["slope"], "dummy of three rows": rare["slope"]}


def weighted(rng: np.random.Generator, n: int) -> Outcomes:
    x, z, e = rng.normal(size=(3, n))
    return _check(x, z, e * np.exp(x / 2), {"w": rng.lognormal(size=n)}, weights="w")


def clustered(rng: np.random.Generator, n: int, count: int) -> Outcomes:
    group = unequal_clusters(count, n)
    x, z, e = (correlated(rng, group, 0.5) for _ in range(3))
    return _check(x, z, e, {"group": group * 1.0}, cluster="group")


def few_treated(rng: np.random.Generator, n: int) -> Outcomes:
    group = unequal_clusters(50, n)
    checks = {}
    for count in (25, 10, 5):
        d = np.isin(group, rng.choice(50, count, replace=False))
        data = pd.DataFrame({"y": 0.3 * d + correlated(rng, group, 0.1), "d": 1.0 * d, "g": group})
        checks[f"{count} treated"] = covers(cp.ols("y ~ d", data, cluster="g"), "d", 0.3)
    return checks


def two_way(rng: np.random.Generator, n: int) -> Outcomes:
    states = n // YEARS
    state, year = np.divmod(np.arange(n), YEARS)
    starts = np.where(np.arange(states) < 5, rng.integers(3, YEARS - 2, states), YEARS)
    d = 1.0 * (year >= starts[state])
    e = rng.normal(size=(states, YEARS)).cumsum(axis=1).ravel()
    population = rng.lognormal(size=states)[state]
    y = 0.5 * d + rng.normal(size=states)[state] + rng.normal(size=YEARS)[year] + e
    data = pd.DataFrame({"y": y, "d": d, "state": state, "year": year, "w": population})
    fit = partial(cp.ols, "y ~ d", data, absorb=["state", "year"], cluster="state")
    return {"effect": covers(fit(), "d", 0.5), "weighted": covers(fit(weights="w"), "d", 0.5)}


def rare_events(rng: np.random.Generator, n: int) -> Outcomes:
    row = np.arange(n)
    data = pd.DataFrame({"t": row < n / 20, "level": row % 12, "x": rng.normal(size=n)})
    data["y"] = 1.0 * (rng.random(n) < 0.015)
    data["gift"] = data["y"] * rng.lognormal(size=n)
    return {
        "yes or no": covers(cp.ols("y ~ t + x", data), "t", 0),
        "amount": covers(cp.ols("gift ~ t + x", data), "t", 0),
        "test": cp.ols("y ~ C(level) + x", data).wald_test("level").pvalue < 0.05,
    }


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    data = households(rng, n)
    noise = np.sqrt(data["inc"]) * rng.standard_t(5, n)
    data["y"] = 0.2 * data["inc"] + 0.1 * data["nettfa"] + 2 * data["pira"] + noise
    fit = cp.ols("y ~ inc + nettfa + pira + age + fsize", data)
    return {"income": covers(fit, "inc", 0.2), "wealth": covers(fit, "nettfa", 0.1)}


STUDIES = [
    Study("OLS, classical", "Two normal regressors and normal errors", classical, 50, 1000),
    Study("OLS", "The error's spread is $\\exp(X/2)$", heteroskedastic, 50, 1000),
    Study("OLS, weighted", "As above, with lognormal sampling weights", weighted, 50, 1000),
    Study(
        "OLS, leverage",
        "A lognormal regressor whose root is the error's spread; and a dummy that three rows carry",
        leverage,
        50,
        200,
    ),
    *(
        Study(
            f"OLS, {count} clusters",
            "Clusters of lognormal size share half the variance of regressors and errors",
            partial(clustered, count=count),
            None,
            1000,
        )
        for count in CLUSTER_COUNTS
    ),
    Study(
        "OLS, few treated clusters",
        "Of 50 clusters of lognormal size, which share a tenth of the error, some are treated",
        few_treated,
        None,
        2500,
        1000,
    ),
    Study(
        "OLS, two-way effects",
        "States over 12 years, of which five adopt a law. Errors follow a random walk, and "
        "the weights are lognormal populations",
        two_way,
        120,
        600,
        1000,
    ),
    Study(
        "OLS, rare events",
        "The outcome is zero in 98.5% of rows. A placebo marks one in 20, or has 12 levels",
        rare_events,
        None,
        2000,
        1000,
    ),
    Study(
        "OLS, real covariates",
        "Households of the 401(k) data, with heavy-tailed errors that grow with income",
        real_covariates,
        100,
        1000,
    ),
]
