"""From version 1 to version 2."""

from stratagp.common.migrations.version_2_columns import upgrade_inputs, upgrade_reading_rules
from stratagp.common.stored_values import Contents


def _renamed(fields: Contents, **new_names: str) -> Contents:
    return {new_names.get(name, name): value for name, value in fields.items()}


def model_1_to_2(contents: Contents) -> Contents:
    return contents | {
        "inputs": upgrade_inputs(contents["inputs"]),
        "reading_rules": contents["reading_rules"] and upgrade_reading_rules(contents["reading_rules"]),
        "targets": _renamed(contents["targets"], bend="shifted_log"),
    }


def checkpoint_1_to_2(contents: Contents) -> Contents:
    return contents
