"""The last stage of a default regression: error bars learnt from leave-one-out errors.

Fitting the noise after the mean, and not with it, keeps the model from giving up on rows that it could fit.
"""

import numpy as np
from jaxtyping import Float

from stratagp.core.batch import Batch
from stratagp.core.parameters import Positive, replace
from stratagp.fitted.held_out import HeldOut
from stratagp.fitted.row_marks import row_hashes
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.fitting.leave_one_out import leave_one_out
from stratagp.fitting.plan import Context, Progress
from stratagp.layers.gp import CalibratedHeads
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.base import Draws
from stratagp.likelihoods.calibrated import Calibrated, Spread
from stratagp.models import DeepGP, Predictor
from stratagp.models.building import noise_gp
from stratagp.objectives import elbo
from stratagp.objectives.priors import with_lengthscale_prior
from stratagp.training import fit

_LEVEL = 0.9


def _widened(likelihood: Calibrated, factor: Float[np.ndarray, " outputs"]) -> Calibrated:
    spread = replace(likelihood.spread, factor=Positive(likelihood.spread.factor.value * factor))
    return replace(likelihood, spread=spread)


def _covering_factor(
    likelihood: Calibrated, mean: Draws, variance: Draws, data: Batch
) -> Float[np.ndarray, " outputs"]:
    """What to multiply the variance by, so that the 90% interval holds 90% of the held-out targets."""
    low, high = np.full(data.y.shape[1], 0.5), np.full(data.y.shape[1], 2.0)
    weight = data.weight[:, None] * data.observed
    for _ in range(7):
        middle = np.sqrt(low * high)
        below = _widened(likelihood, middle).predict(mean, variance, data.known_variance).cdf(data.y)
        covers = np.sum(weight * (np.abs(below - 0.5) <= _LEVEL / 2), axis=0) >= _LEVEL * weight.sum(axis=0)
        low, high = np.where(covers, low, middle), np.where(covers, middle, high)
    return np.sqrt(low * high)


def calibrate(so_far: Progress[DeepGP], rows: Batch, context: Context) -> Progress[DeepGP]:
    """Give a model with Gaussian noise input-dependent error bars with Student's tails."""
    seed, label = context.seed, context.label("Calibrating")
    design, held_out = context.design_of(rows), so_far.leave_one_out or leave_one_out(so_far.model, rows, seed)
    small = len(held_out.rows) <= SMALL_TABLE_ROWS
    held_out = held_out.of_measurements(design.measurements, design.merged.places)
    model, data, gaussian = so_far.model, held_out.data, so_far.model.likelihood
    assert isinstance(gaussian, Gaussian)
    # The errors of a group share its offset, so that its place would seem quiet or noisy by chance.
    n_outputs, sets = data.y.shape[1], design.sets[held_out.rows]
    if (unseen := design.merged.scatter + design.group_variance).any():
        gaussian = replace(gaussian, variance=Positive(gaussian.variance.value + unseen))
    claimed = held_out.variance.mean(axis=2) + held_out.mean.var(axis=2) + gaussian.noise(data.known_variance)
    likeness = min(np.max(design.group_variance / claimed.mean(axis=0)), 1) ** 2 if design.pilots else 1
    weight = data.weight / data.weight.mean() / (1 + likeness * (np.bincount(sets)[sets] - 1))
    errors = data._replace(x=held_out.inputs, y=held_out.errors / np.sqrt(claimed), weight=weight)
    start = DeepGP(
        Spread().for_outputs(n_outputs), (), noise_gp(held_out.inputs, n_outputs, seed, 32 if small else 128)
    )
    objective, steps = with_lengthscale_prior(elbo), 300 if small else 1500
    spread = fit(
        start,
        errors,
        objective,
        learning_rate=0.04,
        max_steps=steps,
        batch_size=2048,
        seed=seed,
        label=label,
        deadline=context.deadline,
    )[0]

    assert isinstance(spread.likelihood, Spread)
    likelihood = Calibrated(gaussian, spread.likelihood)
    noise_mean, noise_variance = Predictor(spread).marginals(held_out.inputs)
    if small:
        # Each error has drawn the noise GP towards itself, by its slope × the GP's variance. That is undone too.
        slopes = np.zeros(rows.y.shape)
        np.add.at(slopes, sets, spread.likelihood.slope(noise_mean, noise_variance, errors))
        noise_mean = noise_mean - noise_variance * slopes[sets, :, None]
    mean, variance = (
        np.concatenate(np.broadcast_arrays(*heads), axis=1)
        for heads in ((held_out.mean, noise_mean), (held_out.variance, noise_variance))
    )
    covering = _covering_factor(likelihood, mean, variance, data)
    likelihood = _widened(likelihood, held_out.optimism * design.doubt * covering)
    model = replace(model, likelihood=likelihood, last=CalibratedHeads((model.signal, spread.signal)))
    predicted = likelihood.predict(mean, variance, data.known_variance)
    centre = predicted.mean() - (np.sqrt(held_out.optimism) - 1) * held_out.errors
    squared_scale = predicted.heavy.mean(axis=2) + predicted.means.var(axis=2)
    summary = HeldOut(design.held_out_unit, row_hashes(data.x), centre, squared_scale)
    return Progress(model, so_far.judged_by(held_out).history, held_out=summary)
