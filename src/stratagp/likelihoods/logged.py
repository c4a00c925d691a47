"""Predictions for positive targets that are modelled through their logarithm."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from stratagp.likelihoods.mixtures import Cells, Components, Mixture, NormalMixture


@dataclass(frozen=True)
class LoggedMixture(Mixture):
    """The distribution of y = centre + scale × z, or of its exponential where `is_logged`. z follows `inner`."""

    inner: NormalMixture
    is_logged: Bool[np.ndarray, " outputs"]
    centre: Float[np.ndarray, " outputs"]
    scale: Float[np.ndarray, " outputs"]

    def _from_inner(self, z: np.ndarray) -> np.ndarray:
        values = self.centre + self.scale * z
        return np.where(self.is_logged, np.exp(self.is_logged * values), values)

    def _to_inner(self, y: Cells) -> Cells:
        logs = np.log(np.maximum(y, np.finfo(float).tiny))
        return (np.where(self.is_logged, logs, y) - self.centre) / self.scale

    def draw_moments(self) -> tuple[Components, Components]:
        (means, variances), logged = self.inner.draw_moments(), self.is_logged[:, None]
        means, variances = self.centre[:, None] + self.scale[:, None] * means, self.scale[:, None] ** 2 * variances
        raised = np.exp(logged * (means + variances / 2))
        return np.where(logged, raised, means), np.where(logged, raised**2 * np.expm1(logged * variances), variances)

    def counted(self, y: Cells) -> Bool[np.ndarray, "rows outputs"]:
        return self.inner.counted(y)

    def log_prob(self, y: Cells) -> Float[np.ndarray, " rows"]:
        counted, impossible = self.counted(y), self.is_logged & (y <= 0)
        y = np.where(impossible, 1, y)
        slopes = np.where(counted, self.scale * np.where(self.is_logged, y, 1), 1)
        log_probs = self.inner.log_prob(self._to_inner(y)) - np.log(slopes).sum(axis=1)
        return np.where((counted & impossible).any(axis=1), -np.inf, log_probs)

    def cdf(self, y: Cells) -> Cells:
        return self.inner.cdf(self._to_inner(y))

    def quantile(self, level: float) -> Cells:
        return self._from_inner(self.inner.quantile(level))

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        return self._from_inner(self.inner.sample(count, generator))
