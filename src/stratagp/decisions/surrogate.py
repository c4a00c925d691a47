"""The optimiser's deep model: hidden layers that are drawn as whole functions, under an exact GP.

An optimiser must tell apart runs that differ in the fourth digit. A sparse last layer, on top of hidden values that
are drawn row by row, would blur them. Here each draw of the hidden function passes through the data on its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.stats import qmc

from stratagp.common.shapes import Rows
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import Fixed, Positive, replace
from stratagp.core.quadrature import quasi_normals
from stratagp.kernels import RBF, Matern52
from stratagp.layers import GPLayer, SharedPosterior, WarpLayer
from stratagp.layers.base import BaseSamples, Inputs, Outputs
from stratagp.likelihoods import Gaussian
from stratagp.models import ExactGP, Model
from stratagp.models.kriging import Hyperparameters
from stratagp.models.views import Features
from stratagp.objectives import Terms, log_marginal_likelihood
from stratagp.objectives.terms import whole_table
from stratagp.training import fit

_N_INDUCING = 32
_FIRST_STEPS, _WARM_STEPS = 300, 60
_N_DRAWS = 8
_HIDDEN_VARIANCE = 0.02
# So low that a noise-free objective is resolved to five digits.
_SMALLEST_NOISE = 1e-10


def _log_prior(parameter: Positive | Fixed, median: float, std: float) -> Float[Array, ""]:
    assert isinstance(parameter, Positive)
    return -0.5 * jnp.sum(((parameter.log - np.log(median)) / std) ** 2)


def _usual_lengthscale(width: int) -> float:
    return 0.3 * np.sqrt(width / 2)


def _in_cube(x: Rows) -> Rows:
    return 0.5 + x / np.sqrt(12)


class Surrogate(Model):
    """For inputs in the unit cube and standardised values."""

    likelihood: Gaussian
    warp: WarpLayer
    hidden: GPLayer
    last: ExactGP

    @classmethod
    def start(cls, data: Batch) -> Self:
        width = data.x.shape[1]
        likelihood, lengthscale = Gaussian(1e-2, _SMALLEST_NOISE).for_outputs(1), _usual_lengthscale(width)
        warp = WarpLayer(np.linspace(np.zeros(width), 1, 50), n_knots=8, flexibility=0.5)
        kernel, inducing = RBF(lengthscale, _HIDDEN_VARIANCE), qmc.Sobol(width, rng=0).random(_N_INDUCING)
        hidden = GPLayer(kernel.for_width(width), inducing, SharedPosterior.start(_N_INDUCING, width, scale=0.3))
        return cls(likelihood, warp, hidden, ExactGP(likelihood, Matern52(lengthscale).for_width(width), data))

    @property
    def noise_width(self) -> int:
        return self.hidden.posterior.mean.size

    @property
    def floats_per_row(self) -> int:
        return self.last.floats_per_row

    def prepare(self) -> Self:
        return replace(self, hidden=self.hidden.prepare())

    def signal_variance(self) -> Float[Array, ""]:
        return self.last.signal_variance()

    def shared_by_draws(self, x: Inputs) -> tuple[Inputs, Float[Array, "rows inducing"]]:
        return self.warp.draw(x, x[:0])[0], self.hidden.features(x).T

    def inducing_values(self, base_samples: Float[Array, " noise_width"]) -> Float[Array, "inducing width"]:
        return self.hidden.posterior.draw(base_samples.reshape(_N_INDUCING, -1))

    def moved(self, x: Inputs, base_samples: Float[Array, " noise_width"]) -> Inputs:
        """x as the last layer sees it, under the draw of the hidden function that `base_samples` stand for."""
        warped, features = self.shared_by_draws(x)
        return warped + features @ self.inducing_values(base_samples)

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        data = self.last.data._replace(x=self.moved(self.last.data.x, base_samples[0]))
        last = replace(self.last, likelihood=self.likelihood).with_data(data)
        return last.marginals(self.moved(x, base_samples[0]), base_samples)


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
    kernel = model.hidden.kernel
    assert isinstance(kernel, RBF)
    total += _log_prior(kernel.lengthscale, _usual_lengthscale(width), 0.5)
    total += _log_prior(kernel.variance, _HIDDEN_VARIANCE, 1) - model.warp.penalty() - model.hidden.penalty()
    return Terms(jnp.zeros_like(batch.weight), total + (evidence(base_samples) + evidence(-base_samples)) / 2)


def trained_surrogate(x: Rows, y: Float[np.ndarray, " rows"], old: Surrogate | None, seed: int) -> Surrogate:
    """For standardised inputs. It starts from the `old` one."""
    # The size doubles when it is full, so that a run rarely needs a new compilation.
    data = Batch.of(_in_cube(x), y).padded(max(64, 1 << (len(x) - 1).bit_length()))
    start = Surrogate.start(data) if old is None else replace(old, last=old.last.with_data(data))
    steps = _WARM_STEPS if old is not None and len(x) <= 1.5 * old.last.data.weight.sum() else _FIRST_STEPS
    return fit(
        start,
        data,
        surrogate_bound,
        learning_rate=0.05,
        max_steps=steps,
        early_stopping=False,
        dtype="float64",
        seed=seed,
    )[0]


class _Views:
    """Every draw is asked about the same rows in turn, so what they share is kept from the last call."""

    def __init__(self, model: Surrogate) -> None:
        self._model = model.prepare()
        self._last: tuple[Rows, tuple[Inputs, Inputs]] | None = None

    def __call__(self, values: Float[np.ndarray, "inducing width"], x: Rows) -> Features:
        if (last := self._last) is None or last[0] is not x:
            last = self._last = x, self._model.shared_by_draws(_in_cube(x))
        return Features(last[1][0] + last[1][1] @ values, x[:, :0])


def hidden_draws(model: Surrogate) -> list[tuple[Callable[[Rows], Features], Hyperparameters]]:
    """For each draw of the hidden function, the view of the rows that it gives, and the last layer's kernel."""
    last, views, noise = model.last.kernel, _Views(model), model.likelihood.noise(np.zeros(1)).item()
    assert isinstance(last, Matern52)
    kernel = Hyperparameters(2.5, 1 / last.lengthscale.value, last.variance.value.item(), np.zeros(0), noise)
    return [
        (partial(views, model.inducing_values(draw)), kernel) for draw in quasi_normals(_N_DRAWS, model.noise_width)
    ]
