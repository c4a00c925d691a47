"""Fits the GP that a fitted model keeps for the probability that a run fails."""

from dataclasses import replace

import numpy as np

from stratagp.core.parameters import replace as changed
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.dataset import Dataset
from stratagp.fitted import FittedModel
from stratagp.gp.chances import probit_gp
from stratagp.gp.compression import imitated_marginals
from stratagp.gp.pseudo_inputs import LIKE_NEW, PseudoInputs


def with_failures(fitted: FittedModel, data: Dataset, seed: int) -> FittedModel:
    """Add a GP for the chance that a run fails, if any of the data's runs did."""
    if not (has_failed := data.has_failed[data.counts]).any():
        return fitted
    x = data.encoded(fitted.inputs)[data.counts]
    widths = [column.width for column in fitted.inputs.columns if column.width]
    columns = np.repeat(np.arange(len(widths)), widths)
    with one_blas_thread():
        gp = probit_gp(x, has_failed, columns)
        if not fitted.holds_rows:
            points = PseudoInputs.of(x, fitted.inputs.categories).draw(len(gp.x), LIKE_NEW, seed)
            gp = imitated_marginals(gp.inputs, gp.kernel, points, *gp.marginals(points))
    return replace(fitted, failures=changed(gp, prepared=None))
