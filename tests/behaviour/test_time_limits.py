"""max_seconds, on a clock that only the tests move."""

import itertools

import numpy as np
import pytest
from samples import base

from stratagp import DeepGPRegressor, FitWarning, InputError
from stratagp.fitting import policy
from stratagp.fitting.candidates import timing
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.objectives import Batch
from stratagp.training.schedule import Schedule


def test_with_no_time_the_model_is_still_calibrated(monkeypatch):
    monkeypatch.setattr("stratagp.core.deadline.time", type("Clock", (), {"monotonic": itertools.count().__next__}))
    with pytest.warns(FitWarning, match="larger max_seconds"):
        model = DeepGPRegressor(max_seconds=1).fit(*base())
    assert (model.history_.outcome, model.n_iter_) == ("time limit", 10)
    assert isinstance(model.model_.likelihood, Calibrated)
    x, y = base(2000, seed=1)
    assert 0.85 < np.mean(np.abs(model.predict_distribution(x).cdf(y) - 0.5) < 0.45) < 0.96


def test_ample_time_changes_nothing(base_model):
    model, x = DeepGPRegressor(max_seconds=1e6).fit(*base()), base(5, seed=1)[0]
    np.testing.assert_array_equal(model.predict(x), base_model.predict(x))


def test_a_cut_schedule_still_descends_to_zero():
    rates = Schedule.starting(3000, True, True, 0.003, False).cut_to(200).rates(np.array([100, 170, 200]))
    assert rates == pytest.approx([1, 0.5, 0], abs=0.01)


def test_a_stack_gives_up_candidates_and_then_rows(monkeypatch):
    monkeypatch.setattr(timing, "_seconds_per_operation", lambda: 1e-10)
    plan, rows = policy.plan_for(DeepGPRegressor(), policy.Facts(20_000, 2, 2)), Batch.of(*base(20_000))
    choices = [timing.affordable(plan, rows, 0, seconds) for seconds in (100, 28, 18, 5)]
    assert [(len(kept.candidates), n_rows == 20_000) for kept, n_rows, _ in choices] == [
        (3, True),
        (2, True),
        (1, True),
        (1, False),
    ]


@pytest.mark.parametrize("seconds", [0, -1, "soon", np.nan])
def test_a_bad_limit_is_refused(seconds):
    with pytest.raises(InputError, match="max_seconds must be a positive number"):
        DeepGPRegressor(max_seconds=seconds).fit(*base())
