"""A quick exact GP on the smooth view, which estimates what must be known before the deep GP is trained."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Column, Rows
from stratagp.core.linalg import inverse_factor
from stratagp.fitting.members.experts import condition
from stratagp.fitting.members.fitting import fit_view_kernel
from stratagp.models.kriging import Hyperparameters, Observations
from stratagp.models.members import MemberMean
from stratagp.models.views import View

_LEAST_NOISE = 1e-6


@dataclass(frozen=True)
class Pilot:
    """For one target, with a random offset for each group if there are groups."""

    view: View
    x: Rows
    rows: Observations
    kernel: Hyperparameters

    @classmethod
    def fit(
        cls, view: View, x: Rows, y: Column, weight: Column, groups: Int[np.ndarray, " rows"] | None, seed: int
    ) -> Self:
        rows = Observations(view(x), y[:, None], weight, groups)
        return cls(view, x, rows, fit_view_kernel(view, x, rows, _LEAST_NOISE, False, seed))

    def covariance(self) -> Float[np.ndarray, "rows rows"]:
        """Of its rows' targets, with the noise."""
        return self.kernel.with_noise(self.rows)

    def log_evidence(self) -> float:
        """The log marginal likelihood, but for a constant."""
        whitener = inverse_factor(self.covariance())
        return float(np.sum(np.log(np.diag(whitener))) - 0.5 * np.sum((whitener @ self.rows.y) ** 2))

    def group_offsets(self, is_seen: np.ndarray, n_groups: int) -> Float[np.ndarray, " groups"]:
        """Each group's posterior mean offset, given some of the rows."""
        rows, x = self.rows.take(np.flatnonzero(is_seen)), self.x[is_seen]
        assert rows.groups is not None
        residuals = rows.y[:, 0] - MemberMean(condition(self.view, self.kernel, rows, 0)[0], x)(x)[:, 0]
        totals, weights = (np.bincount(rows.groups, rows.weight * values, n_groups) for values in (residuals, 1))
        return totals / (weights + self.kernel.noise / self.kernel.group_variance)
