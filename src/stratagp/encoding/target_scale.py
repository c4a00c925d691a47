"""The scale on which a model sees numeric targets."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from stratagp.common.shapes import Cells, Column, PerOutput
from stratagp.common.stored_values import Contents
from stratagp.encoding.bounds import Bounds
from stratagp.encoding.shifted_log import ShiftedLog, Values

_MOST_RATING_LEVELS = 12


def rating_step(values: Column) -> float:
    """Return the smallest distance between a target's values if it has only a few, often repeated ones, or else 0."""
    levels = np.unique(values)
    return np.diff(levels).min() if 3 <= len(levels) <= min(_MOST_RATING_LEVELS, len(values) / 10) else 0.0


@dataclass(frozen=True)
class TargetScale:
    """The map y = centre + scale × z from a model's output z to the user's units. Any `shifted_log` first curves z."""

    centre: PerOutput
    scale: PerOutput
    # The mean of the known noise variances in training. Predictions assume it unless `noise_std` is given.
    usual_known_variance: PerOutput
    shifted_log: ShiftedLog | None = None
    bounds: Bounds | None = None
    # For an angle, whose z is in radians: the lower end of the range of one period in which it is reported.
    wraps_at: PerOutput | None = None
    # For a single target such as a rating: the spacing of its values, which are all multiples of this.
    step: PerOutput | None = None

    @classmethod
    def fit(cls, y: Cells, weight: Float[np.ndarray, " rows"], noise_std: Cells | float = 0.0) -> "TargetScale":
        """Return the scale that gives each target a weighted mean of 0 and a standard deviation of 1."""
        share = weight[:, None] * ~np.isnan(y)
        share = share / share.sum(axis=0)
        values = np.where(share > 0, y, np.nan)
        # Dividing first keeps the squares of huge or tiny values in range.
        size = np.nanmax(np.abs(values), axis=0)
        size[size == 0] = 1
        centre = np.nansum(share * (values / size), axis=0)
        spread = np.sqrt(np.nansum(share * (values / size - centre) ** 2, axis=0))
        scale = size * np.where(spread > 1e-14, spread, 1e-3)
        return cls(size * centre, scale, np.sum(share * (noise_std / scale) ** 2, axis=0))

    @classmethod
    def shifted(cls, centre: PerOutput) -> "TargetScale":
        """Return a scale that only adds `centre`."""
        return cls(centre, np.ones_like(centre), np.zeros_like(centre))

    @property
    def is_logged(self) -> Bool[np.ndarray, " outputs"]:
        return np.zeros(len(self.centre), bool) if self.shifted_log is None else self.shifted_log.rate != 0

    def to_model(self, y: Values) -> Values:
        standard = (y - self.centre) / self.scale
        return standard if self.shifted_log is None else self.shifted_log.straighten(standard)

    def to_units(self, z: Values) -> Values:
        return self.centre + self.scale * (z if self.shifted_log is None else self.shifted_log.curve(z))

    def nearest(self, y: Values, to: Values | float) -> Values:
        """Move each angle by whole turns to lie nearest to `to`. Targets that are no angles stay as they are."""
        period = 2 * np.pi * self.scale
        return y if self.wraps_at is None else y - period * np.rint((y - to) / period)

    def mean_of(self, y: Cells) -> PerOutput:
        """Return each target's mean over the rows, which for an angle is the circular mean."""
        if self.wraps_at is None:
            return y.mean(axis=0)
        return self.clipped(self.scale * np.angle(np.exp(1j * y / self.scale).sum(axis=0)))

    def clipped(self, y: Values) -> Values:
        """Clip values to the bounds, or wrap angles into the range of one period."""
        if self.wraps_at is not None:
            return self.wraps_at + (y - self.wraps_at) % (2 * np.pi * self.scale)
        return y if self.bounds is None else np.clip(y, self.bounds.low, self.bounds.high)

    def on_steps(self, y: Values) -> Values:
        """Remove the floating-point error from values that lie on a rating's steps, so that they equal the user's."""
        return y if self.step is None else np.round(y, 9 - int(np.log10(self.step[0])))

    def slope(self, z: Values) -> Values:
        """Return the derivative of `to_units`."""
        return self.scale * (np.ones_like(z) if self.shifted_log is None else self.shifted_log.slope(z))

    def restandardised(self, mean: PerOutput, std: PerOutput) -> "TargetScale":
        """Return the scale that has the same curve, but takes (z - mean) / std in place of z."""
        if (curve := self.shifted_log) is None:
            return replace(self, centre=self.to_units(mean), scale=self.scale * std)
        endless = replace(self, shifted_log=curve._replace(low=mean, high=mean))
        growth = curve.saturation * np.exp(curve.rate * mean)
        low, high = ((end - mean) / std for end in (curve.low, curve.high))
        moved = ShiftedLog(curve.rate * std, low, high, growth / (1 - curve.saturation + growth))
        return replace(self, centre=endless.to_units(mean), scale=endless.slope(mean) * std, shifted_log=moved)

    def with_step_of(self, values: Column) -> "TargetScale":
        """Return the scale with a `step`, if the values are those of a rating and all multiples of one number."""
        step = float(f"{rating_step(values):.12g}")
        is_even = step and np.allclose(values / step, np.rint(values / step), rtol=0, atol=1e-6)
        return replace(self, step=np.array([step])) if is_even else self

    def with_noise_of(self, other: "TargetScale") -> "TargetScale":
        """Return this scale with the other's `usual_known_variance`, converted to its units."""
        return replace(self, usual_known_variance=other.usual_known_variance * (other.scale / self.scale) ** 2)

    def to_dict(self) -> Contents:
        fields = {name: field for name, field in vars(self).items() if field is not None}
        return {name: np.array(np.broadcast_arrays(*field), np.float64) for name, field in fields.items()}

    @classmethod
    def from_dict(cls, stored: Contents) -> "TargetScale":
        arrays: Contents = {name: np.array(field, np.float64) for name, field in stored.items()}
        if "shifted_log" in arrays:
            arrays["shifted_log"] = ShiftedLog(*arrays["shifted_log"])
        if "bounds" in arrays:
            arrays["bounds"] = Bounds(*arrays["bounds"][:2], *arrays["bounds"][2:].astype(bool))
        return cls(**arrays)
