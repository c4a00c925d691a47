"""Values from GPflow and GPflux for fixed parameters."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from samples import KEY

from stratagp.kernels import RBF, Matern52
from stratagp.layers import FullPosterior, GPLayer, IdentityMean
from stratagp.likelihoods import Bernoulli, Gaussian, RobustMax
from stratagp.models import DeepGP, ExactGP, Predictor
from stratagp.objectives import Batch, collapsed_bound, elbo, log_marginal_likelihood, with_optimal_signal

pytestmark = pytest.mark.usefixtures("float64")
ORACLE = json.loads((Path(__file__).parents[1] / "fixtures" / "gpflow.json").read_text())
DATA = Batch.of(ORACLE["X"], ORACLE["y"])
NOISE = Gaussian(ORACLE["noise_variance"], floor=0).for_outputs(1)


def kernel(kind=RBF):
    return kind(ORACLE["lengthscales"], ORACLE["kernel_variance"])


def layer(case=None):
    posterior = FullPosterior(np.array(case["q_mean"]), np.array(case["q_sqrt"])) if case else FullPosterior.start(5, 1)
    mean = IdentityMean() if case and case.get("mean_function") == "identity" else None
    return GPLayer(kernel(), np.array(ORACLE["Z"]), posterior, mean, jitter=1e-6 / ORACLE["kernel_variance"])


def value(objective, model, data=DATA):
    return jax.jit(lambda model, data: objective(model, data, KEY).total(data))(model, data)


def assert_marginals_match(model, case):
    mean, variance = Predictor(model).marginals(np.array(ORACLE["X_test"]))
    np.testing.assert_allclose(mean[..., 0], case["mean"], rtol=1e-8)
    np.testing.assert_allclose(variance[..., 0], case["variance"], rtol=1e-8)


@pytest.mark.parametrize(("name", "kind"), [("exact_rbf", RBF), ("exact_matern52", Matern52)])
def test_exact(name, kind):
    model = ExactGP(NOISE, kernel(kind), DATA.padded(24))
    assert value(log_marginal_likelihood, model, DATA.padded(24)) == pytest.approx(ORACLE[name]["log_marginal"], 1e-9)
    assert_marginals_match(model, ORACLE[name])


def test_titsias():
    model = DeepGP(NOISE, (), layer())
    assert value(collapsed_bound, model) == pytest.approx(ORACLE["titsias_rbf"]["elbo"], 1e-9)
    assert_marginals_match(jax.jit(with_optimal_signal)(model, DATA), ORACLE["titsias_rbf"])


@pytest.mark.parametrize(
    ("name", "likelihood", "tolerance"),
    [
        ("svgp_rbf_gaussian", NOISE, 1e-9),
        ("svgp_rbf_probit", Bernoulli(), 1e-9),
        ("svgp_rbf_robustmax", RobustMax(3), 1e-3),
    ],
)
def test_svgp(name, likelihood, tolerance):
    case = ORACLE[name]
    model = DeepGP(likelihood, (), layer(case))
    assert jax.jit(DeepGP.penalty)(model) == pytest.approx(case["kl"], 1e-10)
    assert value(elbo, model, Batch.of(ORACLE["X"], case["targets"])) == pytest.approx(case["elbo"], tolerance)
    assert_marginals_match(model, case)


def test_two_layers():
    case = ORACLE["deep_rbf_gaussian"]
    model = DeepGP(NOISE, (layer(case["layers"][0]),), layer(case["layers"][1]))
    assert jax.jit(DeepGP.penalty)(model) == pytest.approx(case["kl"], 1e-10)
    bound = value(lambda *arguments: elbo(*arguments, n_draws=40_000), model)
    assert bound == pytest.approx(case["elbo"], abs=3 * np.sqrt(2) * case["elbo_standard_error"])
    predicted = Predictor(model, n_draws=8192).distribution(np.array(ORACLE["X_test"]), latent=True)
    np.testing.assert_allclose(predicted.mean, case["mean"], atol=0.007)
    np.testing.assert_allclose(predicted.std**2, case["variance"], rtol=0.01)
