"""Terms that the sparse model's fit adds to an objective: a prior on lengthscales, and a summary of earlier rows."""

from functools import cache, partial, update_wrapper

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from stratagp.core.batch import Batch
from stratagp.core.parameters import PerInput, find_parts
from stratagp.models import DeepGP
from stratagp.objectives.streaming import streaming_bound
from stratagp.objectives.terms import Objective, Terms


# The cache gives every fit the same function object, so that fits share compiled code.
@cache
def with_lengthscale_prior(objective: Objective, std: float = 1.0, kl_weight: float = 1.0) -> Objective:
    """Add a weak prior on the lengthscales to an objective, so that they do not overfit the noise.

    Within each kernel, a log lengthscale is normal around the mean of them all, with standard deviation `std`.
    `kl_weight` multiplies the objective's shared term, which for the ELBO is minus the KL divergences.
    """

    def penalised(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
        per_row, shared = objective(model, batch, key)
        # The links of an autoregressive model are stacked along a first axis, and each has a mean of its own.
        logs = [jnp.atleast_1d(part.log) for part in find_parts(PerInput, model)]
        spread = sum(jnp.sum((own - own.mean(axis=-1, keepdims=True)) ** 2) for own in logs)
        return Terms(per_row, kl_weight * shared - 0.5 * spread / std**2)

    return update_wrapper(penalised, objective)


@cache
def with_summary(objective: Objective) -> Objective:
    """Add to an objective the expected log-likelihood of the earlier rows that a `ContinuedGP` summarises.

    The term is added outside the objective, so that any `kl_weight` in it does not scale the earlier rows.
    """
    return partial(streaming_bound, objective=objective)
