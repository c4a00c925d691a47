"""Checks of the estimators' arguments, made before any work is done."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from stratagp.common.checks import check_choice, check_count
from stratagp.common.errors import InputError

_SMALLEST = {"n_layers": 1, "n_inducing": 1, "max_steps": 1, "batch_size": 1, "latent_dim": 0, "memory": 0}
_CHOICES = {
    "covariance": ("auto", "full", "shared"),
    "effort": ("quick", "normal", "best"),
    "device": ("auto", "cpu", "gpu"),
    "dtype": ("auto", "float32", "float64"),
    "inference": ("dsvi", "aep"),
    "recipe": ("tuned", "published"),
    "ard": (True, False),
    "keep_rows": (True, False),
    "log_targets": (True, False),
    "early_stopping": (None, True, False),
}


def check_arguments(arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Raise `InputError` for any estimator argument with an invalid value. A count may be None if its default is."""
    for name, value in arguments.items():
        if name in _SMALLEST and (value is not None or defaults.get(name) is not None):
            check_count(name, value, _SMALLEST[name])
        elif name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
    if (shape := arguments.get("image_shape")) is not None:
        if not isinstance(shape, list | tuple) or len(shape) not in (2, 3):
            raise InputError(f"image_shape must be (height, width) or (height, width, channels), not {shape!r}.")
        for side in shape:
            check_count("Each part of image_shape", side)
    check_positive("learning_rate", arguments["learning_rate"])


def check_positive(name: str, value: Any) -> None:
    """Raise `InputError` unless the argument `name` is None or a positive, finite number."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def seed_from(random_state: Any) -> int:
    """Turn a `random_state` argument, which may be None, an integer or a generator, into an integer seed."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or random_state is np.random or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    if not (isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32):
        raise InputError(f"random_state must be None, a whole number from 0 up, or a generator, not {random_state!r}.")
    return int(np.random.RandomState(int(random_state)).randint(2**31 - 1))
