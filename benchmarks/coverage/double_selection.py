"""Double selection, with sparse controls, factors, weights and clusters. The true effect is 1."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.special import ndtr

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters
from companion.arrays import Array

YEARS = 12
CLUSTER_SIZE = 5


def _covers(data: pd.DataFrame, index: Array, v: Array, e: Array, **options: Any) -> bool:
    """Fit a sample in which ``index`` confounds the treatment and the outcome."""
    d = index + v
    return covers(
        cp.double_selection("y ~ d", data.assign(d=d, y=d + index + e), **options), "d", 1
    )


def _frame(X: Array) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x")


def sparse(rng: np.random.Generator, n: int, clustered: bool = False) -> Outcomes:
    p = 60
    group = np.arange(n) // CLUSTER_SIZE
    v, e, *columns = (correlated(rng, group, 0.5 if clustered else 0) for _ in range(p + 2))
    X = np.column_stack(columns) @ np.linalg.cholesky(toeplitz(0.5 ** np.arange(p))).T
    spread = 0.5 + ndtr(X[:, 0])
    data = _frame(X)
    check = partial(
        _covers,
        data.assign(group=group),
        X @ (1 / np.arange(1, p + 1) ** 2),
        v * spread,
        e * spread,
        controls=data.columns,
        cluster="group" if clustered else None,
    )
    return {"double selection": check(), "partialling out": check(method="partialling-out")}


def middling(rng: np.random.Generator, n: int, s: int) -> Outcomes:
    """As many candidates as rows. Together the s confounders have the variance of the noise."""
    X = rng.normal(size=(n, n))
    v, e = rng.normal(size=(2, n))
    data = _frame(X)
    return {"effect": _covers(data, X[:, :s].sum(axis=1) / np.sqrt(s), v, e, controls=data.columns)}


def cancelling(rng: np.random.Generator, n: int) -> Outcomes:
    """The confounders' direct effect undoes their effect through the treatment."""
    checks = {}
    for p in (n // 4, n):
        X = rng.normal(size=(n, p))
        v, e = rng.normal(size=(2, n))
        index = X[:, :5].sum(axis=1) / np.sqrt(5)
        d = index / 3 + v
        data = _frame(X).assign(d=d, y=3 * d - index + e)
        fit = cp.double_selection("y ~ d", data, controls=data.columns[:p])
        checks[f"{p} candidates"] = covers(fit, "d", 3)
    return checks


def two_treatments(rng: np.random.Generator, n: int) -> Outcomes:
    X = _frame(rng.normal(size=(n, 100)))
    shared, own, e = rng.normal(size=(3, n))
    first = X["x0"] + shared
    d = first + own / 3 + X["x1"] / 5
    data = X.assign(first=first, d=d, y=first + d + X["x0"] + 0.3 * X["x1"] + e)
    return {
        "effect": covers(cp.double_selection("y ~ first + d", data, controls=X.columns), "d", 1)
    }


def unequal(rng: np.random.Generator, n: int, count: int) -> Outcomes:
    group = unequal_clusters(count, n)
    checks = {}
    for label, p, share, s, size in [("of rows", 30, 0.3, 8, 0.2), ("of clusters", 10, 1, 3, 0.5)]:
        X = np.column_stack([correlated(rng, group, share) for _ in range(p)])
        data = _frame(X)
        checks[f"controls {label}"] = _covers(
            data.assign(group=group),
            size * X[:, :s].sum(axis=1),
            correlated(rng, group, share),
            correlated(rng, group, 0.3),
            controls=data.columns,
            cluster="group",
        )
    return checks


def panel(rng: np.random.Generator, n: int) -> Outcomes:
    state, year = np.divmod(np.arange(n), YEARS)
    x, v, e = rng.normal(size=(3, n))
    levels, trends = rng.normal(size=(2, n // YEARS))[:, state]
    data = pd.DataFrame({"x": x, "state": state, "year": year})
    check = partial(_covers, data, v=v, e=e, cluster="state")
    return {
        "state effects": check(x + levels, controls="x + C(state)"),
        "state trends": check(x + levels + trends * year / YEARS, controls="x + year * C(state)"),
    }


def rare_levels(rng: np.random.Generator, n: int) -> Outcomes:
    share = 1 / np.arange(1, 201)
    job = rng.choice(200, n, p=share / share.sum())
    x, v, e = rng.normal(size=(3, n))
    data = pd.DataFrame({"x": x, "job": job})
    return {"effect": _covers(data, x + rng.normal(size=200)[job], v, e, controls="x + C(job)")}


def few_states(rng: np.random.Generator, n: int) -> Outcomes:
    shocks = rng.normal(size=(n // YEARS, YEARS, 202))
    series = lfilter([0.6], [1, -0.8], shocks, axis=1).reshape(n, -1)
    X = pd.DataFrame(series[:, 2:]).add_prefix("x")
    index = 0.6 * series[:, 2:5].sum(axis=1)
    d = index + series[:, 0]
    state, year = np.divmod(np.arange(n), YEARS)
    data = X.assign(state=state, year=year, d=d, y=d + index + series[:, 1])
    effects = ["state", "year"]
    fit = cp.double_selection("y ~ d", data, controls=list(X), absorb=effects, cluster="state")
    return {"effect": covers(fit, "d", 1)}


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    data = households(rng, n)
    data["w"] = rng.choice([1, 10], n)
    index = data["inc"] / 25 + data["age"] * data["pira"] / 50 - data["marr"] / 2
    e = np.sqrt(data["inc"] / 40) * rng.standard_t(5, n)
    controls = "(inc + age + marr + fsize + pira + nettfa)**2"
    check = partial(_covers, data, index, rng.normal(size=n), e, controls=controls)
    return {"effect": check(), "weighted": check(weights="w")}


STUDIES = [
    Study(
        "Double selection",
        "60 correlated controls with coefficients $1/j^2$ in both equations; heteroskedastic",
        sparse,
        50,
        1000,
        400,
    ),
    Study(
        "Double selection, small clusters",
        f"As above, with clusters of {CLUSTER_SIZE} that share half of each variance",
        partial(sparse, clustered=True),
        150,
        1000,
        400,
    ),
    *(
        Study(
            f"Double selection, {count} clusters",
            "Clusters of lognormal size. Eight weak confounders among 30 controls that vary by "
            "row; or three among ten that vary only by cluster, as the treatment then does",
            partial(unequal, count=count),
            None,
            600,
            400,
        )
        for count in CLUSTER_COUNTS
    ),
    *(
        Study(
            f"Double selection, {s} middling confounders",
            "As many independent candidates as rows. The confounders explain half of the treatment",
            partial(middling, s=s),
            None,
            200,
            400,
        )
        for s in (10, 20)
    ),
    Study(
        "Double selection, cancelling effects",
        "Five confounders whose direct effect on the outcome undoes that through the treatment",
        cancelling,
        None,
        200,
        400,
    ),
    Study(
        "Double selection, panel",
        "States over 12 years, clustered by state. Each has its own level, or level and trend",
        panel,
        None,
        600,
        400,
    ),
    Study(
        "Double selection, two treatments",
        "The treatments are closely correlated, and one of 100 candidates bears on their gap",
        two_treatments,
        None,
        300,
        400,
    ),
    Study(
        "Double selection, rare levels",
        "A confounding factor of 200 levels, as uneven as occupations",
        rare_levels,
        None,
        1000,
        400,
    ),
    Study(
        "Double selection, few states",
        "Twelve states over 12 years, with three confounders among 200 persistent candidates",
        few_states,
        None,
        144,
        400,
    ),
    Study(
        "Double selection, real covariates",
        "Households of the 401(k) data and all products of their six variables. Errors are "
        "heavy-tailed and grow with income, and weights are 1 or 10",
        real_covariates,
        None,
        1000,
        400,
    ),
]
