"""Finds a cliff, a jump in the target, in a small table. The model then gets each row's side of it as an input."""

import numpy as np

from stratagp.common.shapes import Column, Rows
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.core.runtime import one_blas_thread
from stratagp.fitting.discover.cliff_search import cliff_of, sided, weighed_cliff, widest_gap, with_sides
from stratagp.fitting.kriging import Runs, Template
from stratagp.gp.cliff import Cliff
from stratagp.gp.compression import imitated_marginals
from stratagp.gp.kernel import INFINITELY_SMOOTH, squared_distances
from stratagp.gp.pseudo_inputs import BETWEEN, PseudoInputs
from stratagp.gp.warps import InputWarp

_FEWEST_ROWS, _MOST_ROWS = 30, 640
_ROWS_PER_FEATURE = 3
# A cliff needs a gap of this share of the target's range, with at least this share of the rows on each side.
_LEAST_GAP, _LEAST_SHARE = 0.1, 0.05
# A target with fewer distinct values, such as a rating, has gaps that are no cliffs.
_FEWEST_VALUES = 15
_LEAST_GAIN = 10.0  # in nats
# See `Cliff.sharpening`. A probability of 2% falls to about 1%, and one of 0.1% to almost nothing.
_SHARPENING = 0.01


def _are_apart(x: Rows, sides: Column) -> bool:
    """Return whether nearest neighbours are mostly on the same side, as at a cliff and unlike two modes of noise."""
    nearest = (squared_distances(x, x) + np.diag(np.full(len(x), np.inf))).argmin(axis=1)
    return bool(np.mean(sides != sides[nearest]) < 0.4 * sides.var() / 2)


def find_cliff(rows: Batch) -> Cliff | None:
    """Return a cliff in the first target, if one explains it far better than a smooth function does, or else None.

    The rows must be in a random order.
    """
    rows = rows.take(rows.observed[:, 0] > 0)
    if min(len(rows.x), _MOST_ROWS) < max(_FEWEST_ROWS, _ROWS_PER_FEATURE * rows.x.shape[1]):
        return None
    sides, gap = widest_gap(y := rows.y[:, 0])
    if gap < _LEAST_GAP or abs(sides.mean()) > 1 - 2 * _LEAST_SHARE or len(np.unique(y)) < _FEWEST_VALUES:
        return None
    runs, some = Runs(rows.x, y, rows.weight).take(slice(_MOST_ROWS)), sides[:_MOST_ROWS]
    with one_blas_thread():
        template = Template(InputWarp.identity(rows.x.shape[1]), 2.5, usual_noise=0.01, least_noise=1e-4)
        smooth = template.best_fit(runs)
        if not _are_apart(runs.x * smooth.posterior.kernel.inverse_lengthscales, some):
            return None
        with_cliff = sided(template).best_fit(with_sides(runs, some))
        if not (found := weighed_cliff(runs.x, some, with_cliff, smooth.evidence + _LEAST_GAIN)):
            return None
        cliff = cliff_of(runs.x, some, found[0], INFINITELY_SMOOTH)
        if len(y) <= _MOST_ROWS:
            return replace(cliff, sharpening=_SHARPENING)
        # The cliff is refitted mainly to the rows whose side is least certain, which say most about its position.
        least_sure = np.argsort(sides * cliff.latent.marginals(rows.x)[0])[: _MOST_ROWS * 3 // 4]
        kept = np.union1d(least_sure, np.arange(_MOST_ROWS // 4))
        return replace(cliff_of(rows.x[kept], sides[kept], found[0], INFINITELY_SMOOTH), sharpening=_SHARPENING)


def without_rows(cliff: Cliff, pseudo_inputs: PseudoInputs) -> Cliff:
    """Replace the cliff's GP by one on pseudo-inputs, so that it stores no training row.

    Half of the pseudo-inputs are chosen to lie near the cliff's edge, and the others are random.
    """
    latent, half = cliff.latent.prepare(), min(2 * len(cliff.sides), 256)
    mean, variance = latent.marginals(some := pseudo_inputs.draw(16 * half, BETWEEN, 3))
    kept = np.union1d(np.argsort(mean**2 / variance)[:half], range(min(half, len(some))))
    latent = imitated_marginals(latent.inputs, latent.kernel, some[kept], mean[kept], variance[kept])
    return replace(cliff, latent=latent, sides=np.zeros(len(kept)))
