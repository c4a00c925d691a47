"""What a recipe adds to an objective: a weak prior that keeps ARD from chasing noise, and a summary of old rows."""

from functools import cache, partial, update_wrapper

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from stratagp.core.batch import Batch
from stratagp.core.parameters import PerInput, find_parts
from stratagp.models import DeepGP
from stratagp.objectives.streaming import streaming_bound
from stratagp.objectives.terms import Objective, Terms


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


@cache
def with_summary(objective: Objective) -> Objective:
    """The streaming form of an objective. The summary stands for rows, so the KL's weight does not touch it."""
    return partial(streaming_bound, objective=objective)
