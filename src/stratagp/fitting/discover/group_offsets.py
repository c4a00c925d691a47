"""Estimates an offset for each group of rows by a small GP, for the models that cannot learn such offsets."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from stratagp.common.shapes import Cells, PerOutput, Rows
from stratagp.core.batch import Batch
from stratagp.fitting.discover.pilot import PILOT_ROWS, Pilot
from stratagp.gp import Sites

Groups = Int[np.ndarray, " rows"]
Mask = Bool[np.ndarray, " rows"]


class GroupOffsets(NamedTuple):
    """Rows in groups, with a pilot GP for each target in which every group has a random offset."""

    rows: Batch
    groups: Groups
    pilots: list[Pilot]

    @classmethod
    def fit(cls, rows: Batch, groups: Groups, categories: Sequence[range]) -> Self:
        observed = enumerate(rows.observed.T > 0)
        return cls(rows, groups, [Pilot.fit(*_shuffled(rows, groups, *target), categories) for target in observed])

    @property
    def variance(self) -> PerOutput:
        """The variance of the offsets between groups."""
        return np.array([pilot.kernel.group_variance for pilot in self.pilots])

    def learnt_from(self, is_seen: Mask) -> Cells:
        """Return the posterior mean offset of each `is_seen` row, given those rows alone. The others get zero."""
        offsets = np.zeros(self.rows.y.shape)
        for output, pilot in enumerate(self.pilots):
            if not (is_used := is_seen & (self.rows.observed[:, output] > 0)).any():
                continue
            x, sites = _shuffled(self.rows, self.groups, output, is_used)
            gp = pilot.given(x[: 2 * PILOT_ROWS], sites.take(slice(2 * PILOT_ROWS)))
            residuals, precision = sites.targets - gp.mean(x), 1 / sites.noise(pilot.kernel)
            assert sites.groups is not None
            totals = np.bincount(sites.groups, precision * residuals, self.groups.max() + 1)
            weights = np.bincount(sites.groups, precision, self.groups.max() + 1)
            offsets[:, output] = is_seen * (totals / (weights + 1 / pilot.kernel.group_variance))[self.groups]
        return offsets


def _shuffled(rows: Batch, groups: Groups, output: int, is_used: Mask) -> tuple[Rows, Sites]:
    """Return the inputs of the `is_used` rows and the `Sites` of one target there, in a random order."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(is_used))
    return rows.x[order], Sites(rows.y[:, output], rows.weight, rows.known_variance[:, output], groups).take(order)
