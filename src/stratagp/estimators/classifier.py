"""The classifier's handling of labels and probabilities."""

from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Shaped
from scipy.special import xlogy
from sklearn.base import ClassifierMixin

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.core.runtime import precision
from stratagp.estimators.base import GPEstimator, Rows
from stratagp.estimators.sources import Given
from stratagp.estimators.targets import class_codes, read_labels, read_weights
from stratagp.models import DeepGP, Predictor

_MOST_CLASSES = 1000
_penalty: Any = eqx.filter_jit(DeepGP.penalty)


class GPClassifier(ClassifierMixin, GPEstimator):
    classes_: Shaped[np.ndarray, " classes"]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit to raw data. Rows with no label are left out. After Ctrl-C, it holds the last good model.

        Args:
            X: an array, or a pandas or Polars frame, with numbers, text, dates and empty cells.
            y: one column of labels: text, whole numbers or booleans.
            sample_weight: a row of weight 2 counts as two equal rows.
            checkpoint: a folder, or a `stratagp.Checkpoint`, in which to keep the run.

        X may also be the path of a table or of a folder of them, or a `stratagp.TableFiles`. The other
        arguments then name its columns, and a large table is streamed.
        """
        self._fit(Given(X, y, sample_weight), checkpoint)
        return self

    def _learn_targets(self, given: Given, n_rows: int) -> dict[str, Any]:
        name, labels, present = read_labels(given.y, n_rows)
        used, _ = self._usable_rows(present, given.sample_weight)
        try:
            classes = np.unique(labels[used])
            if given.classes is not None:
                declared = np.asarray(given.classes).ravel()
                classes = np.union1d(declared, classes[class_codes(declared, classes, np.ones(len(classes), bool)) < 0])
        except TypeError:
            raise InputError("The labels mix text and numbers. Give them all as one or the other.") from None
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise InputError(
                f"A classifier needs 2 to {_MOST_CLASSES} classes, but {name!r} has {len(classes):,} class(es)."
            )
        if classes.dtype == object and not isinstance(classes[0], str):
            classes = np.array(classes.tolist())
        return {"target_names_": (name,), "classes_": classes}

    def _model_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[Rows, Rows]:
        name, labels, present = read_labels(given.y, n_rows)
        used = present & (read_weights(given.sample_weight, n_rows) > 0)
        codes = class_codes(fitted["classes_"], labels, used)
        for label in labels[used & (codes < 0)]:
            raise InputError(f"The class {label!r} of {name!r} is too rare to have been in the sample of the rows.")
        return np.where(used, codes, np.nan)[:, None], np.zeros((n_rows, 1))

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """The probability of each class, in the order of `classes_`."""
        return self._in_slices(X, lambda x: self._predictor.probabilities(x))

    def predict(self, X: Any) -> Shaped[np.ndarray, " rows"]:
        """The most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _point_predictions(self, predictor: Predictor, x: Rows) -> Float[np.ndarray, "rows classes"]:
        return predictor.probabilities(x)

    def _kl_weight(self) -> float:
        raise NotImplementedError

    def _beats_constant(self, data: Batch) -> bool:
        shares = np.bincount(data.y[:, 0].astype(int), data.weight) / data.weight.sum()
        constant = xlogy(shares, shares).sum()
        # The objective may have paid only part of the KL, with which noise can look like a gain.
        with precision(np.float64):
            unpaid = (1 - self._kl_weight()) * float(_penalty(self.model_)) / data.weight.sum()
        if np.mean(self.history_.objective[-20:]) - unpaid > constant + 0.005 + 4 / len(data.x):
            return True
        # The bound is loose on a small table, so a clear gain on the training rows also counts.
        rows = data.sample(500)
        codes = rows.y[:, 0].astype(int)
        right = self._predictor.probabilities(rows.x)[np.arange(len(codes)), codes]
        return bool(np.log(right).mean() > 0.8 * np.log(shares[codes]).mean())

    def _target_contents(self) -> dict[str, Any]:
        kind = self.classes_.dtype
        return {"classes": self.classes_.tolist(), "dtype": "str" if kind.kind == "U" else kind.name}

    def _target_attributes(self, stored: dict[str, Any]) -> dict[str, Any]:
        if not str(stored["dtype"]).isalnum() or np.dtype(stored["dtype"]).itemsize > 8:
            raise ValueError("the classes have an unknown type")
        return {"classes_": np.array(stored["classes"], stored["dtype"])}
