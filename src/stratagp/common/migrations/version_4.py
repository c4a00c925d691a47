"""From version 3 of models and checkpoints to version 4, and from version 1 of rows files to version 2."""

import numpy as np

from stratagp.common.migrations.version_3 import with_new_parts
from stratagp.common.stored_values import Contents, StoredPart


def rows_1_to_2(contents: Contents) -> Contents:
    """Kept rows now include the runs that failed, which earlier versions dropped."""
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
    """The name `Stack` goes to today's default model. A model that holds its rows has the keys of a rows file too."""
    changes = {"Stack": lambda old: StoredPart("BlendedStack", old), "Component": _component}
    contents = contents | {"model": with_new_parts(contents["model"], changes), "study": None, "class_thresholds": None}
    return rows_1_to_2(contents)


def checkpoint_3_to_4(contents: Contents) -> Contents:
    """The run goes on with its own encoding, which rows without a weight or a target also shaped."""
    # Today's pilot GPs are fitted in another way, so the targets that come from them cannot be compared.
    settings = {"the format of its rows": 3} | contents["settings"]
    return contents | {"settings": settings, "has today's pilots": False}
