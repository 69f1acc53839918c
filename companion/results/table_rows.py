"""Which rows a comparison shows, in what order and under what names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from companion.errors import InputError, listing

LEVEL = re.compile(r"\[(?:T\.)?[^\]]*\](?=:|$)")  # what follows a term in a coefficient's name
FACTOR = r"C\(`?([^,()`]+)`?(?:,[^:]*)?\)"  # C(year), or C(year, contr.sum)
# A dummy of a factor alone, as formulaic and patsy name it: C(year)[T.1991], C(year)[1991] or
# region[T.west]. A spline's bs(x)[1] is none.
DUMMY = re.compile(FACTOR + r"\[[^\]]*\]|([^:()]+)\[T\.[^\]]*\]")


def matching(option: str, given: Any, labels: Collection[str]) -> list[str]:
    """The labels that the ``given`` names, terms or patterns stand for, in the order given."""
    keys = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    chosen = []
    for key in keys:
        found = _matches(key, labels) if isinstance(key, str) else []
        if not found:
            raise InputError(f"{option} names {key!r}, but the rows are {listing(labels, 20)}.")
        chosen += found
    return list(dict.fromkeys(chosen))


def new_names(rename: Any, labels: Collection[str]) -> dict[str, str]:
    """What each row is to be called."""
    if not isinstance(rename, Mapping):
        raise InputError("rename must map rows to their new names, as in {'educ': 'Schooling'}.")
    if unknown := [key for key in rename if key not in labels]:
        raise InputError(
            f"rename names {listing(unknown)}, but the rows are {listing(labels, 20)}."
        )
    return {label: str(rename.get(label, label)) for label in labels}


def factors_in(labels: Iterable[str]) -> Counter[str]:
    """How many dummies each factor has among these coefficients."""
    dummies = filter(None, map(DUMMY.fullmatch, labels))
    return Counter(found[1] or found[2] for found in dummies)


def _matches(key: str, labels: Collection[str]) -> list[str]:
    """A row's own name comes first, so that the stars of ``I(x ** 2)`` are not a pattern."""
    bare = key.replace(" ", "")
    pattern = re.compile(".*".join(map(re.escape, key.split("*"))), re.DOTALL)
    return (
        [label for label in labels if label == key]
        or [label for label in labels if label.replace(" ", "") == bare]
        or [label for label in labels if _is_level_of(key, label)]
        or [label for label in labels if label.startswith(f"{key} | ")]  # an effect, by group
        or [label for label in labels if pattern.fullmatch(label)]
    )


def _is_level_of(term: str, label: str) -> bool:
    """A fit names a dummy ``C(year)[T.1991]``, and its marginal effects ``year[T.1991]``."""
    if LEVEL.sub("", label).replace(" ", "") == term.replace(" ", ""):
        return True
    wrapped = re.fullmatch(FACTOR, term)
    column = wrapped[1] if wrapped else term
    return column in factors_in([label])
