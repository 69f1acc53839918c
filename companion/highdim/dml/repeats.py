"""Repeat an estimator on several divisions into folds (Chapter 12)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from companion.arrays import Codes
from companion.highdim.dml.crossfit import CrossFit, draw_folds, in_turn
from companion.highdim.dml.problem import Problem
from companion.highdim.dml.split import Split
from companion.numerics.parallel import each_warning_once, generator, run

SEEDS = 2**31  # a fold's number can be added to any of these, and scikit-learn will take it


@dataclass(frozen=True)
class Repeated:
    """Runs an estimator on several divisions into folds, each with random numbers of its own."""

    estimator: Callable[[CrossFit], Split]
    by_arm: bool  # whether the treated rows must be spread evenly over the folds
    seed: int
    n_jobs: int | None
    progress: bool | None

    def run(self, problem: Problem, plans: list[int | Codes]) -> list[Split]:
        """Each repeat's plan is a number of folds to draw, or else every row's fold."""
        numbered = list(enumerate(plans))
        in_parallel = partial(run, n_jobs=self.n_jobs, progress=self.progress)
        with each_warning_once("the learners' fits"):
            if len(plans) == 1:  # then it is the folds that can be shared out
                return [self.once(problem, numbered[0], partial(in_parallel, label="folds"))]
            return in_parallel(partial(self.once, problem), numbered, label="repeats")

    def once(
        self,
        problem: Problem,
        numbered_plan: tuple[int, int | Codes],
        map_folds: Callable[..., list[Any]] = in_turn,
    ) -> Split:
        """Draw the folds, unless they are given, and estimate."""
        number, folds = numbered_plan
        rng = generator(self.seed, number)
        learners_seed = int(rng.integers(SEEDS))
        if not isinstance(folds, np.ndarray):
            arms = problem.T[:, -1] if self.by_arm else np.zeros(len(problem.T))
            folds = draw_folds(rng, folds, arms, problem.cluster)

        cross_fit = CrossFit(problem, folds, learners_seed, map_folds)
        split = self.estimator(cross_fit)

        # For comparison, estimate with each member of a stack alone. Nothing is learned again.
        alone = {}
        for member in cross_fit.members:
            alone[member] = self.estimator(cross_fit.alone(member)).without_rows()
        if number > 0:  # the result shows only the first repeat's predictions
            split = split.without_rows()
        return replace(split, alone=alone)
