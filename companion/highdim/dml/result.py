"""What double machine learning reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from companion.arrays import Array
from companion.errors import InputError
from companion.highdim.dml.groups import Group
from companion.highdim.dml.problem import Problem
from companion.highdim.dml.scores import Median, Score, anderson_rubin, median_statistic
from companion.highdim.dml.sensitivity import Sensitivity
from companion.highdim.dml.split import (
    Solution,
    Split,
    comparison,
    learners_named,
    usual_learners,
    weight_on_trees,
)
from companion.highdim.dml.weighting import mean_of_known
from companion.inference.anderson_rubin import STRONG, WEAK, ConfidenceSet
from companion.inference.estimates import Estimates
from companion.inference.hypotheses import Reference, Test, critical_value
from companion.inference.projection import projected
from companion.numerics.functions import Function
from companion.results.combinations import OwnTest
from companion.results.expressions import value_along
from companion.results.labels import label
from companion.results.result import Result
from companion.results.tables import number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DMLResult(Result):
    """A double machine learning fit. ``first_stage_f`` is the instrument's median F.

    With an instrument that is not very strong, ``conf_int`` spans the Anderson-Rubin set and
    ``pvalues`` and ``wald_test`` use its test. ``bse`` is then a description, not a guide.
    """

    first_stage_f: float | None
    _by_anderson_rubin: bool
    _splits: tuple[Split, ...]
    _index: pd.Index
    _targets: Array
    _fitted: Array
    _variances: Array  # of the targets
    _score_df: float
    _without: dict[str, list[Solution]]  # each benchmark's repeats

    @property
    def repeats(self) -> pd.DataFrame:
        """Each repeat's estimate and standard error, and with an instrument its F."""
        rows = [(split.score.theta, split.score.se, split.first_stage_f) for split in self._splits]
        table = self._withheld(pd.DataFrame(rows, columns=["estimate", "se", "first_stage_f"]))
        return table.iloc[:, :2] if self.first_stage_f is None else table

    @property
    def learners(self) -> pd.DataFrame:
        """The estimate, standard error and out-of-fold RMSEs of a stack and of each member."""
        return self._withheld(comparison(self._splits))

    @property
    def errors(self) -> pd.DataFrame:
        """Each nuisance's learner, and its out-of-fold RMSE and R-squared (medians)."""
        mse = np.median([split.mse for split in self._splits], axis=0)
        columns = {
            "learner": usual_learners(self._splits),
            "rmse": np.sqrt(mse),
            "r2": 1 - mse / np.where(self._variances > 0, self._variances, np.nan),
        }
        return pd.DataFrame(columns, self._splits[0].roles)

    @property
    def predictions(self) -> pd.DataFrame:
        """The first repeat's out-of-fold predictions, with any fixed effects added.

        Propensity scores are not clipped here.
        """
        return pd.DataFrame(self._fitted, self._index, self._splits[0].roles, copy=True)

    @property
    def residuals(self) -> pd.DataFrame:
        """What those predictions leave. An arm's outcome is missing for the other arm."""
        return self._targets - self.predictions

    def anderson_rubin(self, alpha: float = 0.05) -> ConfidenceSet:
        """The effects that the instrument cannot reject, however weak it is (Chapter 13)."""
        if self.first_stage_f is None:
            raise InputError("An Anderson-Rubin set needs an instrument. Use conf_int().")
        return anderson_rubin(_scores(self._splits), critical_value(alpha, self._score_df))

    def sensitivity(
        self,
        outcome: float = 0.03,
        treatment: float = 0.03,
        *,
        correlation: float = 1.0,
        null: float = 0.0,
    ) -> Sensitivity:
        r"""Bound the effect, supposing that a confounder is missing (Chapter 17).

        The bounds are :math:`\hat\theta \pm |\rho| \sigma \nu \sqrt{R^2_Y R^2_D/(1 - R^2_D)}`,
        where :math:`\sigma^2` is the outcome's residual variance, and :math:`\nu^2` is the mean
        square of the weights that the estimate puts on the outcomes. For the ATT both concern
        the untreated rows, the only ones whose outcomes must be predicted.

        Parameters
        ----------
        outcome
            :math:`R^2_Y`, the share of the outcome's residual variance that it would explain.
        treatment
            :math:`R^2_D`, the same for the treatment. For the ATE or ATT, it is the share of
            the weights' mean square that would be due to the confounder.
        correlation
            :math:`\rho`, between what it adds to the two. The default is the worst case.
        null
            The effect that robustness values and the plot refer to.

        Examples
        --------
        >>> import companion as cp
        >>> data = cp.load("k401ksubs")
        >>> fit = cp.dml("nettfa ~ e401k", data, controls="inc + age + pira", learner="ols")
        >>> bounds = fit.sensitivity(outcome=0.03, treatment=0.03)
        >>> print(round(bounds.lower), round(bounds.upper), round(bounds.robustness_value, 2))
        2 9 0.04
        """
        if self.first_stage_f is not None:
            raise InputError(
                "sensitivity needs a fit with no instrument. Apply it to the instrument's own "
                "effect on the outcome: if that survives a confounder, the treatment has an effect."
            )
        return Sensitivity(
            self.names[0],
            outcome,
            treatment,
            correlation,
            null,
            _repeats=tuple(split.solution for split in self._splits),
            _without=self._without,
            _df=self._score_df,
            _has_errors=not np.isnan(self.covariance).any(),
            _notes=self.notes,
        )

    def wald_test(self, hypothesis: str | list[str]) -> Test:
        """Test a value of the effect, such as ``"d = 1"``."""
        test = super().wald_test(hypothesis)
        if not self._by_anderson_rubin:
            return test
        R, r = self._restrictions(hypothesis)
        own = self._test(r[0] / R[0, 0])
        return test._replace(statistic=own.statistic, pvalue=own.pvalue)

    def plot(self, ax: Any = None) -> Any:
        """Draw the repeats' estimates, in order, with their usual intervals; return the axes."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots()[1]
        table = self.repeats.sort_values("estimate")
        margin = critical_value(0.05, self._score_df) * table["se"]
        rank = np.arange(len(table)) + 1
        ax.errorbar(rank, table["estimate"], margin, fmt="o", label="Estimate ± 95% Wald margin")
        ax.axhline(self.estimates[0], color="black", linestyle="--", label="Median")
        ax.set_xlabel("Repeat, in order of its estimate")
        ax.set_ylabel(f"Effect of {self.names[0]}", parse_math=False)
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return ax

    def _withheld(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(se=np.nan) if np.isnan(self.covariance).any() else table

    def _test(self, theta: float) -> Test:
        t = float(median_statistic(_scores(self._splits), theta))
        return Reference(1, self._score_df).test(t**2)

    def _own_test(
        self, names: Sequence[str], value: float, gradient: Array, expression: str | None = None
    ) -> OwnTest | None:
        if expression is None or not self._by_anderson_rubin:
            return None
        g = partial(value_along, expression, names, self.estimates, 0)
        return partial(self._row_of_function, g)

    def _row_of_function(self, g: Function, alpha: float) -> dict[str, float]:
        accepted = self.anderson_rubin(alpha).intervals
        return projected(g, self._test, accepted, self.estimates[0], self._se()[0])

    def _inference(self, alpha: float = 0.05) -> dict[str, Array]:
        table = super()._inference(alpha)
        if not self._by_anderson_rubin:
            return table
        test = self._test(0)
        lower, upper = self.anderson_rubin(alpha).span
        return table | {
            "statistic": np.sqrt(test.statistic) * np.sign(self.estimates),
            "pvalue": np.array([test.pvalue]),
            "lower": np.array([lower]),
            "upper": np.array([upper]),
        }


def report(
    kind: str,
    median: Median,
    splits: Sequence[Split],
    without: Mapping[str, Sequence[Split]],
    problem: Problem,
    has_errors: bool,
    group: Group | None = None,
) -> DMLResult:
    """Label the estimate that the median rule gave, which may be one group's."""
    sample = problem.sample
    rows = np.arange(sample.n) if group is None else group.rows
    name = problem.names[1] if group is None else f"{problem.names[1]} | {group.name}"
    df = float(np.median([score.df for score in _scores(splits)]))
    V = np.array([[median.variance if has_errors else np.nan]])

    details = _details(splits, problem, has_errors, group)
    F = None
    by_anderson_rubin = False
    if "instrument" in splits[0].roles:
        F = float(np.median([split.first_stage_f for split in splits]))
        details["First-stage F"] = F
        by_anderson_rubin = has_errors and _doubt_the_instrument(F, df, splits, problem, group)

    back = rows[np.argsort(problem.order[rows])]  # in the user's order
    targets = splits[0].targets
    deviations = targets - mean_of_known(targets, problem.weights)
    return label(
        DMLResult,
        f"DML ({kind}) for {problem.names[0]}",
        [name],
        Estimates(np.array([median.theta]), V, df),
        sample,
        df_resid=sample.df() if sample.cov == "robust" else sample.units - 1,
        nobs=len(rows),
        details=details,
        first_stage_f=F,
        _by_anderson_rubin=by_anderson_rubin,
        _splits=tuple(split.without_rows() for split in splits),
        _index=sample.frame.index if group is None else sample.frame.index[problem.order[back]],
        _targets=targets[back],
        _fitted=splits[0].fitted[back],
        _variances=mean_of_known(deviations**2, problem.weights),
        _score_df=df,
        _without={key: [split.solution for split in short] for key, short in without.items()},
    )


def _details(
    splits: Sequence[Split], problem: Problem, has_errors: bool, group: Group | None
) -> dict[str, object]:
    """The figures at the foot of the table."""
    details: dict[str, object] = {"Learner": learners_named(splits)}
    if splits[0].alone:
        for name, row in comparison(splits).iloc[:-1].iterrows():
            se = f" ({number(row['se'])})" if has_errors else ""
            details[f"{str(name).capitalize()} alone"] = number(row["estimate"]) + se
        details["Weight on trees"] = f"{weight_on_trees(splits):.2f}"
    if len(splits) > 1:
        thetas = [score.theta for score in _scores(splits)]
        details["Repeats"] = f"{len(thetas):,}, from {number(min(thetas))} to {number(max(thetas))}"
    if "treatment, instrument on" in splits[0].roles:
        total = problem.w.sum() if group is None else problem.w[group.rows].sum()
        details["Compliers"] = f"{np.median([score.A for score in _scores(splits)]) / total:.1%}"
    if problem.sample.absorbed:
        details["Absorbed"] = problem.sample.absorbed_levels
    return details


def _doubt_the_instrument(
    F: float, df: float, splits: Sequence[Split], problem: Problem, group: Group | None
) -> bool:
    """Whether intervals must be Anderson-Rubin's. If so, a note or a warning says why."""
    scores = _scores(splits)
    # One row of high leverage can inflate the sandwich's F, but not this score statistic.
    with np.errstate(divide="ignore"):  # the instrument may be the treatment itself
        score_statistic = np.median([score.A**2 / score.V[0, 0] for score in scores])
    if min(F, score_statistic) >= STRONG:
        return False
    accepted = anderson_rubin(scores, critical_value(0.05, df))
    is_weak = F < WEAK or not accepted.bounded
    notes = problem.sample.notes
    verdict = "weak" if is_weak else "not very strong"
    where = "" if group is None else f" in the group {group.name!r}"
    (notes.warn if is_weak else notes.append)(
        f"The instrument {problem.names[2]!r} is {verdict}{where} with "
        f"this learner ({learners_named(splits)}), so the standard error may mislead. The interval "
        f"and p-value are Anderson-Rubin's, and the 95% set is {accepted}."
    )
    return True


def _scores(splits: Sequence[Split]) -> list[Score]:
    return [split.score for split in splits]
