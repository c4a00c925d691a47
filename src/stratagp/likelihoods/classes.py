"""Likelihoods for one column of classes, numbered from 0."""

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array, Key
from stratagp.core.batch import Batch
from stratagp.core.namespace import softmax, xp
from stratagp.core.parameters import whole_number
from stratagp.core.parts import static_field
from stratagp.core.quadrature import quasi_normals
from stratagp.likelihoods.base import Cells, ClassLikelihood, Marginal

Probabilities = Float[Array, "rows classes"]


class FunctionPerClass(ClassLikelihood):
    """A likelihood that takes one value of f for each class."""

    n_classes: int = static_field(converter=lambda count: whole_number(count, "n_classes", 1))

    def n_functions(self, n_outputs: int) -> int:
        return self.n_classes

    def _one_hot(self, batch: Batch) -> Probabilities:
        return (batch.y[:, :1].astype(np.int32) == np.arange(self.n_classes)).astype(batch.y.dtype)


class Softmax(FunctionPerClass):
    """The likelihood p(class | f) = softmax(f). Training estimates its expectation from two opposite draws of f.

    Args:
        n_classes: the number of classes, and so of the last layer's outputs.
    """

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        import jax

        spread = xp.sqrt(variance) * jax.random.normal(key, mean.shape, mean.dtype)
        normaliser = jax.nn.logsumexp(xp.stack([mean + spread, mean - spread]), axis=2).mean(axis=0)
        return (xp.sum(self._one_hot(batch) * mean, axis=1) - normaliser)[:, None]

    def probabilities_given(self, f: Marginal) -> Probabilities:
        return softmax(f, axis=1)

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        base_samples = quasi_normals(64, self.n_classes, stream=1).astype(mean.dtype)
        return softmax(mean[:, None] + xp.sqrt(variance)[:, None] * base_samples, axis=2).mean(axis=1)


def softening(variance: Marginal) -> Float[Array, "rows 1"]:
    """Return the s for which the mean of softmax(f) is about softmax(mean of f / s), by MacKay's approximation."""
    return (1 + np.pi / 4 * variance.mean(axis=1, keepdims=True)) ** 0.5


class CalibratedSoftmax(Softmax):
    """The softmax of an earlier release's default model. It uses a formula, since draws would miss small chances."""

    floors: Float[np.ndarray, " classes"]  # each class's least probability

    def probabilities_given(self, f: Marginal) -> Probabilities:
        return self.floors + (1 - self.floors.sum()) * softmax(f, axis=1)

    def probabilities(self, mean: Marginal, variance: Marginal) -> Probabilities:
        return self.probabilities_given(mean / softening(variance))
