"""The weak prior that keeps ARD from chasing noise in a small table, and the weight of the KL terms."""

from functools import cache, update_wrapper

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from stratagp.core.batch import Batch
from stratagp.core.parameters import PerInput, find_parts
from stratagp.models import DeepGP
from stratagp.objectives import Objective, Terms


# Cached, so that fits share one function and therefore its compiled code.
@cache
def with_lengthscale_prior(objective: Objective, std: float = 1.0, kl_weight: float = 1.0) -> Objective:
    """The objective plus the log of a prior: in each kernel, a log lengthscale is N(their mean, std²).

    `kl_weight` multiplies what the objective's rows share, which for the ELBO is minus the KL terms.
    """

    def penalised(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
        per_row, shared = objective(model, batch, key)
        spread = sum(jnp.sum((part.log - jnp.mean(part.log)) ** 2) for part in find_parts(PerInput, model))
        return Terms(per_row, kl_weight * shared - 0.5 * spread / std**2)

    return update_wrapper(penalised, objective)
