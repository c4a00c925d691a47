"""Builds the output columns for each kind of prediction."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.common.shapes import Rows

if TYPE_CHECKING:
    from stratagp.fitted.contributions import Explainer
    from stratagp.fitted.costs import Costs
    from stratagp.fitted.model import FittedModel
    from stratagp.models import PredictiveDistribution

Columns = dict[str, pl.Series]
Specification = Float[np.ndarray, "2 outputs"]  # the least and the greatest value of each target
PARTS = ("mean", "std", "lower", "upper")


class ClassChoices(NamedTuple):
    """How a classifier's probabilities are turned into a class, and into a set of classes."""

    costs: "Costs | None" = None
    set_level: float | None = None
    per_class: bool = False


MOST_PROBABLE = ClassChoices()


def class_columns(fitted: "FittedModel", x: "Rows", choices: ClassChoices = MOST_PROBABLE) -> Columns:
    """Return the predicted class, each class's probability, and whether it is in the set, if sets are asked for."""
    from stratagp.fitted.class_sets import class_sets, per_class_sets
    from stratagp.fitted.costs import cheapest_classes

    probabilities, classes, name = fitted.probabilities(x), fitted.labels.classes, fitted.labels.names[0]
    columns = {f"{name}_predicted": pl.Series(classes[cheapest_classes(probabilities, choices.costs)].tolist())} | {
        f"{name}_prob_{label}": pl.Series(values, nan_to_null=True)
        for label, values in zip(classes, probabilities.T, strict=True)
    }
    if choices.set_level is None:
        return columns
    if choices.per_class:
        sets = per_class_sets(probabilities, choices.set_level, fitted.class_thresholds)
    else:
        sets = class_sets(probabilities, choices.set_level, fitted.set_thresholds)
    return columns | {f"{name}_set_{label}": pl.Series(values) for label, values in zip(classes, sets.T, strict=True)}


def number_columns(
    targets: Sequence[str], distribution: "PredictiveDistribution | None", level: float, n_rows: int
) -> Columns:
    """Return each target's mean, standard deviation and interval. With no distribution, the cells are empty."""
    shape = (len(PARTS), n_rows, len(targets))
    values = distribution.summary(level).reshape(shape) if distribution else np.full(shape, np.nan)
    return {
        f"{name}_{part}": pl.Series(cells[:, output], nan_to_null=True)
        for output, name in enumerate(targets)
        for part, cells in zip(PARTS, values, strict=True)
    }


def contribution_columns(explainer: "Explainer", x: "Rows", costs: "Costs | None") -> Columns:
    """Return the columns of an explanation: each target's average prediction, and each used input's contribution.

    A classifier also gets a column that names the class whose probability is explained.
    """
    fitted, (found, averages, classes), columns = explainer.fitted, explainer.by_target(x, costs), Columns()
    for output, name in enumerate(fitted.targets.names):
        if classes is not None:
            columns[f"{name}_explained"] = pl.Series(fitted.labels.classes[classes].tolist())
        columns[f"{name}_average"] = pl.Series(averages[:, output])
        for place, column in enumerate(fitted.inputs.columns):
            columns |= {f"{name}_from_{column.name}": pl.Series(found[:, output, place])} if column.features else {}
    return columns


def with_columns(echoed: list[pl.Series], added: Columns) -> pl.DataFrame:
    if clashes := [quoted(column.name) for column in echoed if column.name in added]:
        raise InputError(
            f"The table already has {listed(clashes)}, which the predictions need. Remove each with --drop."
        )
    return pl.DataFrame([*echoed, *(column.alias(name) for name, column in added.items())])
