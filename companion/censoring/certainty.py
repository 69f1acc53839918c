"""The two-part model's mean where its probit predicts some rows perfectly.

Such a row says nothing about the probit's other coefficients, but it has a mean: zero, or that of
the positive part. Leaving it out of an average would drop, say, every state that is never at zero.

The other rows leave gamma free along some directions. A third index, a row's *signature*, is its
position along a random mix of those. It is zero for the rows that the probit used. Rows that share
any other signature share their infinite index, and so their probability of 0 or 1.

That probability is only an estimate: three zeros out of three do not show that it is zero. So the
signatures are given a sampling variance, which stands for that of each group's probability.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from companion.arrays import Array, Mask, Matrix
from companion.inference.hypotheses import critical_value
from companion.inputs.frame import Frame
from companion.numerics import normal
from companion.numerics.basis import exact_product, orthogonalise
from companion.results.predictions import Indices

SAME = 1e-8  # signatures are of order one, and differ by less than this only through rounding
ALPHA = 0.05  # at this level, a group's standard error gives its exact binomial interval


@dataclass(frozen=True)
class Certainty:
    """The ``signatures`` of the perfectly predicted groups, sorted, and which are ``positive``."""

    direction: Array  # a row's signature is Z'direction
    spread: Array  # the direction's covariance is spread spread'
    signatures: Array
    positive: Mask
    slopes: Array  # of each group's probability in its signature, which carry the variance
    typical: float  # the mean of all positive outcomes, for groups that have none

    @classmethod
    def of(cls, Z: Matrix, Y: Array, w: Array, null: Array, typical: float) -> "Certainty":
        """From the perfectly predicted rows, and the directions that the others leave free."""
        reach = abs(exact_product(Z, null)).max(axis=0)
        mix = np.random.default_rng(0).uniform(1, 2, len(reach))
        direction = null @ (mix / np.where(reach > 0, reach, 1))
        signatures, first, group = np.unique(Z @ direction, return_index=True, return_inverse=True)

        size = np.bincount(group, w) ** 2 / np.bincount(group, w**2)  # Kish's effective number
        margin = 1 - (ALPHA / 2) ** (1 / size)  # Clopper and Pearson's, when all outcomes agree
        se = margin / critical_value(ALPHA)
        # Orthogonal columns make the groups' errors independent, however the factor was coded.
        groups = orthogonalise(exact_product(Z[first], null))
        slopes = se / np.linalg.norm(groups.Q, axis=1)
        return cls(direction, null @ groups.T, signatures, Y[first] > 0, slopes, typical)

    def added_to(self, indices: Indices) -> Indices:
        """The model's two indices, and then the signature."""
        fit = indices.estimates
        count = len(fit.theta)
        J = np.eye(count + len(self.direction), count)
        estimates = replace(
            fit.transformed(J, np.append(fit.theta, self.direction)),
            covariance=block_diag(fit.covariance, np.eye(self.spread.shape[1])),
            jacobian=block_diag(fit.jacobian, self.spread),
        )
        designs = [*indices.designs, indices.designs[0]]
        return replace(indices, designs=designs, estimates=estimates, units=(*indices.units, 1.0))

    def overall_mean(
        self, frame: Frame, c: Array, index: Array, signature: Array
    ) -> tuple[Array, list[Array]]:
        """E[Y | X] with its derivatives by the three indices.

        A row with an unknown signature keeps its slope in c, which marks it as not identified.
        """
        midpoints = (self.signatures[1:] + self.signatures[:-1]) / 2
        group = np.searchsorted(midpoints, signature)
        is_certain = (abs(signature - self.signatures[group]) < SAME) & (abs(signature) > SAME)
        probability = np.where(is_certain, self.positive[group], normal.cdf(c))
        density = np.where(is_certain, 0, normal.density(c))
        positive_mean = np.exp(index)
        mean = probability * positive_mean
        at_stake = is_certain * np.where(self.positive[group], positive_mean, self.typical)
        return mean, [density * positive_mean, mean, at_stake * self.slopes[group]]
