"""What a run at a point is worth, as a function that has a gradient. Lower values of the objective are better."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jax.scipy.stats import norm
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.compilation import compiled
from stratagp.decisions.surrogate import Surrogate
from stratagp.models import ExactGP

Points = Float[Array, "points width"]
Scores = Float[Array, " points"]


class Belief(NamedTuple):
    """The model under each of several draws of its hidden layers."""

    model: Surrogate
    base_samples: Float[Array, "draws noise_width"]
    posteriors: ExactGP
    best: Float[Array, " draws"]
    x: Points
    succeeded: Scores
    failed: Scores
    seed: Array


@compiled
def believe(model: Surrogate, data: Batch, pending: Scores, failed: Scores, base_samples: Array, seed: Array) -> Belief:
    """Rows of weight zero may be pending or failed. They are taken to hold what the model expects there."""
    model = model.prepare()

    def one_draw(draw: Array) -> tuple[ExactGP, Array]:
        told = model.given(data, draw)
        expected = told.marginals(told.data.x, draw)[0][:, 0]
        best = jnp.min(jnp.where(data.weight + pending > 0, expected, jnp.inf))
        y = jnp.where(data.weight > 0, data.y[:, 0], jnp.maximum(expected, best))
        # With next to no noise, or a noisy objective would get the same point again.
        weight = data.weight + (pending + failed) * jnp.maximum(model.likelihood.noise(0.0) / 1e-6, 1)
        return told.with_data(told.data._replace(y=y[:, None], weight=weight)).prepare(), best

    posteriors, best = jax.lax.map(one_draw, base_samples)
    return Belief(model, base_samples, posteriors, best, data.x, data.weight, failed, seed)


def log_unit_improvement(z: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """log E max(z - ε, 0) for a standard normal ε. Far below zero it follows the series, so a slope remains."""
    near, far = jnp.maximum(z, -20), jnp.minimum(z, -20) ** -2
    series = jnp.log(far) + jnp.log1p(far * (-3 + far * (15 - 105 * far)))
    return jnp.where(z > -20, jnp.log(norm.pdf(near) + near * ndtr(near)), norm.logpdf(z) + series)


def _log_chance_of_success(belief: Belief, x: Points) -> Scores:
    """The successful runs' share of weights that fall steeply with the distance. It is 1 if no run has failed."""
    log_weights = -4 * jnp.log(jnp.sum((x[:, None] - belief.x) ** 2, axis=2) + 1e-12)

    def log_total(counted: Scores) -> Scores:
        return jax.nn.logsumexp(log_weights, axis=1, where=counted > 0)

    return log_total(belief.succeeded) - log_total(belief.succeeded + belief.failed)


def _marginals(belief: Belief, x: Points) -> tuple[Array, Array]:
    def one_draw(last: ExactGP, base_samples: Array) -> tuple[Array, Array]:
        return last.marginals(belief.model.moved(x, base_samples), base_samples)

    mean, variance = jax.vmap(one_draw)(belief.posteriors, belief.base_samples)
    return mean[..., 0], variance[..., 0]


def log_expected_improvement(belief: Belief, x: Points) -> Scores:
    mean, variance = _marginals(belief, x)
    by_draw = log_unit_improvement((belief.best[:, None] - mean) / jnp.sqrt(variance)) + 0.5 * jnp.log(variance)
    return jax.nn.logsumexp(by_draw, axis=0) - jnp.log(len(mean)) + _log_chance_of_success(belief, x)


def thompson_draw(belief: Belief, x: Points) -> Scores:
    """Minus one draw of the function. A failure counts as a standard deviation above the mean."""
    last, base_samples = jax.tree.map(
        lambda draws: draws[belief.seed % len(draws)], (belief.posteriors, belief.base_samples)
    )
    value = last.function_values(belief.model.moved(x, base_samples), jax.random.key(belief.seed))[:, 0]
    chance = jnp.exp(_log_chance_of_success(belief, x))
    return -(chance * value + (1 - chance) * jnp.maximum(value, 1))


def log_information(belief: Belief, x: Points) -> Scores:
    """Rises with the information that a run gives about the function."""
    mean, variance = _marginals(belief, x)
    return jnp.log(variance.mean(axis=0) + mean.var(axis=0)) + _log_chance_of_success(belief, x)
