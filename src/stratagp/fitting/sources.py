"""Turns the arguments of `fit` into a `Dataset`. X may be a file, and the other arguments then name its columns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.names import resolve_name
from stratagp.common.stored_values import Contents
from stratagp.core.cluster import current_process_group
from stratagp.encoding import as_classes, as_frame
from stratagp.encoding.dataset import Dataset, Weighting
from stratagp.tables import Scan, TableFiles


class PerRow(NamedTuple):
    """The arguments of `fit` that have a value for each row, or name a column."""

    sample_weight: Any = None
    noise_std: Any = None
    groups: Any = None
    time: Any = None
    fidelity: Any = None
    event: Any = None

    def split(self, frame: pl.DataFrame, targets: Sequence[str] = ()) -> tuple[pl.DataFrame, "PerRow"]:
        """Return the frame's inputs, and these arguments with each name replaced by its column.

        The time column also remains among the inputs.
        """
        names = {
            kind: resolve_name(name, frame.columns) for kind, name in self._asdict().items() if isinstance(name, str)
        }
        taken = {*targets, *(name for kind, name in names.items() if kind != "time")}
        inputs = pl.DataFrame([column for column in frame if column.name not in taken])
        return inputs, self._replace(**{kind: frame[name] for kind, name in names.items()})


@dataclass(frozen=True)
class _Files:
    """A table on disk. It gives a sample as a `Dataset`, and is that sample's `Stream` if it has more rows."""

    scan: Scan
    targets: list[str]
    extras: PerRow  # These arguments hold the names of columns.
    classifies: bool
    image_shape: tuple[int, ...]

    @property
    def n_rows(self) -> int:
        return self.scan.n_rows

    def parse(self, frame: pl.DataFrame) -> Dataset:
        y = pl.DataFrame([frame[name] for name in self.targets])
        inputs, extras = self.extras.split(frame, self.targets)
        data = Dataset.parse(
            inputs,
            as_classes(y.to_series()) if self.classifies and y.width == 1 else y,
            *extras,
            classifies=self.classifies,
            image_shape=self.image_shape,
        )
        return replace(data, event_column=self.extras.event)

    def sample(self) -> Dataset:
        scan, frame = self.scan, self.scan.table.frame
        # The scan adds rows with rare targets. For a regression those are outliers that would bias the sample.
        if scan.pieces and scan.is_extra is not None and not self.classifies:
            frame = frame.filter(~scan.is_extra)
        stream, weighting = self if scan.pieces else None, Weighting(column=self.extras.sample_weight)
        return replace(self.parse(frame), weighting=weighting, stream=stream, reading_rules=scan.table.rules)

    def draw(self, n_rows: int, seed: int) -> tuple[int, Iterator[Dataset]]:
        n_own = min(self.scan.n_own_rows, -(-n_rows // current_process_group().n_processes))

        def weighted(frame: pl.DataFrame) -> Dataset:
            try:
                piece = self.parse(frame)
            except InputError as error:
                raise InputError(f"{error} (Rows are counted within one part of the data.)") from None
            return replace(piece, weight=piece.weight * (self.scan.n_own_rows / n_own))

        return n_own, map(weighted, self.scan.frames(n_own, seed))


def read_dataset(
    X: Any, y: Any, extras: PerRow, *, classifies: bool, image_shape: tuple[int, ...], reading_rules: Contents | None
) -> Dataset:
    """Parse the arguments of `fit`. If X is a large file, the result is a sample with a stream of all its rows."""
    if not isinstance(X, str | os.PathLike | TableFiles | Scan):
        event_column = extras.event if isinstance(extras.event, str) else getattr(extras.event, "name", None)
        if any(isinstance(name, str) for name in extras):
            X, extras = extras.split(as_frame(X))
        data = Dataset.parse(X, y, *extras, classifies=classifies, image_shape=image_shape)
        return replace(data, event_column=event_column if isinstance(event_column, str) else None)
    targets = [*y] if isinstance(y, list | tuple) else [y]
    if not targets or not all(
        isinstance(name, str) for name in targets + [name for name in extras if name is not None]
    ):
        raise InputError("When X is a file, y must be a column's name or a list of names, and so must the rest.")
    if not isinstance(X, Scan):
        X = (X if isinstance(X, TableFiles) else TableFiles(X)).scan(targets, reading_rules, current_process_group())
    targets = [*dict.fromkeys(map(X.table.column, targets))]
    extras = PerRow(*(name and X.table.column(name) for name in extras))
    return _Files(X, targets, extras, classifies, image_shape).sample()
