"""Fits a target again, as a mixture of experts, if its errors fall into separate modes. See docs/mathematics.md.

The usual fit can show such modes only blurred, in its distribution of errors, because it learns one mean and treats the
modes as noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.special import entr, logsumexp, softmax

from stratagp.common.shapes import Column, PerOutput, Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace as replace_part
from stratagp.core.runtime import one_blas_thread
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.contracts import Context, HeldOutPredictions, Trained
from stratagp.fitting.default.fit import fit_stack
from stratagp.fitting.default.plan import Plan
from stratagp.fitting.discover.censoring import Imputer
from stratagp.fitting.discover.design import Design
from stratagp.fitting.discover.merging import Merged
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.gp import Posterior, Sites
from stratagp.likelihoods.mixtures import NormalMixture
from stratagp.likelihoods.multimodal import PILE_STD, MultimodalErrors
from stratagp.likelihoods.shaped import ShapedErrors, TemperedSoftmax
from stratagp.models.base import ByDraw
from stratagp.models.multimodal import MultimodalStack
from stratagp.models.stack import Stack

Modes = Int[np.ndarray, " rows"]  # the number of each row's mode
# The bounds on which so many values lie that they form a mode. The key is -1 for the lower bound, and 1 for the upper.
Piles = dict[int, float]

_FEWEST_MODE_ROWS = 10
# For each round of the search, the largest share of the modes' entropy that may remain once a row's target is known.
# Two slices of one normal distribution leave about a half, and modes that are four standard deviations apart a tenth.
_MOST_OVERLAP = 0.45, 0.3, 0.2, 0.15, 0.12


def _are_flat(errors: Column) -> bool:
    """Return whether the errors are clearly flatter than normal ones, as those of three or more modes are."""
    # The kurtosis less the squared skewness is 3 for a normal, and 1.5 for three even points.
    scores = (errors - errors.mean()) / (errors.std() + 1e-300)
    return bool(np.mean(scores**4) - np.mean(scores**3) ** 2 < 2.5)


def _clusters(errors: Column, count: int) -> Modes:
    """Return the k-means clusters of the errors, from low to high."""
    centres = np.linspace(np.quantile(errors, 0.05), np.quantile(errors, 0.95), count)
    for _ in range(10):
        modes = np.abs(errors[:, None] - centres).argmin(axis=1)
        centres = np.bincount(modes, errors, count) / np.maximum(np.bincount(modes, minlength=count), 1)
    return modes


def _log_densities(gp: Posterior, x: Rows, y: Column, is_own: np.ndarray | None = None) -> Column:
    """Return each row's log density under one mode's GP, plus the log of that mode's number of rows.

    The mode's own rows get leave-one-out densities.
    """
    mean, variance = by_blocks(lambda block: np.transpose(gp.marginals(block)), x).T
    variance += gp.kernel.noise
    if is_own is not None:
        mean[is_own], variance[is_own] = gp.leave_one_out()
    return np.log(len(gp.x)) - 0.5 * ((y - mean) ** 2 / variance + np.log(2 * np.pi * variance))


def _mixture_of_pilots(x: Rows, y: Column, modes: Modes, categories: Sequence[range]) -> tuple[float, list[Posterior]]:
    """Alternately fit a GP to each mode and move each row to its likeliest mode, while the modes keep separating.

    Returns:
        The rows' mean log density and the GPs, or -inf and none if the modes do not separate.
    """
    pilots: list[Pilot | None] = [None] * (modes.max() + 1)
    for most_overlap in _MOST_OVERLAP:
        if np.bincount(modes, minlength=len(pilots)).min() < _FEWEST_MODE_ROWS:
            break
        gps, logs = [], np.empty((len(y), len(pilots)))
        for mode, last in enumerate(pilots):
            own = x[modes == mode], Sites.of(y[modes == mode])
            pilots[mode] = pilot = Pilot.fit(*own, categories, like=last)
            gps.append(pilot.given(*own))
            logs[:, mode] = _log_densities(gps[-1], x, y, modes == mode)
        chances, modes = softmax(logs, axis=1), logs.argmax(axis=1)
        if entr(chances).sum(axis=1).mean() > most_overlap * entr(chances.mean(axis=0)).sum():
            break
    else:
        return logsumexp(logs, axis=1).mean() - np.log(len(y)), gps
    return -np.inf, []


@one_blas_thread()
def _find_modes(held_out: HeldOutPredictions, log_densities: Column, design: Design) -> Modes | None:
    """Return each row's mode, or None if no mixture of small GPs clearly beats these held-out `log_densities`."""
    some, rows = held_out.data.sampled(PILOT_ROWS), design.merged.rows
    errors = (held_out.errors / np.sqrt(held_out.variance.mean(axis=2) + held_out.noise))[some, 0]
    x, y, needed, best = held_out.data.x[some], held_out.data.y[some, 0], log_densities[some].mean(), list[Posterior]()
    # A target with few distinct values could pass for having modes.
    for count in (2, 3, 4) if len(np.unique(y)) >= 4 * _FEWEST_MODE_ROWS else ():
        score, gps = _mixture_of_pilots(x, y, _clusters(errors, count), design.categories)
        # Assigning each row to its best mode inflates the score, by about this much for each further mode.
        if (score := score - (count - 1) * (0.05 + 10 / len(y))) > needed:
            needed, best = score, gps
        if not (best or _are_flat(errors)):
            break
    return np.argmax([_log_densities(gp, rows.x, rows.y[:, 0]) for gp in best], axis=0) if best else None


def _losses(mixture: NormalMixture, rows: Batch, piles: Piles) -> Float[np.ndarray, " 2"]:
    """Return the mean negative log density and the mean pinball loss, with values clipped to the bounds in `piles`."""
    low, high = (piles.get(side, side * np.inf) for side in (-1, 1))
    y, levels = np.clip(rows.y, low, high), np.linspace(0.05, 0.95, 10)
    errors = y - np.clip(np.hstack([mixture.quantile(level) for level in levels]), low, high)
    losses = -mixture.log_prob(y, np.sign(rows.y - y)), np.mean(errors * (levels - (errors < 0)), axis=1)
    return np.average(losses, axis=1, weights=rows.weight)


def _split(design: Design, modes: Modes, n_functions: int) -> tuple[Design, Design]:
    """Split the task into two designs: a regression with a target for each mode's function, and a classification.

    The classes are the modes, including any that are a point mass on a bound and so have no function.
    """

    def with_targets(targets: Callable[[Batch, Modes], Batch], scatter: PerOutput) -> Design:
        merged = Merged(targets(design.merged.rows, modes), design.merged.places, scatter)
        return replace(design, measurements=targets(design.measurements, modes[merged.places]), merged=merged)

    def numbers(rows: Batch, own: Modes) -> Batch:
        y = np.where(own[:, None] == np.arange(n_functions), rows.y, np.nan)
        return Batch.of(rows.x, y, rows.weight, rows.known_variance)

    def classes(rows: Batch, own: Modes) -> Batch:
        return Batch.of(rows.x, own, rows.weight)

    return with_targets(numbers, design.merged.scatter.repeat(n_functions)), with_targets(classes, np.zeros(1))


def _joined(
    functions: Trained[Stack], classes: Trained[Stack], design: Design, piles: Piles
) -> tuple[MultimodalStack, ByDraw, ByDraw]:
    """Combine the modes' regression and their classifier into one model.

    Return it with the mean and the variance of its outputs at the held-out rows.
    """
    within, chances, held_out = functions.model.likelihood, classes.model.likelihood, functions.predictions
    assert isinstance(within, ShapedErrors) and isinstance(chances, TemperedSoftmax)
    assert held_out and classes.predictions
    places = np.array([edge + 100 * PILE_STD * side for side, edge in piles.items()])
    likelihood = MultimodalErrors(replace_part(within, correlation=None), chances, places)
    logits = classes.predictions.of_measurements(design.measurements, design.merged.places)
    log_noise = np.log(held_out.noise)[..., None] + 0 * held_out.mean
    outputs = likelihood.outputs(
        np.hstack([held_out.mean, log_noise]),
        np.hstack([held_out.variance, 0 * log_noise]),
        *(part.mean(axis=2, keepdims=True) for part in (logits.mean, logits.variance)),
    )
    return MultimodalStack(likelihood, functions.model.committees, gate=classes.model.committees[0]), *outputs


def _with_modes(single: Trained[Stack], design: Design, plan: Plan, context: Context) -> Trained[Stack]:
    """Return a model with several modes if that predicts the held-out rows better, and otherwise the `single` one."""
    judged, likelihood, summary = single.predictions, single.model.likelihood, single.held_out
    assert judged and summary and summary.squared_scale is not None and isinstance(likelihood, ShapedErrors)
    to_beat = likelihood.around(judged.mean, summary.squared_scale, judged.data.known_variance)
    # The rows on a bound form a mode if the other values keep away from it. Their y were imputed beyond the bound.
    hurdles = design.impute.posteriors[0].hurdles if isinstance(design.impute, Imputer) else {}
    piles = {int(np.sign(depth)): edge for edge, depth in hurdles.items() if depth}
    on_piles = [side * (design.merged.rows.y[:, 0] - edge) > 0 for side, edge in piles.items()]
    modes = (
        np.select(on_piles, range(1, len(piles) + 1))
        if piles
        else _find_modes(judged, to_beat.log_prob(judged.data.y), design)
    )
    if modes is None or (sizes := np.bincount(modes, minlength=len(piles) + 1)).min() < _FEWEST_MODE_ROWS:
        return single

    fits = []
    for own, n_classes in zip(_split(design, modes, len(sizes) - len(piles)), (0, len(sizes)), strict=True):
        fits.append(fit := fit_stack(own, n_classes, plan, context))
        if fit.is_interrupted:
            return single.interrupted()
        # A time limit may have cut the training or the folds short.
        if fit.history.outcome == "time limit" or fit.held_out is None or len(fit.held_out.hashes) != len(judged.rows):
            return single
    model, mean, variance = _joined(fits[0], fits[1], design, piles)
    mixture = model.likelihood.predict(mean, variance, judged.data.known_variance)
    if np.any(_losses(mixture, judged.data, piles) > _losses(to_beat, judged.data, piles)):
        return single
    return replace(single, model=model, held_out=HeldOut(summary.hashes, mean.mean(axis=2), variance.mean(axis=2)))


def fit_with_modes(design: Design, n_classes: int, plan: Plan, context: Context) -> Trained[Stack]:
    """Fit the default model. If a single target has separate modes, also try a mixture with a function for each."""
    single = fit_stack(design, n_classes, plan, context)
    likelihood = single.model.likelihood
    has_one_shape = isinstance(likelihood, ShapedErrors) and len(likelihood.shapes) == 1
    was_cut_short = single.history.outcome in ("interrupted", "time limit")
    # A rating's distinct values are not modes, and the rows of a stream cannot be assigned to modes in advance.
    if not has_one_shape or was_cut_short or design.step or design.reduction or context.stream:
        return single
    try:
        # The checkpoint holds only the first fit. A resumed run restores that, and repeats this second one.
        return _with_modes(single, design, plan, replace(context, checkpoint=None))
    except KeyboardInterrupt:
        return single.interrupted()
