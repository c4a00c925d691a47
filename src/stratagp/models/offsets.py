"""The effects of monotone inputs and of a row's exposure or trials, which the default model's members do not see."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import PerOutput, Rows
from stratagp.core.parameters import Part
from stratagp.core.parts import static_field
from stratagp.gp.monotone import Monotone
from stratagp.models.base import ByDraw


class Offsets(Part):
    """The terms that are added to the members' function. Only these use the monotone inputs, so f stays monotone."""

    visible: Float[np.ndarray, " width"]  # 1 for a feature that the members see, and 0 for one that is hidden from them
    monotone: tuple[Monotone, ...]  # one for each output, if any
    variance: PerOutput  # the variance of the monotone parts' error
    size: tuple[int, ...] = static_field()  # the feature, if any, with the log of a row's exposure or trials
    takes_size: bool = static_field(default=False)  # whether the likelihood needs a size, which is 1 by default
    # Beyond the training range, each draw multiplies the slopes by a log-normal factor. This is the std of its log.
    tail_std: float = 0.0
    # Whether the noise may depend on the hidden features too. Symmetric noise may, since it does not move the mean.
    noise_sees_all: bool = static_field(default=False)

    def __call__(self, x: Rows, base_samples: Float[np.ndarray, " draws"]) -> ByDraw:
        if not self.monotone:
            return np.zeros((1, 1, 1))
        parts = [each.parts(x, x * self.visible) for each in self.monotone]
        inside, beyond = (np.stack(own, axis=1)[..., None] for own in zip(*parts, strict=True))
        return inside + beyond * np.exp(self.tail_std * base_samples - self.tail_std**2 / 2)

    def function_draws(
        self, count: int, seed: int
    ) -> Callable[[Rows], Float[np.ndarray, "draws rows outputs"] | float]:
        """Return draws of the monotone part, which differ in their level and in their slopes beyond the data."""
        if not self.monotone:
            return lambda x: 0.0
        tails, levels = np.random.default_rng([seed, 2]).normal(size=(count, 2)).T
        return lambda x: self(x, tails).transpose(2, 0, 1) + levels[:, None, None] * np.sqrt(self.variance)

    def sizes(self, x: Rows) -> Float[np.ndarray, "rows 1"]:
        return x[:, list(self.size)] if self.size else 0 * x[:, :1]

    def applied_to(self, x: Rows, mean: ByDraw, variance: ByDraw, base_samples: np.ndarray) -> tuple[ByDraw, ByDraw]:
        """Add the monotone parts to the members' means and variances, and append any size as a further function."""
        if self.monotone:
            rest = (0, mean.shape[1] - len(self.monotone))
            mean = mean + np.pad(self(x, base_samples), ((0, 0), rest, (0, 0)))
            variance = variance + np.pad(self.variance, rest)[:, None]
        if not self.takes_size:
            return mean, variance
        sizes = 0 * mean + self.sizes(x)[..., None]
        return np.concatenate([mean, sizes], axis=1), np.concatenate([variance, 0 * variance], axis=1)
