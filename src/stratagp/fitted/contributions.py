"""Each column's contribution to each row's prediction: its Shapley value, against the training rows."""

from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Rows
from stratagp.core.arrays import row_blocks
from stratagp.fitted.model import FittedModel
from stratagp.gp.kernel import squared_distances

Contributions = Float[np.ndarray, "rows outputs columns"]
_PREDICTIONS_PER_ROW, _CELLS_PER_ROW, _FEWEST_BASELINES = 256, 3200, 2
_REFERENCE_ROWS = 96
_BLOCK_CELLS = 2**21


def representative_rows(x: Rows, count: int) -> Int[np.ndarray, " count"]:
    """By kernel herding, which matches the rows' moments far better than a random choice does."""
    marginal = np.hstack([x, x**2 / 2, np.cos(2 * x), np.sin(2 * x)])
    marginal -= marginal.mean(axis=0)
    kernel = marginal @ marginal.T / x.shape[1] + np.exp(-squared_distances(x, x) / x.shape[1])
    chosen, excess = [], np.zeros(len(x))
    for _ in range(count):
        excess -= kernel.mean(axis=1)
        chosen.append(np.argmin(2 * excess + np.diag(kernel)))
        excess += kernel[chosen[-1]]
    return np.array(chosen)


class Explainer:
    """From each of a few baseline rows, the columns change to the row's own values in a random order and its reverse.

    That is exact for effects of one or two columns, given the baselines. A row's result depends on no other row.
    """

    def __init__(self, fitted: FittedModel) -> None:
        self._fitted, self._known = fitted, fitted.compared_rows.rows
        self._quick = fitted.with_few_draws()
        self._used = [place for place, column in enumerate(fitted.inputs.columns) if column.features]
        # A wide table's predictions each cost more.
        budget = min(_PREDICTIONS_PER_ROW, _CELLS_PER_ROW // max(len(self._used), 1))
        count = max(budget // (2 * max(len(self._used) - 1, 1)), _FEWEST_BASELINES)
        self._baselines = self._known[representative_rows(self._known, count)].repeat(2, axis=0)
        orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(self._used)), (count, 1)), axis=1)
        # The step at which each column changes, on each path.
        self._steps = np.stack([orders, len(self._used) - 1 - orders], axis=1).reshape(2 * count, -1)
        self.average = fitted.means(self._known).mean(axis=0) if fitted.average is None else fitted.average

    @cached_property
    def _at_baselines(self) -> Float[np.ndarray, "paths 1 outputs"]:
        return self._quick.means(self._baselines)[:, None]

    def _along_paths(self, x: Rows) -> Contributions:
        widths = [self._fitted.inputs.columns[place].width for place in self._used]
        has_changed = self._steps.repeat(widths, axis=1)[:, None] < np.arange(1, len(widths))[:, None]
        between = np.where(has_changed, x[:, None, None], self._baselines[:, None])
        values = self._quick.means(np.vstack([x, between.reshape(-1, x.shape[1])]))
        inner = values[len(x) :].reshape(*between.shape[:3], values.shape[1])
        shape = (len(x), *self._at_baselines.shape)
        first, last = (np.broadcast_to(end, shape) for end in (self._at_baselines, values[: len(x), None, None]))
        changes = self._fitted.latent_scale.nearest(np.diff(inner, axis=2, prepend=first, append=last), 0)
        return np.take_along_axis(changes, self._steps[None, :, :, None], axis=2).mean(axis=1).mT

    def _from_baselines(self, x: Rows) -> Contributions:
        step = max(_BLOCK_CELLS // (self._steps.size * max(x.shape[1], len(self.average))), 1)
        return np.concatenate([self._along_paths(x[block]) for block in row_blocks(len(x), step)])

    @cached_property
    def _of_reference_rows(self) -> Contributions:
        return self._from_baselines(self._known[representative_rows(self._known, _REFERENCE_ROWS)])

    def __call__(self, x: Rows) -> Contributions:
        contributions = np.zeros((len(x), len(self.average), len(self._fitted.inputs.columns)))
        if self._used:
            # True contributions average to nothing over the training rows, which removes most of the baselines' error.
            found = self._from_baselines(x) - self._of_reference_rows.mean(axis=0)
            left = self._fitted.latent_scale.nearest(self._fitted.means(x) - self.average - found.sum(axis=2), 0)
            sizes = self._of_reference_rows.std(axis=0) + 1e-300
            contributions[..., self._used] = found + left[..., None] * (sizes / sizes.sum(axis=1, keepdims=True))
        return contributions
