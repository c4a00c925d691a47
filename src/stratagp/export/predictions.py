"""Builds the graph's predictions by tracing the library's own prediction code.

Branches and loops that depend on values cannot be traced, so they are reimplemented here.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from stratagp.core.parameters import map_parts
from stratagp.encoding.targets import Labels
from stratagp.export import operations, special_functions  # noqa: F401  (They fill the symbols' recorders.)
from stratagp.export.control import loop
from stratagp.export.experts import with_recorded_members
from stratagp.export.graph import Graph
from stratagp.export.legacy import with_recorded_experts
from stratagp.export.symbol import Symbol
from stratagp.fitted import FittedModel
from stratagp.fitted.gaps import over_completions
from stratagp.fitted.slopes import Steps
from stratagp.likelihoods.mixtures import (
    MOST_HALLEY_STEPS,
    MOST_QUANTILE_STEPS,
    Bracket,
    CountMixture,
    Mixture,
    NormalMixture,
)
from stratagp.likelihoods.single_targets import count_cells, quantile_of_cells
from stratagp.models import Predictor
from stratagp.models.predictive import in_units, shaped, summary
from stratagp.models.stack import Committee

_COUNT_CELLS = 1024


@dataclass(frozen=True)
class _Mixture(NormalMixture):
    @staticmethod
    def searched(narrowed: Callable[[Bracket, Any], tuple[Bracket, Any]], bracket: Any) -> Any:
        def step(number: Symbol, *old: Any) -> list[Any]:
            new, goes_on = narrowed(Bracket(*old), number < MOST_HALLEY_STEPS)
            return [goes_on, *new]

        return Bracket(*loop(step, bracket, MOST_QUANTILE_STEPS)).guess  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Counts(CountMixture):
    def quantile(self, level: float) -> Any:
        """Return a quantile by summing the counts' probabilities, since ONNX has no incomplete beta function."""
        cells = count_cells(self, self._log_masses, np.sqrt(level / (1 - level)), np.inf, _COUNT_CELLS)
        return quantile_of_cells(*cells, level)

    def _log_masses(self, counts: Any) -> Any:
        size, odds = 1 / self.dispersions[:, :, None], (self.dispersions * self.means)[:, :, None]
        logs = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
        return logs + counts * np.log(odds) - (counts + size) * np.log1p(odds)


class Predictions:
    """Records a fitted model's predictions for encoded rows."""

    def __init__(self, fitted: FittedModel, graph: Graph, level: float) -> None:
        """Prepare the model's arrays as constants. This must not be called while a loop's body is being recorded."""
        self.fitted, self.level, self.predictor = fitted, level, Predictor(fitted.model, fitted.n_draws)
        prepared = with_recorded_experts(fitted, graph)
        self.predictor.prepared = map_parts(Committee, partial(with_recorded_members, graph), prepared)

    def _mixture(self, x: Any) -> Mixture:
        return self.fitted.mixture(x, self.fitted.known_variance(1), predictor=self.predictor)

    def _summary(self, mixture: Mixture) -> list[Any]:
        if isinstance(mixture, CountMixture | NormalMixture):
            kind = _Counts if isinstance(mixture, CountMixture) else _Mixture
            mixture = kind(*(getattr(mixture, field.name) for field in fields(kind)))
        units = self.fitted.numbers.scale
        results = summary(shaped(mixture, units), units, self.level)
        return [result if len(units.scale) > 1 else result[:, 0] for result in results]

    def of_whole_rows(self, x: Any) -> list[Any]:
        """Return the class probabilities, or the mean, std and interval, for rows that have no empty cell."""
        if isinstance(self.fitted.targets, Labels):
            return [self.predictor.probabilities(x)]
        return self._summary(self._mixture(x))

    def of_row_with_gaps(self, x: Any) -> list[Any]:
        """Return the outputs of `of_whole_rows` for one row, averaged over the values that its empty cells may have."""
        completions = self.fitted.completions(x)[0]
        if isinstance(self.fitted.targets, Labels):
            return [self.predictor.probabilities(completions).mean(axis=0, keepdims=True)]
        return self._summary(over_completions(self._mixture(completions), 1))

    def slopes(self, x: Any) -> Any:
        """Return the slopes of one row's mean in each column, as `predict_gradients` gives them."""
        steps, units = Steps.of(self.fitted.inputs), self.fitted.numbers.scale
        means = in_units(shaped(self._mixture(x + np.vstack([steps.moves, -steps.moves])), units).mean(), units)
        above, below = np.split(means, 2, 0)
        slopes = (above - below).T / steps.widths
        return slopes[None] if len(units.scale) > 1 else slopes
