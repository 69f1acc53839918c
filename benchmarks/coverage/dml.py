"""Double machine learning. The true effect is 1 unless it is said to vary.

``python -m benchmarks.coverage.dml`` sets the default learner beside the others, on two of these
designs and on Kang and Schafer's.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import expit, ndtr

import companion as cp
from benchmarks.coverage import Outcomes, Study, covers
from benchmarks.coverage.designs import CLUSTER_COUNTS, correlated, households, unequal_clusters
from benchmarks.store import FOLDER, markdown
from companion.arrays import Array

CLUSTER_SIZE = 5


def _normals(rng: np.random.Generator, k: int, n: int, clustered: bool) -> Array:
    """k independent standard normal variables. A cluster's rows share half their variance."""
    own = rng.normal(size=(k, n))
    if not clustered:
        return own
    return (own + rng.normal(size=(k, n // CLUSTER_SIZE)).repeat(CLUSTER_SIZE, axis=1)) / np.sqrt(2)


def _controls(rng: np.random.Generator, p: int, n: int, clustered: bool) -> Array:
    """Standard normal controls, with correlation 0.5 ** |j - k|."""
    return np.linalg.cholesky(toeplitz(0.5 ** np.arange(p))) @ _normals(rng, p, n, clustered)


def _arguments(X: Array, clustered: bool, **variables: Array) -> dict[str, Any]:
    controls = [f"x{j}" for j in range(len(X))]
    group = np.arange(X.shape[1]) // CLUSTER_SIZE
    values = np.vstack([X, *variables.values(), group]).T
    data = pd.DataFrame(values, columns=[*controls, *variables, "group"])
    return {"data": data, "controls": controls, "cluster": "group" if clustered else None}


def _confounding(X: Array, linear: bool) -> tuple[Array, Array]:
    """m(X) and g(X). The curved ones are not combinations of the default learner's terms."""
    a, b, c = X
    if linear:
        return a + b / 2 + c / 3, a - b / 2 + c
    return 2 * expit(2 * a) + b * c / 2, np.log1p(np.exp(a + b)) + np.tanh(b * c) + np.hypot(1, c)


def _spread(X: Array) -> Array:
    return 0.5 + ndtr(X[0])


def _partially_linear(rng: np.random.Generator, n: int, linear: bool, clustered: bool) -> Any:
    X, (v, e) = _controls(rng, 3, n, clustered), _normals(rng, 2, n, clustered)
    m, g = _confounding(X, linear)
    d = m + v * _spread(X)
    return partial(cp.dml, "y ~ d", **_arguments(X, clustered, d=d, y=d + g + e * _spread(X)))


def partially_linear(
    rng: np.random.Generator, n: int, linear: bool = False, clustered: bool = False
) -> Outcomes:
    return {"effect": covers(_partially_linear(rng, n, linear, clustered)(), "d", 1)}


def jumps(rng: np.random.Generator, n: int) -> Outcomes:
    """Two thresholds, which fall somewhere new in each sample."""
    X, (v, e) = _controls(rng, 3, n, clustered=False), rng.normal(size=(2, n))
    first, second = X[:2] > rng.uniform(-1, 1, size=(2, 1))
    d = 1.5 * first - second + X[2] / 2 + v * _spread(X)
    y = d + 2.0 * first - second + np.tanh(X[2]) + e * _spread(X)
    return {"effect": covers(cp.dml("y ~ d", **_arguments(X, False, d=d, y=y)), "d", 1)}


def instrumented(rng: np.random.Generator, n: int, weak: bool, clustered: bool) -> Outcomes:
    X, (u, v, e) = _controls(rng, 3, n, clustered), _normals(rng, 3, n, clustered)
    m, g = _confounding(X, linear=False)
    d = (1 / np.sqrt(n) if weak else 1) * u + X[1] + v
    y = d + g + (0.8 * v + 0.6 * e) * _spread(X)
    fit = cp.dml("y ~ d", instrument="z", **_arguments(X, clustered, z=m + u, d=d, y=y))
    checks = {"Anderson-Rubin set": 1 in fit.anderson_rubin()}
    return checks if weak else checks | {"effect": covers(fit, "d", 1)}


def _propensity_index(X: Array) -> Array:
    return ndtr(X[0]) - 0.5 + np.tanh(X[1] * X[2]) / 2


def average(rng: np.random.Generator, n: int, model: str, clustered: bool = False) -> Outcomes:
    X, (v, e) = _controls(rng, 3, n, clustered), _normals(rng, 2, n, clustered)
    d = 1.0 * (v < _propensity_index(X))
    y = (1 + X[0]) * d + _confounding(X, linear=False)[1] + e * _spread(X)
    fit = cp.dml("y ~ d", model=model, **_arguments(X, clustered, d=d, y=y))
    if fit.bse.isna().any():  # withheld for poor overlap, which counts as a refusal
        return {}
    return {"effect": covers(fit, "d", 1 if model == "ate" else _effect_on_treated())}


@cache
def _effect_on_treated() -> float:
    """1 + E[X_1 | D = 1] in the design of ``average``, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    grid = np.array(np.meshgrid(nodes, nodes, nodes)).reshape(3, -1)
    X = np.linalg.cholesky(toeplitz(0.5 ** np.arange(3))) @ grid
    mass = np.prod(np.meshgrid(weights, weights, weights), axis=0).ravel()
    return 1 + np.average(X[0], weights=mass * ndtr(_propensity_index(X)))


def _independent(rng: np.random.Generator, n: int, k: int) -> pd.DataFrame:
    return pd.DataFrame(rng.normal(size=(n, k))).add_prefix("x")


def _coins(rng: np.random.Generator, n: int, k: int) -> pd.DataFrame:
    return 1.0 * (_independent(rng, n, k) > 0)


def _coins_and_state(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return _coins(rng, n, 2).assign(state=pd.Categorical(rng.integers(50, size=n)))


def _before_and_after(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return _independent(rng, n, 5).eval("x1 = x0 + x1 / 10")


def _household_controls(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return households(rng, n).drop(columns="nettfa")


def _covers(data: pd.DataFrame, **options: Any) -> Outcomes:
    fit = cp.dml("y ~ d", data, **options)
    return {} if fit.bse.isna().any() else {"effect": covers(fit, "d", 1)}


def _with_confounder(rng: np.random.Generator, X: pd.DataFrame, confounder: Any) -> pd.DataFrame:
    d = confounder + rng.normal(size=len(X))
    return X.assign(d=d, y=d + confounder + rng.normal(size=len(X)))


def one_confounder(
    controls: Callable[[np.random.Generator, int], pd.DataFrame],
    confounder: Callable[[pd.DataFrame], Any],
    rng: np.random.Generator,
    n: int,
) -> Outcomes:
    """One function of the controls is added to both the treatment and the outcome."""
    X = controls(rng, n)
    return _covers(_with_confounder(rng, X, confounder(X)), controls=list(X))


def random_map(rng: np.random.Generator, n: int) -> Outcomes:
    """The confounder is a Gaussian random field on a square, made as a sum of 200 random waves."""
    X = pd.DataFrame(rng.random((n, 2)), columns=["east", "north"])
    phases = X.to_numpy() @ rng.normal(0, 8, (2, 200)) + rng.uniform(0, 2 * np.pi, 200)
    return _covers(_with_confounder(rng, X, np.cos(phases).sum(axis=1) / 10), controls=list(X))


def site_slopes(
    rng: np.random.Generator, n: int, sites: int = 30, cluster: str | None = None
) -> Outcomes:
    site = rng.integers(sites, size=n)
    X = _independent(rng, n, 3).assign(site=pd.Categorical(site))
    confounder = rng.normal(0, 0.7, sites)[site] * X["x0"]
    return _covers(_with_confounder(rng, X, confounder), controls=list(X), cluster=cluster)


def site_subgroups(rng: np.random.Generator, n: int) -> Outcomes:
    site = rng.integers(30, size=n)
    married, x = rng.integers(2, size=n), rng.normal(size=n)
    confounder = rng.normal(0, 0.8, (30, 2))[site, married] + x / 3
    d = 1.0 * (rng.logistic(size=n) < 0.8 * confounder)
    y = d + confounder + rng.normal(size=n)
    data = pd.DataFrame({"y": y, "d": d, "site": site, "married": married, "x": x})
    return _covers(data, controls="C(site) + married + x", model="ate")


def rare_flags(rng: np.random.Generator, n: int) -> Outcomes:
    flags = pd.DataFrame(1.0 * (rng.random((n, 100)) < 0.02)).add_prefix("x")
    confounder = flags.iloc[:, :10].sum(axis=1)
    d = 1.0 * (rng.logistic(size=n) < 1.5 * confounder - 2)
    y = d + 0.7 * confounder + rng.normal(size=n)
    return _covers(flags.assign(y=y, d=d), controls=".", model="ate")


def panel(rng: np.random.Generator, n: int, periods: int, curved: bool) -> Outcomes:
    state = np.arange(n) // periods
    effect = rng.normal(size=n // periods)[state]
    x = 0.6 * effect + 0.8 * rng.normal(size=n)
    X = pd.DataFrame({"state": state, "x": x})
    data = _with_confounder(rng, X, effect + (np.hypot(1, 2 * x) if curved else x))
    return _covers(data, controls="x + C(state)", cluster="state")


def baseline_trends(rng: np.random.Generator, n: int) -> Outcomes:
    state, year = np.divmod(np.arange(n), n // 50)
    X = pd.DataFrame(rng.normal(size=(50, 5))[state]).add_prefix("x")
    index = X.sum(axis=1) / np.sqrt(5)
    adopts = rng.logistic(size=50)[state] < 1.5 * index
    d = 1.0 * (adopts & (year >= rng.integers(4, 8, 50)[state]))
    y = d + 0.15 * year * index + rng.normal(size=n)
    data = X.assign(y=y, d=d, state=state, year=year)
    return _covers(data, controls=[*X, "C(year)"], absorb="state", cluster="state")


def rare_levels(rng: np.random.Generator, n: int, model: str) -> Outcomes:
    share = 1 / np.arange(1, 201)
    X = pd.DataFrame({"job": rng.choice(200, n, p=share / share.sum()), "x": rng.normal(size=n)})
    confounder = rng.normal(size=200)[X["job"]] + X["x"]
    data = _with_confounder(rng, X, confounder)
    if model != "partially-linear":
        d = 1.0 * (rng.random(n) < expit(confounder / 2))
        data = X.assign(d=d, y=d + confounder + rng.normal(size=n))
    return _covers(data, controls="x + C(job)", model=model)


def few_clusters(rng: np.random.Generator, n: int, count: int) -> Outcomes:
    cluster = unequal_clusters(count, n)
    a, b, v, e = (correlated(rng, cluster, 0.3) for _ in range(4))
    d = a + np.tanh(b) + v
    data = pd.DataFrame({"a": a, "b": b, "g": cluster, "d": d, "y": d + a - np.abs(b) + e})
    return _covers(data, controls="a + b", cluster="g")


def treated_clusters(rng: np.random.Generator, n: int) -> Outcomes:
    cluster = unequal_clusters(50, n)
    d = 1.0 * np.isin(cluster, rng.choice(50, 5, replace=False))
    x = rng.normal(size=n)
    data = pd.DataFrame({"x": x, "g": cluster, "d": d, "y": d + x + correlated(rng, cluster, 0.1)})
    return _covers(data, controls="x", cluster="g")


def cluster_trial(rng: np.random.Generator, n: int) -> Outcomes:
    cluster = np.arange(n) * 60 // n
    X = _independent(rng, 60, 4).iloc[cluster]
    d = 1.0 * (rng.permutation(60) < 30)[cluster]
    data = X.assign(g=cluster, d=d, y=d + X["x0"] / 2 + correlated(rng, cluster, 0.15))
    return _covers(data, controls=list(X), cluster="g", model="ate")


def blocked_trial(rng: np.random.Generator, n: int) -> Outcomes:
    block = np.arange(n) // 20
    level, gain = rng.normal(size=(2, n // 20))
    x, e = rng.normal(size=(2, n))
    place = rng.permuted(np.arange(n).reshape(-1, 20) % 20, axis=1).ravel()
    d = 1.0 * (place < 5 + 10 * ndtr(level[block]))
    y = (1 + gain[block] / 2) * d + level[block] + x + e
    data = pd.DataFrame({"g": block, "x": x, "d": d, "y": y})
    return _covers(data, controls="x + C(g)", cluster="g", model="ate")


def trending_panel(rng: np.random.Generator, n: int) -> Outcomes:
    states = n // 20
    state, year = np.divmod(np.arange(n), 20)
    persistence = np.linalg.cholesky(toeplitz(0.8 ** np.arange(20)))
    a, b, c, v, e = (rng.normal(size=(5, states, 20)) @ persistence.T).reshape(5, n)
    X = pd.DataFrame(
        {"a": year / 4 + a * np.where(state == 0, 10, 1), "b": year + b, "c": np.exp(c)}
    )
    d = X["a"] + X["b"] + v
    data = X.assign(state=state, year=year, d=d, y=d + X["a"] + X["b"] + e)
    return _covers(data, controls=list(X), absorb=["state", "year"], cluster="state")


def rare_treatment(rng: np.random.Generator, n: int) -> Outcomes:
    x, e = rng.normal(size=(2, n))
    d = 1.0 * (rng.random(n) < 0.005)
    return _covers(pd.DataFrame({"x": x, "d": d, "y": d + x + e}), controls="x", model="ate")


def eligibility(rng: np.random.Generator, n: int) -> Outcomes:
    X = _household_controls(rng, n)
    log_income = np.log(X["inc"] / 35)
    d = 1.0 * (rng.random(n) < expit(log_income - 0.4 - ((X["age"] - 42) / 25) ** 2))
    saving = X["inc"] * X["age"] / 1000 + X["pira"]
    y = d + saving + np.exp(log_income / 2) * (rng.exponential(size=n) - 1)
    return _covers(X.assign(d=d, y=y), controls=list(X))


def _kang_schafer(rng: np.random.Generator, n: int) -> Any:
    """Both nuisances are linear in four normal variables, of which only distortions are seen."""
    z1, z2, z3, z4 = rng.normal(size=(4, n))
    d = 1.0 * (rng.random(n) < expit(-z1 + 0.5 * z2 - 0.25 * z3 - 0.1 * z4))
    y = d + 210 + 27.4 * z1 + 13.7 * (z2 + z3 + z4) + rng.normal(size=n)
    X = [np.exp(z1 / 2), z2 / (1 + np.exp(z1)) + 10, (z1 * z3 / 25 + 0.6) ** 3, (z2 + z4 + 20) ** 2]
    return partial(cp.dml, "y ~ d", model="ate", **_arguments(np.array(X), False, d=d, y=y))


CURVED = "Three controls enter through curves and interactions; heteroskedastic"
CLUSTERED = f"As above, with clusters of {CLUSTER_SIZE} that share half of each variance"
RARE = "A factor of 200 levels, whose shares fall as $1/j$, and one control"

SAMPLES = 120  # fewer than elsewhere, since each default fit trains a stack 15 times or more

# A study's name, its design in words, its experiment and a number of rows.
Entry = tuple[str, str, Callable[..., Outcomes], int]

SMOOTH: list[Entry] = [
    (
        "linear confounding",
        "Three controls enter linearly; heteroskedastic",
        partial(partially_linear, linear=True),
        100,
    ),
    ("non-linear confounding", CURVED, partially_linear, 100),
    ("clustered", CLUSTERED, partial(partially_linear, clustered=True), 150),
    (
        "strong instrument",
        f"{CURVED}; errors correlate at 0.8; clustered",
        partial(instrumented, weak=False, clustered=True),
        150,
    ),
    (
        "weak instrument",
        "As above, not clustered, with an expected first-stage $F$ of 2",
        partial(instrumented, weak=True, clustered=False),
        100,
    ),
    ("ATE", f"{CURVED}; the effect is $1 + X_1$", partial(average, model="ate"), 100),
    ("ATT", CLUSTERED, partial(average, model="att", clustered=True), 150),
    (
        "confounding through jumps",
        "Two controls act through thresholds; heteroskedastic",
        jumps,
        100,
    ),
]

FIVE_NORMALS = partial(_independent, k=5)
ROUGH: list[Entry] = [
    (
        "means test",
        "Real households, confounded by whether income over the root of family size is low",
        partial(one_confounder, _household_controls, lambda X: 2.0 * (X.inc / X.fsize**0.5 < 18.5)),
        2000,
    ),
    (
        "two thresholds",
        "Of five controls, two confound only where both pass a threshold",
        partial(one_confounder, FIVE_NORMALS, lambda X: 2.0 * ((X.x0 > 0) & (X.x1 > 0.3))),
        2000,
    ),
    (
        "slope above a threshold",
        "Of five controls, one confounds only where another passes a threshold",
        partial(one_confounder, FIVE_NORMALS, lambda X: 1.5 * X.x0 * (X.x1 > 0.4)),
        1000,
    ),
    (
        "three-way product",
        "Of five dummies, three confound through their product",
        partial(one_confounder, partial(_coins, k=5), lambda X: 2 * X.x0 * X.x1 * X.x2),
        2000,
    ),
    (
        "39 controls",
        "Two of 39 normal controls confound through their product",
        partial(one_confounder, partial(_independent, k=39), lambda X: X.x0 * X.x1),
        1000,
    ),
    (
        "irrelevant factor",
        "The product of two dummies confounds, and a factor of 50 levels does not",
        partial(one_confounder, _coins_and_state, lambda X: 2 * X.x0 * X.x1),
        2000,
    ),
    (
        "bend in a difference",
        "Of five controls, two with a correlation of 0.995 confound through the size of their gap",
        partial(one_confounder, _before_and_after, lambda X: 10 * abs(X.x1 - X.x0)),
        1000,
    ),
    ("map", "A wavy surface over two coordinates, drawn afresh for each sample", random_map, 2000),
    ("slopes by site", "A control confounds with its own slope in 30 sites", site_slopes, 1500),
    (
        "slopes by cluster",
        "The same, clustered by site",
        partial(site_slopes, cluster="site"),
        1500,
    ),
    ("slopes by rare level", "The same in 150 sites", partial(site_slopes, sites=150), 1500),
    (
        "ATE with subgroups by site",
        "Each of 30 sites confounds differently for the married and the single",
        site_subgroups,
        1500,
    ),
    (
        "ATE with rare flags",
        "Of 100 dummies that each mark 2% of the rows, ten confound. A sixth are treated",
        rare_flags,
        2000,
    ),
]

STRUCTURED: list[Entry] = [
    (
        "real covariates",
        "Real households, with a simulated binary treatment and skewed, heteroskedastic errors",
        eligibility,
        1000,
    ),
    (
        "state effects",
        "50 states over 12 years, with state effects and state clusters",
        partial(panel, periods=12, curved=False),
        600,
    ),
    (
        "short panel",
        "Two periods, with unit effects, unit clusters and a control that enters through a curve",
        partial(panel, periods=2, curved=True),
        1000,
    ),
    (
        "trending panel",
        "50 states over 20 years, with persistent errors, trending controls and one outlying state",
        trending_panel,
        1000,
    ),
    (
        "trends by baseline",
        "In 50 states over 11 years, five fixed characteristics predict both adoption and trends",
        baseline_trends,
        550,
    ),
    (
        "cluster trial",
        "The ATE when half of 60 clusters are treated at random, with four cluster-level controls",
        cluster_trial,
        900,
    ),
    (
        "blocked trial",
        "The ATE when 30 blocks, which are the clusters, differ in effect and in share treated",
        blocked_trial,
        600,
    ),
    ("rare levels", RARE, partial(rare_levels, model="partially-linear"), 1000),
    ("ATE with rare levels", RARE, partial(rare_levels, model="ate"), 1000),
    ("rare treatment", "The ATE in an experiment that treats 1 row in 200", rare_treatment, 6000),
    ("five treated clusters", "Of 50 unequal clusters, 5 are treated", treated_clusters, 1000),
    *(
        (
            f"{count} unequal clusters",
            "Two controls enter through curves; clusters share 30% of each variance",
            partial(few_clusters, count=count),
            1000,
        )
        for count in CLUSTER_COUNTS
    ),
]

STUDIES = [
    *(Study(f"DML, {name}", text, run, small, 1000, SAMPLES) for name, text, run, small in SMOOTH),
    *(
        Study(f"DML, {name}", text, run, None, n, SAMPLES)
        for name, text, run, n in ROUGH + STRUCTURED
    ),
]

# Most of these are expected to miss, so they are tabulated and not judged.
COMPARED_ON = {
    "Linear confounding": partial(_partially_linear, linear=True, clustered=False),
    "Non-linear confounding": partial(_partially_linear, linear=False, clustered=False),
    "Kang and Schafer": _kang_schafer,
}
COMPARED = {"stack": 50, "series": 50, "ols": 50, "ridge": 50, "lasso": 50}
COMPARED |= {"tree": 20, "boosting": 10}


def one_split(design: Any, learner: str, rng: np.random.Generator) -> dict[str, float]:
    fit = design(rng, 1000)(learner=learner, repeats=1)
    return {"covers": covers(fit, "d", 1), "bias": fit.params["d"] - 1}


def compare_learners() -> pd.DataFrame:
    """Each learner's coverage at 1,000 rows, with its bias in brackets."""
    rows = []
    for learner, samples in COMPARED.items():
        row = {"Learner": f"`{learner}`"}
        for name, design in COMPARED_ON.items():
            with warnings.catch_warnings(action="ignore", category=cp.InferenceWarning):
                means = cp.monte_carlo(partial(one_split, design, learner), samples).mean()
            row[name] = f"{means['covers']:.0%} ({means['bias']:+z.2f})"
        rows.append(row | {"Samples": str(samples)})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    (FOLDER / "learners.md").write_text(markdown(compare_learners()) + "\n")
