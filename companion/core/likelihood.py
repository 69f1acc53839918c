"""The sums that the likelihoods are made of, their covariance, and separation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from companion.core import normal
from companion.core.arrays import Array, Mask
from companion.core.errors import IdentificationError, listing
from companion.core.indices import index_values, spans, stack_scaled
from companion.core.linear import gram, row_blocks, sandwich, undetermined
from companion.core.newton import Quadratic
from companion.core.sample import Sample

# A row's log-likelihood, its derivative by index j, and its second derivative by (j, k), j <= k.
Terms = tuple[Array, Sequence[Array], dict[tuple[int, int], Array]]

CERTAIN = 5.0  # a probit index past this predicts its row with probability 0.9999997


def log_cdf_sum(Z: Array, w: Array | None, theta: Array) -> Quadratic:
    """The sum of w log Phi(Z'theta): a probit's likelihood, and part of Tobit's and Heckman's."""
    value, gradient, hessian = 0.0, np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
    for at in row_blocks(len(Z)):
        rows = Z[at]
        c = rows @ theta
        log_cdf, mills = normal.log_cdf_and_mills(c)
        c += mills
        if w is not None:
            log_cdf, mills = w[at] * log_cdf, w[at] * mills
        value += log_cdf.sum()
        gradient += mills @ rows
        hessian -= (rows.T * (mills * c)) @ rows
    return value, gradient, hessian


def log_density_sum(AA: Array, n: float, theta: Array, nu_at: int = -1) -> Quadratic:
    """The sum of log nu + log phi(A'theta) over n rows, which needs only their cross-products.

    ``theta[nu_at]`` is nu = 1 / sigma.
    """
    nu, gradient, hessian = theta[nu_at], -AA @ theta, -AA
    value = n * (np.log(nu) - normal.LOG_ROOT_2PI) + theta @ gradient / 2
    gradient[nu_at] += n / nu
    hessian[nu_at, nu_at] -= n / nu**2
    return value, gradient, hessian


@dataclass(frozen=True)
class IndexLikelihood:
    """The sum over rows of w * terms(*data, X_1 b_1, X_2 b_2, ...), where theta stacks the b's.

    A model supplies ``terms``, its derivatives by each index. The chain rule is here.
    """

    terms: Callable[..., Terms]
    data: Sequence[Array]
    blocks: Sequence[Array]
    weights: Array | None = None

    def __call__(self, theta: Array) -> Quadratic:
        at, size = spans(self.blocks), len(theta)
        total, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        for _, X, w, (value, first, second) in self._by_rows(theta):
            total += np.sum(w * value)
            gradient += np.concatenate([(w * d) @ A for A, d in zip(X, first, strict=True)])
            for (j, k), d in second.items():
                hessian[at[j], at[k]] += gram(X[j], w * d, X[k])
        return total, gradient, np.triu(hessian) + np.triu(hessian, 1).T

    def scores(self, theta: Array) -> Array:
        """Each row's weighted gradient."""
        scores = np.empty((len(self.blocks[0]), len(theta)), order="F")
        for rows, X, w, (_, first, _) in self._by_rows(theta):
            scores[rows] = stack_scaled(X, [w * d for d in first])
        return scores

    def _by_rows(self, theta: Array) -> Iterator[tuple[slice, list[Array], Any, Terms]]:
        for rows in row_blocks(len(self.blocks[0])):
            X, data = [A[rows] for A in self.blocks], [values[rows] for values in self.data]
            w = 1.0 if self.weights is None else self.weights[rows]
            yield rows, X, w, self.terms(*data, *index_values(X, theta))


def unit_weights(sample: Sample) -> tuple[Array | None, float]:
    """Weights with mean one, which Newton's tolerance assumes, and the mean they had."""
    if sample.weights is None:
        return None, 1.0
    return sample.weights / sample.weights.mean(), float(sample.weights.mean())


def ml_covariance(sample: Sample, hessian: Array, scores: Callable[[], Array]) -> Array:
    """The covariance that ``sample`` asks for, from a fit that used :func:`unit_weights`."""
    bread = np.linalg.inv(-hessian)
    if sample.cov == "classical":
        return bread / unit_weights(sample)[1]
    return sandwich(bread, scores(), sample.cluster)


def may_be_separated(Q: Array, certain: Mask) -> bool:
    """A cheap first test. Whitened columns have Q'Q = nI: do these rows hold a whole direction?"""
    sure = Q[np.flatnonzero(certain)]
    return len(sure) > 0 and np.linalg.eigvalsh(sure.T @ sure)[-1] > 0.999 * len(Q)


def refuse_separation(X: Array, names: Sequence[str], certain: Mask) -> None:
    """Refuse coefficients that only perfectly predicted (``certain``) rows bear on.

    The likelihood keeps rising as they run off to infinity, so Newton's stopping point is
    not an estimate.
    """
    if certain.any() and (loose := undetermined(X[~certain])).any():
        raise IdentificationError(
            f"Separation: {listing(np.array(names)[loose])} can predict {certain.sum():,} rows "
            "perfectly, so no finite estimate exists. Drop the variable or those rows, or merge "
            "the category with another."
        )
