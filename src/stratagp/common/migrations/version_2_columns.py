"""From version 1 to version 2, for what a model knows about its columns."""

from stratagp.common.stored_values import Contents


def upgrade_inputs(inputs: Contents) -> Contents:
    return inputs


def upgrade_reading_rules(rules: Contents) -> Contents:
    return rules
