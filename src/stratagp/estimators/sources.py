"""Where training rows come from: memory, or files whose columns are named in place of y and the weights."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from stratagp.common.errors import DataWarning, InputError
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding import as_classes
from stratagp.models import DeepGP
from stratagp.objectives import Summary
from stratagp.tables import Scan, TableFiles
from stratagp.training import Checkpoint
from stratagp.training.blocks import Blocks


class Given(NamedTuple):
    """The arguments of `fit` that have a value for each row."""

    X: Any
    y: Any
    sample_weight: Any = None
    noise_std: Any = None
    classes: Any = None  # labels that may not have appeared yet


@dataclass(frozen=True)
class Files:
    scan: Scan
    targets: list[str]
    extras: list[str | None]  # the columns for sample_weight and noise_std
    classifies: bool
    classes: Any

    @classmethod
    def of(cls, given: Given, classifies: bool, rules: dict[str, Any] | None = None) -> "Files | None":
        """None if the rows are in memory."""
        source, y, *extras, classes = given
        if not isinstance(source, str | os.PathLike | TableFiles | Scan):
            return None
        targets = [*y] if isinstance(y, list | tuple) else [y]
        if not targets or not all(
            isinstance(name, str) for name in targets + [own for own in extras if own is not None]
        ):
            raise InputError("When X is a file, y must be a column's name or a list of names, and so must weights.")
        if not isinstance(source, Scan):
            files = source if isinstance(source, TableFiles) else TableFiles(source)
            source = files.scan(targets, rules, current_process_group())
        column = source.table.column
        return cls(
            source, [*dict.fromkeys(map(column, targets))], [own and column(own) for own in extras], classifies, classes
        )

    def sample(self) -> Given:
        frame, is_extra = self.scan.table.frame, self.scan.is_extra
        # For a numeric target the rare values are outliers, of which a fair sample must not have too many.
        return self.given(
            frame if self.classifies or is_extra is None or not self.scan.pieces else frame.filter(~is_extra)
        )

    def given(self, frame: pl.DataFrame) -> Given:
        y = pl.DataFrame([frame[name] for name in self.targets])
        one = as_classes(y.to_series()) if self.classifies else y.to_series()
        X = frame[[name for name in frame.columns if name not in self.targets + self.extras]]
        weight, noise_std = (name and frame[name] for name in self.extras)
        return Given(X, one if y.width == 1 else y, weight, noise_std, self.classes)

    def blocks(
        self, batch_of: Callable[[Given], Batch], rows_needed: int, seed: int, extra: Batch | None = None
    ) -> Blocks:
        """This process's part of the rows that a run will see, and any `extra` ones, shuffled."""
        scan, processes = self.scan, current_process_group()
        n_rows = min(scan.n_own_rows, -(-rows_needed // processes.n_processes))

        def pieces() -> Iterator[Batch]:
            for frame in scan.frames(n_rows, seed):
                try:
                    # The sample has already drawn these warnings.
                    with warnings.catch_warnings(category=DataWarning, action="ignore"):
                        batch = batch_of(self.given(frame))
                except InputError as error:
                    raise InputError(f"{error} (Rows are counted within one part of the data.)") from None
                yield batch._replace(weight=batch.weight * (scan.n_own_rows / n_rows))
            if extra is not None:
                yield extra

        return Blocks.shuffled(pieces(), n_rows + (0 if extra is None else len(extra.x)), seed, processes)


@dataclass(frozen=True)
class Earlier:
    """What an update takes over. The arrays have a value for each new row, and then for each remembered one."""

    summary: Summary | None  # as training weighs it
    whole_summary: Summary | None
    model: DeepGP | None  # to start from, unless the inputs are encoded anew
    old_codes: Int[np.ndarray, " classes"] | None  # each class's earlier number, or -1
    own_weight: Float[np.ndarray, " rows"]
    stands_for: Float[np.ndarray, " rows"]
    n_new: int  # of the rows of `Job.data`, which come first
    n_seen: int


@dataclass(frozen=True)
class Job:
    """What an estimator trains on. If there is a `stream`, `data` is a sample of it."""

    data: Batch
    given: Given
    used: Bool[np.ndarray, " rows"]  # which of the given rows are in `data`
    checkpoint: Checkpoint | None = None
    # From the number of rows that a run will see, and a seed.
    stream: Callable[[int, int], Blocks] | None = None
    earlier: Earlier | None = None

    def whole_table(self, owner: str) -> Batch:
        if self.stream is not None:
            raise InputError(f"{owner} needs every row in one process's memory. Use DeepGPRegressor for this table.")
        return self.data
