"""The columns that commands add to a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted

if TYPE_CHECKING:
    from stratagp.fitted.model import FittedModel, Rows
    from stratagp.models import PredictiveDistribution

Columns = dict[str, pl.Series]
_PARTS = ("mean", "std", "lower", "upper")


def class_columns(fitted: "FittedModel", x: "Rows") -> Columns:
    probabilities, classes, name = fitted.point_predictions(x), fitted.labels.classes, fitted.labels.names[0]
    return {f"{name}_predicted": pl.Series(classes[probabilities.argmax(axis=1)].tolist())} | {
        f"{name}_prob_{label}": pl.Series(values, nan_to_null=True)
        for label, values in zip(classes, probabilities.T, strict=True)
    }


def number_columns(
    targets: Sequence[str], distribution: "PredictiveDistribution | None", level: float, n_rows: int
) -> Columns:
    """With no distribution, the cells are empty."""
    values = np.full((len(_PARTS), n_rows, len(targets)), np.nan)
    for rows, block in distribution.blocks() if distribution else ():
        values[:, rows] = np.reshape([*block.mean_and_std(), *block.interval(level)], (len(_PARTS), -1, len(targets)))
    return {
        f"{name}_{part}": pl.Series(cells[:, output], nan_to_null=True)
        for output, name in enumerate(targets)
        for part, cells in zip(_PARTS, values, strict=True)
    }


def with_columns(echoed: list[pl.Series], added: Columns) -> pl.DataFrame:
    if clashes := [quoted(column.name) for column in echoed if column.name in added]:
        raise InputError(
            f"The table already has {listed(clashes)}, which the predictions need. Remove each with --drop."
        )
    return pl.DataFrame([*echoed, *(column.alias(name) for name, column in added.items())])
