"""Tidying labels inside a graph, as `as_labels` does in Python. ONNX has no operator for it."""

import numpy as np
from onnx import TensorProto

from stratagp.encoding.cells import NO_BREAK_SPACES, PADDING
from stratagp.export.graph import Graph, described
from stratagp.export.symbol import integers

# Unicode reserves these for a program's internal use, so no label holds them.
_START, _END = "\ufdd0", "\ufdd1"
_PADDED = f"(?s)[{PADDING}].*|.*[{PADDING}]|.*[{NO_BREAK_SPACES}].*"
_TEXT, _TRUTH = np.dtype(object), np.dtype(bool)


def _joined(graph: Graph, first: str | np.ndarray, *others: str | np.ndarray) -> str:
    for other in others:
        [first] = graph.add("StringConcat", first, other)
    assert isinstance(first, str)
    return first


def _part(graph: Graph, texts: str, delimiter: str, place: int) -> str:
    """Return the part of each text before the first delimiter, or after it if `place` is 1."""
    parts, _ = graph.add("StringSplit", texts, outputs=2, delimiter=delimiter, maxsplit=1)
    return graph.add("Gather", parts, integers(place), axis=1)[0]


def _replaced(graph: Graph, texts: str, old: str, new: str) -> str:
    """Replace the first occurrence of `old` in each text by `new`.

    `old` is first appended to each text, so that splitting at it always gives two parts.
    """
    longer = _joined(graph, texts, np.array(old, object))
    return _joined(graph, _part(graph, longer, old, 0), np.array(new, object), _part(graph, longer, old, 1))


def _any_is_padded(graph: Graph, texts: str) -> str:
    [is_padded] = graph.add("RegexFullMatch", texts, pattern=_PADDED)
    [most] = graph.add("ReduceMax", graph.add("Cast", is_padded, to=TensorProto.INT32)[0], keepdims=0)
    return graph.add("Cast", most, to=TensorProto.BOOL)[0]


def _less_padded(graph: Graph, texts: str) -> str:
    """Record one pass of stripping: remove up to one of each padding character from each end of each text.

    The pass also turns one no-break space of each kind into an ordinary space. Each text is put between two marker
    characters, so that a split can find its ends.
    """
    start, end = np.array(_START, object), np.array(_END, object)
    marked = _joined(graph, start, texts, end)
    for character in PADDING:
        marked = _replaced(graph, marked, _START + character, _START)
        marked = _joined(graph, _part(graph, marked, character + _END, 0), end)
    for character in NO_BREAK_SPACES:
        marked = _replaced(graph, marked, character, " ")
    return _part(graph, _part(graph, marked, _END, 0), _START, 1)


def stripped(graph: Graph, texts: str) -> str:
    """Return the texts without padding, and with ordinary spaces. If all are tidy, this costs one search of each."""
    # Append a dummy text, so that each split returns at least one column even if there are no rows.
    [longer] = graph.add("Concat", texts, np.array(["."], object), axis=0)
    with graph.nested():
        step, goes_on, before = (graph.new_name() for _ in range(3))
        after = _less_padded(graph, before)
        body = graph.finished(
            [described(step, np.dtype(np.int64), []), described(goes_on, _TRUTH, []), described(before, _TEXT, ["n"])],
            [described(_any_is_padded(graph, after), _TRUTH, []), described(after, _TEXT, ["n"])],
        )
    [result] = graph.add("Loop", "", _any_is_padded(graph, longer), longer, body=body)
    return graph.add("Slice", result, integers([0]), integers([-1]))[0]
