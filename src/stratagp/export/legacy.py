"""Recording the local experts that only model files of formats 2 and 3 hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stratagp.core.parameters import find_parts, map_parts, replace
from stratagp.export.control import weighted_sum
from stratagp.export.graph import Graph
from stratagp.export.symbol import Symbol
from stratagp.fitted import FittedModel
from stratagp.legacy.experts import LocalExperts


@dataclass(frozen=True)
class _Experts:
    """Replaces `LocalExperts` during export, so that the graph computes their features from their stored points."""

    ready: Any
    tables: dict[str, Any]  # the fields that `of_expert` reads, each with a first axis for the experts

    @classmethod
    def of(cls, graph: Graph, dtype: str, experts: LocalExperts) -> "_Experts":
        points = Symbol(graph, graph.constant(experts.x), experts.x)
        ready: Any = replace(experts, x=points, prepared=None).prepare(dtype)
        tables = {name: getattr(ready, name) for name in ("coefficients", "slopes", "intercepts")}
        return cls(ready, tables | {"prepared": np.stack(ready.prepared[:-1])})

    def _of_expert(self, expert: Symbol, left: Any, linear: Any) -> Any:
        own = {name: [expert.looked_up(table)] for name, table in self.tables.items()}
        return replace(self.ready, **own).of_expert(0, left, linear)

    def __call__(self, x: Any) -> Any:
        left, linear, gates = self.ready.gated(x)
        if gates.shape[1] == 1:
            return self.ready.of_expert(0, left, linear)
        return weighted_sum(gates, self.ready.intercepts.shape[1], lambda expert: self._of_expert(expert, left, linear))


def with_recorded_experts(fitted: FittedModel, graph: Graph) -> Any:
    """Return the prepared model, with each of its `LocalExperts` replaced by an `_Experts`."""
    # Both trees have their experts in the same order.
    stored, dtype = iter(find_parts(LocalExperts, fitted.model)), getattr(fitted.model, "dtype", "")
    return map_parts(LocalExperts, lambda _: _Experts.of(graph, dtype, next(stored)), fitted.predictor.prepared)
