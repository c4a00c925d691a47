"""The second stage of a default regression."""

import numpy as np
import pytest
from samples import perturbed, rmse

from stratagp.estimators import refinement
from stratagp.estimators.left_out import leave_one_out
from stratagp.kernels import RBF, Matern52
from stratagp.likelihoods import Gaussian
from stratagp.models import Predictor, build_deep_gp
from stratagp.objectives import Batch

X = np.random.default_rng(0).uniform(-2, 2, (1128, 2))
# Too rough for 64 inducing points, and free of noise.
Y = np.sin(X[:, 0]) + np.sin(4 * X[:, 0]) * np.sin(4 * X[:, 1])
DATA = Batch.of(X[:128], Y[:128])
START = build_deep_gp(
    DATA.x, Gaussian(0.01), hidden_widths=[2], kernel=[RBF([0.5, 5.0], 1e-4), Matern52(0.6)], n_inducing=8
)


@pytest.fixture(scope="module")
def refined():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refinement, "_MOST_INDUCING", 64)
        return refinement.refine(perturbed(START), DATA, 0, max_steps=60, dtype="float64")


def test_a_hidden_function_keeps_its_shape(refined):
    np.testing.assert_allclose(refined.model.hidden[0].kernel.lengthscale.value, [0.5, 5.0])


def test_left_out_errors_hold_when_the_inducing_points_are_too_few(refined):
    assert refined.extra_noise.item() > 0
    left_out = leave_one_out(refined.model, DATA, 0, refined.extra_noise).rmse.item()
    assert left_out == pytest.approx(rmse(Predictor(refined.model).distribution(X[128:]).mean, Y[128:]), rel=0.25)
