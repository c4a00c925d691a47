"""Migrations from format version 1 to version 2."""

from stratagp.common.migrations.version_2_columns import upgrade_inputs, upgrade_reading_rules
from stratagp.common.stored_values import Contents


def renamed(fields: Contents, **new_names: str) -> Contents:
    """Copy a dict with some keys renamed. Each keyword argument is an old name, and its value is the new one."""
    return {new_names.get(name, name): value for name, value in fields.items()}


def _targets(contents: Contents) -> Contents:
    """Convert version 1's description of the targets, which did not state their kind."""
    stored, names = contents["targets"], contents["target_names"]
    if "classes" in stored:
        return stored | {"kind": "Labels", "names": names}
    has_counts = "rate" in contents["model"].fields["likelihood"].fields
    return {"kind": "Counts" if has_counts else "Numbers", "names": names, "scale": renamed(stored, bend="shifted_log")}


def model_1_to_2(contents: Contents) -> Contents:
    """Convert a model file's contents from version 1 to version 2."""
    return {name: contents[name] for name in ("estimator", "arguments", "model", "row_marks")} | {
        "inputs": upgrade_inputs(contents["inputs"]),
        "reading_rules": contents["reading_rules"] and upgrade_reading_rules(contents["reading_rules"]),
        "targets": _targets(contents),
        "history": renamed(contents["history"], left_out_rmse="leave_one_out_rmse"),
        "coreset": contents["memory"],
        **dict.fromkeys(["familiar", "held_out", "group_variance", "added_variance", "n_draws"]),
        "dtype": "float64",
    }


def checkpoint_1_to_2(contents: Contents) -> Contents:
    """Convert a checkpoint from version 1 to version 2.

    The setting `memory` is dropped, because its default changed and it does not affect training. A new setting records
    that the rows were encoded in version 1's way.
    """
    settings = {name: value for name, value in contents["settings"].items() if name != "memory"}
    return contents | {"settings": settings | {"the first encoding": True}}
