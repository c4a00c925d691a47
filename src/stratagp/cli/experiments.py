"""From a table of experiments, and bounds or candidates, to what `suggest` works with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from stratagp.cli.console import tell
from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import match_names
from stratagp.encoding.cells import as_labels, nameless
from stratagp.encoding.columns import CONSTANT
from stratagp.encoding.learning import learn_column
from stratagp.encoding.values import number_values
from stratagp.tables import ReadOptions, Table, read_table

FAILED = "failed"


def read_and_tell(source: str, reading: ReadOptions, **arguments: Any) -> Table:
    table = read_table(source, reading, **arguments)
    for note in table.notes:
        tell(f"Note: {note}")
    return table


@dataclass(frozen=True)
class Experiments:
    """A row whose target is empty is still running, unless it says "failed"."""

    inputs: pl.DataFrame
    target: pl.Series
    failed: np.ndarray

    @classmethod
    def read(cls, source: str | None, reading: ReadOptions, target: str, drop: Sequence[str]) -> "Experiments":
        if source is None:
            return cls(pl.DataFrame(), pl.Series(target, [], pl.Float64), np.zeros(0, bool))
        reading = replace(reading, missing=(*reading.missing, FAILED))
        table = read_and_tell(source, reading, drop=drop, targets=[target])
        name = table.column(target)
        failed = (as_labels(nameless(table.cells[name])).str.to_lowercase() == FAILED).fill_null(False)
        inputs = pl.DataFrame({other: table.frame[other] for other in table.frame.columns if other != name})
        return cls(inputs, table.frame[name], failed.to_numpy())


def _bound(text: str) -> tuple[str, Any]:
    name, _, form = text.rpartition("=")
    if name and "," in form and ":" not in form:
        return name, as_labels(pl.Series(form.split(","))).drop_nulls().to_list()
    try:
        match form.split(":") if name else None:
            case [low, high, "int"] if int(low) <= int(high):
                return name, range(int(low), int(high) + 1)
            case [low, high, *scale] if scale in ([], ["log"]):
                return name, (float(low), float(high), *scale)
    except ValueError:
        pass
    raise InputError(
        f"--bound {quoted(text)} must be NAME=LOW:HIGH, NAME=LOW:HIGH:log, NAME=LOW:HIGH:int or NAME=a,b,c."
    )


def space_from_bounds(bounds: Sequence[str], columns: Sequence[str]) -> dict[str, Any]:
    """In the order and spelling of the table's columns, if there is a table."""
    space = dict(map(_bound, bounds))
    if len(space) < len(bounds):
        raise InputError("An input has more than one --bound.")
    if not columns:
        return space
    found = match_names(list(space), columns)
    if unknown := [quoted(name) for name in space if name not in found]:
        raise InputError(
            f"There is a --bound for {listed(unknown)}, but the inputs are {listed([*map(quoted, columns)])}."
        )
    if unbounded := [quoted(name) for name in columns if name not in found.values()]:
        raise InputError(f"There is no --bound for {listed(unbounded)}. Give each one, or ignore it with --drop.")
    by_column = {found[name]: form for name, form in space.items()}
    return {name: by_column[name] for name in columns}


def space_from_candidates(candidates: pl.DataFrame, inputs: pl.DataFrame) -> dict[str, Any]:
    """Each column that varies, and that is no ID, spans the values in the two tables."""
    both, space = pl.concat([candidates, inputs], how="diagonal_relaxed"), {}
    for series in both:
        column = learn_column(series.alias("values"), series.name, named=True)
        if column.kind == "date":
            raise InputError(f"Experiments cannot be chosen by the date {quoted(series.name)}. Ignore it with --drop.")
        if column.kind == "number":
            values = number_values(series, series.name)
            space[series.name] = (np.nanmin(values), np.nanmax(values))
        elif column.kind == "category":
            space[series.name] = list(column.levels)  # type: ignore[assignment]
        elif column.reason != CONSTANT:
            tell(f"Note: Left out the column {quoted(series.name)} ({column.reason}).")
    if not space:
        raise InputError("No input varies among the candidates.")
    return space


def points_of(frame: pl.DataFrame, space: dict[str, Any], what: str) -> list[dict[str, Any]]:
    if not frame.height:
        return []
    columns = {}
    for name, form in space.items():
        values = (
            as_labels(frame[name]).to_list() if isinstance(form, list) else number_values(frame[name], name).tolist()
        )
        for row, value in enumerate(values, 1):
            if value is None or (isinstance(value, float) and math.isnan(value)):
                raise InputError(f"Row {row} (counting from 1) of the {what} has no value for {quoted(name)}.")
        columns[name] = values
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
