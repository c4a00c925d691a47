"""Fits the GP that a fitted model keeps for the probability that a run fails."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace as changed
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.dataset import Dataset
from stratagp.fitted import FittedModel
from stratagp.gp import Posterior, Sites
from stratagp.gp.chances import probit_gp, probits
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs
from stratagp.gp.solution import Solution

_NOISE_FACTORS = np.geomspace(0.1, 100, 7)


def _on_pseudo_inputs(gp: Posterior, points: Rows) -> Posterior:
    """Return a GP on the `points` with the same mean there as `gp`, so that the training rows need not be stored.

    Its noise is chosen to match the original probabilities of failure at those rows.
    """
    (mean, variance), prior = gp.marginals(points), gp.kernel.upper_triangle(gp.scaled(points))
    coefficients = Solution.of(prior + 1e-8 * np.eye(len(points)), mean).coefficients

    def with_noise(factor: float) -> Posterior:
        sites = Sites(mean + factor * variance * coefficients, np.full(len(mean), 1e9), factor * variance)
        return changed(gp, x=points, sites=sites, prepared=None)

    chances = ndtr(probits(gp, gp.x))
    return min(map(with_noise, _NOISE_FACTORS), key=lambda own: np.sum((ndtr(probits(own, gp.x)) - chances) ** 2))


def with_failures(fitted: FittedModel, data: Dataset, seed: int) -> FittedModel:
    """Add a GP for the chance that a run fails, if any of the data's runs did."""
    if not (has_failed := data.has_failed[data.counts]).any():
        return fitted
    x = data.encoded(fitted.inputs)[data.counts]
    columns = np.repeat(np.arange(len(widths := [c.width for c in fitted.inputs.columns if c.width])), widths)
    with one_blas_thread():
        gp = probit_gp(x, has_failed, columns)
        if not fitted.holds_rows:
            gp = _on_pseudo_inputs(gp, PseudoInputs.of(x, fitted.inputs.categories).draw(len(gp.x), LIKE_NEW, seed))
    return replace(fitted, failures=changed(gp, prepared=None))
