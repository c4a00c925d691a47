"""Checks of single arguments."""

from collections.abc import Collection
from numbers import Integral

import numpy as np

from stratagp.common.errors import InputError


def check_count(name: str, value: object, smallest: int = 1) -> None:
    """Raise `InputError` unless the argument `name` is an integer of at least `smallest`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < smallest:
        raise InputError(f"{name} must be a whole number from {smallest} up, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `InputError` unless the argument `name` is one of the choices."""
    if isinstance(value, np.ndarray) or value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_level(name: str, level: float) -> None:
    """Raise `InputError` unless the probability `name` lies strictly between 0 and 1."""
    if not 0 < level < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.9, not {level}.")
