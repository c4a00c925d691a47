"""Migrations of a model's input columns and reading rules from format version 1 to version 2."""

from stratagp.common.stored_values import Contents

# Version 1 stored the fields of all kinds of column for every column. These are the ones that each kind keeps.
_FIELDS = {
    "number": ("centre", "scale", "n_empty"),
    "category": ("levels", "counts", "n_empty"),
    "date": ("clock", "centre", "scale", "cycles", "n_empty"),
    "left out": ("reason",),
}
_ADDED: dict[str, Contents] = {"number": {"wild": []}, "category": {"fewest_coded_rows": 3}, "date": {"zoned": None}}


def _upgrade_column(column: Contents) -> Contents:
    kept = {field: column[field] for field in ("name", "kind", "features", *_FIELDS[column["kind"]])}
    return kept | _ADDED.get(column["kind"], {})


def upgrade_inputs(inputs: Contents) -> Contents:
    return inputs | {"columns": [_upgrade_column(column) for column in inputs["columns"]], "keys": []}


def upgrade_reading_rules(rules: Contents) -> Contents:
    return rules | {"columns": [column | {"labels": [], "largest": 1.0} for column in rules["columns"]]}
