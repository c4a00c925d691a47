"""Reading a study file, which holds the flags of `stratagp suggest` in TOML, under their long names."""

import csv
import inspect
import io
import tomllib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import pydantic
import typer

from stratagp.cli.console import tell
from stratagp.cli.spelling import is_quantity
from stratagp.common.errors import InputError
from stratagp.common.messages import printable, quoted
from stratagp.common.names import fold, suggestion
from stratagp.tables.text.decoding import decoded

# These flags have the form NAME=VALUE, so a study file may give them as a TOML table.
_BY_NAME = ("bound", "limit", "step", "fix", "result-range", "tolerance")
_FILES = ("data", "candidates", "levels", "out", "report", "save")


def _text(key: str, value: Any) -> str:
    """Convert a TOML value to the text of its flag. For a bound, a list is a range if it has two numbers."""
    if not isinstance(value, list):
        return str(value)
    parts = [*map(str, value)]
    if key != "bound" or (len(parts) > 1 and all(map(is_quantity, parts[:2])) and parts[2:] in ([], ["log"], ["int"])):
        return ":".join(part * (part.lstrip("+-") != "inf") for part in parts)
    csv.writer(levels := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow(parts)
    return levels.getvalue()


def _read(path: Path) -> dict[str, Any]:
    """Read a study file into a dict by flag name. A table of goals is split into targets and goals."""
    notes: list[str] = []
    try:
        study = tomllib.loads("".join(decoded([path.read_bytes()], None, notes)))
    except InputError:
        raise InputError(f"The study {quoted(path, 300)} is not text in UTF-8, UTF-16 or Windows-1252.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The study {quoted(path, 300)} is not TOML: {printable(str(error))}.") from None
    if notes:
        tell("Note: Read the study as Windows-1252. If letters look wrong, save it as UTF-8.")
    study = {fold(key).replace("_", "-"): value for key, value in study.items()}
    if isinstance(study.get("goal"), dict) and "target" not in study:
        study |= {"target": [*study["goal"]], "goal": [*study["goal"].values()]}
    return study


def _as_flag(key: str, value: Any, kind: Any, folder: Path) -> Any:
    """Convert a study file's value to the flag's type `kind`, with file names taken relative to `folder`."""
    if isinstance(value, dict) and key in _BY_NAME:
        value = [f"{name}={_text(key, own)}" for name, own in value.items()]
    is_repeated = list[str] in get_args(kind)
    values = value if isinstance(value, list) and is_repeated else [value]
    texts = [
        own if isinstance(own, list | dict) else str(folder / str(own) if key in _FILES else own) for own in values
    ]
    try:
        return pydantic.TypeAdapter(kind).validate_python(texts if is_repeated else texts[0])
    except pydantic.ValidationError as error:
        raise InputError(
            f"The study's key {quoted(key)} cannot be {quoted(value)}. {error.errors()[0]['msg']}."
        ) from None


def with_study(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that the file in --study supplies its flags.

    A flag on the command line overrides the file's. For a NAME=VALUE flag, it overrides only the entry for that name.
    """
    flags = {
        name: own for name, own in inspect.signature(command).parameters.items() if name not in ("context", "study")
    }
    kinds = {name.replace("_", "-"): get_args(flag.annotation)[0] for name, flag in flags.items()}

    @wraps(command)
    def run(context: typer.Context, study: Path | None, **arguments: Any) -> None:
        for key, value in _read(study).items() if study else ():
            if key not in kinds:
                raise InputError(f"The study has the unknown key {quoted(key)}. {suggestion(key, [*kinds], 'keys')}")
            name, converted = key.replace("-", "_"), _as_flag(key, value, kinds[key], Path(study or "").parent)
            if getattr(context.get_parameter_source(name), "name", "") != "COMMANDLINE":
                arguments[name] = converted
            elif key in _BY_NAME:
                given = {fold(text.partition("=")[0]) for text in arguments[name]}
                arguments[name] = [*(t for t in converted if fold(t.partition("=")[0]) not in given), *arguments[name]]
        command(context=context, study=study, **arguments)

    return run
