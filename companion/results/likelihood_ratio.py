"""The likelihood-ratio test of one fit against a larger one (Chapter 2)."""

import numpy as np

from companion.errors import InputError
from companion.inference.hypotheses import Test, chi2
from companion.numerics.basis import orthogonalise
from companion.numerics.linear import side_by_side
from companion.results.index_result import IndexResult
from companion.results.predictions import Indices

SAME_MAXIMUM = 1e-6  # two log-likelihoods this close differ only by Newton's tolerance


def lr_test(restricted: IndexResult, full: IndexResult) -> Test:
    r"""The likelihood-ratio test, :math:`2(\ell_{full} - \ell_{restricted})` (Chapter 2).

    The statistic is chi-squared if the restricted model is true, with one degree of freedom for
    each parameter that it gives up. Both fits must be of one kind, on the same rows, with
    classical errors. With clusters or sampling weights use ``full.wald_test``.

    Examples
    --------
    >>> import companion as cp
    >>> mroz = cp.load("mroz")
    >>> full = cp.tobit("hours ~ educ + kidslt6 + kidsge6", mroz)
    >>> cp.lr_test(cp.tobit("hours ~ educ", mroz), full)
    chi2(2) = 56.57, p < 0.0001
    """
    for fit in (restricted, full):
        if not isinstance(fit, IndexResult) or fit.llf is None or fit.cov_type != "classical":
            raise InputError(
                "lr_test needs two likelihood fits with classical errors. Under any other errors "
                "its statistic is not chi-squared: use the larger fit's wald_test."
            )
    assert restricted.llf is not None and full.llf is not None
    if restricted.title != full.title:
        raise InputError(f"The fits are of different models: {restricted.title}; {full.title}.")
    if restricted._support != full._support:
        raise InputError("The fits have different limits, so their likelihoods cannot be compared.")
    pairs = list(zip(restricted._by_equation, full._by_equation, strict=True))
    for small, large in pairs:
        _require_same_rows(small, large)

    df = _parameters(full) - _parameters(restricted)
    gain = full.llf - restricted.llf
    if df <= 0 or gain < -SAME_MAXIMUM or not all(_is_nested(*pair) for pair in pairs):
        raise InputError(
            "The first model is not a special case of the second. Pass the restricted fit first, "
            "and give the full one all of its terms."
        )
    return chi2(max(2 * gain, 0), df)


def _require_same_rows(small: Indices, large: Indices) -> None:
    same = small.frame.index.equals(large.frame.index)
    if not same or not np.array_equal(small.weights, large.weights):  # type: ignore[arg-type]
        raise InputError(
            f"The fits use different rows or weights ({small.frame.n:,} and {large.frame.n:,} "
            "rows). Fit both to the rows that the full model uses, with the same weights."
        )


def _parameters(fit: IndexResult) -> int:
    """How many were free to vary, counting any that separation has made infinite."""
    variances = fit.joint._inputs.covariance.diagonal()  # of the parameters as they were fitted
    infinite = 0 if fit._certainty is None else fit._certainty.count
    return int(np.count_nonzero(variances)) + infinite


def _is_nested(small: Indices, large: Indices) -> bool:
    """Whether each equation's regressors are combinations of the larger model's."""
    for few, many in zip(small.designs, large.designs, strict=True):
        X = many.matrix(large.frame)
        both = side_by_side([X, few.matrix(small.frame)])
        if orthogonalise(both).rank > orthogonalise(X).rank:
            return False
    return True
