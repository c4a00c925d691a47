"""Finding a data file in the user's folder, or downloading it into the cache."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch
from jaxtyping import Shaped

from stratagp.common.errors import InputError, StrataGPError
from stratagp.core.cache import cache_folder

Folder = str | os.PathLike[str] | None
_TIMEOUT_SECONDS = 30


class Split(NamedTuple):
    """A data set divided into training and test rows. It unpacks in the order of its attributes.

    Attributes:
        X_train: the training inputs, of shape (training rows, inputs).
        y_train: the training targets, of shape (training rows,).
        X_test: the test inputs, of shape (test rows, inputs).
        y_test: the test targets, of shape (test rows,).
    """

    X_train: Shaped[np.ndarray, "train width"]
    y_train: Shaped[np.ndarray, " train"]
    X_test: Shaped[np.ndarray, "test width"]
    y_test: Shaped[np.ndarray, " test"]


class Remote(NamedTuple):
    """A file that can be downloaded."""

    name: str  # The file's name in the cache, in a user's folder and on a mirror.
    url: str
    checksum: str  # In the form "algorithm:digest".


def download(remote: Remote) -> Path:
    """Return the file's path in the cache, after downloading it if necessary and verifying its checksum."""
    mirror = os.environ.get("STRATAGP_DATA_MIRROR")
    url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    advice = "Try again, or get the file yourself and name its folder."
    try:
        return Path(pooch.retrieve(url, remote.checksum, remote.name, cache_folder("datasets"), downloader=downloader))
    except OSError as error:
        raise StrataGPError(f"Cannot download {url}: {error}. {advice}") from None
    except ValueError:
        raise StrataGPError(f"The file at {url} has the wrong checksum, so it was not kept. {advice}") from None


def locate(remote: Remote, folder: Folder, other_names: Sequence[str] = ()) -> Path:
    """Return the file's path in `folder`, under its own name or one of `other_names`. With no folder, download it."""
    if folder is None:
        return download(remote)
    names = [remote.name, *other_names]
    for name in names:
        if (path := Path(folder, name)).is_file():
            return path
    raise InputError(f"The folder {os.fspath(folder)!r} has no file {' or '.join(names)}. It is at {remote.url}")
