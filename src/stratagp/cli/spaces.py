"""Building an optimiser's space from --bound flags or a table of candidates, and from --levels tables."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from stratagp.cli.console import tell
from stratagp.cli.options import read_assignments
from stratagp.cli.spelling import Spelling, is_numeric, is_quantity
from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.names import match_names, resolve_name, suggestion
from stratagp.encoding.cells import as_labels, nameless
from stratagp.encoding.columns import CONSTANT
from stratagp.encoding.learning import learn_column
from stratagp.encoding.values import number_values

# Once there are as many runs as the first number, bounds are checked against them. Bounds whose distance from the runs
# exceeds the second number times the runs' range are probably in another unit.
_FEWEST_JUDGING_RUNS, _FARTHEST_BOUNDS = 5, 2.0


def _bound(name: str, form: str, spelling: Spelling) -> Any:
    """Parse the value of one --bound into a list of levels, a range of integers, or a tuple of bounds."""
    if form.startswith('"') or ("," in form and ":" not in form):
        return as_labels(pl.Series(next(csv.reader([form])))).drop_nulls().to_list()
    with suppress(ValueError):
        match form.split(":"):
            case [low, high, "int"] if int(low) <= int(high):
                return range(int(low), int(high) + 1)
    match form.split(":"):
        case [low, high, *scale] if scale in ([], ["log"]) and is_numeric(low) and is_numeric(high):
            return (*(spelling.number(name, end, "--bound") for end in (low, high)), *scale)
    raise InputError(
        f"--bound {quoted(f'{name}={form}')} must be NAME=LOW:HIGH, NAME=LOW:HIGH:log, NAME=LOW:HIGH:int or NAME=a,b,c."
    )


def _under_titles(by_name: dict[str, Any], columns: Sequence[str], flag: str) -> dict[str, Any]:
    """Rename a flag's keys to the matching column titles, or raise `InputError` for one that matches none."""
    found = match_names([*by_name], columns) if columns else {name: name for name in by_name}
    for name in (name for name in by_name if name not in found):
        raise InputError(
            f"There is a {flag} for {quoted(name)}, which is not an input. {suggestion(name, columns, 'inputs')}"
        )
    return {found[name]: value for name, value in by_name.items()}


def read_space(bounds: Sequence[str], columns: Sequence[str], spelling: Spelling) -> dict[str, Any]:
    """Parse all --bound flags into a space, whose keys are the matching `columns` if any are given."""
    forms = _under_titles(read_assignments(bounds, "--bound", columns), columns, "--bound")
    return {name: _bound(name, form, spelling) for name, form in forms.items()}


def with_numeric_levels(
    space: dict[str, Any], inputs: pl.DataFrame, spelling: Spelling, categories: Sequence[str]
) -> dict[str, Any]:
    """Turn each list of quantities into a set of numbers, unless its input is one of the `categories`."""
    space, declared = dict(space), match_names(categories, [*space]).values()
    for name, form in space.items():
        is_text = name in inputs and inputs[name].count() and not inputs[name].dtype.is_numeric()
        are_quantities = isinstance(form, list) and len(form) > 1 and all(map(is_quantity, form))
        if are_quantities and not is_text and name not in declared:
            values = [spelling.number(name, text, "--bound") for text in form]
            space[name] = {*map(int, values)} if all(value.is_integer() for value in values) else {*values}
    return space


def _levels_of(inputs: pl.DataFrame, name: str) -> list[str]:
    """Return the distinct labels in one column of the runs, in order of appearance."""
    return as_labels(inputs[name]).drop_nulls().unique(maintain_order=True).to_list() if name in inputs else []


def with_fixed(
    space: dict[str, Any], fixes: Sequence[str], inputs: pl.DataFrame, spelling: Spelling
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parse --fix, and return the space and the fixed values.

    The space gains any fixed input that it lacked, and a fixed category gains the levels that occur in the runs.
    """
    space, fixed, columns = (
        dict(space),
        dict[str, Any](),
        inputs.columns and [*dict.fromkeys([*inputs.columns, *space])],
    )
    for name, text in _under_titles(read_assignments(fixes, "--fix", columns), columns, "--fix").items():
        holds_numbers = inputs[name].dtype.is_numeric() if name in inputs else is_numeric(text)
        if isinstance(form := space.get(name), tuple | range | set) or (form is None and holds_numbers):
            fixed[name] = spelling.number(name, text, "--fix")
            space.setdefault(name, (fixed[name], fixed[name]))
            continue
        seen, [label] = _levels_of(inputs, name), as_labels(pl.Series([text]))
        fixed[name] = match_names([label or ""], levels := [*dict.fromkeys([*seen, *(form or ())])]).get(label, label)
        if form is None:
            levels = [*dict.fromkeys([*levels, fixed[name]])]
        if seen and fixed[name] not in seen:
            tell(f"Note: No run has {quoted(name)} at {quoted(text)} yet. {suggestion(text, seen, 'levels so far')}")
        space[name] = form if isinstance(form, dict) else levels
    return space, fixed


def for_runs(space: dict[str, Any], inputs: pl.DataFrame, spelling: Spelling, fixed: Sequence[str]) -> dict[str, Any]:
    """Match the space to the table of runs: order it like the columns, and spell each level as the table does.

    It raises `InputError` if a column has no bound, or if bounds lie so far from the runs that their unit seems wrong.
    """
    if unbounded := [quoted(name) for name in inputs.columns if name not in space]:
        raise InputError(f"There is no --bound for {listed(unbounded)}. Give each one, or ignore it with --drop.")
    space = {name: space[name] for name in inputs.columns or space}
    for name, form in space.items():
        if isinstance(form, list):
            spelt = match_names(form, _levels_of(inputs, name))
            space[name] = [spelt.get(level, level) for level in form]
        elif name not in fixed and len(runs := spelling.values.get(name, np.zeros(0))) >= _FEWEST_JUDGING_RUNS:
            low, high = (
                form[:2]
                if isinstance(form, tuple)
                else (form[0], form[-1])
                if isinstance(form, range)
                else (min(form), max(form))
            )
            least, most = np.quantile(runs, [0, 1])
            if low < high and max(low - most, least - high) > _FARTHEST_BOUNDS * (most - least) > 0:
                raise InputError(
                    f"The runs of {quoted(name)} lie from {least:g} to {most:g}, far outside its --bound of {low:g} to "
                    f"{high:g}. Is that in another unit? If not, give bounds that reach the runs, and a --constraint."
                )
    return space


def space_from_candidates(candidates: pl.DataFrame, inputs: pl.DataFrame) -> dict[str, Any]:
    """Build the space from the columns of the candidates, leaving out constant columns and IDs.

    A number's bounds are the candidates' range. A category has the levels of both the candidates and the runs.
    """
    both, space = pl.concat([candidates, inputs], how="diagonal_relaxed"), {}
    for series in both:
        column = learn_column(series.alias("values"), series.name, named=True, finds_text=False)
        if column.kind == "date":
            raise InputError(f"Experiments cannot be chosen by the date {quoted(series.name)}. Ignore it with --drop.")
        if column.kind == "number":
            values = number_values(series, series.name)
            values = own if np.isfinite(own := values[: len(candidates)]).any() else values
            space[series.name] = (np.nanmin(values), np.nanmax(values))
        elif column.kind == "category":
            space[series.name] = list(column.levels)  # type: ignore[assignment]
        elif column.reason != CONSTANT:
            tell(f"Note: Left out the column {quoted(series.name)} ({column.reason}).")
    if not space:
        raise InputError("No input varies among the candidates.")
    return space


def typed_points(
    frame: pl.DataFrame, space: dict[str, Any], what: str, lines: Sequence[object] | np.ndarray
) -> pl.DataFrame:
    """Convert the space's columns to labels and numbers, and raise `InputError` for an empty cell.

    For that message, `what` names the table, and `lines` has each row's number in its file.
    """
    columns = []
    for name, form in space.items() if frame.height else ():
        if name not in frame:
            continue
        is_category = isinstance(form, list | dict)
        cells = as_labels(frame[name]) if is_category else pl.Series(number_values(frame[name], name)).fill_nan(None)
        for row in cells.is_null().arg_true():
            raise InputError(f"Row {lines[row]} of the {what} has no value for {quoted(name)}.")
        columns.append(cells.alias(name))
    return pl.DataFrame(columns)


def _described(levels: list[str], labels: pl.Series, descriptors: list[pl.Series]) -> dict[str, np.ndarray]:
    """Return a dict from each level to its descriptors, taken from the first row that has its label."""
    rows = labels.arg_unique()
    known = dict(zip(labels[rows], np.transpose([number_values(d[rows], d.name) for d in descriptors]), strict=True))
    if lacking := [quoted(level) for level in levels if level not in known]:
        raise InputError(f"The --levels table of {quoted(labels.name)} has no row for {listed(lacking)}.")
    return {level: known[level] for level in levels}


def levels_table(table: pl.DataFrame, inputs: Sequence[str]) -> tuple[pl.Series, list[pl.Series]]:
    """Split a --levels table into its labels, named after their input, and the numeric columns that describe them.

    The labels are in the first column that has the name of an input, or else in the first column of all.
    """
    title, name = next(iter(match_names(table.columns, inputs).items()), (table.columns[0],) * 2)
    labels, descriptors = as_labels(nameless(table[title])).alias(name), []
    if labels.null_count() or labels.is_duplicated().any():
        raise InputError(f"A --levels table needs each level of {quoted(name)} once, and no row without one.")
    for column in (column for column in table if column.name != title):
        if (column.dtype.is_numeric() or column.dtype == pl.Boolean) and not column.null_count():
            descriptors.append(column)
        else:
            reason = "it has empty cells" if column.dtype.is_numeric() else "it holds no numbers"
            tell(f"Note: Left out {quoted(column.name)} from what describes {quoted(name)}, since {reason}.")
    return labels, descriptors


def with_levels(space: dict[str, Any], labels: pl.Series, descriptors: list[pl.Series]) -> dict[str, Any]:
    """Attach the descriptors from `levels_table` to the levels of their category."""
    name = resolve_name(labels.name, list(space))
    if not isinstance(space[name], list | dict):
        raise InputError(f"A --levels table describes a category, but {quoted(name)} has a range of numbers.")
    spelt = labels.replace({own: level for level, own in match_names([*space[name]], [*labels]).items()})
    return space | {name: _described([*space[name]], spelt, descriptors)} if descriptors else space


def with_candidates_descriptors(space: dict[str, Any], candidates: pl.DataFrame, past: pl.DataFrame) -> dict[str, Any]:
    """Turn each numeric column that a category determines, such as a solvent's polarity, into a descriptor of it."""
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
