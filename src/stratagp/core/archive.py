"""Model files and checkpoints: safetensors, a versioned JSON description and a checksum. See docs/model-file.md."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from stratagp.core.errors import ModelFileError
from stratagp.core.files import atomic_write
from stratagp.core.parts_format import Arrays, describe, rebuild


def _checksum(description: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype.str}{list(arrays[name].shape)}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Format:
    tag: str  # in the file
    noun: str  # in messages
    version: int

    def write(self, path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
        arrays: Arrays = {}
        described = {name: describe(value, name, arrays) for name, value in contents.items()}
        description = json.dumps(described, allow_nan=False)
        metadata = {
            "format": self.tag,
            "version": str(self.version),
            "description": description,
            "sha256": _checksum(description, arrays),
        }
        with atomic_write(path) as file:
            file.write(safetensors.numpy.save(arrays, metadata))

    def _check_version(self, metadata: dict[str, str], path: Path) -> None:
        if metadata.get("format") != self.tag:
            raise ModelFileError(f"{path} is a safetensors file, but not a stratagp {self.noun}.")
        version = metadata.get("version", "")
        if version.isdecimal() and len(version) < 9 and int(version) > self.version:
            raise ModelFileError(
                f"{path} is in the newer format {version}, and this one reads up to {self.version}. Upgrade stratagp."
            )
        if version != str(self.version):
            raise ModelFileError(f"{path} is damaged: it has no valid format version.")

    def read(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        path = Path(path)
        # Opening it first gives the usual error for a missing or unreadable file.
        path.open("rb").close()
        try:
            # safetensors checks every declared shape against the file's size before anything is allocated.
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                self._check_version(metadata, path)
                arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        except ModelFileError:
            raise
        except (safetensors.SafetensorError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"{path} is not a stratagp {self.noun} file, or it is damaged or cut short ({error})."
            ) from None
        if metadata.get("sha256") != _checksum(metadata.get("description", ""), arrays):
            raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
        try:
            return rebuild({"dict": json.loads(metadata["description"])}, arrays)
        except ModelFileError:
            raise
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise ModelFileError(f"{path} is damaged: its description cannot be read ({error!r}).") from None


MODEL = Format("stratagp", "model", 1)
CHECKPOINT = Format("stratagp checkpoint", "checkpoint", 1)
