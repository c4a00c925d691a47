"""One fit, from top to bottom."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.economy import economised
from stratagp.fitted.familiar import Familiar
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitting.design.design import Design
from stratagp.fitting.diagnostics import warn_of_doubts
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.fitting.plan import AnyModel, Context, Plan, Progress, Recipe, in_turn
from stratagp.fitting.resuming import with_stored_run
from stratagp.fitting.rows import training_rows, with_stream
from stratagp.fitting.updates.coreset import choose_coreset
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.training import Interrupted


def fit_model(data: Dataset, recipe: Recipe[AnyModel], context: Context, owner: str = "the model") -> FittedModel:
    """After Ctrl-C, the result is the last good model, and its history says so. Messages call it `owner`."""
    data.check_for_fitting()
    recipe = recipe.for_data(data, context)
    recipe.check_size(data)
    context = with_stored_run(context, data)
    # Rules are learnt from all rows, so that messages count rows as the user does.
    inputs = InputEncoder.fit(
        data.inputs, owner=owner, image_shape=recipe.image_shape, first_encoding=context.first_encoding
    )
    x = inputs.transform(data.inputs)
    targets = recipe.target_encoder(x, data)
    given = training_rows(x, targets, data)
    # A run from a checkpoint of format 1 must go on with the rows that it started with.
    design = Design.independent(given)
    if not (context.first_encoding or recipe.takes_rows_as_given):
        design = Design.of(given, data, inputs, targets, recipe.is_gaussian, context.seed)
    rows, context = design.rows, with_stream(replace(context, design=design), inputs, targets, data)
    plan = recipe.plan(rows, inputs, targets, context)

    def keep(model: AnyModel) -> Coreset | None:
        return choose_coreset(model, design.measurements, targets.conform(data), inputs, plan.kept_rows, context.seed)

    progress, coreset = carry_out(plan, plan.initialise(rows, context), rows, context, keep)
    is_sample = data.stream is not None and data.stream.n_rows > len(data)
    marks = RowMarks.unknown() if is_sample else RowMarks.of(given.x)
    fitted = FittedModel(inputs, targets, progress.model, progress.history, coreset, marks, data.reading_rules)
    fitted = with_design(fitted, design, progress, recipe, context.seed)
    if progress.history.outcome != "interrupted":
        if data.stream:
            # The first process to end would take the coordinator with it.
            current_process_group().gather(b"")
        warn_of_doubts(fitted, design, plan, recipe)
    return fitted


def with_design(
    fitted: FittedModel, design: Design, progress: Progress[AnyModel], recipe: Recipe[AnyModel], seed: int
) -> FittedModel:
    """The model, with what predictions and reports need to know about its rows."""
    most_rows = 0 if recipe.image_shape else recipe.most_kept_rows
    unseen = design.merged.scatter + design.group_variance
    fitted = replace(
        fitted,
        familiar=Familiar.of(design.rows.x, most_rows, seed),
        held_out=None if most_rows == 0 else progress.held_out,
        group_variance=design.group_variance if design.pilots else None,
        added_variance=None if isinstance(fitted.model.likelihood, Calibrated) or not unseen.any() else unseen,
    )
    return economised(fitted, design.rows.x) if len(design.rows.x) > SMALL_TABLE_ROWS else fitted


def carry_out(
    plan: Plan[AnyModel],
    start: Progress[AnyModel],
    rows: Batch,
    context: Context,
    keep: Callable[[AnyModel], Coreset | None],
) -> tuple[Progress[AnyModel], Coreset | None]:
    """Run the stages, and then `keep` rows for updates."""
    progress = start
    try:
        for stage, stage_context in in_turn(plan.stages, context):
            progress = stage(progress, rows, stage_context)
        return progress, keep(progress.model)
    except KeyboardInterrupt as stop:
        # Part of the training makes a model. Part of a later stage does not, so the last whole one stands.
        if progress is start:
            if not isinstance(stop, Interrupted):
                raise
            progress = Progress(cast(AnyModel, stop.model), stop.history)
        if plan.salvage:
            progress = plan.salvage(progress, rows, context)
        return replace(progress, history=replace(progress.history, outcome="interrupted")), None
