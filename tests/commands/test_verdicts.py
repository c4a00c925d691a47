"""The plain words of the report and of compare must follow from the numbers."""

import numpy as np
import pytest
from samples import base

from stratagp.datasets import mountain_car
from stratagp.fitted.row_marks import RowMarks
from stratagp.reports import assess
from stratagp.reports.comparison import depth_verdict
from stratagp.reports.verdict import verdict


@pytest.mark.parametrize(
    ("noise", "sign", "expected"),
    [
        (0.1, 1, "intervals hold"),
        (0.3, 1, "too narrow"),
        (0.01, 1, "wider than"),
        (0.1, -1, "no better than a constant"),
    ],
)
def test_the_verdict_follows_the_rows(base_model, noise, sign, expected):
    x, y = base(300, noise, seed=3)
    assert expected in " ".join(finding.headline for finding in verdict(assess(base_model, x, sign * y)))


def test_training_rows_are_recognised_in_a_large_table():
    x = base(100_000)[0]
    marks = RowMarks.of(x[:50_000])
    assert (marks.share_seen(x[:5000]), marks.share_seen(x[-5000:])) == (1, 0)
    assert marks.share_seen(x) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("gains", "helped"), [([0.2, 0.3, 0.25], True), ([0.3, -0.3, 0.1], None), ([-0.2, -0.3, -0.25], False)]
)
def test_depth_is_judged_fold_by_fold(gains, helped):
    folds = np.array([-5.0, -1.0, -3.0])
    scores = {
        "constant": folds - 9,
        "1 layer": folds,
        "deep GP, 2 layers": folds + gains,
        "deep GP, 3 layers": folds - 1,
    }
    assert depth_verdict({name: {"log_likelihood": list(values)} for name, values in scores.items()})[0] is helped


def test_the_mountain_cars_values_match_driving_it():
    states, steps = mountain_car()
    row = np.argmin(np.abs(states - [0.0, 0.05]) @ [1, 13])
    (position, velocity), count = states[row], 0
    while position < 0.5:
        velocity += 0.001 - 0.0025 * np.cos(3 * position)
        position, count = position + velocity, count + 1
    assert steps[row] == pytest.approx(count, abs=1)
    assert 100 < steps.max() < 125


def test_new_results_at_the_training_inputs_are_not_the_training_rows(base_model):
    x, y = base()
    assert assess(base_model, x, y).cross_validated().held_out_places is not None
    again = assess(base_model, x, y + 0.01).cross_validated()
    assert again.held_out_places is None
    assert "inputs that were seen in training" in verdict(again)[-1].headline
