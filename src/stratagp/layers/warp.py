"""A learnt, increasing change of each input's scale, such as from days to log days."""

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed
from stratagp.layers.base import BaseSamples, Draw, Inputs, Layer


class WarpLayer(Layer):
    """A layer that applies a learnt, increasing function to each input. It starts as the identity.

    The function's slope is linear between knots and constant beyond them. The logarithms of the slopes at the knots are
    point estimates under a random-walk prior.

    Args:
        x: the training inputs, of shape (rows, inputs). The knots are placed near their quantiles.
        n_knots: the number of knots for each input.
        flexibility: the prior standard deviation of the change in log slope from one knot to the next.
    """

    knots: Fixed
    flexibility: Fixed
    log_slopes: Float[Array, "knots width"]

    def __init__(self, x: Float[np.ndarray, "rows width"], n_knots: int = 6, flexibility: float = 0.2) -> None:
        # The knots are quantiles, mixed with a little of an even grid so that tied values cannot make them coincide.
        even = np.linspace(x.min(axis=0) - 1e-3, x.max(axis=0) + 1e-3, n_knots)
        self.knots = Fixed(0.9 * np.quantile(x, np.linspace(0, 1, n_knots), axis=0) + 0.1 * even)
        self.flexibility = Fixed(flexibility)
        self.log_slopes = np.zeros((n_knots, x.shape[1]))

    @property
    def noise_width(self) -> int:
        return 0

    def _integrals(self, x: Inputs) -> Float[Array, "knots rows width"]:
        """Integrate each knot's hat function (its weight in linear interpolation) from the first knot up to x."""
        knots = self.knots.value[:, None, :]
        gaps = knots[1:] - knots[:-1]
        along = xp.clip((x - knots[:-1]) / gaps, 0, 1)
        rising = gaps * along**2 / 2
        falling = gaps * along - rising
        below, above = xp.minimum(x - knots[:1], 0), xp.maximum(x - knots[-1:], 0)
        return xp.concatenate([below, rising]) + xp.concatenate([falling, above])

    def draw(self, x: Inputs, base_samples: BaseSamples, batch: Batch | None = None) -> Draw:
        # Zero maps to zero and the slopes' geometric mean is 1, so that the next layer's inputs cannot drift.
        slopes = xp.exp(self.log_slopes - xp.mean(self.log_slopes, axis=0))
        integrals = self._integrals(x) - self._integrals(xp.zeros_like(x[:1]))
        return xp.sum(integrals * slopes[:, None, :], axis=0), xp.zeros_like(slopes, shape=len(x))

    def penalty(self) -> Float[Array, ""]:
        return 0.5 * xp.sum((xp.diff(self.log_slopes, axis=0) / self.flexibility.value) ** 2)
