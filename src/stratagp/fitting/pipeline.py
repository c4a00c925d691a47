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
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitting.diagnostics import warn_of_doubts
from stratagp.fitting.plan import AnyModel, Context, Plan, Progress, Recipe
from stratagp.fitting.resuming import with_stored_run
from stratagp.fitting.rows import training_rows, with_stream
from stratagp.fitting.updates.coreset import choose_coreset
from stratagp.training import Interrupted


def fit_model(data: Dataset, recipe: Recipe[AnyModel], context: Context, owner: str = "the model") -> FittedModel:
    """After Ctrl-C, the result is the last good model, and its history says so. Messages call it `owner`."""
    data.check_for_fitting()
    recipe.check_size(data)
    context = with_stored_run(context, data)
    # Rules are learnt from all rows, so that messages count rows as the user does.
    inputs = InputEncoder.fit(
        data.inputs, owner=owner, image_shape=recipe.image_shape, first_encoding=context.first_encoding
    )
    x = inputs.transform(data.inputs)
    targets = recipe.target_encoder(x, data)
    rows = training_rows(x, targets, data)
    context = with_stream(context, inputs, targets, data)
    plan = recipe.plan(rows, inputs, targets, context)

    def keep(model: AnyModel) -> Coreset | None:
        return choose_coreset(model, rows, targets.conform(data), inputs, plan.kept_rows, context.seed)

    progress, coreset = carry_out(plan, plan.initialise(rows, context), rows, context, keep)
    is_sample = data.stream is not None and data.stream.n_rows > len(data)
    marks = RowMarks.unknown() if is_sample else RowMarks.of(rows.x)
    fitted = FittedModel(inputs, targets, progress.model, progress.history, coreset, marks, data.reading_rules)
    if progress.history.outcome != "interrupted":
        if data.stream:
            # The first process to end would take the coordinator with it.
            current_process_group().gather(b"")
        warn_of_doubts(fitted, rows, plan.kl_weight, recipe.expects_convergence)
    return fitted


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
        for stage in plan.stages:
            progress = stage(progress, rows, context)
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
