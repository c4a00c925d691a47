"""The last stage of a default regression: error bars learnt from leave-one-out errors.

A sparse GP gives those errors in closed form, so no rows are held back. Fitting the noise after the mean,
and not with it, keeps the model from giving up on rows that it could have fitted.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import Positive, replace
from stratagp.estimators.knobs import K
from stratagp.estimators.priors import lengthscale_penalty
from stratagp.estimators.refinement import SMALL_TABLE_ROWS
from stratagp.layers import Heads
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.calibrated import Calibrated, Spread
from stratagp.models import DeepGP, Predictor
from stratagp.models.building import noise_gp
from stratagp.objectives import Terms, elbo
from stratagp.training import fit

_MOST_CELLS = 12_000
_LEVEL = 0.9


class LeftOut(NamedTuple):
    """What the model would predict for each row had it not seen that row's target."""

    inputs: Float[np.ndarray, "rows width"]
    mean: Float[np.ndarray, "rows outputs draws"]
    variance: Float[np.ndarray, "rows outputs draws"]


@eqx.filter_jit
def _row_summaries(model: DeepGP, x: Array, noise: Array) -> tuple[Array, ...]:
    """Per row: the last layer's mean input, f's mean and variance in each draw, and āᵀ S ā."""
    inputs = jax.vmap(lambda own: model.propagate(x, own[None])[0])(noise)
    mean, variance = jax.vmap(model.signal.marginals, out_axes=2)(inputs)
    features = jax.vmap(model.signal.features)(inputs).mean(axis=0)
    change = model.signal.posterior.variance_change(model.signal.prepared.posterior, features)  # type: ignore[union-attr]
    return inputs.mean(axis=0), mean, variance, change + jnp.sum(features**2, axis=1, keepdims=True)


def leave_one_out(model: DeepGP, data: Batch) -> LeftOut:
    """Take each row's own term out of q(u), as expectation propagation's cavity does."""
    assert isinstance(model.likelihood, Gaussian)
    predictor = Predictor(model, None if len(data.x) <= SMALL_TABLE_ROWS else 8)
    inputs, mean, variance, explained = predictor.run(_row_summaries, data.x, predictor.noise)
    precision = data.weight[:, None] * data.observed / model.likelihood.noise(data.known_variance)
    leverage = np.clip(precision * explained, 0, 1 - 1e-6 if len(data.x) <= SMALL_TABLE_ROWS else 0.9)
    odds = leverage / (1 - leverage)
    shift = odds * (mean.mean(axis=2) - data.y)
    return LeftOut(inputs, mean + shift[..., None], variance + (odds * explained)[..., None])


def _spread_objective(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
    per_row, shared = elbo(model, batch, key)
    return Terms(per_row, shared - lengthscale_penalty(model.signal.kernel))


def _covering_factor(
    likelihood: Calibrated, mean: Array, variance: Array, data: Batch
) -> Float[np.ndarray, " outputs"]:
    """What to multiply the variance by, so that the 90% interval holds 90% of the left-out targets."""
    low, high = np.full(data.y.shape[1], 0.5), np.full(data.y.shape[1], 2.0)
    weight = data.weight[:, None] * data.observed
    for _ in range(7):
        middle = np.sqrt(low * high)
        below = _widened(likelihood, middle).predict(mean, variance, data.known_variance).cdf(data.y)
        covers = np.sum(weight * (np.abs(below - 0.5) <= _LEVEL / 2), axis=0) >= _LEVEL * weight.sum(axis=0)
        low, high = np.where(covers, low, middle), np.where(covers, middle, high)
    return np.sqrt(low * high)


def _widened(likelihood: Calibrated, factor: np.ndarray) -> Calibrated:
    return replace(
        likelihood,
        spread=replace(likelihood.spread, factor=Positive(likelihood.spread.factor.value * factor)),
    )


def calibrate(model: DeepGP, data: Batch, seed: int, label: str | None = None) -> DeepGP:
    """Give a model with Gaussian noise input-dependent error bars with Student's tails."""
    assert isinstance(model.likelihood, Gaussian)
    n_rows, n_outputs = data.y.shape
    data = data.take(np.random.default_rng(seed).permutation(n_rows)[: max(_MOST_CELLS // n_outputs, 1000)])
    left_out = leave_one_out(model, data)
    data = data._replace(weight=data.weight / data.weight.mean())

    total = (
        left_out.variance.mean(axis=2)
        + left_out.mean.var(axis=2)
        + model.likelihood.noise(data.known_variance)
    )
    errors = (data.y - left_out.mean.mean(axis=2)) / np.sqrt(total) * data.observed
    head = noise_gp(left_out.inputs, n_outputs, seed, K.get("nm", 32) if n_rows <= 2000 else K.get("nm", 128))
    spread = fit(
        DeepGP(Spread().for_outputs(n_outputs), (), head),
        data._replace(x=left_out.inputs, y=errors),
        _spread_objective,
        learning_rate=0.04,
        max_steps=300 if n_rows <= 2000 else 1500,
        batch_size=2048,
        seed=seed,
        label=label,
    )[0]

    assert isinstance(spread.likelihood, Spread)
    likelihood = Calibrated(model.likelihood, spread.likelihood)
    noise_mean, noise_variance = Predictor(spread).marginals(left_out.inputs)
    mean = np.concatenate([left_out.mean, np.broadcast_to(noise_mean, left_out.mean.shape)], axis=1)
    variance = np.concatenate(
        [left_out.variance, np.broadcast_to(noise_variance, left_out.mean.shape)], axis=1
    )
    # Lengthscales and warps have seen the left-out row, which flatters its error by about this much.
    optimism = min(1 + K.get("opt", 10) * data.x.shape[1] / n_rows, 2)
    factor = _covering_factor(likelihood, mean, variance, data)
    K["info"] = (factor.round(2), spread.likelihood.df.round(1))
    return DeepGP(_widened(likelihood, factor * optimism), model.hidden, Heads((model.signal, spread.signal)))
