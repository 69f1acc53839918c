"""Poisson regression and the two-part model, on skewed outcomes with real zeros."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import norm

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters
from companion.arrays import Array

SPREAD = 0.8  # of the logarithm of a positive outcome


def _checks(x: Array, u: Array, e: Array, extra: dict[str, Array], **options: str) -> Outcomes:
    """A positive outcome has mean exp(x / 2). Zeros come at random, or more often at low x."""
    amount = np.exp(x / 2 + SPREAD * e - SPREAD**2 / 2)
    data = pd.DataFrame({"x": x, "a": amount * (u > -0.5), "b": amount * (x / 2 + u > 0), **extra})
    two_part = cp.two_part("b ~ x", data, **options)
    slopes = (norm.pdf(x / 2) + norm.cdf(x / 2)) * np.exp(x / 2) / 2
    effect = np.average(slopes, weights=extra.get("w"))
    return {
        "Poisson slope": covers(cp.poisson("a ~ x", data, **options), "x", 0.5),
        "two-part slope": covers(two_part, "x", 0.5),
        "two-part effect": covers(two_part.marginal_effects(), "x", effect),
    }


def independent(rng: np.random.Generator, n: int) -> Outcomes:
    x, u, e = rng.normal(size=(3, n))
    return _checks(x, u, e, {})


def clustered(rng: np.random.Generator, n: int, count: int) -> Outcomes:
    group = unequal_clusters(count, n)
    x, u, e = (correlated(rng, group, 0.3) for _ in range(3))
    return _checks(x, u, e, {"group": group * 1.0}, cluster="group")


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    income = households(rng, n)["inc"].to_numpy()
    u, e = rng.normal(size=(2, n))
    return _checks((income - 40) / 40, u, e, {"w": rng.choice([1.0, 10.0], n)}, weights="w")


def small_group(rng: np.random.Generator, n: int) -> Outcomes:
    """The group is like everyone else, but is often all zero."""
    y = (rng.random(n) < 0.1) * rng.exponential(size=n)
    data = pd.DataFrame({"y": y, "x": rng.normal(size=n), "g": np.arange(n) < 20})
    effects = cp.two_part("y ~ x", data, "x + g").marginal_effects()
    return {"two-part effect": covers(effects, "g", 0)}


STUDIES = [
    Study("Zeros", "Lognormal amounts; a third to a half are zero", independent, 200, 1000, 500),
    Study("Zeros, a small group", "Twenty rows, where 90% are zero", small_group, None, 1000, 500),
    *(
        Study(
            f"Zeros, {count} clusters",
            "As above, where clusters of lognormal size share 30% of every variance",
            partial(clustered, count=count),
            None,
            1000,
            500,
        )
        for count in CLUSTER_COUNTS
    ),
    Study(
        "Zeros, real covariates",
        "Incomes of the 401(k) data as the regressor, with sampling weights of 1 and 10",
        real_covariates,
        None,
        1000,
        500,
    ),
]
