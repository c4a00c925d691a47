"""The optimiser's model: hidden layers that are drawn as whole functions, under an exact GP.

An optimiser must tell apart runs that differ in the fourth digit. A sparse last layer, on top of hidden values that
are drawn row by row, would blur them. Here each draw of the hidden function passes through the data on its own.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.stats import qmc

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import Fixed, Positive, replace
from stratagp.kernels import RBF, Matern52
from stratagp.layers import GPLayer, SharedPosterior, WarpLayer
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.likelihoods import Gaussian
from stratagp.models import ExactGP, Model
from stratagp.objectives import Terms, log_marginal_likelihood
from stratagp.objectives.terms import whole_table

_N_INDUCING = 32
_HIDDEN_VARIANCE = 0.02
# So low that a noise-free objective is resolved to five digits.
_SMALLEST_NOISE = 1e-10


def _log_prior(parameter: Positive | Fixed, median: float, std: float) -> Float[Array, ""]:
    assert isinstance(parameter, Positive)
    return -0.5 * jnp.sum(((parameter.log - np.log(median)) / std) ** 2)


def _usual_lengthscale(width: int) -> float:
    return 0.3 * np.sqrt(width / 2)


class Surrogate(Model):
    """For inputs in the unit cube and standardised values. With no hidden layers, it is the exact GP."""

    needs_jax = True

    likelihood: Gaussian
    warp: WarpLayer | None
    hidden: GPLayer | None
    last: ExactGP

    @classmethod
    def start(cls, data: Batch, is_deep: bool) -> Self:
        width = data.x.shape[1]
        likelihood, lengthscale = Gaussian(1e-2, _SMALLEST_NOISE).for_outputs(1), _usual_lengthscale(width)
        last = ExactGP(likelihood, Matern52(lengthscale).for_width(width), data)
        if not is_deep:
            return cls(likelihood, None, None, last)
        warp = WarpLayer(np.linspace(np.zeros(width), 1, 50), n_knots=8, flexibility=0.5)
        kernel, inducing = RBF(lengthscale, _HIDDEN_VARIANCE), qmc.Sobol(width, rng=0).random(_N_INDUCING)
        hidden = GPLayer(kernel.for_width(width), inducing, SharedPosterior.start(_N_INDUCING, width, scale=0.3))
        return cls(likelihood, warp, hidden, last)

    @property
    def noise_width(self) -> int:
        return 0 if self.hidden is None else self.hidden.posterior.mean.size

    @property
    def floats_per_row(self) -> int:
        return self.last.floats_per_row

    def prepare(self) -> Self:
        return replace(self, hidden=self.hidden and self.hidden.prepare())

    def signal_variance(self) -> Float[Array, ""]:
        return self.last.signal_variance()

    def moved(self, x: Inputs, base_samples: Float[Array, " noise_width"]) -> Inputs:
        """x as the last layer sees it, under the draw of the hidden function that `base_samples` stand for."""
        if self.warp is None or self.hidden is None:
            return x
        values = self.hidden.posterior.draw(base_samples.reshape(_N_INDUCING, -1))
        return self.warp.draw(x, base_samples[:0])[0] + self.hidden.features(x).T @ values

    def given(self, data: Batch, base_samples: Float[Array, " noise_width"]) -> ExactGP:
        """The last layer's exact posterior under one draw."""
        return replace(self.last, likelihood=self.likelihood).with_data(
            data._replace(x=self.moved(data.x, base_samples))
        )

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        return self.given(self.last.data, base_samples[0]).marginals(self.moved(x, base_samples[0]), base_samples)


@whole_table
def surrogate_bound(model: Surrogate, batch: Batch, key: PRNGKeyArray) -> Terms:
    """E_q(hidden) log p(y | hidden) - KL, plus weak priors, without which a few runs would say too little."""
    model, width = model.prepare(), batch.x.shape[1]

    def evidence(base_samples: Array) -> Array:
        last = replace(model.last, likelihood=model.likelihood)
        return log_marginal_likelihood(last, batch._replace(x=model.moved(batch.x, base_samples)), key).shared

    base_samples, kernel = jax.random.normal(key, (model.noise_width,), batch.x.dtype), model.last.kernel
    assert isinstance(kernel, Matern52)
    total = _log_prior(kernel.lengthscale, _usual_lengthscale(width), 1) + _log_prior(kernel.variance, 1, 1.5)
    total += _log_prior(model.likelihood.variance, 1e-4, 6)
    if model.warp is None or model.hidden is None:
        return Terms(jnp.zeros_like(batch.weight), total + evidence(base_samples))
    kernel = model.hidden.kernel
    assert isinstance(kernel, RBF)
    total += _log_prior(kernel.lengthscale, _usual_lengthscale(width), 0.5)
    total += _log_prior(kernel.variance, _HIDDEN_VARIANCE, 1) - model.warp.penalty() - model.hidden.penalty()
    return Terms(jnp.zeros_like(batch.weight), total + (evidence(base_samples) + evidence(-base_samples)) / 2)
