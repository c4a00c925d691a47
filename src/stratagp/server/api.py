"""The requests and responses of `POST /predict`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import match_names, resolve_name
from stratagp.encoding.targets import Labels
from stratagp.fitted import FittedModel
from stratagp.fitted.contributions import Explainer
from stratagp.fitted.costs import read_costs
from stratagp.predictions.columns import PARTS, ClassChoices, Columns, Specification
from stratagp.predictions.tables import Asked, prediction_columns
from stratagp.server import limits
from stratagp.server.rows import BadCell, Row, encode_rows

Level = Annotated[float, Field(gt=0, lt=1)]
Limits = dict[str, tuple[FiniteFloat | None, FiniteFloat | None]]


class Options(BaseModel):
    """The flags of `stratagp predict`, under the same names."""

    model_config = ConfigDict(extra="forbid", strict=True)

    level: Level = Field(0.95, description="The probability between `_lower` and `_upper`.")
    spec: Limits = Field(
        {}, description="Each target's [low, high], with null for an open side. Adds `spec_probability`."
    )
    set: Level | None = Field(None, description="Adds `TARGET_set_CLASS`: sets that hold the true class this often.")
    per_class: bool = Field(False, description="Makes the level of `set` hold among the rows of each class.")
    cost: dict[str, FiniteFloat] = Field({}, description="What missing each class costs, for `TARGET_predicted`.")
    novelty: bool = Field(
        False, description="Adds `novelty`: how unusual the row is, as a quantile among training rows."
    )
    explain: bool = Field(False, description="Adds `TARGET_average`, and each input's part, `TARGET_from_INPUT`.")


class PredictRequest(Options):
    rows: list[dict[str, bool | int | float | str | None]] = Field(min_length=1, fail_fast=True)


def specification(fitted: FittedModel, given: Mapping[str, tuple[float | None, float | None]]) -> Specification | None:
    """Turn each named target's (low, high) into limits for all targets, or None if no target has any."""
    if all(end is None for ends in given.values() for end in ends):
        return None
    if isinstance(fitted.targets, Labels):
        raise InputError("Limits are for numeric targets. A classifier gives each class's probability.")
    names = fitted.targets.names
    ends = np.tile([[-np.inf], [np.inf]], len(names))
    for name, (low, high) in given.items():
        output = names.index(resolve_name(name, names))
        ends[:, output] = -np.inf if low is None else low, np.inf if high is None else high
        if ends[0, output] > ends[1, output]:
            raise InputError(f"The lower limit of {quoted(name)} lies above its upper limit.")
    return ends


def count_added_columns(fitted: FittedModel, explain: bool = False) -> int:
    """Return about how many columns the predictions add to a row."""
    per_target = len(fitted.targets.classes) if isinstance(fitted.targets, Labels) else len(PARTS)
    return len(fitted.targets.names) * (per_target + explain * len(fitted.inputs.names))


def _with_predictions(row: Row, number: int, added: Row, known: Columns) -> Row:
    """Merge a request's row with its predictions. An autoregressive model fills empty targets with their means."""
    for name in row.keys() & added.keys():
        message = f"Row {number} (counting from 1) already has {quoted(name)}, which the predictions need. Remove it."
        raise BadCell(message, number, name)
    targets = match_names(list(known), list(row))
    means = {key: added[f"{name}_mean"] for name, key in targets.items() if known[name][number - 1] is None}
    return row | means | added


class Api:
    """Answers requests for predictions, with the columns that `stratagp predict` writes."""

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted = fitted

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.fitted)

    def read(self, body: bytes) -> PredictRequest:
        """Parse a request, and refuse one with too many rows."""
        request = PredictRequest.model_validate_json(body)
        most_rows = limits.MOST_EXPLAINED_ROWS if request.explain else limits.MOST_ROWS
        limits.check_rows(len(request.rows), most_rows, count_added_columns(self.fitted, request.explain))
        return request

    def _asked(self, options: Options) -> Asked:
        if options.set is not None and not isinstance(self.fitted.targets, Labels):
            raise InputError("`set` is for classes. A number has the interval of `level`.")
        if options.per_class and options.set is None:
            raise InputError("`per_class` needs `set`, the level that is to hold within each class.")
        classes = ClassChoices(read_costs(self.fitted.targets, options.cost or None), options.set, options.per_class)
        explainer = self.explainer if options.explain else None
        return Asked(options.level, specification(self.fitted, options.spec), options.novelty, explainer, classes)

    def answer(self, requests: list[PredictRequest]) -> list[dict[str, Any]]:
        """Answer several requests that have the same options with a single prediction.

        Each request is encoded separately, so that it gets only its own warnings.
        """
        parts = [encode_rows(self.fitted, request.rows) for request in requests]
        x = np.concatenate([part.x for part in parts])
        known = {name: pl.concat([part.known[name].cast(pl.String) for part in parts]) for name in parts[0].known}
        columns = prediction_columns(self.fitted, x, self._asked(requests[0]), known)
        added = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
        answers: list[dict[str, Any]] = []
        for request, part in zip(requests, parts, strict=True):
            numbered = enumerate(request.rows, 1)
            answers.append({"rows": [_with_predictions(row, at, next(added), part.known) for at, row in numbered]})
            if part.warnings:
                answers[-1]["warnings"] = part.warnings
        return answers
