"""Predictions of an autoregressive GP, given the values of any of its outputs.

The model predicts its outputs one after another, each from the inputs and the earlier outputs. A known output is used
as it is. An unknown one is drawn, once for each particle (Monte Carlo sample). If a later output is known, it carries
information about the unknown one, which is then inferred by adaptive importance sampling.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy.special import logsumexp, softmax

from stratagp.common.errors import FitWarning
from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.arrays import Array, row_blocks
from stratagp.core.quadrature import quasi_normals
from stratagp.encoding.target_scale import TargetScale
from stratagp.likelihoods.mixtures import Mixture, NormalMixture
from stratagp.models.autoregressive import AutoregressiveGP
from stratagp.models.predictive import PredictiveDistribution
from stratagp.models.predictor import Predictor

ByParticle = Float[np.ndarray, "rows particles outputs"]
Inputs = Float[np.ndarray, "rows #particles width"]  # A row's particles differ only in the inputs that were empty.
Mask = Bool[np.ndarray, "rows outputs"]
_N_PARTICLES = 128
_CHANCE_SAMPLES = 2000
_BLOCK_ROWS = 64
_MOST_ADAPTATIONS = 8
_FEWEST_EFFECTIVE = 3
# Each particle of an inferred output becomes a normal with this share of the particles' variance.
_SMOOTHING = 0.05


def _walk(model: AutoregressiveGP, packed: Array) -> tuple[Array, Array, Array]:
    """Call `model.walk` on one array that holds x, the outputs, their mask and the base samples side by side."""
    outputs = len(model.order)
    return model.walk(packed[:, : -3 * outputs], *jnp.split(packed[:, -3 * outputs :], 3, axis=1))


def _effective_sample_size(log_weights: Float[np.ndarray, "rows particles"]) -> Float[np.ndarray, " rows"]:
    """Return each row's effective sample size, from its particles' log weights."""
    return 1 / np.sum(softmax(log_weights, axis=1) ** 2, axis=1)


def _tempered(log_weights: Float[np.ndarray, "rows particles"]) -> Float[np.ndarray, "rows particles"]:
    """Raise the weights to the largest power, up to 1, that leaves enough effective particles to fit a covariance."""
    low, high = np.full((len(log_weights), 1), -30.0), np.zeros((len(log_weights), 1))
    for _ in range(20):
        middle = (low + high) / 2
        enough = _effective_sample_size(np.exp(middle) * log_weights)[:, None] >= _N_PARTICLES / 6
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    return softmax(np.exp(low) * log_weights, axis=1)


class _Particles(NamedTuple):
    """Each row's weighted draws of all outputs. `filled` holds the known outputs, and draws of the others."""

    base_samples: ByParticle
    mean: ByParticle
    variance: ByParticle  # The variance of y, which includes the noise.
    filled: ByParticle
    log_weights: Float[np.ndarray, "rows particles"]  # The mean of a row's weights is the density of its known outputs.


class Chain:
    """A predictor for an autoregressive GP that is conditional on known outputs.

    In each method, `given` has a value for every row and output, and NaN where the output is not known.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.model = cast(AutoregressiveGP, predictor.model)

    def walk(self, x: Inputs, given: Cells, base_samples: ByParticle) -> _Particles:
        """Draw the outputs in order for each particle, and weight it by the density of the known outputs."""
        known = ~np.isnan(given)
        parts = x, np.where(known, given, 0)[:, None], known[:, None], base_samples
        packed = np.dstack([part + 0 * base_samples[..., :1] for part in parts])
        results = self.predictor.run(_walk, packed.reshape(-1, packed.shape[2]))
        mean, variance, filled = (result.reshape(base_samples.shape) for result in results)
        variance = variance + self.model.likelihood.noise(0.0)
        log_probs = -0.5 * (np.log(2 * np.pi * variance) + (filled - mean) ** 2 / variance)
        return _Particles(base_samples, mean, variance, filled, np.sum(known[:, None] * log_probs, axis=2))

    def inferred(self, given: Cells) -> Mask:
        """Mark the unknown outputs that come before a known one in the model's order."""
        rank = np.argsort(self.model.order)
        return np.isnan(given) & (rank < np.max(np.where(np.isnan(given), 0, rank), axis=1, keepdims=True))

    def particles(self, x: Inputs, given: Cells) -> _Particles:
        """Draw weighted particles from the posterior of the unknown outputs.

        For rows with too few effective particles, the Gaussian proposal is refitted to them, and they are drawn again.
        """
        base, inferred = quasi_normals(_N_PARTICLES, given.shape[1]), self.inferred(given)
        found = self.walk(x, given, np.tile(base, (len(x), 1, 1)))
        identity = np.eye(given.shape[1])
        proposals = np.tile(identity, (len(x), 1, 1))
        for _ in range(_MOST_ADAPTATIONS):
            if not len(rows := np.flatnonzero(_effective_sample_size(found.log_weights) < 0.6 * _N_PARTICLES)):
                break
            weights, adapted = _tempered(found.log_weights[rows])[..., None], inferred[rows, None]
            centre = adapted * np.sum(weights * found.base_samples[rows], axis=1, keepdims=True)
            spread = found.base_samples[rows] - centre
            # The proposal is a little wider than the particles, so that the importance weights have light tails.
            covariance = 1.2 * (weights * spread).mT @ spread + 0.02 * proposals[rows]
            proposals[rows] = np.where(adapted & adapted.mT, covariance, identity)
            factor = np.linalg.cholesky(proposals[rows])
            base_samples = centre + base @ factor.mT
            log_ratio = (
                0.5 * np.sum(base**2 - base_samples**2, axis=2) + np.log(np.diagonal(factor, 0, 1, 2)).sum(1)[:, None]
            )
            again = self.walk(x[rows], given[rows], base_samples)
            for field, values in zip(found, again._replace(log_weights=again.log_weights + log_ratio), strict=True):
                field[rows] = values
        if count := int(np.sum(_effective_sample_size(found.log_weights) < _FEWEST_EFFECTIVE)):
            warnings.warn(
                f"In {count:,} rows, an unknown output could not be reliably inferred from later ones, so its "
                "interval may be too narrow. Put the outputs that are usually known first in the order.",
                FitWarning,
                stacklevel=2,
            )
        return found

    def mixture(self, x: Inputs, given: Cells) -> "ChainMixture":
        """Resample the particles to equal weights, and return them as a mixture of normals."""
        found = self.particles(x, given)
        inferred = self.inferred(given)[:, None]
        # Systematic resampling is far more accurate if the particles are sorted first.
        order = np.argsort(np.sum(inferred * found.base_samples, axis=2), axis=1, kind="stable")
        edges = np.cumsum(np.take_along_axis(softmax(found.log_weights, axis=1), order, 1), axis=1)[:, None, :-1]
        picks = np.sum((np.arange(_N_PARTICLES)[:, None] + 0.5) / _N_PARTICLES > edges, axis=2)
        chosen = np.take_along_axis(order, picks, 1)
        chosen_x, base_samples, mean, variance, filled = (
            np.take_along_axis(field, chosen[..., None] % field.shape[1], axis=1) for field in (x, *found[:4])
        )
        centre = filled.mean(axis=1, keepdims=True)
        mean = np.where(inferred, centre + np.sqrt(1 - _SMOOTHING) * (filled - centre), mean)
        variance = np.where(inferred, _SMOOTHING * filled.var(axis=1, keepdims=True), variance)
        known = ~np.isnan(given)[:, None]
        mean, variance = np.where(known, filled, mean), np.where(known, 0, variance) + 1e-40
        log_given = logsumexp(found.log_weights, axis=1)
        return ChainMixture(
            mean.mT, variance.mT, chain=self, x=x, given=given, chosen=(chosen_x, base_samples), log_given=log_given
        )

    def _mixture_of(self, x: Rows, given: Cells, complete: Callable[[Rows], Inputs] | None, block: slice) -> Mixture:
        inputs, has_gaps = x[block, None], np.isnan(x[block]).any(axis=1)
        if complete and has_gaps.any():
            inputs, completions = inputs.repeat(_N_PARTICLES, axis=1), complete(x[block][has_gaps])
            inputs[has_gaps] = completions.repeat(_N_PARTICLES // completions.shape[1], axis=1)
        return self.mixture(inputs, given[block])

    def distribution(
        self, x: Rows, given: Cells, scale: TargetScale, complete: Callable[[Rows], Inputs] | None = None
    ) -> PredictiveDistribution:
        """Return the predictive distribution in the user's units. `x` and `given` must be on the model's scale.

        `complete` gives several ways to fill the empty inputs of each row, which the particles then share out.
        """
        mixture_of = partial(self._mixture_of, x, given, complete)
        return PredictiveDistribution(row_blocks(len(x), _BLOCK_ROWS), mixture_of, scale)


@dataclass(frozen=True, kw_only=True)
class ChainMixture(NormalMixture):
    """The predictive distribution of an autoregressive GP for a block of rows.

    Its normal components give each output's marginal distribution. Joint densities and samples must respect the
    dependence between outputs, so they run the model again.
    """

    chain: Chain
    x: Inputs
    given: Cells
    chosen: tuple[Inputs, ByParticle]  # The inputs and the base samples of the particles, after resampling.
    log_given: Float[np.ndarray, " rows"]

    def counted(self, y: Cells) -> Mask:
        """Mark the cells that a score includes: those that have a value in y and were not given."""
        return ~np.isnan(y) & np.isnan(self.given)

    def log_prob(self, y: Cells, censoring: Cells | float = 0.0) -> Float[np.ndarray, " rows"]:
        """Return each row's joint log density of y, conditional on the given outputs.

        Censored cells are treated as independent within a particle, once the exact cells are conditioned on.
        """
        both = np.where(np.isnan(self.given), np.where(censoring, np.nan, y), self.given)
        if not np.any(censoring):
            return logsumexp(self.chain.particles(self.x, both).log_weights, axis=1) - self.log_given
        rest = self.chain.mixture(self.x, both)
        limits = NormalMixture.log_prob(rest, np.where(np.isnan(both), y, np.nan), censoring)
        return rest.log_given - self.log_given + limits

    def chance_between(self, low: PerOutput, high: PerOutput) -> Float[np.ndarray, " rows"]:
        values = self.sample(_CHANCE_SAMPLES, np.random.default_rng(0))
        return np.all((low <= values) & (values <= high), axis=2).mean(axis=0)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        chosen = generator.integers(_N_PARTICLES, size=(len(self.x), count, 1))
        x, base_samples = (np.take_along_axis(part, chosen, axis=1) for part in self.chosen)
        base_samples = np.where(
            self.chain.inferred(self.given)[:, None], base_samples, generator.normal(size=base_samples.shape)
        )
        return self.chain.walk(x, self.given, base_samples).filled.transpose(1, 0, 2)
