"""Held-out predictions for whole groups, or for later rows, by refitting.

No shortcut will do here: the hidden layers can learn a whole group, or a stretch of time, by heart.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from stratagp.core.batch import Batch
from stratagp.fitting.leave_one_out import Refit, leave_one_out, predictor_for_judging
from stratagp.fitting.plan import Context, Progress, Stage, in_turn
from stratagp.models import DeepGP


@dataclass(frozen=True)
class CrossValidate:
    """The fields are how the model so far was made."""

    time_weight: ClassVar[float] = 24

    initialise: Callable[[Batch, Context], Progress[DeepGP]]
    stages: tuple[Stage[DeepGP], ...]

    def __call__(self, so_far: Progress[DeepGP], rows: Batch, context: Context) -> Progress[DeepGP]:
        design, plain = context.design_of(rows), Context(context.seed, context.verbose, deadline=context.deadline)
        judged, refits = so_far.leave_one_out or leave_one_out(so_far.model, rows, context.seed), []
        mean, variance = np.full((2, *judged.mean.shape), np.nan)
        for done, fold in enumerate(folds := list(design.folds(context.seed))):
            if not len(tested := np.flatnonzero(fold.test[judged.rows])):
                continue
            seen = design.rows_among(fold.train)
            progress = self.initialise(seen, plain)
            for stage, stage_context in in_turn(self.stages, plain.with_share_of_time(1 / (len(folds) - done))):
                progress = stage(progress, seen, stage_context)
            x = design.as_new(fold)[judged.rows[tested]]
            mean[tested], variance[tested] = predictor_for_judging(progress.model, len(rows.x)).marginals(x)
            refits.append(Refit(seen, tested, x))
        # The held-out rows keep their groups' offsets.
        judged = judged._replace(data=design.merged.rows.take(judged.rows), mean=mean, variance=variance)
        return replace(so_far, leave_one_out=judged.tested_by(refits))
