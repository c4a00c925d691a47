"""The larger last layer of a sparse model."""

from types import SimpleNamespace

import numpy as np
import pytest
from samples import perturbed

from stratagp.fitting.candidates.sparse import refine
from stratagp.fitting.candidates.sparse.held_out import leave_one_out
from stratagp.fitting.candidates.sparse.inducing import with_best_posterior
from stratagp.fitting.procedure import Context, Progress
from stratagp.kernels import RBF, Matern52
from stratagp.likelihoods import Gaussian
from stratagp.models import Predictor, build_deep_gp
from stratagp.objectives import Batch

X = np.random.default_rng(0).uniform(-2, 2, (128, 2))
# Too rough for 64 inducing points, and free of noise.
Y = np.sin(X[:, 0]) + np.sin(4 * X[:, 0]) * np.sin(4 * X[:, 1])
DATA = Batch.of(X, Y)
START = build_deep_gp(
    DATA.x, Gaussian(0.01), hidden_widths=[2], kernel=[RBF([0.5, 5.0], 1e-4), Matern52(0.6)], n_inducing=8
)


@pytest.fixture(scope="module")
def refined():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refine, "_MOST_INDUCING", 64)
        progress = refine.Refine(60, "float64")(Progress(perturbed(START)), DATA, Context())
        candidates = Context().design_of(DATA).pseudo_inputs.draw(min(2 * len(X), refine._MOST_CANDIDATES))
        return SimpleNamespace(
            model=progress.model, extra_noise=refine.with_more_inducing(progress.model, DATA, candidates, 0)[1]
        )


def test_a_hidden_function_keeps_its_shape(refined):
    np.testing.assert_allclose(refined.model.hidden[0].kernel.lengthscale.value, [0.5, 5.0])


def test_detail_beyond_the_inducing_points_counts_as_noise(refined):
    """In q(u) and in the left-out errors alike, so those equal the errors of real refits."""
    assert refined.extra_noise.item() > refined.model.likelihood.variance.value.item()
    held_out = leave_one_out(refined.model, DATA, 0, refined.extra_noise)
    data = held_out.data._replace(known_variance=held_out.data.known_variance + refined.extra_noise)
    for row in range(3):
        refit = with_best_posterior(refined.model, data._replace(weight=1.0 * (np.arange(128) != row)))
        error = data.y[row] - Predictor(refit).distribution(data.x[[row]]).mean
        np.testing.assert_allclose(held_out.errors[row], error, atol=0.01)
