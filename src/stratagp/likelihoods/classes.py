"""Likelihoods for one column of classes, numbered from 0."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.namespace import softmax, xp
from stratagp.core.parameters import numbers, whole_number
from stratagp.core.quadrature import gauss_hermite, quasi_normals
from stratagp.likelihoods.base import Cells, ClassLikelihood, Marginal

Probabilities = Float[Array, "rows classes"]


def _small_chance(given: object) -> float:
    epsilon = numbers(given, "epsilon")
    if epsilon.ndim or not 0 <= epsilon < 1:
        raise InputError(f"epsilon must be one number, at least 0 and below 1, not {epsilon}.")
    return float(epsilon)


class Bernoulli(ClassLikelihood):
    """The probit for two classes: p(1 | f) = epsilon + (1 - 2 epsilon) Φ(f)."""

    needs_jax = True

    epsilon: float = eqx.field(static=True, default=1e-3, converter=_small_chance)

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


class _FunctionPerClass(ClassLikelihood):
    n_classes: int = eqx.field(static=True, converter=lambda count: whole_number(count, "n_classes", 1))

    def n_functions(self, n_outputs: int) -> int:
        return self.n_classes

    def _one_hot(self, batch: Batch) -> Probabilities:
        return jax.nn.one_hot(batch.y[:, 0].astype(jnp.int32), self.n_classes, dtype=batch.y.dtype)


class RobustMax(_FunctionPerClass):
    """The class with the largest f has probability 1 - epsilon, and the others share epsilon."""

    needs_jax = True

    epsilon: float = eqx.field(static=True, default=1e-3, converter=_small_chance)

    def _chance_of_largest(self, chosen: Array, mean: Marginal, variance: Marginal) -> Float[Array, " rows"]:
        def others_below(f: Float[Array, "rows nodes"]) -> Float[Array, "rows nodes"]:
            # Half the cost of ndtr, whose precision in the far tail is lost under epsilon anyway.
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


class Softmax(_FunctionPerClass):
    """p(class | f) = softmax(f). The expectation is estimated from an antithetic pair of draws."""

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: PRNGKeyArray) -> Cells:
        spread = jnp.sqrt(variance) * jax.random.normal(key, mean.shape, mean.dtype)
        normaliser = jax.nn.logsumexp(jnp.stack([mean + spread, mean - spread]), axis=2).mean(axis=0)
        return (jnp.sum(self._one_hot(batch) * mean, axis=1) - normaliser)[:, None]

    def probabilities_given(self, f: Marginal) -> Probabilities:
        return softmax(f, axis=1)

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        base_samples = quasi_normals(64, self.n_classes, stream=1).astype(mean.dtype)
        return softmax(mean[:, None] + xp.sqrt(variance)[:, None] * base_samples, axis=2).mean(axis=1)


def softening(variance: Marginal) -> Float[Array, "rows 1"]:
    """The s for which E softmax(f) is about softmax(E f / s), by MacKay's approximation."""
    return (1 + np.pi / 4 * variance.mean(axis=1, keepdims=True)) ** 0.5


class CalibratedSoftmax(Softmax):
    """A stack's. It predicts by the formula that was calibrated, since draws of f would miss the small chances."""

    floors: Float[np.ndarray, " classes"]  # each class's least probability

    def probabilities_given(self, f: Marginal) -> Probabilities:
        return self.floors + (1 - self.floors.sum()) * softmax(f, axis=1)

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        return self.probabilities_given(mean / softening(variance))
