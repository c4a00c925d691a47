"""Fitting a target again, as a mixture of experts, if its errors fall into separate modes. See docs/mathematics.md.

An error shape can show such modes, but only blurred: the mean around which it lies was learnt as if they were noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.special import entr, logsumexp, softmax

from stratagp.common.shapes import Column, Rows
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
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.gp import Posterior, Sites
from stratagp.likelihoods.multimodal import PILE_STD, MultimodalErrors
from stratagp.likelihoods.shaped import ShapedErrors, TemperedSoftmax
from stratagp.models.multimodal import MultimodalStack
from stratagp.models.stack import Stack

Modes = Int[np.ndarray, " rows"]  # the number of each row's mode
Piles = dict[float, float]  # for each bound with a pile, -1 if it is a lower bound and 1 if an upper one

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
    """Return the log of each row's density under one mode's GP, times its number of rows. Its own are left out."""
    mean, variance = by_blocks(lambda block: np.transpose(gp.marginals(block)), x).T
    variance += gp.kernel.noise
    if is_own is not None:
        mean[is_own], variance[is_own] = gp.leave_one_out()
    return np.log(len(gp.x)) - 0.5 * ((y - mean) ** 2 / variance + np.log(2 * np.pi * variance))


def _mixture_of_pilots(x: Rows, y: Column, modes: Modes, categories: Sequence[range]) -> tuple[float, list[Posterior]]:
    """Fit a GP to each mode and move each row to its likeliest, in turn, for as long as the modes draw apart.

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
    # The steps of a rating are no modes.
    for count in (2, 3, 4) if len(np.unique(y)) >= 4 * _FEWEST_MODE_ROWS else ():
        score, gps = _mixture_of_pilots(x, y, _clusters(errors, count), design.categories)
        # Rows that choose their own modes flatter the score, by about this much for each further mode.
        if (score := score - (count - 1) * (0.05 + 10 / len(y))) > needed:
            needed, best = score, gps
        if not (best or _are_flat(errors)):
            break
    return np.argmax([_log_densities(gp, rows.x, rows.y[:, 0]) for gp in best], axis=0) if best else None


def _beyond(y: Float[np.ndarray, "rows 1"], piles: Piles) -> Modes:
    """Return the number of the pile that each row is on, from 1 up, or 0. Such a row's y was drawn beyond the bound."""
    on_each = [number * (side * (y[:, 0] - edge) > 0) for number, (edge, side) in enumerate(piles.items(), 1)]
    return sum(on_each, np.zeros(len(y), int))


def _split(design: Design, modes: Modes, n_functions: int) -> tuple[Design, Design]:
    """Return a design with a target for each mode that has a function, and one whose classes are all the modes."""

    def of_rows(rows: Batch, own: Modes) -> tuple[Batch, Batch]:
        y = np.where(own[:, None] == np.arange(n_functions), rows.y, np.nan)
        return Batch.of(rows.x, y, rows.weight, rows.known_variance), Batch.of(rows.x, own, rows.weight)

    merged = design.merged
    functions, classes = (
        replace(
            design, measurements=measured, merged=merged._replace(rows=rows, scatter=np.full(rows.y.shape[1], scatter))
        )
        for measured, rows, scatter in zip(
            of_rows(design.measurements, modes[merged.places]),
            of_rows(merged.rows, modes),
            (merged.scatter[0], 0.0),
            strict=True,
        )
    )
    return functions, classes


def _with_modes(single: Trained[Stack], design: Design, plan: Plan, context: Context) -> Trained[Stack]:
    """Return a model with several modes if that predicts the held-out rows better, and otherwise the `single` one."""
    judged, likelihood, summary = single.predictions, single.model.likelihood, single.held_out
    assert judged and summary and summary.squared_scale is not None and isinstance(likelihood, ShapedErrors)
    # A pile is a mode of its own if the other values keep away from it.
    hurdles = design.impute.posteriors[0].hurdles if isinstance(design.impute, Imputer) else {}
    piles = {edge: np.sign(depth) for edge, depth in hurdles.items() if depth}
    on_pile, known = _beyond(judged.data.y, piles), judged.data.known_variance
    edges, sides = np.array([(0, 0), *piles.items()])[on_pile].T[..., None]
    measured = np.where(sides, edges, judged.data.y), sides
    to_beat = likelihood.around(judged.mean, summary.squared_scale, known).log_prob(*measured)

    modes = _beyond(design.merged.rows.y, piles) if piles else _find_modes(judged, to_beat, design)
    if modes is None or np.bincount(modes, minlength=len(piles) + 1).min() < _FEWEST_MODE_ROWS:
        return single
    n_modes = int(modes.max()) + 1
    of_functions, of_classes = _split(design, modes, n_modes - len(piles))
    if (functions := fit_stack(of_functions, 0, plan, context)).is_interrupted:
        raise KeyboardInterrupt
    if (classes := fit_stack(of_classes, n_modes, plan, context)).is_interrupted:
        raise KeyboardInterrupt
    within, chances = functions.model.likelihood, classes.model.likelihood
    assert isinstance(within, ShapedErrors) and isinstance(chances, TemperedSoftmax)
    assert functions.predictions and classes.predictions
    of_modes, logits = (
        functions.predictions,
        classes.predictions.of_measurements(design.measurements, design.merged.places),
    )
    if not len(judged.rows) == len(of_modes.rows) == len(logits.rows):  # A time limit has cut the folds short.
        return single

    places = np.array([edge + 100 * PILE_STD * side for edge, side in piles.items()])
    mixture = MultimodalErrors(replace_part(within, correlation=None), chances, places)
    log_noise = np.log(of_modes.noise)[..., None] + 0 * of_modes.mean
    mean, variance = mixture.outputs(
        np.hstack([of_modes.mean, log_noise]),
        np.hstack([of_modes.variance, 0 * log_noise]),
        *(part.mean(axis=2, keepdims=True) for part in (logits.mean, logits.variance)),
    )
    if judged.data.weight @ (mixture.predict(mean, variance, known).log_prob(*measured) - to_beat) <= 0:
        return single
    model = MultimodalStack(mixture, functions.model.committees, gate=classes.model.committees[0])
    return replace(single, model=model, held_out=HeldOut(summary.hashes, mean.mean(axis=2), variance.mean(axis=2)))


def fit_with_modes(design: Design, n_classes: int, plan: Plan, context: Context) -> Trained[Stack]:
    """Fit the default model. If it is for one number whose errors show modes or a pile, try a function for each."""
    single = fit_stack(design, n_classes, plan, context)
    likelihood = single.model.likelihood
    has_one_shape = isinstance(likelihood, ShapedErrors) and len(likelihood.shapes) == 1
    if (
        not has_one_shape
        or design.reduction
        or context.stream
        or single.history.outcome in ("interrupted", "time limit")
    ):
        return single
    try:
        # The checkpoint holds the first fit, from which a resumed run comes here again.
        return _with_modes(single, design, plan, replace(context, checkpoint=None))
    except KeyboardInterrupt:
        return single.interrupted()
