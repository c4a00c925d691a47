"""Objectives that integrate the last layer out exactly. Their cost grows with the cube of the number of rows."""

import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.jax_linalg import gaussian_log_density
from stratagp.models import DeepGP, ExactGP
from stratagp.models.exact import noisy_gram
from stratagp.objectives.collapsed import GaussianSites, gaussian_sites
from stratagp.objectives.sampled import hidden_base_samples
from stratagp.objectives.terms import Terms, whole_table


def _log_evidence(gram: Float[Array, "n n"], sites: GaussianSites, y: Float[Array, "n outputs"]) -> Array:
    """Return the log marginal likelihood of y, summed over the outputs. Cells of precision zero are left out."""

    def one_output(precision: Array, targets: Array) -> Array:
        used = precision > 0
        normalisers = 0.5 * jnp.sum(jnp.log(2 * jnp.pi / jnp.where(used, precision, 1)))
        return gaussian_log_density(targets * used, noisy_gram(gram, precision)) + normalisers

    return sites.constant + sum(map(one_output, sites.precision.T, y.T))


@whole_table
def log_marginal_likelihood(model: ExactGP, batch: Batch, key: PRNGKeyArray) -> Terms:
    """Compute the log marginal likelihood of an exact GP, log N(y | 0, K + Σ), where Σ is the noise's covariance.

    Args:
        model: the exact GP.
        batch: the whole table. The objective is not a sum over rows, so a minibatch will not do.
        key: unused, since nothing is drawn.

    Returns:
        The terms. The whole value is in `shared`.

    Examples:
        For one row, this is the log density of a normal whose variance is the kernel's plus the noise's.

        >>> import jax
        >>> from scipy.stats import norm
        >>> from stratagp.kernels import RBF
        >>> from stratagp.likelihoods import Gaussian
        >>> from stratagp.models import ExactGP
        >>> from stratagp.objectives import Batch, log_marginal_likelihood
        >>> batch = Batch.of([[0.0]], [1.0])
        >>> model = ExactGP(Gaussian(1.0), RBF(variance=3.0), batch)
        >>> terms = jax.jit(log_marginal_likelihood)(model, batch, jax.random.key(0))
        >>> print(f"{terms.total(batch):.4f} {norm.logpdf(1.0, scale=2.0):.4f}")
        -1.7371 -1.7371
    """
    noise = model.likelihood.noise(batch.known_variance)
    sites = GaussianSites.of(1 / noise, jnp.log(noise), batch)
    return Terms(jnp.zeros_like(batch.weight), _log_evidence(model.kernel.gram(batch.x), sites, batch.y))


@whole_table
def exact_last_layer_bound(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
    """Estimate a deep GP's objective with the last layer integrated out exactly, for one draw of the hidden layers.

    The objective is E log N(y | 0, K(h, h) + Σ) - Σ KL, where h are the hidden layers' outputs and the KL terms are
    those of all GPs but the last. It equals `collapsed_bound` with an inducing input on every row. With hidden GP
    layers it is not a strict bound, because the rows of h are drawn independently.

    Args:
        model: a deep GP with Gaussian noise. The last layer's inducing inputs and q(u) are not used.
        batch: the whole table. The objective is not a sum over rows, so a minibatch will not do.
        key: a JAX random key for the draw.

    Returns:
        The terms. The whole value is in `shared`.
    """
    model = model.prepare()
    inputs = model.propagate(batch.x, hidden_base_samples(model, batch, key))[0]
    evidence = _log_evidence(model.signal.kernel.gram(inputs), gaussian_sites(model, inputs, batch), batch.y)
    return Terms(jnp.zeros_like(batch.weight), evidence - (model.penalty() - model.signal.penalty()))
