"""The exact engine, against scikit-learn, the JAX models, finite differences and real refits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import rmse
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peers

from stratagp import kernels
from stratagp.gp import Hyperparameters, Posterior, Sites
from stratagp.gp.evidence import KernelPrior
from stratagp.gp.hidden import Basis
from stratagp.gp.kernel import INFINITELY_SMOOTH
from stratagp.gp.projection import Projection
from stratagp.gp.rules import Limits, propagate
from stratagp.gp.warps import InputWarp, SoftScores
from stratagp.models.collapsed import Modes

GENERATOR = np.random.default_rng(0)
X, NEW = GENERATOR.uniform(-2, 2, (600, 2)), GENERATOR.uniform(-2, 2, (50, 2))
Y = np.c_[np.sin(2 * X[:, 0]) + X[:, 1], X[:, 0] * X[:, 1]] + 0.1 * GENERATOR.normal(size=(600, 2))
WEIGHT = GENERATOR.uniform(0.5, 2, 600)
VIEW, PLAIN = SoftScores(), InputWarp.identity(2)
SITES = Sites.of(Y, WEIGHT)
JAX_KERNELS = {0.5: kernels.Matern12, 1.5: kernels.Matern32, 2.5: kernels.Matern52, INFINITELY_SMOOTH: kernels.RBF}


def hyperparameters(smoothness, noise=1e-3):
    return Hyperparameters(smoothness, np.array([1.2, 0.5]), 0.8, np.array([0.3, 0.3]), noise)


@pytest.mark.parametrize("smoothness", JAX_KERNELS)
def test_a_posterior_is_scikit_learns_exact_gp(smoothness):
    kernel = hyperparameters(smoothness, noise := 1e-3)
    matern = peers.Matern(1 / kernel.inverse_lengthscales, nu=np.inf if smoothness > 3 else smoothness)
    covariance = 0.8 * matern + 0.3 * peers.DotProduct(0) + 1

    def peer(first):
        return GaussianProcessRegressor(covariance, alpha=noise / WEIGHT[first:], optimizer=None).fit(
            X[first:], Y[first:]
        )

    posterior = Posterior(PLAIN, kernel, X, SITES).prepare()
    mean, among = peer(0).predict(NEW, return_cov=True)
    np.testing.assert_allclose(posterior.mean(NEW), mean, atol=1e-5)
    np.testing.assert_allclose(posterior.marginals(NEW)[0], mean, atol=1e-5)
    np.testing.assert_allclose(posterior.marginals(NEW)[1], among[..., 0].diagonal(), atol=1e-7)
    np.testing.assert_allclose(posterior.covariance(NEW, NEW), among[..., 0], atol=1e-7)
    assert posterior.solution.log_evidence == pytest.approx(peer(0).log_marginal_likelihood_value_, rel=1e-5)
    mean, std = peer(1).predict(X[:1], return_std=True)
    np.testing.assert_allclose(
        np.array(posterior.leave_one_out())[:, :1], [mean, std**2 + noise / WEIGHT[0]], atol=1e-5
    )


def test_function_draws_have_the_posteriors_covariance():
    posterior = Posterior(PLAIN, hyperparameters(2.5, 0.05), X[:20], SITES.take(slice(20)))
    drawn, among = posterior.deviations(4000, np.random.default_rng(0))(NEW[:6]), posterior.covariance(NEW[:6], NEW[:6])
    np.testing.assert_allclose(np.cov(drawn[..., 0].T), among, atol=0.12 * among.max())
    assert abs(np.corrcoef(drawn[:, 0].T)[0, 1]) < 0.05


@pytest.mark.parametrize("smoothness", JAX_KERNELS)
def test_the_evidence_and_its_gradient_are_those_of_jax(smoothness, float64):
    """The reference is written from docs/mathematics.md, with the public kernels."""
    x, groups, generator = np.c_[X[:40], Y[:40, 0]], np.arange(40) // 4, np.random.default_rng(1)
    features, layout = VIEW(x), VIEW.layout(3, [range(1, 3)])
    prior = KernelPrior(smoothness, layout, 0.7, 0.2, least_noise=1e-3, has_groups=True)
    start, known = 0.3 * generator.normal(size=len(prior.stds)), generator.uniform(0, 0.1, 40)

    def reference(logs):
        shared, columns, own, linear_columns = jnp.split(logs, np.cumsum(prior.sizes[:-1]))
        scales = jnp.exp(shared[0] + columns[layout.stationary] + own) / np.sqrt(8 if smoothness == 0.5 else 2)
        linear = features.linear * jnp.exp(shared[3] / 2 + linear_columns[layout.linear]) * np.sqrt(0.1 / 2)
        covariance = jnp.exp(shared[1]) * JAX_KERNELS[smoothness]().gram(features.stationary * scales)
        covariance += linear @ linear.T + 1 + 0.1 * jnp.exp(shared[4]) * (groups[:, None] == groups)
        noise = (0.1 * jnp.exp(shared[2]) + 1e-3) / WEIGHT[:40] + known
        density = jax.scipy.stats.multivariate_normal.logpdf
        return sum(density(Y[:40, k], np.zeros(40), covariance + jnp.diag(noise)) for k in range(2))

    kernel = prior.hyperparameters(start)
    found = prior.evidence(kernel, kernel.scaled(features), Sites(Y[:40], WEIGHT[:40], known, groups))
    expected, slopes = jax.jit(jax.value_and_grad(reference))(start)
    assert found.value == pytest.approx(float(expected), rel=1e-6)
    np.testing.assert_allclose(found.gradient, slopes, rtol=1e-4, atol=1e-4)


def test_a_stored_hidden_layer_gives_the_units_that_were_trained():
    basis = Basis.of(VIEW(X), VIEW(X[:30]).stationary)
    weights = GENERATOR.normal(size=(32, 3))
    np.testing.assert_allclose(basis.layer(VIEW, weights)(NEW).stationary[:, 2:], basis(VIEW(NEW)) @ weights, atol=1e-9)


def test_expectation_propagation_agrees_with_rejection_sampling():
    y, sides = np.array([0.2, -0.3, -0.3, 0.4, 0.9]), np.array([0, -1, -1, 0, 1.0])
    like = Posterior(PLAIN, kernel := hyperparameters(2.5, 0.2), X[:5], Sites.of(y))
    covariance, hidden, seen = kernel.covariance(*2 * [like.scaled(X[:5])]) + 0.2 * np.eye(5), sides != 0, sides == 0
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, hidden)]).T
    given_seen = covariance[np.ix_(hidden, hidden)] - gain @ covariance[np.ix_(seen, hidden)]
    draws = np.random.default_rng(0).multivariate_normal(gain @ y[seen], given_seen, 1_000_000)
    draws = draws[np.all(sides[hidden] * (draws - y[hidden]) > 0, axis=1)]
    moments = propagate(like, Limits(y, sides), depth=0.1, n_sweeps=8)[1].moments()
    np.testing.assert_allclose(np.array(moments)[:, hidden], [draws.mean(0), draws.var(0)], atol=0.015)


@given(st.integers(0, 1000), st.integers(1, 6), st.sampled_from([1, 2, 7, 32]))
def test_strata_keep_a_mixtures_two_moments(seed, n_modes, count):
    generator = np.random.default_rng(seed)
    shares = generator.dirichlet(np.ones(n_modes), (3, 2)).transpose(2, 0, 1)
    modes = Modes(shares, generator.normal(size=shares.shape), generator.random(shares.shape))
    means, variances = modes.as_draws(count)
    np.testing.assert_allclose([means.mean(0), variances.mean(0) + means.var(0)], modes.mean_and_variance(), atol=1e-12)


def test_a_projection_onto_its_own_rows_is_the_exact_gp():
    kernel, x, sites = hyperparameters(2.5, 0.05), X[:60], Sites.of(Y[:60, 0], WEIGHT[:60])
    projection, exact = Projection.onto(VIEW, kernel, x), Posterior(VIEW, kernel, x, sites)
    weights, left_out = projection.regression(*projection.features(x), sites)
    np.testing.assert_allclose(left_out, exact.leave_one_out(), atol=2e-4)
    np.testing.assert_allclose(projection.features(NEW)[0] @ weights, exact.mean(NEW), atol=2e-4)


def test_a_projection_onto_few_points_nearly_agrees_with_the_exact_gp_with_groups():
    kernel, groups = Hyperparameters(2.5, np.array([1.2, 0.5]), 0.8, np.full(2, 0.3), 0.02, 0.25), np.arange(600) // 10
    sites = Sites.of(Y[:, 0] + 0.5 * np.random.default_rng(1).normal(size=60)[groups], WEIGHT, groups)
    projection, exact = Projection.onto(VIEW, kernel, X[:100]), Posterior(VIEW, kernel, X, sites).leave_one_out()
    left_out = projection.regression(*projection.features(X), sites)[1]
    assert rmse(left_out.mean, exact.mean) < 0.15 < rmse(Y[:, 0], exact.mean) / 2
