"""Encodes numeric targets so that they stay within the support of a likelihood object."""

from typing import Any

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Counts, Numbers
from stratagp.likelihoods import Likelihood


def supported_targets(likelihood: Likelihood, data: Dataset, bounds: Any = None, standardises: bool = True) -> Numbers:
    """Return the targets' encoder, which standardises them only if the likelihood takes every real number."""
    (low, high), name, y = likelihood.support, type(likelihood).__name__, data.targets
    if bounds is not None:
        raise InputError(f"The {name} likelihood takes no bounds. Its own `support` says where y can lie.")
    is_impossible = (y < low) | (y > high) | (likelihood.is_discrete & (y % 1 > 0))
    for row, column in np.argwhere(is_impossible & data.used[:, None]):
        raise InputError(
            f"The {name} likelihood takes {'whole ' * likelihood.is_discrete}numbers from {low:g} to {high:g}, but row "
            f"{row + 1} (counting from 1) of {quoted(data.target_names[column])} holds {y[row, column]:g}."
        )
    if likelihood.is_discrete and low >= 0:
        return Counts.fit(data)
    if standardises and likelihood.takes_any_number:
        return Numbers.fit(data)
    return Numbers(data.target_names, TargetScale.shifted(np.zeros(len(data.target_names))))
