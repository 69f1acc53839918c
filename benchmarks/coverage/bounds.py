"""Lee's bounds. The effect may sit at either bound, so the interval must cover each of them."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import special

import companion as cp
from benchmarks.coverage import Outcomes, Study
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters
from companion.arrays import Array, Codes, Mask

QUANTILES = special.ndtri((np.arange(200_000) + 0.5) / 200_000)
SHAPES: dict[str, Callable[[Array], Array]] = {
    "normal": lambda e: e,
    "lognormal": np.exp,
    "binary": lambda e: 1.0 * (e > 0.5),
}
Rates = tuple[tuple[float, float], ...]  # the controls' and the treated's, for each kind of cell


@cache
def true_bounds(shape: str, rates: Rates) -> tuple[float, float]:
    """The outcome has one distribution in both arms, and the kinds of cell are equally common."""
    y = SHAPES[shape](QUANTILES)
    bounds = []
    for s0, s1 in rates:
        kept = round(len(y) * min(s0, s1) / max(s0, s1))
        ends = np.array([y[:kept].mean(), y[-kept:].mean()]) - y.mean()
        bounds.append(ends if s1 >= s0 else -ends[::-1])
    lower, upper = np.average(bounds, axis=0, weights=np.min(rates, axis=1))
    return lower, upper


def _checks(data: pd.DataFrame, truth: tuple[float, float], **options: str) -> Outcomes:
    lowest, highest = cp.lee_bounds("y ~ d", data, selected="s", **options).interval()
    return {
        "effect at the lower bound": lowest <= truth[0] <= highest,
        "effect at the upper bound": lowest <= truth[1] <= highest,
    }


def _selected(u: Array, d: Mask, rates: Rates, cell: Codes | int = 0) -> Array:
    return special.ndtr(u) < np.array(rates)[cell % len(rates), d.astype(int)]


def independent(
    rng: np.random.Generator, n: int, shape: str, rates: Rates, cells: int = 1
) -> Outcomes:
    cell = rng.integers(cells, size=n)
    d = rng.random(n) < 0.4 + 0.2 * (cell % 2)
    e, u = rng.normal(size=(2, n))
    y = SHAPES[shape](e) + cell % 3
    data = pd.DataFrame({"y": y, "d": d, "s": _selected(u, d, rates, cell), "cell": cell})
    return _checks(data, true_bounds(shape, rates), by="cell")


def clustered(rng: np.random.Generator, n: int, count: int, rates: Rates, whole: bool) -> Outcomes:
    """The treatment goes to ``whole`` clusters, or to rows within them."""
    group = unequal_clusters(count, n)
    d = rng.permutation(count)[group] < count / 2 if whole else rng.random(n) < 0.5
    y = np.where(d, correlated(rng, group, 0.3), correlated(rng, group, 0.3))
    s = _selected(correlated(rng, group, 0.1), d, rates)
    data = pd.DataFrame({"y": y, "d": d, "s": s, "group": group})
    return _checks(data, true_bounds("normal", rates), cluster="group")


def clusters_as_cells(rng: np.random.Generator, n: int, count: int) -> Outcomes:
    """Rows are treated at random within sites, and the effect differs from site to site."""
    site = unequal_clusters(count, n)
    level, effect = rng.normal(size=(2, count))[:, site]
    e, u = rng.normal(size=(2, n))
    d = rng.random(n) < 0.5
    data = pd.DataFrame({"y": level + d * effect / 2 + e, "d": d, "site": site})
    data["s"] = _selected(u, d, APART)
    return _checks(data, true_bounds("normal", APART), by="site", cluster="site")


def stratified(rng: np.random.Generator, n: int) -> Outcomes:
    """Two of the four villages in each stratum are treated."""
    village = np.arange(n) // VILLAGE_SIZE
    d = village % 4 < 2
    s = _selected(correlated(rng, village, 0.4), d, APART)
    data = pd.DataFrame({"y": correlated(rng, village, 0.4), "d": d, "s": s, "village": village})
    data["stratum"] = village // 4
    return _checks(data, true_bounds("normal", APART), by="stratum", cluster="village")


def pass_or_fail(rng: np.random.Generator, n: int) -> Outcomes:
    """Those whom the treatment draws in all fail, so the upper bound's cut falls at the gap."""
    u, e = rng.random((2, n))
    row = np.arange(n)
    d = row % 2
    data = pd.DataFrame({"y": 1.0 * (u < 0.6) * (e < 0.95), "d": d, "s": u < 0.6 + 0.2 * d})
    return _checks(data.assign(cell=row // 60), (0.37 / 0.6 - 0.95, 0), by="cell")


def real_covariates(rng: np.random.Generator, n: int) -> Outcomes:
    data = households(rng, n).assign(w=rng.choice([1, 10], n))
    e, u = rng.normal(size=(2, n))
    d = rng.random(n) < 0.3 + 0.3 * data["marr"].to_numpy()
    data = data.assign(y=e + data["fsize"], d=d, s=_selected(u, d, APART))
    return _checks(data, true_bounds("normal", APART), by="marr + fsize", weights="w")


APART = ((0.55, 0.8),)
CLOSE = ((0.7, 0.73),)
EQUAL = ((0.7, 0.7),)
VILLAGE_SIZE = 40
REPLICATIONS = 500
STUDIES = [
    *(
        Study(
            f"Lee bounds, {name}",
            f"A {shape} outcome. Controls and treated are selected at rates of "
            + " or ".join(f"{s0:.0%} and {s1:.0%}" for s0, s1 in rates),
            partial(independent, shape=shape, rates=rates, cells=cells),
            small,
            1000,
            REPLICATIONS,
        )
        for name, shape, rates, cells, small in [
            ("rates far apart", "normal", APART, 1, 100),
            ("equal rates", "normal", EQUAL, 1, None),
            ("close rates", "normal", CLOSE, 1, None),
            ("close rates and skew", "lognormal", CLOSE, 1, None),
            ("skew and lowered selection", "lognormal", ((0.8, 0.55),), 1, None),
            ("ties", "binary", ((0.55, 0.8),), 1, None),
            ("cells of opposite directions", "lognormal", ((0.7, 0.74), (0.8, 0.6)), 2, None),
            ("30 cells", "normal", APART, 30, None),
            ("200 cells", "normal", APART, 200, None),
        ]
    ),
    *(
        Study(
            f"Lee bounds, {count} clusters, {name}",
            f"Clusters of lognormal size. {'They' if whole else 'Rows'} are treated at random",
            partial(clustered, count=count, rates=rates, whole=whole),
            None,
            1000,
            REPLICATIONS,
        )
        for count in CLUSTER_COUNTS
        for name, rates, whole in [("treated whole", APART, True), ("close rates", CLOSE, False)]
    ),
    Study(
        "Lee bounds, 20 clusters that are also cells",
        "Sites of lognormal size, each with its own effect",
        partial(clusters_as_cells, count=20),
        None,
        1000,
        REPLICATIONS,
    ),
    Study(
        "Lee bounds, clusters within cells",
        "Fifty strata of four villages, which are treated whole",
        stratified,
        None,
        8000,
        REPLICATIONS,
    ),
    Study(
        "Lee bounds, pass or fail in 100 cells",
        "Of the always selected 95% pass, and of the others none",
        pass_or_fail,
        None,
        6000,
        REPLICATIONS,
    ),
    Study(
        "Lee bounds, real covariates",
        "Cells of marriage and family size in the 401(k) data, with sampling weights of 1 and 10",
        real_covariates,
        None,
        1000,
        REPLICATIONS,
    ),
]
