"""Predictions for training rows by models that had not seen them. Stacking and calibration judge by these alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.core.batch import Batch
from stratagp.models.base import ByDraw


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    rows: Int[np.ndarray, " rows"]  # their places among the training rows
    data: Batch  # those rows, with their groups' offsets
    mean: ByDraw  # of f
    variance: ByDraw
    noise_inputs: Float[np.ndarray, "rows width"]
    # How much larger the squared errors of new rows are, if the model's kernels and warps had seen these.
    optimism: float = 1.0

    def take(self, some: Int[np.ndarray, " some"]) -> Self:
        arrays = {name: getattr(self, name)[some] for name in ("rows", "mean", "variance", "noise_inputs")}
        return replace(self, data=self.data.take(some), **arrays)

    def of_measurements(self, measurements: Batch, places: Int[np.ndarray, " measured"]) -> Self:
        """The same predictions for each measurement, in their order. `places` has the row that each has become."""
        among_judged = np.full(places.max() + 1, -1)
        among_judged[self.rows] = np.arange(len(self.rows))
        is_judged = among_judged[places] >= 0
        return replace(self.take(among_judged[places][is_judged]), data=measurements.take(is_judged))

    @property
    def errors(self) -> Float[np.ndarray, "rows outputs"]:
        return (self.data.y - self.mean.mean(axis=2)) * self.data.observed

    @property
    def rmse(self) -> Float[np.ndarray, " outputs"]:
        return np.sqrt(self.data.weight @ self.errors**2 / np.maximum(self.data.weight @ self.data.observed, 1e-300))
