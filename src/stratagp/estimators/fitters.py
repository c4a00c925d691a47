"""The part of an estimator that fits and saves.

`stratagp fit` uses these classes directly, because importing scikit-learn takes longer than a small fit does.
"""

import inspect
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.messages import printable
from stratagp.common.stored_values import Contents
from stratagp.core.cluster import current_process_group
from stratagp.core.deadline import Deadline
from stratagp.core.runtime import check_not_forked, on_device, pick_device
from stratagp.encoding.dataset import Dataset
from stratagp.estimators.arguments import check_arguments, check_positive, seed_from
from stratagp.fitted import FittedModel
from stratagp.fitted.rows_file import save_pair
from stratagp.fitted.summary import summary_text
from stratagp.fitted.training_rows import Fit, TrainingRows
from stratagp.fitting.contracts import Context, Recipe
from stratagp.fitting.knowledge.arguments import Knowledge
from stratagp.fitting.pipeline import fit_model
from stratagp.fitting.policy import DeepRequest, refuse_conflicts
from stratagp.fitting.settings import DeepSettings
from stratagp.fitting.sources import PerRow, read_dataset
from stratagp.fitting.updates.coreset import choose_coreset, rows_to_keep
from stratagp.models import Model
from stratagp.training import Checkpoint, History, Interrupted


class Fitter:
    """Holds an estimator's arguments, and after a fit its `FittedModel` and its training rows."""

    random_state: Any
    verbose: bool
    fitted_: FittedModel
    rows_: TrainingRows
    _takes_fidelity_and_event: ClassVar[bool] = False
    _classifies: ClassVar[bool] = False

    @property
    def _fitted(self) -> FittedModel:
        return self.fitted_

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in sorted(inspect.signature(type(self)).parameters)}

    @property
    def model_(self) -> Model:
        """The trained model, which works on encoded inputs and standardised targets."""
        return self._fitted.model

    @property
    def history_(self) -> History:
        """The objective at each step, how training ended, and any recoveries."""
        return self._fitted.history

    @property
    def converged_(self) -> bool:
        """Whether training ran to its end. A sparse model's objective must also have stopped improving."""
        return self.history_.converged

    @property
    def n_iter_(self) -> int:
        """The number of training steps that were taken."""
        return len(self.history_.objective)

    def _recipe(self, data: Dataset, context: Context) -> Recipe:
        raise NotImplementedError

    def _check_combination(self) -> None:
        """Refuse arguments that cannot go together."""

    def _read(self, X: Any, y: Any, extras: PerRow, reading_rules: Contents | None = None) -> Dataset:
        """Check the estimator's arguments, and parse the user's data into a `Dataset`."""
        check_not_forked()
        defaults = {name: parameter.default for name, parameter in inspect.signature(type(self)).parameters.items()}
        check_arguments(self._arguments(), defaults)
        self._check_combination()
        shape = tuple(map(int, getattr(self, "image_shape", None) or ()))
        return read_dataset(X, y, extras, classifies=self._classifies, image_shape=shape, reading_rules=reading_rules)

    def _context(self, checkpoint: Checkpoint | str | os.PathLike[str] | None = None) -> Context:
        """Make the fit's `Context`: its seed, any deadline, and any checkpoint with the arguments to match."""
        if checkpoint is not None:
            checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
            if current_process_group().rank == 0:
                checkpoint.prepare()
            arguments = {
                name: value
                for name, value in self._stored_arguments().items()
                if name not in ("verbose", "memory", "keep_rows", "max_seconds", "device")
            }
            checkpoint = replace(checkpoint, arguments={"the estimator": _public_name(type(self))} | arguments)
        seconds = getattr(self, "max_seconds", None)
        check_positive("max_seconds", seconds)
        if seconds is not None and current_process_group().n_processes > 1:
            raise InputError("max_seconds is for one process, since several would not agree when to stop.")
        return Context(seed_from(self.random_state), self.verbose, checkpoint, deadline=Deadline.after(seconds))

    def _fit(self, context: Context, data: Dataset) -> Fit:
        """Fit the model and keep the result. If the fit raises an error, any earlier model stays as it was."""
        if (data.fidelity is not None or data.has_events) and not self._takes_fidelity_and_event:
            raise InputError(f"Only DeepGPRegressor takes {'an event' if data.has_events else 'a fidelity'}.")
        fit = fit_model(data, self._recipe, context, owner=_public_name(type(self)))
        self.fitted_, self.rows_ = fit.model, fit.rows
        if self.history_.outcome == "interrupted":
            raise Interrupted(self.model_, self.history_)
        return fit

    def summary(self) -> str:
        """Describe the fit in words.

        Returns:
            Text that says what was found in the table, and which model was fitted.
        """
        return summary_text(self._fitted)

    def _stored_arguments(self) -> Contents:
        """Return the arguments as a file stores them, with None in place of a random generator."""
        has_generator = isinstance(self.random_state, np.random.Generator | np.random.RandomState)
        return self._arguments() | ({"random_state": None} if has_generator else {})

    def _rows_to_save(self) -> TrainingRows:
        return self.rows_

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `stratagp.load` opens, and the rows kept for updates to a second file.

        The second file's name is `path` with ".rows" added. A note on standard error says which file holds training
        rows, and for which inputs the model lists labels or values. If saving fails or is killed, `load` finds either
        the old pair of files or the new one.

        Args:
            path: where to write the model. For a symbolic link, both files go to its target's folder.
        """
        library_class = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("stratagp."))
        header = {"estimator": _public_name(library_class), "arguments": self._stored_arguments()}
        for note in save_pair(path, header, self._fitted, self._rows_to_save()):
            print(printable(note), file=sys.stderr)


class DeepFitter(DeepSettings, Fitter):
    """The fitting and saving that the deep regressor and the deep classifier share."""

    def _request(self) -> DeepRequest:
        sizes = (getattr(self, name, None) for name in ("exposure", "trials"))
        knowledge = Knowledge(self.monotonic_cst, self.circular, self.text, *sizes)
        return DeepRequest(self, self._classifies, getattr(self, "bounds", None), knowledge)

    def _check_combination(self) -> None:
        refuse_conflicts(self, self._classifies)

    def _recipe(self, data: Dataset, context: Context) -> Recipe:
        return self._request().recipe(data, context)

    def _fit(self, context: Context, data: Dataset) -> Fit:
        with self._on_device():
            fit = super()._fit(context, data)
        self.rows_ = rows_to_keep(fit, data, self._request(), context.seed)
        return fit

    def _rows_to_save(self) -> TrainingRows:
        """Return the kept rows, reduced to `memory` if that was lowered after the fit."""
        if self.memory == 0:
            return self.rows_.dropped()
        kept = self.rows_.coreset
        if self.memory is None or kept is None or len(kept) <= self.memory:
            return self.rows_
        # A sparse model's summary of earlier rows refers to kept rows that may be dropped here, so the summary is
        # dropped too. An update then uses synthetic rows in its place.
        fewer, _ = choose_coreset(replace(kept, summary=None), self.fitted_.inputs, self.memory, self._classifies, 0)
        return replace(self.rows_, coreset=fewer)

    def _on_device(self) -> AbstractContextManager[None]:
        """Return a context that keeps JAX on the CPU if device="cpu".

        JAX picks a GPU by itself otherwise. Looking for one here would start JAX even for fits that do not need it.
        """
        return on_device("cpu") if self.device == "cpu" else nullcontext()

    def _context(self, checkpoint: Any = None) -> Context:
        if self.device == "gpu":
            pick_device(self.device)  # Without a GPU, this raises before any work is done.
        return super()._context(checkpoint)


@dataclass(kw_only=True, repr=False, eq=False)
class RegressionFitter(DeepFitter):
    _takes_fidelity_and_event: ClassVar[bool] = True

    bounds: Any = None
    exposure: str | int | None = None
    trials: str | int | None = None


class ClassFitter(DeepFitter):
    _classifies: ClassVar[bool] = True


def _public_name(kind: type) -> str:
    """Return the estimator's name in messages, checkpoints and model files."""
    names: dict[type, str] = {RegressionFitter: "DeepGPRegressor", ClassFitter: "DeepGPClassifier"}
    return names.get(kind, kind.__name__)


def fit_to_scan(fitter: Fitter, scan: Any, targets: list[str], extras: PerRow, checkpoint: Checkpoint | None) -> None:
    """Fit to a scanned table as an estimator's `fit` does. `targets` and `extras` name columns of that table."""
    fitter._fit(fitter._context(checkpoint), fitter._read(scan, targets, extras))
