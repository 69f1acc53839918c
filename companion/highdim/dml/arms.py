"""Keep the rows in which an average effect can be estimated: levels that have both arms."""

import numpy as np
from formulaic.parser.types import Term

from companion.arrays import Array, Codes, Mask
from companion.errors import IdentificationError, InputError, listing
from companion.highdim.dml.problem import ROLES, read_factors, read_targets
from companion.inputs.formula import Side
from companion.inputs.sample import Sample

FEW_SET_ASIDE = 0.05  # a larger share of rows changes whose effect is estimated


def with_both_arms(sample: Sample, sides: list[Side], controls: Side, on_treated: bool) -> Sample:
    """The rows whose levels have treated and untreated rows, as an average effect needs."""
    names, T = read_targets(sample, sides)
    for role, name, values in zip(ROLES[1:], names[1:], T.T[1:], strict=False):
        others = values[~np.isin(values, (0, 1))]
        if len(others):
            raise InputError(
                f"An average effect needs the {role} to be zeros and ones, but {name!r} has the "
                f"value {others[0]:g}. Recode it, or use model='partially-linear'."
            )
    D = T[:, -1]  # with an instrument, the arms are the instrument's
    factors, _ = read_factors(sample, controls)
    named = listing([str(term) for term in factors])
    kept = _overlapping(D, list(factors.values()))
    if kept.all():
        return sample
    if not kept.any():
        raise IdentificationError(_no_overlap(D, names[-1], factors))
    lacking = "treated or untreated rows" if len(names) == 2 else f"a value of {names[2]!r}"
    averaged = D == 1 if on_treated else np.ones(sample.n, dtype=bool)
    is_many = np.mean(~kept[averaged]) > FEW_SET_ASIDE
    (sample.notes.warn if is_many else sample.notes.append)(
        f"Set aside {np.sum(~kept):,} rows, {np.sum(T[~kept, 1]):,.0f} of them treated, whose "
        f"level of {named} lacks {lacking}. The effect is that of the rest."
    )
    return sample.subset(kept)


def _no_overlap(D: Array, name: str, factors: dict[Term, Codes]) -> str:
    """Why no row is left: one factor fixes the arm, or several do so together."""
    for term, codes in factors.items():
        if not _overlapping(D, [codes]).any():
            return (
                f"No overlap: no level of {str(term)!r} has both values of {name!r}. Remove that "
                "factor from the controls, and cluster by it."
            )
    return (
        f"No overlap: {listing(factors)} together determine {name!r}, as units and years do when a "
        "treatment starts and then stays on. Use model='partially-linear'."
    )


def _overlapping(D: Array, factors: list[Codes]) -> Mask:
    """Setting aside one factor's level can leave another's with one arm, so this repeats."""
    kept = np.ones(len(D), dtype=bool)
    while True:
        before = kept.sum()
        for codes in factors:
            treated = np.bincount(codes, kept * D)
            untreated = np.bincount(codes, kept * (1 - D))
            kept = kept & ((treated > 0) & (untreated > 0))[codes]
        if kept.sum() == before:
            return kept
