"""The command `stratagp suggest`, which chooses the next experiments from a table of those so far."""

from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
import typer

import stratagp
from stratagp.cli.console import tell
from stratagp.cli.earlier_sheet import check_nothing_is_lost
from stratagp.cli.experiments import CHANCES, Experiments, read_and_tell
from stratagp.cli.options import Drop, Level, Seed, Task, read_assignments, with_reading_flags
from stratagp.cli.runtime import start_runtime
from stratagp.cli.saved_model import check_model_output
from stratagp.cli.sheet import is_workbook, write_sheet
from stratagp.cli.spaces import (
    for_runs,
    levels_table,
    read_space,
    space_from_candidates,
    typed_points,
    with_candidates_descriptors,
    with_fixed,
    with_levels,
    with_numeric_levels,
)
from stratagp.cli.spelling import Spelling
from stratagp.cli.study_file import with_study
from stratagp.cli.suggestions import Request, save_model, tell_doubts, tell_runs
from stratagp.common.checks import check_level
from stratagp.common.errors import InputError
from stratagp.common.messages import counted, listed, quoted
from stratagp.common.names import match_names
from stratagp.encoding import infer_task
from stratagp.encoding.cells import nameless
from stratagp.predictions.columns import Columns, with_columns
from stratagp.tables import ReadOptions, Table, check_output, output_format, write_tables

# The column for a candidate's row number, under a name that no column of a user's table can have.
_ROW = "\0row"
# With more runs than this, the goal "learn" uses an estimator, because the optimiser's GPs would see only a sample.
_MOST_OPTIMIZER_ROWS = 512


def _read_candidates(
    source: str, reading: ReadOptions, past: Experiments, drop: list[str], fixes: list[str]
) -> tuple[Table, pl.DataFrame]:
    """Read the candidates. Return their table, and a frame without results whose inputs are named as in the runs."""
    table = read_and_tell(source, reading)
    ignored = match_names([*past.results.columns, *drop], table.frame.columns).values()
    found = match_names(past.inputs.columns, table.frame.columns)
    fixed = match_names([*read_assignments(fixes, "--fix", past.inputs.columns)], past.inputs.columns).values()
    if lacking := [quoted(name) for name in past.inputs.columns if name not in (*found, *fixed)]:
        raise InputError(f"The candidates lack {listed(lacking)}. Add each column, or ignore it with --drop.")
    renamed = table.frame.rename({title: name for name, title in found.items()})
    return table, pl.DataFrame([column for column in renamed if column.name not in ignored])


def _holds_classes(past: Experiments, task: str | None) -> bool:
    """Return whether the target is a class, because --task says so or because it holds labels."""
    # A numeric target is never taken for classes here, since a few runs can have only two values by chance.
    texts = [column for column in past.results if not column.dtype.is_numeric() and column.count()]
    texts = [column for column in texts if past.goals.get(column.name) == "learn" or not past.is_in_words(column)]
    texts = [column for column in texts if past.goals.get(column.name) == "learn" or column.dtype != pl.Boolean]
    return task == "classification" if task else any(infer_task(text)[0] == "classification" for text in texts)


def _check_outputs(out: Path | None, report: Path | None, save: Path | None, *inputs: str | Path | None) -> None:
    """Check, before any work is done, that the output files are distinct, can be written, and are not input files."""
    check_output(out, *inputs)
    check_output(report, *inputs)
    check_model_output(save, *filter(None, inputs))
    paths = [path.resolve() for path in (out, report, save) if path]
    if len(set(paths)) < len(paths):
        raise InputError("--out, --report and --save need different files.")
    if not is_workbook(out):
        output_format(out)


def _space(
    past: Experiments,
    bounds: list[str],
    offered: pl.DataFrame | None,
    fixes: list[str],
    levels: list[str],
    categories: tuple[str, ...],
) -> tuple[Experiments, dict[str, Any], dict[str, Any]]:
    """Build the optimiser's space. Return the runs with their categories as text, the space, and the fixed values."""
    if offered is None:
        space = read_space(bounds, past.inputs.columns, past.spelling)
    else:
        pool = pl.DataFrame([offered[name] for name in past.inputs.columns if name in offered] or offered)
        space = with_candidates_descriptors(space_from_candidates(pool, past.inputs), offered, past.inputs)
    names = past.inputs.columns or [*space]
    tables = [levels_table(read_and_tell(source, ReadOptions()).frame, names) for source in levels]
    if offered is None:
        declared = {labels.name: labels.to_list() for labels, _ in tables if labels.name in names or not past.table}
        space = with_numeric_levels(space, past.inputs, past.spelling, [*categories, *declared])
        space |= {name: labels for name, labels in declared.items() if name not in space}
        past = past.with_labels([name for name, form in space.items() if isinstance(form, list)])
        space, fixed = with_fixed(space, fixes, past.inputs, past.spelling)
        space = for_runs(space, past.inputs, past.spelling, [*fixed])
    else:
        given = {name: form for name, form in space.items() if name in offered}
        given, fixed = with_fixed(given, fixes, past.inputs, past.spelling)
        space |= given
    for labels, descriptors in tables:
        space = with_levels(space, labels, descriptors)
    return past, space, fixed


def _chosen_candidates(
    table: Table, rows: list[int], predicted: Columns, drop: list[str], fixed: dict[str, Any], is_typed: bool
) -> list[pl.Series]:
    """Return the columns of the chosen candidates, followed by any fixed inputs that they lack.

    Cells stay as the user wrote them. If `is_typed`, as for a workbook, numeric columns are given as numbers.
    """
    cells, dropped = table.cells[rows], match_names(drop, table.cells.columns).values()
    kept = [column for column in cells if column.name not in dropped or column.name not in predicted]
    numbers = {
        column.name: column[rows]
        for column in table.frame
        if is_typed and column.dtype.is_numeric() and column.name not in table.censored
        # Keep codes as text: 007 would lose its zeros as a number, and a long code its last digits.
        if not nameless(table.cells[column.name]).cast(pl.String).str.contains(r"^\s*(0\d|\d{16})").any()
    }
    lacking = [name for name in fixed if not match_names([name], cells.columns)]
    return [numbers.get(c.name, c) for c in kept] + [pl.Series(name, [fixed[name]] * len(rows)) for name in lacking]


def _numbers_by_name(texts: list[str] | None, flag: str, spelling: Spelling) -> dict[str, float]:
    """Parse repeated NAME=NUMBER flags into a dict."""
    return {name: spelling.number(name, text, flag) for name, text in read_assignments(texts or [], flag).items()}


def _unmeasured(pool: Table | None, past: Experiments) -> list[str]:
    """Return the titles of the candidates' columns that are not results."""
    return [title for title in pool.cells.columns if not match_names([title], past.results.columns)] if pool else []


def _repeated(metavar: str, text: str) -> Any:
    """Declare a flag that may be given several times."""
    return typer.Option(metavar=metavar, help=f"{text} May be repeated.")


@with_study
@with_reading_flags
def suggest(
    context: typer.Context,
    reading: ReadOptions,
    data: Annotated[
        str | None,
        typer.Argument(help="The experiments so far, if any. An empty result is pending, and `failed` is a failure."),
    ] = None,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file that holds these flags, under their long names.")
    ] = None,
    target: Annotated[list[str] | None, _repeated("COLUMN", "A column of results.")] = None,
    goal: Annotated[
        list[str] | None,
        typer.Option(help="For each `--target`: `minimize`, `maximize`, a value to reach, or `learn` all about it."),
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
        list[str] | None, _repeated("COLUMN=LOW:HIGH", "What a result must meet: `viscosity=:400`, `clear=yes`.")
    ] = None,
    constraint: Annotated[
        list[str] | None, _repeated("TEXT", 'A rule on inputs: `"a + b == 1"`, `"count(a, b, c) <= 2"`.')
    ] = None,
    step: Annotated[list[str] | None, _repeated("NAME=STEP", "Suggest only multiples of STEP for this input.")] = None,
    tolerance: Annotated[
        list[str] | None, _repeated("NAME=STD", "The standard deviation of an input's real value around its setting.")
    ] = None,
    fix: Annotated[list[str] | None, _repeated("NAME=VALUE", "An input that cannot be chosen this time.")] = None,
    same: Annotated[list[str] | None, _repeated("NAME", "An input that must be equal in all suggestions.")] = None,
    result_range: Annotated[
        list[str] | None, _repeated("COLUMN=LOW:HIGH", "The range that a result cannot leave, such as `yield=0:100`.")
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(metavar="VALUE", help="In place of a goal: learn where the target crosses this.")
    ] = None,
    levels: Annotated[
        list[str] | None, _repeated("FILE", "A table of a category's levels, with numbers that describe each.")
    ] = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, metavar="N", help="How many to suggest.")] = 1,
    acquisition: Annotated[
        Literal["ei", "thompson"], typer.Option(help="Expected improvement or Thompson sampling.")
    ] = "ei",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An .xlsx, .csv, .tsv, .parquet or .jsonl file. Default: standard output."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page on progress, and on whether to go on.")
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Also write the study's model, for `predict`, `sensitivity` and `serve`."),
    ] = None,
    level: Level = 0.95,
    drop: Drop = None,
    task: Task = None,
    seed: Seed = 0,
) -> None:
    """Say which experiments to run next, with the predicted result of each.

    Example: `stratagp suggest runs.csv --target yield --goal maximize --bound heat=20:90 --bound salt=a,b -n 3`

    With a study file: `stratagp suggest runs.xlsx --study study.toml --out next.xlsx`
    """
    if (bound and candidates) or not (bound or candidates or levels):
        raise InputError("Give either a --bound for each input, or --candidates FILE.")
    check_level("--level", level)
    _check_outputs(out, report, save, data, candidates, study, *levels or ())
    goal = goal or ["learn"] * (threshold is not None)
    past = Experiments.read(data, reading, target or [], goal, limit or [], drop or [])
    pool, offered = _read_candidates(candidates, reading, past, drop or [], fix or []) if candidates else (None, None)
    only_learns = (
        set(past.goals.values()) == {"learn"} and len(goal) == 1 and not (limit or same or levels or report or save)
    )
    if threshold is not None and not only_learns:
        raise InputError(
            "--threshold needs one --target, and no other goal, --limit, --same, --levels, --report or --save."
        )
    learns_pool = offered is not None and only_learns and not (constraint or step or fix or tolerance)
    if (classifies := _holds_classes(past, task)) and not (learns_pool and threshold is None):
        raise InputError("A target that holds classes needs --goal learn and --candidates FILE, and no other rule.")
    value = None if threshold is None else past.spelling.number(past.results.columns[0], threshold, "--threshold")
    request, fixed = Request(past, count, level, seed, value), dict[str, Any]()
    is_long = learns_pool and threshold is None and len(past.failed) > _MOST_OPTIMIZER_ROWS
    if offered is not None and (classifies or is_long):
        check_nothing_is_lost(out, past, _unmeasured(pool, past), reading)
        rows, columns = request.by_estimator(pl.DataFrame([offered[name] for name in past.inputs.columns]), classifies)
    else:
        past, space, fixed = _space(past, bound or [], offered, fix or [], levels or [], reading.categorical)
        check_nothing_is_lost(out, past, [*dict.fromkeys([*space, *_unmeasured(pool, past)])], reading)
        rules: dict[str, Any] = {
            "limits": past.limits,
            "constraints": constraint or (),
            "steps": _numbers_by_name(step, "--step", past.spelling),
            "tolerances": _numbers_by_name(tolerance, "--tolerance", past.spelling),
            "same_in_batch": same or (),
            "result_ranges": past.ranges(result_range or []),
        }
        options = None
        if pool and offered is not None:
            options = typed_points(offered, space, "candidates", pool.lines).with_row_index(_ROW)
        start_runtime(trains=False)
        optimizer = stratagp.Optimizer(space, past.goals, **rules, acquisition=acquisition, random_state=seed)
        run_names = tell_runs(optimizer, past, space)
        points, columns = request.by_optimizer(optimizer, options, fixed)
        tell_doubts(optimizer, past, run_names, level)
        if (optimizer.history.says_failed | ~optimizer.history.has_result).any() and (study or is_workbook(out)):
            columns[CHANCES[1]] = pl.Series(optimizer.chance_of_failure(points))
        rows = [point[_ROW] for point in points if candidates]
        if report:
            stratagp.reports.write_study(optimizer, report, level, past.spelling.units, run_names)
            tell(f"Wrote the report to {report}.")
        if save:
            save_model(optimizer, past, save)
    is_sheet = bool(study) or is_workbook(out)
    if pool is None:
        chosen = pl.DataFrame(points, strict=False, infer_schema_length=None).get_columns()
    else:
        is_typed = is_workbook(out) or output_format(out) in ("parquet", "jsonl")
        chosen = _chosen_candidates(pool, rows, columns, drop or [], fixed, is_typed)
        past.spelling.units = Spelling.of(pool).units | {
            name: unit for name, unit in past.spelling.units.items() if unit
        }
    if is_sheet:
        write_sheet(with_columns(chosen, columns), len(chosen), past, out)
    else:
        write_tables([with_columns(chosen, columns)], out)
    if out is not None:
        tell(f"Wrote {counted(count, 'suggestion')} to {out}.")
