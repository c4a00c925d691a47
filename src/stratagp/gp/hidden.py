"""The hidden layer: a few GPs on a view of the rows, each linear in weights with a standard normal prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.arrays import by_blocks
from stratagp.core.linalg import inverse_factor
from stratagp.gp.kernel import TILE_CELLS, Features, InputMap, distance_factors

Weights = Float[np.ndarray, "basis units"]
N_INDUCING, _N_PRINCIPAL, _MOST_DECOMPOSED_ROWS = 192, 24, 2000
# A bump falls to a twentieth between two typical rows.
_BUMP_SHARPNESS = 3.0


def _bumps(inducing: Rows, sharpness: float) -> Callable[[Rows], Float[np.ndarray, "rows inducing"]]:
    right = distance_factors(inducing)[1].T * float(-0.5 * _BUMP_SHARPNESS * sharpness)
    return lambda stationary: np.exp(np.maximum(distance_factors(stationary)[0] @ right, -60))


class HiddenLayer(InputMap):
    """One draw of the hidden units. The last layer sees them after the view's own stationary features."""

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
    """The functions of which hidden units are sums, which make a unit's kernel a sum of three.

    The view's linear features carry trends, steps and embeddings. Whitened bumps give an RBF kernel. Whitened principal
    components find a weak direction among correlated columns, as in a spectrum.
    """

    inducing: Float[np.ndarray, "inducing stationary"]
    sharpness: float
    whitener: Float[np.ndarray, "inducing inducing"]
    axes: Float[np.ndarray, "linear principal"]
    groups: Int[np.ndarray, " basis"]  # each has a learnt scale
    centre: Float[np.ndarray, " basis"] | float = 0.0

    @classmethod
    def of(
        cls, seen: Features, columns: Int[np.ndarray, " linear"], first_trend: int, seed: int, inducing: Rows
    ) -> Self:
        """`inducing` holds stationary features. The principal components are of the linear ones from `first_trend`."""
        seen = seen.take(np.random.default_rng(seed).permutation(len(seen.linear))[:_MOST_DECOMPOSED_ROWS])
        seen, n_groups = seen.astype(np.float64), int(columns.max()) + 1
        sharpness = 1 / max(seen.stationary.var(axis=0).sum(), 1)
        whitener = inverse_factor(_bumps(inducing, sharpness)(inducing) + 1e-3 * np.eye(len(inducing)))
        trends = seen.linear[:, first_trend:]
        _, sizes, directions = np.linalg.svd(trends - trends.mean(axis=0), full_matrices=False)
        count = min(_N_PRINCIPAL, int(np.sum(sizes > 1e-4 * sizes[0] + 1e-9)))
        # An axis's sign is arbitrary, and must not follow the rounding of the inputs.
        axes = directions[:count].T * np.sign(directions[:count] @ np.cos(np.arange(trends.shape[1])))
        axes = np.pad(axes / sizes[:count] * np.sqrt(len(trends) / max(count, 1)), ((first_trend, 0), (0, 0)))
        groups = np.r_[columns, np.full(len(inducing), n_groups), np.full(count, n_groups + 1)]
        centre = cls(inducing, sharpness, whitener, axes, groups)(seen).mean(axis=0)
        return cls(inducing, sharpness, whitener, axes, groups, centre)

    def __call__(self, seen: Features) -> Float[np.ndarray, "rows basis"]:
        bumps = _bumps(self.inducing, self.sharpness)(seen.stationary) @ self.whitener.T
        return np.hstack([seen.linear * self.sharpness**0.5, bumps, seen.linear @ self.axes]) - self.centre

    def layer(self, view: InputMap, weights: Weights) -> HiddenLayer:
        """The units that these weights make of the basis."""
        linear, bumps, principal = np.split(weights, np.cumsum([len(self.axes), len(self.inducing)]))
        linear = linear * self.sharpness**0.5 + self.axes @ principal
        offsets = np.asarray(self.centre) @ weights
        return HiddenLayer(view, self.inducing, self.sharpness, linear, self.whitener.T @ bumps, offsets)
