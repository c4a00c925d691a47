"""From a user's columns to the finite, standardised matrix that a model sees."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.errors import DataWarning, InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import match_names, suggestion
from stratagp.encoding.cells import as_labels
from stratagp.encoding.columns import ColumnInfo
from stratagp.encoding.features import CategoryCodes, measured_features, standardise
from stratagp.encoding.frames import Inputs, view_inputs
from stratagp.encoding.learning import CONSTANT, learn_column, learn_pixels
from stratagp.encoding.values import number_values, refuse_infinity, second_values

_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class _NumberPlan:
    """The rules of an all-numeric table as arrays, so that no Python loop runs over its columns."""

    sources: Int[np.ndarray, " used"]
    targets: Int[np.ndarray, " used"]
    centre: Float[np.ndarray, " used"]
    scale: Float[np.ndarray, " used"]
    flagged: Int[np.ndarray, " flagged"]


@dataclass(frozen=True)
class InputEncoder:
    """The rules learnt from the training inputs. Build one with `fit` or `from_dict`."""

    columns: tuple[ColumnInfo, ...]
    named: bool
    owner: str = "the model"
    image_shape: tuple[int, ...] = ()

    @staticmethod
    def numbered(columns: Iterable[ColumnInfo]) -> tuple[ColumnInfo, ...]:
        """The columns, with their places in the encoded matrix."""
        placed, start = [], 0
        for column in columns:
            placed.append(replace(column, features=tuple(range(start, start + column.width))))
            start += column.width
        return tuple(placed)

    @classmethod
    def fit(cls, X: Any, *, owner: str = "the model", image_shape: tuple[int, ...] = ()) -> "InputEncoder":
        """Learn a rule for each column. With `image_shape`, all pixels of a channel share one."""
        inputs = view_inputs(X, image_shape)
        named = inputs.labels is not None
        if image_shape:
            return cls(cls.numbered(learn_pixels(inputs, image_shape)), named, owner, image_shape)
        columns = cls.numbered(
            learn_column(inputs.column(index), name, named) for index, name in enumerate(inputs.names)
        )
        if left_out := [f"{quoted(c.name)} ({c.reason})" for c in columns if c.reason not in ("", CONSTANT)]:
            _warn(f"Left out {counted(len(left_out), 'column')}: {listed(left_out)}.")
        return cls(columns, named, owner)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def width(self) -> int:
        """The number of features. If no column is of use, there is one feature, always zero."""
        return max(1, sum(column.width for column in self.columns))

    def locate(self, X: Any, needed: Sequence[str]) -> tuple[Inputs, dict[str, int]]:
        """X, and the place in it of each column: by name if both sides have names, and else by position."""
        inputs = view_inputs(X, self.image_shape)
        by_name = self.named and inputs.labels is not None
        if not by_name and inputs.shape[1] != len(self.columns):
            raise InputError(
                f"X has {inputs.shape[1]} features, but {self.owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        return inputs, self._find(inputs.names, needed) if by_name else self._places

    def transform(self, X: Any) -> Float[np.ndarray, "rows width"]:
        """Encode each row on its own, into a new array."""
        inputs, places = self.locate(X, self._used_names)
        encoded = np.zeros((inputs.shape[0], self.width))
        if inputs.matrix is not None and self._number_plan is not None:
            empties = self._encode_matrix(inputs.matrix, self._number_plan, encoded)
        else:
            empties = self._encode_columns(inputs, places, encoded)
        if empties:
            where = listed([f"{count:,} in {quoted(name)}" for name, count in empties.items()])
            _warn(
                f"The inputs have {counted(sum(empties.values()), 'empty cell')} ({where}). Each takes its "
                "column's training mean, and is marked as empty if that column had empty cells in training."
            )
        return encoded

    def to_dict(self) -> dict[str, Any]:
        columns = [column.to_dict() for column in self.columns]
        return {"named": self.named, "owner": self.owner, "columns": columns, "image_shape": list(self.image_shape)}

    @classmethod
    def from_dict(cls, stored: Any) -> "InputEncoder":
        """The inverse of `to_dict`. Raises InputError for anything that it could not have written."""
        try:
            expected = {"named": bool, "owner": str, "columns": list, "image_shape": list}
            if not isinstance(stored, dict) or {k: type(v) for k, v in stored.items()} != expected:
                raise ValueError("it has the wrong fields")
            columns = tuple(ColumnInfo.from_dict(column) for column in stored["columns"])
            features = [index for column in columns for index in column.features]
            if not columns or len({column.name for column in columns}) < len(columns):
                raise ValueError("its column names are missing or repeated")
            if features != list(range(len(features))):
                raise ValueError("its features are out of order")
        except (ValueError, OverflowError) as error:
            raise InputError(f"The stored column encoding is damaged: {error}.") from None
        return cls(columns, stored["named"], stored["owner"], tuple(stored["image_shape"]))

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the caches, so that using an encoder does not change its pickle.
        return type(self), (self.columns, self.named, self.owner, self.image_shape)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _used_names(self) -> list[str]:
        return [column.name for column in self._used]

    @cached_property
    def _used(self) -> tuple[ColumnInfo, ...]:
        return tuple(column for column in self.columns if column.features)

    @cached_property
    def _codes(self) -> dict[str, CategoryCodes]:
        return {column.name: CategoryCodes(column) for column in self._used if column.kind == "category"}

    @cached_property
    def _number_plan(self) -> _NumberPlan | None:
        if any(column.kind != "number" for column in self._used):
            return None
        return _NumberPlan(
            sources=np.flatnonzero([bool(column.features) for column in self.columns]),
            targets=np.array([column.features[0] for column in self._used], dtype=np.intp),
            centre=np.array([column.centre for column in self._used]),
            scale=np.array([column.scale for column in self._used]),
            flagged=np.flatnonzero([column.n_empty for column in self._used]),
        )

    def _find(self, available: tuple[str, ...], needed: Sequence[str]) -> dict[str, int]:
        found = match_names(self.names, available)
        if missing := [name for name in needed if name not in found]:
            spare = [name for name in available if name not in found.values()]
            hint = suggestion(missing[0], spare) if spare else ""
            raise InputError(
                f"The data lacks {counted(len(missing), 'column')} that {self.owner} was fitted with: "
                f"{listed([quoted(name) for name in missing])}. {hint if hint.endswith('?') else ''}".strip()
            )
        index = {name: place for place, name in enumerate(available)}
        return {name: index[match] for name, match in found.items()}

    def _encode_matrix(
        self,
        matrix: Float[np.ndarray, "rows columns"],
        plan: _NumberPlan,
        out: Float[np.ndarray, "rows width"],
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
                values[empty] = 0
                out[rows, plan.targets[plan.flagged] + 1] = empty[:, plan.flagged]
                empties += empty.sum(axis=0)
            out[rows, plan.targets] = values
        return {self._used[index].name: int(empties[index]) for index in np.flatnonzero(empties)}

    def _encode_columns(
        self, inputs: Inputs, places: dict[str, int], out: Float[np.ndarray, "rows width"]
    ) -> dict[str, int]:
        empties, unknown = {}, []
        for column in self._used:
            series = inputs.column(places[column.name])
            if column.kind == "category":
                labels = as_labels(series)
                features, new = self._codes[column.name].encode(labels)
                empties[column.name] = labels.null_count()
                if new:
                    unknown.append(f"column {quoted(column.name)} has {listed([quoted(n) for n in new], 3)}")
            else:
                if column.kind == "date":
                    values = second_values(series, column.name, column.clock)
                else:
                    values = number_values(series, column.name)
                features = measured_features(column, values)
                empties[column.name] = int(np.isnan(values).sum())
            out[:, column.features[0] : column.features[-1] + 1] = features
        if unknown:
            _warn(f"A new category, not seen in training, is taken as the average one: {'; '.join(unknown)}.")
        return {name: count for name, count in empties.items() if count}


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
