"""Finding a cliff in a small table, so that a hidden unit can say which side of it a row lies on."""

import numpy as np

from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.core.runtime import one_blas_thread
from stratagp.fitting.discover.cliff_search import cliff_of, search_sides, widest_gap
from stratagp.fitting.kriging import Runs, Template
from stratagp.gp.cliff import Cliff
from stratagp.gp.kernel import INFINITELY_SMOOTH, squared_distances
from stratagp.gp.warps import InputWarp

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


def find_cliff(rows: Batch) -> Cliff | None:
    """In the first target of rows in a random order. It must explain them far better than a smooth function does."""
    rows = rows.take(rows.observed[:, 0] > 0)
    if not (_FEWEST_ROWS <= len(rows.x) <= _MOST_ROWS and rows.x.shape[1] <= _MOST_FEATURES):
        return None
    runs = Runs(rows.x, rows.y[:, 0], rows.weight)
    sides, gap = widest_gap(runs.y)
    if gap < _LEAST_GAP or abs(sides.mean()) > 1 - 2 * _LEAST_SHARE or len(np.unique(runs.y)) < _FEWEST_VALUES:
        return None
    with one_blas_thread():
        template = Template(InputWarp.identity(rows.x.shape[1]), 2.5, usual_noise=0.01, least_noise=1e-4)
        smooth = template.best_fit(runs)
        if not _are_apart(runs.x * smooth.posterior.kernel.inverse_lengthscales, sides):
            return None
        if (found := search_sides(template, runs, smooth._replace(evidence=smooth.evidence + _LEAST_GAIN))) is None:
            return None
        return cliff_of(runs.x, found[0], found[2], INFINITELY_SMOOTH)
