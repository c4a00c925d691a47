"""Running a fitted model on new rows, in blocks and from fixed base samples. On a CPU, most models need only NumPy."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.core.arrays import Array, pad_rows, row_blocks
from stratagp.core.compilation import compiled, needs_compiling, one_off
from stratagp.core.namespace import mapped, xp
from stratagp.core.parameters import find_parts, parts_needing_jax, to_numpy
from stratagp.core.parts import leaves_of, map_leaves
from stratagp.core.quadrature import quasi_normals
from stratagp.core.runtime import backend, on_all_cores, one_blas_thread, precision
from stratagp.encoding.target_scale import TargetScale
from stratagp.likelihoods.base import ClassLikelihood, NumberLikelihood
from stratagp.likelihoods.mixtures import Mixture
from stratagp.models.base import Model
from stratagp.models.predictive import PredictiveDistribution

# The size of a block's largest array. NumPy's must stay in the cache, while a GPU needs much work in each call.
_FLOATS_PER_BLOCK = {"numpy": 2**18, "cpu": 2**20, "accelerator": 2**25}
_MOST_BLOCK_ROWS = {"numpy": 2048, "cpu": 512, "accelerator": 8192}
_MOST_MIXTURE_ROWS, _MOST_MIXTURE_DRAWS = 2048, 16_384


@one_off
def _prepare(model: Model) -> Model:
    return model.for_prediction()


def _marginals(model: Model, x: Array, base_samples: Array) -> tuple[Array, Array]:
    return model.marginals_by_draw(x, base_samples)


def _probabilities(model: Model, x: Array, base_samples: Array) -> Array:
    mean, variance = _marginals(model, x, base_samples)
    by_draw = (part.transpose(0, 2, 1).reshape(-1, part.shape[1]) for part in (mean, variance))
    chances = cast(ClassLikelihood, model.likelihood).probabilities(*by_draw)
    return chances.reshape(len(x), -1, chances.shape[1]).mean(axis=1)


def _probability_draws(model: Model, x: Array, base_samples: Array) -> Array:
    mean, variance = _marginals(model, x, base_samples)
    f = mean + xp.sqrt(variance) * quasi_normals(len(base_samples) if len(base_samples) > 1 else 32, mean.shape[1], 2).T
    return mapped(cast(ClassLikelihood, model.likelihood).probabilities_given, f.transpose(2, 0, 1)).transpose(1, 2, 0)


def _layer_means(model: Any, x: Array) -> list[Array]:
    outputs = []
    for layer in model.layers:
        x = layer.draw(x, xp.zeros_like(x, shape=(1, layer.noise_width)))[0]
        outputs.append(x)
    return outputs


def _usual_draws(model: Model) -> int:
    if not parts_needing_jax(model):
        return 32
    from stratagp.layers import LatentLayer

    # Latent variables determine the shape of the density, so they need more draws than the posterior alone does. Images
    # get fewer, since their many patches are costly and their variation largely averages out.
    return 512 if find_parts(LatentLayer, model) else 8 if model.patches_per_row > 1 else 32


class Predictor:
    """Predicts with any model, in float64. A row's result is the same on every call, whatever the other rows are.

    Args:
        model: a trained model, with NumPy's or JAX's arrays.
        n_draws: the number of quasi-random draws through the hidden layers. It is 32 for most models.
    """

    def __init__(self, model: Model, n_draws: int | None = None) -> None:
        self.model = to_numpy(model)
        n_draws = n_draws or _usual_draws(model)
        self.base_samples = quasi_normals(n_draws if model.noise_width else 1, model.noise_width)

    @cached_property
    def engine(self) -> str:
        if self.model.only_numpy or not needs_compiling(self.model):
            return "numpy"
        return "cpu" if backend() == "cpu" else "accelerator"

    @cached_property
    def _block_rows(self) -> int:
        if self.model.block_rows:
            return self.model.block_rows
        rows = _FLOATS_PER_BLOCK[self.engine] // (len(self.base_samples) * self.model.floats_per_row)
        fewest = max(16 * 128 // max(self.model.patches_per_row, 128), 1)
        return 1 << (int(np.clip(rows, fewest, _MOST_BLOCK_ROWS[self.engine])).bit_length() - 1)

    def __getstate__(self) -> dict[str, object]:
        # A float64 JAX array that is unpickled outside the precision scope silently turns float32.
        return {name: getattr(self, name) for name in ("model", "base_samples")}

    @cached_property
    def prepared(self) -> Model:
        if self.model.only_numpy:
            with one_blas_thread():
                return self.model.for_prediction()
        with precision(np.float64), one_blas_thread():
            return to_numpy(_prepare(self.model))

    @cached_property
    def _functions(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        return {}

    @cached_property
    def tapes(self) -> dict[object, Any]:
        """The recorded operations that predict a single row quickly. Pickles leave them out. See `fitted.function`."""
        return {}

    def _blocks(self, x: Rows) -> list[slice]:
        return row_blocks(len(x), self._block_rows)

    def _padded(self, block: np.ndarray) -> np.ndarray:
        """Pad a block to one of a few fixed numbers of rows, so that JAX compiles few versions of the code."""
        if self.engine != "numpy" and len(block) > 1:
            block = pad_rows(block, min(8, self._block_rows) if len(block) <= 8 else self._block_rows)
        return block.astype(np.float64, copy=False)

    def _compute(self, function: Callable[..., Any], *arguments: object) -> Any:
        if self.engine == "numpy":
            with np.errstate(all="ignore"):
                return function(self.prepared, *arguments)
        import jax

        with precision(np.float64):
            if function not in self._functions:
                self._functions[function] = compiled(function, jax.device_put(self.prepared))
            return self._functions[function](*arguments)

    def run_block(self, function: Callable[..., Any], block: Rows, *arguments: object) -> Any:
        padded_result = self._compute(function, self._padded(block), *arguments)
        result = map_leaves(lambda leaf: np.array(leaf, np.float64)[: len(block)], padded_result)
        if not all(np.isfinite(array).all() for array in leaves_of(result)):
            raise InputError(
                f"The prediction is not finite. An input lies {np.abs(block).max():.3g} standard deviations from "
                "the training data: check its units."
            )
        return result

    def run(self, function: Callable[..., Any], x: Rows, *arguments: object) -> Any:
        """Return function(model, x, *arguments), computed in blocks. A symbolic x, as in an export, is passed whole."""
        if not isinstance(x, np.ndarray):
            return function(self.prepared, x, *arguments)
        parts = [self.run_block(function, x[block], *arguments) for block in self._blocks(x)]
        return parts[0] if len(parts) == 1 else map_leaves(lambda *arrays: np.concatenate(arrays), *parts)

    def marginals(self, x: Rows) -> tuple[Float[np.ndarray, "rows latent draws"], ...]:
        """Compute the posterior of f under each draw of the hidden layers.

        Args:
            x: the model's inputs, of shape (rows, inputs).

        Returns:
            The means and the variances, both of shape (rows, outputs, draws).
        """
        return self.run(_marginals, x, self.base_samples)

    def layer_means(self, x: Rows) -> list[Float[np.ndarray, "rows _"]]:
        """Pass the rows through a deep GP in which every layer gives its posterior mean.

        Args:
            x: the model's inputs, of shape (rows, inputs).

        Returns:
            Each layer's outputs, of shape (rows, outputs).
        """
        return self.run(_layer_means, x)

    def probabilities(self, x: Rows) -> Float[np.ndarray, "rows classes"]:
        """Predict a classifier's probabilities.

        Args:
            x: the model's inputs, of shape (rows, inputs).

        Returns:
            The probability of each class, in an array of shape (rows, classes).
        """
        if not isinstance(self.model.likelihood, ClassLikelihood):
            raise InputError("Only a classifier has class probabilities. Use `distribution`.")
        if len(x) <= self._block_rows or not isinstance(x, np.ndarray):
            return self.run(_probabilities, x, self.base_samples)
        blocks = [x[rows] for rows in self.mixture_blocks(x)]
        return np.concatenate(on_all_cores(lambda rows: self.run(_probabilities, rows, self.base_samples), blocks))

    def probability_draws(self, x: Rows) -> Float[np.ndarray, "rows classes draws"]:
        """Return the class probabilities under each draw of f. Their spread is the model's uncertainty about them."""
        return self.run(_probability_draws, x, self.base_samples)

    def _count_outputs(self, width: int) -> int:
        """Return the number of targets, or of a classifier's functions."""
        likelihood, mean = self.model.likelihood, self.marginals(np.zeros((1, width)))[0]
        n_latent = likelihood.in_targets(mean[0, :, 0]).size
        counts = range(n_latent if isinstance(likelihood, NumberLikelihood) else 0)
        return next(
            (n for n in counts if likelihood.n_functions(n) + likelihood.has_noise_gp * n == n_latent), n_latent
        )

    def _mixture_of(self, x: Rows, known: Float[np.ndarray, "rows outputs"], latent: bool, block: slice) -> Mixture:
        mean, variance = self.marginals(x[block])
        if latent:
            return self.model.likelihood.latent(mean, variance, known.shape[1])
        return cast(NumberLikelihood, self.model.likelihood).predict(mean, variance, known[block])

    def mixture_blocks(self, x: Rows) -> list[slice]:
        rows = min(
            _MOST_MIXTURE_DRAWS // len(self.base_samples), _MOST_MIXTURE_ROWS // (4 if self.model.block_rows else 1)
        )
        # Blocks stay small if there are empty cells, since such a row is predicted with many filled-in values.
        has_gaps = len(x) > rows and np.isnan(x).any()
        return row_blocks(len(x), rows if has_gaps else max(rows, self._block_rows))

    def distribution(
        self,
        x: Rows,
        *,
        n_outputs: int | None = None,
        latent: bool = False,
        known_variance: ArrayLike = 0.0,
        centre: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
    ) -> PredictiveDistribution:
        """Predict the distribution of the targets.

        Args:
            x: the model's inputs, of shape (rows, inputs).
            n_outputs: the number of targets. By default it follows from the model.
            latent: whether to predict the noise-free function f in place of y.
            known_variance: the variance of the new rows' known measurement errors, in the model's units.
            centre: what to add to the model's values after `scale`, to undo a standardisation.
            scale: what to multiply the model's values by.

        Returns:
            The distribution of centre + scale × y, or of centre + scale × f.
        """
        if not latent and isinstance(self.model.likelihood, ClassLikelihood):
            raise InputError("A classifier predicts classes. Use `probabilities`, or latent=True.")
        if not latent and not isinstance(self.model.likelihood, NumberLikelihood):
            raise InputError(
                f"The {type(self.model.likelihood).__name__} likelihood does not say how y is distributed. Derive it "
                "from ScalarLikelihood and give it a `log_prob`, or predict f with latent=True."
            )
        zeros = np.zeros(n_outputs or self._count_outputs(np.shape(x)[1]))
        known = np.broadcast_to(np.asarray(known_variance, np.float64), (len(x), len(zeros)))
        units = TargetScale(np.add(zeros, centre), np.add(zeros, scale), zeros)
        return PredictiveDistribution(self.mixture_blocks(x), partial(self._mixture_of, x, known, latent), units)
