"""Stacking the layers of a deep GP, so that nobody sets a shape by hand."""

import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from stratagp.core.arrays import bucket_below
from stratagp.core.errors import InputError
from stratagp.kernels import RBF, Kernel, Matern52
from stratagp.layers import FullPosterior, GPLayer, Heads, LatentLayer, Layer, SharedPosterior, WarpLayer
from stratagp.layers.means import published_mean
from stratagp.likelihoods import Likelihood
from stratagp.models.deep import DeepGP

Rows = Float[np.ndarray, "rows width"]
POSTERIORS: dict[str, type[FullPosterior | SharedPosterior]] = {
    "full": FullPosterior,
    "shared": SharedPosterior,
}
_MOST_SAMPLED_ROWS = 10_000


def cluster_centres(x: Rows, count: int, seed: int) -> Float[np.ndarray, "m width"]:
    """k-means centres. There are fewer than `count` if x has fewer distinct rows."""
    # Rounding keeps a change of units, which moves the last digits, from breaking ties differently.
    x = x.round(6)
    distinct = len(np.unique(x, axis=0))
    count = count if count <= distinct else bucket_below(distinct)
    # With more threads, the order of k-means's sums varies from run to run.
    with (
        threadpool_limits(1, "openmp"),
        warnings.catch_warnings(category=ConvergenceWarning, action="ignore"),
    ):
        return KMeans(count, n_init=1, max_iter=20, random_state=seed).fit(x).cluster_centers_


def noise_gp(x: Rows, n_outputs: int, seed: int, n_inducing: int = 32) -> GPLayer:
    """A small, smooth GP for the logarithm of the noise."""
    inducing = cluster_centres(x, n_inducing, seed)
    kernel = Matern52(lengthscale=np.sqrt(x.shape[1]), variance=0.3).for_width(x.shape[1])
    return GPLayer(kernel, inducing, SharedPosterior.start(len(inducing), n_outputs, scale=0.5))


def build_deep_gp(
    x: Rows,
    likelihood: Likelihood,
    *,
    n_outputs: int = 1,
    hidden_widths: Sequence[int] = (),
    kernel: Kernel | Sequence[Kernel] | None = None,
    ard: bool = True,
    n_inducing: int = 100,
    covariance: str = "full",
    last_covariance: str | None = None,
    latent_dim: int = 0,
    warp: bool = False,
    seed: int = 0,
) -> DeepGP:
    """An untrained deep GP for the standardised inputs `x`, started as Salimbeni and Deisenroth (2017) do.

    `kernel` is one kernel for all GP layers, or one for each. `last_covariance` gives the last layer
    another family than the hidden ones.
    """
    depth = len(hidden_widths) + 1
    kernels = [kernel or RBF()] * depth if kernel is None or isinstance(kernel, Kernel) else list(kernel)
    if len(kernels) != depth:
        raise InputError(f"There are {len(kernels)} kernels for {depth} layers. Give one, or one for each layer.")
    if not {covariance, last_covariance or covariance} <= set(POSTERIORS):
        raise InputError('A covariance family must be "full" or "shared".')
    generator = np.random.default_rng(seed)
    if len(x) > _MOST_SAMPLED_ROWS:
        x = x[generator.choice(len(x), _MOST_SAMPLED_ROWS, replace=False)]

    hidden: list[Layer] = [WarpLayer(x)] if warp else []
    if latent_dim:
        hidden.append(LatentLayer(x.shape[1], n_outputs, latent_dim, seed))
        x = np.hstack([x, generator.normal(size=(len(x), latent_dim))])
    inducing = cluster_centres(x, n_inducing, seed)

    for width, own_kernel in zip(hidden_widths, kernels, strict=False):
        mean = published_mean(x, width)
        posterior = POSTERIORS[covariance].start(len(inducing), width, scale=1e-5)
        hidden.append(GPLayer(own_kernel.for_width(x.shape[1], ard), inducing, posterior, mean))
        x, inducing = mean(x), mean(inducing)

    likelihood, width = likelihood.for_outputs(n_outputs), likelihood.n_functions(n_outputs)
    # At width 1 the families coincide, and the full one can take natural gradients.
    family = FullPosterior if width == 1 else POSTERIORS[last_covariance or covariance]
    last = GPLayer(kernels[-1].for_width(x.shape[1], ard), inducing, family.start(len(inducing), width))
    if likelihood.has_noise_gp:
        return DeepGP(likelihood, tuple(hidden), Heads((last, noise_gp(inducing, n_outputs, seed))))
    return DeepGP(likelihood, tuple(hidden), last)
