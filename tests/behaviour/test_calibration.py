"""The last stage of a default regression."""

import jax
import numpy as np
from samples import KEY

from stratagp.core.parameters import Positive, replace, to_numpy
from stratagp.fitting.leave_one_out import LeaveOneOut
from stratagp.fitting.plan import Context, Progress
from stratagp.fitting.stages.calibrate import calibrate
from stratagp.likelihoods import Gaussian
from stratagp.likelihoods.calibrated import Spread
from stratagp.models import build_deep_gp
from stratagp.objectives import Batch


def test_the_slope_is_the_derivative_of_the_expected_log_density(float64):
    generator = np.random.default_rng(0)
    mean, variance = generator.normal(size=(20, 2)), generator.uniform(0.01, 0.3, (20, 2))
    batch = Batch.of(np.zeros((20, 1)), 2 * generator.normal(size=(20, 2)))
    batch = batch._replace(weight=generator.uniform(0, 2, 20), observed=generator.random((20, 2)) < 0.8)
    spread = to_numpy(replace(Spread(), factor=Positive([0.5, 2.0]), extra_df=Positive([1.0, 30.0])))

    def total(mean):
        return (batch.weight[:, None] * batch.observed * spread.expected_log_prob(mean, variance, batch, KEY)).sum()

    slope = spread.slope(mean[..., None], variance[..., None], batch)
    np.testing.assert_allclose(slope, jax.jit(jax.grad(total))(mean), rtol=0.01, atol=0.003)


def test_an_error_does_not_vouch_for_its_own_interval(monkeypatch):
    """A noise GP that follows a few errors covers them more easily than new ones, so intervals must be wider."""
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (128, 2))
    data = Batch.of(x, generator.normal(size=128) * np.exp(np.sin(2 * x[:, 0]) + np.sin(2 * x[:, 1])))
    held_out = LeaveOneOut(data, data.x, np.zeros((128, 1, 1)), np.zeros((128, 1, 1)), np.arange(128))
    model = build_deep_gp(data.x, Gaussian(1.0), hidden_widths=[], n_inducing=8)

    def calibrated_factor():
        return calibrate(Progress(model).judged_by(held_out), data, Context()).model.likelihood.spread.factor.value

    factor = calibrated_factor()
    monkeypatch.setattr(Spread, "slope", lambda self, mean, *_: 0 * mean[..., 0])
    assert factor > 1.05 * calibrated_factor()
