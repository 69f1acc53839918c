"""Every public call timed beside the peers that do the same job.

A row is one job on one sample, written once for each program. Each program's code finds the
sample in ``d`` and leaves in ``answer`` a list of vectors, which must agree with ours.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

FLOOR = 2.0


@dataclass(frozen=True)
class Sample:
    """Data with its regressors, as formula ``terms`` and as ready-made numeric ``columns``."""

    name: str
    make: Callable[[], pd.DataFrame]
    terms: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def rhs(self) -> str:
        return " + ".join(self.terms)


@dataclass(frozen=True)
class Call:
    """One program's way to do a job.

    Only ``code`` is timed, and it is stopped after ``limit`` seconds. Its answer must be within
    ``tolerance`` of ours, and we aim to be ``target`` times as fast.
    """

    software: str
    code: str
    setup: str = ""
    tolerance: float = 1e-3
    target: float = FLOOR
    limit: float = 4.0


@dataclass(frozen=True)
class Row:
    """One job on one sample: our ``code`` and ``setup``, and the peers' calls.

    With ``minimises``, the answer is a criterion, and ours must be no higher than a peer's.
    Each program repeats its call to fill ``span`` seconds.
    """

    job: str
    sample: Sample
    code: str
    peers: tuple[Call, ...] = ()
    setup: str = ""
    minimises: bool = False
    span: float = 0.3

    @property
    def key(self) -> str:
        return f"{self.job} / {self.sample.name}"

    @property
    def ours(self) -> Call:
        return Call("companion", self.code, f"import companion as cp\n{self.setup}", limit=120)


def release(code: str) -> Call:
    """The same call in the first release, which we aim to beat three times over."""
    return Call("release", code, "import companion as cp", tolerance=0.03, target=3, limit=60)
