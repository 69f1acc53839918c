"""Two-stage least squares, with instruments from strong to nearly useless."""

from functools import partial

import numpy as np
import pandas as pd

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters

ENDOGENEITY = 0.8  # the correlation of the two equations' errors


def _checks(data: pd.DataFrame, instruments: list[str], **options: str) -> Outcomes:
    fit = cp.iv("y ~ d", data, instruments=instruments, controls="x", **options)
    checks = {"effect": covers(fit, "d", 1)}
    if fit.overidentification_test is not None:
        checks["over-identification test"] = fit.overidentification_test.pvalue < 0.05
    return checks


def independent(rng: np.random.Generator, n: int, count: int, F: float) -> Outcomes:
    """The first-stage F is about 1 + ``F`` at 1,000 rows."""
    Z = pd.DataFrame(rng.normal(size=(n, count))).add_prefix("z")
    x, v, u = rng.normal(size=(3, n))
    d = np.sqrt(F / 1000) * Z.sum(axis=1) + x + v
    e = (ENDOGENEITY * v + np.sqrt(1 - ENDOGENEITY**2) * u) * np.exp(Z["z0"] / 4)
    checks = _checks(Z.assign(x=x, d=d, y=d + x + e), list(Z))
    # No test of over-identification keeps its size with weak instruments.
    return checks if F > 10 else {"effect": checks["effect"]}


def two_endogenous(rng: np.random.Generator, n: int) -> Outcomes:
    Z = pd.DataFrame(rng.normal(size=(n, 3))).add_prefix("z")
    u, v, t = rng.normal(size=(3, n))
    data = Z.assign(d=0.1 * Z["z0"] + u + v, c=0.5 * (Z["z1"] + Z["z2"]) + u + t)
    fit = cp.iv("y ~ d + c", data.assign(y=data["d"] - data["c"] + u), instruments=list(Z))
    tests = {"weak": "d = 1", "strong": "c = -1"}
    return {f"{which} effect's test": fit.wald_test(h).pvalue < 0.05 for which, h in tests.items()}


def clustered(rng: np.random.Generator, n: int, count: int) -> Outcomes:
    group = unequal_clusters(count, n)
    data = pd.DataFrame({name: correlated(rng, group, 0.3) for name in ["z0", "z1", "x", "u", "v"]})
    data = data.eval("d = z0 + z1 + x + u + v").eval("y = d + x + u").assign(group=group)
    return _checks(data, ["z0", "z1"], cluster="group")


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    data = households(rng, n).assign(x=lambda d: d["nettfa"], w=rng.choice([1, 10], n))
    u, v = rng.normal(size=(2, n))
    data["d"] = 0.02 * data["inc"] + 0.5 * data["pira"] + u + v
    data["y"] = data["d"] + 0.01 * data["x"] + u * np.sqrt(data["inc"]) / 6
    return _checks(data, ["inc", "pira"], weights="w")


def judges(rng: np.random.Generator, n: int, spread: float, cluster: str | None) -> Outcomes:
    """Effects differ by defendant, symmetrically, so that the estimand is zero."""
    judge = np.arange(n) % 30
    u = rng.random(n)
    d = 1.0 * (u < np.linspace(0.5 - spread, 0.5 + spread, 30)[judge])
    y = (2 * d + 1) * (u - 0.5) + rng.normal(size=n) / 2
    data = pd.DataFrame({"judge": judge, "d": d, "y": y, "town": rng.integers(25, size=n)})
    return {"effect": covers(cp.iv("y ~ d", data, instruments="C(judge)", cluster=cluster), "d", 0)}


def small_levels(rng: np.random.Generator, n: int, size: int) -> Outcomes:
    """Five levels of a weak factor have ``size`` rows each, and the other five share the rest."""
    level = np.append(np.repeat(np.arange(5), size), 5 + np.arange(n - 5 * size) % 5)
    u, v = rng.normal(size=(2, n))
    data = pd.DataFrame({"level": level, "d": 0.05 * level + u + v / 2}).eval("y = d + @u")
    return {"effect": covers(cp.iv("y ~ d", data, instruments="C(level)"), "d", 1)}


def state_slopes(rng: np.random.Generator, n: int, spread: float) -> Outcomes:
    """Forty states respond unequally to a national series. It and every shock are random walks."""
    years = n // 40
    u, v = rng.normal(size=(2, 40, years)).cumsum(axis=2)
    series = rng.normal(size=years).cumsum()
    d = spread * rng.normal(size=(40, 1)) * series + u + v / 2
    state, year = np.indices(d.shape).reshape(2, -1)
    columns = {"state": state, "year": year, "series": series[year]}
    data = pd.DataFrame(columns | {"d": d.ravel(), "y": (d + u).ravel()})
    slopes = "series:C(state)"
    fit = cp.iv("y ~ d", data, instruments=slopes, absorb=["state", "year"], cluster="state")
    return {"effect": covers(fit, "d", 1)}


def many_sites(rng: np.random.Generator, n: int) -> Outcomes:
    site = np.arange(n) * 40 // n
    z = np.arange(n) % 2
    v, e = rng.normal(size=(2, n))
    d = 0.4 * z + v
    y = np.linspace(0, 2, 40)[site] * d + 0.8 * v + 0.6 * e
    data = pd.DataFrame({"site": site, "z": z, "d": d, "y": y})
    return {"effect": covers(cp.iv("y ~ d", data, instruments="z:C(site)", absorb="site"), "d", 1)}


def unequal_sites(rng: np.random.Generator, n: int) -> Outcomes:
    """Take-up is alike in four sites, so two stages estimate the mean of their effects."""
    site, z = rng.integers([4, 2], size=(n, 2)).T
    v, e = rng.normal(size=(2, n))
    d = 1.0 * (z + v > 0.5)
    data = pd.DataFrame({"site": site, "z": z, "d": d, "y": site * d + v / 2 + e})
    fit = cp.iv("y ~ d", data, instruments="z:C(site)", controls="C(site)")
    return {"effect": covers(fit, "d", 1.5)}


ERRORS = "heteroskedastic errors with correlation 0.8"
STUDIES = [
    *(
        Study(
            f"IV, {name}",
            f"A first-stage F near {F + 1}; {ERRORS}",
            partial(independent, count=count, F=F),
            None,
            1000,
            1000,
        )
        for name, count, F in [
            ("one strong instrument", 1, 120),
            ("one weak instrument", 1, 2),
            ("three strong instruments", 3, 50),
            ("ten weak instruments", 10, 2),
        ]
    ),
    Study(
        "IV, two endogenous regressors",
        "Three instruments move one of them strongly and the other weakly",
        two_endogenous,
        None,
        1000,
        500,
    ),
    *(
        Study(
            f"IV, {count} clusters",
            "Two instruments. Clusters of lognormal size share 30% of every variance",
            partial(clustered, count=count),
            None,
            1000,
            500,
        )
        for count in CLUSTER_COUNTS
    ),
    *(
        Study(
            f"IV, judges, {name}",
            f"Dummies for 30 judges, who treat {0.5 - spread:.0%} to {0.5 + spread:.0%} of cases. "
            "Effects are unequal",
            partial(judges, spread=spread, cluster=cluster),
            None,
            6000,
            300,
        )
        for name, spread, cluster in [
            ("unclustered", 0.35, None),
            ("clustered by judge", 0.35, "judge"),
            ("weak, in 25 clusters", 0.05, "town"),
        ]
    ),
    *(
        Study(
            f"IV, levels of {name}",
            "A weak factor of ten levels, five of them tiny",
            partial(small_levels, size=size),
            None,
            500,
            500,
        )
        for name, size in [("one row", 1), ("three rows", 3)]
    ),
    *(
        Study(
            f"IV, {name} slopes for each state",
            "A national series times each of 40 states, the clusters. Shocks are random walks",
            partial(state_slopes, spread=spread),
            None,
            1200,
            200,
        )
        for name, spread in [("weak", 1), ("strong", 10)]
    ),
    Study(
        "IV, sites with unequal effects",
        "An instrument for each of four sites, whose effects are 0, 1, 2 and 3",
        unequal_sites,
        None,
        4000,
        500,
    ),
    Study(
        "IV, many weak sites with unequal effects",
        "An instrument for each of 40 sites, with F near 5, and effects from 0 to 2",
        many_sites,
        None,
        4000,
        500,
    ),
    Study(
        "IV, real covariates",
        "Households of the 401(k) data, with sampling weights of 1 and 10",
        real_covariates,
        None,
        1000,
        1000,
    ),
]
