"""Choosing a class when some mistakes cost more than others."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.errors import InputError
from stratagp.common.messages import listed, quoted
from stratagp.encoding.target_columns import class_codes
from stratagp.encoding.targets import Labels, TargetEncoder

# For each class, the cost of missing it: of predicting another class for one of its rows.
Costs = Float[np.ndarray, " classes"]

RARE_SHARE = 0.25  # A class counts as rare if it has at most this share of the commonest class's rows.


def read_costs(targets: TargetEncoder, costs: Mapping[Any, float] | None) -> Costs | None:
    """Check the user's costs by class, and put them in the order of the classes. A class that is not named costs 1."""
    if costs is None:
        return None
    if not isinstance(targets, Labels):
        raise InputError("Costs are for classes, and this model predicts numbers.")
    if not isinstance(costs, Mapping):
        example = f"{{{targets.classes.tolist()[-1]!r}: 10}}"
        raise InputError(f"costs must be a dict from a class to what missing it costs, such as {example}.")
    ordered = np.full(len(targets.classes), np.nan)
    codes = class_codes(targets.classes, np.fromiter(costs, object))
    for code, (label, cost) in zip(codes, costs.items(), strict=True):
        if code < 0:
            classes = listed([quoted(each) for each in targets.classes.tolist()])
            raise InputError(f"There is a cost for {quoted(label)}, which is no class. The classes are {classes}.")
        if not (isinstance(cost, Real) and 0 < float(cost) < math.inf):
            raise InputError(f"The cost of missing {quoted(label)} must be a positive number, not {cost!r}.")
        if not np.isnan(ordered[code]):
            raise InputError(f"The class {quoted(label)} has more than one cost.")
        ordered[code] = cost
    return np.nan_to_num(ordered, nan=1.0)


def cheapest_classes(chances: Float[np.ndarray, "rows classes"], costs: Costs | None) -> Int[np.ndarray, " rows"]:
    """Return each row's class of least expected cost. With no costs, that is the most probable one."""
    # Predicting class k saves the expected cost p_k c_k of missing it, so the best class has the largest product.
    return (chances if costs is None else chances * costs).argmax(axis=1)
