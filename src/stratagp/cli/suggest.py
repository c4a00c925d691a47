"""stratagp suggest"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import polars as pl
import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.experiments import Experiments, read_and_tell
from stratagp.cli.options import (
    Drop,
    Level,
    Seed,
    TableOut,
    Task,
    read_assignments,
    read_number,
    with_reading_flags,
)
from stratagp.cli.predictions import Columns, class_columns, number_columns, with_columns
from stratagp.cli.runtime import start_runtime
from stratagp.cli.spaces import (
    space_from_bounds,
    space_from_candidates,
    typed_points,
    with_candidates_descriptors,
    with_levels,
)
from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import match_names
from stratagp.encoding import as_classes, infer_task
from stratagp.tables import ReadOptions, check_output, output_format, write_tables

if TYPE_CHECKING:
    from stratagp.decisions import Optimizer

# A name that no column of a table can have.
_ROW = "\0row"
# Above this, learning uses the estimators, which see every row.
_MOST_OPTIMIZER_ROWS = 512


def _read_candidates(source: str, reading: ReadOptions, past: Experiments, drop: list[str]) -> tuple[pl.DataFrame, ...]:
    """The candidates' cells as written, and their columns, with the inputs under the experiments' names."""
    table = read_and_tell(source, reading)
    ignored = match_names([*past.results.columns, *drop], table.frame.columns).values()
    found = match_names(past.inputs.columns, table.frame.columns)
    if lacking := [quoted(name) for name in past.inputs.columns if name not in found]:
        raise InputError(f"The candidates lack {listed(lacking)}. Add each column, or ignore it with --drop.")
    renamed = table.frame.rename({title: name for name, title in found.items()})
    return table.cells, pl.DataFrame([column for column in renamed if column.name not in ignored])


def _tell_runs(optimizer: "Optimizer", past: Experiments, space: dict[str, Any]) -> None:
    runs = [*zip(typed_points(past.inputs, space, "experiments").to_dicts(), past.values(), strict=True)]
    over = [row for row, (_, value) in enumerate(runs) if value is not None]
    optimizer.tell([runs[row][0] for row in over], [runs[row][1] for row in over])
    optimizer.pending += [point for point, value in runs if value is None]
    if np.isfinite(optimizer.results).any(axis=1).sum() < optimizer.n_initial:
        tell(f"Note: Until there are {optimizer.n_initial} results, suggestions are spread out, and predictions rough.")
    if outliers := [f"row {over[run] + 1}" for run in np.flatnonzero(optimizer.is_outlier)]:
        tell(f"Note: Set aside {listed(outliers)} (counting from 1), as far worse than the other results make likely.")


def _predictions(optimizer: "Optimizer", points: list[dict[str, Any]], level: float) -> Columns:
    """Cells are empty until an outcome has two different results."""
    columns, are_known = Columns(), [len(set(y[~np.isnan(y)])) > 1 for y in optimizer.results.T]
    for outcome, is_known in zip(optimizer.outcomes, are_known, strict=True):
        predicted = optimizer.predict_distribution(points, outcome.name) if is_known else None
        columns |= number_columns([outcome.name], predicted, level, len(points))
    if any(outcome.is_limited for outcome in optimizer.outcomes):
        chances = optimizer.chance_of_limits(points) if all(are_known) else np.full(len(points), np.nan)
        columns["limits_probability"] = pl.Series(chances, nan_to_null=True)
    return columns


def _by_estimator(
    past: Experiments, pool: pl.DataFrame, classifies: bool, count: int, level: float, seed: int
) -> tuple[list[int], Columns]:
    y = as_classes(past.results.to_series()) if classifies else past.results
    start_runtime()
    model = (stratagp.DeepGPClassifier if classifies else stratagp.DeepGPRegressor)(random_state=seed)
    fitted = model.fit(past.inputs, y).fitted_
    seen, x = {row.tobytes() for row in fitted.inputs.transform(past.inputs).round(9)}, fitted.inputs.transform(pool)
    untried = np.flatnonzero([row.tobytes() not in seen for row in x.round(9)])
    if len(untried) < count:
        raise InputError(f"{count} points were asked for, but only {len(untried)} of the candidates are still untried.")
    rows = untried[stratagp.most_informative(model, pool[untried], count, seed)].tolist()
    if classifies:
        return rows, class_columns(fitted, x[rows])
    return rows, number_columns(fitted.targets.names, fitted.distribution(x[rows]), level, count)


def _holds_classes(past: Experiments, task: str | None) -> bool:
    # A few numbers are not yet enough to tell that a target has only two values.
    texts = [column for column in past.results if not column.dtype.is_numeric() and column.count()]
    return task == "classification" if task else any(infer_task(text)[0] == "classification" for text in texts)


def _repeated(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} May be repeated.")


@with_reading_flags
def suggest(
    reading: ReadOptions,
    target: Annotated[list[str], _repeated("COLUMN", "A column of results.")],
    goal: Annotated[
        list[str],
        typer.Option(help="For each `--target`: `minimize`, `maximize`, a value to reach, or `learn` all about it."),
    ],
    data: Annotated[
        str | None,
        typer.Argument(help="The experiments so far, if any. An empty result is pending, and `failed` is a failure."),
    ] = None,
    bound: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=RANGE", help="One for each input: `x=0:1`, `x=1e-4:1:log`, `x=1:8:int` or `x=a,b,c`."
        ),
    ] = None,
    candidates: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of possible experiments, in place of bounds.")
    ] = None,
    limit: Annotated[
        list[str] | None, _repeated("COLUMN=LOW:HIGH", "The range that a result must meet, such as `viscosity=:400`.")
    ] = None,
    constraint: Annotated[
        list[str] | None, _repeated("TEXT", 'A linear rule on inputs, such as `"a + b == 1"`.')
    ] = None,
    step: Annotated[list[str] | None, _repeated("NAME=STEP", "An input is set only to multiples of this.")] = None,
    levels: Annotated[
        list[str] | None, _repeated("FILE", "A table of a category's levels, with numbers that describe each.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, metavar="N", help="How many to suggest.")] = 1,
    acquisition: Annotated[
        Literal["ei", "thompson"], typer.Option(help="Expected improvement or Thompson sampling.")
    ] = "ei",
    out: TableOut = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page on progress, and on whether to go on.")
    ] = None,
    level: Level = 0.95,
    drop: Drop = None,
    task: Task = None,
    seed: Seed = 0,
) -> None:
    """Say which experiments to run next, with the predicted result of each.

    Example: `stratagp suggest runs.csv --target yield --goal maximize --bound heat=20:90 --bound salt=a,b -n 3`
    """
    if bool(bound) == bool(candidates):
        raise InputError("Give either a --bound for each input, or --candidates FILE.")
    check_level("--level", level)
    check_output(out, data, candidates, *levels or ())
    check_output(report, data, candidates, *levels or ())
    if report and out and report.resolve() == out.resolve():
        raise InputError("--report and --out need two different files.")
    output_format(out)
    steps = {name: read_number(text, "--step") for name, text in read_assignments(step or [], "--step").items()}
    past = Experiments.read(data, reading, target, goal, limit or [], drop or [])
    cells, offered = _read_candidates(candidates, reading, past, drop or []) if candidates else (None, pl.DataFrame())
    pool = pl.DataFrame([offered[name] for name in past.inputs.columns if candidates] or offered)
    only_learns = candidates and set(goal) == {"learn"} and not (limit or constraint or step or levels or report)
    if (classifies := _holds_classes(past, task)) and not (only_learns and len(target) == 1):
        raise InputError("A target that holds classes needs --goal learn and --candidates FILE, and no other rule.")
    if classifies or (only_learns and past.results.to_series().count() > _MOST_OPTIMIZER_ROWS):
        rows, columns = _by_estimator(past, pool, classifies, count, level, seed)
    else:
        if candidates:
            space = with_candidates_descriptors(space_from_candidates(pool, past.inputs), offered, past.inputs)
        else:
            space = space_from_bounds(bound or [], past.inputs.columns)
        for source in levels or ():
            space = with_levels(space, read_and_tell(source, ReadOptions()).frame)
        options = typed_points(pool, space, "candidates").with_row_index(_ROW) if candidates else None
        start_runtime(trains=False)
        rules: dict[str, Any] = {"limits": past.limits, "constraints": constraint or (), "steps": steps}
        optimizer = stratagp.Optimizer(space, past.goals, **rules, acquisition=acquisition, random_state=seed)
        _tell_runs(optimizer, past, space)
        points = optimizer.ask(count, options)
        rows, columns = [point[_ROW] for point in points if candidates], _predictions(optimizer, points, level)
        if report:
            stratagp.reports.write_study(optimizer, report)
            tell(f"Wrote the report to {report}.")
    if cells is None:
        chosen = pl.DataFrame(points).get_columns()
    else:
        dropped = match_names(drop or [], cells.columns).values()
        chosen = [column for column in cells[rows] if column.name not in dropped or column.name not in columns]
    write_tables([with_columns(chosen, columns)], out)
    if out is not None:
        tell(f"Wrote {counted(count, 'suggestion')} to {out}.")
