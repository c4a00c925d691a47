"""Uses the user's knowledge to reduce a table to an ordinary regression on the remaining inputs."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np

from stratagp.common.errors import FitWarning, InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.row_numbers import named_row
from stratagp.common.shapes import Cells, Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace as changed
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.declared_columns import NO_SIZE, SizeColumn
from stratagp.encoding.targets import Amounts, Angles, Counts, Labels, Lifetimes, Numbers, TargetEncoder
from stratagp.fitting.default.plan import LARGE_TABLE_ROWS, Plan
from stratagp.fitting.discover.design import Design, Reduction, group_numbers
from stratagp.fitting.knowledge import links
from stratagp.fitting.knowledge.cures import CurePilot
from stratagp.fitting.knowledge.directions import Student, Teacher
from stratagp.gp.hidden import N_INDUCING
from stratagp.gp.pseudo_inputs import PseudoInputs
from stratagp.likelihoods.linked import Direction, Lifetime, Linked
from stratagp.models.offsets import Offsets

_TAIL_STD = 0.6


def _checked_sizes(column: SizeColumn, rows: Batch, data: Dataset) -> Cells:
    """Return the logarithm of each row's exposure or trials.

    Raise `InputError` for more successes than trials, or for a positive total with no exposure.
    """
    y, sizes = rows.y[:, 0], column.values_of(rows.x[:, column.features])
    for row in np.flatnonzero(y > sizes if column.kind == "number of trials" else (y > 0) & (sizes < 2 * NO_SIZE)):
        raise InputError(
            f"{named_row(np.flatnonzero(data.used)[row])} has {y[row]:g} in "
            f"{quoted(data.target_names[0])}, but its {column.kind} in {quoted(column.name)} is {sizes[row]:.0f}."
        )
    if sizes.max() < 2 * NO_SIZE:
        raise InputError(f"The {column.kind} in {quoted(column.name)} is zero in every row.")
    return rows.x[:, column.features]


def _first_likelihood(
    targets: TargetEncoder, size: SizeColumn | None, y: Cells, log_sizes: Cells, sides: Cells
) -> Linked:
    if isinstance(targets, Labels):
        return links.logistic_likelihood(y[:, 0], len(y))
    if isinstance(targets, Lifetimes):
        return links.lifetime_likelihood(y[:, 0], sides[:, 0])
    if size and size.kind == "number of trials":
        return links.trials_likelihood(y[:, 0], np.exp(log_sizes[:, 0]))
    return links.exposure_likelihood(y[:, 0], np.exp(log_sizes[:, 0]), not isinstance(targets, Amounts))


def _of_sites(rows: Batch, data: Dataset, inputs: InputEncoder, targets: TargetEncoder, seed: int) -> Design:
    """Replace counts, amounts, lifetimes or two classes by Gaussian observations of their latent function."""
    size = next((column for column in inputs.columns if isinstance(column, SizeColumn)), None)
    features, censoring = size.features if size else (), targets.censoring(data)[data.used]
    visible, log_sizes = 1.0 - np.isin(np.arange(inputs.width), features), 0 * rows.y
    log_sizes = _checked_sizes(size, rows, data) if size else log_sizes
    first, seen = _first_likelihood(targets, size, rows.y, log_sizes, censoring), rows._replace(x=rows.x * visible)
    pilot, suited = links.SitePilot.fit(first, inputs.categories, seen, log_sizes, censoring, group_numbers(data), seed)

    def of_stream(more: Batch, sides: Cells) -> Batch:
        return pilot.observations(more._replace(x=more.x * visible), more.x[:, features] if size else 0 * more.y, sides)

    offsets = Offsets(visible, (), np.zeros(0), features, takes_size=isinstance(targets, Counts))
    if isinstance(suited, Lifetime) and (
        cure := CurePilot.fit(pilot, suited, inputs.categories, rows, censoring, group_numbers(data), seed)
    ):
        reduction = Reduction(rows, rows.x, censoring, offsets, cure.likelihood)
        design, share = Design.of_sites(cure.sites, data, inputs), 100 * cure.share_that_never_fails
        found = (
            f"About {share:.0f}% of the units never fail, and that share may follow the inputs. In a mean, a quantile "
            f"or a sample, a lifetime of {cure.likelihood.horizon:,g} or more stands for never."
        )
        return replace(design, reduction=reduction, impute=cure.observations, found=(found,))
    design = Design.of_sites(pilot.observations(seen, log_sizes, censoring, are_own=True), data, inputs)
    reduction = Reduction(rows, rows.x, censoring, offsets, changed(suited, centre=first.centre, unit=first.unit))
    return replace(design, reduction=reduction, impute=of_stream)


def _of_angles(rows: Batch, data: Dataset, inputs: InputEncoder, targets: Angles, seed: int) -> Design:
    """Replace an angle by two targets, its cosine and its sine."""

    def on_the_circle(given: Batch, _: Cells | None = None) -> Batch:
        return Batch.of(given.x, np.c_[np.cos(given.y), np.sin(given.y)], given.weight)

    design = Design.of(on_the_circle(rows), data, inputs, targets, True, seed)
    likelihood = Direction(0.0, 1.0, np.log([1, 0.01, 0.5, 1]))
    offsets = Offsets(np.ones(inputs.width), (), np.zeros(0), ())
    reduction = Reduction(rows, design.merged.rows.x, 0 * rows.y, offsets, likelihood)
    return replace(design, reduction=reduction, impute=on_the_circle)


def _less_directions(
    design: Design, directions: dict[str, np.ndarray], targets: TargetEncoder, plan: Plan, seed: int
) -> Design:
    """Fit the monotone inputs' effect, take it off the targets, and hide those inputs from the rest of the fit."""
    merged, measured, earlier = design.merged.rows, design.measurements, design.reduction
    visible = (earlier.offsets.visible if earlier else 1.0) * ~np.any(list(directions.values()), axis=0)
    inducing = PseudoInputs.of(merged.x * visible, design.categories).draw(min(N_INDUCING, len(merged.x)), seed=seed)
    teachers = [Teacher(design, output, plan, seed) for output in range(merged.y.shape[1])]
    students = [Student(teacher, directions, inducing) for teacher in teachers]
    if earlier is None:
        assert isinstance(targets, Numbers)
        bare = Offsets(visible, (), np.zeros(0), (), tail_std=_TAIL_STD)
        earlier = Reduction(measured, merged.x, 0 * measured.y, bare, None)
    parts, variance = tuple(each.whole for each in students), np.array([each.variance for each in teachers])
    offsets = changed(earlier.offsets, visible=visible, monotone=parts, variance=variance)

    def values(x: Rows, own: Offsets = offsets) -> Cells:
        return by_blocks(lambda block: changed(own, tail_std=0.0)(block, np.zeros(1))[..., 0], x)

    def less(rows: Batch) -> Batch:
        return rows._replace(x=rows.x * visible, y=(rows.y - values(rows.x)) * rows.observed)

    @cache
    def shift(is_seen: bytes) -> Cells:
        own = changed(offsets, monotone=tuple(each.among(np.frombuffer(is_seen, bool)) for each in students))
        return values(merged.x, own) - values(merged.x)

    cross_fits = len(merged.x) < 2 * LARGE_TABLE_ROWS or design.held_out_unit != "rows"
    found = []
    if contradicted := [quoted(name) for name in directions if any(name in each.contradicted for each in students)]:
        found.append(
            f"The data contradicts the direction given for {listed(contradicted)}. The model keeps to it, and is less "
            "accurate for that."
        )
        warnings.warn(found[0], FitWarning, stacklevel=7)
    return replace(
        design,
        measurements=less(measured),
        merged=design.merged._replace(rows=less(merged)),
        reduction=earlier._replace(offsets=offsets),
        shift=(lambda is_seen: shift(is_seen.tobytes())) if cross_fits else None,
        impute=lambda rows, censoring: less(design.impute(rows, censoring)),
        found=(*design.found, *found),
    )


def reduced_design(
    rows: Batch,
    data: Dataset,
    inputs: InputEncoder,
    targets: TargetEncoder,
    directions: dict[str, np.ndarray],
    plan: Plan,
    seed: int,
) -> Design:
    """Return the ordinary regression that remains once the user's knowledge has been used."""
    with one_blas_thread():
        if isinstance(targets, Angles):
            design = _of_angles(rows, data, inputs, targets, seed)
        elif type(targets) is Numbers:
            design = Design.of(rows, data, inputs, targets, True, seed)
        else:
            design = _of_sites(rows, data, inputs, targets, seed)
        if not directions:
            return design
        return _less_directions(design, directions, targets, plan, seed)
