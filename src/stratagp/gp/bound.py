"""The objective of a collapsed deep GP: the hidden layer is sampled, and the last is integrated out on a block."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.gp.evidence import Evidence, KernelPrior, Vector
from stratagp.gp.hidden import Weights
from stratagp.gp.kernel import Features
from stratagp.gp.sites import Places, SiteRule, Sites

BLOCK_ROWS = 256
# Against the kernel's prior, a large table stands for this many blocks. More would only fit their noise.
_MOST_BLOCKS = 4
# Normal priors on the logarithms of each basis group's scale and each unit's.
_GROUP_STD, _UNIT_STD, _USUAL_UNIT = 0.7, 1.4, -1.5


class Parameters(NamedTuple):
    logs: Vector  # the kernel's
    groups: Float[np.ndarray, " groups"]
    units: Float[np.ndarray, " units"]
    mean: Weights  # q(W) is mean-field
    log_std: Weights

    def flat(self) -> Vector:
        return np.concatenate([part.ravel() for part in self])


@dataclass(frozen=True, eq=False)
class Bound:
    """With no hidden units, this is the blocks' evidence plus the kernel's log prior."""

    prior: KernelPrior
    features: Features  # of all rows
    rows: Places  # those that it may see
    basis: Float[np.ndarray, "rows basis"] | None = None
    basis_groups: Int[np.ndarray, " basis"] | None = None
    rule: SiteRule | None = None
    most_block_rows: int = BLOCK_ROWS
    dtype: str = "auto"
    start: Vector | None = None  # the kernel's, if a good one is known

    @property
    def block_rows(self) -> int:
        return min(self.most_block_rows, len(self.rows))

    @cached_property
    def _groups(self) -> Int[np.ndarray, " basis"]:
        return np.zeros(0, int) if self.basis_groups is None else self.basis_groups

    def filled(self, logs: Vector | float, groups: float, units: float, mean: float, log_std: float) -> Parameters:
        shape = len(self._groups), self.prior.n_units
        shapes: tuple[int | tuple[int, int], ...]
        shapes = sum(self.prior.sizes), self._groups.max(initial=-1) + 1, shape[1], shape, shape
        return Parameters(
            *(np.zeros(size) + part for size, part in zip(shapes, (logs, groups, units, mean, log_std), strict=True))
        )

    @cached_property
    def _places(self) -> list[Int[np.ndarray, "..."]]:
        """Of each part in the flat vector."""
        parts = self.filled(0, 0, 0, 0, 0)
        ends = accumulate(part.size for part in parts)
        return [np.arange(end - part.size, end).reshape(part.shape) for part, end in zip(parts, ends, strict=True)]

    def unflattened(self, flat: Vector) -> Parameters:
        return Parameters(*(flat[places] for places in self._places))

    def _scales(self, parameters: Parameters) -> Weights:
        return np.exp(parameters.groups[self._groups, None] + parameters.units + _USUAL_UNIT)

    def weights(self, parameters: Parameters, base_samples: Weights | float = 0.0) -> Weights:
        """Of the basis in each unit, for one draw from q(W)."""
        return self._scales(parameters) * (parameters.mean + np.exp(parameters.log_std) * base_samples)

    def last_inputs(self, rows: Places, weights: Weights) -> Features:
        stationary, linear = self.features.take(rows)
        if self.basis is not None:
            stationary = np.hstack([stationary, self.basis[rows] @ weights.astype(self.basis.dtype)])
        return Features(stationary, linear)

    def evidence(self, logs: Vector, weights: Weights, block: Places, sites: Sites) -> Evidence:
        """`sites` are the block's."""
        kernel, features = self.prior.hyperparameters(logs), self.last_inputs(block, weights)
        if features.linear.dtype == np.float32:
            scaled = kernel.scaled(features)
            if self.dtype == "float32" or kernel.suits_float32(scaled, sites.noise(kernel).min(axis=0)):
                with suppress(np.linalg.LinAlgError):
                    return self.prior.evidence(kernel, scaled, sites)
        return self.prior.evidence(kernel, kernel.scaled(features.astype(np.float64)), sites)

    def __call__(
        self, parameters: Parameters, block: Places, sites: Sites, base_samples: Weights
    ) -> tuple[float, Parameters, Evidence]:
        """An estimate of the objective from one block and one draw, and its gradient."""
        logs, groups, units, mean, log_std = parameters
        weights, std = self.weights(parameters, base_samples), np.exp(log_std)
        evidence, n_blocks = self.evidence(logs, weights, block, sites), len(self.rows) / len(block)
        by_units = n_blocks * evidence.by_feature[:, len(self.prior.layout.stationary) :]
        by_weights = 0 * weights if self.basis is None else self.basis[block].T @ by_units.astype(self.basis.dtype)
        by_scale, by_draw = by_weights * weights, by_weights * self._scales(parameters)

        stds = self.prior.stds
        pull = max(n_blocks / _MOST_BLOCKS, 1) * logs / np.where(stds > 0, stds, 1) ** 2
        kl = 0.5 * np.sum(mean**2 + std**2 - 1 - 2 * log_std)
        log_prior = -0.5 * (pull @ logs + groups @ groups / _GROUP_STD**2 + units @ units / _UNIT_STD**2)
        gradient = Parameters(
            (n_blocks * evidence.gradient - pull) * (stds > 0),
            np.bincount(self._groups, by_scale.sum(axis=1)) - groups / _GROUP_STD**2,
            by_scale.sum(axis=0) - units / _UNIT_STD**2,
            by_draw - mean,
            by_draw * base_samples * std + 1 - std**2,
        )
        return n_blocks * evidence.value - kl + log_prior, gradient, evidence
