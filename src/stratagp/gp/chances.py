"""A GP classifier for the probability of an event, such as a run's failure.

It is fitted to a few hundred rows, with a probit likelihood, by expectation propagation.
"""

import numpy as np
from jaxtyping import Bool, Int
from scipy.special import log_ndtr, ndtr

from stratagp.common.shapes import Column, Rows
from stratagp.gp.evidence import KernelPrior, Layout, most_probable_under
from stratagp.gp.posterior import Posterior
from stratagp.gp.rules import Limits, Truncated, propagate
from stratagp.gp.warps import InputWarp

_MOST_ROWS, _MOST_FITTED_ROWS = 1000, 300
_N_ROUNDS, _N_SWEEPS, _N_STEPS, _DEPTH = 5, 6, 8, 0.5
# Binary outcomes say nothing about the scale of f, so the kernel's variance is fixed. The learnt noise is small if a
# sharp boundary decides the outcome, and large if the outcome is partly random.
_USUAL_NOISE, _SHARED_STDS, _STARTS = 0.1, (0.7, 0.0, 4.0, 2.0), (-2.0, 4.0)
# The fit with a sharp boundary must win by this many nats, since a boundary can also enclose a few random failures.
_SHARP_COST = 2.0


def probit_gp(x: Rows, happened: Bool[np.ndarray, " rows"], columns: Int[np.ndarray, " width"]) -> Posterior:
    """Fit a GP whose value plus noise is above zero at the rows where the event `happened`, and below it elsewhere."""
    prior = KernelPrior(2.5, Layout(columns, columns), usual_noise=_USUAL_NOISE, shared_stds=_SHARED_STDS)
    order, inputs = np.random.default_rng(0).permutation(len(x))[:_MOST_ROWS], InputWarp.identity(x.shape[1])
    limits, some = Limits(np.zeros(len(order)), 2.0 * happened[order] - 1), slice(_MOST_FITTED_ROWS)
    first, features = limits.first_sites(_DEPTH, np.ones(len(order))), inputs(x[order[some]])

    def from_start(log_noise: float) -> tuple[Posterior, Truncated]:
        start, rule = log_noise * np.eye(sum(prior.sizes))[2], limits.take(some)
        logs = most_probable_under(rule, prior, features, first.take(some), start, _N_ROUNDS, _N_SWEEPS, _N_STEPS)
        return propagate(Posterior(inputs, prior.hyperparameters(logs), x[order], first), limits, _DEPTH, 2 * _N_SWEEPS)

    (sharp, sharp_left_out), (blurred, left_out) = map(from_start, _STARTS)
    return sharp if np.sum(sharp_left_out.log_chance - left_out.log_chance) > _SHARP_COST else blurred


def left_out_chances(posterior: Posterior) -> Column:
    """Return the leave-one-out probability of the event at each training row."""
    mean, variance = posterior.leave_one_out()
    return ndtr(mean / np.sqrt(np.maximum(variance - posterior.sites.variance, 1e-12)))


def probits(posterior: Posterior, x: Rows) -> Column:
    """Return the probit z of the event at each row of x. The event's probability is Φ(z)."""
    mean, variance = posterior.marginals(x)
    return mean / np.sqrt(variance + posterior.kernel.noise)


def log_chance_against(posterior: Posterior | None, x: Rows) -> Column:
    """Return the log probability that the event does not happen. It is 0 if `posterior` is None: it never has."""
    return np.zeros(len(x)) if posterior is None else log_ndtr(-probits(posterior, x))
