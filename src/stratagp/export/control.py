"""Records branches and loops over symbolic arrays as ONNX nodes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto

from stratagp.core.arrays import corrected
from stratagp.export.graph import Graph, described
from stratagp.export.symbol import RECORDERS, Symbol, integers

Body = Callable[..., Sequence[Any]]

# The most rows in a block, and the most cells in its largest array.
_MOST_BLOCK_ROWS, _MOST_BLOCK_CELLS = 1024, 2**21
# Predicting a padded block takes about as long as predicting this share of its rows one by one.
_LEAST_FILLED = 0.09
# The rows in a trial recording. A prime makes it easy to recognise the axes whose length depends on it.
_TRIAL_ROWS = 37


def _body(graph: Graph, function: Body, *examples: np.ndarray) -> tuple[GraphProto, list[np.ndarray]]:
    """Record a function as the subgraph of a loop or branch. Return that, and an example array for each result."""
    with graph.nested():
        inputs = [Symbol(graph, graph.new_name(), example) for example in examples]
        results = [
            value if isinstance(value, Symbol) else Symbol(graph, graph.constant(value), value)
            for value in function(*inputs)
        ]
        # ONNX requires a subgraph's outputs to be produced by its own nodes.
        outputs = [value.result_of("Identity", [value], value.example, outputs=graph.new_name()) for value in results]
        ends = ([described(value.name, value.dtype, value.shape) for value in side] for side in (inputs, outputs))
        return graph.finished(*ends), [value.example for value in results]


def _symbols(graph: Graph, names: list[str], examples: list[np.ndarray]) -> list[Symbol]:
    return [Symbol(graph, name, example) for name, example in zip(names, examples, strict=True)]


def branch(condition: Any, if_so: Body, otherwise: Body) -> list[Symbol]:
    graph = condition.graph
    (first, examples), (second, _) = _body(graph, if_so), _body(graph, otherwise)
    names = graph.add("If", condition.name, outputs=len(examples), then_branch=first, else_branch=second)
    return _symbols(graph, names, examples)


def _corrected(is_needed: Symbol, usual: Any, exact: Callable[..., Any], *inputs: Any) -> Symbol:
    return branch(np.any(is_needed), lambda: [np.where(is_needed, exact(*inputs), usual)], lambda: [usual])[0]


RECORDERS[corrected] = _corrected


def loop(step: Body, state: Sequence[Symbol], most_steps: int) -> list[Symbol]:
    """Record a loop that updates `state`, and return the final state.

    `step` takes the iteration's number and the state. It returns whether to go on, followed by the next state.
    """
    graph, examples, yes = state[0].graph, [value.example for value in state], np.array(True)
    body = _body(graph, lambda number, _, *state: step(number, *state), integers(0), yes, *examples)[0]
    names = graph.add(
        "Loop", integers(most_steps), yes, *(value.name for value in state), outputs=len(state), body=body
    )
    return _symbols(graph, names, examples)


def _by_blocks(graph: Graph, function: Body, matrix: Symbol, rows: str, n_blocks: str, size: int) -> list[Symbol]:
    """Record a loop that calls the function on the given rows of the matrix, `size` at a time, and joins the results.

    The last block is padded with copies of the last row.
    """
    [last] = graph.add("Sub", graph.add("Size", rows)[0], integers(1))

    def step(number: Symbol, goes_on: Symbol) -> list[Any]:
        places: Any = np.minimum(number * size + np.arange(size), Symbol(graph, last, integers(0)))
        return [goes_on, *function(places.looked_up(Symbol(graph, rows, integers([0]))).looked_up(matrix))]

    body, (_, *examples) = _body(graph, step, integers(0), np.array(True))
    names = graph.add("Loop", n_blocks, "", outputs=len(examples), body=body)
    pairs = zip(names, examples, strict=True)
    return _symbols(
        graph, [graph.add("Reshape", name, integers([-1, *own.shape[1:]]))[0] for name, own in pairs], examples
    )


def _block_rows(matrix: Symbol, of_block: Body) -> int:
    """Choose the number of rows in a block, from the arrays that a trial recording makes for each row."""
    _body(matrix.graph, of_block, matrix.example.repeat(_TRIAL_ROWS, axis=0))
    sizes = (math.prod(shape) for shape in matrix.graph.shapes if any(length % _TRIAL_ROWS == 0 for length in shape))
    return int(np.clip(_MOST_BLOCK_CELLS * _TRIAL_ROWS // max(sizes), 1, _MOST_BLOCK_ROWS))


def for_all_rows(matrix: Symbol, of_row: Body, of_block: Body | None) -> list[Symbol]:
    """Record predictions for a matrix with any number of rows, although its example array has one.

    A recorded function has fixed shapes. A long table goes in blocks through `of_block`, if there is one, whose last
    result marks the rows that it cannot predict. Those rows, or all if there are few, go through `of_row` one by one.
    Memory does not grow with their number.
    """
    graph, zero, one = matrix.graph, integers(0), integers(1)
    [shape] = graph.add("Shape", matrix.name, end=1)
    count = Symbol(graph, graph.add("Squeeze", shape)[0], one)
    rows = Symbol(graph, graph.add("Range", zero, count.name, one)[0], integers([0]))
    if of_block is None:
        return _by_blocks(graph, of_row, matrix, rows.name, count.name, 1)
    size = _block_rows(matrix, of_block)
    needed = count.result_of("Div", [count + (size - 1), integers(size)], one)
    n_blocks = needed * (count >= math.ceil(_LEAST_FILLED * size) + 1)
    *together, is_left = _by_blocks(graph, of_block, matrix, rows.name, n_blocks.name, size)

    is_alone = rows.looked_up(np.concatenate([is_left, rows >= 0]))
    [alone] = graph.add("Compress", rows.name, is_alone.name)
    singly = _by_blocks(graph, of_row, matrix, alone, graph.add("Size", alone)[0], 1)
    places: Any = np.where(is_alone, n_blocks * size - 1 + np.cumsum(is_alone.astype(np.int64), 0), rows)
    return [places.looked_up(np.concatenate(pair)) for pair in zip(together, singly, strict=True)]


def weighted_sum(gates: Any, width: int, predict: Callable[[Symbol], Any]) -> Any:
    """Record the sum of the local experts' predictions times their weights `gates`, skipping those of weight zero."""
    says = gates.max(axis=0)
    order, count = np.argsort(-says, axis=0, kind="stable"), np.sum(says > 0)

    def step(turn: Symbol, total: Any) -> list[Any]:
        share = (expert := turn.looked_up(order)).looked_up(gates.T)[:, None]
        return [turn + 1 < count, total + share * predict(expert)]

    return loop(step, [0 * gates[:, :1] * np.zeros((1, width))], gates.shape[1])[0]
