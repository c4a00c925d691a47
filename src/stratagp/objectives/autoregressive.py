"""The doubly stochastic bound of an autoregressive GP."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from stratagp.core.batch import Batch
from stratagp.models import AutoregressiveGP
from stratagp.objectives.terms import Terms


def autoregressive_bound(model: AutoregressiveGP, batch: Batch, key: PRNGKeyArray, n_copies: int = 1) -> Terms:
    """Σ_n log mean_k exp(Σ_observed E log p(y | f)) - Σ KL, over `n_copies` importance samples of the empty cells.

    One sample gives the ELBO. More let the later outputs of a row say what its empty cells held.
    """
    model = model.prepare()
    repeated = Batch(*(jnp.tile(field, (n_copies, *[1] * (field.ndim - 1))) for field in batch))
    noise_key, signal_key = jax.random.split(key)
    base_samples = jax.random.normal(noise_key, repeated.y.shape, batch.y.dtype)
    # A row's importance samples share one draw of f, or their mean would choose among functions at no cost in KL.
    signal_samples = jnp.tile(jax.random.normal(signal_key, batch.y.shape, batch.y.dtype), (n_copies, 1))
    mean, variance, _ = model.walk(repeated.x, repeated.y, repeated.observed, base_samples, signal_samples)
    fit = jnp.sum(repeated.observed * model.likelihood.expected_log_prob(mean, variance, repeated, key), axis=1)
    return Terms(jax.nn.logsumexp(fit.reshape(n_copies, -1), axis=0) - jnp.log(n_copies), -model.penalty())
