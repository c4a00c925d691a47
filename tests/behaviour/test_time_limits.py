"""max_seconds, on a clock that only the tests move."""

import itertools

import numpy as np
import pytest
from samples import base

from stratagp import DeepGPRegressor, FitWarning, InputError
from stratagp.fitting.members import timing
from stratagp.likelihoods.calibrated import Calibrated
from stratagp.models.views import View
from stratagp.training.schedule import Schedule


def test_with_no_time_the_model_is_still_calibrated(monkeypatch):
    monkeypatch.setattr("stratagp.core.deadline.time", type("Clock", (), {"monotonic": itertools.count().__next__}))
    with pytest.warns(FitWarning, match="larger max_seconds"):
        model = DeepGPRegressor(max_seconds=1).fit(*base())
    assert (model.history_.outcome, model.n_iter_) == ("time limit", 80)
    assert isinstance(model.model_.likelihood, Calibrated)
    x, y = base(2000, seed=1)
    assert 0.85 < np.mean(np.abs(model.predict_distribution(x).cdf(y) - 0.5) < 0.45) < 0.96


def test_ample_time_changes_nothing(base_model):
    model, x = DeepGPRegressor(max_steps=600, max_seconds=1e6).fit(*base()), base(5, seed=1)[0]
    np.testing.assert_array_equal(model.predict(x), base_model.predict(x))


def test_a_cut_schedule_still_descends_to_zero():
    rates = Schedule.starting(3000, True, True, 0.003, False).cut_to(200).rates(np.array([100, 170, 200]))
    assert rates == pytest.approx([1, 0.5, 0], abs=0.01)


def test_a_pool_gives_up_views_and_then_rows(monkeypatch):
    monkeypatch.setattr(timing, "_seconds_per_operation", lambda: 1e-10)
    x = base(20_000)[0]
    views = [View.of(kind, x) for kind in ("smooth", "rough")]
    choices = [timing.affordable(views, x, 0, seconds) for seconds in (100, 40, 20, 1)]
    assert [(len(kept), np.sign(n_rows - 20_000)) for kept, n_rows in choices] == [(2, 0), (1, 0), (1, -1), (0, -1)]


@pytest.mark.parametrize("seconds", [0, -1, "soon", np.nan])
def test_a_bad_limit_is_refused(seconds):
    with pytest.raises(InputError, match="max_seconds must be a positive number"):
        DeepGPRegressor(max_seconds=seconds).fit(*base())
