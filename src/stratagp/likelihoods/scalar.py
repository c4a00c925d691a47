"""The base class for a likelihood that is given by its log density alone."""

from abc import abstractmethod
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array, Key, pad_rows, row_blocks
from stratagp.core.batch import Batch
from stratagp.core.compilation import compiled
from stratagp.core.quadrature import NORMAL_NODES, NORMAL_WEIGHTS, gauss_hermite
from stratagp.core.runtime import precision
from stratagp.likelihoods.base import Cells, Draws, Marginal, NumberLikelihood
from stratagp.likelihoods.continuous import Known
from stratagp.likelihoods.tabulated import ConditionalTable, TabulatedMixture

Values = Float[Array, "*batch outputs"]
_POINTS_PER_CALL = 2**14


def _log_prob(likelihood: "ScalarLikelihood", y: Values, f: Values) -> Values:
    return likelihood.log_prob(y, f)


class ScalarLikelihood(NumberLikelihood):
    """A likelihood in which each target depends on one value of f. A subclass needs only `log_prob`.

    Training integrates `log_prob` by Gauss-Hermite quadrature. The predictive mean, standard deviation, quantiles and
    samples come from a table of p(y | f), which is computed numerically on the first prediction. A row's known
    variance is treated as normal noise that is added to f.

    Attributes:
        support: the least and the greatest value that y can take. Set it in the class's body, with no annotation.
        is_discrete: whether y takes only whole numbers, so that `log_prob` is the logarithm of a probability.
    """

    @abstractmethod
    def log_prob(self, y: Values, f: Values) -> Values:
        """Compute log p(y | f) elementwise, with `jax.numpy`. It must be normalised over y.

        Args:
            y: the targets. The last axis has one entry for each target column.
            f: the last layer's values, in a shape that broadcasts with `y`.

        Returns:
            The log density at each pair of y and f.
        """

    def expected_log_prob(self, mean: Marginal, variance: Marginal, batch: Batch, key: Key) -> Cells:
        # An empty cell holds zero, which may lie outside the support, and even a NaN of weight zero spoils a gradient.
        low, high = self.support
        margin = 0 if self.is_discrete else min(1, (high - low) / 2)
        y = jnp.where(batch.observed > 0, batch.y, float(np.clip(0, low + margin, high - margin)))

        def with_known_noise(f: Values) -> Values:
            shifts = jnp.sqrt(batch.known_variance) * NORMAL_NODES.astype(f.dtype)[:, None, None, None]
            log_weights = np.log(NORMAL_WEIGHTS).astype(f.dtype)[:, None, None, None]
            return jax.nn.logsumexp(self.log_prob(y, f + shifts) + log_weights, axis=0)

        def at_nodes(nodes: Float[Array, "rows outputs nodes"]) -> Float[Array, "rows outputs nodes"]:
            # Known noise makes this 20 times as costly. `jax.checkpoint` keeps the other branch from needing that
            # memory too.
            branches = jax.checkpoint(with_known_noise), lambda f: self.log_prob(y, f)
            return jnp.moveaxis(
                jax.lax.cond(jnp.any(batch.known_variance), *branches, jnp.moveaxis(nodes, -1, 0)), 0, -1
            )

        return gauss_hermite(at_nodes, mean, variance)

    def _log_density(self, y: np.ndarray, f: np.ndarray) -> Float[np.ndarray, "*batch outputs"]:
        """Evaluate `log_prob` in float64, in calls of one shape. It is -inf outside the support and on overflow."""
        y, f = np.broadcast_arrays(y, f)
        pairs, evaluate = np.stack([y, f], axis=-2).reshape(-1, 2, y.shape[-1]), compiled(_log_prob, self)
        with precision(np.float64):
            blocks = (pad_rows(pairs[block], _POINTS_PER_CALL) for block in row_blocks(len(pairs), _POINTS_PER_CALL))
            logs = np.concatenate([evaluate(block[:, 0], block[:, 1]) for block in blocks])
        logs = logs[: len(pairs)].reshape(y.shape)
        is_possible = (y >= self.support[0]) & (y <= self.support[1]) & ((y == np.floor(y)) | (not self.is_discrete))
        return np.where(is_possible & np.isfinite(logs), logs, -np.inf)

    @cached_property
    def _tables(self) -> dict[int, ConditionalTable]:
        return {}

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> TabulatedMixture:
        if (n_outputs := mean.shape[1]) not in self._tables:
            self._tables[n_outputs] = ConditionalTable.of(self._log_density, self.support, self.is_discrete, n_outputs)
        return TabulatedMixture(mean, variance + known_variance[..., None], self._tables[n_outputs])
