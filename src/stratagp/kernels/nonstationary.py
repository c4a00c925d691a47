"""The periodic, linear and white-noise kernels, which are not subclasses of `Stationary`."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.linalg import centred_distances
from stratagp.core.namespace import xp
from stratagp.core.parameters import Fixed, Given, PerInput, Positive
from stratagp.kernels.base import Kernel
from stratagp.kernels.waves import random_waves


class Periodic(Kernel):
    """The periodic kernel, k = variance × exp(-2 Σ_d sin²(π (a_d - b_d) / period_d) / lengthscale_d²).

    Each parameter is learnt from the given start, unless it is given as `Fixed(value)`.

    Args:
        lengthscale: one number, or one for each input. A smaller one allows more detail within a period.
        variance: the prior variance of the function.
        period: one number, or one for each input.
    """

    lengthscale: PerInput | Fixed
    variance: Positive | Fixed
    period: PerInput | Fixed

    def __init__(self, lengthscale: Given = 1.0, variance: Given = 1.0, period: Given = 1.0) -> None:
        self.lengthscale = PerInput.of(lengthscale, "lengthscale")
        self.variance = Positive.of(variance, "variance", single=True)
        self.period = PerInput.of(period, "period")

    def _on_circles(self, a: Float[Array, "n width"]) -> Float[Array, "n 2*width"]:
        """Map each input to a point on a circle. The periodic kernel is an RBF kernel on these points."""
        angle, scale = 2 * jnp.pi * a / self.period.value, self.lengthscale.value
        return xp.concatenate([xp.cos(angle) / scale, xp.sin(angle) / scale], axis=1)

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        chords = centred_distances(self._on_circles(a), self._on_circles(b))
        return self.variance.value * xp.exp(-0.5 * chords)

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return self.variance.value * xp.ones_like(a, shape=len(a))

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        return xp.sqrt(self.variance.value) * random_waves(self._on_circles(x), key, jnp.ones(count))


class Linear(Kernel):
    """The linear kernel, k = Σ_d variance_d a_d b_d, whose functions are planes through the origin.

    Args:
        variance: the prior variance of the slopes: one number, or one for each input. It may be `Fixed`.
    """

    variance: PerInput | Fixed

    def __init__(self, variance: Given = 1.0) -> None:
        self.variance = PerInput.of(variance, "variance")

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        return xp.matmul(a, (b * self.variance.value).T)

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return xp.sum(a * a * self.variance.value, axis=1)

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        return x * xp.sqrt(self.variance.value) @ jax.random.normal(key, (x.shape[1], count))


class White(Kernel):
    """The white-noise kernel, which adds independent noise to every evaluation of the function.

    `gram` gives variance × I. The covariance between two different sets of points is zero, even where points coincide.

    Args:
        variance: the variance of the noise. It may be `Fixed`.
    """

    variance: Positive | Fixed

    def __init__(self, variance: Given = 1.0) -> None:
        self.variance = Positive.of(variance, "variance", single=True)

    def __call__(self, a: Float[Array, "n width"], b: Float[Array, "m width"]) -> Float[Array, "n m"]:
        return xp.zeros_like(a, shape=(len(a), len(b)))

    def gram(self, a: Float[Array, "n width"]) -> Float[Array, "n n"]:
        return xp.diag(self.diagonal(a))

    def random_features(self, x: Float[Array, "n width"], key: PRNGKeyArray, count: int) -> Float[Array, "n count"]:
        """Return zeros, so that function draws are free of this noise."""
        return xp.zeros_like(x, shape=(len(x), count))

    def diagonal(self, a: Float[Array, "n width"]) -> Float[Array, " n"]:
        return self.variance.value * xp.ones_like(a, shape=len(a))
