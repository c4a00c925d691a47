"""A regression's error bars, learnt from held-out errors.

Fitting the noise after the mean, and not with it, keeps the model from giving up on rows that it could fit.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.batch import Batch
from stratagp.core.parameters import Positive, find_parts, replace
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.repeats import Sets, row_hashes
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.candidates.sparse.held_out import leave_one_out, noise_inputs_of
from stratagp.fitting.discover.design import Design
from stratagp.fitting.held_out import HeldOutPredictions
from stratagp.fitting.noise import N_INDUCING, NoiseLevels, fit_noise
from stratagp.fitting.procedure import Context, Progress
from stratagp.gp.cliff import Cliff
from stratagp.gp.pseudo_inputs import PseudoInputs
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.calibrated import Calibrated, Spread
from stratagp.likelihoods.mixtures import NormalMixture, total_variance
from stratagp.models import Predictor, Stack
from stratagp.models.stack import noise_inputs

_LEVEL = 0.9


def _covering_factor(predict: Callable[[PerOutput], NormalMixture], data: Batch, reach: float) -> PerOutput:
    """The factor, within `reach` of 1, for which the 90% interval holds a new target nine times in ten."""
    low, high = np.full(data.y.shape[1], 1 / reach), np.full(data.y.shape[1], reach)
    weight = data.weight[:, None] * data.observed
    # A new row may fall beyond all of a few, as in conformal prediction.
    needed = np.minimum(_LEVEL * (1 + 1 / np.maximum(data.observed.sum(axis=0), 1)), 1 - 1e-9) * weight.sum(axis=0)
    for _ in range(8):
        middle = np.sqrt(low * high)
        is_enough = np.sum(weight * (np.abs(predict(middle).cdf(data.y) - 0.5) <= _LEVEL / 2), axis=0) >= needed
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    # Under nine rows, even an interval that holds them all is too narrow.
    shortfall = np.maximum(_LEVEL / (1 - _LEVEL) / np.maximum(data.observed.sum(axis=0), 1), 1) ** 0.5
    return np.where(weight.any(axis=0), shortfall * np.sqrt(low * high), 1)


def _with_scale(model: Any, held_out: HeldOutPredictions, design: Design) -> tuple[Any, NormalMixture]:
    """The noise stays Gaussian, and only its variance changes."""

    def scaled(factor: PerOutput) -> Gaussian:
        return replace(model.likelihood, variance=Positive(factor * model.likelihood.variance.value))

    def predict(factor: PerOutput) -> NormalMixture:
        known = held_out.data.known_variance + design.unseen_variance
        return scaled(factor).predict(held_out.mean, held_out.variance, known)

    factor = _covering_factor(predict, held_out.data, reach=16)
    return replace(model, likelihood=scaled(held_out.optimism * factor)), predict(factor)


def _likeness(errors: Cells, sets: Sets) -> float:
    """The correlation between two errors of one set."""
    totals, counts = np.zeros((sets.max() + 1, errors.shape[1])), np.bincount(sets)
    np.add.at(totals, sets, errors)
    squares = np.sum(errors**2, axis=1)
    return np.clip((np.sum(totals**2) - squares.sum()) / max(squares @ (counts[sets] - 1), 1e-300), 0, 1)


def _noise_inputs(model: Any, held_out: HeldOutPredictions, design: Design, seed: int) -> tuple[Rows, Rows]:
    """Those of the held-out rows, and of the noise GP's inducing points."""
    count, offsets = min(N_INDUCING, 2 * len(held_out.rows)), design.reduction and design.reduction.offsets
    if offsets and offsets.noise_sees_all and isinstance(model, Stack):
        points = PseudoInputs.of(design.x, design.categories).draw(count, seed=seed)
        of_points = noise_inputs(points, *Predictor(model, 8).marginals(points * offsets.visible))
        return noise_inputs(design.x[held_out.rows], held_out.mean, held_out.variance), of_points
    points = design.pseudo_inputs.draw(count, seed=seed)
    if isinstance(model, Stack):
        return held_out.noise_inputs, noise_inputs(points, *Predictor(model, 8).marginals(points))
    return held_out.noise_inputs, noise_inputs_of(model, points)


def _with_shape(model: Any, held_out: HeldOutPredictions, design: Design, seed: int) -> tuple[Any, NormalMixture]:
    """The variance follows the inputs, and the tails are Student's."""
    data, gaussian = held_out.data, model.likelihood
    gaussian = replace(gaussian, variance=Positive(gaussian.variance.value + design.unseen_variance))
    claimed = total_variance(held_out.mean, held_out.variance) + gaussian.noise(0.0)
    # The errors of a set share a part, so that its place would seem quiet or noisy by chance.
    sets, scores = design.sets[held_out.rows], held_out.errors / np.sqrt(claimed)
    weight = data.weight / data.weight.mean() / (1 + _likeness(scores, sets) ** 2 * (np.bincount(sets)[sets] - 1))
    levels = NoiseLevels(scores**2, data.known_variance / claimed, weight[:, None] * data.observed)
    noise = fit_noise(*_noise_inputs(model, held_out, design, seed), levels, sets, seed)
    mean, variance = (
        np.concatenate(np.broadcast_arrays(f, g[..., None]), axis=1)
        for f, g in zip((held_out.mean, held_out.variance), noise.left_out, strict=True)
    )

    def widened(factor: PerOutput) -> Calibrated:
        return Calibrated(gaussian, Spread(factor * noise.factor, noise.df))

    def predict(factor: PerOutput) -> NormalMixture:
        return widened(factor).predict(mean, variance, data.known_variance)

    factor = held_out.optimism * design.inflation * _covering_factor(predict, data, reach=2)
    likelihood = replace(widened(factor), keeps_modes=bool(find_parts(Cliff, model)))
    return model.with_noise(likelihood, noise.layer), predict(factor)


@dataclasses.dataclass(frozen=True)
class Calibrate:
    time_weight: ClassVar[float] = 2

    has_shape: bool

    def __call__(self, so_far: Progress[Any], rows: Batch, context: Context) -> Progress[Any]:
        design = context.design_of(rows)
        held_out = so_far.predictions or leave_one_out(so_far.model, rows, context.seed)
        held_out = held_out.of_measurements(design.measurements, design.merged.places)
        with one_blas_thread():
            given = so_far.model, held_out, design
            model, predicted = _with_shape(*given, context.seed) if self.has_shape else _with_scale(*given)
            if any(cliff.blur for cliff in find_parts(Cliff, model)):
                # The held-out predictions knew each row's branch. Beside that, having seen the row is nothing.
                predicted = model.likelihood.predict(
                    *Predictor(model, 8).marginals(held_out.data.x), held_out.data.known_variance
                )
        centre = predicted.mean() - (np.sqrt(held_out.optimism) - 1) * held_out.errors
        squared_scale = total_variance(predicted.means, predicted.variances + predicted.heavy)
        summary = HeldOut(row_hashes(held_out.data.x), centre, squared_scale)
        return dataclasses.replace(so_far.judged_by(held_out), model=model, held_out=summary)
