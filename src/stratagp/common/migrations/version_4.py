"""Migrations of models and checkpoints from format version 3 to 4, and of rows files from version 1 to 2."""

import numpy as np

from stratagp.common.migrations.version_3 import with_new_parts
from stratagp.common.stored_values import Contents, StoredPart


def rows_1_to_2(contents: Contents) -> Contents:
    """Convert a rows file from version 1 to version 2, which has fields for failed runs. Version 1 dropped those."""
    if not (coreset := contents["coreset"]):
        return contents
    shape = coreset["targets"].shape
    added = {
        "censoring": np.zeros(shape) if coreset.get("censoring") is None else coreset["censoring"],
        "has_failed": np.zeros(shape[0], bool),
        "keeps_failures": False,
    }
    return contents | {"coreset": {"groups": None} | coreset | added}


def _component(old: Contents) -> StoredPart:
    if old["draws"] or old["contraction"]:
        return StoredPart("ComponentOfExperts", old)
    return StoredPart("Component", {name: old[name] for name in ("last", "cliff", "inflation")})


def model_3_to_4(contents: Contents) -> Contents:
    """Convert a model file's contents from version 3 to version 4.

    The part `Stack` is renamed `BlendedStack`, since version 4 uses that name for another model. Any training rows in
    the file are converted as those of a rows file are.
    """
    changes = {"Stack": lambda old: StoredPart("BlendedStack", old), "Component": _component}
    contents = contents | {"model": with_new_parts(contents["model"], changes), "study": None, "class_thresholds": None}
    return rows_1_to_2(contents)


def checkpoint_3_to_4(contents: Contents) -> Contents:
    """Convert a checkpoint from version 3 to version 4.

    It is marked, so that the resumed fit encodes its rows as version 3 did. There, rows without a weight or a target
    also affected the encoding.
    """
    # Version 3 fitted its pilot GPs differently, so targets that they adjusted cannot be compared with new ones.
    settings = {"the format of its rows": 3} | contents["settings"]
    return contents | {"settings": settings, "has today's pilots": False}
