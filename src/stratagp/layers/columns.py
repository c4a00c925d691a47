"""The sparse model's first layer for a table: a learnt map of each number, and an embedding of each category.

Both are linear in weights that have a standard normal prior and a mean-field Gaussian posterior. So they are small GPs,
and the weights of a rare level, or of a bend that the data does not need, shrink to the prior.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.special import expit

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.modules import Module
from stratagp.core.namespace import in_jax, xp
from stratagp.core.parameters import Fixed, Positive
from stratagp.core.parts import static_field
from stratagp.gp.column_bases import Cycles, Levels, quantile_knots, rank_scores
from stratagp.layers.base import BaseSamples, Draw, Inputs, Layer, Outputs
from stratagp.layers.cliff import CliffUnit

Weights = Float[Array, "basis width_out"]
EMBEDDING_WIDTH = 4
_N_BINS = 24


class _MeanField(Module):
    """The base class of maps that are linear in weights with independent Gaussian posteriors."""

    mean: Weights
    log_std: Weights

    @abstractmethod
    def moments(self, x: Inputs, mean: Weights, variance: Weights) -> tuple[Outputs, Outputs]:
        """Return each output's mean and variance at x, given the means and variances of the weights."""

    def kl(self) -> Float[Array, ""]:
        """Return the KL divergence from the weights' posterior to their standard normal prior."""
        return 0.5 * xp.sum(self.mean**2 + xp.exp(2 * self.log_std) - 1 - 2 * self.log_std)


class Embedding(_MeanField):
    """A learnt vector for each level of a categorical column. The last row of weights serves all other levels."""

    levels: Levels

    @classmethod
    def of(cls, levels: Levels, generator: np.random.Generator) -> Self:
        """Make an untrained embedding, with random vectors for the known levels and zero for the others."""
        mean = np.vstack([generator.normal(size=(levels.count, EMBEDDING_WIDTH)), np.zeros(EMBEDDING_WIDTH)])
        return cls(0.7 * mean, np.full(mean.shape, -2.0), levels)

    def moments(self, x: Inputs, mean: Weights, variance: Weights) -> tuple[Outputs, Outputs]:
        known = self.levels.indicators(x).astype(x.dtype)
        basis = xp.hstack([known, 1 - xp.max(known, axis=1, keepdims=True)])
        # The scaling puts two levels about as far apart as two values of a standardised number.
        return basis @ mean / EMBEDDING_WIDTH**0.5, basis @ variance / EMBEDDING_WIDTH


class ColumnMaps(_MeanField):
    """A learnt one-dimensional map for each numeric column.

    Each is a weighted mean of the column's value and its rank, plus a piecewise-linear term that need not be monotone.
    """

    features: tuple[int, ...] = static_field()
    knots: Fixed  # (basis, width_out)
    ranks: Fixed  # The rank score at each knot.
    rank_logit: Float[Array, " width_out"]
    amplitude: Positive

    @classmethod
    def of(cls, x: Float[np.ndarray, "rows width"], features: Sequence[int]) -> Self:
        """Make untrained maps for the columns `features` of x, with knots at their quantiles."""
        knots, ranks = np.zeros((2, _N_BINS + 1, len(features)))
        for place, feature in enumerate(features):
            used = quantile_knots(x[:, feature], _N_BINS)
            knots[:, place] = np.r_[used, used[-1] + np.arange(1, _N_BINS + 2 - len(used))]
            ranks[:, place] = np.interp(knots[:, place], used, rank_scores(x[:, feature], used))
        zeros = np.zeros(knots.shape)
        return cls(zeros, zeros - 1, tuple(features), Fixed(knots), Fixed(ranks), zeros[0], Positive(zeros[0] + 0.1))

    def moments(self, x: Inputs, mean: Weights, variance: Weights) -> tuple[Outputs, Outputs]:
        x, knots = x[:, list(self.features)], self.knots.value
        below = xp.sum(x > knots[1:-1, None], axis=0)

        def ends(at_knots: Weights) -> tuple[Outputs, Outputs]:
            return xp.take_along_axis(at_knots, below, 0), xp.take_along_axis(at_knots, below + 1, 0)

        share, amplitude = (jax.nn.sigmoid if in_jax(self.rank_logit) else expit)(self.rank_logit), self.amplitude.value
        (low, high), (left, right) = ends(knots), ends(share * self.ranks.value + amplitude * mean)
        along, (left_variance, right_variance) = xp.clip((x - low) / (high - low), 0, 1), ends(amplitude**2 * variance)
        return (
            (1 - share) * x + left + along * (right - left),
            (1 - along) ** 2 * left_variance + along**2 * right_variance,
        )


class ColumnLayer(Layer):
    """A layer that transforms each column of a table on its own.

    Its outputs are, in order: those of `maps`, the `plain` features unchanged, the sines and cosines of any `cycles`,
    and the unit for any `cliff`.
    """

    maps: tuple[ColumnMaps | Embedding, ...]
    plain: tuple[int, ...] = static_field()
    cycles: Cycles | None
    cliff: CliffUnit | None = None

    @property
    def noise_width(self) -> int:
        return sum(column_map.mean.shape[1] for column_map in self.maps) + (self.cliff is not None)

    @property
    def sources(self) -> list[int]:
        """The index of the input feature behind each output.

        An embedding counts as its category's first indicator, and the cliff unit as feature 0.
        """
        mapped = [
            part.features if isinstance(part, ColumnMaps) else [part.levels.start] * EMBEDDING_WIDTH
            for part in self.maps
        ]
        return [
            feature
            for group in (*mapped, self.plain, 2 * self.cycles.features if self.cycles else (), [0] * bool(self.cliff))
            for feature in group
        ]

    def _joined(self, mapped: list[Outputs], x: Inputs, base_samples: BaseSamples) -> Outputs:
        """Append the plain features, the cycles and the cliff unit to the outputs of the maps."""
        plain, cycles = x[:, np.array(self.plain, int)], [self.cycles(x)] if self.cycles else []
        return xp.hstack([*mapped, plain, *cycles, *([self.cliff(x, base_samples[:, -1:])] if self.cliff else [])])

    def draw(self, x: Inputs, base_samples: BaseSamples, batch: Batch | None = None) -> Draw:
        mapped, start = [], 0
        for part in self.maps:
            mean, variance = part.moments(x, part.mean, xp.exp(2 * part.log_std))
            # The small constant keeps the square root's gradient finite at zero.
            mapped.append(mean + xp.sqrt(variance + 1e-12) * base_samples[:, start : start + mean.shape[1]])
            start += mean.shape[1]
        return self._joined(mapped, x, base_samples), xp.zeros_like(x, shape=len(x))

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        def drawn(part: _MeanField, index: int) -> Outputs:
            weights = part.mean + xp.exp(part.log_std) * jax.random.normal(
                jax.random.fold_in(key, index), part.mean.shape
            )
            return part.moments(x, weights, 0 * weights)[0]

        shift = jax.random.normal(jax.random.fold_in(key, len(self.maps)), (1, 1))
        return self._joined([drawn(part, index) for index, part in enumerate(self.maps)], x, shift)

    def penalty(self) -> Float[Array, ""]:
        return sum((part.kl() for part in self.maps), 0.0)
