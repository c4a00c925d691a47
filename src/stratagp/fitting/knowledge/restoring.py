"""Undoes `reduction` after the fit, by adding back the monotone effects and the target's own likelihood."""

import dataclasses

import numpy as np

from stratagp.common.shapes import PerOutput
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace
from stratagp.encoding.repeats import row_hashes
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.contracts import HeldOutPredictions, Trained
from stratagp.fitting.discover.design import Design, Reduction
from stratagp.fitting.knowledge import links
from stratagp.likelihoods.linked import Exposure, Logistic
from stratagp.likelihoods.mixtures import total_variance
from stratagp.models.offsets import Offsets
from stratagp.models.predictor import Predictor
from stratagp.models.stack import Stack

_MOST_BALANCED_ROWS = 30_000


def _balanced(stack: Stack, offsets: Offsets, given: Batch) -> Stack:
    """Adjust the rate so that the predicted total over all rows equals the observed one.

    All rows estimate the rate of a rare event far better than the held-out ones do.
    """
    rows, likelihood = given.subset(_MOST_BALANCED_ROWS), stack.likelihood
    assert isinstance(likelihood, Exposure)
    mean, variance = Predictor(stack).marginals(rows.x)
    means = likelihood.predict(mean, variance, np.zeros((1, 1))).mean()[:, 0]
    sizes = [part.weight @ np.exp(offsets.sizes(part.x)[:, 0]) for part in (rows, given)]
    ratio = (given.weight @ given.y[:, 0] or 0.5) / (rows.weight @ means) * sizes[0] / sizes[1]
    return replace(stack, likelihood=replace(likelihood, centre=likelihood.centre + float(np.log(ratio))))


def _with_link(
    stack: Stack, judged: HeldOutPredictions, design: Design, reduction: Reduction, unseen: PerOutput
) -> tuple[Stack, HeldOut]:
    """Fit the parameters of the target's own likelihood to the held-out rows."""
    is_judged = np.isin(design.merged.places, judged.rows)
    judged = judged.of_measurements(reduction.rows, design.merged.places)
    assert reduction.likelihood is not None and stack.offsets is not None
    mean, variance = stack.offsets.applied_to(judged.data.x, judged.mean, judged.variance, np.zeros(1))
    censoring = reduction.censoring[is_judged]
    likelihood = links.fitted(reduction.likelihood, mean, variance, unseen[None], judged.data, censoring)
    moments = mean.mean(axis=2), total_variance(mean, variance)
    summary = [likelihood.probabilities(*moments)] if isinstance(likelihood, Logistic) else moments
    offsets, stack = stack.offsets, replace(stack, likelihood=likelihood)
    if isinstance(likelihood, Exposure) and design.held_out_unit == "rows":
        stack = _balanced(stack, offsets, reduction.rows)
    return stack, HeldOut(row_hashes(judged.data.x), *summary)


def with_own_variance(offsets: Offsets, judged: HeldOutPredictions) -> Offsets:
    """Set the monotone effect's variance to the unconstrained model's variance minus that of the members."""
    if not offsets.monotone:
        return offsets
    of_members = np.median(total_variance(judged.mean, judged.variance), axis=0)
    return replace(offsets, variance=np.maximum(offsets.variance - of_members, 0))


def restored(fit: Trained[Stack], design: Design, offsets: Offsets, unseen: PerOutput) -> Trained[Stack]:
    """Add back the monotone effects and the likelihood that `reduced_design` removed.

    `unseen` is the variance of repeats and new groups, which a new measurement has on top of the training noise.
    """
    reduction, judged, held_out = design.reduction, fit.predictions, fit.held_out
    assert reduction is not None and judged is not None
    stack = replace(fit.model, offsets=offsets)

    def added(x: np.ndarray) -> np.ndarray:
        return replace(offsets, tail_std=0.0)(x, np.zeros(1))

    if reduction.likelihood:
        stack, held_out = _with_link(stack, judged, design, reduction, unseen)
    elif held_out:
        given = judged.of_measurements(reduction.rows, design.merged.places).data
        held_out = HeldOut(row_hashes(given.x), held_out.centre + added(given.x)[..., 0], held_out.squared_scale)
    shift = added(reduction.x[judged.rows])
    whole = judged.data._replace(y=judged.data.y + shift[..., 0])
    judged = dataclasses.replace(judged, mean=judged.mean + shift, data=whole)
    return dataclasses.replace(fit, model=stack, predictions=judged, held_out=held_out)
