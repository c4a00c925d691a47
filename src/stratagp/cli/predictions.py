"""The columns that commands add to a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted

_PARTS = ("mean", "std", "lower", "upper")


def class_columns(model: Any, X: pl.DataFrame) -> dict[str, Any]:
    probabilities, name = model.predict_proba(X), model.target_names_[0]
    columns = {f"{name}_predicted": model.classes_[probabilities.argmax(axis=1)].tolist()}
    return columns | {f"{name}_prob_{label}": own for label, own in zip(model.classes_, probabilities.T, strict=True)}


def number_columns(targets: Sequence[str], distribution: Any, level: float, n_rows: int) -> dict[str, np.ndarray]:
    """With no distribution, the cells are empty."""
    values = np.full((len(_PARTS), n_rows, len(targets)), np.nan)
    for rows, block in distribution.blocks() if distribution else ():
        values[:, rows] = np.reshape([*block.mean_and_std(), *block.interval(level)], (len(_PARTS), -1, len(targets)))
    return {
        f"{name}_{part}": own[:, output]
        for output, name in enumerate(targets)
        for part, own in zip(_PARTS, values, strict=True)
    }


def with_columns(echoed: list[pl.Series], added: dict[str, Any]) -> pl.DataFrame:
    if clashes := [quoted(own.name) for own in echoed if own.name in added]:
        raise InputError(
            f"The table already has {listed(clashes)}, which the predictions need. Remove each with --drop."
        )
    return pl.DataFrame([*echoed, *(pl.Series(name, values, nan_to_null=True) for name, values in added.items())])
