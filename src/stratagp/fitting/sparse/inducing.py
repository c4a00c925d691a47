"""Choosing inducing points, and solving for their q(u), in float64 outside training."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array, bucket_above, pad_rows
from stratagp.core.batch import Batch
from stratagp.core.compilation import one_off
from stratagp.core.namespace import mapped
from stratagp.core.parameters import to_numpy
from stratagp.core.runtime import interruptibly, one_blas_thread
from stratagp.fitting.policy import SMALL_TABLE_ROWS
from stratagp.kernels import Kernel
from stratagp.models import DeepGP, Predictor
from stratagp.objectives import with_optimal_signal

JITTER = 1e-9

_gram = one_off(lambda kernel, x: kernel.gram(x))
_optimal_signal = one_off(with_optimal_signal)


@one_off
def _inputs_and_gram(model: DeepGP, x: Array) -> tuple[Array, Array]:
    """Pass x through the hidden layers' means, and return the last layer's inputs and its Gram matrix there."""
    model, means = model.prepare(), np.zeros((1, model.noise_width))
    # Images go in groups of 64, to bound the memory. The padded number of rows is a multiple of 64.
    groups = x.reshape(-1, 64 if model.patches_per_row > 1 else len(x), x.shape[1])
    inputs = mapped(lambda group: model.propagate(group, means)[0], groups).reshape(len(x), -1)
    if model.patches_per_row > 1:
        return inputs, model.signal.kernel.gram(inputs)
    # Compute the matrix in strips, since each intermediate array would otherwise be as large as the result.
    kernel = model.signal.kernel
    gram = mapped(lambda strip: kernel(strip, inputs), inputs.reshape(-1, 64, inputs.shape[1])).reshape(len(x), -1)
    return inputs, jnp.fill_diagonal(gram, kernel.diagonal(inputs), inplace=False)


def last_inputs_and_gram(model: DeepGP, x: np.ndarray) -> tuple[Float[np.ndarray, "n _"], Float[np.ndarray, "n n"]]:
    """Return the last layer's inputs when each hidden layer passes on its mean, and its prior covariance there."""
    padded = pad_rows(x, bucket_above(len(x)))
    inputs, gram = interruptibly(lambda: to_numpy(_inputs_and_gram(model, padded)), np.float64)
    return inputs[: len(x)], gram[: len(x), : len(x)]


def gram_of(kernel: Kernel, x: Float[np.ndarray, "n width"]) -> Float[np.ndarray, "n n"]:
    """Return the kernel's Gram matrix at x, computed in float64."""
    padded = pad_rows(x, bucket_above(len(x)))
    return interruptibly(lambda: to_numpy(_gram(kernel, padded)), np.float64)[: len(x), : len(x)]


def greedy_pivots(gram: Float[np.ndarray, "n n"], most: int, enough: float) -> list[int]:
    """Choose up to `most` rows by pivoted Cholesky: each is the row with the largest variance given those before.

    It stops early once the remaining variance sums to at most `enough`.
    """
    remaining, factor = np.diag(gram).copy(), np.zeros((most, len(gram)))
    jitter = JITTER * remaining.max()
    pivots: list[int] = []
    for count in range(most):
        # Stop only at a power of two, since each new number of inducing points needs a compilation.
        if count >= 64 and count.bit_count() == 1 and np.maximum(remaining, 0).sum() <= enough:
            break
        pivot = int(remaining.argmax())
        unexplained = gram[pivot] - factor[:count, pivot] @ factor[:count]
        factor[count] = unexplained / np.sqrt(max(remaining[pivot], 0) + jitter)
        remaining -= factor[count] ** 2
        remaining[pivot] = -np.inf
        pivots.append(pivot)
    return pivots


def with_best_posterior(model: DeepGP, data: Batch, seed: int = 0) -> DeepGP:
    """Return the model with the last layer's q(u) set to its optimum for `data`, computed in float64."""
    whole = data.padded(bucket_above(len(data.x)))
    if len(data.x) <= SMALL_TABLE_ROWS or not model.noise_width:
        base_samples = Predictor(model).base_samples[:, None, :]
    else:
        shape = (int(np.clip(2**14 // len(whole.x), 1, 4)), len(whole.x), model.noise_width)
        base_samples = np.random.default_rng(seed).normal(size=shape)
    with one_blas_thread():
        return to_numpy(interruptibly(lambda: _optimal_signal(model, whole, base_samples), np.float64))
