"""The vertex walk, against linear programming and against the criterion itself."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from companion.censoring import clad_pooling
from companion.censoring.clad import criterion
from companion.censoring.powell import Problem, descend, descend_reweighted


def problem(seed, left=-np.inf, right=np.inf, n=60):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = np.clip(X @ [0.5, 1, -1] + rng.normal(size=n), left, right)
    limits = np.full(n, left), np.full(n, right)
    return Problem(y, X, *limits, rng.uniform(0.5, 2, n), rng.uniform(0.3, 0.7)).untied(rng)


@pytest.mark.parametrize("seed", range(4))
def test_without_limits_the_walk_solves_the_linear_programme(seed):
    p = problem(seed)
    n, k = p.X.shape
    costs = np.r_[np.zeros(k), p.tau * p.w, (1 - p.tau) * p.w]
    bounds = [(None, None)] * k + [(0, None)] * 2 * n
    best = linprog(costs, A_eq=np.c_[p.X, np.eye(n), -np.eye(n)], b_eq=p.y, bounds=bounds)
    assert criterion(descend(p, np.zeros(k)).b, p) == pytest.approx(best.fun)


@pytest.mark.parametrize("seed", range(4))
def test_no_point_on_an_edge_of_the_last_vertex_is_lower(seed):
    p = problem(seed, left=0.0, right=2.0)
    b, basis, edges = descend(p, np.ones(3), cross_ridges=True)
    np.testing.assert_allclose(p.X[basis] @ b, p.y[basis], atol=1e-12)
    np.testing.assert_allclose(p.X[basis] @ edges, np.eye(3), atol=1e-9)
    along = [criterion(b + t * edge, p) for edge in edges.T for t in np.linspace(-9, 9, 301)]
    assert min(along) >= criterion(b, p) - 1e-9


@pytest.mark.parametrize("kind", ["two limits", "counts", "rare dummy", "too few near rows"])
def test_pooling_far_rows_leaves_a_resample_s_walk_as_it_is(kind, monkeypatch):
    rng = np.random.default_rng(0)
    n = 6000
    p = problem(0, left=0.0, right=2.0, n=n)
    if kind == "counts":
        p = replace(p, y=p.y.round(), left=p.left.round(), right=p.right.round()).untied(rng)
    if kind == "rare dummy":
        p = replace(p, X=np.c_[p.X, np.sqrt(n / 20) * (np.arange(n) < 20)])
    start = descend(p, np.append([0.5, 1, -1], np.zeros(p.X.shape[1] - 3))).b
    p = p.untied(rng)  # afresh, as in the bootstrap, so that the start fits no row exactly
    if kind == "too few near rows":
        monkeypatch.setattr(clad_pooling, "ROWS_PER_GRADIENT", 0.25)
    sizes = []

    def counted(pooled, start):
        sizes.append(len(pooled.y))
        return descend(pooled, start)

    monkeypatch.setattr(clad_pooling, "descend", counted)
    pooling = clad_pooling.Pooling(p, start)
    same = []
    for w in p.w * rng.poisson(size=(10, n)):
        end = pooling.descend_reweighted(w)
        drawn = replace(p, w=w)
        np.testing.assert_allclose(p.X[end.exact_rows] @ end.b, p.y[end.exact_rows], atol=1e-10)
        nearby = end.b + 1e-9 * np.r_[end.edges.T, -end.edges.T]
        assert min(criterion(b, drawn) for b in nearby) >= criterion(end.b, drawn) - 1e-11
        same.append(np.allclose(end.b, descend_reweighted(p, start, w).b))
    assert len(sizes) >= 10
    assert np.median(sizes) < n / 3
    # A walk that strays past a pooled row's kink, and comes back, can end in the next valley.
    assert sum(same) >= (5 if kind == "too few near rows" else 10)
