"""One row's predictions, by the library's own code. Only its branches and loops on values are written again."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from stratagp.core.parameters import map_parts, replace
from stratagp.encoding.targets import Labels
from stratagp.export import operations, special_functions  # noqa: F401  (They fill the symbols' recorders.)
from stratagp.export.control import branch, loop, weighted_sum
from stratagp.export.graph import Graph
from stratagp.export.legacy import with_recorded_experts
from stratagp.export.symbol import Symbol
from stratagp.fitted import FittedModel
from stratagp.fitted.gaps import over_completions
from stratagp.gp.deep.layers import propagate
from stratagp.gp.deep.member import Member
from stratagp.likelihoods.mixtures import MOST_HALLEY_STEPS, MOST_QUANTILE_STEPS, Bracket, CountMixture, NormalMixture
from stratagp.likelihoods.single_targets import count_cells, quantile_of_cells
from stratagp.models import Predictor
from stratagp.models.predictive import shaped, summary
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
        """A graph has no incomplete beta function, so it adds up probabilities: singly, and further up in cells."""
        cells = count_cells(self, self._log_masses, np.sqrt(level / (1 - level)), np.inf, _COUNT_CELLS)
        return quantile_of_cells(*cells, level)

    def _log_masses(self, counts: Any) -> Any:
        size, odds = 1 / self.dispersions[:, :, None], (self.dispersions * self.means)[:, :, None]
        logs = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
        return logs + counts * np.log(odds) - (counts + size) * np.log1p(odds)


class _Member(Member):
    """A member whose points' features are worked out once, when the file is opened."""

    def last_layer(self, rows: Any) -> Any:
        if len(self.held) == 1:
            return self.expert(0)(self.weights, rows)
        width = self.coefficients.shape[2] + 1
        return weighted_sum(self.gates(rows), width, lambda number: self.expert(number)(self.weights, rows))


def _recorded(graph: Graph, committee: Committee) -> Committee:
    def of_member(member: Member) -> _Member:
        assert member.prepared is not None
        points: Any = Symbol(graph, graph.constant(member.points), member.points)
        features = propagate(member.weights, committee.columns(points))[0]
        return _Member(**vars(replace(member, prepared=(features, member.prepared[1]))))

    return replace(committee, members=tuple(map(of_member, committee.members)))


class _Predictor(Predictor):
    engine = "numpy"

    def run(self, function: Callable[..., Any], x: Any, *arguments: object) -> Any:
        return function(self.prepared, x, *arguments)


class RowPredictions:
    """Build it in the outermost scope."""

    def __init__(self, fitted: FittedModel, graph: Graph, level: float) -> None:
        self.fitted, self.level, self.predictor = fitted, level, _Predictor(fitted.model, fitted.n_draws)
        prepared = with_recorded_experts(fitted, graph)
        self.predictor.prepared = map_parts(Committee, partial(_recorded, graph), prepared)

    def _averaged_over(self, x: Any) -> list[Any]:
        if isinstance(self.fitted.targets, Labels):
            return [self.predictor.probabilities(x).mean(axis=0)]
        mixture = self.fitted.mixture(x, self.fitted.known_variance(1), predictor=self.predictor)
        mixture = mixture if len(x) == 1 else over_completions(mixture, 1)
        if isinstance(mixture, CountMixture | NormalMixture):
            kind = _Counts if isinstance(mixture, CountMixture) else _Mixture
            mixture = kind(*(getattr(mixture, field.name) for field in fields(kind)))
        units = self.fitted.numbers.scale
        results = summary(shaped(mixture, units), units, self.level)
        return [result[0] if len(units.scale) > 1 else result[0, 0] for result in results]

    def __call__(self, x: Any, may_have_gaps: bool) -> list[Any]:
        """The class probabilities, or the mean, the std and the interval's ends. x is one encoded row."""
        if (known := self.fitted.known_rows) is None or not (may_have_gaps or known.most_marks):
            return self._averaged_over(np.nan_to_num(x))
        x = known.with_gaps(x)
        with_gaps = partial(self._averaged_over_completions, self.fitted.completions, x)
        return branch(np.any(np.isnan(x)), with_gaps, partial(self._averaged_over, x))  # type: ignore[arg-type]

    def _averaged_over_completions(self, complete: Callable[[Any], Any], x: Any) -> list[Any]:
        return self._averaged_over(complete(x)[0])
