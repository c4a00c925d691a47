"""The doubly stochastic bound of an autoregressive GP."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from stratagp.core.batch import Batch
from stratagp.models import AutoregressiveGP
from stratagp.objectives.terms import Terms


def autoregressive_bound(model: AutoregressiveGP, batch: Batch, key: PRNGKeyArray, n_copies: int = 1) -> Terms:
    """Σ_n log mean_k exp(Σ_observed E log p(y | f)) - Σ KL, with each copy's empty cells drawn from the model.

    One copy gives the ELBO. More let the later outputs of a row say what its empty cells held.
    """
    model = model.prepare()
    copies = Batch(*(jnp.tile(field, (n_copies, *[1] * (field.ndim - 1))) for field in batch))
    noise_key, signal_key = jax.random.split(key)
    noise = jax.random.normal(noise_key, copies.y.shape, batch.y.dtype)
    # A row's copies share their draw of f, or the average would choose among functions at no cost in KL.
    signal_noise = jnp.tile(jax.random.normal(signal_key, batch.y.shape, batch.y.dtype), (n_copies, 1))
    mean, variance, _ = model.walk(copies.x, copies.y, copies.observed, noise, signal_noise)
    fit = jnp.sum(copies.observed * model.likelihood.expected_log_prob(mean, variance, copies, key), axis=1)
    return Terms(jax.nn.logsumexp(fit.reshape(n_copies, -1), axis=0) - jnp.log(n_copies), -model.penalty())
