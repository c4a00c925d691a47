"""Each column's contribution to each row's prediction: its Shapley value, against the training rows."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.shapes import Cells, Rows
from stratagp.core import parameters
from stratagp.core.arrays import row_blocks
from stratagp.encoding.targets import Labels
from stratagp.fitted.costs import Costs, cheapest_classes
from stratagp.fitted.model import FittedModel
from stratagp.gp.kernel import squared_distances

Contributions = Float[np.ndarray, "rows outputs columns"]
_PREDICTIONS_PER_ROW, _CELLS_PER_ROW, _FEWEST_BASELINES = 256, 3200, 2
# The default model gets this many times as many baselines. Each is predicted by only one member, which is cheaper than
# the whole model but adds sampling error.
_MORE_FOR_MEMBERS = 1.5
_REFERENCE_ROWS = 96
_BLOCK_CELLS = 2**22


def representative_rows(x: Rows, count: int) -> Int[np.ndarray, " count"]:
    """Choose rows by kernel herding, which matches the moments of x far better than a random choice does."""
    marginal = np.hstack([x, x**2 / 2, np.cos(2 * x), np.sin(2 * x)])
    marginal -= marginal.mean(axis=0)
    kernel = marginal @ marginal.T / x.shape[1] + np.exp(-squared_distances(x, x) / x.shape[1])
    chosen, excess, usual = [], np.zeros(len(x)), kernel.mean(axis=1)
    for _ in range(count):
        excess -= usual
        chosen.append(np.argmin(2 * excess + np.diag(kernel)))
        excess += kernel[chosen[-1]]
    return np.array(chosen)


def _members(fitted: FittedModel) -> list[FittedModel]:
    """Split the default model into a model for each member. Any other model stays whole, with few draws."""
    committees = getattr(stack := fitted.model, "committees", ())
    if len({len(each.members) for each in committees}) != 1:
        return [fitted.with_few_draws()]
    alone = ([parameters.replace(each, members=(member,)) for member in each.members] for each in committees)
    return [replace(fitted, model=parameters.replace(stack, committees=parts)) for parts in zip(*alone, strict=True)]


class _Paths:
    """Paths from some baseline rows to a row to be explained, on which the columns take its values one at a time.

    Each baseline has two paths, a random order of the columns and its reverse. That is exact for effects that involve
    one or two columns.
    """

    def __init__(self, model: FittedModel, baselines: Rows, generator: np.random.Generator) -> None:
        self._model, self._baselines = model, baselines.repeat(2, axis=0)
        widths = [column.width for column in model.inputs.columns if column.features]
        self._first_features = np.cumsum(widths) - widths
        orders = generator.permuted(np.tile(np.arange(len(widths)), (len(baselines), 1)), axis=1)
        # The step at which each column, and each of its features, changes on each path.
        self._steps = np.stack([orders, len(widths) - 1 - orders], axis=1).reshape(len(self._baselines), -1)
        self._feature_steps = self._steps.repeat(widths, axis=1)
        self._at_baselines = model.means(baselines).repeat(2, axis=0)

    def _predictions(self, x: Rows) -> Float[np.ndarray, "rows paths steps+1 outputs"]:
        """Predict at the baseline and after each step. Steps that change no value need no prediction."""
        differs = ~np.isclose(x[:, None], self._baselines, rtol=1e-7, atol=0)
        by_column = np.logical_or.reduceat(differs, self._first_features, axis=2)
        moves = np.take_along_axis(by_column, self._steps.argsort(axis=1)[None], axis=2)
        n_moves = moves.cumsum(axis=2)
        has_arrived = n_moves == n_moves[..., -1:]
        rows, paths, steps = np.nonzero(moves & ~has_arrived)
        between = np.where(self._feature_steps[paths] <= steps[:, None], x[rows], self._baselines[paths])
        predicted = np.vstack([self._at_baselines, self._model.means(np.vstack([between, x]))])

        # Give each point of a path its index in `predicted`. A step that changes nothing reuses the previous index,
        # which a running maximum supplies because the indices rise along a path.
        n_paths = len(self._baselines)
        places = np.zeros((len(x), n_paths, moves.shape[2] + 1), int)
        places[..., 0] = np.arange(n_paths)
        places[..., 1:] = has_arrived * (n_paths + len(between) + np.arange(len(x)))[:, None, None]
        places[rows, paths, steps + 1] = n_paths + np.arange(len(between))
        return predicted[np.maximum.accumulate(places, axis=2)]

    def _of_block(self, x: Rows) -> Contributions:
        changes = self._model.latent_scale.nearest(np.diff(self._predictions(x), axis=2), 0)
        return np.take_along_axis(changes, self._steps[None, :, :, None], axis=2).mean(axis=1).mT

    def contributions(self, x: Rows) -> Contributions:
        """Return the mean change in the prediction at the step at which each used column changes."""
        size = max(_BLOCK_CELLS // (self._steps.size * max(x.shape[1], self._at_baselines.shape[1])), 1)
        return np.concatenate([self._of_block(x[block]) for block in row_blocks(len(x), size)])


class Explanation(NamedTuple):
    """One explanation for each row and target. The contributions and the average sum to the prediction."""

    contributions: Contributions
    average: Cells
    classes: Int[np.ndarray, " rows"] | None = None  # for a classifier, the class whose probability is explained


def rarer_class(shares: Float[np.ndarray, " 2"]) -> int:
    """Return the place of the rarer of two classes. If they are equally common, it is the second."""
    return 0 if shares[0] < shares[1] - 1e-9 else 1


class Explainer:
    """Estimates Shapley values from paths between a few baseline rows and each row to be explained.

    The default model is a mean of its members, so each member walks only its own share of the paths. A row's result
    depends on no other row.
    """

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted, self._known = fitted, fitted.compared_rows.rows
        self._used = [place for place, column in enumerate(fitted.inputs.columns) if column.features]
        self.average = fitted.means(self._known).mean(axis=0) if fitted.average is None else fitted.average

    @cached_property
    def _representatives(self) -> Rows:
        """Rows in an order such that the first k, for any k, represent the training rows well."""
        return self._known[representative_rows(self._known, _PREDICTIONS_PER_ROW)]

    @cached_property
    def _paths(self) -> list[_Paths]:
        members, generator = _members(self.fitted), np.random.default_rng(0)
        # A wide table's predictions each cost more.
        budget = min(_PREDICTIONS_PER_ROW, _CELLS_PER_ROW // len(self._used))
        count = max(budget // (2 * max(len(self._used) - 1, 1)), _FEWEST_BASELINES)
        per_member = count if len(members) == 1 else math.ceil(_MORE_FOR_MEMBERS * count / len(members))
        shares = np.resize(self._representatives, (len(members), per_member, self._known.shape[1]))
        return [_Paths(member, own, generator) for member, own in zip(members, shares, strict=True)]

    def _from_baselines(self, x: Rows) -> Contributions:
        return sum((paths.contributions(x) for paths in self._paths), np.zeros(())) / len(self._paths)

    @cached_property
    def _of_reference_rows(self) -> Contributions:
        return self._from_baselines(self._representatives[:_REFERENCE_ROWS])

    def __call__(self, x: Rows) -> Contributions:
        """Return the contribution of each training column to every target's mean, or to every class's probability."""
        contributions = np.zeros((len(x), len(self.average), len(self.fitted.inputs.columns)))
        if self._used:
            # True contributions average to zero over the training rows. Subtracting their mean removes most of the
            # sampling error.
            found = self._from_baselines(x) - self._of_reference_rows.mean(axis=0)
            left = self.fitted.latent_scale.nearest(self.fitted.means(x) - self.average - found.sum(axis=2), 0)
            sizes = self._of_reference_rows.std(axis=0) + 1e-300
            contributions[..., self._used] = found + left[..., None] * (sizes / sizes.sum(axis=1, keepdims=True))
        return contributions

    def by_target(self, x: Rows, costs: Costs | None = None) -> Explanation:
        """Explain each numeric target, or the rarer of two classes, or of more classes the one that is predicted."""
        contributions = self(x)
        average = np.broadcast_to(self.average, contributions.shape[:2])
        if not isinstance(self.fitted.targets, Labels):
            return Explanation(contributions, average)
        if len(self.average) == 2:
            classes = np.full(len(x), rarer_class(np.array(self.fitted.notes.class_shares or self.average)))
        else:
            classes = cheapest_classes(average + contributions.sum(axis=2), costs)
        chosen = np.arange(len(x))[:, None], classes[:, None]
        return Explanation(contributions[chosen], average[chosen], classes)
