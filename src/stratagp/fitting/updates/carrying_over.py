"""For updating a sparse model: checks the targets' old encoding, and converts the summary of old rows to a new one."""

import numpy as np
from jaxtyping import Bool

from stratagp.core.parameters import Fixed
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.stored_rows import has_moved
from stratagp.encoding.target_columns import class_codes
from stratagp.encoding.target_scale import TargetScale
from stratagp.encoding.targets import Counts, Labels, Numbers, TargetEncoder
from stratagp.objectives import Summary

# The old transform is kept only if the targets under it and under the new one correlate this well. Similar logarithms,
# between which the choice is a matter of chance, pass this test.
_LEAST_CORRELATION = 0.9


def _is_curved_beyond(scale: TargetScale, bounds: Bounds | None) -> Bool[np.ndarray, " outputs"] | bool:
    if (curve := scale.shifted_log) is None or bounds is None:
        return False
    return (scale.to_model(bounds.low) > curve.low + 1e-6) | (scale.to_model(bounds.high) < curve.high - 1e-6)


def kept_targets(
    old: TargetEncoder, new: TargetEncoder, data: Dataset, drift: float, may_log: bool
) -> TargetEncoder | None:
    """Return an encoder for `data` that keeps the old transform of the targets, or None if that no longer suits."""
    if isinstance(old, Labels) or isinstance(new, Labels):
        return new
    if old.scale.shifted_log and not may_log:
        return None
    if isinstance(new, Counts):
        return new
    before, after = old.scale.to_model(data.targets), new.scale.to_model(data.targets)
    moved = TargetScale.fit(before, data.weight)
    correlation = TargetScale.fit(moved.to_model(before) * after, data.weight).centre
    is_reshaped = (old.scale.is_logged | new.scale.is_logged) & (correlation < _LEAST_CORRELATION)
    # A transform must be linear beyond the bounds.
    is_reshaped |= old.scale.is_logged & _is_curved_beyond(old.scale, new.scale.bounds)
    if has_moved(0, 1, moved.centre, moved.scale, drift) or is_reshaped.any():
        return None
    return Numbers(old.names, old.scale.with_noise_of(new.scale)).within(new.scale.bounds)


def _on_new_scale(summary: Summary, old: TargetScale, new: TargetScale) -> Summary:
    """Convert the Gaussian summary of earlier rows to a new transform of the targets, linearised at each anchor."""
    before = summary.centre.value.T
    after = new.to_model(old.to_units(before))
    ratio = (new.slope(after) / old.slope(before)).T
    slope, precision = summary.slope.value * ratio, summary.precision.value * ratio[:, None] * ratio[..., None]
    return Summary(summary.anchors, *map(Fixed, (after.T, slope, precision)))


def _for_new_classes(summary: Summary, old: Labels, new: Labels) -> Summary | None:
    """Extend the Gaussian summary of earlier rows with zeros for each new class. Return None if that is impossible."""
    if len(new.classes) == len(old.classes):
        return summary
    if len(summary.centre.value) != len(old.classes):
        return None  # The probit's one function has no counterpart among several classes.
    codes, parts = class_codes(old.classes, new.classes), (summary.centre, summary.slope, summary.precision)
    return Summary(summary.anchors, *(Fixed(np.concatenate([part.value, 0 * part.value[:1]])[codes]) for part in parts))


def carried_over(summary: Summary, old: TargetEncoder, new: TargetEncoder) -> Summary | None:
    """Convert the Gaussian summary of earlier rows to the targets' new transform, or to the classes' new numbering."""
    if isinstance(old, Numbers) and isinstance(new, Numbers):
        return _on_new_scale(summary, old.scale, new.scale)
    assert isinstance(old, Labels) and isinstance(new, Labels)
    return _for_new_classes(summary, old, new)
