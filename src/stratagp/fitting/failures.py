"""Where runs fail, as a fitted model keeps it."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool
from scipy.special import ndtr

from stratagp.common.shapes import Rows
from stratagp.core.parameters import replace as changed
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import decoded, record
from stratagp.fitted import FittedModel
from stratagp.gp import Posterior, Sites
from stratagp.gp.chances import probit_gp, probits
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs
from stratagp.gp.solution import Solution

_NOISE_FACTORS = np.geomspace(0.1, 100, 7)


def _on_pseudo_inputs(gp: Posterior, points: Rows) -> Posterior:
    """It has the same mean at the points. Their noise is that which best keeps the chances at the rows."""
    (mean, variance), prior = gp.marginals(points), gp.kernel.upper_triangle(gp.scaled(points))
    coefficients = Solution.of(prior + 1e-8 * np.eye(len(points)), mean).coefficients

    def with_noise(factor: float) -> Posterior:
        sites = Sites(mean + factor * variance * coefficients, np.full(len(mean), 1e9), factor * variance)
        return changed(gp, x=points, sites=sites, prepared=None)

    chances = ndtr(probits(gp, gp.x))
    return min(map(with_noise, _NOISE_FACTORS), key=lambda own: np.sum((ndtr(probits(own, gp.x)) - chances) ** 2))


def _with_runs(fitted: FittedModel, x: Rows, has_failed: Bool[np.ndarray, " rows"], seed: int) -> FittedModel:
    columns = np.repeat(np.arange(len(widths := [c.width for c in fitted.inputs.columns if c.width])), widths)
    with one_blas_thread():
        gp = probit_gp(x, has_failed, columns)
        if not fitted.holds_rows:
            gp = _on_pseudo_inputs(gp, PseudoInputs.of(x, fitted.inputs.categories).draw(len(gp.x), LIKE_NEW, seed))
    return replace(fitted, failures=changed(gp, prepared=None))


def with_failures(fitted: FittedModel, data: Dataset, seed: int, earlier: FittedModel | None = None) -> FittedModel:
    """In an update, the `earlier` model's own points stand for the runs that it has seen."""
    has_failed = data.has_failed & (data.weight > 0)
    if not (has_failed.any() or earlier):
        return fitted
    x, has_failed = (part[data.used | has_failed] for part in (fitted.inputs.transform(data.inputs), has_failed))
    if earlier and (gp := earlier.failures):
        draws = np.random.default_rng(seed).normal(size=len(gp.x))
        had_failed = gp.sites.targets > 0 if earlier.holds_rows else probits(gp, gp.x) > draws
        frame, _ = decoded(earlier.inputs, gp.x, record(earlier.inputs, data.inputs, slice(1)))
        x, has_failed = np.vstack([x, fitted.inputs.transform(frame)]), np.r_[has_failed, had_failed]
    return _with_runs(fitted, x, has_failed, seed)
