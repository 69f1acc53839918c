"""What one division into folds gave, and summaries of several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.highdim.dml.bias import Scale
from companion.highdim.dml.problem import Problem
from companion.highdim.dml.scores import Score, median_rule
from companion.highdim.dml.stacking import Nuisance
from companion.highdim.dml.weighting import mean_of_known

NO_SCALE = Scale(np.nan, np.nan, np.full((2, 2), np.nan))


class Solution(NamedTuple):
    """A solved score, with the instrument's F or else the scale of an omitted variable's bias."""

    score: Score
    scale: Scale = NO_SCALE
    first_stage_f: float = np.nan

    def without_rows(self) -> "Solution":
        return self._replace(score=self.score.without_rows())


@dataclass(frozen=True)
class Split:
    """The solutions on one set of folds. The lists and columns have an entry for each nuisance."""

    solution: Solution
    groups: tuple[Solution, ...]
    covariance: Array  # of the groups' effects
    roles: list[str]
    learners: list[str]
    weights_on_trees: list[float]
    recalibrated: list[bool]
    mse: Array
    targets: Array  # an arm's outcome is NaN in the other arm
    fitted: Array
    clipped: float = np.nan  # the share of the propensity scores
    alone: dict[str, "Split"] = field(default_factory=dict)  # from each member of a stack

    @classmethod
    def of(
        cls,
        solve: Callable[[Array], Solution],
        problem: Problem,
        targets: Array,
        fitted: Array,
        nuisances: dict[str, Nuisance],
        recalibrated: list[bool],
        clipped: float = np.nan,
    ) -> "Split":
        """``solve(w)`` is called with the weights of all the rows, and then of each group's."""
        groups = []
        for group in problem.groups:
            w = np.zeros(len(targets))
            w[group.rows] = problem.w[group.rows]
            groups.append(solve(w))
        # Two groups' estimates are correlated only through the clusters that they share.
        influence = np.nan_to_num([group.score.influence for group in groups], posinf=0, neginf=0)
        return cls(
            solution=solve(problem.w).without_rows(),
            groups=tuple(group.without_rows() for group in groups),
            covariance=influence @ influence.T,
            roles=list(nuisances),
            learners=[nuisance.learner for nuisance in nuisances.values()],
            weights_on_trees=[nuisance.weight_on_trees for nuisance in nuisances.values()],
            recalibrated=recalibrated,
            mse=mean_of_known((targets - fitted) ** 2, problem.weights),
            targets=targets,
            fitted=fitted,
            clipped=clipped,
        )

    @property
    def score(self) -> Score:
        return self.solution.score

    @property
    def first_stage_f(self) -> float:
        return self.solution.first_stage_f

    def in_group(self, at: int) -> "Split":
        """The same nuisances, with one group's solution in place of that of all the rows."""
        alone = {name: split.in_group(at) for name, split in self.alone.items()}
        return replace(self, solution=self.groups[at], alone=alone)

    def without_rows(self) -> "Split":
        """The summaries alone, since there may be thousands of repeats."""
        return replace(self, targets=np.empty(0), fitted=np.empty(0))


def usual_learners(splits: Sequence[Split]) -> list[str]:
    """For each nuisance, the learner that most repeats chose."""
    return [mode(tried) for tried in zip(*(split.learners for split in splits), strict=True)]


def learners_named(splits: Sequence[Split]) -> str:
    """Such as "ols" or "ols, LogisticRegression"."""
    return ", ".join(dict.fromkeys(usual_learners(splits)))


def comparison(splits: Sequence[Split]) -> pd.DataFrame:
    """The estimate, its error and the out-of-fold RMSEs, from a stack's members and the whole."""
    versions = {name: [split.alone[name] for split in splits] for name in splits[0].alone}
    versions[learners_named(splits)] = list(splits)
    rows = {}
    for name, repeats in versions.items():
        theta, variance = median_rule([split.score for split in repeats])
        rmse = np.sqrt(np.median([split.mse for split in repeats], axis=0))
        rows[name] = [theta, np.sqrt(variance), *rmse]
    columns = ["estimate", "se", *(f"rmse of {role}" for role in splits[0].roles)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def weight_on_trees(splits: Sequence[Split]) -> float:
    """The mean over the repeats and the stacked nuisances."""
    return float(np.nanmean([split.weights_on_trees for split in splits]))
