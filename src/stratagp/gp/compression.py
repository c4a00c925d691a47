"""Builds a GP on pseudo-inputs that imitates a GP on the training rows. See docs/mathematics.md."""

from contextlib import suppress

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from stratagp.common.shapes import Column, Rows
from stratagp.core.parameters import replace
from stratagp.gp.kernel import Hyperparameters, InputMap, Matrix
from stratagp.gp.posterior import Posterior
from stratagp.gp.sites import Sites
from stratagp.gp.solution import Values

_N_SWEEPS = 6


def _solved(gram: Matrix, right: Values, jitter: float) -> Values:
    """Solve gram @ x = right. The `jitter`, a share of the trace, is raised if the Cholesky factorisation fails."""
    for _ in range(3):
        with suppress(np.linalg.LinAlgError):
            factor = cho_factor(
                gram + jitter * np.trace(gram) * np.eye(len(gram)), overwrite_a=True, check_finite=False
            )
            return cho_solve(factor, right, check_finite=False)
        jitter *= 100
    return np.linalg.lstsq(gram, right)[0]


def imitated_marginals(
    inputs: InputMap, kernel: Hyperparameters, points: Rows, mean: Values, variance: Column
) -> Posterior:
    """Return a GP that has this posterior mean, and about this variance, at the `points`.

    It gets there by adjusting one Gaussian pseudo-observation at each point.
    """
    scaled = kernel.scaled(inputs(points))
    prior, most = kernel.covariance(scaled, scaled), 1e4 * kernel.variances(scaled)
    sites = Sites(np.zeros(len(points)), np.full(len(points), 1e12), 2 * variance)
    for _ in range(_N_SWEEPS):
        solution, noise = sites.solve(prior, kernel), sites.noise(kernel)
        reached = np.maximum(noise - noise**2 / solution.leave_one_out(sites.targets).variance, 1e-3 * variance)
        sites = replace(sites, variance=np.minimum(sites.variance * variance / reached, most))
    coefficients = _solved(prior, mean, 1e-10) if mean.any() else mean
    return Posterior(inputs, kernel, points, replace(sites, targets=mean + (sites.variance * coefficients.T).T))
