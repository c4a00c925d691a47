"""A hidden unit that says which side of a cliff a row lies on."""

from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed, Part
from stratagp.layers.base import BaseSamples, Inputs

SURE = 8.0  # in standard deviations: how far a training row pulls the hidden GP to its own side
# Steep, but so that a mean over a few draws has no steps of its own.
_STEEPNESS = 5.0


def _squared_distances(a: Inputs, b: Inputs) -> Float[Array, "rows others"]:
    return xp.maximum(xp.sum(a * a, axis=1)[:, None] + xp.sum(b * b, axis=1) - 2 * a @ b.T, 0)


class Jump(Part):
    """The sign of a GP with an RBF and a linear kernel, which was fitted to the training rows' sides beforehand."""

    rows: Fixed
    sides: Fixed
    reaches: Fixed  # the squared distance within which each row's side is sure
    inverse_lengthscales: Fixed
    variance: Fixed
    linear_variances: Fixed
    whitener: Fixed
    white_values: Fixed

    def __call__(self, x: Inputs, base_samples: BaseSamples) -> Float[Array, "rows 1"]:
        rows, scales, variance = self.rows.value, self.inverse_lengthscales.value, self.variance.value
        linear = x * self.linear_variances.value
        across = variance * xp.exp(-0.5 * _squared_distances(x * scales, rows * scales)) + linear @ rows.T + 1
        white = across @ self.whitener.value.T
        std = xp.sqrt(xp.maximum(variance + xp.sum(linear * x, axis=1) + 1 - xp.sum(white**2, axis=1), 1e-5))
        nearness = xp.exp(-xp.minimum(0.5 * _squared_distances(x, rows) / self.reaches.value, 60))
        scores = xp.sum(white * self.white_values.value, axis=1) / std
        scores = scores + SURE * xp.sum(nearness * self.sides.value, axis=1)
        return xp.clip(_STEEPNESS * (scores[:, None] + base_samples), -1, 1)
