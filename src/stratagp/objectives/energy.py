"""The energy of approximate expectation propagation (Bui et al. 2016)."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.linalg import inverse_cholesky
from stratagp.core.parameters import replace
from stratagp.layers import GPLayer
from stratagp.models import MomentMatchedGP
from stratagp.objectives.terms import Terms


def _cavity(layer: GPLayer, share: float) -> tuple[GPLayer, Float[Array, ""]]:
    """Return the layer with its cavity distribution in place of q(v), and the layer's term of the energy.

    The cavity is q(v) = N(m, S) with the fraction `share` of the data's factor divided out. With A = I + share (S - I),
    it is N((1 - share) A⁻¹ m, A⁻¹ S). The paper's log normalisers φ nearly cancel, which loses precision. So their sum
    is computed directly, as ½ log|S| - log|A| / (2 share) - ½ (1 - share) mᵀ A⁻¹ m.
    """
    prepared, mean = layer.shared_work(), layer.posterior.mean
    change = layer.posterior.changes(prepared.posterior)
    halves = jax.lax.map(inverse_cholesky, jnp.eye(len(mean), dtype=change.dtype) + share * change)
    inverses = halves.mT @ halves
    cavity_mean = (1 - share) * jnp.einsum("dij,jd->id", inverses, mean)
    cavity_change = (1 - share) * inverses @ change
    log_det_a = -2 * jnp.sum(jnp.log(jnp.diagonal(halves, 0, 1, 2)))
    energy = 0.5 * (layer.posterior.log_det() - log_det_a / share - jnp.sum(mean * cavity_mean))
    prepared = prepared._replace(posterior=((cavity_change + cavity_change.mT) / 2,))
    return replace(layer, posterior=replace(layer.posterior, mean=cavity_mean), prepared=prepared), energy


def ep_energy(model: MomentMatchedGP, batch: Batch, key: PRNGKeyArray, n_rows: float, alpha: float = 1.0) -> Terms:
    """Compute the energy of approximate expectation propagation (Bui et al. 2016).

    The energy is Σ_n log E_cavity[p(y_n | f_n)^α] / α, plus a term for each GP that takes the place of its KL
    divergence. It is not a bound on the evidence, but it tends to the ELBO as α tends to 0. To train on it, bind
    `n_rows` with `functools.partial`, and use float64.

    Args:
        model: a deep GP that passes on means and variances, from `MomentMatchedGP.of`.
        batch: a whole table or a minibatch.
        key: unused, since nothing is drawn.
        n_rows: the number of rows in the whole table, or their total weight.
        alpha: the power α, above 0 and at most 1. The default, 1, gives ordinary expectation propagation.

    Returns:
        The terms, whose `total(batch)` estimates the energy.
    """
    if not isinstance(model, MomentMatchedGP):
        raise InputError("ep_energy needs a model that passes on moments. Use MomentMatchedGP.of(model).")
    if not 0 < alpha <= min(1, n_rows):
        raise InputError(f"alpha must be above 0, and at most 1 and n_rows, not {alpha}.")
    layers, energies = zip(*(_cavity(layer, alpha / n_rows) for layer in model.gp_layers), strict=True)
    mean, variance = replace(model, hidden=layers[:-1], last=layers[-1]).marginals(batch.x, batch.x[:, :0])
    cells = model.likelihood.log_expected_power(mean, variance, batch, alpha)
    return Terms(jnp.sum(batch.observed * cells, axis=1) / alpha, jnp.sum(jnp.stack(energies)))
