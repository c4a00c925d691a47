"""Arguments and flags that several commands share."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from stratagp.common.errors import InputError
from stratagp.common.names import match_names
from stratagp.tables import ReadOptions

Data = Annotated[
    str,
    typer.Argument(
        help="A table: text, a workbook, Parquet, Feather or JSON Lines, or a folder. `-` is standard input."
    ),
]
ModelFile = Annotated[Path, typer.Argument(help="A model file written by `stratagp fit`.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to ignore. May be repeated.")]
Task = Annotated[
    Literal["regression", "classification"] | None,
    typer.Option(metavar="TASK", help="`regression` or `classification`. By default this follows from the target."),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same result.")]
MaxSteps = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="The most training steps. By default this follows from the table's size."),
]
Effort = Annotated[
    Literal["quick", "normal", "best"] | None,
    typer.Option(help="`quick` takes about a third of the usual time, and `best` much longer."),
]
Device = Annotated[
    Literal["auto", "cpu", "gpu"] | None, typer.Option(help="By default, a GPU is used only where that is quicker.")
]
MaxSeconds = Annotated[
    float | None, typer.Option(metavar="N", help="Finish a deep GP's fit, with calibration, in about this time.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
Weight = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A column with each row's weight, relative to the other rows.")
]
Group = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Each row's batch, patient or site. Predictions are then for a new one."),
]
Time = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Each row's date or number in time. Predictions are then for later rows."),
]
Fidelity = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Each run's level, from cheap to costly. Predictions are for the highest."),
]
Event = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="For lifetimes: 1 where the unit failed, and 0 where it was still running."),
]
Bounds = Annotated[
    str | None,
    typer.Option(metavar="LOW:HIGH", help="The range that the target cannot leave, such as `0:100`, or `0:` or `:`."),
]
TableOut = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A .csv, .tsv, .xlsx, .parquet or .jsonl file. Default: CSV on standard output."),
]
Level = Annotated[float, typer.Option(help="The probability between `_lower` and `_upper`.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# For each field of ReadOptions: its type, its help, and any spelling of its flag other than the usual one.
_READING_FLAGS: dict[str, tuple[Any, ...]] = {
    "separator": (str | None, "One character, or `tab` or `space`."),
    "decimal": (str | None, "The decimal mark: `point` or `comma`."),
    "encoding": (str | None, "Such as `utf-8` or `cp1251`."),
    "header": (
        bool | None,
        "Whether the first row names the columns. If not, they are 1, 2, 3, …",
        "--header/--no-header",
    ),
    "skip_rows": (int | None, "The table starts after this many lines."),
    "units_row": (bool, "The row below the header holds units, not data.", "--units-row"),
    "sheet": (str | None, "A workbook sheet's name, or its number from 1."),
    "date_order": (str | None, "`dmy`, `mdy` or `ymd`."),
    "missing": (list[str] | None, "One more spelling of an empty cell, such as `-999`. May be repeated."),
    "categorical": (list[str] | None, "A column that holds categories, whatever they look like. May be repeated."),
    "ragged": (str | None, "Rows of the wrong length: `pad` short ones, or `skip` them."),
    "repeated_names": (str | None, "Columns with the same name: `number` them, or keep the `first`."),
}
_KNOWLEDGE_FLAGS: dict[str, tuple[Any, ...]] = {
    "increasing": (list[str] | None, "An input with which the prediction may only rise. May be repeated."),
    "decreasing": (list[str] | None, "An input with which it may only fall. May be repeated."),
    "exposure": (str | None, "Each row's time or population at risk, of which the target is a total."),
    "trials": (str | None, "Each row's number of trials, of which the target counts the successes."),
    "circular": (list[str] | None, "An input or target that is an angle, with its period: `wind=360`."),
    "text": (list[str] | None, "An input that holds free text, if that is not found by itself. May be repeated."),
}


def read_number(text: str, flag: str, others: str = "") -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise InputError(f"{flag} needs {others}a number, not {text!r}.")


def read_range(text: str, flag: str, number: Callable[[str], float] = float) -> tuple[float | None, float | None]:
    """Parse LOW:HIGH, with None for a side that is left empty."""
    try:
        low, high = (number(end) if end.strip() else None for end in text.split(":"))
        if (-math.inf if low is None else low) <= (math.inf if high is None else high):
            return low, high
    except InputError:
        raise
    except ValueError:
        pass
    raise InputError(f"{flag} needs LOW:HIGH, with the lower number first and nothing for an open side, not {text!r}.")


def _assignment(text: str, columns: Sequence[str]) -> tuple[str, str]:
    """Split NAME=VALUE at the "=" that follows a column's name. Both the name and the value may contain "=" too."""
    splits = [(text[:at], text[at + 1 :]) for at, sign in enumerate(text) if sign == "="] or [("", text)]
    return next((pair for pair in splits if pair[1][:1] == '"' or match_names(pair[:1], columns)), splits[-1])


def read_assignments(texts: Sequence[str], flag: str, columns: Sequence[str] = ()) -> dict[str, str]:
    """Parse the NAME=VALUE texts of a repeated flag into a dict."""
    values: dict[str, str] = {}
    for name, value in (_assignment(text, columns) for text in texts):
        if not name:
            raise InputError(f"{flag} needs a column's name and = before {value!r}.")
        if name in values:
            raise InputError(f"{name!r} has more than one {flag}.")
        values[name] = value
    return values


def read_bounds(text: str | None, classifies: bool) -> tuple[float | None, float | None] | None:
    if text is not None and classifies:
        raise InputError("--bounds is for a numeric target, not for classes.")
    return None if text is None else read_range(text, "--bounds")


def with_flags(
    argument: str, build: Callable[..., Any], flags: dict[str, Any]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that replaces a command's `argument` with `flags`, from whose values `build` makes it."""

    def decorated(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**arguments: Any) -> None:
            built = build(**{name: arguments.pop(name) for name in flags})
            command(**arguments, **{argument: built})

        parameters = [each for name, each in inspect.signature(command).parameters.items() if name != argument]
        for name, kind in flags.items():
            default = False if get_args(kind)[0] is bool else None
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorated


def _in_panel(panel: str, flags: dict[str, tuple[Any, ...]], **settings: Any) -> dict[str, Any]:
    return {
        name: Annotated[kind, typer.Option(*spelling, help=text, rich_help_panel=panel, show_default=False, **settings)]
        for name, (kind, text, *spelling) in flags.items()
    }


def _knowledge(
    increasing: list[str] | None, decreasing: list[str] | None, circular: list[str] | None, **others: Any
) -> dict[str, Any]:
    """Turn the flags that say what the user knows into an estimator's arguments."""
    for name in set(increasing or ()) & set(decreasing or ()):
        raise InputError(f"{name!r} cannot be both --increasing and --decreasing.")
    directions = dict.fromkeys(increasing or (), 1) | dict.fromkeys(decreasing or (), -1)
    periods = {
        name: read_number(text, "--circular") for name, text in read_assignments(circular or (), "--circular").items()
    }
    return {
        name: value for name, value in {"monotonic_cst": directions, "circular": periods, **others}.items() if value
    }


with_reading_flags = with_flags("reading", ReadOptions, _in_panel("Reading the table (rarely needed)", _READING_FLAGS))
with_knowledge_flags = with_flags(
    "knowledge", _knowledge, _in_panel("What you know (see docs/knowledge.md)", _KNOWLEDGE_FLAGS, metavar="COLUMN")
)
