"""L-BFGS on the collapsed bound, against scikit-learn's exact GP."""

import numpy as np
import pytest
from convergence import converged
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from stratagp.kernels import RBF
from stratagp.likelihoods import Gaussian
from stratagp.models import Predictor, build_deep_gp
from stratagp.objectives import Batch


@pytest.mark.slow
def test_with_enough_inducing_points_it_reaches_the_exact_peak():
    generator = np.random.default_rng(0)
    x = generator.uniform(-2, 2, (80, 1))
    y = np.sin(2 * x[:, 0]) + 0.1 * generator.normal(size=80)
    exact = GaussianProcessRegressor(1.0 * kernels.RBF() + kernels.WhiteKernel(0.1)).fit(x, y)

    start = build_deep_gp(x, Gaussian(0.5), hidden_widths=[], kernel=RBF(), n_inducing=20)
    model, bounds = converged(start, Batch.of(x, y))

    assert 80 * bounds[-1] == pytest.approx(exact.log_marginal_likelihood_value_, abs=0.05)
    np.testing.assert_allclose(Predictor(model).distribution(x).mean.ravel(), exact.predict(x), atol=2e-3)
