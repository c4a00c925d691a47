"""Reading and writing the container of model files, rows files and checkpoints. docs/model-file.md describes it.

Each is a safetensors file with a JSON description of its contents, a format version and a checksum.
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from stratagp.common import migrations
from stratagp.common.atomic_files import atomic_write
from stratagp.common.errors import ModelFileError
from stratagp.common.stored_values import Arrays, Contents, describe, rebuild

_DESCRIPTION = "description"


def _checksum(description: str, arrays: Arrays, version: int) -> str:
    """Return the SHA-256 of a file's description and arrays."""
    # From version 2 on, the checksum covers the version number, since a damaged one would select the wrong migrations.
    digest = hashlib.sha256((description if version == 1 else f"{version}{description}").encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype.str}{list(arrays[name].shape)}".encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _described(contents: Contents) -> tuple[str, Arrays]:
    """Split contents into a JSON description and the named arrays that it refers to."""
    arrays: Arrays = {}
    paths: dict[int, str] = {}
    described = {name: describe(value, name, arrays, paths) for name, value in contents.items()}
    return json.dumps(described, allow_nan=False), arrays


def fingerprint(contents: Contents) -> str:
    """Return a hash that identifies these contents, whatever the format version."""
    return _checksum(*_described(contents), version=0)


def rows_path(model: str | os.PathLike[str]) -> Path:
    """Return the path of a model's rows file, which is beside the model, or beside the target of a symbolic link."""
    return Path(f"{os.path.realpath(model) if Path(model).is_symlink() else os.fspath(model)}.rows")


@dataclass(frozen=True)
class Format:
    """One kind of file, with the migrations that bring its older versions up to date."""

    tag: str  # The name of this kind that is stored in the file.
    noun: str  # The name of this kind that messages use.
    # Each converts the contents of one version to the next, starting from version 1.
    migrations: tuple[Callable[[Contents], Contents], ...] = ()

    @property
    def version(self) -> int:
        """The version that this release writes."""
        return len(self.migrations) + 1

    def to_bytes(self, contents: Contents) -> bytes:
        """Serialise contents to the bytes of a file."""
        description, arrays = _described(contents)
        checksum = _checksum(description, arrays, self.version)
        metadata = {"format": self.tag, "version": str(self.version), "sha256": checksum}
        # The description is stored as a tensor, since safetensors limits its header to 100 MB. Files up to version 2
        # have it in the header.
        arrays[_DESCRIPTION] = np.frombuffer(description.encode(), np.uint8)
        return safetensors.numpy.save(arrays, metadata)

    def write(self, path: str | os.PathLike[str], contents: Contents) -> None:
        """Write contents to a file, which replaces any existing one atomically."""
        with atomic_write(path) as file:
            file.write(self.to_bytes(contents))

    def _version_of(self, metadata: dict[str, str], path: Path) -> int:
        """Return a file's version, or raise `ModelFileError` if it is of another kind, damaged or too new."""
        if metadata.get("format") != self.tag:
            raise ModelFileError(f"{path} is a safetensors file, but not a stratagp {self.noun}.")
        version = metadata.get("version", "")
        if not (version.isdecimal() and len(version) < 9 and int(version) > 0):
            raise ModelFileError(f"{path} is damaged: it has no valid format version.")
        if int(version) > self.version:
            raise ModelFileError(
                f"{path} is in the newer format {version}, and this one reads up to {self.version}. Upgrade stratagp."
            )
        return int(version)

    def read(self, path: str | os.PathLike[str]) -> Contents:
        """Read and verify a file, and return its contents migrated to the current version."""
        path = Path(path)
        # Open the file first, so that a missing or unreadable one gives the usual OSError.
        path.open("rb").close()
        try:
            # safetensors checks every declared shape against the file's size before anything is allocated.
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                version = self._version_of(metadata, path)
                arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
            text = arrays.pop(_DESCRIPTION, None)
            description = metadata.get(_DESCRIPTION, "") if text is None else text.tobytes().decode()
        except ModelFileError:
            raise
        except (safetensors.SafetensorError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"{path} is not a stratagp {self.noun} file, or it is damaged or cut short ({error})."
            ) from None
        if metadata.get("sha256") != _checksum(description, arrays, version):
            raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy or save it again.")
        try:
            contents = rebuild({"dict": json.loads(description)}, arrays)
            for migrate in self.migrations[version - 1 :]:
                contents = migrate(contents)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise ModelFileError(f"{path} is damaged: its description cannot be read ({error!r}).") from None
        return contents


MODEL = Format("stratagp", "model", (migrations.model_1_to_2, migrations.model_2_to_3, migrations.model_3_to_4))
ROWS = Format("stratagp rows", "rows", (migrations.rows_1_to_2,))
CHECKPOINT = Format(
    "stratagp checkpoint",
    "checkpoint",
    (migrations.checkpoint_1_to_2, migrations.checkpoint_2_to_3, migrations.checkpoint_3_to_4),
)
