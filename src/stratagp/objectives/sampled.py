"""Bounds that are sums over rows, estimated from reparameterised draws."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.models import DeepGP
from stratagp.objectives.terms import Terms


def hidden_base_samples(
    model: DeepGP, batch: Batch, key: PRNGKeyArray, *samples: int
) -> Float[Array, "*samples rows _"]:
    """Draw the standard normal values that the hidden layers need for each row, with leading axes `samples`."""
    return jax.random.normal(key, (*samples, len(batch.x), model.noise_width), batch.x.dtype)


def _expected_log_likelihood(model: DeepGP, features: Array, batch: Batch, key: PRNGKeyArray) -> Float[Array, " rows"]:
    """Return each row's E log p(y | f), summed over its observed targets, given the last layer's inputs."""
    cells = model.likelihood.expected_log_prob(*model.last.marginals(features), batch, jax.random.fold_in(key, 1))
    return jnp.sum(batch.observed * cells, axis=1)


def elbo(model: DeepGP, batch: Batch, key: PRNGKeyArray, n_draws: int = 1) -> Terms:
    """Estimate the doubly stochastic evidence lower bound (ELBO) of Salimbeni and Deisenroth (2017).

    The bound is Σ_n E_q log p(y_n | f_n) - Σ_layers KL[q(u) ‖ p(u)]. Each row is drawn through the hidden layers, and
    the likelihood integrates over the last one.

    Args:
        model: the deep GP.
        batch: a whole table or a minibatch.
        key: a JAX random key for the draws.
        n_draws: how many draws to average for each row.

    Returns:
        The terms, whose `total(batch)` is an unbiased estimate of the bound.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from stratagp.likelihoods import Gaussian
        >>> from stratagp.models import build_deep_gp
        >>> from stratagp.objectives import Batch, elbo
        >>> x = np.linspace(-2, 2, 30)[:, None]
        >>> batch = Batch.of(x, np.sin(x))
        >>> model = build_deep_gp(x, Gaussian(), hidden_widths=[1], n_inducing=5)
        >>> terms = jax.jit(elbo)(model, batch, jax.random.key(0))
        >>> terms.per_row.shape, terms.total(batch).shape
        ((30,), ())
    """
    model = model.prepare()

    def one_draw(key: PRNGKeyArray) -> Array:
        features, log_ratio = model.propagate(batch.x, hidden_base_samples(model, batch, key), batch)
        return _expected_log_likelihood(model, features, batch, key) + log_ratio

    per_row = one_draw(key) if n_draws == 1 else jax.vmap(one_draw)(jax.random.split(key, n_draws)).mean(axis=0)
    return Terms(per_row, -model.penalty())


def importance_weighted_bound(model: DeepGP, batch: Batch, key: PRNGKeyArray, n_copies: int = 5) -> Terms:
    """Estimate the importance-weighted bound of Salimbeni et al. (2019), for a deep GP with latent variables w.

    The bound is Σ_n log mean_k exp(E log p(y_n | f_nk) + log p(w_nk) - log q(w_nk)) - Σ KL. The importance samples k of
    a row differ only in their latent variables, and share one draw of each hidden function. So without a `LatentLayer`
    it equals the ELBO.

    Args:
        model: the deep GP.
        batch: a whole table or a minibatch.
        key: a JAX random key for the draws.
        n_copies: the number of importance samples for each row. More give a tighter bound.

    Returns:
        The terms, whose `total(batch)` is an unbiased estimate of the bound.
    """
    model = model.prepare()
    repeated = jnp.broadcast_to(batch.x, (n_copies, *batch.x.shape))
    features, log_ratio = model.propagate_jointly(repeated, hidden_base_samples(model, batch, key, n_copies), batch)
    fit = jax.vmap(lambda sample: _expected_log_likelihood(model, sample, batch, key))(features)
    return Terms(jax.nn.logsumexp(fit + log_ratio, axis=0) - jnp.log(n_copies), -model.penalty())
