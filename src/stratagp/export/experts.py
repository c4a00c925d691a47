"""Records the default model's local experts in ONNX, where the rows' values decide which experts are evaluated."""

from typing import Any

import numpy as np

from stratagp.core.parameters import replace
from stratagp.export.control import loop
from stratagp.export.graph import Graph
from stratagp.export.symbol import Symbol, integers
from stratagp.gp.deep.algebra import gathered
from stratagp.gp.deep.serving import FEW_ROWS, Queries, ReadyMembers
from stratagp.models.stack import Committee


class _Members(ReadyMembers):
    def mixed(self, queries: Queries, gates: Any) -> Any:
        """Return the weighted sum of the experts' predictions.

        For many rows, this records a loop over the experts, in which each predicts only the rows where it has a weight.
        """
        n_members, n_rows, n_experts = gates.shape
        if n_rows <= FEW_ROWS:
            return super().mixed(queries, gates)
        by_expert = gates.mT.reshape(-1, n_rows)
        own = queries.own.reshape(n_members * n_rows, -1)
        used: Any = np.flatnonzero(gates.max(axis=1))
        count = used.result_of("Size", [used], integers(0))

        def step(turn: Symbol, total: Any) -> list[Any]:
            expert = gathered(used, turn)
            rows = np.flatnonzero(shares := gathered(by_expert, expert))
            owners = rows + gathered(np.arange(n_members).repeat(n_experts) * n_rows, expert)
            paired = Queries(gathered(queries.shared, rows), gathered(own, owners))
            values = gathered(shares, rows)[:, None] * self.experts.take(expert)(paired)
            changes = [owners[:, None], gathered(total, owners) + values]
            return [turn + 1 < count, total.result_of("ScatterND", [total, *changes], total.example)]

        zeros = 0 * own[:, :1] + np.zeros(self.experts.coefficients.shape[-1] + 1)
        return loop(step, [zeros], len(by_expert))[0].reshape(n_members, n_rows, -1)


def with_recorded_members(graph: Graph, committee: Committee) -> Committee:
    """Return a copy of one target's prepared members (its `Committee`) that can predict for symbolic arrays."""

    def recorded(members: ReadyMembers) -> _Members:
        # These arrays are most of the file. The kernel that uses them is well conditioned, so float32 is enough.
        steps = members.experts.shared_steps.astype(np.float32)
        stored: Any = Symbol(graph, graph.constant(steps), steps)
        experts = members.experts._replace(shared_steps=stored)
        return _Members(members.weights, members.cells, experts, members.sizes)

    return replace(committee, prepared=tuple(map(recorded, committee.prepared or ())))
