"""The doubly stochastic bound of an autoregressive GP."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from stratagp.core.batch import Batch
from stratagp.models import AutoregressiveGP
from stratagp.objectives.terms import Terms


def autoregressive_bound(model: AutoregressiveGP, batch: Batch, key: PRNGKeyArray, n_copies: int = 1) -> Terms:
    """Estimate a lower bound on the evidence of an autoregressive GP (Requeima et al. 2019).

    The bound is Σ_n log mean_k exp(Σ_i E log p(y_ni | f_nik)) - Σ KL, where i runs over the outputs that are observed
    in row n. A missing output is an input of the later ones, so it is drawn from the model, once for each importance
    sample k.

    Args:
        model: the autoregressive GP.
        batch: a whole table or a minibatch.
        key: a JAX random key for the draws.
        n_copies: the number of importance samples for each row. One gives the ELBO. With more, a row's later outputs
            carry information about its earlier, missing ones.

    Returns:
        The terms, whose `total(batch)` estimates the bound.
    """
    model = model.prepare()
    repeated = Batch(*(jnp.tile(field, (n_copies, *[1] * (field.ndim - 1))) for field in batch))
    noise_key, signal_key = jax.random.split(key)
    base_samples = jax.random.normal(noise_key, repeated.y.shape, batch.y.dtype)
    # A row's importance samples share one draw of f. Otherwise the weighting could favour the draws of f that fit best,
    # without paying for that in the KL term.
    signal_samples = jnp.tile(jax.random.normal(signal_key, batch.y.shape, batch.y.dtype), (n_copies, 1))
    mean, variance, _ = model.walk(repeated.x, repeated.y, repeated.observed, base_samples, signal_samples)
    fit = jnp.sum(repeated.observed * model.likelihood.expected_log_prob(mean, variance, repeated, key), axis=1)
    return Terms(jax.nn.logsumexp(fit.reshape(n_copies, -1), axis=0) - jnp.log(n_copies), -model.penalty())
