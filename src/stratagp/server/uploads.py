"""Predicting a file that was dropped on the what-if page."""

import io
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl
from pydantic import BaseModel, ConfigDict

from stratagp.common.errors import NoRows
from stratagp.encoding.cells import nameless
from stratagp.encoding.values import is_categorical
from stratagp.fitted import FittedModel
from stratagp.predictions.tables import Asked, encode_table, unneeded_columns, with_predictions
from stratagp.server import limits
from stratagp.server.api import Level, Limits, count_added_columns, specification
from stratagp.server.data_warnings import data_warnings
from stratagp.tables import ReadOptions, Table, write_tables
from stratagp.tables.formats.sources import Source
from stratagp.tables.reading import reader_for, typed_table
from stratagp.tables.rules import Rules

_PREVIEW_ROWS, _PREVIEW_COLUMNS = 5, 40


class FileOptions(BaseModel):
    """The page's options for an uploaded file. The last three resolve ambiguities in reading it."""

    model_config = ConfigDict(extra="forbid", strict=True)

    level: Level = 0.95
    limits: Limits = {}
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None


def _check_size(sizes: Iterable[int]) -> None:
    """Raise `TooLarge` as soon as the sizes add up to more than the limit for a file."""
    if any(total > limits.MOST_FILE_BYTES for total in accumulate(sizes)):
        raise limits.TooLarge(f"Unpacked, the file is over {limits.MOST_FILE_BYTES:,} bytes, which is the limit.")


def _least_size_as_text(cells: pl.DataFrame) -> int:
    """Return a lower bound on the table's size as text.

    The file's own size says little, because Parquet and workbooks store a repeated cell only once.
    """
    texts = (
        nameless(column).cast(pl.String) for column in cells if column.dtype == pl.String or is_categorical(column)
    )
    return cells.height * cells.width + sum(int(text.str.len_bytes().cast(pl.Int64).sum()) for text in texts)


def _read_table(fitted: FittedModel, content: bytes, options: ReadOptions) -> Table:
    """Read the file as `stratagp predict` does, but in pieces, so that one beyond a limit is never held whole."""
    source, drop = Source(content), unneeded_columns(fitted)
    _check_size(map(len, source.blocks()))
    with suppress(BadZipFile):  # Only a workbook is a zip file, and the reader reports a damaged one.
        _check_size(part.file_size for part in ZipFile(io.BytesIO(source.content())).infolist())
    rules = None if fitted.reading_rules is None else Rules.from_dict(fitted.reading_rules)
    notes: list[str] = []
    pieces, sizes = [], []
    for piece in replace(reader_for(options, rules, drop), fewest_pieces=1).pieces(source, notes):
        pieces.append(piece)
        limits.check_rows(sum(len(each.lines) for each in pieces), limits.MOST_FILE_ROWS, count_added_columns(fitted))
        sizes.append(_least_size_as_text(piece.cells))
        _check_size(sizes)
    if not pieces:
        raise NoRows("The file has no data rows.")
    cells = pl.concat([piece.cells for piece in pieces], how="diagonal_relaxed")
    body = replace(pieces[0], cells=cells, lines=pl.concat([piece.lines for piece in pieces]))
    return typed_table(body, options, rules, drop, notes=notes)


def predict_file(fitted: FittedModel, content: bytes, options: FileOptions) -> dict[str, Any]:
    """Return the CSV that `stratagp predict` would write, with its notes and its first rows for the page to show."""
    asked = Asked(options.level, specification(fitted, options.limits))
    reading = ReadOptions(decimal=options.decimal, date_order=options.date_order, sheet=options.sheet)
    table = _read_table(fitted, content, reading)
    with data_warnings() as warnings:
        x = encode_table(fitted, table)
    frame = with_predictions(fitted, table, x, [], False, asked)
    with tempfile.TemporaryDirectory(prefix="stratagp-") as folder:
        write_tables([frame], path := Path(folder, "predictions.csv"))
        text = path.read_bytes().decode()
    # The predictions come first, since a wide table would push them out of sight.
    columns, n_own = frame.head(_PREVIEW_ROWS).get_columns(), table.cells.width
    preview = [
        {"name": column.name, "cells": [cell if isinstance(cell, float | None) else str(cell) for cell in column]}
        for column in (columns[n_own:] + columns[:n_own])[:_PREVIEW_COLUMNS]
    ]
    return {"csv": text, "n_rows": frame.height, "notes": [*table.notes, *warnings], "preview": preview}
