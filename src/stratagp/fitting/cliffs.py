"""Finding a cliff in a small table, so that the first layer can say which side of it a row lies on."""

import numpy as np
from numpy.typing import ArrayLike

from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.core.linalg import inverse_factor
from stratagp.core.parameters import Fixed
from stratagp.core.runtime import one_blas_thread
from stratagp.fitting.emulation.kriging import Form, Runs
from stratagp.fitting.emulation.regimes import boundary_of, find_jump, widest_gap
from stratagp.layers.jump import Jump
from stratagp.models.interpolants import Lens, reaches
from stratagp.models.kriging import Observations
from stratagp.models.members import squared_distances

_FEWEST_ROWS, _MOST_ROWS, _MOST_FEATURES = 30, 640, 20
# The search takes seconds, so it needs a hint: a gap of this share of the target's range, with rows on both sides.
_LEAST_GAP, _LEAST_SHARE = 0.1, 0.05
# Ratings have gaps too.
_FEWEST_VALUES = 15
_LEAST_GAIN = 10.0  # in nats


def _are_apart(x: Rows, sides: Column) -> bool:
    """Whether neighbours lie on different sides much more seldom than by chance, unlike the modes of a noisy target."""
    nearest = (squared_distances(x, x) + np.diag(np.full(len(x), np.inf))).argmin(axis=1)
    return bool(np.mean(sides != sides[nearest]) < 0.4 * sides.var() / 2)


def find_cliff(rows: Batch, seed: int) -> Jump | None:
    """In the first target. It must explain the rows far better than a smooth function does, at its full cost."""
    rows = rows.take(rows.observed[:, 0] > 0)
    if not (_FEWEST_ROWS <= len(rows.x) <= _MOST_ROWS and rows.x.shape[1] <= _MOST_FEATURES):
        return None
    runs = Runs(rows.x, rows.y[:, 0], rows.weight).take(np.random.default_rng(seed).permutation(len(rows.x)))
    sides, gap = widest_gap(runs.y)
    if gap < _LEAST_GAP or abs(sides.mean()) > 1 - 2 * _LEAST_SHARE or len(np.unique(runs.y)) < _FEWEST_VALUES:
        return None
    with one_blas_thread():
        form = Form(Lens.plain(rows.x.shape[1]), 2.5, usual_noise=0.01, least_noise=1e-4)
        smooth = form.best_fit(runs)
        if not _are_apart(runs.x * smooth.kriging.posterior.kernel.inverse_lengthscales, sides):
            return None
        if (found := find_jump(form, runs, smooth._replace(evidence=smooth.evidence + _LEAST_GAIN))) is None:
            return None
        boundary = boundary_of(runs.x, found[0], found[2], np.inf)
        kernel, sites = boundary.posterior.kernel, Observations(boundary.lens(runs.x), boundary.y, boundary.weight)
        whitener = inverse_factor(kernel.with_noise(sites))
    parameters = kernel.inverse_lengthscales, kernel.variance, kernel.linear_variances
    fields: list[ArrayLike] = [runs.x, found[0], reaches(runs.x), *parameters, whitener, whitener @ boundary.y]
    return Jump(*map(Fixed, fields))
