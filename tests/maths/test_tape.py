"""A tape's results against the function that it recorded, and its derivatives against central differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from stratagp.core.arrays import corrected
from stratagp.core.tape import Tape
from stratagp.gp.deep.algebra import gathered

MATRIX = np.random.default_rng(0).normal(size=(4, 3))


def chosen_rows(x):
    places = np.flatnonzero(x[:, 0] > 0)
    return (1.0 * (np.arange(3)[:, None] == places)) @ (gathered(MATRIX.T, places) * gathered(x, places))


FUNCTIONS = {
    "arithmetic": lambda x: (1 - x) * x / (2 + x**2) + -x * 1 + 0,
    "powers": lambda x: np.sqrt(np.abs(x) + 1) ** np.tanh(x) + np.hypot(x, 2),
    "exponentials": lambda x: (
        np.log(np.exp(x) + 1) + np.log1p(x**2) * np.expm1(x) + special.exprel(x / 5000) + special.exprel(x)
    ),
    "angles": lambda x: np.arctan2(np.sin(x), np.cos(x) + 2) + np.arcsinh(x) + x % 0.7,
    "special": lambda x: special.ndtr(x) + special.log_ndtr(3 * x) + special.gammaln(1 + x**2),
    "choices": lambda x: np.where(x > 0, np.maximum(x, 0.5), np.minimum(-x, x**2)) + np.clip(x, -0.4, x[:1] ** 2),
    "reductions": lambda x: (
        x.max(axis=0) * x.min(axis=1, keepdims=True) + x.var(axis=0) + np.cumsum(x, axis=1) * x.mean()
    ),
    "products": lambda x: (x @ MATRIX) @ (x @ x.T) + np.vecdot(x, x) + MATRIX.T @ x.T,
    "moves": lambda x: np.stack(
        [np.moveaxis(x[None], 0, -1).reshape(3, 4), np.hstack([x[:, 2:], np.ones((3, 2), int)])]
    ),
    "copies": lambda x: (
        np.repeat(x[:, :2], 2, axis=1) * np.broadcast_to(x[0], (3, 4)) + np.pad(x[:2], ((1, 0), (0, 0)))
    ),
    "sorting": lambda x: np.take_along_axis(x**2, np.argsort(x, axis=0, kind="stable"), axis=0),
    "interpolation": lambda x: np.interp(x[0], np.array([-1.0, 0.2, 1.0]), np.array([0.0, 3.0, 2.0])),
    "a number of rows that depends on the values": chosen_rows,
    "a correction": lambda x: corrected(x[:, 0] > 1, x, lambda own: np.sin(own) * own[..., :1], 2 * x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@given(st.integers(0, 9999))
def test_a_tape_gives_the_function_and_its_derivative_at_other_values(name, seed):
    function, (example, x, direction) = FUNCTIONS[name], np.random.default_rng(seed).normal(size=(3, 3, 4))
    x[0, 0] = abs(x[0, 0])
    tape = Tape(function, example)
    np.testing.assert_allclose(tape(x), function(x), atol=1e-12)
    differences = (function(x + 1e-7 * direction) - function(x - 1e-7 * direction)) / 2e-7
    np.testing.assert_allclose(tape.derivative([x], [direction]), differences, rtol=1e-5, atol=1e-6)


def test_a_tape_keeps_only_the_calls_that_the_result_needs():
    assert len(Tape(lambda x: [np.exp(x), np.sin(x) * 1 + 0][1], MATRIX)) == len(Tape(np.sin, MATRIX))


@pytest.mark.parametrize("function", [lambda x: x if x.any() else -x, np.array, np.linalg.pinv, np.tan])
def test_what_a_tape_cannot_replay_is_refused(function):
    with pytest.raises(TypeError):
        Tape(function, MATRIX)


def test_a_condition_of_floats_chooses_the_derivative_as_it_chooses_the_value():
    tape = Tape(lambda x: np.where(np.array([0.5, 0.0]), 2 * x, 3 * x), np.ones(2))
    np.testing.assert_array_equal(tape.derivative([np.ones(2)], [np.ones(2)]), [2, 3])
