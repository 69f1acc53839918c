"""Turn estimates into a result: name them, and mark those that the data cannot support."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from companion.errors import Notes, listing
from companion.inference.estimates import Estimates
from companion.inputs.design import Design
from companion.inputs.sample import Sample
from companion.numerics.linear import unit_rows
from companion.results.result import Result

R = TypeVar("R", bound=Result)

NO_ESTIMATE = "No estimate is given for"
NO_ERROR = "No standard error is given for"


def label(
    kind: type[R], title: str, names: Sequence[str], fit: Estimates, sample: Sample, **fields: Any
) -> R:
    """A result with the sample's size, kind of error and notes, and any other ``fields``."""
    facts = {"nobs": sample.n, "cov_type": sample.cov_type}
    return _marked(kind, title, names, fit, sample.notes, facts | fields)


def derive(
    source: Result, title: str, names: Sequence[str], fit: Estimates, notes: Notes
) -> Result:
    """A result for functions of another's estimates, such as marginal effects."""
    facts = {"nobs": source.nobs, "cov_type": source.cov_type}
    return _marked(Result, title, names, fit, notes, facts)


def part_of(
    joint: Result, at: slice, kind: type[R], title: str, names: Sequence[str], **fields: Any
) -> R:
    """One equation of a model whose parameters have all been labelled together, as ``joint``."""
    own = dict(zip(joint.names[at], names, strict=True))
    facts: dict[str, Any] = {
        "nobs": joint.nobs,
        "cov_type": joint.cov_type,
        "df_resid": joint.df_resid,
        "notes": joint.notes,
        "_fit": joint._inputs.select(at),
        "_joint": joint,
        "_terms": _own_terms(joint, joint.names[at][0].removesuffix(names[0]), own),
        "_unbounded": frozenset(own[name] for name in joint._unbounded & own.keys()),
    }
    return kind(
        title, tuple(names), joint.estimates[at], joint.covariance[at, at], **facts | fields
    )


def terms_of(design: Design, prefix: str = "") -> dict[str, list[str]]:
    """The names of each term's coefficients, for a result's ``_terms``."""
    return {
        prefix + term: [prefix + design.names[at] for at in columns]
        for term, columns in design.term_columns.items()
        if term != "1"
    }


def _own_terms(joint: Result, prefix: str, own: dict[str, str]) -> dict[str, list[str]]:
    """The terms of one equation, without the prefix that they have in ``joint``."""
    return {
        term.removeprefix(prefix): [own[name] for name in its]
        for term, its in joint._terms.items()
        if own.keys() >= set(its)
    }


def _marked(
    kind: type[R],
    title: str,
    names: Sequence[str],
    fit: Estimates,
    notes: Notes,
    fields: dict[str, Any],
) -> R:
    each = unit_rows(len(names))
    unidentified = fit.unidentified(each)
    explained = notes.explained | notes.unbounded
    unexplained = [name for name in compress(names, unidentified) if name not in explained]
    if unexplained:
        notes.warn(
            f"{NO_ESTIMATE} {listing(unexplained)}: in the rows "
            "used, each is constant or a combination of other terms, so the data cannot tell "
            "their effects apart."
        )
    unseen = fit.unseen(each) & ~unidentified & np.isfinite(fit.V.diagonal())
    if unseen.any():
        notes.warn(
            f"{NO_ERROR} {listing(compress(names, unseen))}: the estimate rests on what a single "
            "row or cluster has to itself, such as its own dummy. Robust errors cannot measure "
            "that noise."
        )
    blank = unidentified | unseen
    theta = np.where(unidentified, np.nan, fit.theta)
    V = np.where(blank | blank[:, None], np.nan, fit.V)
    facts: dict[str, Any] = {
        "df_resid": fit.df,
        "notes": tuple(notes),
        "_fit": fit,
        "_unbounded": notes.unbounded,
    }
    return kind(title, tuple(names), theta, V, **facts | fields)
