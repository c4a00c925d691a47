"""Encodes a user's columns as the finite, standardised matrix that a model sees."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import match_names, suggestion
from stratagp.encoding.columns import CONSTANT, RowCount, is_more_common
from stratagp.encoding.frames import Inputs, view_inputs
from stratagp.encoding.learning import ROW_FORMAT, Column, learn_column, learn_pixels, with_shared_scale
from stratagp.encoding.number_column import standardise
from stratagp.encoding.plain_cells import plain_row
from stratagp.encoding.validation import Stored
from stratagp.encoding.values import refuse_infinity

_BLOCK_CELLS = 1 << 16
_MAY_BE_EMPTY = "If their values are unknown, add the columns and leave their cells empty."


@dataclass(frozen=True)
class _NumberPlan:
    """The rules of an all-numeric table as arrays, so that no Python loop runs over its columns."""

    sources: Int[np.ndarray, " used"]
    targets: Int[np.ndarray, " used"]
    centre: Float[np.ndarray, " used"]
    scale: Float[np.ndarray, " used"]
    flagged: Int[np.ndarray, " flagged"]


@dataclass(frozen=True)
class InputEncoder(Stored):
    """Encodes inputs by rules that were learnt from the training rows. Build one with `fit` or `from_dict`."""

    columns: tuple[Column, ...]
    named: bool
    owner: str = "the model"
    image_shape: tuple[int, ...] = ()
    keys: tuple[str, ...] = ()  # a training frame's labels, if they were numbers or tuples rather than names
    n_rows: RowCount = 0  # the number of training rows, or 0 if that is not known

    def __post_init__(self) -> None:
        if not len(set(self.names)) == len(self.columns) > 0 or len(self.keys) not in (0, len(self.columns)):
            raise ValueError("its column names are missing or repeated")
        start = 0
        for column in self.columns:
            if column.features != tuple(range(start, start := start + column.width)):
                raise ValueError("its features are out of order")

    @staticmethod
    def numbered(columns: Iterable[Column]) -> tuple[Column, ...]:
        """Return the columns with their `features` set to consecutive indices of the encoded matrix."""
        placed, start = [], 0
        for column in columns:
            placed.append(replace(column, features=tuple(range(start, start + column.width))))
            start += column.width
        return tuple(placed)

    @classmethod
    def fit(
        cls,
        X: Any,
        *,
        owner: str = "the model",
        image_shape: tuple[int, ...] = (),
        row_format: int = ROW_FORMAT,
        declared: Mapping[str, Column] = {},
    ) -> "InputEncoder":
        """Learn an encoder for each column that has no `declared` one. The pixels of an image's channel share one."""
        inputs = view_inputs(X, image_shape)
        named = inputs.labels is not None
        if image_shape:
            return cls(cls.numbered(learn_pixels(inputs, image_shape)), named, owner, image_shape, inputs.keys)
        learnt = [
            declared.get(name) or learn_column(inputs.column(i), name, named, row_format)
            for i, name in enumerate(inputs.names)
        ]
        columns = cls.numbered(learnt if row_format == 1 else with_shared_scale(learnt, inputs.column))
        if left_out := [f"{quoted(c.name)} ({c.reason})" for c in columns if c.reason not in ("", CONSTANT)]:
            _warn(f"Left out {counted(len(left_out), 'column')}: {listed(left_out)}.")
        if empties := {column.name: column.n_empty for column in columns if column.n_empty}:
            _warn(f"{_in_words(empties)} Each takes its column's mean, and is marked as empty.")
        return cls(columns, named, owner, keys=inputs.keys, n_rows=inputs.shape[0])

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def width(self) -> int:
        """The number of features. If no column is of use, there is one feature, always zero."""
        return max(1, sum(column.width for column in self.columns))

    @property
    def categories(self) -> tuple[range, ...]:
        """The ranges of features that hold labels and not amounts: each category's, and each text's word IDs."""
        return tuple(column.label_features for column in self.columns if column.kind in ("category", "text"))

    def locate(self, X: Any, needed: Sequence[str]) -> tuple[Inputs, dict[str, int]]:
        """Return a view of X, and each training column's index in it.

        Columns are matched by name if both sides have names, and else by position.
        """
        inputs = view_inputs(X, self.image_shape)
        if self.named and inputs.labels is not None:
            return inputs, self._find(self.names, inputs.labels, needed)
        if not set(self.keys).isdisjoint(inputs.keys):
            return inputs, self._find(self.keys, inputs.keys, needed)
        if inputs.shape[1] != len(self.columns):
            raise InputError(
                f"X has {inputs.shape[1]} features, but {self.owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return inputs, self._places

    def in_order_of(self, X: Any, values: Float[np.ndarray, "*rows columns"]) -> Float[np.ndarray, "*rows given"]:
        """Move values from the order of the training columns to that of X, with zeros for X's other columns."""
        inputs, places = self.locate(X, self._used_names)
        ordered = np.zeros((*values.shape[:-1], inputs.shape[1]))
        ordered[..., list(places.values())] = values[..., [self._places[name] for name in places]]
        return ordered

    def transform(self, X: Any, keep_gaps: bool = False) -> Float[np.ndarray, "rows width"]:
        """Encode the rows into a new array. No row's result depends on the other rows.

        A gap is an empty cell in a column that had none in training. It becomes NaN with `keep_gaps`, and otherwise the
        column's training mean.
        """
        inputs, places = self.locate(X, self._used_names)
        if inputs.shape[0] == 1 and (row := plain_row(self._used, X, places)) is not None:
            return row
        encoded = np.zeros((inputs.shape[0], self.width))
        if inputs.matrix is not None and self._number_plan is not None:
            empties = self._encode_matrix(inputs.matrix, self._number_plan, encoded)
        else:
            empties = self._encode_columns(inputs, places, encoded)
        if not empties:
            return encoded
        usual = {column.name: column.n_empty for column in self._used if column.name in empties}
        has_gaps = not all(usual.values())
        if surprising := {
            name: count
            for name, count in empties.items()
            if not (usual[name] and self.n_rows) or is_more_common(count, len(encoded), usual[name], self.n_rows)
        }:
            rule = (
                "Where training had none, a cell is filled from several similar rows, which widens the interval."
                if keep_gaps and has_gaps
                else "Each takes its column's training mean, and is marked as empty if that column had any in training."
            )
            _warn(f"{_in_words(surprising)} Training had far fewer. {rule}")
        return encoded if keep_gaps or not has_gaps else np.nan_to_num(encoded, copy=False)

    def __getstate__(self) -> dict[str, object]:
        # Without the caches, so that using an encoder does not change its pickle.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _used_names(self) -> list[str]:
        return [column.name for column in self._used]

    @cached_property
    def _used(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.features)

    @cached_property
    def _number_plan(self) -> _NumberPlan | None:
        if any(column.kind != "number" or column.outliers for column in self._used):
            return None
        return _NumberPlan(
            sources=np.flatnonzero([bool(column.features) for column in self.columns]),
            targets=np.array([column.features[0] for column in self._used], dtype=np.intp),
            centre=np.array([column.centre for column in self._used]),
            scale=np.array([column.scale for column in self._used]),
            flagged=np.flatnonzero([column.n_empty for column in self._used]),
        )

    def _find(self, labels: tuple[str, ...], available: tuple[str, ...], needed: Sequence[str]) -> dict[str, int]:
        found, label_of = match_names(labels, available), dict(zip(self.names, labels, strict=True))
        if missing := [label_of[name] for name in needed if label_of[name] not in found]:
            spare = [name for name in available if name not in found.values()]
            hint = suggestion(missing[0], spare) if spare else ""
            raise InputError(
                f"The data lacks {counted(len(missing), 'column')} that {self.owner} was fitted with: "
                f"{listed([quoted(name) for name in missing])}. {hint if hint.endswith('?') else _MAY_BE_EMPTY}"
            )
        index = {name: place for place, name in enumerate(available)}
        return {name: index[found[label]] for name, label in label_of.items() if label in found}

    def _encode_matrix(
        self, matrix: Float[np.ndarray, "rows columns"], plan: _NumberPlan, out: Float[np.ndarray, "rows width"]
    ) -> dict[str, int]:
        empties = np.zeros(len(plan.sources), dtype=np.intp)
        # In blocks, so that the scratch arrays stay in cache and do not grow with the row count.
        step = max(1, _BLOCK_CELLS // matrix.shape[1])
        for start in range(0, len(matrix), step):
            block, rows = matrix[start : start + step], slice(start, start + step)
            values = standardise(block[:, plan.sources], plan.centre, plan.scale)
            if not np.isfinite(block).all():
                if len(infinite := np.argwhere(np.isinf(block))):
                    row, index = map(int, infinite[0])
                    refuse_infinity(start + row, self.names[index], float(block[row, index]))
                empty = np.isnan(values)
                values[:, plan.flagged] = np.nan_to_num(values[:, plan.flagged])
                out[rows, plan.targets[plan.flagged] + 1] = empty[:, plan.flagged]
                empties += empty.sum(axis=0)
            out[rows, plan.targets] = values
        return {self._used[index].name: int(empties[index]) for index in np.flatnonzero(empties)}

    def _encode_columns(
        self, inputs: Inputs, places: dict[str, int], out: Float[np.ndarray, "rows width"]
    ) -> dict[str, int]:
        empties, unknown = {}, []
        for column in self._used:
            features, is_empty, new = column.encode(inputs.column(places[column.name]))
            empties[column.name] = int(is_empty.sum())
            if not column.n_empty:
                features[is_empty] = np.nan
            if new:
                unknown.append(f"column {quoted(column.name)} has {listed([*map(quoted, new)], 3)}")
            out[:, column.features[0] : column.features[-1] + 1] = features
        if unknown:
            _warn(f"A new category, not seen in training, is taken as the average one: {'; '.join(unknown)}.")
        return {name: count for name, count in empties.items() if count}


def _in_words(empties: dict[str, int]) -> str:
    where = listed([f"{count:,} in {quoted(name)}" for name, count in empties.items()])
    return f"The inputs have {counted(sum(empties.values()), 'empty cell')} ({where})."


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
