"""max_seconds, on a clock that only the tests move, and Ctrl-C."""

import signal
import threading
import time
from dataclasses import replace
from itertools import chain, count, repeat
from unittest.mock import DEFAULT, Mock

import numpy as np
import pytest
from samples import base, quick_regressor

from stratagp import DeepGPRegressor, FitWarning, InputError
from stratagp.fitting.default import fit, training
from stratagp.gp.deep.backend import Backend
from stratagp.likelihoods.shaped import ShapedErrors
from stratagp.training.schedule import Schedule


def test_with_no_time_the_model_is_still_calibrated(monkeypatch):
    monkeypatch.setattr("stratagp.core.deadline.time", type("Clock", (), {"monotonic": count().__next__}))
    with pytest.warns(FitWarning, match="larger max_seconds"):
        model = DeepGPRegressor(max_seconds=1).fit(*base())
    assert (model.history_.outcome, model.n_iter_) == ("time limit", 10)
    assert isinstance(model.model_.likelihood, ShapedErrors)
    x, y = base(2000, seed=1)
    assert 0.85 < np.mean(np.abs(model.predict_distribution(x).cdf(y) - 0.5) < 0.45) < 0.96


def test_ample_time_changes_nothing(base_model):
    model, x = DeepGPRegressor(max_seconds=1e6).fit(*base()), base(5, seed=1)[0]
    np.testing.assert_array_equal(model.predict(x), base_model.predict(x))


def test_a_cut_schedule_still_descends_to_zero():
    rates = Schedule.starting(3000, True, True, 0.003, False).cut_to(200).rates(np.array([100, 170, 200]))
    assert rates == pytest.approx([1, 0.5, 0], abs=0.01)


@pytest.mark.filterwarnings("ignore::stratagp.FitWarning")
def test_the_default_gives_up_steps_and_then_rows(monkeypatch):
    """Only training moves the clock, by a second for each round."""
    clock, after_a_round = Mock(**{"monotonic.return_value": 0}), training._after_a_round

    def lasting_a_second(*arguments):
        clock.monotonic.return_value += 1
        return replace(after_a_round(*arguments), seconds_per_step=1 / 25)

    monkeypatch.setattr("stratagp.core.deadline.time", clock)
    monkeypatch.setattr(training, "_after_a_round", lasting_a_second)
    ample, short = (quick_regressor(max_steps=150, max_seconds=seconds).fit(*base(700)) for seconds in (10, 4))
    assert [(model.history_.outcome, model.n_iter_) for model in (ample, short)] == [
        ("time limit", 125),
        ("time limit", 50),
    ]
    # So few rows need only one expert, with the pseudo-inputs of a small table.
    assert [len(model.model_.committees[0].members[0].centres) for model in (ample, short)] == [8, 1]
    assert short.n_inducing_ == 1.5 * 384
    assert short.score(*base(seed=1)) > 0.95


@pytest.mark.parametrize("moment", ["cross_fit", "calibrated"])
def test_ctrl_c_after_training_leaves_a_calibrated_model(moment, monkeypatch):
    monkeypatch.setattr(
        fit, moment, Mock(side_effect=chain([KeyboardInterrupt], repeat(DEFAULT)), wraps=getattr(fit, moment))
    )
    with pytest.raises(KeyboardInterrupt):
        (model := quick_regressor(max_steps=150)).fit(*base(400))
    assert (model.history_.outcome, model.n_iter_) == ("interrupted", 150)
    x, y = base(2000, seed=1)
    assert 0.85 < np.mean(np.abs(model.predict_distribution(x).cdf(y) - 0.5) < 0.45) < 0.96


def test_ctrl_c_stops_the_work_on_the_other_cores():
    done = []

    def small_piece(number):
        done.append(number)
        if len(done) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        Backend().map(lambda _: Backend().map(small_piece, range(1000)), range(2))
    assert len(done) < 1000


def test_rounds_of_work_reuse_their_threads_also_after_an_error():
    """New threads in every round of training would each leave scratch memory behind."""
    threads = set()
    for _ in range(5):
        threads.update(Backend().map(lambda _: threading.current_thread(), range(4)))
        with pytest.raises(ZeroDivisionError):
            Backend().map(lambda number: 1 / number, range(4))
    assert len(threads) <= 2


@pytest.mark.parametrize("seconds", [0, -1, "soon", np.nan])
def test_a_bad_limit_is_refused(seconds):
    with pytest.raises(InputError, match="max_seconds must be a positive number"):
        DeepGPRegressor(max_seconds=seconds).fit(*base())
