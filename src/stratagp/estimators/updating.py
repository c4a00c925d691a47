"""`partial_fit`: a fit to the new rows, the remembered ones, and the summary of all others. See docs/updating.md."""

import warnings
from dataclasses import replace as changed
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from stratagp.common.errors import DataWarning, InputError
from stratagp.core.cluster import current_process_group
from stratagp.core.parameters import Fixed, replace
from stratagp.encoding import InputEncoder
from stratagp.encoding.stored_rows import joined, record, relearnt, still_suits
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import GPEstimator
from stratagp.estimators.memory import Memory, choose_rows, summary_of_the_rest, uncalibrated
from stratagp.estimators.row_marks import RowMarks
from stratagp.estimators.sources import Earlier, Files, Given, Job
from stratagp.estimators.targets import read_weights
from stratagp.models import DeepGP
from stratagp.objectives import Summary
from stratagp.training import Interrupted

_ROWS_FOR_SCALING = 10_000
# Scaling anew means training anew, which loses little only while every row is remembered.
_DRIFT_WHILE_WHOLE, _DRIFT_AFTERWARDS = 1.5, 8.0
# A quadratic says little about well separated classes. So half of what stands for their earlier rows is the
# summary, and half is the remembered rows at the weight of all those that they stand for.
_REPLAYED_SHARE = 0.5


class Updatable(GPEstimator):
    memory: int

    def _why_not_updatable(self) -> str:
        raise NotImplementedError

    def _own_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """The targets and their known noise, as `Memory` holds them."""
        raise NotImplementedError

    def _with_remembered(self, given: Given, n_rows: int, memory: Memory) -> tuple[Given, np.ndarray]:
        """The new targets followed by the remembered ones, and which of the new rows have one."""
        raise NotImplementedError

    def _keep_target_scale(self, given: Given, fitted: dict[str, Any], drift: float) -> bool:
        """Put the present scale into `fitted`, if it still suits the given rows."""
        return True

    def _old_codes(self, fitted: dict[str, Any]) -> np.ndarray | None:
        return None

    def _carried_over(self, summary: Summary, fitted: dict[str, Any]) -> Summary | None:
        """The summary for the targets as they are now scaled or numbered."""
        raise NotImplementedError

    def _remember(self, model: DeepGP, job: Job, fitted: dict[str, Any]) -> Memory | None:
        if self._why_not_updatable():
            return None
        earlier, given = job.earlier, job.given
        data, used = job.data, job.used
        weight = stands_for = read_weights(given.sample_weight, len(used))[used]
        if earlier:
            weight, stands_for = earlier.own_weight[used], earlier.stands_for[used]
        kept, stands_for = choose_rows(data, stands_for, self.memory, is_classifier(self), seed_from(self.random_state))
        order, summary = summary_of_the_rest(
            model, data._replace(weight=weight), kept, earlier.whole_summary if earlier else None
        )
        rows = np.flatnonzero(used)[kept[order]]
        targets, noise_std = (own[rows] for own in self._own_targets(given, len(used), fitted))
        inputs = record(fitted["_encoder"], given.X, rows)
        n_seen = earlier.n_seen if earlier else len(data.x)
        return Memory(inputs, targets, noise_std, weight[kept[order]], stands_for[order], n_seen, summary)

    def _encoder_for(self, inputs: pl.DataFrame, stands_for: np.ndarray) -> InputEncoder:
        """Learnt from every row, with repeats in proportion to what each stands for."""
        if self._encoder.image_shape:
            return self._encoder
        repeats = np.maximum(np.rint(stands_for * min(1, _ROWS_FOR_SCALING / stands_for.sum())), 1).astype(int)
        return relearnt(self._encoder, inputs[np.repeat(np.arange(len(inputs)), repeats)])

    def _partial_fit(self, given: Given) -> None:
        """Nothing changes unless the whole update succeeds."""
        self._check_arguments()
        if reason := self._why_not_updatable():
            raise InputError(f"This model cannot learn from more rows, since it has {reason}. Fit it to all rows.")
        if not self.__sklearn_is_fitted__():
            return self._fit(given, None)
        if (memory := self._memory) is None:
            raise InputError("This model remembers no rows: it was interrupted, or fitted with memory=0. Fit it again.")
        if current_process_group().n_processes > 1:
            raise InputError("An update runs in one process.")
        files = Files.of(given, is_classifier(self), self._reading_rules)
        given = files.sample() if files else given
        inputs = record(self._encoder, given.X)
        weight, n_new = read_weights(given.sample_weight, len(inputs)), len(inputs)
        both, has_target = self._with_remembered(given, n_new, memory)
        if not (weight := weight * has_target).any():
            raise InputError("None of the new rows has a target and a weight above zero.")
        if not has_target.all():
            warnings.warn(f"Left out {np.sum(~has_target):,} of {n_new:,} rows: no target.", DataWarning, stacklevel=3)

        # New rows come first, so that messages count rows as the user does.
        inputs = joined(inputs, memory.inputs)
        own_weight, stands_for = (np.concatenate([weight, own]) for own in (memory.weight, memory.stands_for))
        both = both._replace(X=inputs, sample_weight=stands_for)
        with warnings.catch_warnings(category=DataWarning, action="ignore"):
            fitted = self._learn_targets(both, len(inputs))
        encoder = self._encoder_for(inputs, stands_for)
        self._rescale_targets(both, encoder, fitted, streams=False)
        fitted |= {"target_names_": self.target_names_, "_reading_rules": self._reading_rules}
        drift = _DRIFT_AFTERWARDS if memory.summary else _DRIFT_WHILE_WHOLE
        is_warm = still_suits(self._encoder, encoder, drift) and self._keep_target_scale(both, fitted, drift)
        fitted["_encoder"] = self._encoder if is_warm else encoder

        whole = memory.summary and self._carried_over(memory.summary, fitted)
        replayed = (_REPLAYED_SHARE if whole else 1) * is_classifier(self)
        both = both._replace(sample_weight=own_weight + replayed * (stands_for - own_weight))
        data, used = self._batch(both, fitted)
        n_used = int(used[:n_new].sum())
        old = data.take(slice(n_used, None))
        summary = None
        if whole:
            whole = replace(whole, anchors=Fixed(old.x[: len(whole.anchors.value)]))
            shares = {name: Fixed((1 - replayed) * getattr(whole, name).value) for name in ("slope", "precision")}
            summary = replace(whole, **shares)
        start, n_seen = uncalibrated(self.model_) if is_warm else None, memory.n_seen + n_used
        earlier = Earlier(summary, whole, start, self._old_codes(fitted), own_weight, stands_for, n_used, n_seen)
        job = Job(data, both, used, earlier=earlier)
        if files and files.scan.pieces:
            job = changed(job, stream=partial(files.blocks, lambda own: self._batch(own, fitted)[0], extra=old))
        is_whole = memory.summary is None and job.stream is None
        fitted["_row_marks"] = RowMarks.of(data.x) if is_whole else RowMarks.unknown()
        try:
            model, history = self._train(job, fitted)
        except Interrupted:
            raise KeyboardInterrupt from None
        self._adopt(model, history, **fitted)
        self._warn_of_doubts(data)
        return None
