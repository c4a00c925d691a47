"""Tolerances: random differences between the settings of inputs and their real values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.core.quadrature import quasi_normals
from stratagp.decisions.belief import Around
from stratagp.decisions.region import Region
from stratagp.decisions.space import Codes, Space, is_number

_N_SHIFTS = 16
# An input on a log scale must stay positive, so it is never shifted below this share of its setting.
_LEAST_SHARE = 0.05


def read_tolerances(space: Space, tolerances: Mapping[str, float] | None) -> Float[np.ndarray, " inputs"]:
    """Return each input's standard deviation around its setting, which is zero if the dict does not name it."""
    if not isinstance(tolerances := tolerances or {}, Mapping):
        raise InputError(f'tolerances must be a dict such as {{"oven": 5}}, not {tolerances!r}.')
    stds = np.zeros(len(space.axes))
    for index, (name, std) in zip(space.places([*tolerances], "tolerances"), tolerances.items(), strict=True):
        if index not in space.numbers:
            raise InputError(f"A tolerance is for a numeric input, and {quoted(name)} holds categories.")
        if not is_number(std) or std < 0:
            raise InputError(f"The tolerance of {quoted(name)} must be a std of zero or more, not {std!r}.")
        stds[index] = std
    return stds


@dataclass(frozen=True, eq=False)
class Wandering:
    """A map from settings to the features of the values that the inputs may really take.

    Every setting gets the same few quasi-random shifts, so that averages over them are smooth in the setting.
    """

    space: Space  # The space that defines the models' features.
    shifts: Float[np.ndarray, "shifts inputs"]  # It has no rows if no input has a tolerance.
    region: Region

    @classmethod
    def of(cls, space: Space, region: Region, stds: Float[np.ndarray, " inputs"]) -> "Wandering":
        """Make normal shifts with the given stds, adjusted so that they keep the region's equalities."""
        shifts = np.zeros((_N_SHIFTS * stds.any(), len(stds)))
        shifts[:, stds > 0] = quasi_normals(_N_SHIFTS, np.count_nonzero(stds))[: len(shifts)] * stds[stds > 0]
        return cls(space, region.keeping_sums(shifts), region)

    def __call__(self, codes: Codes) -> Around:
        """Return the features of the points, followed by those of each shifted copy."""
        if not len(self.shifts):
            return self.space.features(codes)[None]
        # With a count(...) constraint, an ingredient that is set to zero is not added at all, so it does not vary.
        moved = codes + self.shifts[:, None] * ~(self.region.is_counted & (codes == 0))
        for index, axis in self.region.space.numbers.items():
            if axis.low >= 0:
                least = _LEAST_SHARE * codes[:, index] if axis.is_log else np.minimum(codes[:, index], 0)
                moved[..., index] = np.maximum(moved[..., index], least)
        features = self.space.features(np.vstack([codes, *moved]))
        return features.reshape(1 + len(self.shifts), len(codes), features.shape[1])
