"""Saving a training run to disk, so that it can be resumed after the process has ended."""

import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from stratagp.common.archive import CHECKPOINT
from stratagp.common.atomic_files import remove_drafts
from stratagp.common.errors import FitWarning, InputError, ModelFileError
from stratagp.common.process_group import ProcessGroup
from stratagp.common.stored_values import Arrays, Contents, describe
from stratagp.core.stored_parts import from_stored, to_stored
from stratagp.models import Model
from stratagp.training.blocks import Blocks

AnyRun = TypeVar("AnyRun")
TERMINATED = 128 + signal.SIGTERM
_FILE_NAME = "checkpoint.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    """Settings for saving a fit's progress, so that an interrupted fit can be resumed.

    The state is saved at regular intervals, at the end, and on SIGTERM, Ctrl-C or the loss of another process in a
    cluster. A resumed fit ends with the same model as an uninterrupted one.

    Args:
        folder: the folder that holds the checkpoint file. It is created if necessary.
        resume: whether to go on from the folder's checkpoint, if it has one. If False, a folder that already holds a
            checkpoint is refused.
        seconds: the time between saves.
    """

    folder: str | os.PathLike[str]
    resume: bool = False
    seconds: float = 30.0
    # The estimator's arguments, which a resumed run must match. The estimator sets this.
    arguments: Mapping[str, object] = field(default_factory=dict, repr=False)
    # Whether the targets were changed using pilot GPs (small preliminary fits). The fit sets this.
    has_pilots: bool = field(default=False, repr=False)

    @property
    def path(self) -> Path:
        """The path of the checkpoint file."""
        return Path(self.folder, _FILE_NAME)

    def prepare(self) -> None:
        """Create the folder, and fail now if it cannot be written or holds a run that is not to be resumed."""
        if self.path.exists() and not self.resume:
            raise InputError(f"{self.path} holds an earlier run. Go on with it (--resume), or name another folder.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.folder).close()
        remove_drafts(self.path.parent)


def _comparable(value: object) -> object:
    """Turn a setting, which may hold arrays or parts of a model, into plain values that == can compare."""
    arrays: Arrays = {}
    return describe(to_stored(value), "", arrays), {name: array.tolist() for name, array in arrays.items()}


def _read(checkpoint: Checkpoint, processes: ProcessGroup) -> Contents | None:
    """Return the checkpoint's contents, or None if there is no file. Process 0 reads it and sends it to the others."""
    path = checkpoint.path
    if processes.rank == 0:
        checkpoint.prepare()
    stored = from_stored(CHECKPOINT.read(path)) if processes.rank == 0 and path.exists() else None
    content = processes.from_first(path.read_bytes() if stored else b"")
    if stored or not content:
        return stored
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _FILE_NAME).write_bytes(content)
        return from_stored(CHECKPOINT.read(Path(folder, _FILE_NAME)))


def stored_run(checkpoint: Checkpoint, processes: ProcessGroup) -> tuple[Model, Contents] | None:
    """Return the checkpoint's last good model and its settings.

    The result is None if there is no checkpoint, or if it was made with other arguments. `Keeper` reports that case.
    """
    if (stored := _read(checkpoint, processes)) is None:
        return None
    try:
        model, settings = stored["good"][0], stored["settings"]
        earlier = {name: settings.get(name, value) for name, value in checkpoint.arguments.items()}
    except (AttributeError, IndexError, KeyError, TypeError):
        return None
    is_same = "the estimator" in settings and _comparable(earlier) == _comparable(dict(checkpoint.arguments))
    return (model, settings) if is_same else None


class Keeper:
    """Saves a training run to its checkpoint and restores it. In a cluster, only process 0 touches the file."""

    def __init__(self, checkpoint: Checkpoint, blocks: Blocks, settings: Contents) -> None:
        self.checkpoint, self.blocks, self.processes = checkpoint, blocks, blocks.processes
        self.settings = {**checkpoint.arguments, "the number of processes": self.processes.n_processes}
        self.settings |= {name: value for name, value in settings.items() if name not in self.settings}
        self.digest = np.array(self.processes.gather_values([blocks.total_weight, *blocks.digest()]))
        self.saved_at = time.monotonic()
        self.events: list[str] = []

    def refusal(self, cause: str) -> InputError:
        """Make the error that says why the checkpoint cannot be resumed."""
        return InputError(
            f"Cannot resume from {self.checkpoint.path}: {cause}. Undo that change, or use another folder."
        )

    def _check_settings(self, stored: Contents, names: Iterable[str]) -> None:
        """Refuse the checkpoint if any of the named settings has changed."""
        for name in names:
            old, new = stored["settings"].get(name, self.settings[name]), self.settings[name]
            if _comparable(old) != _comparable(new):
                raise self.refusal(f"{name} was {old!r} there, and is {new!r} now")

    def _check_data(self, stored: Contents) -> None:
        """Refuse the checkpoint if its checksums show that it was trained on other data."""
        # If an older release's pilot GPs changed the targets, those cannot be compared. Then only the first checksums
        # are used, which are the total weight and those of the inputs.
        is_comparable = stored.get("has today's pilots", True) or not self.checkpoint.has_pilots
        old, new = (
            each[:, : None if is_comparable else 1 + self.blocks.load(0).x.shape[1]]
            for each in (stored["data"], self.digest)
        )
        if old.shape != new.shape or not np.allclose(old, new, 1e-9, 1e-6):
            raise self.refusal("it was trained on other data, or on the same rows in another order")

    def restored(self, rebuild: Callable[[Contents], AnyRun], mark: str | None = None) -> AnyRun | None:
        """Return the stored run, as `rebuild` makes it from the file's contents, or None if there is none.

        A run with other arguments or other data is refused. A checkpoint without the key `mark` holds an older
        release's default model, which cannot be continued, so it is ignored and training starts again.
        """
        if (stored := _read(self.checkpoint, self.processes)) is None:
            return None
        try:
            # Check the user's arguments first and the derived settings last, so that the error names the real cause:
            # other data also changes the settings that depend on its size.
            self._check_settings(stored, [*self.checkpoint.arguments, "the number of processes"])
            if mark and mark not in stored:
                self.events.append("The checkpoint held an earlier version's default model, so training began anew.")
                return None
            self._check_data(stored)
            self._check_settings(stored, self.settings)
            return rebuild(stored)
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise ModelFileError(f"{self.checkpoint.path} is damaged: its parts do not fit ({error!r}).") from None

    @property
    def is_due(self) -> bool:
        """Whether it is time for the next regular save."""
        return time.monotonic() - self.saved_at >= self.checkpoint.seconds

    def save(self, run: Contents) -> None:
        """Write the run with its settings and checksums. If that fails, warn and carry on."""
        if self.processes.rank:
            return
        try:
            CHECKPOINT.write(self.checkpoint.path, to_stored({"settings": self.settings, "data": self.digest} | run))
        except OSError as error:
            # Raising here would lose the whole fit for the sake of one checkpoint.
            message = f"Cannot write {self.checkpoint.path}: {error.strerror}. Any earlier checkpoint is intact."
            warnings.warn(message, FitWarning, stacklevel=2)
        self.saved_at = time.monotonic()


@contextmanager
def sigterm_raises(wanted: bool) -> Iterator[None]:
    """Turn SIGTERM into SystemExit within the block, if `wanted`, so that a checkpoint can still be saved.

    Nothing changes if the program has its own handler, or outside the main thread.
    """
    free = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if not (wanted and free):
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
