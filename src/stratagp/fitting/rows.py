"""Prepares encoded rows for training: one batch in memory, and for a streamed file also blocks on disk."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import DataWarning, InputError
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import Numbers, TargetEncoder
from stratagp.fitting.contracts import Context, Table
from stratagp.training.blocks import Blocks


def training_rows(x: Float[np.ndarray, "rows width"], targets: TargetEncoder, data: Dataset) -> Batch:
    """Return the rows that have a target and a weight."""
    y, known_variance = targets.encode(data)
    rows = Batch.of(x, y, data.weight, known_variance)
    return rows if data.used.all() else rows.take(data.used)


def _with_groups(rows: Batch, data: Dataset) -> Batch:
    """Append to x a hash of each row's group, short enough for a float. `rows` are the first used rows of `data`."""
    assert data.groups is not None
    hashes = pl.Series(data.groups[data.used][: len(rows.x)], dtype=pl.String).hash().to_numpy()
    return rows._replace(x=np.c_[rows.x, hashes >> 12])


def with_table(context: Context, table: Table, *extra: Batch) -> Context:
    """Return the context with a function that reads the table's stream, if any. `extra` rows are shuffled into it."""
    data, inputs, targets = table.data, table.inputs, table.targets
    if context.checkpoint and (table.design.has_pilots or (isinstance(targets, Numbers) and targets.logged)):
        context = replace(context, checkpoint=replace(context.checkpoint, has_pilots=True))
    if (stream := data.stream) is None:
        return context
    processes = current_process_group()
    # With random_state=None, each process has drawn a seed of its own.
    seed = processes.gather_values(context.seed)[0]

    def encoded(pieces: Iterator[Dataset], with_groups: bool) -> Iterator[Batch]:
        for piece in pieces:
            try:
                # These warnings were already given for the sample.
                with warnings.catch_warnings(category=DataWarning, action="ignore"):
                    piece = piece.with_weights_over(data.weighting.unit if piece.has_weights else 1)
                    rows = training_rows(inputs.transform(piece.inputs), targets, piece)
                censoring = targets.censoring(piece)[piece.used]
            except InputError as error:
                raise InputError(f"{error} (Rows are counted within one part of the data.)") from None
            design = table.design
            rows = design.impute(design.screen(rows, censoring) if design.screen else rows, censoring)
            yield _with_groups(rows, piece) if with_groups else rows

    def blocks(rows_needed: int, with_groups: bool = False) -> Blocks:
        """Return the stream as shuffled blocks. With `with_groups`, the last column of x identifies the row's group."""
        n_rows, pieces = stream.draw(rows_needed, seed)
        n_rows += sum(len(rows.x) for rows in extra)
        earlier = (_with_groups(rows, data) if with_groups else rows for rows in extra)
        return Blocks.shuffled(chain(encoded(pieces, with_groups), earlier), n_rows, seed, processes)

    return replace(context, seed=seed, stream=blocks, n_streamed_rows=stream.n_rows)
