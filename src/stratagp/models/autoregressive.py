"""A deep GP with a layer for each output, which sees the inputs and the outputs before it (Requeima et al. 2019)."""

from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.modules import Module
from stratagp.core.parameters import replace
from stratagp.core.parts import static_field
from stratagp.layers import GPLayer
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.likelihoods import Gaussian
from stratagp.models.base import Model


class AutoregressiveGP(Module, Model):
    """A chain of sparse GPs, or links, in which each target is a function of x and the earlier targets, plus noise.

    It is the `model_` of an `AutoregressiveGPRegressor`.

    Attributes:
        likelihood: the normal noise of each target.
        signal: the links, stacked along a new first axis so that one compiled function serves them all. Each takes x
            and then every target in the user's order, with zeros for those that do not come before it.
        order: the targets' positions, from the first in the chain to the last.
    """

    needs_jax = True

    likelihood: Gaussian
    signal: GPLayer
    order: tuple[int, ...] = static_field()

    @classmethod
    def of(cls, likelihood: Gaussian, links: Sequence[GPLayer], order: Sequence[int]) -> Self:
        """Stack the links, which are given in the chain's order, into one model."""
        return cls(likelihood, jax.tree.map(lambda *arrays: np.stack(arrays), *links), tuple(map(int, order)))

    def with_signal(self, signal: GPLayer) -> Self:
        return replace(self, signal=signal)

    @property
    def noise_width(self) -> int:
        return len(self.order)

    @property
    def floats_per_row(self) -> int:
        return max(self.signal.inducing.shape[1:])

    def prepare(self) -> Self:
        return self if self.signal.prepared else self.with_signal(jax.lax.map(GPLayer.prepare, self.signal))

    def for_prediction(self) -> Self:
        return self.with_signal(jax.lax.map(GPLayer.diagonalised, self.signal))

    def penalty(self) -> Float[Array, ""]:
        return jnp.sum(jax.vmap(GPLayer.penalty)(self.signal))

    def signal_variance(self) -> Float[Array, ""]:
        return jnp.mean(jax.vmap(GPLayer.prior_variance)(self.signal))

    def walk(
        self,
        x: Inputs,
        y: Outputs,
        observed: Outputs,
        base_samples: BaseSamples,
        signal_samples: BaseSamples | None = None,
    ) -> tuple[Outputs, Outputs, Outputs]:
        """Predict the targets in order, drawing each one that is not observed so that later targets can use it.

        `base_samples` are the standard normals for f and the noise together. If `signal_samples` is given, it is used
        for f, and `base_samples` only for the noise.

        Returns:
            The mean and the variance of each target's f, and y with the draws filled in.
        """
        noise_variance = self.likelihood.noise(jnp.zeros(len(self.order), x.dtype))

        def step(earlier: Outputs, link_and_output: tuple[GPLayer, Array]) -> tuple[Outputs, tuple[Array, Array]]:
            link, output = link_and_output
            mean, variance = (moment[:, 0] for moment in link.marginals(jnp.hstack([x, earlier])))
            if signal_samples is None:
                spread = jnp.sqrt(variance + noise_variance[output]) * base_samples[:, output]
            else:
                spread = (
                    jnp.sqrt(variance) * signal_samples[:, output]
                    + jnp.sqrt(noise_variance[output]) * base_samples[:, output]
                )
            value = jnp.where(observed[:, output] > 0, y[:, output], mean + spread)
            return jnp.where(jnp.arange(y.shape[1]) == output, value[:, None], earlier), (mean, variance)

        filled, moments = jax.lax.scan(step, jnp.zeros_like(y), (self.signal, jnp.array(self.order)))
        mean, variance = (moment[np.argsort(self.order)].T for moment in moments)
        return mean, variance, filled

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        nothing = jnp.zeros((len(x), len(self.order)), x.dtype)
        return self.walk(x, nothing, nothing, base_samples)[:2]
