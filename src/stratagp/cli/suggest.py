"""stratagp suggest"""

from itertools import compress
from typing import Annotated, Literal

import numpy as np
import polars as pl
import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.experiments import Experiments, points_of, read_and_tell, space_from_bounds, space_from_candidates
from stratagp.cli.options import Drop, Level, Seed, TableOut, Task, check_level, with_reading_flags
from stratagp.cli.predictions import Columns, class_columns, number_columns, with_columns
from stratagp.cli.runtime import start_runtime
from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import match_names
from stratagp.encoding import as_classes, infer_task
from stratagp.encoding.values import measured_values
from stratagp.tables import ReadOptions, check_output, output_format, write_tables

# Above this, learning uses the estimators, which see every row.
_MOST_OPTIMIZER_ROWS = 512


def _read_candidates(source: str, reading: ReadOptions, past: Experiments, drop: list[str]) -> tuple[pl.DataFrame, ...]:
    """The candidates' cells as written, and their inputs under the experiments' names."""
    table = read_and_tell(source, reading)
    ignored = match_names([past.target.name, *drop], table.frame.columns).values()
    found = match_names(past.inputs.columns, table.frame.columns)
    if lacking := [quoted(name) for name in past.inputs.columns if name not in found]:
        raise InputError(f"The candidates lack {listed(lacking)}. Add each column, or ignore it with --drop.")
    inputs = {name: table.frame[title] for name, title in found.items()}
    return table.cells, pl.DataFrame(inputs or [column for column in table.frame if column.name not in ignored])


def _by_optimizer(
    past: Experiments,
    space: dict[str, object],
    pool: pl.DataFrame | None,
    count: int,
    level: float,
    goal: str,
    acquisition: str,
    seed: int,
) -> tuple[list[dict[str, object]], list[int], Columns]:
    """The chosen points, their positions in any pool, and their predictions."""
    values, censoring = measured_values(past.target, past.target.name)
    points = points_of(past.inputs, space, "experiments")
    options = None if pool is None else points_of(pool, space, "candidates")
    start_runtime(trains=False)
    optimizer = stratagp.Optimizer(space, goal, acquisition=acquisition, random_state=seed)
    is_over = past.failed | ~np.isnan(values)
    results = [f"{' ><'[int(side)]}{value}" if side else value for value, side in zip(values, censoring, strict=True)]
    optimizer.tell([*compress(points, is_over)], [*compress(results, is_over)])
    optimizer.pending += compress(points, ~is_over)
    finished = values[~np.isnan(values)]
    tell(f"{counted(len(finished), 'result')}, {np.sum(~is_over)} pending and {past.failed.sum()} failed.")
    chosen = optimizer.ask(count, options)
    if len(finished) < optimizer.n_initial:
        tell(f"Note: Until there are {optimizer.n_initial} results, suggestions are spread out, and predictions rough.")
    predicted = optimizer.predict_distribution(chosen) if len(set(finished)) > 1 else None
    columns = number_columns([past.target.name], predicted, level, count)
    return chosen, [options.index(point) for point in chosen] if options else [], columns


def _by_estimator(
    past: Experiments, pool: pl.DataFrame, classifies: bool, count: int, level: float, seed: int
) -> tuple[list[int], Columns]:
    y = as_classes(past.target) if classifies else past.target
    start_runtime()
    model = (stratagp.DeepGPClassifier if classifies else stratagp.DeepGPRegressor)(random_state=seed, memory=0)
    fitted = model.fit(past.inputs, y).fitted_
    seen, x = {row.tobytes() for row in fitted.inputs.transform(past.inputs).round(9)}, fitted.inputs.transform(pool)
    untried = np.flatnonzero([row.tobytes() not in seen for row in x.round(9)])
    if len(untried) < count:
        raise InputError(f"{count} points were asked for, but only {len(untried)} of the candidates are still untried.")
    rows = untried[stratagp.most_informative(model, pool[untried], count, seed)].tolist()
    if classifies:
        return rows, class_columns(fitted, x[rows])
    return rows, number_columns(fitted.targets.names, fitted.distribution(x[rows]), level, count)


@with_reading_flags
def suggest(
    reading: ReadOptions,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The column of results.")],
    goal: Annotated[
        Literal["minimize", "maximize", "learn"],
        typer.Option(help="Find the lowest or the highest result, or learn most about the whole function."),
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
    count: Annotated[int, typer.Option("--count", "-n", min=1, metavar="N", help="How many to suggest.")] = 1,
    acquisition: Annotated[
        Literal["ei", "thompson"], typer.Option(help="Expected improvement or Thompson sampling.")
    ] = "ei",
    out: TableOut = None,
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
    check_level(level)
    check_output(out, data, candidates)
    output_format(out)
    past = Experiments.read(data, reading, target, drop or [])
    # A few numbers are not yet enough to tell that a target has only two values.
    is_text = not past.target.dtype.is_numeric() and past.target.null_count() < len(past.target)
    classifies = (task or (infer_task(past.target)[0] if is_text else "regression")) == "classification"
    if classifies and not (goal == "learn" and candidates):
        raise InputError(f"{quoted(target)} holds classes, so it needs --goal learn and --candidates FILE.")
    if candidates is None:
        space = space_from_bounds(bound or [], past.inputs.columns)
        points, _, columns = _by_optimizer(past, space, None, count, level, goal, acquisition, seed)
        chosen = pl.DataFrame(points)
    else:
        cells, pool = _read_candidates(candidates, reading, past, drop or [])
        if classifies or (goal == "learn" and past.target.count() > _MOST_OPTIMIZER_ROWS):
            rows, columns = _by_estimator(past, pool, classifies, count, level, seed)
        else:
            space = space_from_candidates(pool, past.inputs)
            _, rows, columns = _by_optimizer(past, space, pool, count, level, goal, acquisition, seed)
        dropped = match_names(drop or [], cells.columns).values()
        chosen = pl.DataFrame(
            [column for column in cells[rows] if column.name not in dropped or column.name not in columns]
        )
    write_tables([with_columns(chosen.get_columns(), columns)], out)
    if out is not None:
        tell(f"Wrote {counted(count, 'suggestion')} to {out}.")
