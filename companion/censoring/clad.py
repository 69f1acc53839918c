"""Censored least absolute deviations, and censored quantile regression generally (Chapter 3)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from companion import errors
from companion.arrays import Array, Mask
from companion.censoring.clad_errors import with_errors
from companion.censoring.clad_form import StandardForm
from companion.censoring.clad_identification import Evidence, require_identified, weigh_evidence
from companion.censoring.clad_result import CladResult
from companion.censoring.limits import Limit, Limits
from companion.censoring.powell import Problem, Vertex, descend, without_nudges
from companion.inference.estimates import Estimates
from companion.inputs.design import build
from companion.inputs.formula import parse
from companion.inputs.sample import prepare
from companion.numerics import parallel
from companion.results.labels import label, terms_of
from companion.results.predictions import Indices
from companion.results.tables import number

FEWEST_STARTS = 10
MOST_STARTS = 40
CONFIRMATIONS = 3  # starts that must agree on the lowest criterion to end the search early
SMALL_SAMPLE_WORK = 2_000  # rows times starts: small samples have more valleys, and cost little
SEARCH_ROWS = 20_000  # more rows than this add detail to the criterion, but no new valleys
SAME_CRITERION = 1e-11  # relative: two starts differ by rounding alone
MAX_DRAWS = 100_000  # hours of work
SEARCH_STREAM = MAX_DRAWS  # of random numbers: the bootstrap's draws use those before it


def criterion(b: Array, problem: Problem) -> float:
    """The weighted sum of the check loss rho_tau(y - X'b), with X'b held within the limits.

    At the median, with a left limit of zero and no weights, this is the chapter's M_n times n / 2.
    """
    u = problem.y - np.clip(problem.X @ b, problem.left, problem.right)
    return float(problem.w @ (u * (problem.tau - (u < 0))))


class Minimum(NamedTuple):
    beta: Array
    reached: Mask  # whether each start got here
    form: StandardForm
    vertex: Vertex  # the same point, for the problem in standard form


def censored_quantile(
    problem: Problem, rng: np.random.Generator, starts: int | None = None
) -> Minimum:
    """The lowest point of Powell's criterion that walks from several random starts can find."""
    form = StandardForm(problem)
    whole = form.problem
    n = len(whole.y)
    if n <= SEARCH_ROWS:
        ends, reached = _walks(whole, rng, starts)
        vertex = ends[reached.argmax()]
    else:  # look for the valley in a part of the rows, and for its floor in all of them
        part = whole.take(rng.choice(n, SEARCH_ROWS, replace=False))
        ends, reached = _walks(part, rng, starts)
        start = min((end.b for end in ends), key=lambda b: criterion(b, whole))
        end = descend(whole.untied(rng), start, cross_ridges=whole.has_limits)
        vertex = without_nudges(whole, end)
    return Minimum(form.coefficients(vertex.b), reached, form, vertex)


def _walks(
    problem: Problem, rng: np.random.Generator, starts: int | None
) -> tuple[list[Vertex], Mask]:
    """Where each walk ends, and whether that is the lowest of the ends.

    Each starts from least squares on a few random uncensored rows.
    """
    n, k = problem.X.shape
    untied = problem.untied(rng)
    uncensored = np.flatnonzero((problem.left < problem.y) & (problem.y < problem.right))
    if len(uncensored) == 0:  # a part of a sample that is almost wholly censored
        uncensored = np.arange(n)
    fewest = max(FEWEST_STARTS, SMALL_SAMPLE_WORK // n)
    most = MOST_STARTS if problem.has_limits else 1  # without limits there is only one valley
    ends = []
    heights = []
    for count in range(1, (starts or most) + 1):
        size = 2 * k if count % 2 else k  # in turn, since fewer rows start further afield
        rows = rng.choice(uncensored, size)
        start = np.linalg.lstsq(problem.X[rows], problem.y[rows])[0]
        end = without_nudges(problem, descend(untied, start, cross_ridges=problem.has_limits))
        ends.append(end)
        heights.append(criterion(end.b, problem))
        reached = np.array(heights) <= min(heights) * (1 + SAME_CRITERION)
        if starts is None and count >= fewest and reached.sum() >= CONFIRMATIONS:
            break
    return ends, reached


def clad(
    formula: str,
    data: pd.DataFrame,
    *,
    left: Limit = 0,
    right: Limit = None,
    quantile: float = 0.5,
    bootstrap: int = 400,
    starts: int | None = None,
    cov: str = "bootstrap",
    cluster: str | None = None,
    weights: str | None = None,
    seed: int = parallel.SEED,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CladResult:
    r"""Powell's censored quantile regression, which needs no normal errors (Chapter 3).

    .. math:: \hat\beta = \arg\min_\beta \sum_i \rho_\tau\big(Y_i - \max(X_i'\beta, 0)\big),
              \qquad \rho_\tau(u) = u\,(\tau - \mathbf{1}\{u < 0\})

    Only the rows fitted between the limits identify :math:`\beta`. A coefficient that they leave
    undetermined is n/a. The fit is refused if they determine none, or are too few: under a tenth
    of the sample and under ten a coefficient. A quantile that the message names has been tried.

    Parameters
    ----------
    formula, data, left, right
        As in :func:`tobit`, but rows times dummies may not exceed 100 million. With no limits
        this is plain quantile regression.
    quantile
        :math:`\tau`. Under heavy censoring, choose one further from the limit.
    bootstrap
        Resamples of rows, or of whole clusters, for standard errors. Each is fitted starting
        from the estimate, and up to 5% of wild draws are left out. 0 gives estimates only.
    starts
        Random starting points. The default tries 10 to 40, until three agree on the lowest
        criterion (one, if there are no limits). Past 20,000 rows they run on 20,000, and the
        best continues on all.
    cov
        ``"bootstrap"`` gives each estimate Satterthwaite's degrees of freedom. It widens the
        errors if the outcome is tied at the fitted quantile, as counts are, and adds an
        allowance for bias if the coefficients are many, as with a dummy for each small group.
        ``"robust"`` is the same bootstrap with none of these. Both allow for heteroskedasticity.
        There is no leave-one-out jackknife, because it fails for a quantile.
    cluster, weights
        Columns of clusters, and of sampling weights.
    seed, n_jobs, progress
        As in :func:`monte_carlo`.

    Examples
    --------
    >>> import companion as cp
    >>> fit = cp.clad("hours ~ nwifeinc", cp.load("mroz"), bootstrap=0)
    >>> print(fit.params["nwifeinc"].round(2), round(fit.objective), fit.n_uncensored_fits)
    -28.22 265555 647
    """
    # Read the data.
    _check_options(quantile, bootstrap, starts, cov, n_jobs)
    limits = Limits(left, right)
    outcome, regressors = parse(formula, data, reserved=(weights, cluster, left, right))
    sides = [outcome, regressors, limits.side]
    sample = prepare(data, sides, weights, cluster, "robust" if cov == "robust" else None)
    name, y, low, high = limits.censor(outcome, sample)
    design, X = build(regressors, sample.frame)
    w = np.ones(sample.n) if sample.weights is None else sample.weights
    low = np.broadcast_to(low, sample.n)
    high = np.broadcast_to(high, sample.n)
    problem = Problem(y, X, low, high, w, quantile)

    # Estimate, and see what the rows fitted between the limits determine.
    rng = parallel.generator(seed, SEARCH_STREAM)
    beta, reached, form, vertex = censored_quantile(problem, rng, starts)
    objective = criterion(beta, problem)
    evidence = weigh_evidence(X, form, vertex)

    def evidence_at(tau: float) -> Evidence:
        """A refusal or warning names another quantile only after trying it."""
        same_rng = parallel.generator(seed, SEARCH_STREAM)
        other = censored_quantile(replace(problem, tau=tau), same_rng, starts)
        return weigh_evidence(X, other.form, other.vertex)

    require_identified(problem, evidence, evidence_at, objective, name, design.names, sample.notes)

    # Compute errors.
    k = len(design.names)
    fit = Estimates(beta, np.full((k, k), np.nan), sample.df(), null=evidence.null)
    cov_type = "none"
    if bootstrap:
        options = {"seed": seed, "n_jobs": n_jobs, "progress": progress}
        fit = with_errors(
            fit, form, vertex, evidence, X, design.names, sample, rng, bootstrap, **options
        )
        resampled = "" if cluster is None else f" of {sample.units:,} clusters"
        cov_type = f"bootstrap{resampled} ({bootstrap:,} draws)"

    # Label.
    return label(
        CladResult,
        f"CLAD for {name}" + ("" if quantile == 0.5 else f" at quantile {quantile:g}"),
        design.names,
        fit,
        sample,
        cov_type=cov_type,
        details={
            "Uncensored fits": evidence.n_inside,
            "Check loss": number(objective, 6),
            "Starts at the lowest loss": f"{reached.sum()} of {len(reached)}",
        },
        objective=objective,
        starts=len(reached),
        starts_at_best=int(reached.sum()),
        n_uncensored_fits=evidence.n_inside,
        _indices=Indices([design], fit, sample.frame, sample.weights),
        _terms=terms_of(design),
        _limits=limits,
        _redundant=form.null,
    )


def _check_options(quantile: float, draws: int, starts: int | None, cov: str, n_jobs: Any) -> None:
    errors.require_fraction("quantile", quantile)
    errors.require_choice("cov", cov, ("bootstrap", "robust"))
    if draws != 0:
        errors.require_count("bootstrap (unless it is 0)", draws, 2, MAX_DRAWS)
    if starts is not None:
        errors.require_count("starts", starts, 1, MAX_DRAWS)
    parallel.require_jobs(n_jobs)
