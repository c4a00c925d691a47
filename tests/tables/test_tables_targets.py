import numpy as np
import polars as pl
import pytest

from stratagp.common.errors import InputError
from stratagp.encoding import find_leaks, infer_task

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 300))


@pytest.mark.parametrize(
    ("series", "task"),
    [
        (pl.Series("y", ["a", "b", "c"]), "classification"),
        (pl.Series("y", [True, False]), "classification"),
        (pl.Series("y", [-1.0, 1.0, float("nan")]), "classification"),
        (pl.Series("y", ["1", "2", "3"], dtype=pl.Categorical), "classification"),
        (pl.Series("CoverType", [1, 2, 3]), "classification"),
        (pl.Series("quality", [3, 4, 5]), "regression"),
        (pl.Series("y", ["1.5", "2", "3", "NA"]), "regression"),
    ],
)
def test_the_task_follows_from_the_target(series, task):
    found, reason = infer_task(series)
    assert found == task
    assert series.name in reason


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1", "2", "oops"], "Row 3.*'oops'"), ([None, None], "empty"), ([f"k{i}" for i in range(99)], "too many")],
)
def test_an_unusable_target_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        infer_task(pl.Series("y", cells))


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.exp(-A), A),
        (A, np.where(A > 0.3, "high", "low")),
        (np.where(A > 0, "p", "q"), A > 0),
        (np.where(A > 0, NOISE, np.nan), A > 0),
        (A, A + 2 * B),
    ],
)
def test_a_leak_is_named(x, y):
    (message,) = find_leaks(pl.DataFrame({"leak": x, "b": B, "y": y}), "y")
    assert "'leak'" in message


@pytest.mark.parametrize("y", [A + 0.1 * NOISE, A + 0.3 * NOISE > 0, np.arange(300) == A.argmax()])
def test_a_strong_input_or_an_id_is_not_a_leak(y):
    frame = pl.DataFrame({"a": A, "b": B, "id": [f"k{i}" for i in range(300)], "same": 1, "y": y})
    assert find_leaks(frame, "y") == []
