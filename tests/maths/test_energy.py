"""Approximate EP: its moments against Monte Carlo, and its energy against the ELBO and the published formula."""

import jax
import numpy as np
import pytest
from samples import KEY, base, blobs, perturbed, rmse
from scipy import stats

from stratagp import DeepGPClassifier, DeepGPRegressor, InputError, load
from stratagp.kernels import RBF, White
from stratagp.likelihoods import Bernoulli, Gaussian, RobustMax
from stratagp.models import MomentMatchedGP, build_deep_gp
from stratagp.models.moments import output_moments
from stratagp.objectives import Batch, elbo, ep_energy

X, Y = base(40)
QUICK = {"inference": "aep", "n_inducing": 16, "max_steps": 300, "learning_rate": 0.05, "early_stopping": False}


@pytest.mark.parametrize("widths", [[], [2], [1], [3]], ids=["no mean", "identity", "narrowing", "widening"])
def test_moments_agree_with_monte_carlo(float64, widths):
    kernel = RBF([0.8, 1.3], 1.5) + White(0.1)
    model = build_deep_gp(X, Gaussian(), hidden_widths=widths, kernel=[kernel, RBF()][: len(widths) + 1], n_inducing=8)
    layer = perturbed(model, 0.5).gp_layers[0]
    mean, variance = np.array([[0.3, -1.0], [1.5, 0.2]]), np.array([[0.5, 0.2], [0.05, 1.0]])
    noise = stats.norm.ppf(stats.qmc.Sobol(2, rng=0).random_base2(16))[:, None]
    means, variances = jax.jit(jax.vmap(layer.marginals))(mean + np.sqrt(variance) * noise)
    matched = jax.jit(output_moments)(layer, mean, variance)
    np.testing.assert_allclose(matched[0], means.mean(axis=0), atol=2e-4)
    np.testing.assert_allclose(matched[1], variances.mean(axis=0) + means.var(axis=0), rtol=1e-3)


@pytest.mark.parametrize(
    ("likelihood", "y"), [(Gaussian(), Y), (Bernoulli(), Y > 0), (RobustMax(3), np.digitize(Y, [-0.5, 0.5]))]
)
def test_the_energy_tends_to_the_elbo(float64, likelihood, y):
    model, batch = perturbed(build_deep_gp(X, likelihood, n_inducing=8)), Batch.of(X, y)
    energy = jax.jit(lambda model: [ep_energy(model, batch, KEY, 40, a).total(batch) for a in (1, 1e-6)])
    whole, tiny = energy(MomentMatchedGP.of(model))
    bound = jax.jit(lambda model: elbo(model, batch, KEY).total(batch))(model)
    assert float(tiny) == pytest.approx(float(bound), rel=1e-4)
    assert whole > bound + 1


def test_the_energy_equals_the_published_formula(float64):
    model, batch, n_rows = perturbed(build_deep_gp(X, Gaussian(0.3), n_inducing=8)), Batch.of(X, Y), 40
    layer = model.signal
    lower = np.linalg.inv(layer.whitener())
    prior, root = lower @ lower.T, lower @ np.tril(layer.posterior.factor[0])
    mean, covariance = lower @ layer.posterior.mean[:, 0], root @ root.T
    kept = 1 - 1 / n_rows
    cavity = np.linalg.inv(np.linalg.inv(prior) + kept * (np.linalg.inv(covariance) - np.linalg.inv(prior)))
    cavity_mean = kept * cavity @ np.linalg.solve(covariance, mean)

    def phi(m, v):
        return 0.5 * np.linalg.slogdet(v)[1] + 0.5 * m @ np.linalg.solve(v, m)

    weights = np.linalg.solve(prior, layer.kernel(layer.inducing, X)).T
    variance = 1 + np.sum(weights @ (cavity - prior) * weights, axis=1) + 0.3
    expected = (1 - n_rows) * phi(mean, covariance) + n_rows * phi(cavity_mean, cavity) - phi(0 * mean, prior)
    expected += stats.norm.logpdf(Y, weights @ cavity_mean, np.sqrt(variance)).sum()
    energy = jax.jit(lambda model: ep_energy(model, batch, KEY, n_rows).total(batch))(MomentMatchedGP.of(model))
    assert float(energy) == pytest.approx(expected, rel=1e-7)


def test_the_regressor_learns_and_is_saved(tmp_path):
    model, (new, new_y) = DeepGPRegressor(**QUICK).fit(*base()), base(seed=1)
    assert rmse(model.predict(new), new_y) < 0.15
    model.save(tmp_path / "model.gp")
    np.testing.assert_array_equal(load(tmp_path / "model.gp").predict(new), model.predict(new))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_learns(n_classes):
    (x, y), (new, new_y) = blobs(), blobs(seed=1)
    assert DeepGPClassifier(**QUICK).fit(x, y % n_classes).score(new, new_y % n_classes) > 0.97


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": "matern52"}, "no moments for the Matern52 kernel"),
        ({"likelihood": "student_t"}, "no moments for the StudentT likelihood"),
        ({"covariance": "shared"}, 'covariance="full"'),
        ({"latent_dim": 1}, "no latent variables"),
        ({"dtype": "float32"}, "rounding"),
    ],
)
def test_what_has_no_moments_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        DeepGPRegressor(**QUICK | arguments).fit(X, Y)
