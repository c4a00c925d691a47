"""What all estimators share: encoding the inputs, keeping the result of training, and saving."""

import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stratagp.common.archive import MODEL
from stratagp.common.errors import DataWarning, FitWarning, InputError
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.core.runtime import precision
from stratagp.core.stored_parts import to_stored
from stratagp.encoding import InputEncoder
from stratagp.encoding.frames import view_inputs
from stratagp.estimators.arguments import check_arguments, check_count, seed_from
from stratagp.estimators.function_draws import Functions
from stratagp.estimators.importance import input_shares
from stratagp.estimators.memory import Memory
from stratagp.estimators.row_marks import RowMarks
from stratagp.estimators.sources import Files, Given, Job
from stratagp.estimators.target_scale import TargetScale
from stratagp.estimators.targets import read_weights
from stratagp.models import Model, Predictor
from stratagp.models.functions import Draws
from stratagp.training import Checkpoint, History, Interrupted

Rows = Float[np.ndarray, "rows width"]
_SLICE_ROWS = 100_000


class NotConverged(FitWarning, ConvergenceWarning):
    """Training reached its step limit while still improving."""


class GPEstimator(BaseEstimator):
    """Fitted attributes:

    model_: the trained `stratagp.models.Model`, which works on encoded inputs and standardised targets.
    history_: the objective at each step, how training ended, and any recoveries.
    converged_, n_iter_, n_inducing_, n_features_in_, feature_names_in_ (after a frame), target_names_.
    """

    random_state: Any
    verbose: bool
    target_names_: tuple[str, ...]
    history_: History
    _encoder: InputEncoder
    _predictor: Predictor
    _row_marks: RowMarks
    _memory: Memory | None
    _reading_rules: dict[str, Any] | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def _learn_targets(self, given: Given, n_rows: int) -> dict[str, Any]:
        """Check the targets, and return the fitted attributes that describe them."""
        raise NotImplementedError

    def _rescale_targets(self, given: Given, encoder: InputEncoder, fitted: dict[str, Any], streams: bool) -> None:
        """Change what `_learn_targets` found, in view of the inputs."""

    def _model_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[Rows, Rows]:
        """The targets as the model sees them, NaN where there is none, and their known noise variances."""
        raise NotImplementedError

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        raise NotImplementedError

    def _point_predictions(self, predictor: Predictor, x: Rows) -> Float[np.ndarray, "rows outputs"]:
        """The mean of the standardised targets, or the class probabilities."""
        raise NotImplementedError

    def _beats_constant(self, data: Batch) -> bool:
        raise NotImplementedError

    def _check_arguments(self) -> None:
        defaults = {name: own.default for name, own in inspect.signature(type(self)).parameters.items()}
        check_arguments(self.get_params(deep=False), defaults)

    def _image_shape(self) -> tuple[int, ...]:
        return ()

    def _usable_rows(self, has_target: np.ndarray, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
        """Which rows take part in training, and every row's weight."""
        weight = read_weights(sample_weight, len(has_target))
        if not weight.any():
            raise InputError("Every sample_weight is zero. At least one weight must be above zero.")
        used = has_target & (weight > 0)
        if used.sum() < 2:
            raise InputError(f"Fitting needs at least 2 rows with a target, but there is {used.sum()} sample.")
        if not has_target.all():
            warnings.warn(
                f"Left out {np.sum(~has_target):,} of {len(used):,} rows: no target.",
                DataWarning,
                stacklevel=5,
            )
        if weight[used].mean() < 0.2:
            message = (
                f"The weights sum to {weight[used].sum():.3g}, so the model acts as if it had only that many rows."
            )
            warnings.warn(f"{message} For relative weights, scale them to a mean of 1.", DataWarning, stacklevel=5)
        return used, weight

    def _batch(self, given: Given, fitted: dict[str, Any]) -> tuple[Batch, np.ndarray]:
        """The rows that have a target and a weight, and which those are."""
        x = fitted["_encoder"].transform(given.X)
        (y, known), weight = self._model_targets(given, len(x), fitted), read_weights(given.sample_weight, len(x))
        used = ~np.isnan(y).all(axis=1) & (weight > 0)
        batch = Batch.of(x, y, weight, known)
        return batch if used.all() else batch.take(used), used

    def _checkpoint(self, checkpoint: Any) -> Checkpoint | None:
        if checkpoint is None:
            return None
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        if current_process_group().rank == 0:
            checkpoint.prepare()
        settings = {name: value for name, value in self._stored_arguments().items() if name != "verbose"}
        return replace(checkpoint, _settings={"the estimator": type(self).__name__} | settings)

    def _fit(self, given: Given, checkpoint: Any) -> None:
        """Train, then set every fitted attribute at once, so that a refused refit leaves the old model whole."""
        self._check_arguments()
        checkpoint, files = self._checkpoint(checkpoint), Files.of(given, is_classifier(self))
        given = files.sample() if files else given
        image_shape = self._image_shape()
        fitted = self._learn_targets(given, view_inputs(given.X, image_shape).shape[0])
        # Rules are learnt from all rows so that messages count rows as the user does.
        fitted["_encoder"] = InputEncoder.fit(given.X, owner=type(self).__name__, image_shape=image_shape)
        self._rescale_targets(given, fitted["_encoder"], fitted, bool(files and files.scan.pieces))
        data, used = self._batch(given, fitted)
        fitted["_memory"] = None
        fitted |= {"_row_marks": RowMarks.of(data.x), "_reading_rules": files.scan.table.rules if files else None}
        stream = partial(files.blocks, lambda own: self._batch(own, fitted)[0]) if files and files.scan.pieces else None
        if files and stream and files.scan.n_rows > files.scan.table.frame.height:
            fitted["_row_marks"] = RowMarks.unknown()
        try:
            model, history = self._train(Job(data, given, used, checkpoint, stream), fitted)
        except Interrupted as interrupted:
            self._adopt(interrupted.model, interrupted.history, **fitted)
            raise
        self._adopt(model, history, **fitted)
        if stream:
            # The first process to end would take the coordinator with it.
            current_process_group().gather(b"")
        self._warn_of_doubts(data)

    def _warn_of_doubts(self, data: Batch) -> None:
        if not self.converged_ and getattr(self, "early_stopping", None) is not False:
            warnings.warn(
                f"Training did not converge in {self.n_iter_:,} steps. The model can be used, and a larger "
                "max_steps (--max-steps) may improve it.",
                NotConverged,
                stacklevel=4,
            )
        if not self._beats_constant(data):
            warnings.warn(
                "The model does not beat a constant prediction: it found no clear link from the inputs to the "
                "target. Check that rows and targets line up.",
                FitWarning,
                stacklevel=4,
            )

    def _adopt(self, model: Model, history: History, **fitted: Any) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted, history_=history, _predictor=Predictor(model))
        self.model_ = self._predictor.model
        self.converged_, self.n_iter_ = history.converged, len(history.objective)
        self.n_inducing_ = model.signal.inducing.shape[-2] if hasattr(model, "signal") else None
        self.n_features_in_ = len(self._encoder.names)
        if self._encoder.named:
            self.feature_names_in_ = np.array(self._encoder.names, dtype=object)

    def _encode(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._encoder.transform(X)

    def _in_slices(self, X: Any, predict: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Encode and predict a long table piece by piece, so that no copy of it is made."""
        check_is_fitted(self)
        n_rows = X.shape[0] if len(getattr(X, "shape", ())) == 2 else 0
        if n_rows <= _SLICE_ROWS:
            return predict(self._encode(X))
        results = None
        for start in range(0, n_rows, _SLICE_ROWS):
            rows = slice(start, start + _SLICE_ROWS)
            try:
                part = predict(self._encode(getattr(X, "iloc", X)[rows]))
            except InputError:
                self._encode(X)  # Raises the same error, with rows counted from the top of the table.
                raise
            if results is None:
                results = np.empty((n_rows, *part.shape[1:]))
            results[rows] = part
        return np.asarray(results)

    def input_importance(self, X: Any) -> dict[str, float]:
        """Each input column's share of the variation in the predictions for X, largest first.

        A column's effect is the mean squared change in the prediction, through all layers, when that column
        is shuffled between rows. The shares sum to 1, unless no column has any effect.
        """
        return input_shares(self, self._encode(X))

    def _latent_scale(self) -> TargetScale:
        """From f to the user's units."""
        return TargetScale.shifted(np.zeros(1))

    def sample_functions(self, n: int, random_state: Any = 0) -> Functions:
        """`n` draws of the whole noise-free function, through all layers, as a callable from X to an (n, rows) array.

        A regressor's draws follow `predict_distribution(X, latent=True)`. A classifier's give class probabilities.
        """
        check_is_fitted(self)
        check_count("n", n)
        return Functions(Draws(self.model_, n, seed_from(random_state)), self._encoder, self._latent_scale())

    def _target_contents(self) -> dict[str, Any]:
        raise NotImplementedError

    def _target_attributes(self, stored: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _stored_arguments(self) -> dict[str, Any]:
        has_generator = isinstance(self.random_state, np.random.Generator | np.random.RandomState)
        return self.get_params(deep=False) | ({"random_state": None} if has_generator else {})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained file, which `stratagp.load` opens. A failure leaves an old file whole."""
        check_is_fitted(self)
        library_class = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("stratagp."))
        contents = {
            "estimator": library_class.__name__,
            "arguments": self._stored_arguments(),
            "model": self.model_,
            "inputs": self._encoder.to_dict(),
            "target_names": self.target_names_,
            "targets": self._target_contents(),
            "history": asdict(self.history_) | {"objective": np.array(self.history_.objective)},
            "row_marks": self._row_marks.smallest,
            "reading_rules": self._reading_rules,
            "memory": self._memory and self._memory.to_dict(),
        }
        MODEL.write(path, to_stored(contents))

    def _restore(self, contents: dict[str, Any]) -> None:
        model, encoder = contents["model"], InputEncoder.from_dict(contents["inputs"])
        # Tracing costs no memory, and finds shapes that do not fit together.
        with precision(np.float64):
            shapes = (jax.ShapeDtypeStruct((1, width), np.float64) for width in (encoder.width, model.noise_width))
            mean, _ = eqx.filter_eval_shape(type(model).marginals, model, *shapes)
        n_outputs, likelihood = len(contents["target_names"]), model.likelihood
        if mean.shape[1] != likelihood.n_functions(n_outputs) + likelihood.has_noise_gp * n_outputs:
            raise ValueError("the last layer does not suit the likelihood")
        self._adopt(
            model,
            History(**contents["history"] | {"objective": contents["history"]["objective"].tolist()}),
            _encoder=encoder,
            _row_marks=RowMarks(contents["row_marks"]),
            _reading_rules=contents["reading_rules"],
            _memory=contents["memory"] and Memory.from_dict(contents["memory"], encoder.names),
            target_names_=contents["target_names"],
            **self._target_attributes(contents["targets"]),
        )
