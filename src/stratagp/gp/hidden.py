"""The GPs that give the coefficients of a `Monotone`. Each is a weighted sum of linear features and Gaussian bumps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.linalg import inverse_factor, left_factor, right_factor
from stratagp.gp.kernel import TILE_CELLS, Features, InputMap

Weights = Float[np.ndarray, "basis units"]
N_INDUCING = 192
# Over the distance between two typical rows, a bump falls to a twentieth of its height.
_BUMP_SHARPNESS = 3.0


def _bumps(inducing: Rows, sharpness: float) -> Callable[[Rows], Float[np.ndarray, "rows inducing"]]:
    right = right_factor(inducing) * float(-0.5 * _BUMP_SHARPNESS * sharpness)
    return lambda stationary: np.exp(np.maximum(left_factor(stationary) @ right, -60))


class HiddenLayer(InputMap):
    """Computes a few hidden units from the rows. As an input map, it appends them to `view`'s stationary features."""

    view: InputMap
    inducing: Float[np.ndarray, "inducing stationary"]
    sharpness: float
    linear_weights: Float[np.ndarray, "linear units"]
    bump_weights: Float[np.ndarray, "inducing units"]
    offsets: Float[np.ndarray, " units"]

    def units(self, seen: Features) -> Float[np.ndarray, "rows units"]:
        bumps, step = _bumps(self.inducing, self.sharpness), TILE_CELLS // len(self.inducing)
        bumped = by_blocks(lambda tile: bumps(tile) @ self.bump_weights, seen.stationary, step)
        return seen.linear @ self.linear_weights + bumped - self.offsets

    def __call__(self, x: Rows) -> Features:
        seen = self.view(x)
        return Features(np.hstack([seen.stationary, self.units(seen)]), seen.linear)


@dataclass(frozen=True)
class Basis:
    """The basis functions of the hidden units: linear features for trends, and whitened bumps for an RBF kernel."""

    inducing: Float[np.ndarray, "inducing stationary"]
    sharpness: float
    whitener: Float[np.ndarray, "inducing inducing"]
    centre: Float[np.ndarray, " basis"] | float = 0.0

    @classmethod
    def of(cls, seen: Features, inducing: Float[np.ndarray, "inducing stationary"]) -> Self:
        """Return the basis with a bump at each inducing point, centred on the `seen` rows."""
        sharpness = 1 / max(seen.stationary.var(axis=0).sum(), 1)
        whitener = inverse_factor(_bumps(inducing, sharpness)(inducing) + 1e-3 * np.eye(len(inducing)))
        return cls(inducing, sharpness, whitener, cls(inducing, sharpness, whitener)(seen).mean(axis=0))

    def __call__(self, seen: Features) -> Float[np.ndarray, "rows basis"]:
        bumps = _bumps(self.inducing, self.sharpness)(seen.stationary) @ self.whitener.T
        return np.hstack([seen.linear * self.sharpness**0.5, bumps]) - self.centre

    def layer(self, view: InputMap, weights: Weights) -> HiddenLayer:
        """Return the `HiddenLayer` whose units are these weighted sums of the basis functions."""
        (linear, bumps), offsets = np.split(weights, [-len(self.inducing)]), np.asarray(self.centre) @ weights
        linear, bumps = linear * self.sharpness**0.5, self.whitener.T @ bumps
        return HiddenLayer(view, self.inducing, self.sharpness, linear, bumps, offsets)
