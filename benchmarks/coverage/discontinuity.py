"""Regression discontinuity, with curved means, coarse running variables and weak first stages."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.polynomial import polyval

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, unequal_clusters
from companion.arrays import Array

# Two standard designs of the literature: quintics below and above the cutoff, fitted to House
# elections and to Head Start. The second bends sharply just above the cutoff.
CURVES = {
    "elections": ([0.48, 1.27, 7.18, 20.21, 21.54, 7.33], [0.52, 0.84, -3.0, 7.99, -9.01, 3.56]),
    "Head Start": ([3.71, 2.3, 3.28, 1.45, 0.23, 0.03], [0.26, 18.49, -54.81, 74.3, -45.02, 9.83]),
}
NOISE = 0.1295


def _mean(x: Array, curve: str = "elections") -> Array:
    return np.where(x >= 0, polyval(x, CURVES[curve][1]), polyval(x, CURVES[curve][0]))


def _scores(rng: np.random.Generator, n: int) -> Array:
    return 2 * rng.beta(2, 4, n) - 1


def _checks(data: dict[str, Any], truth: float, density: bool = True, **options: Any) -> Outcomes:
    fit = cp.discontinuity("y ~ x", pd.DataFrame(data), **options)
    checks = {"effect": covers(fit, "effect", truth)} if fit.bse.notna().all() else {}
    return checks | ({"density test": fit.density_test().pvalue < 0.05} if density else {})


def sharp(rng: np.random.Generator, n: int, curve: str) -> Outcomes:
    x = _scores(rng, n)
    y = _mean(x, curve) + rng.normal(0, NOISE, n)
    return _checks({"x": x, "y": y}, CURVES[curve][1][0] - CURVES[curve][0][0])


def discrete(rng: np.random.Generator, n: int, step: float) -> Outcomes:
    x = step * np.round(_scores(rng, n) / step)
    return _checks({"x": x, "y": _mean(x) + rng.normal(0, NOISE, n)}, 0.04)


def cell_means(rng: np.random.Generator, n: int) -> Outcomes:
    x = np.linspace(-1, 1, n)
    y = np.sin(2 * x) + (x >= 0) + rng.normal(0, 0.3, n)
    return _checks({"x": x, "y": y}, 1, density=False)


def few_ages(rng: np.random.Generator, n: int) -> Outcomes:
    x = rng.integers(-6, 6, n)
    y = np.sin(x / 4) + (x >= 0) / 2 + rng.normal(size=n)
    return _checks({"x": x, "y": y}, 0.5, density=False)


def heaped(rng: np.random.Generator, n: int) -> Outcomes:
    """The recorded score decides treatment. Its density has a spike at the cutoff."""
    true = _scores(rng, n)
    x = np.where(rng.random(n) < 0.4, np.round(true, 1), true)
    y = np.sin(3 * true) / 3 + 0.04 * (x >= 0) + rng.normal(0, NOISE, n)
    return _checks({"x": x, "y": y}, 0.04, density=False)


def skewed(rng: np.random.Generator, n: int) -> Outcomes:
    size = rng.lognormal(0, 1.3, n)
    y = np.log(size) / 2 + (size >= 0.5) + rng.normal(size=n)
    return _checks({"x": size, "y": y}, 1, cutoff=0.5)


def clustered(rng: np.random.Generator, n: int, count: int, shared: float) -> Outcomes:
    """Clusters share part of the running variable, the error, and the effect's departure."""
    group = unequal_clusters(count, n)
    x = 0.4 * correlated(rng, group, shared)
    effect = 0.04 + rng.normal(0, NOISE / 2, count)[group]
    y = np.sin(3 * x) / 3 + effect * (x >= 0) + NOISE * correlated(rng, group, 0.3)
    return _checks({"x": x, "y": y, "group": group}, 0.04, cluster="group")


def fuzzy(rng: np.random.Generator, n: int, jump: float, count: int | None = None) -> Outcomes:
    x = _scores(rng, n)
    group = np.arange(n) if count is None else unequal_clusters(count, n)
    reluctance = rng.random(n)
    d = reluctance < 0.5 + jump * ((x >= 0) - 0.5) + 0.05 * x
    e = 0.4 * (reluctance - 0.5) + 0.06 * correlated(rng, group, 0.3)
    y = np.sin(3 * x) / 3 + 0.2 * d + e
    data = {"x": x, "y": y, "d": d, "group": group}
    return _checks(data, 0.2, False, treatment="d", cluster=None if count is None else "group")


def daily_panel(rng: np.random.Generator, n: int, days: int, cluster: str | None) -> Outcomes:
    unit, day = np.divmod(np.arange(n), days)
    x = day - days // 2
    e = rng.normal(0, 0.5, days)[day] + rng.normal(size=n // days)[unit] + rng.normal(size=n)
    data = {"x": x, "y": np.sin(4 * x / days) + (x >= 0) + e, "unit": unit}
    return _checks(data, 1, density=False, cluster=cluster)


@cache
def _margins() -> Array:
    return cp.load("senate")["margin"].to_numpy() / 100


def hole(rng: np.random.Generator, n: int) -> Outcomes:
    x = _scores(rng, n)
    x = x[abs(x) > 0.05]
    return _checks({"x": x, "y": _mean(x) + NOISE * rng.normal(size=len(x))}, 0.04, density=False)


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    x = rng.choice(_margins(), n)
    e = (rng.exponential(size=n) - 1) * NOISE * (1 + abs(x))
    data = {"x": x, "y": _mean(x) + e, "w": rng.choice([1, 10], n)}
    return _checks(data, 0.04, density=False, weights="w")


STUDIES = [
    *(
        Study(
            f"Discontinuity, {curve}",
            "A quintic on each side, and a fifth of the rows above the cutoff",
            partial(sharp, curve=curve),
            500,
            5000,
            1000,
        )
        for curve in CURVES
    ),
    *(
        Study(
            f"Discontinuity, {round(2 / step) + 1} values",
            "The elections curve, with a discrete running variable",
            partial(discrete, step=step),
            500,
            5000,
            600,
        )
        for step in (0.1, 0.04)
    ),
    Study("Discontinuity, cell means", "One row at each of 48 values", cell_means, None, 48, 600),
    Study("Discontinuity, 12 values", "A gentle curve in whole years", few_ages, None, 5000, 600),
    Study(
        "Discontinuity, skewed",
        "The mean is straight in the log of a lognormal size, cut at its 30th percentile",
        skewed,
        None,
        5000,
        600,
    ),
    Study(
        "Discontinuity, heaped",
        "40% of the scores are rounded to a tenth, and one heap is at the cutoff",
        heaped,
        500,
        5000,
        600,
    ),
    *(
        Study(
            f"Discontinuity, {count} {kind} clusters",
            f"Clusters of lognormal size share 30% of the error's variance and {shared:.0%} of "
            "the running variable's. Each has its own effect",
            partial(clustered, count=count, shared=shared),
            None,
            1000,
            600,
        )
        for kind, shared in [("wide", 0.3), ("narrow", 0.9)]
        for count in CLUSTER_COUNTS
    ),
    *(
        Study(
            f"Discontinuity, {name}",
            f"The share treated jumps by {jump}, and those who choose treatment differ",
            partial(fuzzy, jump=jump, count=count),
            None,
            2000,
            600,
        )
        for name, jump, count in [
            ("strong first stage", 0.85, None),
            ("weak first stage", 0.15, None),
            ("weak first stage in 20 clusters", 0.15, 20),
        ]
    ),
    *(
        Study(
            f"Discontinuity, panel of {days} days",
            f"Each day's shock hits every unit, and errors are {errors}",
            partial(daily_panel, days=days, cluster=cluster),
            None,
            3600,
            600,
        )
        for days, cluster, errors in [
            (24, "unit", "clustered by unit"),
            (120, None, "not clustered"),
        ]
    ),
    Study(
        "Discontinuity, hole at the cutoff",
        "The elections' curve, without the rows that lie within 0.05 of the cutoff",
        hole,
        5000,
        30000,
        600,
    ),
    Study(
        "Discontinuity, real covariates",
        "Senate margins, skewed errors and sampling weights of 1 and 10",
        real_covariates,
        None,
        1000,
        600,
    ),
]
