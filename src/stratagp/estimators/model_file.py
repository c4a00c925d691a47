"""The model file: safetensors, with a versioned JSON description and a checksum. See docs/model-file.md."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from stratagp.core.errors import ModelFileError
from stratagp.core.files import atomic_write
from stratagp.estimators.parts_format import Arrays, describe, rebuild

FORMAT_VERSION = 1


def _checksum(description: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype.str}{list(arrays[name].shape)}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def write_model_file(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    arrays: Arrays = {}
    described = {name: describe(value, name, arrays) for name, value in contents.items()}
    description = json.dumps(described, allow_nan=False)
    metadata = {
        "format": "stratagp",
        "version": str(FORMAT_VERSION),
        "description": description,
        "sha256": _checksum(description, arrays),
    }
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def _check_version(metadata: dict[str, str], path: Path) -> None:
    if metadata.get("format") != "stratagp":
        raise ModelFileError(f"{path} is a safetensors file, but not a stratagp model.")
    version = metadata.get("version", "")
    if version.isdecimal() and len(version) < 9 and int(version) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} is in the newer format {version}, and this one reads up to {FORMAT_VERSION}. Upgrade stratagp."
        )
    if version != str(FORMAT_VERSION):
        raise ModelFileError(f"{path} is damaged: it has no valid format version.")


def read_model_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(path)
    # Opening it first gives the usual error for a missing or unreadable file.
    path.open("rb").close()
    try:
        # safetensors checks every declared shape against the file's size before anything is allocated.
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _check_version(metadata, path)
            arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is not a stratagp model file, or it is damaged or cut short ({error}).") from None
    if metadata.get("sha256") != _checksum(metadata.get("description", ""), arrays):
        raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
    try:
        return rebuild({"dict": json.loads(metadata["description"])}, arrays)
    except ModelFileError:
        raise
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged: its description cannot be read ({error!r}).") from None
