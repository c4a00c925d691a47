"""Reads a model file and its rows file. It needs no estimator, so a command can use it without scikit-learn."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from stratagp.common.archive import MODEL
from stratagp.common.errors import ModelFileError
from stratagp.common.paired_files import FilePair
from stratagp.common.stored_values import Contents
from stratagp.core.stored_parts import from_stored
from stratagp.fitted.file import from_contents
from stratagp.fitted.model import FittedModel
from stratagp.fitted.rows_file import read_rows_file
from stratagp.fitted.training_rows import TrainingRows

_ESTIMATORS = (
    "AutoregressiveGPRegressor",
    "DeepGPClassifier",
    "DeepGPRegressor",
    "ExactGPRegressor",
    "SparseGPRegressor",
    "StudyRegressor",
)


class SavedModel(NamedTuple):
    """The contents of a model file and of its rows file."""

    estimator: str  # the name of its class
    arguments: Contents
    fitted: FittedModel
    rows: TrainingRows


@contextmanager
def reporting_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Inside the block, the errors that a file with wrong contents can cause become a `ModelFileError`."""
    try:
        yield
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged: its parts do not fit together ({error!r}).") from None


def _read(path: str | os.PathLike[str], reads_rows: bool) -> SavedModel:
    contents = from_stored(MODEL.read(path))
    with reporting_damage(path):
        estimator, arguments = contents["estimator"], contents["arguments"]
        if estimator not in _ESTIMATORS:
            raise KeyError(estimator)
        fitted = from_contents(contents)
        rows = TrainingRows.from_dict(contents, fitted.inputs.names)
    fingerprint = contents.get("fingerprint")
    if reads_rows and not fitted.holds_rows:
        rows = read_rows_file(path, fitted, fingerprint)
    return SavedModel(estimator, arguments, fitted, replace(rows, fingerprint=fingerprint))


def open_model(path: str | os.PathLike[str], reads_rows: bool) -> SavedModel:
    """Read a model file, and with `reads_rows` any rows file beside it."""
    saved, pair = _read(path, reads_rows), FilePair(path)
    if reads_rows and (pair.is_being_saved or saved.rows.problem):
        # A save may be under way, so read again under its lock. If the folder is read-only, keep the first reading.
        with suppress(OSError), pair.locked():
            return _read(path, reads_rows)
    return saved
