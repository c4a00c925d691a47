"""The second stage of a default regression: a larger last layer, on top of the trained hidden ones.

With a hundred inducing points, the bound prefers a function that is too smooth and calls the rest noise.
So the last kernel is fitted again with no inducing points at all, and then gets as many as it needs.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array, bucket_above, bucket_below, pad_rows
from stratagp.core.batch import Batch
from stratagp.core.parameters import find_parts, map_parts, replace, to_numpy
from stratagp.core.runtime import interruptibly, one_blas_thread
from stratagp.estimators.priors import with_lengthscale_prior
from stratagp.kernels import Kernel, Matern52
from stratagp.layers import FullPosterior, GPLayer
from stratagp.models import DeepGP, Predictor
from stratagp.models.building import cluster_centres
from stratagp.objectives import Terms, exact_last_layer_bound, with_optimal_signal
from stratagp.objectives.terms import whole_table
from stratagp.training import History, fit

# Up to here, q(u) is solved over the very draws that prediction uses.
SMALL_TABLE_ROWS = 2048
_MOST_EXACT_ROWS = 1024
_MOST_CANDIDATES = 3072
_MOST_INDUCING = 512
_JITTER = 1e-9
_gram: Any = eqx.filter_jit(lambda kernel, x: kernel.gram(x))
_optimal_signal = eqx.filter_jit(with_optimal_signal)


def _with_fixed_shape(layer: GPLayer) -> GPLayer:
    """This stage's few, large steps would wreck a hidden GP, so only its amplitude may change."""
    fixed = jax.lax.stop_gradient(layer)
    kernel: Any = layer.kernel
    return replace(fixed, kernel=replace(fixed.kernel, variance=kernel.variance))


@whole_table
def _exact_objective(model: DeepGP, batch: Batch, key: PRNGKeyArray) -> Terms:
    model = replace(model, hidden=map_parts(GPLayer, _with_fixed_shape, model.hidden))
    # The prior too must see the fixed layers, or its pull alone would move their lengthscales at Adam's full rate.
    per_row, shared = with_lengthscale_prior(exact_last_layer_bound)(model, batch, key)
    # Their KL is now a constant, which a sample of the rows should not have to pay for.
    return Terms(per_row, shared + sum(layer.penalty() for layer in find_parts(GPLayer, model.hidden)))


@eqx.filter_jit
def _inputs_and_gram(model: DeepGP, x: Array) -> tuple[Array, Array]:
    model, noise = model.prepare(), jnp.zeros((1, model.noise_width))
    # In groups, since many images at once would take much memory. Padded sizes are multiples of 64.
    groups = x.reshape(-1, 64 if model.patches_per_row > 1 else len(x), x.shape[1])
    inputs = jax.lax.map(lambda own: model.propagate(own, noise)[0], groups).reshape(len(x), -1)
    return inputs, model.signal.kernel.gram(inputs)


def last_inputs_and_gram(model: DeepGP, x: np.ndarray) -> tuple[Float[np.ndarray, "n _"], Float[np.ndarray, "n n"]]:
    """The rows as the last layer sees them on average, and its prior covariance there."""
    padded = pad_rows(x, bucket_above(len(x)))
    inputs, gram = interruptibly(lambda: to_numpy(_inputs_and_gram(model, padded)), np.float64)
    return inputs[: len(x)], gram[: len(x), : len(x)]


def gram_of(kernel: Kernel, x: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n n"]:
    padded = pad_rows(x, bucket_above(len(x)))
    return interruptibly(lambda: to_numpy(_gram(kernel, padded)), np.float64)[: len(x), : len(x)]


def greedy_pivots(gram: Float[np.ndarray, "n n"], most: int, enough: float) -> list[int]:
    """Rows of largest remaining variance, in turn, until that variance sums to `enough` (pivoted Cholesky)."""
    remaining, factor = np.diag(gram).copy(), np.zeros((most, len(gram)))
    jitter = _JITTER * remaining.max()
    pivots: list[int] = []
    for count in range(most):
        # Only a few sizes are allowed, since each is compiled anew.
        if count >= 64 and count.bit_count() == 1 and np.maximum(remaining, 0).sum() <= enough:
            break
        pivot = int(remaining.argmax())
        factor[count] = (gram[pivot] - factor[:count, pivot] @ factor[:count]) / np.sqrt(
            max(remaining[pivot], 0) + jitter
        )
        remaining -= factor[count] ** 2
        remaining[pivot] = -np.inf
        pivots.append(pivot)
    return pivots


def _with_signal(model: DeepGP, kernel: Kernel, inducing: np.ndarray) -> DeepGP:
    posterior = FullPosterior.start(len(inducing), model.signal.noise_width)
    return model.with_signal(GPLayer(kernel, inducing, posterior, jitter=_JITTER))


def with_best_posterior(model: DeepGP, data: Batch, seed: int = 0) -> DeepGP:
    """The model with the last layer's q(u) solved in closed form, in float64."""
    whole = data.padded(bucket_above(len(data.x)))
    if len(data.x) <= SMALL_TABLE_ROWS or not model.noise_width:
        noise = Predictor(model).base_samples[:, None, :]
    else:
        shape = (int(np.clip(2**14 // len(whole.x), 1, 4)), len(whole.x), model.noise_width)
        noise = np.random.default_rng(seed).normal(size=shape)
    with one_blas_thread():
        return to_numpy(interruptibly(lambda: _optimal_signal(model, whole, noise), np.float64))


def _with_detail(model: DeepGP) -> DeepGP:
    """Add a second term with short lengthscales, which starts with half of what has been called noise."""
    kernel: Any = model.signal.kernel
    width = model.signal.inducing.shape[1]
    detail = Matern52(0.4 * np.sqrt(width), 0.5 * _noise(model).mean() + 1e-8)
    detail = detail.for_width(width, ard=kernel.lengthscale.log.ndim > 0)
    return _with_signal(model, kernel + detail, model.signal.inducing[:1])


def without_detail(model: DeepGP, data: Batch, n_inducing: int, seed: int) -> DeepGP:
    """A refined model in the form of the first stage, to be trained further."""
    kernel: Any = model.signal.kernel
    inputs = last_inputs_and_gram(model, data.sample(_MOST_CANDIDATES, seed).x)[0]
    inducing = cluster_centres(inputs, n_inducing, seed)
    signal = GPLayer(kernel.left, inducing, FullPosterior.start(len(inducing), model.signal.noise_width))
    return with_best_posterior(model.with_signal(signal), data, seed)


def _noise(model: Any) -> Float[np.ndarray, " outputs"]:
    return model.likelihood.variance.value


def _unexplained(gram: Float[np.ndarray, "n n"], pivots: list[int]) -> float:
    """The mean prior variance that inducing points at the pivots leave."""
    among = gram[np.ix_(pivots, pivots)] + _JITTER * gram.max() * np.eye(len(pivots))
    return float(np.mean(np.diag(gram) - np.sum(gram[pivots] * np.linalg.solve(among, gram[pivots]), axis=0)))


class Refined(NamedTuple):
    model: DeepGP
    history: History
    extra_noise: Float[np.ndarray, " outputs"]  # that q(u) was solved for


def refine(model: DeepGP, data: Batch, seed: int, **training: Any) -> Refined:
    """Refit the last layer of a model with stationary kernels and Gaussian noise. `training` goes to `fit`."""
    candidates = data.sample(_MOST_CANDIDATES, seed)
    exact_rows = candidates.take(slice(_MOST_EXACT_ROWS))
    model, history = fit(_with_detail(model), exact_rows, _exact_objective, learning_rate=0.1, seed=seed, **training)

    inputs, gram = last_inputs_and_gram(model, candidates.x)
    most = min(_MOST_INDUCING, bucket_below(len(np.unique(candidates.x, axis=0))))
    # The bound loses half a nat for each noise variance that the inducing points leave unexplained.
    enough = _noise(model).min() * len(inputs) / data.weight.sum()
    pivots = greedy_pivots(gram, most, enough)
    # Detail that the inducing points cannot hold acts as noise. If it is the larger part, q(u) would chase it.
    extra = np.maximum(_unexplained(gram, pivots) - _noise(model), 0)
    noisier = data._replace(known_variance=data.known_variance + extra) if extra.any() else data
    model = with_best_posterior(_with_signal(model, model.signal.kernel, inputs[pivots]), noisier, seed)
    return Refined(model, history, extra)
