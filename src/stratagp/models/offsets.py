"""The effects of monotone inputs and of a row's size. The members of the default model do not see those inputs."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import PerOutput, Rows
from stratagp.core.parameters import Part
from stratagp.core.parts import static_field
from stratagp.gp.monotone import Monotone
from stratagp.models.base import ByDraw


class Offsets(Part):
    """What is added to the members' function. Nothing else sees the monotone inputs, so their directions hold."""

    visible: Float[np.ndarray, " width"]  # 1, or 0 for a hidden feature
    monotone: tuple[Monotone, ...]  # one for each output, if any
    variance: PerOutput  # of the monotone parts
    size: tuple[int, ...] = static_field()  # any feature that holds the logarithm of a row's size
    takes_size: bool = static_field(default=False)  # whether the likelihood needs a size, which is 1 by default
    # The std of the logarithm of each draw's factor on the slopes beyond the training range.
    tail_std: float = 0.0
    # Whether the noise may follow the hidden features after all, since a symmetric one moves no mean.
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
