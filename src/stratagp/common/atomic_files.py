"""Writing a file atomically, so that a failure leaves the old one intact."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

_DRAFT = ".stratagp-{}.tmp"
REPLACE_REFUSED = "It cannot be replaced, perhaps since another program has it open"


def remove_drafts(folder: Path) -> None:
    """Delete the temporary files that a process left in the folder when it was killed while writing."""
    for draft in folder.glob(_DRAFT.format("*")):
        draft.unlink(missing_ok=True)


def spare_name(path: Path, companion: Callable[[Path], Path] = Path) -> Path:
    """Return the first of "NAME (2)", "NAME (3)" and so on for which neither it nor its `companion` file exists."""
    names = (path.with_name(f"{path.stem} ({number}){path.suffix}") for number in count(2))
    return next(name for name in names if not (name.exists() or companion(name).exists()))


def _replace(draft: Path, target: Path) -> None:
    """Rename the temporary file to the target. If that is refused, keep it under a spare name and raise an error."""
    try:
        draft.replace(target)
    except PermissionError as error:
        # On Windows, a file that another program has open cannot be replaced. The finished work must not be lost.
        kept = draft.rename(spare_name(target))
        raise PermissionError(error.errno, f"{REPLACE_REFUSED}. The new file is {kept}", str(target)) from None


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that replaces `path` if the block ends without an error."""
    given = Path(path)
    if given.exists() and not given.is_file():
        # A pipe or a device, such as /dev/stdout, is written directly, since renaming a file over it would remove it.
        with given.open("wb") as stream:
            yield stream
        return
    target = given.resolve()
    draft = target.with_name(_DRAFT.format(secrets.token_hex(6)))
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        _replace(draft, target)
    except OSError as error:
        if error.filename == str(draft) or (error.filename is None and error.errno == errno.ENOSPC):
            error.filename = str(given)
        raise
    finally:
        draft.unlink(missing_ok=True)
