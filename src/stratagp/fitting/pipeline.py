"""The steps of a fit, in order. An update runs the same steps, on the kept rows followed by the new ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stratagp.common.shapes import Rows
from stratagp.core.cluster import current_process_group
from stratagp.encoding import InputEncoder
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Labels, Numbers, TargetEncoder
from stratagp.fitted import FittedModel
from stratagp.fitted.known_rows import KnownRows
from stratagp.fitted.notes import Notes
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitted.training_rows import Fit, TrainingRows
from stratagp.fitting.contracts import Context, Recipe, Table, Trained
from stratagp.fitting.default.plan import plan_for
from stratagp.fitting.diagnostics import warn_of_angles, warn_of_weak_fit
from stratagp.fitting.discover.design import Design
from stratagp.fitting.discover.outliers import stream_screen, without_outliers
from stratagp.fitting.discover.revised_columns import revised_columns
from stratagp.fitting.discover.target_scale import numbers_with_logarithms, uncensored
from stratagp.fitting.emulator.scales import simulator_targets
from stratagp.fitting.failures import with_failures
from stratagp.fitting.knowledge.reduction import reduced_design
from stratagp.fitting.resuming import with_stored_run
from stratagp.fitting.rows import training_rows, with_table
from stratagp.fitting.scoring import with_held_out_results
from stratagp.fitting.totals import with_calibrated_totals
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
    recipe = recipe_for(data, context)
    if context.checkpoint and recipe.trains_in_jax:
        context = with_stored_run(context, data)
    if context.row_format >= 3:
        data = data.with_weights_over(float(data.weight[data.used].mean()))

    table = detected(data, inputs or _input_encoder(data, recipe, owner, context.row_format), recipe, context)
    if type(table.targets) is Numbers:
        warn_of_angles(table.design.given.x, table.data)

    # In an update from a stream, the kept rows are shuffled in among the streamed ones.
    earlier = table.design.given.take(slice(int(table.data.used[: data.n_earlier].sum())))
    context = with_table(context, table, *[earlier] * bool(data.n_earlier))
    trained = recipe.fit(table, context)
    fit = finished(trained, table, recipe, context.seed)
    if data.stream and not trained.is_interrupted:
        # All processes wait here, since the cluster's coordinator stops when the first process exits.
        current_process_group().gather(b"")
    return fit


def _input_encoder(data: Dataset, recipe: Recipe, owner: str, row_format: int) -> InputEncoder:
    shape, declared = recipe.image_shape, recipe.declared_columns
    learn = partial(InputEncoder.fit, owner=owner, image_shape=shape, row_format=row_format, declared=declared)
    return learn(data.inputs) if row_format < 4 else data.on_counted_inputs(learn, shape)


def number_encoder(x: Rows, data: Dataset, recipe: Recipe) -> Numbers:
    """Choose each numeric target's bounds and scale."""
    bounds = Bounds.fit(data, recipe.bounds) if recipe.infers_bounds or recipe.bounds is not None else None
    return (numbers_with_logarithms(x, data, bounds) if recipe.may_log else Numbers.fit(data)).within_shown(
        bounds, data
    )


def detected(data: Dataset, inputs: InputEncoder, recipe: Recipe, context: Context) -> Table:
    """Encode the rows, and find their outliers, the targets' scales, censored cells, repeats and groups."""
    x, seed, found = data.encoded(inputs), context.seed, list[str]()
    if context.row_format >= 4 and not (recipe.simulator or recipe.image_shape):
        revised, found = revised_columns(
            inputs, x, data, recipe.knowledge[0].directions(inputs) if recipe.knowledge else ()
        )
        inputs, x = revised, x if revised == inputs else data.encoded(revised)

    def numbers_for(data: Dataset) -> Numbers:
        numbers = number_encoder(x, data, recipe)
        seen = data.targets[data.used], numbers.censoring(data)[data.used]
        return replace(numbers, scale=uncensored(numbers.scale, *seen)) if context.row_format >= 3 else numbers

    targets: TargetEncoder
    # A streamed run from an earlier release's checkpoint keeps all its rows, as it did before.
    seeks_outliers, outliers = (
        recipe.sets_outliers_aside and context.row_format >= (4 if data.stream else 3),
        list[str](),
    )
    if recipe.simulator:
        targets = simulator_targets(x, data, recipe.simulator, recipe.bounds)
    elif seeks_outliers:
        data, targets, outliers = without_outliers(x, data, numbers_for)
    else:
        targets = recipe.targets or numbers_for(data)

    rows = training_rows(x, targets, data)
    if recipe.simulator or context.row_format == 1:
        return Table(data, inputs, targets, Design.independent(rows))
    if recipe.knowledge:
        knowledge, settings = recipe.knowledge
        plan = plan_for(replace(settings, keep_rows=True), *rows.x.shape)
        design = reduced_design(rows, data, inputs, targets, knowledge.directions(inputs), plan, seed)
    else:
        design = Design.of(rows, data, inputs, targets, recipe.is_gaussian, seed)
        design = design.with_pilots() if recipe.is_gaussian and recipe.trains_in_jax else design
        if recipe.may_round and isinstance(targets, Numbers) and not data.censoring.any():
            targets = replace(targets, scale=(scale := targets.scale.with_step_of(data.targets[data.used, 0])))
            design = design if scale.step is None else replace(design, step=(scale.step / scale.scale).item())
    screen = stream_screen(rows, bool(outliers)) if data.stream and seeks_outliers else None
    design = replace(design.with_time_columns(inputs), found=(*found, *outliers, *design.found), screen=screen)
    return Table(data, inputs, targets, design)


def finished(trained: Trained[Any], table: Table, recipe: Recipe, seed: int) -> Fit:
    """Assemble the fitted model and the records of its rows, and warn if the fit is weak."""
    design, fitted = table.design, _assembled(trained, table, recipe, seed)
    if not trained.is_interrupted:
        warn_of_weak_fit(fitted, design, trained, recipe)
        if trained.predictions and trained.held_out and type(table.targets) is Numbers:
            fitted = with_calibrated_totals(fitted, trained.held_out, trained.predictions.data)
        if fitted.known_rows and not fitted.holds_rows:
            means = replace(fitted).means(design.x[design.rows.sampled(_AVERAGED_ROWS, seed)])
            fitted = replace(fitted, average=fitted.latent_scale.mean_of(means))
        if fitted.known_rows and isinstance(table.targets, Labels) and fitted.model.only_numpy:
            totals = np.bincount(design.given.y[:, 0].astype(int), design.given.weight, len(table.targets.classes))
            typical = fitted.known_rows.with_typical_first(replace(fitted).probabilities, totals / totals.sum())
            fitted = replace(fitted, known_rows=typical)
    fitted = with_held_out_results(fitted, trained, table, seed)
    is_sample = table.data.stream is not None and table.data.stream.n_rows > len(table.data) - table.data.n_earlier
    marks = RowMarks.unknown() if is_sample else RowMarks.of(design.given.x)
    if table.data.has_failed.any():
        fitted = with_failures(fitted, table.data, seed)
    return Fit(fitted, TrainingRows(None, marks, trained.held_out), design.given)


def _assembled(trained: Trained[Any], table: Table, recipe: Recipe, seed: int) -> FittedModel:
    """Return the model, with what predictions and reports need to know about its rows."""
    data, design, model = table.data, table.design, trained.model
    if not model.only_numpy:
        from stratagp.objectives.streaming import without_summary

        model = without_summary(model)
    n_rows = len(design.measurements.x)
    if data.stream:
        n_rows += max(data.stream.n_rows - len(data) + data.n_earlier, 0)
    between_groups = design.group_variance if trained.group_variance is None else trained.group_variance
    # The default model's noise already includes repeats and groups, unless another likelihood has replaced it.
    knows_scatter = trained.group_variance is not None and not design.reduction
    unseen, known_rows = (not knows_scatter) * (design.merged.scatter + between_groups), None
    if not recipe.image_shape:
        categories = None if recipe.holds_rows else table.inputs.categories
        known_rows = KnownRows.of(design.x, categories, seed, design.time_features).with_marks(design.x, table.inputs)
    return FittedModel(
        table.inputs,
        table.targets,
        model,
        trained.history,
        data.reading_rules,
        known_rows,
        group_variance=between_groups if between_groups.any() else None,
        added_variance=None
        if isinstance(model.likelihood, ShapedErrors | MultimodalErrors) or not unseen.any()
        else unseen,
        notes=Notes(design.found, reasons=(recipe.reason,) * bool(recipe.reason)),
        weighting=data.weighting,
        n_rows=n_rows,
        held_out_unit=design.held_out_unit if trained.held_out or trained.predictions else None,
        holds_rows=recipe.holds_rows,
    )
