"""Summarises the training rows that a sparse model does not keep, as a Gaussian approximation to their likelihood."""

from dataclasses import replace

import numpy as np

from stratagp.core.arrays import bucket_below
from stratagp.core.batch import Batch
from stratagp.fitted.coreset import Coreset
from stratagp.fitting.sparse.inducing import greedy_pivots, last_inputs_and_gram
from stratagp.gp.sites import Places
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.likelihoods.shaped import ShapedGaussian
from stratagp.models import DeepGP, Model
from stratagp.models.base import lead_of
from stratagp.objectives import ContinuedGP, summarise

_MOST_SUMMARISED_ROWS = 100_000
_MOST_SUMMARISED_IMAGES = 4096
_MOST_ANCHORS = 512
_MOST_CANDIDATES, _MOST_CANDIDATE_PATCHES = 2048, 4096


def uncalibrated(model: Model) -> DeepGP:
    """Return the sparse deep GP as it was trained, without its calibration."""
    model = lead_of(model)
    assert isinstance(model, DeepGP)
    if isinstance(model.likelihood, Calibrated | ShapedGaussian):
        return DeepGP(model.likelihood.gaussian, model.hidden, model.signal)
    return DeepGP(model.likelihood, model.hidden, model.last)


def _anchors_first(model: DeepGP, x: np.ndarray) -> tuple[Places, int]:
    """Return an order of the rows that starts with the summary's anchors, and the number of those.

    The anchors are the rows at which the summary holds f. They are chosen so that the last layer interpolates well from
    them.
    """
    # Limit the anchors by cost. The summary has anchors² numbers for each output, and for images each training step
    # needs all pairs of the anchors' patches.
    patches = getattr(getattr(model.signal.kernel, "patches", None), "count", 1)
    most = _MOST_ANCHORS // patches
    while model.signal.noise_width * most**2 > 4 * _MOST_ANCHORS**2:
        most //= 2
    most = min(most, 128) if isinstance(model.likelihood, ClassLikelihood) else most
    count = min(_MOST_CANDIDATE_PATCHES // patches, _MOST_CANDIDATES)
    candidates = np.random.default_rng(0).permutation(len(x))[:count]
    gram = last_inputs_and_gram(model, x[candidates])[1]
    anchors = candidates[greedy_pivots(gram, max(min(most, bucket_below(len(candidates))), 1), enough=-1)]
    return np.concatenate([anchors, np.setdiff1d(np.arange(len(x)), anchors)]), len(anchors)


def with_summary(coreset: Coreset, model: Model, data: Batch, kept: Places) -> Coreset:
    """Add the rows of `data` that are not kept to the coreset's summary, and put the summary's anchors first.

    `kept` holds the position in `data` of each row of the coreset that has a target.
    """
    rest, earlier = np.setdiff1d(np.arange(len(data.x)), kept), coreset.summary
    if not len(kept) or (not len(rest) and earlier is None):
        return replace(coreset, summary=None)
    model = uncalibrated(model)
    order, n_anchors = _anchors_first(model, data.x[kept])
    if len(rest):
        most = _MOST_SUMMARISED_ROWS if model.patches_per_row == 1 else _MOST_SUMMARISED_IMAGES
        rows = data.take(np.random.default_rng(0).permutation(rest)[:most])
        rows = rows._replace(weight=rows.weight * min(len(rest), _MOST_SUMMARISED_ROWS) / len(rows.x))
    else:
        rows = data._replace(weight=0 * data.weight)
    summary = summarise(ContinuedGP.of(model, earlier) if earlier else model, rows, data.x[kept[order[:n_anchors]]])
    order = np.r_[np.flatnonzero(coreset.has_target)[order], np.flatnonzero(~coreset.has_target)]
    return replace(coreset.take(order), summary=summary)
