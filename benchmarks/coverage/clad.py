"""CLAD's bootstrap intervals, under heavy tails, clusters, rare dummies, weights and ties."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters

DRAWS = 100  # a quarter of the default, to save time: fewer draws only add noise to an error
POINT = pd.DataFrame({"x": [0.5], "z": [0.0]})  # where the index is 1


def _fit(formula: str, data: pd.DataFrame, **options: Any) -> Any:
    return cp.clad(formula, data, bootstrap=DRAWS, **options)


def _intervals(fit: Any, **truths: float) -> dict[str, bool]:
    """A coefficient that has no standard error is left out, and so counts as a refusal."""
    given = fit.bse.dropna()
    return {name: covers(fit, name, truth) for name, truth in truths.items() if name in given}


def _checks(fit: Any) -> Outcomes:
    _, _, lower, upper = fit.predict(POINT, se=True).iloc[0]
    return {
        "slope": covers(fit, "x", 1),
        "Wald test": fit.wald_test("x = 1, z = 0.5").pvalue < 0.05,
        "prediction": lower <= 1 <= upper,
    }


def heavy_tails(rng: np.random.Generator, n: int) -> Outcomes:
    x, z = rng.normal(size=(2, n))
    e = rng.standard_t(3, n) * np.exp(-0.3 * x)
    data = pd.DataFrame({"y": np.maximum(0.5 + x + 0.5 * z + e, 0), "x": x, "z": z})
    return _checks(_fit("y ~ x + z", data))


def clustered(count: int, quantile: float, rng: np.random.Generator, n: int) -> Outcomes:
    group = unequal_clusters(count, n)
    x, z, noise = (correlated(rng, group, 0.5) for _ in range(3))
    e = (noise - norm.ppf(quantile)) * np.exp(-0.3 * x)
    y = np.maximum(0.5 + x + 0.5 * z + e, 0)
    data = pd.DataFrame({"y": y, "x": x, "z": z, "group": group})
    return _checks(_fit("y ~ x + z", data, quantile=quantile, cluster="group"))


def five_treated(rng: np.random.Generator, n: int) -> Outcomes:
    group = unequal_clusters(50, n)
    treatment = 1.0 * np.isin(group, rng.choice(50, 5, replace=False))
    y = np.maximum(0.7 + 0.3 * treatment + correlated(rng, group, 0.3), 0)
    data = pd.DataFrame({"y": y, "treatment": treatment, "group": group})
    return _intervals(_fit("y ~ treatment", data, cluster="group"), treatment=0.3)


def three_rows(rng: np.random.Generator, n: int) -> Outcomes:
    x, e = rng.normal(size=(2, n))
    dummy = 1.0 * (np.arange(n) < 3)
    data = pd.DataFrame({"y": np.maximum(1 + x + dummy + e, 0), "x": x, "dummy": dummy})
    return _intervals(_fit("y ~ x + dummy", data), dummy=1)


def survey(rng: np.random.Generator, n: int) -> Outcomes:
    x, z, e = rng.normal(size=(3, n))
    y = np.maximum(0.5 + x + 0.5 * z + e, 0)
    data = pd.DataFrame({"y": y, "x": x, "z": z, "w": rng.choice([1, 10], n)})
    return _checks(_fit("y ~ x + z", data, weights="w"))


def counts(rng: np.random.Generator, n: int) -> Outcomes:
    data = pd.DataFrame({"y": rng.poisson(3.65, n), "slope": rng.normal(size=n)})
    fit = _fit("y ~ dummy + slope", data.assign(dummy=rng.integers(2, size=n)))
    return _intervals(fit, dummy=0, slope=0)


def rounded(rng: np.random.Generator, n: int) -> Outcomes:
    dummy = rng.integers(2, size=n)
    y = np.maximum(5 * np.round((18 + 4 * dummy + 20 * rng.normal(size=n)) / 5), 0)
    return _intervals(_fit("y ~ dummy", pd.DataFrame({"y": y, "dummy": dummy})), dummy=0)


def small_groups(rng: np.random.Generator, n: int) -> Outcomes:
    group = np.arange(n) // 12
    level = 0.5 * rng.normal(size=n // 12)[group]
    x = 0.5 * level + rng.normal(size=n)
    y = np.maximum(0.5 + level + x + rng.normal(size=n), 0)
    data = pd.DataFrame({"y": y, "x": x, "group": group})
    return {"slope": covers(_fit("y ~ x + C(group)", data, cluster="group"), "x", 1)}


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    data = households(rng, n)
    e = rng.standard_t(3, n) * np.sqrt(data["inc"] / 40)
    y = np.maximum(0.02 * data["inc"] + 0.005 * data["nettfa"] + 0.5 * data["pira"] + e, 0)
    fit = _fit("y ~ inc + nettfa + pira", data.assign(y=y))
    return _intervals(fit, inc=0.02, nettfa=0.005, pira=0.5)


CLUSTERS = "Clusters share half the variance of the regressors and of heteroskedastic errors"
DESIGNS: list[tuple[str, str, Any, int | None, int]] = [
    ("CLAD", r"$t_3$ errors times $\exp(-0.3X)$", heavy_tails, 100, 600),
    *(
        (f"CLAD, {count} unequal clusters", CLUSTERS, partial(clustered, count, 0.5), None, 400)
        for count in CLUSTER_COUNTS
    ),
    ("CLAD, upper quartile, 50 clusters", CLUSTERS, partial(clustered, 50, 0.75), None, 400),
    ("CLAD, five treated clusters", "Of fifty unequal ones", five_treated, None, 600),
    ("CLAD, a rare dummy", "Three rows carry it", three_rows, None, 300),
    ("CLAD, survey weights", "Weights of 1 and 10", survey, None, 400),
    ("CLAD, counts", "Poisson counts whose median is 3, and almost 4", counts, None, 400),
    ("CLAD, rounded outcome", "Two groups' medians both round to 20", rounded, None, 400),
    ("CLAD, 30 clusters of 12", "Each has a dummy of its own", small_groups, None, 360),
    ("CLAD, real covariates", "401(k) households, with $t_3$ errors", real_covariates, None, 400),
]
STUDIES = [
    Study(name, f"{design}; {DRAWS} bootstrap draws", experiment, small, moderate, 300)
    for name, design, experiment, small, moderate in DESIGNS
]
