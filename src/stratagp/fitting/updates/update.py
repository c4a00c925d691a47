"""Updates a model: joins the kept rows and the new ones, and fits again. See docs/updating.md."""

import warnings
from dataclasses import replace
from functools import reduce

import numpy as np

from stratagp.common.errors import DataWarning, InputError
from stratagp.core.cluster import current_process_group
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import record, relearnt
from stratagp.encoding.targets import Labels, Lifetimes, Numbers
from stratagp.fitted import FittedModel
from stratagp.fitted.coreset import Coreset
from stratagp.fitted.file import fingerprint_of
from stratagp.fitted.row_marks import RowMarks
from stratagp.fitted.training_rows import Fit
from stratagp.fitting.contracts import Context
from stratagp.fitting.pipeline import fit_model
from stratagp.fitting.policy import DeepRequest
from stratagp.fitting.updates.coreset import with_coreset, with_true_class_shares
from stratagp.fitting.updates.stand_ins import StandIns, as_sure_as_before, draw_stand_ins

_ROWS_FOR_SCALING = 10_000


def _conformed(new: Dataset, old: FittedModel) -> Dataset:
    """Return the new rows, with their targets in the old model's order and their weights on its scale."""
    if new.has_events != isinstance(old.targets, Lifetimes):
        had = "without" if new.has_events else "with"
        raise InputError(f"This model was fitted {had} `event`, so it must be updated {had} it too.")
    # `Lifetimes.conform` would replace each zero, but the rows must be kept as they were given. So use the base
    # class's.
    new = old.targets.conform(new) if isinstance(old.targets, Labels) else Numbers.conform(old.targets, new)
    if not new.counts.any():
        raise InputError("None of the new rows has a target and a weight above zero.")
    new = replace(new, event_column=new.event_column or getattr(old.targets, "event_column", None))
    return replace(new.with_weights_over(old.weighting.unit if new.has_weights else 1), weighting=old.weighting)


def _check_updatable(old: Fit) -> None:
    model, kept = old.model, old.rows.coreset
    if current_process_group().n_processes > 1:
        raise InputError("An update runs in one process.")
    if problem := old.rows.problem:
        raise InputError(f"{problem} Put the model's own in its place, or move it away to update without one.")
    if kept is not None:
        return
    if model.known_rows is None or model.n_rows is None or model.history.outcome == "interrupted":
        raise InputError(
            "This model cannot learn from more rows, since it has none of its own. It was interrupted, or is for "
            "images, or an earlier version fitted it with memory=0. Load it with its file of training rows, "
            "MODEL.rows, in the same folder, or fit it again."
        )
    if any(ensemble.cheaper for ensemble in getattr(model.model, "ensembles", ())):
        raise InputError("A model of several fidelities can be updated only with its rows. Bring its rows file.")
    warnings.warn(
        "The model has no rows file, so the update starts from its posterior. With its rows it would be more accurate.",
        DataWarning,
        stacklevel=5,
    )


def _input_encoder(old: InputEncoder, rows: Coreset) -> InputEncoder:
    """Learn the columns' encoding anew. Each kept row is repeated in proportion to the rows that it represents."""
    if old.image_shape:
        return old
    counted = np.flatnonzero(rows.weight)
    shares = rows.stands_for[counted] / rows.weight[counted]
    repeats = np.maximum(np.rint(shares * min(1, _ROWS_FOR_SCALING / shares.sum())), 1).astype(int)
    return relearnt(old, rows.inputs[np.repeat(counted, repeats)])


def _earlier_rows(kept: Coreset | None, stand_ins: StandIns | None) -> Coreset:
    """Return the kept rows followed by the stand-ins, whichever there are."""
    return reduce(Coreset.followed_by, filter(None, [kept, stand_ins and stand_ins.rows]))


def _refitted(
    earlier: Coreset, added: Coreset, new: Dataset, inputs: InputEncoder, request: DeepRequest, context: Context
) -> Fit:
    """Fit to the earlier rows and then the added ones, in the order in which a single fit would have had them."""
    try:
        data = replace(earlier.followed_by(added).as_dataset(new), n_earlier=len(earlier))
        return fit_model(data, request.recipe, context, inputs=inputs)
    except InputError:
        # With the new rows first, the same error is raised with rows counted as in the user's table.
        with warnings.catch_warnings(action="ignore"):
            fit_model(added.followed_by(earlier).as_dataset(new), request.recipe, context, inputs=inputs)
        raise


def update_model(old: Fit, new: Dataset, request: DeepRequest, context: Context) -> Fit:
    """Update a model with new rows. If all earlier rows were kept, the default model is the same as one fit to all."""
    _check_updatable(old)
    model, kept = old.model, old.rows.coreset
    new, is_sparse = _conformed(new, model), request.asks_for_sparse_model(new)
    added = Coreset.of(new, record(model.inputs, new.inputs, new.counts))
    stand_ins = draw_stand_ins(model, kept, added, is_sparse, context.seed)
    earlier = _earlier_rows(kept, stand_ins)
    earlier.check_matches(new)
    if is_sparse:
        from stratagp.fitting.updates.sparse import continued  # It imports JAX.

        new.warn_of_empty_targets()
        rows = added.followed_by(earlier)
        fit, summary = continued(model, rows, new, _input_encoder(model.inputs, rows), request, context)
    else:
        rows, summary = earlier.followed_by(added), None
        if request.classifies and kept and kept.n_left_out:
            earlier = _earlier_rows(with_true_class_shares(kept), stand_ins)
        fit = _refitted(earlier, added, new, _input_encoder(model.inputs, rows), request, context)
    if fit.model.history.outcome == "interrupted":
        raise KeyboardInterrupt  # The old model is better than a half-updated one.

    rows = replace(rows, summary=summary, n_seen=(kept.n_seen if kept else 0) + added.n_seen)
    records = with_coreset(fit, rows, replace(rows.as_dataset(new), n_earlier=len(earlier)), request, context.seed)
    ancestors = (*old.rows.ancestors, old.rows.fingerprint or fingerprint_of(model))
    updated = replace(fit.model, reading_rules=model.reading_rules, weighting=model.weighting)
    if stand_ins:
        updated = as_sure_as_before(updated, model, stand_ins)
    if (stand_ins and stand_ins.share) or earlier.n_left_out:
        # Hashes of only some training rows would make the others look new to a report.
        records = replace(records, marks=RowMarks.unknown())
        updated = replace(updated, n_rows=(model.n_rows or 0) + (new.stream.n_rows if new.stream else added.n_seen))
    return Fit(updated, replace(records, ancestors=ancestors, unread=old.rows.unread if kept else ancestors))
