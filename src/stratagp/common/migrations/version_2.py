"""From version 1 to version 2."""

from stratagp.common.migrations.version_2_columns import upgrade_inputs, upgrade_reading_rules
from stratagp.common.stored_values import Contents


def renamed(fields: Contents, **new_names: str) -> Contents:
    return {new_names.get(name, name): value for name, value in fields.items()}


def _targets(contents: Contents) -> Contents:
    stored, names = contents["targets"], contents["target_names"]
    if "classes" in stored:
        return stored | {"kind": "Labels", "names": names}
    has_counts = "rate" in contents["model"].fields["likelihood"].fields
    return {"kind": "Counts" if has_counts else "Numbers", "names": names, "scale": renamed(stored, bend="shifted_log")}


def model_1_to_2(contents: Contents) -> Contents:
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
    """`memory` has a new default, and no bearing on training. The rows must be encoded as they were then."""
    settings = {name: value for name, value in contents["settings"].items() if name != "memory"}
    return contents | {"settings": settings | {"the first encoding": True}}
