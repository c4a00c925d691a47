"""Saving a model as two files: the model, which can be shared, and its training rows. See docs/model-file.md."""

import errno
import os
from pathlib import Path

from stratagp.common.archive import MODEL, ROWS, rows_path
from stratagp.common.atomic_files import REPLACE_REFUSED, spare_name
from stratagp.common.errors import ModelFileError
from stratagp.common.messages import quoted
from stratagp.common.paired_files import FilePair
from stratagp.common.stored_values import Contents
from stratagp.core.stored_parts import from_stored, to_stored
from stratagp.fitted.file import fingerprint_of, to_contents
from stratagp.fitted.model import FittedModel
from stratagp.fitted.summary import rows_in_model
from stratagp.fitted.training_rows import TrainingRows


def what_it_gives_away(fitted: FittedModel) -> list[str]:
    """Return sentences on what a model's file or export reveals of the training table, beyond summary figures."""
    names = ", ".join(quoted(column.name) for column in fitted.inputs.columns if column.lists_values)
    listing = f"The model lists labels or values of {names}." if names and not fitted.holds_rows else ""
    return list(filter(None, [rows_in_model(fitted), listing]))


def _save_locked(pair: FilePair, model: Contents, rows: Contents, unread: tuple[str, ...], forgets: bool) -> list[str]:
    """Replace the pair of files while holding its lock, and return notes for the user.

    The only rows that may be overwritten are those of the model that is being replaced. Even those are protected if the
    new model was updated from that one without reading them, unless the user chose to keep no rows (`forgets`).
    """
    owner, notes = pair.owner_of_rows(), []
    is_own = owner == model["fingerprint"]
    if owner in unread and not (is_own or forgets):
        reason = "It holds earlier rows of this model, which was updated without them"
        raise FileExistsError(errno.EEXIST, reason, str(pair.rows))
    if owner is None and rows and pair.rows.exists():
        raise FileExistsError(errno.EEXIST, "It already exists, and is not a readable rows file", str(pair.rows))
    if owner is not None and not is_own and owner != pair.fingerprint_of_model():
        moved, owner = pair.rows.rename(rows_path(spare_name(pair.model, rows_path))), None
        notes.append(f"{pair.rows} held the rows of a model that is not beside it. They are now in {moved}.")
    removes = not rows and owner is not None and (forgets or not is_own)
    pair.replace(model, rows if rows or removes else None)
    return notes + [f"Removed {pair.rows}, which held an earlier model's rows."] * removes


def save_pair(path: str | os.PathLike[str], header: Contents, fitted: FittedModel, rows: TrainingRows) -> list[str]:
    """Write the model file and its rows file, and return notes for the user.

    If the files at `path` cannot or must not be replaced, both are saved under a spare name, and an error is raised
    that gives it.
    """
    inside, beside = (rows, TrainingRows()) if fitted.holds_rows else (TrainingRows(), rows)
    model = to_stored(to_contents(fitted) | inside.to_dict() | header)
    model["fingerprint"], notes = rows.fingerprint or fingerprint_of(fitted), what_it_gives_away(fitted)
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device cannot have a rows file beside it.
        MODEL.write(path, model)
        return notes
    stored, forgets = to_stored(beside.to_dict()) if beside else {}, header["arguments"].get("memory") == 0
    try:
        try:
            with (pair := FilePair(path)).locked():
                notes += _save_locked(pair, model, stored, rows.unread, forgets)
        except (FileExistsError, PermissionError) as refusal:
            with (spare := FilePair(spare_name(pair.model, rows_path))).locked():
                spare.replace(model, stored or None)
            reason = refusal.strerror if isinstance(refusal, FileExistsError) else REPLACE_REFUSED
            message = f"{reason}. The new file is {spare.model}"
            raise type(refusal)(refusal.errno, message, refusal.filename2 or refusal.filename) from None
    except OSError as error:
        if error.filename is None or Path(error.filename).suffix in (".draft", ".lock"):
            error.filename = os.fspath(path)
        raise
    wrote = f"Wrote the training rows to {rows_path(path)}, for updates and reports. Share the model without it."
    return notes + [wrote] * bool(stored)


def read_rows_file(path: str | os.PathLike[str], fitted: FittedModel, fingerprint: str | None) -> TrainingRows:
    """Read the training rows of the model at `path`, from a file that carries the model's fingerprint.

    A missing or bad rows file raises no error here. The problem is recorded in the result, since only an update needs
    the rows.
    """
    pair, problems = FilePair(path), []
    # Also look in the draft, which remains if a killed save could not be finished, and beside a symbolic link, where
    # version 0.3 wrote the rows.
    for place in filter(os.path.exists, (pair.rows, pair.rows_draft, Path(f"{os.fspath(path)}.rows"))):
        try:
            if (stored := from_stored(ROWS.read(place)))["model"] == fingerprint:
                return TrainingRows.from_dict(stored, fitted.inputs.names) if len(stored) > 1 else TrainingRows()
            problems.append(f"{place} holds the rows of another model.")
        except (ModelFileError, OSError, IndexError, KeyError, TypeError, ValueError) as error:
            problems.append(f"The model's rows file cannot be read: {error}")
    return TrainingRows(problem=problems[0] if pair.rows.exists() else "")
