"""What training maximises. An objective is a function from (model, batch, key) to `Terms`."""

from stratagp.core.batch import Batch
from stratagp.objectives.autoregressive import autoregressive_bound
from stratagp.objectives.collapsed import collapsed_bound, with_optimal_signal
from stratagp.objectives.energy import ep_energy
from stratagp.objectives.exact import exact_last_layer_bound, log_marginal_likelihood
from stratagp.objectives.sampled import elbo, importance_weighted_bound
from stratagp.objectives.streaming import ContinuedGP, Summary, streaming_bound, summarise
from stratagp.objectives.terms import Objective, Terms

__all__ = [
    "Batch",
    "ContinuedGP",
    "Objective",
    "Summary",
    "Terms",
    "autoregressive_bound",
    "collapsed_bound",
    "elbo",
    "ep_energy",
    "exact_last_layer_bound",
    "importance_weighted_bound",
    "log_marginal_likelihood",
    "streaming_bound",
    "summarise",
    "with_optimal_signal",
]
