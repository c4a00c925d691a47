"""Bounds that are sums over rows, estimated from reparameterised draws."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.models import DeepGP
from stratagp.objectives.terms import Terms


def hidden_noise(model: DeepGP, batch: Batch, key: PRNGKeyArray, *copies: int) -> Float[Array, "*copies rows _"]:
    return jax.random.normal(key, (*copies, len(batch.x), model.noise_width), batch.x.dtype)


def _data_fit(model: DeepGP, features: Array, batch: Batch, key: PRNGKeyArray) -> Float[Array, " rows"]:
    cells = model.likelihood.expected_log_prob(*model.last.marginals(features), batch, jax.random.fold_in(key, 1))
    return jnp.sum(batch.observed * cells, axis=1)


def elbo(model: DeepGP, batch: Batch, key: PRNGKeyArray, n_draws: int = 1) -> Terms:
    """The doubly stochastic bound: Σ_n E_q log p(y_n | f_n) - Σ_layers KL[q(u) ‖ p(u)]."""
    model = model.prepare()

    def one_draw(key: PRNGKeyArray) -> Array:
        features, log_ratio = model.propagate(batch.x, hidden_noise(model, batch, key), batch)
        return _data_fit(model, features, batch, key) + log_ratio

    per_row = one_draw(key) if n_draws == 1 else jax.vmap(one_draw)(jax.random.split(key, n_draws)).mean(axis=0)
    return Terms(per_row, -model.penalty())


def importance_weighted_bound(model: DeepGP, batch: Batch, key: PRNGKeyArray, n_copies: int = 5) -> Terms:
    """Σ_n log mean_k exp(E log p(y_n | f_nk) + log p(w_nk) - log q(w_nk)) - Σ KL.

    A row's copies differ only in their latent variables: they share one draw of each hidden function.
    """
    model = model.prepare()
    copies = jnp.broadcast_to(batch.x, (n_copies, *batch.x.shape))
    features, log_ratio = model.propagate_jointly(copies, hidden_noise(model, batch, key, n_copies), batch)
    fit = jax.vmap(lambda own: _data_fit(model, own, batch, key))(features)
    return Terms(jax.nn.logsumexp(fit + log_ratio, axis=0) - jnp.log(n_copies), -model.penalty())
