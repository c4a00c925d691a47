"""The streaming bound, against a batch fit and against its published form."""

import equinox as eqx
import jax
import numpy as np
import optax
from samples import base, perturbed

from stratagp.core.parameters import to_numpy
from stratagp.kernels import RBF
from stratagp.layers import FullPosterior, GPLayer
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP
from stratagp.objectives import Batch, ContinuedGP, elbo, streaming_bound, summarise, with_optimal_signal
from stratagp.training import fit

X, Y = base(120)
Z = X[:8]
optimal = eqx.filter_jit(with_optimal_signal)


def svgp(inducing=Z, lengthscale=1.0):
    layer = GPLayer(RBF(lengthscale), inducing, FullPosterior.start(len(inducing), 1), jitter=1e-12)
    return DeepGP(Gaussian(0.1).for_outputs(1), (), layer)


def test_streaming_in_chunks_equals_the_batch_fit(float64):
    first, *later = (Batch.of(X[rows], Y[rows]) for rows in np.split(np.argsort(X[:, 0]), 4))
    # Only q(u) moves, by natural-gradient steps that land on the bound's maximum.
    settings = {"optimizer": optax.set_to_zero(), "natural_step": 1.0, "max_steps": 2, "anneal": False}
    model, seen = to_numpy(optimal(svgp(), first)), first
    for chunk in later:
        start = ContinuedGP.of(svgp(), summarise(model, seen, Z))
        model, seen = fit(start, chunk, streaming_bound, dtype="float64", **settings)[0], chunk
    batch = optimal(svgp(), Batch.of(X, Y)).signal.posterior
    for streamed in (model.signal.posterior, optimal(start, seen).signal.posterior):
        np.testing.assert_allclose(streamed.mean, batch.mean, atol=1e-7)
        np.testing.assert_allclose(streamed.factor @ streamed.factor.mT, batch.factor @ batch.factor.mT, atol=1e-8)


def over_z(model):
    """The mean and covariance of f(Z) under q, and its prior covariance."""
    layer, scale = model.signal, model.signal.kernel.lengthscale.value

    def kernel(a, b):
        return np.exp(-0.5 * np.sum((a[:, None] - b) ** 2, axis=2) / scale**2)

    features = np.linalg.solve(np.linalg.cholesky(kernel(layer.inducing, layer.inducing)), kernel(layer.inducing, Z))
    spread = np.tril(layer.posterior.factor[0]).T @ features
    return (
        features.T @ layer.posterior.mean[:, 0],
        kernel(Z, Z) - features.T @ features + spread.T @ spread,
        kernel(Z, Z),
    )


def kl(mean, covariance, other_mean, other):
    misfit = np.trace(np.linalg.solve(other, covariance + np.outer(mean - other_mean, mean - other_mean)))
    return 0.5 * (misfit - len(mean) + np.linalg.slogdet(other)[1] - np.linalg.slogdet(covariance)[1])


def test_the_bound_is_buis_when_the_kernel_and_inducing_points_change(float64):
    rows, key = Batch.of(X[:30], Y[:30]), jax.random.key(0)
    old = to_numpy(optimal(svgp(), rows))
    summary, (old_mean, old_covariance, old_prior) = summarise(old, rows, Z), over_z(old)
    extra = eqx.filter_jit(lambda model: streaming_bound(model, rows, key).shared - elbo(model, rows, key).shared)
    constants = []
    for start, lengthscale in ((20, 0.7), (40, 1.2), (60, 1.0)):
        new = perturbed(svgp(X[start : start + 11], lengthscale))
        mean, covariance, _ = over_z(new)
        published = kl(mean, covariance, 0, old_prior) - kl(mean, covariance, old_mean, old_covariance)
        constants.append(extra(ContinuedGP.of(new, summary)) - published)
    np.testing.assert_allclose(constants, constants[0], atol=1e-5)
