"""The steps of a fit, in order. An update runs the same steps, on the kept rows followed by the new ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stratagp.common.shapes import PerOutput
from stratagp.core.cluster import current_process_group
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Labels, Numbers
from stratagp.fitted import FittedModel
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitted.notes import Notes
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitted.training_rows import Fit, TrainingRows
from stratagp.fitting.contracts import Context, Recipe, Table, Trained
from stratagp.fitting.detection import detected, input_encoder, with_mean_weight_of_one
from stratagp.fitting.diagnostics import warn_of_angles, warn_of_weak_fit
from stratagp.fitting.failures import with_failures
from stratagp.fitting.resuming import with_stored_run
from stratagp.fitting.scoring import with_held_out_results
from stratagp.fitting.streams import with_stream
from stratagp.fitting.totals import warn_of_drift, with_calibrated_totals
from stratagp.likelihoods.multimodal import MultimodalErrors
from stratagp.likelihoods.shaped import ShapedErrors

_AVERAGED_ROWS = 1024


def fit_model(
    data: Dataset,
    recipe_for: Callable[[Dataset, Context], Recipe],
    context: Context,
    owner: str = "the model",
    inputs: InputEncoder | None = None,
) -> Fit:
    """Fit a model to a dataset. After Ctrl-C, the result is the last good model, and its history says so.

    Args:
        data: the rows, in the user's units.
        recipe_for: chooses the model from an estimator's arguments, or refuses the data before any work is done.
        context: the seed, and any checkpoint or time limit.
        owner: what messages call the model.
        inputs: the columns' encoder, if an update has learnt it already.
    """
    data.check_for_fitting()
    recipe, table = recipe_for(data, context), None
    if context.checkpoint and recipe.trains_in_jax:
        context, table = with_stored_run(context, data, recipe, owner)
    if table is None:
        data = with_mean_weight_of_one(data)
        table = detected(data, inputs or input_encoder(data, recipe, owner), recipe, context.seed)
    if type(table.targets) is Numbers:
        warn_of_angles(table.design.given.x, table.data)
    if data.stream:
        n_kept = int(table.data.used[: data.n_earlier].sum())
        context = with_stream(context, table, kept=table.design.measurements.take(slice(n_kept)))

    trained = recipe.fit(table, context)

    fit = finished(trained, table, recipe, context.seed)
    if data.stream and not trained.is_interrupted:
        # All processes wait here, since the cluster's coordinator stops when the first process exits.
        current_process_group().gather(b"")
    return fit


def finished(trained: Trained[Any], table: Table, recipe: Recipe, seed: int) -> Fit:
    """Assemble the fitted model and the records of its rows, and warn if the fit is weak."""
    fitted, given = _assembled(trained, table, recipe, seed), table.design.given
    if not trained.is_interrupted:
        warn_of_weak_fit(fitted, table.design, trained, recipe)
        if trained.predictions and trained.held_out and type(table.targets) is Numbers:
            warn_of_drift(fitted, trained.held_out, trained.predictions.data)
            fitted = with_calibrated_totals(fitted, given)
        fitted = _with_usual_predictions(fitted, table, seed)
    fitted = with_held_out_results(fitted, trained, table, seed)
    if table.data.has_failed.any():
        fitted = with_failures(fitted, table.data, seed)
    # The hashes of only a sample would make the other training rows look new to a report.
    marks = RowMarks.unknown() if table.data.n_unsampled_rows else RowMarks.of(given.x)
    return Fit(fitted, TrainingRows(None, marks, trained.held_out), given)


def _assembled(trained: Trained[Any], table: Table, recipe: Recipe, seed: int) -> FittedModel:
    """Return the model, with what predictions and reports need to know about its rows."""
    data, design, known_rows = table.data, table.design, None
    if not recipe.image_shape:
        categories = None if recipe.holds_rows else table.inputs.categories
        known_rows = KnownRows.of(design.x, categories, seed, design.time_features).with_marks(design.x, table.inputs)
    between_groups = design.group_variance if trained.group_variance is None else trained.group_variance
    return FittedModel(
        table.inputs,
        table.targets,
        trained.model,
        trained.history,
        data.reading_rules,
        known_rows,
        group_variance=between_groups if between_groups.any() else None,
        added_variance=_variance_to_add(trained, table, between_groups),
        notes=Notes(design.found, reasons=(recipe.reason,) if recipe.reason else ()),
        weighting=data.weighting,
        n_rows=len(design.measurements.x) + data.n_unsampled_rows,
        held_out_unit=design.held_out_unit if trained.held_out or trained.predictions else None,
        holds_rows=recipe.holds_rows,
    )


def _variance_to_add(trained: Trained[Any], table: Table, between_groups: PerOutput) -> PerOutput | None:
    """Return the variance among repeats and between groups, or None if the model's noise already includes it."""
    # The default model learns both, but loses them if the user's knowledge has replaced its likelihood.
    has_learnt_both = trained.group_variance is not None and not table.design.reduction
    if has_learnt_both or isinstance(trained.model.likelihood, ShapedErrors | MultimodalErrors):
        return None
    variance = table.design.merged.scatter + between_groups
    return variance if variance.any() else None


def _with_usual_predictions(fitted: FittedModel, table: Table, seed: int) -> FittedModel:
    """Record the mean prediction, which `explain` starts from, and let a row with no input get the classes' shares."""
    design, known_rows = table.design, fitted.known_rows
    if known_rows is None:
        return fitted
    # A copy predicts, so that the fitted model does not keep the large arrays that predicting prepares.
    copy = replace(fitted)
    if not fitted.holds_rows:
        means = copy.means(design.x[design.rows.sampled(_AVERAGED_ROWS, seed)])
        fitted = replace(fitted, average=fitted.latent_scale.mean_of(means))
    if isinstance(table.targets, Labels) and fitted.model.only_numpy:
        totals = np.bincount(design.given.y[:, 0].astype(int), design.given.weight, len(table.targets.classes))
        fitted = replace(fitted, known_rows=known_rows.with_typical_first(copy.probabilities, totals / totals.sum()))
    return fitted
