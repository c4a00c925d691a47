"""The user's rows, parsed and checked once, in their own units."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import counted
from stratagp.common.row_numbers import named_rows
from stratagp.common.shapes import Cells, Rows
from stratagp.common.stored_values import Contents
from stratagp.encoding.cells import says_failed
from stratagp.encoding.frames import view_inputs
from stratagp.encoding.inputs import InputEncoder
from stratagp.encoding.row_labels import read_fidelity, read_groups, read_times, with_events
from stratagp.encoding.target_columns import (
    class_codes,
    read_columns,
    read_labels,
    read_noise,
    read_numbers,
    read_weights,
)

_FEWEST_GROUPS = 3
Result = TypeVar("Result")


class Stream(Protocol):
    """A table that is read from disk in pieces, and never held in memory as a whole."""

    @property
    def n_rows(self) -> int: ...

    def draw(self, n_rows: int, seed: int) -> tuple[int, Iterator["Dataset"]]:
        """Return this process's share of `n_rows` random rows: their count, and an iterator over pieces of them.

        The rows are weighted to represent the whole table.
        """


@dataclass(frozen=True)
class Weighting:
    """How the sample weights were normalised, so that an update can put its weights on the same scale."""

    unit: float = 1.0  # the weight, as given, of a typical row
    column: str | None = None  # the column of weights, if the rows came from a file


@dataclass(frozen=True, eq=False)
class Dataset:
    """The arguments of `fit`, parsed. If there is a `stream`, the other fields hold a sample of its rows."""

    inputs: Any  # X, as the user gave it
    target_names: tuple[str, ...]
    targets: Cells  # numbers, or indices into `labels`; NaN where there is none
    weight: Float[np.ndarray, " rows"]
    noise_std: Cells
    censoring: Cells  # see `Measurements`
    groups: Shaped[np.ndarray, " rows"] | None = None
    times: Float[np.ndarray, " rows"] | None = None
    fidelity: Float[np.ndarray, " rows"] | None = None
    labels: Shaped[np.ndarray, " classes"] | None = None
    has_weights: bool = False  # whether the user gave sample weights
    has_fidelity_words: bool = False
    has_events: bool = False  # whether the targets are lifetimes
    event_column: str | None = None  # the name of the column of events, if it is known
    failed_rows: tuple[int, ...] = ()  # the runs whose target cell says "failed"
    weighting: Weighting = field(default_factory=Weighting)
    n_earlier: int = 0  # in an update: how many of the rows, at the top, come from earlier fits
    stream: Stream | None = None
    reading_rules: Contents | None = None  # how the rows' file was parsed

    @classmethod
    def parse(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        noise_std: Any = None,
        groups: Any = None,
        time: Any = None,
        fidelity: Any = None,
        event: Any = None,
        *,
        classifies: bool,
        image_shape: tuple[int, ...] = (),
    ) -> "Dataset":
        n_rows = view_inputs(X, image_shape).shape[0]
        weight = read_weights(sample_weight, n_rows)
        levels, has_words = read_fidelity(fidelity, n_rows)
        belonging = (read_groups(groups, n_rows), read_times(time, n_rows), levels)
        given = (sample_weight is not None, has_words, event is not None)
        if not classifies:
            names, measured = read_numbers(y := read_columns(y, n_rows), n_rows)
            values, censoring = with_events(measured, event)
            data = cls(
                X, names, values, weight, read_noise(noise_std, values.shape), censoring, *belonging, None, *given
            )
            return replace(data, failed_rows=tuple(np.flatnonzero(np.any([*map(says_failed, y)], axis=0)).tolist()))
        name, labels, present = read_labels(y, n_rows)
        # A label that occurs only in rows of weight 0 is not a class.
        rows = np.flatnonzero(present & (weight > 0))
        distinct = labels[list(dict(zip(labels[rows].tolist(), rows, strict=True)).values())]
        codes, zeros = np.where(present, 0, np.nan), np.zeros((n_rows, 1))
        codes[rows] = class_codes(distinct, labels[rows])
        return cls(X, (name,), codes[:, None], weight, zeros, zeros, *belonging, distinct, *given)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def has_target(self) -> Bool[np.ndarray, " rows"]:
        return ~np.isnan(self.targets).all(axis=1)

    @property
    def has_failed(self) -> Bool[np.ndarray, " rows"]:
        return np.isin(np.arange(len(self)), self.failed_rows)

    @property
    def used(self) -> Bool[np.ndarray, " rows"]:
        """A mask of the rows that take part in training: those with a target and a positive weight."""
        return self.has_target & (self.weight > 0)

    @property
    def counts(self) -> Bool[np.ndarray, " rows"]:
        """A mask of the rows that count: those used in training, and failed runs. No other row may affect the model."""
        return (self.has_target | self.has_failed) & (self.weight > 0)

    @property
    def n_unsampled_rows(self) -> int:
        """The number of the stream's rows that are not in this sample, or 0 if there is no stream."""
        return max(self.stream.n_rows - (len(self) - self.n_earlier), 0) if self.stream else 0

    def on_counted_inputs(self, function: Callable[[Any], Result], image_shape: tuple[int, ...] = ()) -> Result:
        """Call the function on the inputs of only those rows that are used in training or are failed runs."""
        if (counts := self.counts).all():
            return function(self.inputs)
        try:
            return function(view_inputs(self.inputs, image_shape).take(np.flatnonzero(counts)))
        except InputError:
            # Call it again on all rows, to raise the same error with the row's number in the whole table.
            function(self.inputs)
            raise

    def encoded(self, encoder: InputEncoder) -> Rows:
        """Return the encoded inputs, with zeros in the rows that are outside the mask `counts`."""
        some = self.on_counted_inputs(encoder.transform, encoder.image_shape)
        if len(some) == len(self):
            return some
        x = np.zeros((len(self), encoder.width))
        x[self.counts] = some
        return x

    def rows_in_words(self, rows: Int[np.ndarray, " some"]) -> str:
        """Name rows for a message. In an update, the new rows are counted from their own first one."""
        given = rows[rows >= self.n_earlier] - self.n_earlier
        parts = [named_rows(given)] if len(given) else []
        parts += [counted(len(rows) - len(given), "earlier row")] * (len(given) < len(rows))
        return " and ".join(parts)

    def with_weights_over(self, unit: float) -> "Dataset":
        return replace(
            self, weight=self.weight / unit, weighting=replace(self.weighting, unit=self.weighting.unit * unit)
        )

    def with_labels_first(self, known: Shaped[np.ndarray, " classes"]) -> "Dataset":
        """Renumber the classes so that the `known` ones come first. A label such as "1" matches a known 1."""
        assert self.labels is not None
        codes = class_codes(known, self.labels)
        labels = np.array(known.tolist() + self.labels[codes < 0].tolist(), object)
        codes[codes < 0] = np.arange(len(known), len(labels))
        targets = self.targets.copy()
        targets[self.used] = codes[targets[self.used].astype(int)]
        return replace(self, targets=targets, labels=labels)

    def warn_of_empty_targets(self) -> None:
        if n_empty := np.sum(~self.has_target & ~self.has_failed):
            n_given = len(self) - self.n_earlier
            warnings.warn(f"Left out {n_empty:,} of {n_given:,} rows: no target.", DataWarning, stacklevel=4)

    def check_for_fitting(self) -> None:
        used = self.used
        if not self.weight.any():
            raise InputError("Every sample_weight is zero. At least one weight must be above zero.")
        if used.sum() < 2:
            raise InputError(f"Fitting needs at least 2 rows with a target, but there is {used.sum()} sample.")
        self.warn_of_empty_targets()
        for name, column, limits in zip(self.target_names, self.targets[used].T, self.censoring[used].T, strict=True):
            if np.isnan(column).all():
                raise InputError(f"The target {name!r} is empty in every row.")
            if np.all(np.isnan(column) | (limits != 0)):
                needs = "units that failed" if self.has_events else "measured values"
                raise InputError(f"The target {name!r} holds only limits. Fitting needs some {needs} too.")
        for kind, labels in {"groups": self.groups, "times": self.times}.items():
            if labels is not None and (count := len(set(labels[used]))) < _FEWEST_GROUPS:
                raise InputError(
                    f"Holding out rows by their {kind} needs at least {_FEWEST_GROUPS} different ones, not {count}."
                )
