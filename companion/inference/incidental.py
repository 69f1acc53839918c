"""The incidental parameter problem: a likelihood with a dummy for each of many small groups.

Each group's level is estimated from its few rows, however many groups there are. Least squares
averages that noise away. A model that is not linear turns it into bias in every parameter.
"""

from companion.arrays import Mask
from companion.inputs.sample import Sample

# Each coefficient biases the others by about one part in n. With this many, and fewer rows than
# this for each, the bias is over a twentieth and rivals a standard error.
MANY_COEFFICIENTS = 20
FEW_ROWS_EACH = 20


def few_for_probit(S: Mask) -> float:
    """A rare outcome needs more rows for each coefficient, since each row tells less."""
    p = S.mean()
    return float(FEW_ROWS_EACH / (4 * p * (1 - p)))


def warn_if_crowded(
    sample: Sample, k: int, bias: str, advice: str, few: float = FEW_ROWS_EACH
) -> None:
    """Warn of the ``bias`` if k coefficients are many, and have too ``few`` rows each."""
    n = sample.n if sample.counts is None else round(sample.counts.sum())
    if k >= MANY_COEFFICIENTS and n < few * k:
        sample.notes.warn(
            f"With {k:,} coefficients in {n:,} rows, {bias} (the incidental parameter problem). "
            f"{advice}"
        )
