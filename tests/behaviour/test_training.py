"""The loop: batches, devices, stopping, recovery and Ctrl-C."""

import _thread
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from samples import KEY, base, perturbed, sparse_regressor

from stratagp import DeepGPRegressor, FitWarning, InputError, SparseGPRegressor, TrainingError
from stratagp.likelihoods import Gaussian
from stratagp.models import Predictor, build_deep_gp
from stratagp.objectives import Batch, Terms, collapsed_bound, elbo
from stratagp.training import Interrupted, fit
from stratagp.training.batches import Batches
from stratagp.training.blocks import Blocks
from stratagp.training.runner import Runner

DATA = Batch.of(*base(101))
SVGP = build_deep_gp(DATA.x, Gaussian(), n_inducing=8)


@pytest.mark.usefixtures("float64")
def test_the_weighted_batches_of_an_epoch_make_up_the_table():
    model, batches = perturbed(SVGP), Batches(Blocks.of(DATA), 100, seed=0)
    total = jax.jit(lambda batch: elbo(model, batch, KEY).total(batch))
    epoch = batches.for_steps(0, batches.per_turn, np.float64)
    parts = [Batch(*(field[step, 0, 0] for field in epoch)) for step in range(batches.per_turn)]
    assert np.mean([total(part) for part in parts]) == pytest.approx(float(total(DATA)), 1e-12)
    padding = parts[0].weight == 0
    assert padding.any()
    assert total(parts[0]._replace(y=parts[0].y + 99 * padding[:, None])) == total(parts[0])


@pytest.mark.usefixtures("float64")
def test_tiles_on_two_devices_give_the_plain_gradient():
    data, model = Batch.of(*base(4500)), perturbed(SVGP)
    assert Batches(Blocks.of(data), None, 0).layout[:2] == (2, 3)
    stepped, history = fit(model, data, elbo, optax.sgd(1e-3), max_steps=1, anneal=False, dtype="float64")
    value, gradient = jax.jit(jax.value_and_grad(lambda model: elbo(model, data, KEY).total(data) / 4500))(model)
    assert history.objective == [pytest.approx(float(value), 1e-10)]
    for old, new, slope in zip(*map(jax.tree.leaves, (model, stepped, gradient)), strict=True):
        np.testing.assert_allclose((new - old) / 1e-3, slope, atol=1e-8)


def test_training_stops_by_itself_and_says_when_it_did_not(capsys):
    _, history = fit(SVGP, DATA, learning_rate=0.05, max_steps=20_000, label="Fitting")
    assert history.converged
    assert 100 < len(history.objective) < 5000
    assert "s left" in capsys.readouterr().err
    with pytest.warns(FitWarning, match="did not converge in 80 steps"):
        assert not sparse_regressor(max_steps=80, learning_rate=0.01, early_stopping=None).fit(*base()).converged_


def fails_in_float32(model, batch, key):
    per_row, shared = elbo(model, batch, key)
    return Terms(per_row, shared + (jnp.nan if batch.x.dtype == np.float32 else 0))


def fails_once_the_noise_grows(model, batch, key):
    per_row, shared = elbo(model, batch, key)
    return Terms(per_row, shared + jnp.where(model.likelihood.variance.value[0] > 0.0501, jnp.nan, 0))


def test_a_step_that_is_not_finite_leads_to_more_jitter_and_then_float64():
    _, history = fit(SVGP, DATA, fails_in_float32, max_steps=40)
    assert ["more jitter" in history.events[0], "float64" in history.events[1], history.dtype] == [
        True,
        True,
        "float64",
    ]
    assert len(history.objective) == 40
    assert np.isfinite(history.objective).all()


def test_training_that_cannot_recover_fails_with_the_last_good_model():
    with pytest.raises(TrainingError, match="smaller learning_rate") as caught:
        fit(SVGP, DATA, fails_once_the_noise_grows, learning_rate=0.5, dtype="float32")
    assert caught.value.last_good.likelihood.variance.value[0] <= 0.0501


def test_nearly_noise_free_data_switches_to_float64():
    model, history = fit(SVGP, Batch.of(DATA.x, DATA.x[:, 0]), learning_rate=0.1, natural_step=0.5, max_steps=1000)
    assert history.dtype == "float64"
    assert model.likelihood.variance.value < 1e-3


def test_ctrl_c_keeps_the_last_good_model(monkeypatch):
    run = Runner.run

    def interrupt_at_step_100(self, state, first, *arguments):
        if first == 100:
            threading.Thread(target=_thread.interrupt_main).start()
        return run(self, state, first, *arguments)

    monkeypatch.setattr(Runner, "run", interrupt_at_step_100)
    model, (x, y) = sparse_regressor(max_steps=100_000), base()
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(x, y)
    assert isinstance(caught.value, Interrupted)
    assert model.history_.outcome == "interrupted"
    assert 60 <= model.n_iter_ <= 140
    assert model.score(x, y) > 0.9


@pytest.mark.parametrize("size", [-0.1, 1.5, np.nan])
def test_a_natural_step_must_lie_between_0_and_1(size):
    with pytest.raises(InputError, match="natural_step must lie between 0 and 1"):
        fit(SVGP, DATA, natural_step=size)


def test_a_collapsed_bound_refuses_minibatches():
    with pytest.raises(InputError, match="every row"):
        fit(SVGP, DATA, collapsed_bound, batch_size=50)


@pytest.mark.parametrize("max_steps", range(60, 200, 20))
def test_no_run_ends_in_float32_while_it_is_nearly_noise_free(max_steps):
    data = Batch.of(DATA.x, DATA.x[:, 0])
    model, history = fit(SVGP, data, learning_rate=0.1, natural_step=0.5, max_steps=max_steps)
    assert history.dtype == "float64" or model.likelihood.variance.value >= 1e-3 * model.signal.kernel.variance.value


@pytest.mark.slow
def test_eight_layers_do_not_collapse_to_a_constant():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(4000, 8))
    y = np.sin(x @ generator.normal(size=8) / 2) + 0.7 * generator.normal(size=4000)
    start = build_deep_gp(x, Gaussian(), hidden_widths=[8] * 7, n_inducing=32, covariance="shared")
    settings = {"learning_rate": 0.03, "natural_step": 0.1, "batch_size": 256, "early_stopping": False}
    model, _ = fit(start, Batch.of(x, y / y.std()), max_steps=1000, **settings)
    assert np.std(Predictor(model).distribution(x).mean - y / y.std()) < 0.85


def test_approximate_ep_does_not_spike_on_ratings():
    ratings = np.round(base(300, noise=0.5)[1])
    model = sparse_regressor(inference="aep").fit(base()[0], ratings)
    assert model.predict(base()[0], return_std=True)[1].min() > 12**-0.5
    assert model.model_.likelihood.floor.value * ratings.var() == pytest.approx(1 / 12)


@pytest.mark.parametrize("kind", [DeepGPRegressor, SparseGPRegressor])
def test_too_many_inducing_points_are_refused_before_any_work(kind):
    with pytest.raises(InputError, match=r"1,000,000 inducing points needs about .* GiB.*--inducing"):
        kind(n_inducing=1_000_000).fit(*base(30_000))
