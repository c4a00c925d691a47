"""Parsing constraints on the inputs, such as "a + b <= 1" or "count(a, b, c) <= 2". The text is never evaluated."""

import ast
import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import suggestion

# A linear expression: a coefficient for each input, followed by a constant.
Linear = Float[np.ndarray, " inputs+1"]
_FORM = 'It must compare sums of inputs times numbers, such as "a + 2 * b <= 1", or be like "count(a, b, c) <= 2".'
_PLACEHOLDER = "_input_"
_MOST_CHARACTERS = 10_000


class Constraint(NamedTuple):
    """A linear constraint: coefficients · x <= limit, or < if `is_strict`, or == if `is_equality`."""

    coefficients: Float[np.ndarray, " inputs"]
    limit: float
    is_equality: bool
    is_strict: bool


class Count(NamedTuple):
    """A limit on how many of the inputs with the indices `places` differ from zero: from `least` to `most`."""

    places: Int[np.ndarray, " some"]
    least: int
    most: int


def _counted(node: ast.expr, names: Sequence[str]) -> list[int]:
    """Return the indices of the inputs in a count(...) expression, or an empty list for any other expression."""
    match node:
        case ast.Call(func=ast.Name(id="count"), args=[_, *_] as given, keywords=[]):
            rows = np.array([_linear(each, names) for each in given])
            if all(isinstance(each, ast.Name) for each in given) and rows.sum(axis=0).max() == 1:
                return rows.argmax(axis=1).tolist()
            raise ValueError("A count takes inputs' names, each once.")
    return []


def _count(places: list[int], rule: Constraint) -> Count:
    """Turn a comparison of a count with a number into a `Count`. The rule's last coefficient is the count's."""
    if rule.coefficients[:-1].any():
        raise ValueError(_FORM)
    edge, is_upper = rule.limit / rule.coefficients[-1], rule.coefficients[-1] > 0
    most, least = (math.ceil(edge) - 1, math.floor(edge) + 1) if rule.is_strict else (math.floor(edge), math.ceil(edge))
    is_lower = rule.is_equality or not is_upper
    return Count(np.array(places), least * is_lower, most if is_upper or rule.is_equality else len(places))


def _linear(node: ast.expr, names: Sequence[str]) -> Linear:
    """Turn a parsed expression into its coefficients and constant, or raise `ValueError` if it is not linear."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return np.r_[np.zeros(len(names)), float(value)]
        case ast.Name(id=name) if name.startswith(_PLACEHOLDER):
            return np.eye(len(names) + 1)[int(name.removeprefix(_PLACEHOLDER))]
        case ast.Name(id=name):
            raise ValueError(f"There is no input {quoted(name)}. {suggestion(name, names)}")
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return _linear(operand, names) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(op=operator):
            left, right = _linear(node.left, names), _linear(node.right, names)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                return left * right[-1] if left[:-1].any() else left[-1] * right
            if isinstance(operator, ast.Div) and right[-1] and not right[:-1].any():
                return left / right[-1]
    raise ValueError(f"It is not linear. {_FORM}")


def _comparisons(text: str, names: Sequence[str]) -> list[Constraint | Count]:
    """Parse one comparison, or a chain such as "0 < a + b <= 1", into a rule for each operator."""
    # Names may contain spaces and brackets, so they are replaced by placeholders before parsing, longest first.
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    plain = re.sub(
        rf"""(?<![\w.])([`'"]?)({pattern})\1(?![\w.]|\()""",
        lambda found: f"{_PLACEHOLDER}{names.index(found[2])}",
        text,
    )
    plain = re.sub(r"(?<![<>=!])=(?!=)", "==", plain.replace("≤", "<=").replace("≥", ">="))
    plain = re.sub(r"(?<![\w.])([\d.]+) ?%", r"\1e-2", plain)
    if not isinstance(tree := ast.parse(plain.strip(), mode="eval").body, ast.Compare):
        raise ValueError(_FORM)
    constraints: list[Constraint | Count] = []
    for pair, operator in zip(pairwise((tree.left, *tree.comparators)), tree.ops, strict=True):
        # A count is treated as one extra input.
        counts = [_counted(side, names) for side in pair]
        left, right = (
            np.eye(len(names) + 2)[-2] if places else np.insert(_linear(side, names), -1, 0)
            for side, places in zip(pair, counts, strict=True)
        )
        excess = right - left if isinstance(operator, ast.Gt | ast.GtE) else left - right
        is_usable = excess[:-1].any() and np.isfinite(excess).all()
        if not (is_usable and isinstance(operator, ast.Eq | ast.Lt | ast.LtE | ast.Gt | ast.GtE)):
            raise ValueError(_FORM)
        kinds = isinstance(operator, ast.Eq), isinstance(operator, ast.Lt | ast.Gt)
        rule, places = Constraint(excess[:-1], -excess[-1], *kinds), counts[0] or counts[1]
        constraints.append(_count(places, rule) if places else rule._replace(coefficients=excess[:-2]))
    return constraints


def parse_constraint(text: object, names: Sequence[str]) -> list[Constraint | Count]:
    """Parse a user's constraint into a rule for each comparison, or raise `InputError` with the reason."""
    try:
        if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
            raise ValueError(_FORM)
        return _comparisons(text, names)
    except (SyntaxError, RecursionError, MemoryError, OverflowError, IndexError, ValueError) as error:
        cause = error if type(error) is ValueError else _FORM
        raise InputError(f"The constraint {quoted(text)} cannot be used. {cause}") from None
