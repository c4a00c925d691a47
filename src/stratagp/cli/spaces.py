"""From bounds or candidates, and tables that describe categories, to an optimiser's space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stratagp.cli.console import tell
from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import match_names, resolve_name
from stratagp.encoding.cells import as_labels
from stratagp.encoding.columns import CONSTANT
from stratagp.encoding.learning import learn_column
from stratagp.encoding.values import number_values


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


def typed_points(frame: pl.DataFrame, space: dict[str, Any], what: str) -> pl.DataFrame:
    """The space's columns, as labels and numbers."""
    columns = []
    for name, form in space.items() if frame.height else ():
        is_category = isinstance(form, list | dict)
        cells = as_labels(frame[name]) if is_category else pl.Series(number_values(frame[name], name)).fill_nan(None)
        for row in cells.is_null().arg_true():
            raise InputError(f"Row {row + 1} (counting from 1) of the {what} has no value for {quoted(name)}.")
        columns.append(cells.alias(name))
    return pl.DataFrame(columns)


def _described(levels: list[str], labels: pl.Series, descriptors: list[pl.Series]) -> dict[str, np.ndarray]:
    rows = labels.arg_unique()
    known = dict(zip(labels[rows], np.transpose([number_values(d[rows], d.name) for d in descriptors]), strict=True))
    if lacking := [quoted(level) for level in levels if level not in known]:
        raise InputError(f"Nothing describes {listed(lacking)}, among the levels of {quoted(labels.name)}.")
    return {level: known[level] for level in levels}


def with_levels(space: dict[str, Any], table: pl.DataFrame) -> dict[str, Any]:
    """The table's first column names a category's levels, and its others describe them."""
    labels, *descriptors = table
    name = resolve_name(labels.name, list(space))
    if not (isinstance(space[name], list | dict) and descriptors) or labels.is_duplicated().any():
        raise InputError("A --levels table needs a category's levels, each once, and then columns of numbers.")
    return space | {name: _described([*space[name]], as_labels(labels).alias(name), descriptors)}


def with_candidates_descriptors(space: dict[str, Any], candidates: pl.DataFrame, past: pl.DataFrame) -> dict[str, Any]:
    """A column of numbers that follows from a category, as a solvent's polarity does, describes its levels."""
    space, numbers = dict(space), [c for c in candidates if c.dtype.is_numeric() and not c.null_count()]
    for name in sorted((name for name in space if isinstance(space[name], list)), key=lambda name: len(space[name])):
        labels = as_labels(candidates[name]).alias(name)
        if 2 * labels.n_unique() > len(labels) or not set(space[name]) <= set(labels.unique()):
            continue
        tables = (candidates, pl.concat([candidates, past], how="diagonal_relaxed"))
        found = [
            column
            for column in numbers
            if column.n_unique() > 1
            and tables[column.name in past][[name, column.name]].n_unique() == labels.n_unique()
        ]
        if found:
            tell(f"Note: The levels of {quoted(name)} are described by {listed([quoted(c.name) for c in found])}.")
            numbers = [column for column in numbers if column.name not in {c.name for c in found}]
            space = {key: form for key, form in space.items() if key not in {c.name for c in found}}
            space[name] = _described(space[name], labels, found)
    return space
