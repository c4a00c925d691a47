"""Lifetimes of which a share never ends: a mixture cure model. See docs/mathematics.md."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from stratagp.likelihoods.base import Cells, Draws
from stratagp.likelihoods.continuous import Known
from stratagp.likelihoods.linked import Lifetime
from stratagp.likelihoods.mixtures import Components, pick_draws, total_variance
from stratagp.likelihoods.single_targets import LifetimeMixture


@dataclass(frozen=True)
class CureMixture(LifetimeMixture):
    """A lifetime distribution in which a unit fails with probability `shares`, and otherwise never.

    A unit that fails has a lifetime as in `LifetimeMixture`. Probabilities are exact, so the CDF never exceeds
    `shares`. Means, quantiles and samples must be finite, so in those a unit that never fails lasts between `horizon`
    and twice that.
    """

    shares: Components
    horizon: float

    def _logs_at(self, levels: np.ndarray | float, *parameters: np.ndarray) -> np.ndarray:
        """Return the logarithm of each draw's quantile."""
        locations, spreads, frailties, shares = parameters
        logs = locations + spreads * self._standard(np.minimum(levels / shares, 1 - 1e-9), frailties)
        return np.where(
            levels < shares, np.minimum(logs, np.log(self.horizon)), np.log(self.horizon * (1 + levels - shares))
        )

    def draw_moments(self) -> tuple[Components, Components]:
        (mean, variance), rest = super().draw_moments(), 1 - self.shares
        mean, of_rest = np.minimum(mean, self.horizon), self.horizon * (1 + rest / 2)
        within = self.shares * variance + rest * (self.horizon * rest) ** 2 / 12
        return self.shares * mean + rest * of_rest, within + self.shares * rest * (of_rest - mean) ** 2

    def draw_log_probs(self, y: Cells) -> Components:
        return super().draw_log_probs(y) + np.log(self.shares)

    def chance_above(self, y: Cells) -> Cells:
        return 1 - self.cdf(y)

    def cdf(self, y: Cells) -> Cells:
        return np.where(y > 0, -np.mean(self.shares * np.expm1(-self._hazards(self._scores(y))), axis=2), 0)

    def quantile(self, level: float) -> Cells:
        logs = self._logs_at(level, self.locations, self.spreads, self.frailties, self.shares)
        return np.exp(logs[..., 0]) if logs.shape[2] == 1 else self._halved(level, logs, logs)

    def sample(self, count: int, generator: np.random.Generator) -> Float[np.ndarray, "count rows outputs"]:
        parameters = pick_draws(count, generator, self.locations, self.spreads, self.frailties, self.shares)
        return np.exp(self._logs_at(generator.random(parameters[0].shape), *parameters))


class Cure(Lifetime):
    """The likelihood of lifetimes if some units never fail.

    The first function is the log lifetime of the units that fail. The second, g, gives the probability of never
    failing, whose logit is a + b g. After the entries of `Lifetime`, `logs` holds a and log b.
    """

    prior_stds: ClassVar[tuple[float, ...]] = (*Lifetime.prior_stds, 0.5, 0.3)

    horizon: float  # the lifetime that represents "never": at least ten times the longest observed time

    def n_functions(self, n_outputs: int) -> int:
        return 2

    def in_targets(self, f: Float[np.ndarray, "*rows 2"]) -> Float[np.ndarray, "*rows 1"]:
        return f[..., :1]

    def predict(self, mean: Draws, variance: Draws, known_variance: Known) -> CureMixture:
        of_failing = Lifetime(self.centre, self.unit, self.logs[:3]).predict(mean, variance, known_variance[:, :1])
        slope, spread = np.exp(self.logs[4]), total_variance(mean[:, 1:], variance[:, 1:]) + known_variance[:, -1:]
        logits = self.logs[3] + slope * mean[:, 1:].mean(axis=2)
        shares = 1 / (1 + np.exp(np.clip(logits / np.sqrt(1 + np.pi / 8 * slope**2 * spread), -30, 30)))
        return CureMixture(**vars(of_failing), shares=shares[..., None], horizon=self.horizon)
