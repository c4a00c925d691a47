"""Turns a dataset into the `Table` that a model is trained on: it encodes the rows, and runs the detectors on them."""

from dataclasses import replace
from functools import partial

from stratagp.common.shapes import Rows
from stratagp.core.batch import Batch
from stratagp.encoding import InputEncoder
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Numbers, TargetEncoder
from stratagp.fitting.contracts import Recipe, Table
from stratagp.fitting.default.plan import plan_for
from stratagp.fitting.discover.design import Design
from stratagp.fitting.discover.outliers import stream_screen, without_outliers
from stratagp.fitting.discover.revised_columns import revised_columns
from stratagp.fitting.discover.target_scale import numbers_with_logarithms, uncensored
from stratagp.fitting.emulator.scales import simulator_targets
from stratagp.fitting.knowledge.reduction import reduced_design


def detected(data: Dataset, inputs: InputEncoder, recipe: Recipe, seed: int) -> Table:
    """Encode the rows, and find their outliers, the targets' scales, censored cells, repeats and groups."""
    x, of_columns, of_outliers = data.encoded(inputs), list[str](), list[str]()
    targets: TargetEncoder
    if recipe.simulator:
        targets = simulator_targets(x, data, recipe.simulator, recipe.bounds)
        return Table(data, inputs, targets, Design.independent(training_rows(x, targets, data)))

    if recipe.revises_columns:
        monotone = recipe.knowledge[0].directions(inputs) if recipe.knowledge else ()
        revised, of_columns = revised_columns(inputs, x, data, monotone)
        if revised != inputs:
            inputs, x = revised, data.encoded(revised)
    if recipe.sets_outliers_aside:
        data, targets, of_outliers = without_outliers(x, data, partial(_uncensored_number_encoder, x, recipe=recipe))
    else:
        targets = recipe.targets or _uncensored_number_encoder(x, data, recipe)

    rows = training_rows(x, targets, data)
    design = _design(rows, data, inputs, targets, recipe, seed).with_time_columns(inputs)
    design = replace(design, found=(*of_columns, *of_outliers, *design.found))
    if recipe.sets_outliers_aside and data.stream:
        design = replace(design, screen=stream_screen(rows, had_outliers=bool(of_outliers)))
    table = Table(data, inputs, targets, design)
    return _with_rating_step(table) if recipe.may_round else table


def with_mean_weight_of_one(data: Dataset) -> Dataset:
    """Rescale the weights to a mean of 1, so that a fit does not depend on their units."""
    return data.with_weights_over(float(data.weight[data.used].mean()))


def input_encoder(data: Dataset, recipe: Recipe, owner: str) -> InputEncoder:
    """Learn how to encode each column. Rows with no weight or no target play no part."""
    learn = partial(InputEncoder.fit, owner=owner, image_shape=recipe.image_shape, declared=recipe.declared_columns)
    return data.on_counted_inputs(learn, recipe.image_shape)


def number_encoder(x: Rows, data: Dataset, recipe: Recipe) -> Numbers:
    """Choose each numeric target's bounds and scale."""
    bounds = Bounds.fit(data, recipe.bounds) if recipe.infers_bounds or recipe.bounds is not None else None
    numbers = numbers_with_logarithms(x, data, bounds) if recipe.may_log else Numbers.fit(data)
    return numbers.within_shown(bounds, data)


def _uncensored_number_encoder(x: Rows, data: Dataset, recipe: Recipe) -> Numbers:
    """Return `number_encoder`'s result, with its spread corrected for targets that are known only as limits."""
    numbers = number_encoder(x, data, recipe)
    scale = uncensored(numbers.scale, data.targets[data.used], numbers.censoring(data)[data.used])
    return replace(numbers, scale=scale)


def training_rows(x: Rows, targets: TargetEncoder, data: Dataset) -> Batch:
    """Encode the targets, and return the rows that have a target and a weight."""
    y, known_variance = targets.encode(data)
    rows = Batch.of(x, y, data.weight, known_variance)
    return rows if data.used.all() else rows.take(data.used)


def _design(
    rows: Batch, data: Dataset, inputs: InputEncoder, targets: TargetEncoder, recipe: Recipe, seed: int
) -> Design:
    """Return the rows' design, or that of the ordinary regression which remains after using the user's knowledge."""
    if recipe.knowledge:
        knowledge, settings = recipe.knowledge
        plan = plan_for(replace(settings, keep_rows=True), *rows.x.shape)
        return reduced_design(rows, data, inputs, targets, knowledge.directions(inputs), plan, seed)
    design = Design.of(rows, data, inputs, targets, recipe.is_gaussian, seed)
    return design.with_group_offsets() if recipe.is_gaussian and recipe.trains_in_jax else design


def _with_rating_step(table: Table) -> Table:
    """If the target is a rating, record the step between its values, to which predictions will be rounded."""
    data, targets = table.data, table.targets
    if not isinstance(targets, Numbers) or data.censoring.any():
        return table
    scale = targets.scale.with_step_of(data.targets[data.used, 0])
    if scale.step is None:
        return table
    design = replace(table.design, step=(scale.step / scale.scale).item())
    return replace(table, targets=replace(targets, scale=scale), design=design)
