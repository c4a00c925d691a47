"""Rules that find values so far from the others that they may be typing errors. They need no model."""

import numpy as np
from jaxtyping import Bool

from stratagp.decisions.space import Codes, Column, Space

FEWEST_JUDGING_RUNS = 4
_MOST_OUTLYING_SHARE = 0.35
# An input looks mistyped if it lies beyond its bounds and the other runs by this share of the range that they span.
_FAR_INPUT = 0.75
# If more than this share of the runs lie far out, they are taken for an earlier campaign and not for typing errors.
_MOST_FAR_SHARE = 0.125


def beyond_a_gap(values: Column, gap: float, most_share: float = _MOST_OUTLYING_SHARE) -> Bool[np.ndarray, " runs"]:
    """Mark the highest values if they exceed all others by more than `gap` times the others' range.

    At most the share `most_share` of the values is marked, though one value always can be.
    """
    ordered = np.sort(values)
    fewest_others = min(int(np.ceil((1 - most_share) * len(values))), len(values) - 1)
    for count in range(max(FEWEST_JUDGING_RUNS, fewest_others), len(values)):
        is_varied = len(np.unique(ordered[:count])) >= FEWEST_JUDGING_RUNS
        if is_varied and ordered[count] - ordered[count - 1] > gap * (ordered[count - 1] - ordered[0]):
            return values >= ordered[count]
    return np.zeros(len(values), bool)


def _far_above(values: Column, bounds: Column) -> Bool[np.ndarray, " runs"]:
    """Mark the few values that lie far above both the bounds and the other values."""
    ordered = np.sort(values)
    for count in range(max(len(values) - max(int(_MOST_FAR_SHARE * len(values)), 1), 2), len(values)):
        usual = np.r_[ordered[:count], bounds]
        # If the input has no range, as for a measured humidity, it takes several runs to show what is usual.
        can_judge = bounds[0] != bounds[1] or len(np.unique(usual)) > FEWEST_JUDGING_RUNS
        # Skip the lowest value, so that a typing error on that side does not widen the range.
        low = min(ordered[1], bounds.min())
        if can_judge and ordered[count] - usual.max() > _FAR_INPUT * (usual.max() - low):
            return values >= ordered[count]
    return np.zeros(len(values), bool)


def far_inputs(space: Space, codes: Codes) -> Bool[np.ndarray, "runs inputs"]:
    """Mark the inputs of each run that lie far outside both their bounds and the other runs' values."""
    is_far = np.zeros(codes.shape, bool)
    for index, axis in space.numbers.items():
        values, bounds = axis.to_unit(codes[:, index]), axis.to_unit(np.array([axis.low, axis.high], float))
        is_far[:, index] = _far_above(values, bounds) | _far_above(-values, -bounds)
    return is_far
