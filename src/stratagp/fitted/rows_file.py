"""Saving a model as a pair of files: the model, which can be handed over, and its rows. See docs/model-file.md."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from stratagp.common.archive import MODEL, ROWS, fingerprint, rows_path
from stratagp.common.atomic_files import atomic_write
from stratagp.common.errors import ModelFileError
from stratagp.common.stored_values import Contents
from stratagp.core.stored_parts import from_stored, to_stored
from stratagp.fitted.file import rows_contents, rows_from, to_contents
from stratagp.fitted.model import FittedModel
from stratagp.fitted.summary import rows_in_model


def save_pair(path: str | os.PathLike[str], header: Contents, fitted: FittedModel) -> list[str]:
    """Returns what the user should know. Both files bear one fingerprint, by which a mismatched pair shows."""
    contents = to_stored(to_contents(fitted if fitted.holds_rows else fitted.without_rows()))
    mark, beside, notes = fingerprint(contents), rows_path(path), [rows_in_model(fitted)]
    contents |= to_stored(header) | {"fingerprint": mark}
    is_stream = Path(path).exists() and not Path(path).is_file()
    if fitted.holds_rows or is_stream or not (fitted.coreset or len(fitted.row_marks.smallest)):
        MODEL.write(path, contents)
        # A model that was loaded without its own rows file must not cost the user that file.
        owners = (None,) if header["arguments"].get("memory") == 0 else (None, mark)
        if not (is_stream or fitted.rows_problem) and _owner(beside) not in owners:
            beside.unlink()
            notes.append(f"Removed {beside}, which held an earlier model's rows.")
    else:
        rows, is_new = to_stored(rows_contents(fitted)) | {"model": mark}, not beside.exists()
        # Both are written in full before either takes its place.
        with atomic_write(beside) as file:
            file.write(ROWS.to_bytes(rows))
            file.flush()
            MODEL.write(path, contents)
        if is_new:
            shutil.copymode(path, beside)
        notes.append(f"Wrote the training rows to {beside}, for updates and reports. Share the model without it.")
    return list(filter(None, notes))


def _owner(beside: Path) -> str | None:
    """The fingerprint of the model whose rows a file holds, if it is a rows file at all."""
    try:
        return ROWS.read(beside).get("model") if beside.is_file() else None
    except (ModelFileError, OSError):
        return None


def with_rows_file(fitted: FittedModel, path: str | os.PathLike[str], model: str | None) -> FittedModel:
    """With the rows that lie beside `path`, if they bear the model's fingerprint. A problem stops only an update."""
    if fitted.holds_rows or not (beside := rows_path(path)).exists():
        return fitted
    try:
        if (rows := from_stored(ROWS.read(beside)))["model"] == model:
            return replace(fitted, **rows_from(rows, fitted.inputs))
        problem = f"{beside} holds the rows of another model."
    except (ModelFileError, OSError, IndexError, KeyError, TypeError, ValueError) as error:
        problem = f"The model's rows file cannot be read: {error}"
    return replace(fitted, rows_problem=problem)
