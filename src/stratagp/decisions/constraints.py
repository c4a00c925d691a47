"""Linear constraints on the inputs, from text. It is parsed, and never evaluated."""

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.messages import quoted
from stratagp.common.names import suggestion

# A coefficient for each input, and then a constant.
Linear = Float[np.ndarray, " inputs+1"]
_FORM = 'It must compare sums of inputs times numbers, such as "a + 2 * b <= 1".'
_PLACEHOLDER = "_input_"
_MOST_CHARACTERS = 10_000


class Constraint(NamedTuple):
    """coefficients · x is at most `limit`, or below it, or equal to it."""

    coefficients: Float[np.ndarray, " inputs"]
    limit: float
    is_equality: bool
    is_strict: bool


def _linear(node: ast.expr, names: Sequence[str]) -> Linear:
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


def _comparisons(text: str, names: Sequence[str]) -> list[Constraint]:
    # Names may hold spaces and brackets, so they are taken out first, the longest before the others.
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    plain = re.sub(
        rf"""(?<![\w.])([`'"]?)({pattern})\1(?![\w.])""", lambda found: f"{_PLACEHOLDER}{names.index(found[2])}", text
    )
    plain = re.sub(r"(?<![<>=!])=(?!=)", "==", plain.replace("≤", "<=").replace("≥", ">="))
    if not isinstance(tree := ast.parse(plain.strip(), mode="eval").body, ast.Compare):
        raise ValueError(_FORM)
    sides, constraints = [_linear(side, names) for side in (tree.left, *tree.comparators)], []
    for (left, right), operator in zip(pairwise(sides), tree.ops, strict=True):
        excess = right - left if isinstance(operator, ast.Gt | ast.GtE) else left - right
        is_usable = excess[:-1].any() and np.isfinite(excess).all()
        if not (is_usable and isinstance(operator, ast.Eq | ast.Lt | ast.LtE | ast.Gt | ast.GtE)):
            raise ValueError(_FORM)
        kinds = isinstance(operator, ast.Eq), isinstance(operator, ast.Lt | ast.Gt)
        constraints.append(Constraint(excess[:-1], -excess[-1], *kinds))
    return constraints


def parse_constraint(text: object, names: Sequence[str]) -> list[Constraint]:
    """One for each comparison in the text."""
    try:
        if not isinstance(text, str) or len(text) > _MOST_CHARACTERS:
            raise ValueError(_FORM)
        return _comparisons(text, names)
    except (SyntaxError, RecursionError, MemoryError, OverflowError, IndexError, ValueError) as error:
        cause = error if type(error) is ValueError else _FORM
        raise InputError(f"The constraint {quoted(text)} cannot be used. {cause}") from None
