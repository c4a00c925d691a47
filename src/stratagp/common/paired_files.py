"""Replacing a model file and its rows file together, so that a matching pair survives if the process is killed.

Both are first written in full to temporary files, called drafts. The new pair takes effect when the model's draft is
renamed. So a rows draft that carries the current model's fingerprint is always the right rows file, and the next
process to take the lock puts it in place.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from stratagp.common.archive import MODEL, ROWS, Format, rows_path
from stratagp.common.errors import ModelFileError
from stratagp.common.stored_values import Contents

_PRIVATE, _USUAL = 0o600, 0o666


def _contents(kind: Format, path: Path) -> Contents:
    """Return a file's contents, or an empty dict if it is absent, damaged or of another kind."""
    try:
        return kind.read(path)
    except (FileNotFoundError, IsADirectoryError, ModelFileError):
        return {}


def _hidden(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def _write_draft(draft: Path, content: bytes, replaces: Path, new_mode: int) -> None:
    """Write a temporary file, which is created with the permissions of the file that it `replaces`."""
    with open(draft, "xb", opener=partial(os.open, mode=new_mode)) as file:
        if replaces.exists():
            shutil.copymode(replaces, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


class FilePair:
    """A model file and its rows file. For a symbolic link, they are its target and the file beside that."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.model, self.rows = Path(os.path.realpath(path)), Path(os.path.realpath(rows_path(path)))
        self.model_draft, self.rows_draft = _hidden(self.model, "draft"), _hidden(self.rows, "draft")
        self._lock = _hidden(self.model, "lock")

    def fingerprint_of_model(self) -> str | None:
        """Return the fingerprint in the model file, or None if there is none to read."""
        return _contents(MODEL, self.model).get("fingerprint")

    def owner_of_rows(self) -> str | None:
        """Return the fingerprint of the model that the rows file belongs to, or None if it cannot be read."""
        with suppress(PermissionError):
            return _contents(ROWS, self.rows).get("model")
        return None

    @property
    def is_being_saved(self) -> bool:
        """Return whether a save is in progress, or was killed before it finished."""
        return any(map(os.path.exists, (self._lock, self.model_draft, self.rows_draft)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the pair's lock within the block. First finish or undo any save that was killed."""
        if not self.model.parent.is_dir():  # Check this first, because taking the lock would create the folder.
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.model))
        with FileLock(self._lock):
            try:
                self._settle()
                yield
            finally:
                # Deleting the lock file is safe: a process that is waiting on it notices, and locks a new one.
                with suppress(OSError):
                    self._lock.unlink()

    def _settle(self) -> None:
        """Clean up after an unfinished save. Put the rows draft in place if it matches the model, or else delete it."""
        self.model_draft.unlink(missing_ok=True)
        rows = _contents(ROWS, self.rows_draft)
        if rows and rows["model"] == self.fingerprint_of_model():
            self._place_rows(is_empty=rows.keys() == {"model"})
        else:
            self.rows_draft.unlink(missing_ok=True)

    def _place_rows(self, is_empty: bool) -> None:
        """Make the rows draft the rows file. An empty draft means that the rows file is to be deleted."""
        if is_empty:
            self.rows.unlink(missing_ok=True)
            self.rows_draft.unlink()
        else:
            self.rows_draft.replace(self.rows)

    def replace(self, model: Contents, rows: Contents | None) -> None:
        """Write both files. The caller must hold the lock. Empty `rows` delete the rows file, and None leaves it."""
        try:
            if rows is not None:
                content = ROWS.to_bytes(rows | {"model": model["fingerprint"]})
                _write_draft(self.rows_draft, content, self.rows, _PRIVATE)
            _write_draft(self.model_draft, MODEL.to_bytes(model), self.model, _USUAL)
            self.model_draft.replace(self.model)
            if rows is not None:
                self._place_rows(is_empty=not rows)
        except BaseException:
            with suppress(OSError):
                self._settle()
            raise
