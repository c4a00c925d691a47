"""The steps of a sparse deep GP's fit: plan, train, predict held-out rows, and calibrate."""

from dataclasses import replace

import numpy as np

from stratagp.core.batch import Batch
from stratagp.core.parameters import map_parts
from stratagp.core.parameters import replace as changed
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.repeats import row_hashes
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.contracts import Context, HeldOutPredictions, Table, Trained
from stratagp.fitting.coverage import scaled_noise
from stratagp.fitting.default.calibration import shaped_errors
from stratagp.fitting.discover.cliffs import without_rows
from stratagp.fitting.discover.design import Design
from stratagp.fitting.policy import needs_refits, sparse_calibration
from stratagp.fitting.settings import DeepSettings
from stratagp.fitting.sparse.held_out import judging_folds, leave_one_out, refitted_predictions
from stratagp.fitting.sparse.inducing import with_best_posterior
from stratagp.fitting.sparse.plans import SparsePlan, sparse_plan
from stratagp.layers.cliff import CliffUnit
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.mixtures import total_variance
from stratagp.likelihoods.shaped import ShapedGaussian
from stratagp.models import DeepGP


def fit_sparse(
    settings: DeepSettings, table: Table, context: Context, start: tuple[SparsePlan, DeepGP] | None = None
) -> Trained[DeepGP]:
    """Train the sparse deep GP, and calibrate a regression's error bars.

    An update passes `start`, the plan and the model to go on from.
    """
    design, rows, seed = table.design, table.design.rows, context.seed
    plan = start[0] if start else sparse_plan(settings, table, seed)
    calibration = sparse_calibration(settings, bool(table.n_classes), rows)
    must_refit = calibration != "none" and needs_refits(settings, design)
    folds = judging_folds(design, seed) if must_refit else []

    model = start[1] if start else plan.layers.start(rows, context)
    trained = plan.training.run(model, rows, context.with_share_of_time(0.6 / (1 + len(folds))))
    trained = replace(trained, kl_weight=plan.kl_weight)
    if calibration != "none" and not trained.is_interrupted:
        try:
            # With a stream, `rows` is only a sample, so solving for q(u) on it would discard what training has learnt.
            model = trained.model if context.stream else _solved(trained.model, plan, rows, seed)
            refits = [
                _refit(plan, design.rows_among(fold.train), context, 1 / (len(folds) - done + 0.5))
                for done, fold in enumerate(folds)
            ]
            held_out = refitted_predictions(refits, folds, design, seed) if folds else leave_one_out(model, rows, seed)
            trained = _calibrated(replace(trained, model=model), held_out, design, has_shape=calibration == "shape")
        except KeyboardInterrupt:
            trained = trained.interrupted()
    if settings.keep_rows:
        return trained
    with one_blas_thread():
        moved = map_parts(
            CliffUnit, lambda unit: CliffUnit.of(without_rows(unit.cliff, design.pseudo_inputs)), trained.model
        )
    return replace(trained, model=moved)


def _solved(model: DeepGP, plan: SparsePlan, rows: Batch, seed: int) -> DeepGP:
    """Set the last layer's q(u) to its optimum, if that has a closed form."""
    has_closed_form = plan.layers.last_covariance == "full" and not plan.layers.latent_dim
    return with_best_posterior(model, rows, seed) if has_closed_form else model


def _refit(plan: SparsePlan, rows: Batch, context: Context, share_of_time: float) -> DeepGP:
    """Train a new model on some of the rows, with no stream and no checkpoint."""
    plain = Context(context.seed, context.verbose, deadline=context.deadline.share(share_of_time))
    if (trained := plan.training.run(plan.layers.start(rows, plain), rows, plain)).is_interrupted:
        raise KeyboardInterrupt
    return _solved(trained.model, plan, rows, context.seed)


def _calibrated(
    trained: Trained[DeepGP], held_out: HeldOutPredictions, design: Design, has_shape: bool
) -> Trained[DeepGP]:
    """Calibrate the likelihood on held-out errors: fit their distribution if `has_shape`, or else scale the noise."""
    gaussian, held_out = trained.model.likelihood, held_out.of_measurements(design.measurements, design.merged.places)
    assert isinstance(gaussian, Gaussian)
    likelihood: ShapedGaussian | Gaussian
    with one_blas_thread():
        if has_shape:
            noise = gaussian.variance.value + design.unseen_variance
            shaped, summary = shaped_errors(held_out, design, noise, noise)
            shapes = tuple(shape.widened(held_out.optimism) for shape in shaped.shapes)
            likelihood = ShapedGaussian(shaped.gaussian, shapes, correlation=shaped.correlation)
        else:
            likelihood, predicted = scaled_noise(gaussian, held_out, design.unseen_variance)
            variance = total_variance(predicted.means, predicted.variances)
            summary = HeldOut(row_hashes(held_out.data.x), predicted.mean(), variance)
    # The model has partly fitted the held-out rows, so their errors are too small by the factor `optimism`. Enlarge
    # them, so that a report on the training rows shows errors as large as those of new rows.
    summary = replace(summary, centre=summary.centre - (np.sqrt(held_out.optimism) - 1) * held_out.errors)
    return replace(trained.judged_by(held_out), model=changed(trained.model, likelihood=likelihood), held_out=summary)
