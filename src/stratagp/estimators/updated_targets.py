"""How an update joins new targets to the remembered ones, for numbers and for classes."""

from typing import Any, Self

import numpy as np
import polars as pl

from stratagp.core.parameters import Fixed
from stratagp.encoding.stored_rows import has_moved
from stratagp.estimators.classifier import GPClassifier
from stratagp.estimators.memory import Memory
from stratagp.estimators.regressor import GPRegressor, read_noise
from stratagp.estimators.sources import Given
from stratagp.estimators.target_scale import TargetScale
from stratagp.estimators.targets import class_codes, in_order_of, read_labels, read_numbers
from stratagp.estimators.updating import Updatable
from stratagp.objectives import Summary

# Between the targets on two scales. Neighbouring logarithms, between which chance may choose, lie above it.
_LEAST_CORRELATION = 0.9


class UpdatableRegressor(GPRegressor, Updatable):
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, noise_std: Any = None) -> Self:
        """Learn from more rows, without the earlier ones. The first call is a `fit`, and takes the same arguments."""
        self._partial_fit(Given(X, y, sample_weight, noise_std))
        return self

    def _own_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        values = read_numbers(given.y, n_rows)[1]
        return values, read_noise(given.noise_std, values.shape)

    def _with_remembered(self, given: Given, n_rows: int, memory: Memory) -> tuple[Given, np.ndarray]:
        values = in_order_of(self.target_names_, *read_numbers(given.y, n_rows))
        y = pl.DataFrame(np.vstack([values, memory.targets]), list(self.target_names_), orient="row")
        noise_std = np.vstack([read_noise(given.noise_std, values.shape), memory.noise_std])
        return Given(None, y, noise_std=noise_std if noise_std.any() else None), ~np.isnan(values).all(axis=1)

    def _keep_target_scale(self, given: Given, fitted: dict[str, Any], drift: float) -> bool:
        old, new = self._scale, fitted["_scale"]
        if old.shifted_log and (new.usual_known_variance.any() or not self._may_log(len(self.target_names_))):
            return False
        if self._has_counts():
            return True
        values, weight = read_numbers(given.y, len(given.X))[1], given.sample_weight
        before, after = old.to_model(values), new.to_model(values)
        moved = TargetScale.fit(before, weight)
        correlation = TargetScale.fit(moved.to_model(before) * after, weight).centre
        is_reshaped = (old.is_logged | new.is_logged) & (correlation < _LEAST_CORRELATION)
        if has_moved(0, 1, moved.centre, moved.scale, drift) or is_reshaped.any():
            return False
        fitted["_scale"] = old.with_noise_of(new)
        return True

    def _carried_over(self, summary: Summary, fitted: dict[str, Any]) -> Summary:
        """Between two logarithms, this is the tangent at each anchor."""
        old, new, before = self._scale, fitted["_scale"], summary.centre.value.T
        after = new.to_model(old.to_units(before))
        ratio = (new.slope(after) / old.slope(before)).T
        slope, precision = summary.slope.value * ratio, summary.precision.value * ratio[:, None] * ratio[..., None]
        return Summary(summary.anchors, *map(Fixed, (after.T, slope, precision)))


class UpdatableClassifier(GPClassifier, Updatable):
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, and any new classes in them, without the earlier rows. The first call is a `fit`.

        `classes` may name classes that have not appeared yet. It is needed only if the first rows have just one.
        """
        self._partial_fit(Given(X, y, sample_weight, classes=classes))
        return self

    def _own_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return self._model_targets(given, n_rows, fitted)

    def _with_remembered(self, given: Given, n_rows: int, memory: Memory) -> tuple[Given, np.ndarray]:
        known = self.classes_.tolist()

        def as_known(labels: np.ndarray, present: np.ndarray) -> list[Any]:
            """In the model's own spelling, since a later file may give "1" for 1."""
            codes = class_codes(self.classes_, labels, present)
            named = [known[code] if code >= 0 else label for code, label in zip(codes, labels.tolist(), strict=True)]
            return [label if has_one else None for label, has_one in zip(named, present, strict=True)]

        _, labels, present = read_labels(given.y, n_rows)
        y = as_known(labels, present) + [known[int(code)] for code in memory.targets[:, 0]]
        declared = np.ravel([] if given.classes is None else given.classes)
        classes = known + as_known(declared, np.ones(len(declared), bool))
        return Given(None, np.array(y, object), classes=np.array(classes, object)), present

    def _old_codes(self, fitted: dict[str, Any]) -> np.ndarray:
        return class_codes(self.classes_, fitted["classes_"], np.ones(len(fitted["classes_"]), bool))

    def _carried_over(self, summary: Summary, fitted: dict[str, Any]) -> Summary | None:
        """The summary says nothing about a new class."""
        classes, parts = fitted["classes_"], (summary.centre, summary.slope, summary.precision)
        if len(classes) == len(self.classes_):
            return summary
        if len(summary.centre.value) != len(self.classes_):
            return None  # The probit's one function has no counterpart among several classes.
        codes = self._old_codes(fitted)
        return Summary(
            summary.anchors, *(Fixed(np.concatenate([own.value, 0 * own.value[:1]])[codes]) for own in parts)
        )
