"""Likelihoods for classes whose expectations come from the normal distribution function. They predict in JAX."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import numbers
from stratagp.core.parts import static_field
from stratagp.core.quadrature import gauss_hermite
from stratagp.likelihoods.base import Cells, ClassLikelihood, Marginal
from stratagp.likelihoods.classes import FunctionPerClass, Probabilities


def _small_chance(given: object) -> float:
    epsilon = numbers(given, "epsilon")
    if epsilon.ndim or not 0 <= epsilon < 1:
        raise InputError(f"epsilon must be one number, at least 0 and below 1, not {epsilon}.")
    return float(epsilon)


class Bernoulli(ClassLikelihood):
    """The probit likelihood for two classes, with one function: p(1 | f) = epsilon + (1 - 2 epsilon) Φ(f).

    Args:
        epsilon: the chance that a label is wrong, whatever f is.
    """

    needs_jax = True

    epsilon: float = static_field(default=1e-3, converter=_small_chance)

    def _link(self, f: Array) -> Array:
        return self.epsilon + (1 - 2 * self.epsilon) * ndtr(f)

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: PRNGKeyArray) -> Cells:
        return gauss_hermite(lambda f: jnp.log(self._link(f)), (2 * batch.y - 1) * mean, variance)

    def log_expected_power(self, mean: Marginal, variance: Marginal, batch: Batch, power: float) -> Cells:
        margin = (2 * batch.y - 1) * mean
        if power == 1:
            return jnp.log(self._link(margin / jnp.sqrt(1 + variance)))
        return jnp.log(gauss_hermite(lambda f: self._link(f) ** power, margin, variance))

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        margin = mean / jnp.sqrt(1 + variance)
        return self._link(jnp.concatenate([-margin, margin], axis=1))


class RobustMax(FunctionPerClass):
    """The class with the largest f has probability 1 - epsilon, and the others share epsilon.

    Args:
        n_classes: the number of classes, and so of the last layer's outputs.
        epsilon: the chance that a label is wrong, whatever f is.
    """

    needs_jax = True

    epsilon: float = static_field(default=1e-3, converter=_small_chance)

    def _chance_of_largest(self, chosen: Array, mean: Marginal, variance: Marginal) -> Float[Array, " rows"]:
        def others_below(f: Float[Array, "rows nodes"]) -> Float[Array, "rows nodes"]:
            # erf costs half as much as ndtr, whose extra precision in the far tail is negligible beside epsilon.
            below = 0.5 + 0.5 * jax.lax.erf((f[:, None, :] - mean[..., None]) * jax.lax.rsqrt(2 * variance)[..., None])
            # A sum of logarithms has a cheaper gradient than a product.
            return jnp.exp(jnp.sum((1 - chosen)[..., None] * jnp.log(jnp.maximum(below, 0) + 1e-12), axis=1))

        return gauss_hermite(others_below, jnp.sum(chosen * mean, 1), jnp.sum(chosen * variance, 1))

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: PRNGKeyArray) -> Cells:
        right = self._chance_of_largest(self._one_hot(batch), mean, variance)[:, None]
        return right * jnp.log1p(-self.epsilon) + (1 - right) * jnp.log(self.epsilon / (self.n_classes - 1))

    def log_expected_power(self, mean: Marginal, variance: Marginal, batch: Batch, power: float) -> Cells:
        right = self._chance_of_largest(self._one_hot(batch), mean, variance)[:, None]
        wrong = (self.epsilon / (self.n_classes - 1)) ** power
        return jnp.log(wrong + right * ((1 - self.epsilon) ** power - wrong))

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        classes = jnp.eye(self.n_classes, dtype=mean.dtype)[:, None, :]
        largest = jax.lax.map(lambda chosen: self._chance_of_largest(chosen, mean, variance), classes).T
        largest /= jnp.sum(largest, axis=1, keepdims=True)
        return largest * (1 - self.epsilon) + (1 - largest) * self.epsilon / (self.n_classes - 1)
