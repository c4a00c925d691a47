"""Resumes the fit of a model in JAX from its checkpoint, even if an earlier release wrote that."""

from dataclasses import replace

from stratagp.common.process_group import ALONE
from stratagp.core.cluster import current_process_group
from stratagp.core.parameters import Fixed, map_parts
from stratagp.core.parameters import replace as changed
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.learning import ROW_FORMAT
from stratagp.encoding.targets import Numbers
from stratagp.fitting.contracts import Context, Recipe, Table
from stratagp.fitting.detection import detected, number_encoder, training_rows, with_mean_weight_of_one
from stratagp.fitting.discover.censoring import Imputer
from stratagp.fitting.discover.design import Design
from stratagp.training.checkpoints import stored_run

_ROW_FORMAT_KEY = "the format of its rows"


def with_stored_run(context: Context, data: Dataset, recipe: Recipe, owner: str) -> tuple[Context, Table | None]:
    """Return the context with the checkpoint's starting model and settings, if it holds a run.

    If an earlier release began that run, also return the table on which it must go on.
    """
    checkpoint = context.checkpoint
    assert checkpoint is not None
    if (stored := stored_run(checkpoint, current_process_group() if data.stream else ALONE)) is None:
        return context, None
    # Imported here, since only a model that trains in JAX has such a checkpoint.
    from stratagp.layers.gp import USUAL_JITTER, GPLayer

    model, settings = stored
    # The saved training state has its own jitter. The starting model gets the usual one, as in an uninterrupted run.
    model = map_parts(GPLayer, lambda layer: changed(layer, jitter=Fixed(USUAL_JITTER)), model)
    row_format, table = settings.get(_ROW_FORMAT_KEY, ROW_FORMAT), None
    if row_format < ROW_FORMAT:
        table = _table_as_released(data, recipe, owner, row_format, context.seed)
        arguments = {**checkpoint.arguments, _ROW_FORMAT_KEY: row_format}
        checkpoint = replace(checkpoint, arguments=arguments, has_pilots=_has_pilots(table))
    return replace(context, checkpoint=checkpoint, resumed=model, resumed_settings=settings), table


def _table_as_released(data: Dataset, recipe: Recipe, owner: str, row_format: int, seed: int) -> Table:
    """Prepare the rows by the rules of an earlier format, since a checkpoint refuses rows that differ.

    Format 3 learnt the columns from all rows, did not revise them by the targets, and left outliers in a stream.
    Format 2 also used weights as given, kept all outliers, and scaled a target as if its limits were values.
    Format 1 also merged no repeats, filled in no censored cells, and knew no groups.
    """
    shape, declared = recipe.image_shape, recipe.declared_columns
    inputs = InputEncoder.fit(data.inputs, owner=owner, image_shape=shape, row_format=row_format, declared=declared)
    recipe = replace(recipe, revises_columns=False, sets_outliers_aside=recipe.sets_outliers_aside and not data.stream)
    if row_format == 3:
        return detected(with_mean_weight_of_one(data), inputs, recipe, seed)
    x = data.encoded(inputs)
    targets = recipe.targets or number_encoder(x, data, recipe)
    if row_format == 2:
        return detected(data, inputs, replace(recipe, targets=targets, sets_outliers_aside=False), seed)
    return Table(data, inputs, targets, Design.independent(training_rows(x, targets, data)))


def _has_pilots(table: Table) -> bool:
    """Return whether a pilot GP has changed the targets, by a logarithm, group offsets or draws for censored cells."""
    is_logged = isinstance(table.targets, Numbers) and bool(table.targets.logged)
    return is_logged or table.design.group_offsets is not None or isinstance(table.design.impute, Imputer)
