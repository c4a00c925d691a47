"""The stage that tries the collapsed candidates, and stacks them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from stratagp.common.shapes import PerOutput
from stratagp.core.batch import Batch
from stratagp.core.parameters import replace as changed
from stratagp.core.runtime import one_blas_thread
from stratagp.encoding.repeats import row_hashes
from stratagp.fitted.held_out import HeldOut
from stratagp.fitting.candidates.sparse.held_out import leave_one_out
from stratagp.fitting.candidates.timing import affordable
from stratagp.fitting.candidates.trials import Trials
from stratagp.fitting.discover.design import Design
from stratagp.fitting.held_out import HeldOutPredictions
from stratagp.fitting.policy import Plan
from stratagp.fitting.procedure import Context, Progress
from stratagp.fitting.stacking import classes, numbers
from stratagp.fitting.stacking.blend import Blend
from stratagp.fitting.stacking.label_recall import label_recall
from stratagp.gp.sites import Places
from stratagp.likelihoods import Softmax
from stratagp.models.stack import Ceiling
from stratagp.training import Interrupted

# In standard deviations. With a held-out error well under this, a trend is clean enough to follow beyond the data.
_CLEAN_ERROR = 0.15


@dataclass(frozen=True)
class Stacking:
    time_weight: ClassVar[float] = 16

    plan: Plan
    names: tuple[str, ...]  # of the targets
    n_classes: int
    floor: PerOutput  # of each target's noise
    steep_sides: PerOutput | None = None  # of their logarithms

    def _held_rows(self, rows: Batch, lead: HeldOutPredictions | None, design: Design, seed: int) -> Places:
        """In a random order. Folds of rows start at the front, so those that a sparse lead has predicted go there."""
        order = rows.sampled(len(rows.x), seed)
        if lead and design.held_out_unit == "rows":
            order = order[np.argsort(~np.isin(order, lead.rows), kind="stable")]
        return order[: self.plan.held_rows]

    def _blend(self, trials: Trials, lead: HeldOutPredictions | None, sparse: Any, design: Design) -> Blend:
        if lead is None:
            leaders = [own[0] for own in trials.by_output]
            mean, variance = (np.hstack([getattr(each, name) for each in leaders]) for name in ("means", "variances"))
            lead = HeldOutPredictions(trials.tested, design.merged.rows.take(trials.tested), mean, variance, trials.x)
        lead = lead.take(np.flatnonzero(np.isin(lead.rows, trials.tested)))
        if self.n_classes:
            return classes.blend_classes(trials, lead, sparse, self.n_classes)
        return numbers.blend_numbers(trials, lead, sparse, self.floor, self.names)

    def _ceiling(self, rows: Batch, rmse: PerOutput) -> Ceiling | None:
        if (sides := self.steep_sides) is None:
            return None
        level = sides * np.nanquantile(np.where(rows.observed, sides * rows.y, np.nan), 0.99, axis=0)
        return Ceiling(level, sides, rmse**6 / (rmse**6 + _CLEAN_ERROR**6))

    def _interrupted(self, trials: Trials, rows: Batch) -> Interrupted:
        finals = [own[0].at_once() for own in trials.by_output]
        blend = (
            classes.lead_alone(finals[0], np.zeros(self.n_classes))
            if self.n_classes
            else numbers.lead_alone(finals, self.floor)
        )
        return Interrupted(blend.stack(rows.x), replace(trials.history, outcome="interrupted"))

    def __call__(self, so_far: Progress[Any], rows: Batch, context: Context) -> Progress[Any]:
        plan, sparse, design, blend = self.plan, so_far.model, context.design_of(rows), None
        lead = (so_far.predictions or leave_one_out(sparse, rows, context.seed)) if plan.has_sparse else None
        held, training = self._held_rows(rows, lead, design, context.seed), context
        if context.deadline:
            plan, n_held, share = affordable(plan, rows.take(held), self.n_classes, context.deadline.seconds_left)
            held, training = held[:n_held], context.with_share_of_time(share)
        if not plan.candidates:
            return replace(so_far, predictions=lead)
        with one_blas_thread():
            # A sparse lead's run has the checkpoint.
            training = replace(training, checkpoint=None) if sparse else training
            trials = Trials.run(plan, held, self.n_classes, self.floor, design, training)
            with suppress(KeyboardInterrupt):
                blend = None if trials.history.outcome == "interrupted" else self._blend(trials, lead, sparse, design)
            if blend is None or (predictions := blend.predictions) is None:
                raise KeyboardInterrupt if sparse else self._interrupted(trials, rows)
        history, notes = so_far.history if sparse else trials.history, so_far.notes.adding(tried=blend.tried)
        if not self.n_classes:
            stack = changed(blend.stack(rows.x, design.time_features), ceiling=self._ceiling(rows, predictions.rmse))
            return Progress(stack, history, notes=notes).judged_by(predictions)
        predictions = predictions.of_measurements(design.measurements, design.merged.places)
        if len(held) == len(rows.x) and (recall := label_recall(blend.stack(rows.x), design, predictions)):
            blend = blend._replace(others=[*blend.others, recall])
            notes = notes.adding(["Repeated rows keep their labels, so a row that comes up again recalls its own."])
        chances = np.asarray(cast(Softmax, blend.likelihood).probabilities_given(predictions.mean[..., 0]))
        held_out = HeldOut(row_hashes(predictions.data.x), chances)
        return Progress(blend.stack(rows.x), history, predictions, held_out, notes)
