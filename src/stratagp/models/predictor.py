"""Running a fitted model on new rows: in float64, in blocks of a fixed size, from fixed base samples."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array, pad_rows
from stratagp.core.compilation import compiled
from stratagp.core.parameters import find_parts, to_numpy
from stratagp.core.quadrature import quasi_normals
from stratagp.core.runtime import one_blas_thread, precision
from stratagp.encoding.target_scale import TargetScale
from stratagp.layers import LatentLayer
from stratagp.likelihoods.base import ClassLikelihood, NumberLikelihood
from stratagp.likelihoods.mixtures import Mixture, NormalMixture
from stratagp.models.base import Model
from stratagp.models.deep import DeepGP
from stratagp.models.members import MemberMean
from stratagp.models.pooled import PooledGP
from stratagp.models.predictive import PredictiveDistribution

Rows = Float[np.ndarray, "rows width"]
_FLOATS_PER_BLOCK = 2**20
_POOLED_BLOCK_ROWS = 512


@compiled
def _prepare(model: Model) -> Model:
    return model.for_prediction()


def _marginals(model: Model, x: Array, base_samples: Array, members: Array | None = None) -> tuple[Array, Array]:
    mean, variance = model.marginals_by_draw(x, base_samples)
    return (mean, variance) if members is None else cast(PooledGP, model).pooled(x, mean, variance, members)


def _departures(model: PooledGP, x: Array, base_samples: Array, members: Array) -> tuple[Array, Array]:
    return model.departures(x, *model.marginals_by_draw(x, base_samples), members)


def _probabilities(model: Model, x: Array, base_samples: Array, members: Array | None) -> Array:
    mean, variance = _marginals(model, x, base_samples, members)
    return jax.vmap(cast(ClassLikelihood, model.likelihood).probabilities, in_axes=2)(mean, variance).mean(axis=0)


def _probability_draws(model: Model, x: Array, base_samples: Array, members: Array | None) -> Array:
    mean, variance = _marginals(model, x, base_samples, members)
    f = (
        mean
        + jax.numpy.sqrt(variance)
        * quasi_normals(len(base_samples) if len(base_samples) > 1 else 32, mean.shape[1], 2).T
    )
    return jax.vmap(cast(ClassLikelihood, model.likelihood).probabilities_given, in_axes=2, out_axes=2)(f)


def _layer_means(model: DeepGP, x: Array) -> list[Array]:
    outputs = []
    for layer in (*model.hidden, model.signal):
        x = layer.draw(x, jax.numpy.zeros((1, layer.noise_width)))[0]
        outputs.append(x)
    return outputs


class Predictor:
    """Predicts with any model. A row's result is the same on every call, whatever the other rows are."""

    def __init__(self, model: Model, n_draws: int | None = None) -> None:
        self.model = to_numpy(model)
        # Latent variables carry the shape of the density, so they need a finer grid than a posterior does.
        # An image's many patches are costly, and their scatter largely averages out.
        n_draws = n_draws or (512 if find_parts(LatentLayer, model) else 8 if model.patches_per_row > 1 else 32)
        self.base_samples = quasi_normals(n_draws if model.noise_width else 1, model.noise_width)
        rows = _FLOATS_PER_BLOCK // (len(self.base_samples) * model.floats_per_row)
        self.block_rows = 1 << (
            int(np.clip(rows, max(16 * 128 // max(model.patches_per_row, 128), 1), 512)).bit_length() - 1
        )

    def __getstate__(self) -> dict[str, object]:
        # A float64 JAX array that is unpickled outside the precision scope silently turns float32.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _prepared(self) -> Model:
        with one_blas_thread():
            return jax.block_until_ready(_prepare(self.layers))

    @cached_property
    def _members(self) -> list[MemberMean]:
        if not isinstance(model := self.model, PooledGP):
            return []
        return [MemberMean(member, model.training_rows.value) for member in model.members]

    @property
    def layers(self) -> Model:
        """The part of the model that JAX computes."""
        return self.model.without_members() if isinstance(self.model, PooledGP) else self.model

    @cached_property
    def _placed_samples(self) -> Float[Array, "draws noise_width"]:
        """Copying them to the device on each call would slow one row's prediction."""
        with precision(np.float64):
            return jax.device_put(self.base_samples)

    @cached_property
    def _functions(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        return {}

    def _blocks(self, x: Rows, size: int = 0) -> list[slice]:
        size = size or self.block_rows
        return [slice(start, min(start + size, len(x))) for start in range(0, len(x), size)]

    def _padded(self, block: np.ndarray) -> np.ndarray:
        return block if len(block) == 1 else pad_rows(block, self.block_rows)

    def _run(self, function: Callable[..., Any], block: Rows, *arguments: object) -> Any:
        with precision(np.float64):
            if function not in self._functions:
                self._functions[function] = compiled(function, self._prepared)
            results = self._functions[function](self._padded(block), *arguments)
        leaves, layout = jax.tree.flatten(results)
        arrays = [np.asarray(leaf)[: len(block)] for leaf in leaves]
        if not all(np.isfinite(array).all() for array in arrays):
            raise InputError(
                f"The prediction is not finite. An input lies {np.abs(block).max():.3g} standard deviations from "
                "the training data: check its units."
            )
        return jax.tree.unflatten(layout, arrays)

    def run(self, function: Callable[..., Any], x: Rows, *arguments: object) -> Any:
        parts = [self._run(function, x[block], *arguments) for block in self._blocks(x)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def _by_draw(self, function: Callable[..., Any], x: Rows) -> Any:
        """Like `run`, for a function that also takes the base samples and any members' means."""
        members = None
        if self._members:
            with one_blas_thread():
                members = np.stack([mean(x) for mean in self._members], axis=2)
        parts = [
            self._run(
                function, x[block], self._placed_samples, None if members is None else self._padded(members[block])
            )
            for block in self._blocks(x)
        ]
        return parts[0] if len(parts) == 1 else jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def departures(self, x: Rows) -> tuple[Float[np.ndarray, "rows outputs"], Float[np.ndarray, "rows outputs _"]]:
        """See `PooledGP.departures`."""
        return self._by_draw(_departures, x)

    def marginals(self, x: Rows) -> tuple[Float[np.ndarray, "rows latent draws"], ...]:
        """The mean and variance of f in each draw."""
        return self._by_draw(_marginals, x)

    def layer_means(self, x: Rows) -> list[Float[np.ndarray, "rows _"]]:
        """Each layer's output, when every layer passes on its mean."""
        return self.run(_layer_means, x)

    def probabilities(self, x: Rows) -> Float[np.ndarray, "rows classes"]:
        if not isinstance(self.model.likelihood, ClassLikelihood):
            raise InputError("Only a classifier has class probabilities. Use `distribution`.")
        return self._by_draw(_probabilities, x)

    def probability_draws(self, x: Rows) -> Float[np.ndarray, "rows classes draws"]:
        """The class probabilities under each draw of f. Their spread is the model's doubt about them."""
        return self._by_draw(_probability_draws, x)

    def _count_outputs(self, width: int) -> int:
        """The number of targets, or of a classifier's functions."""
        with precision(np.float64):
            mean, _ = eqx.filter_eval_shape(_marginals, self.layers, np.zeros((1, width)), self.base_samples)
        likelihood, n_latent = self.model.likelihood, mean.shape[1]
        counts = range(n_latent if isinstance(likelihood, NumberLikelihood) else 0)
        return next(
            (n for n in counts if likelihood.n_functions(n) + likelihood.has_noise_gp * n == n_latent), n_latent
        )

    def mixture(self, x: Rows, known: Float[np.ndarray, "rows outputs"], latent: bool = False) -> Mixture:
        """The distribution of y at a few rows, with `known` variances added, or with `latent` that of f."""
        mean, variance = self.marginals(x)
        if latent:
            return NormalMixture(mean[:, : known.shape[1]], variance[:, : known.shape[1]])
        return cast(NumberLikelihood, self.model.likelihood).predict(mean, variance, known)

    def _mixture_of(self, x: Rows, known: Float[np.ndarray, "rows outputs"], latent: bool, block: slice) -> Mixture:
        return self.mixture(x[block], known[block], latent)

    def mixture_blocks(self, x: Rows) -> list[slice]:
        """Local experts each need many rows to be worth a call."""
        return self._blocks(x, _POOLED_BLOCK_ROWS if self._members else 0)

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
        """The distribution of centre + scale × y, or with `latent` of centre + scale × f.

        `n_outputs` follows from the model, if it is not given.
        """
        if not latent and not isinstance(self.model.likelihood, NumberLikelihood):
            raise InputError("A classifier predicts classes. Use `probabilities`, or latent=True.")
        zeros = np.zeros(n_outputs or self._count_outputs(np.shape(x)[1]))
        known = np.broadcast_to(np.asarray(known_variance, np.float64), (len(x), len(zeros)))
        units = TargetScale(np.add(zeros, centre), np.add(zeros, scale), zeros)
        return PredictiveDistribution(self.mixture_blocks(x), partial(self._mixture_of, x, known, latent), units)
