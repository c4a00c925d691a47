"""Encodes a table that is too large for memory piece by piece, and shuffles it into blocks on disk for training."""

import warnings
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from stratagp.common.errors import DataWarning, InputError
from stratagp.core.batch import Batch
from stratagp.core.cluster import current_process_group
from stratagp.encoding.dataset import Dataset
from stratagp.fitting.contracts import Context, Table
from stratagp.fitting.detection import training_rows
from stratagp.training.blocks import Blocks


def with_stream(context: Context, table: Table, kept: Batch) -> Context:
    """Return the context with a function that reads the table's stream. An update's `kept` rows are shuffled in."""
    stream, processes = table.data.stream, current_process_group()
    assert stream is not None
    # With random_state=None, each process has drawn a seed of its own.
    seed = processes.gather_values(context.seed)[0]

    def blocks(rows_needed: int, with_groups: bool = False) -> Blocks:
        """Return the stream as shuffled blocks. With `with_groups`, the last column of x identifies the row's group."""
        n_rows, pieces = stream.draw(rows_needed, seed)
        encoded = ((_encoded(piece, table), piece) for piece in pieces)
        parts = chain(encoded, [(kept, table.data)] if len(kept.x) else [])
        batches = (_with_groups(rows, data) if with_groups else rows for rows, data in parts)
        return Blocks.shuffled(batches, n_rows + len(kept.x), seed, processes)

    return replace(context, seed=seed, stream=blocks, n_streamed_rows=stream.n_rows)


def _encoded(piece: Dataset, table: Table) -> Batch:
    """Return the training rows of one piece, prepared as the table's sample was."""
    try:
        # These warnings were already given for the sample.
        with warnings.catch_warnings(category=DataWarning, action="ignore"):
            piece = piece.with_weights_over(table.data.weighting.unit if piece.has_weights else 1)
            rows = training_rows(table.inputs.transform(piece.inputs), table.targets, piece)
        censoring = table.targets.censoring(piece)[piece.used]
    except InputError as error:
        raise InputError(f"{error} (Rows are counted within one part of the data.)") from None
    if table.design.screen:
        rows = table.design.screen(rows, censoring)
    return table.design.impute(rows, censoring)


def _with_groups(rows: Batch, data: Dataset) -> Batch:
    """Append to x a hash of each row's group, short enough for a float. `rows` are the first used rows of `data`."""
    assert data.groups is not None
    hashes = pl.Series(data.groups[data.used][: len(rows.x)], dtype=pl.String).hash().to_numpy()
    return rows._replace(x=np.c_[rows.x, hashes >> 12])
