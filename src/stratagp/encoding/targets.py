"""The encoders that convert targets, whether numbers or classes, to what a model sees."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Shaped

from stratagp.common.errors import InputError
from stratagp.common.row_numbers import named_rows
from stratagp.common.shapes import Cells
from stratagp.common.stored_values import Contents
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.row_labels import with_events
from stratagp.encoding.target_columns import Measurements, class_codes, in_order_of, read_in_order, read_labels
from stratagp.encoding.target_scale import TargetScale

_MOST_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Numbers:
    """Encodes numeric targets on a standardised scale."""

    names: tuple[str, ...]
    scale: TargetScale

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        used = data.used
        return cls(data.target_names, TargetScale.fit(data.targets[used], data.weight[used], data.noise_std[used]))

    @property
    def logged(self) -> tuple[str, ...]:
        return tuple(name for name, is_logged in zip(self.names, self.scale.is_logged, strict=True) if is_logged)

    def conform(self, data: Dataset) -> Dataset:
        """Return the rows with their targets in this encoder's order."""
        targets, noise_std, censoring = (
            in_order_of(self.names, data.target_names, cells)
            for cells in (data.targets, data.noise_std, data.censoring)
        )
        return replace(data, target_names=self.names, targets=targets, noise_std=noise_std, censoring=censoring)

    def within(self, bounds: Bounds | None) -> Self:
        return replace(self, scale=replace(self.scale, bounds=bounds))

    def within_shown(self, bounds: Bounds | None, data: Dataset) -> Self:
        """Return a copy with these bounds, less any inferred lower bound that the data does not support.

        A lower bound that the user did not give is kept only if several targets are exactly zero, or if a logarithm was
        chosen because the scatter shrinks towards the low values.
        """
        if bounds is None:
            return self
        shrinks = self.scale.shifted_log is not None and self.scale.shifted_log.rate > 0
        is_shown = bounds.is_given | shrinks | (np.sum(data.targets[data.used] == 0, axis=0) > 1)
        bounds = bounds._replace(low=np.where(is_shown, bounds.low, -np.inf))
        return self.within(bounds if np.isfinite(bounds[:2]).any() else None)

    def censoring(self, data: Dataset) -> Cells:
        """Return -1 or 1 for each cell that is a detection limit or is piled on a bound, and 0 for any other."""
        data, bounds = self.conform(data), self.scale.bounds
        if bounds is None:
            return data.censoring
        if np.any(bounds.is_given & ((data.targets < bounds.low) | (data.targets > bounds.high))):
            raise InputError("A target lies outside its bounds. Mend the cell, or widen the bounds.")
        return np.where(data.censoring, data.censoring, bounds.censoring(data.targets))

    def encode(self, data: Dataset) -> tuple[Cells, Cells]:
        """Return the targets as a model sees them, and the variances of their known errors on that scale."""
        data = self.conform(data)
        z = self.scale.to_model(data.targets)
        return z, (data.noise_std / self.scale.slope(np.nan_to_num(z))) ** 2

    def align(self, y: Any, n_rows: int, event: Any = None) -> Measurements:
        """Read true values to judge predictions by. They are matched by name, and stay in their own units."""
        if event is not None:
            raise InputError("This model was fitted without `event`, so it cannot be judged with it.")
        return read_in_order(self.names, y, n_rows)

    def to_dict(self) -> Contents:
        return {"kind": type(self).__name__, "names": self.names, "scale": self.scale.to_dict()}


def _refuse_limits(censoring: Cells) -> None:
    if censoring.any():
        raise InputError("Counts and totals take no limits such as '<5'. Use the default likelihood.")


class Counts(Numbers):
    """Encodes whole numbers from zero up, which are not rescaled."""

    are_whole = True

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        return cls(data.target_names, TargetScale.shifted(np.zeros(len(data.target_names))))

    def encode(self, data: Dataset) -> tuple[Cells, Cells]:
        if data.noise_std.any():
            raise InputError("noise_std does not apply to counts, whose noise follows from their mean.")
        _refuse_limits(data.censoring)
        y, known_variance = super().encode(data)
        for row, column in np.argwhere(~np.isnan(y) & ((y < 0) | (self.are_whole & (y % 1 != 0)))):
            needs = "A count likelihood needs whole numbers" if self.are_whole else "An exposure needs totals"
            raise InputError(
                f"{needs} from 0 up, but {named_rows([row])} of column {self.names[column]!r} holds {y[row, column]}."
            )
        return y, known_variance

    def align(self, y: Any, n_rows: int, event: Any = None) -> Measurements:
        _refuse_limits((measured := super().align(y, n_rows, event)).censoring)
        return measured


class Amounts(Counts):
    """Encodes totals over an exposure, which need not be whole."""

    are_whole = False


class Angles(Numbers):
    """Encodes a circular target in radians."""

    @classmethod
    def with_period(cls, data: Dataset, period: float) -> Self:
        """Return the encoder. Predictions run from zero, or are centred on it if any target was negative."""
        zero, start = np.zeros(1), -period / 2 * np.any(data.targets < 0, axis=0)
        return cls(data.target_names, TargetScale(zero, zero + period / (2 * np.pi), zero, wraps_at=start))


@dataclass(frozen=True, eq=False)
class Lifetimes(Numbers):
    """Encodes lifetimes.

    The time of a unit that still runs is a lower limit. A failure at time zero counts as one before `shortest`.
    """

    shortest: float = 0.0
    event_column: str | None = None

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        if not len(positive := data.targets[data.targets > 0]):
            raise InputError(f"Lifetimes must be above zero, and none in {data.target_names[0]!r} is.")
        # It is rounded down to a power of two, so that the model does not store a row's own value.
        shortest = float(2 ** np.floor(np.log2(positive.min())))
        return cls(data.target_names, TargetScale.shifted(np.zeros(1)), shortest, data.event_column)

    def _positive(self, values: Cells, censoring: Cells) -> Measurements:
        for row in np.flatnonzero(values < 0):
            raise InputError(
                f"A lifetime cannot be negative, but {named_rows([row])} of {self.names[0]!r} holds {values[row, 0]:g}."
            )
        at_zero = np.where(censoring > 0, 1e-6, 1) * self.shortest
        return Measurements(
            np.where(values == 0, at_zero, values), np.where(censoring, censoring, -1.0 * (values == 0))
        )

    def conform(self, data: Dataset) -> Dataset:
        data = super().conform(data)
        targets, censoring = self._positive(data.targets, data.censoring)
        return replace(data, targets=targets, censoring=censoring)

    def align(self, y: Any, n_rows: int, event: Any = None) -> Measurements:
        measured = read_in_order(self.names, y, n_rows)
        if event is None and not measured.censoring.any():
            raise InputError(
                "This model is of lifetimes, so judging it needs `event`, or running units would count as failed. Pass "
                "event=..., which is True for each unit that failed. For GridSearchCV or cross_validate, first call "
                "sklearn.set_config(enable_metadata_routing=True), and the `event` given there reaches `score` too."
            )
        return self._positive(*with_events(measured, event))

    def to_dict(self) -> Contents:
        return super().to_dict() | {"shortest": self.shortest, "event_column": self.event_column}


@dataclass(frozen=True, eq=False)
class Labels:
    """Encodes classes as the numbers from 0, in sorted order."""

    names: tuple[str, ...]
    classes: Shaped[np.ndarray, " classes"]

    @classmethod
    def fit(cls, data: Dataset) -> Self:
        assert data.labels is not None
        try:
            classes = np.unique(data.labels)
        except TypeError:
            raise InputError("The labels mix text and numbers. Give them all as one or the other.") from None
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise InputError(
                f"A classifier needs 2 to {_MOST_CLASSES} classes, but {data.target_names[0]!r} has "
                f"{len(classes):,} class(es)."
            )
        if classes.dtype == object and not isinstance(classes[0], str):
            classes = np.array(classes.tolist())
        return cls(data.target_names, classes)

    def conform(self, data: Dataset) -> Dataset:
        """Return the rows with their classes numbered as this encoder numbers them, and any new ones after those."""
        return replace(data.with_labels_first(self.classes), target_names=self.names)

    def encode(self, data: Dataset) -> tuple[Cells, Cells]:
        data = self.conform(data)
        assert data.labels is not None
        for label in data.labels[len(self.classes) :]:
            raise InputError(
                f"The class {label!r} of {self.names[0]!r} is too rare to have been in the sample of the rows."
            )
        return data.targets, data.noise_std

    def censoring(self, data: Dataset) -> Cells:
        return data.censoring

    def align(self, y: Any, n_rows: int) -> Cells:
        """Return each row's class number: -1 for a label that is no class, and NaN where there is no label."""
        _, labels, present = read_labels(y, n_rows)
        codes = np.full((n_rows, 1), np.nan)
        codes[present, 0] = class_codes(self.classes, labels[present])
        return codes

    def to_dict(self) -> Contents:
        dtype = "str" if self.classes.dtype.kind == "U" else self.classes.dtype.name
        return {"kind": "Labels", "names": self.names, "classes": self.classes.tolist(), "dtype": dtype}


TargetEncoder = Numbers | Labels


def target_encoder_from(stored: Contents) -> TargetEncoder:
    """Rebuild an encoder from the result of its `to_dict`."""
    if stored["kind"] != "Labels":
        kinds = {kind.__name__: kind for kind in (Numbers, Counts, Amounts, Angles, Lifetimes)}
        fields: Contents = stored | {"scale": TargetScale.from_dict(stored["scale"])}
        return kinds[fields.pop("kind")](**fields)
    if not str(stored["dtype"]).isalnum() or np.dtype(stored["dtype"]).itemsize > 8:
        raise ValueError("the classes have an unknown type")
    return Labels(stored["names"], np.array(stored["classes"], stored["dtype"]))
