"""Updates a sparse model by training it further on the new rows, the kept rows and the summary of the others."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from stratagp.common.errors import DataWarning
from stratagp.core.parameters import Fixed, find_parts
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import still_suits
from stratagp.encoding.target_columns import class_codes
from stratagp.encoding.targets import Labels, TargetEncoder
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.training_rows import Fit
from stratagp.fitting.contracts import Context, Recipe, Trained
from stratagp.fitting.detection import detected, number_encoder
from stratagp.fitting.pipeline import finished
from stratagp.fitting.policy import DeepRequest
from stratagp.fitting.sparse.fit import fit_sparse
from stratagp.fitting.sparse.plans import SparsePlan, sparse_plan
from stratagp.fitting.streams import with_stream
from stratagp.fitting.updates.carrying_over import carried_over, kept_targets
from stratagp.fitting.updates.summarising import uncalibrated
from stratagp.fitting.updates.warm_start import Earlier, warm_start
from stratagp.layers.cliff import CliffUnit
from stratagp.models import DeepGP
from stratagp.models.base import lead_of
from stratagp.objectives import ContinuedGP, Summary
from stratagp.objectives.streaming import without_summary

# How far the data's scale may drift before it is rescaled: while every row is still kept, and afterwards. Rescaling
# means training from scratch, which loses little only in the first case.
_DRIFT_WHILE_WHOLE, _DRIFT_AFTERWARDS = 1.5, 8.0
# The quadratic summary says little about well separated classes. So a classifier's earlier rows are represented half by
# the summary, and half by the kept rows, weighted for all the rows that they represent.
_REPLAYED_SHARE = 0.5


def _encoders(
    data: Dataset, inputs: InputEncoder, old: FittedModel, recipe: Recipe, drift: float
) -> tuple[InputEncoder, TargetEncoder, bool]:
    """Return the input and target encoders, and whether they are the old model's, which are kept if they still suit."""
    # Encoding the rows for training gives the same warnings.
    with warnings.catch_warnings(category=DataWarning, action="ignore"):
        targets = recipe.targets or number_encoder(data.encoded(inputs), data, recipe)
    kept = kept_targets(old.targets, targets, data, drift, recipe.may_log)
    return (old.inputs, kept, True) if kept and still_suits(old.inputs, inputs, drift) else (inputs, targets, False)


def _weakened(summary: Summary, share: float) -> Summary:
    slope, precision = (Fixed(share * part.value) for part in (summary.slope, summary.precision))
    return Summary(summary.anchors, summary.centre, slope, precision)


def _earlier_model(old: FittedModel) -> DeepGP | None:
    """Return the deep GP from which training can go on, or None if there is none."""
    # New rows may move a cliff, which is found before training.
    can_continue = isinstance(lead_of(old.model), DeepGP) and not find_parts(CliffUnit, old.model)
    return uncalibrated(old.model) if can_continue else None


def _with_fewer_steps(plan: SparsePlan) -> SparsePlan:
    """Return the plan for a warm start, which needs only a fifth of the steps."""
    steps = plan.training.max_steps
    return plan._replace(training=replace(plan.training, max_steps=min(steps, max(steps // 5, 500))))


def continued(
    old: FittedModel, rows: Coreset, new: Dataset, inputs: InputEncoder, request: DeepRequest, context: Context
) -> tuple[Fit, Summary | None]:
    """Continue training the old model, and return the fit with the summary of earlier rows on the new model's scale.

    `rows` are the rows of `new` followed by the earlier ones, and `inputs` is an encoder that was fitted to all of
    them.
    """
    # The encoders are chosen for all rows so far, so each kept row has the weight of those that it represents.
    data = rows.as_dataset(new)
    whole = replace(data, weight=np.maximum(rows.stands_for, rows.weight))
    recipe, drift = request.recipe(whole, context), _DRIFT_AFTERWARDS if rows.summary else _DRIFT_WHILE_WHOLE
    inputs, targets, has_old_encoders = _encoders(whole, inputs, old, recipe, drift)
    like = _earlier_model(old) if has_old_encoders else None

    # In training, the kept rows get the share `replayed` of that further weight, and the summary accounts for the rest.
    summary = rows.summary and carried_over(rows.summary, old.targets, targets)
    replayed = (_REPLAYED_SHARE if summary else 1) if request.classifies else 0
    weighted = replace(data, weight=data.weight + replayed * (whole.weight - data.weight))
    table = detected(weighted, inputs, replace(recipe, targets=targets), context.seed)
    table = replace(table, data=replace(table.data, weight=data.weight))
    batch, n_given = table.design.rows, int(new.used.sum())
    n_new = int(table.design.merged.places[:n_given].max(initial=-1)) + 1  # after repeats were merged
    if summary:
        # The anchors are the first kept rows, whose encoding may have changed.
        anchors = table.design.measurements.x[n_given:][: len(summary.anchors.value)]
        summary = replace(summary, anchors=Fixed(anchors))
    if data.stream:
        context = with_stream(context, table, kept=batch.take(slice(n_new, None)))

    n_seen, weakened = rows.n_left_out + len(batch.x), summary and _weakened(summary, 1 - replayed)
    plan = sparse_plan(request.settings, table, context.seed, n_seen, like)
    model, warm = plan.layers.start(batch, context), None
    if like and 0 < n_new < len(batch.x):
        old_codes = class_codes(old.labels.classes, targets.classes) if isinstance(targets, Labels) else None
        warm = warm_start(model, batch, Earlier(like, weakened, old_codes, n_new, n_seen), context.seed)
    if warm:
        plan, model = _with_fewer_steps(plan), warm
    elif weakened:
        model = ContinuedGP.of(model, weakened)
    trained: Trained[Any] = fit_sparse(request.settings, table, context, (plan, model))
    return finished(replace(trained, model=without_summary(trained.model)), table, recipe, context.seed), summary
