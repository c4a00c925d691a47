"""One update: a fit to the new rows, the coreset, and the summary of all other rows."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.shapes import Column
from stratagp.core.cluster import current_process_group
from stratagp.core.parameters import Fixed, find_parts
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import joined, record, still_suits
from stratagp.encoding.target_columns import class_codes
from stratagp.encoding.targets import Labels, Lifetimes, TargetEncoder
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitting import policy
from stratagp.fitting.candidates.sparse.train import Train
from stratagp.fitting.failures import with_failures
from stratagp.fitting.pipeline import Table, carry_out, fit_model
from stratagp.fitting.procedure import Context, Progress
from stratagp.fitting.recipes.deep import DeepRecipe
from stratagp.fitting.rows import with_stream
from stratagp.fitting.updates.carrying_over import carried_over, inputs_for, kept_targets
from stratagp.fitting.updates.coreset import Inherited, uncalibrated
from stratagp.fitting.updates.stand_ins import n_stand_ins, with_stand_ins
from stratagp.fitting.updates.warm_start import Earlier, warm_start
from stratagp.layers.cliff import CliffUnit
from stratagp.likelihoods.emulated import Emulated
from stratagp.models import DeepGP
from stratagp.models.stack import lead_of
from stratagp.objectives import ContinuedGP, Summary

# Scaling anew means training anew, which loses little only while the coreset holds every row.
_DRIFT_WHILE_WHOLE, _DRIFT_AFTERWARDS = 1.5, 8.0
# A quadratic says little about well separated classes. So half of what stands for their earlier rows is the
# summary, and half is the coreset at the weight of all rows that it stands for.
_REPLAYED_SHARE = 0.5


def _both(name: str, new: np.ndarray | None, kept: Sequence[str] | np.ndarray | None) -> np.ndarray | None:
    if (new is None) != (kept is None):
        had = "without" if kept is None else "with"
        raise InputError(f"This model was fitted {had} `{name}`, so it must be updated {had} it too.")
    return None if new is None or kept is None else np.concatenate([new, np.asarray(kept, new.dtype)])


def _with_coreset(new: Dataset, old: FittedModel, coreset: Coreset) -> tuple[Dataset, Float[np.ndarray, " rows"]]:
    """The new rows, first so that messages count rows as the user does, then the kept; and what each stands for."""
    frame, new = record(old.inputs, new.inputs), old.targets.conform(new)
    if not (new.used | new.has_failed).any():
        raise InputError("None of the new rows has a target and a weight above zero.")
    if new.fidelity is not None and coreset.has_fidelity_words not in (None, new.has_fidelity_words):
        kind = "words" if coreset.has_fidelity_words else "numbers"
        raise InputError(f"This model's fidelities were {kind}, so the new rows' must be too.")
    if new.has_events != isinstance(old.targets, Lifetimes):
        had = "without" if new.has_events else "with"
        raise InputError(f"This model was fitted {had} `event`, so it must be updated {had} it too.")
    new.warn_of_empty_targets()
    new = replace(new, event_column=new.event_column or getattr(old.targets, "event_column", None))
    new = replace(new.with_weights_over(old.weighting.unit if new.has_weights else 1), weighting=old.weighting)
    weight = new.weight * (new.has_target | new.has_failed)
    both = replace(
        new,
        inputs=joined(frame, coreset.inputs),
        targets=np.vstack([new.targets, coreset.targets]),
        noise_std=np.vstack([new.noise_std, coreset.noise_std]),
        weight=np.concatenate([weight, coreset.weight]),
        censoring=np.vstack(
            [new.censoring, np.zeros_like(coreset.targets) if coreset.censoring is None else coreset.censoring]
        ),
        groups=_both("groups", new.groups, coreset.groups),
        times=_both("time", new.times, coreset.times),
        fidelity=_both("fidelity", new.fidelity, coreset.fidelity),
    )
    return both, np.concatenate([weight, coreset.stands_for])


def _encoders(
    data: Dataset, old: FittedModel, recipe: DeepRecipe, drift: float
) -> tuple[InputEncoder, TargetEncoder, bool]:
    """The encoders for these rows, and whether the old model's own still serve."""
    inputs = inputs_for(old.inputs, data.inputs, data.weight)
    # Encoding the rows for training gives the same warnings.
    with warnings.catch_warnings(category=DataWarning, action="ignore"):
        targets = recipe.target_encoder(inputs.transform(data.inputs), data)
    kept = kept_targets(old.targets, targets, data, drift, recipe.may_log(len(targets.names)))
    return (old.inputs, kept, True) if kept and still_suits(old.inputs, inputs, drift) else (inputs, targets, False)


def _weakened(summary: Summary, share: float) -> Summary:
    slope, precision = (Fixed(share * part.value) for part in (summary.slope, summary.precision))
    return Summary(summary.anchors, summary.centre, slope, precision)


def _continued(
    old: FittedModel,
    coreset: Coreset,
    data: Dataset,
    stands_for: Column,
    n_given: int,
    recipe: DeepRecipe,
    context: Context,
) -> FittedModel:
    """A sparse model goes on from the old one. `data` has the `n_given` new rows first."""
    drift = _DRIFT_AFTERWARDS if coreset.summary else _DRIFT_WHILE_WHOLE
    inputs, targets, is_warm = _encoders(replace(data, weight=stands_for), old, recipe, drift)
    # New rows may move a cliff, which is found before training.
    is_warm &= isinstance(lead_of(old.model), DeepGP) and not find_parts(CliffUnit, old.model)
    like = uncalibrated(old.model) if is_warm else None
    summary = coreset.summary and carried_over(coreset.summary, old.targets, targets)
    replayed = (_REPLAYED_SHARE if summary else 1) * recipe.classifies
    weighted = replace(data, weight=data.weight + replayed * (stands_for - data.weight))
    table = Table.of(weighted, inputs, recipe, context, targets)
    table = replace(table, data=replace(table.data, weight=data.weight))
    # Repeats count once in training.
    design, n_seen = table.design, coreset.n_seen + n_given
    rows, n_new = design.rows, int(design.merged.places[:n_given].max()) + 1
    n_trained = n_seen - (len(design.measurements.x) - len(rows.x))
    if summary:
        summary = replace(summary, anchors=Fixed(design.measurements.x[n_given:][: len(summary.anchors.value)]))
    context = with_stream(context.for_table(design, targets), inputs, targets, data, rows.take(slice(n_new, None)))

    procedure = recipe.procedure(rows, inputs, targets, context, n_trained, like)
    model, in_training = procedure.initialise(rows, context).model, summary and _weakened(summary, 1 - replayed)
    old_codes = class_codes(old.labels.classes, targets.classes) if isinstance(targets, Labels) else None
    earlier = like and n_new < len(rows.x) and Earlier(like, in_training, old_codes, n_new, n_trained)
    if earlier and (warm := warm_start(model, rows, earlier, context.seed)):
        train, *later = procedure.stages
        assert isinstance(train, Train)
        brief = replace(train, max_steps=min(train.max_steps, max(train.max_steps // 5, 500)))
        model, procedure = warm, replace(procedure, stages=(brief, *later))
    elif in_training:
        model = ContinuedGP.of(model, in_training)
    return carry_out(procedure, Progress(model), table, recipe, context, Inherited(summary, stands_for, n_seen))


def _earlier_rows(old: FittedModel, new: Dataset, seed: int) -> Coreset:
    if old.rows_problem:
        raise InputError(f"{old.rows_problem} Put the model's own in its place, or move it away to update without one.")
    if (kept := old.coreset) and not n_stand_ins(old):
        return kept
    if old.known_rows is None or old.n_rows is None or old.history.outcome == "interrupted":
        raise InputError(
            "This model cannot learn from more rows, since it has none of its own. It was interrupted, or is for "
            "images, or an earlier version fitted it with memory=0. Bring its rows file, or fit it again."
        )
    if kept is None:
        warnings.warn(
            "The model has no rows file, so the update starts from its posterior. With its rows it would be more "
            "accurate.",
            DataWarning,
            stacklevel=5,
        )
    return with_stand_ins(old, new, seed)


def update_model(old: FittedModel, new: Dataset, recipe: DeepRecipe, context: Context) -> FittedModel:
    if current_process_group().n_processes > 1:
        raise InputError("An update runs in one process.")
    coreset, n_new = _earlier_rows(old, new, context.seed), int(new.used.sum())
    (data, stands_for), is_emulator = _with_coreset(new, old, coreset), isinstance(old.model.likelihood, Emulated)
    if is_emulator and data.stream:
        raise InputError("An emulator cannot take so many more rows. Fit a new model to all of them.")
    is_sparse = coreset.summary or data.stream or (policy.sparse_arguments(recipe.settings) and not is_emulator)
    if is_sparse and not recipe.knowledge.arguments(data):
        fitted = _continued(old, coreset, data, stands_for, n_new, recipe, context)
    else:
        # Every row is here or has stand-ins. Exact components are fitted afresh as quickly as they could be changed.
        inputs = inputs_for(old.inputs, data.inputs, data.weight)
        stands_for[len(stands_for) - n_stand_ins(old) :] = 0
        inherited = Inherited(None, stands_for, (old.coreset.n_seen if old.coreset else 0) + n_new)
        fitted = fit_model(data, recipe, context, inputs=inputs, inherited=inherited)
    if fitted.history.outcome == "interrupted":
        raise KeyboardInterrupt  # The old model is better than a half-updated one.
    fitted = (
        with_failures(fitted, new, context.seed, old) if old.failures else with_failures(fitted, data, context.seed)
    )
    if coreset is not old.coreset or coreset.n_left_out or not len(old.row_marks.smallest):
        # Marks of only some training rows would pass the others off as new.
        fitted = replace(fitted, row_marks=RowMarks.unknown())
    n_rows = (old.n_rows or 0) + (new.stream.n_rows if new.stream else n_new)
    return replace(fitted, reading_rules=old.reading_rules, n_rows=n_rows)
