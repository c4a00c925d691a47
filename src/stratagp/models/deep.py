"""The deep GP that is built from layers and trained in JAX."""

from itertools import pairwise, takewhile
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from stratagp.common.errors import InputError
from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.modules import Module
from stratagp.core.namespace import xp
from stratagp.core.parameters import find_parts, map_parts, replace
from stratagp.layers import GPLayer, Heads, Layer
from stratagp.layers.base import BaseSamples, Draw, Inputs, JointBaseSamples, JointDraw, JointInputs, Outputs
from stratagp.layers.gp import CalibratedHeads
from stratagp.models.base import ByDraw, Model


class DeepGP(Module, Model):
    """A deep GP: hidden layers, a last layer and a likelihood. With no hidden layer it is a sparse variational GP.

    Args:
        likelihood: how the targets scatter around the last layer's outputs.
        hidden: a tuple of the hidden layers, from the inputs onwards.
        last: the last layer.

    Examples:
        This model has a hidden layer with two outputs. `build_deep_gp` works out such shapes from the data.

        >>> import numpy as np
        >>> from stratagp.kernels import RBF
        >>> from stratagp.layers import FullPosterior, GPLayer, LinearMean
        >>> from stratagp.likelihoods import Gaussian
        >>> from stratagp.models import DeepGP
        >>> inducing, widen = np.linspace(-2, 2, 8)[:, None], np.array([[1.0, 0.0]])
        >>> first = GPLayer(RBF(), inducing, FullPosterior.start(8, 2, scale=1e-5), LinearMean(widen))
        >>> last = GPLayer(RBF().for_width(2), inducing @ widen, FullPosterior.start(8, 1))
        >>> model = DeepGP(Gaussian(), hidden=(first,), last=last)
        >>> mean, variance = model.layers[0].marginals(np.array([[0.5]]))
        >>> mean
        array([[0.5, 0. ]])
    """

    hidden: tuple[Layer, ...]
    last: GPLayer | Heads

    def __check_init__(self) -> None:
        for index, (layer, following) in enumerate(pairwise((*self.hidden, self.last))):
            takes = following.n_inputs if isinstance(following, GPLayer) else None
            if isinstance(layer, GPLayer) and takes not in (None, layer.noise_width):
                raise InputError(
                    f"Layer {index} has {layer.noise_width} outputs, but the inducing inputs of the next have {takes} "
                    "columns."
                )

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The hidden layers and then the last one, without any GP for the noise."""
        return (*self.hidden, self.signal)

    def prior(self) -> Self:
        """Copy this model with every layer's q(u) set to its prior.

        Returns:
            A model whose `sample_layers` draws from the deep GP prior, under the present kernels.
        """
        return replace(self, hidden=tuple(layer.prior() for layer in self.hidden), last=self.last.prior())

    def sample_layers(self, x: Inputs, key: PRNGKeyArray) -> list[Outputs]:
        """Draw one function from each layer, and pass the rows through them in turn.

        Args:
            x: the model's inputs, of shape (rows, inputs). The cost grows with the cube of the rows.
            key: a JAX random key. Map over keys with `jax.vmap` for several draws.

        Returns:
            The outputs of each of `layers`, of shape (rows, outputs). The last is f.
        """
        outputs = [x]
        for index, layer in enumerate(self.layers):
            outputs.append(layer.sample(outputs[-1], jax.random.fold_in(key, index)))
        return outputs[1:]

    @property
    def signal(self) -> GPLayer:
        """The GP in the last layer that models f, as opposed to one that models the noise."""
        return self.last.heads[0] if isinstance(self.last, Heads) else self.last

    def with_signal(self, signal: GPLayer) -> Self:
        """Copy the model with `signal` as the last layer's GP for f."""
        last = replace(self.last, heads=(signal, *self.last.heads[1:])) if isinstance(self.last, Heads) else signal
        return replace(self, last=last)

    @property
    def gp_layers(self) -> list[GPLayer]:
        """Every `GPLayer` in the model, including those inside other layers and any GP for the noise."""
        return find_parts(GPLayer, self)

    @property
    def noise_width(self) -> int:
        return sum(layer.noise_width for layer in self.hidden)

    @property
    def floats_per_row(self) -> int:
        patches = self.patches_per_row
        return patches * max(patches, *(layer.floats_per_row for layer in self.gp_layers))

    def _by_layer(self, base_samples: Array) -> list[tuple[Layer, Array]]:
        """Pair each hidden layer with its own columns of the base samples."""
        ends = np.cumsum([layer.noise_width for layer in self.hidden], dtype=int)
        return [
            (layer, base_samples[..., end - layer.noise_width : end])
            for layer, end in zip(self.hidden, ends, strict=True)
        ]

    def propagate(self, x: Inputs, base_samples: BaseSamples, batch: Batch | None = None) -> Draw:
        """Draw each row through the hidden layers once.

        Args:
            x: the model's inputs, of shape (rows, inputs).
            base_samples: standard normal values, of shape (rows, `noise_width`), or one row of them for all rows.
            batch: the rows with their targets during training, and None in prediction.

        Returns:
            The last layer's inputs, and each row's log p - log q of any latent variables, of shape (rows,).
        """
        total = xp.zeros_like(base_samples, shape=len(x))
        for layer, layer_samples in self._by_layer(base_samples):
            x, log_ratio = layer.draw(x, layer_samples, batch)
            total = total + log_ratio
        return x, total

    def propagate_jointly(self, x: JointInputs, base_samples: JointBaseSamples, batch: Batch) -> JointDraw:
        """Draw as `propagate` does, but pass all importance samples of a row through the same hidden functions."""
        total = jnp.zeros(x.shape[:2], base_samples.dtype)
        for layer, layer_samples in self._by_layer(base_samples):
            x, log_ratio = layer.draw_jointly(x, layer_samples, batch)
            total += log_ratio
        return x, total

    def marginals(self, x: Inputs, base_samples: BaseSamples) -> tuple[Outputs, Outputs]:
        mean, variance = self._last_marginals(x, self.propagate(x, base_samples)[0][None])
        return mean[0], variance[0]

    def noise_inputs(self, x: Inputs, hidden: JointInputs) -> Inputs:
        """Return the inputs of a noise GP that is fitted after the rest of the model.

        They are the last layer's inputs, averaged over the draws, and the first hidden GP's inputs. The latter are
        needed because hidden GPs can drop an input that affects only the noise.
        """
        front = list(takewhile(lambda layer: not isinstance(layer, GPLayer), self.hidden))
        if len(front) == len(self.hidden):
            return hidden.mean(axis=0)
        for layer in front:
            x = layer.draw(x, xp.zeros_like(x, shape=(1, layer.noise_width)))[0]
        return xp.hstack([hidden.mean(axis=0), x])

    def _last_marginals(self, x: Inputs, hidden: JointInputs) -> list[Float[Array, "draws rows latent"]]:
        """Return the last layer's means and variances at each draw of the hidden layers' outputs."""
        drawn = self.signal if isinstance(self.last, CalibratedHeads) else self.last
        moments = [part.reshape(*hidden.shape[:2], -1) for part in drawn.marginals(hidden.reshape(-1, hidden.shape[2]))]
        if not isinstance(self.last, CalibratedHeads):
            return moments
        noise = self.last.heads[1].marginals(self.noise_inputs(x, hidden))
        return [xp.concatenate(xp.broadcast_arrays(*pair), axis=2) for pair in zip(moments, noise, strict=True)]

    def marginals_by_draw(self, x: Inputs, base_samples: Float[Array, "draws noise_width"]) -> tuple[ByDraw, ByDraw]:
        mean, variance = self._last_marginals(x, self.propagate_each(x, base_samples))
        return mean.transpose(1, 2, 0), variance.transpose(1, 2, 0)

    def propagate_each(self, x: Inputs, base_samples: Float[Array, "draws noise_width"]) -> JointInputs:
        """Draw all rows through the hidden layers once for each row of `base_samples`.

        From the first random layer on, the draws are stacked as extra rows, because one large matrix product is faster
        than many small ones.
        """
        n_rows, is_stacked = len(x), False
        for layer, layer_samples in self._by_layer(base_samples):
            if is_stacked or not layer.noise_width:
                x = layer.draw(x, xp.repeat(layer_samples, n_rows, axis=0) if is_stacked else layer_samples[:1])[0]
            else:
                x, is_stacked = layer.draw_each(x, layer_samples), True
        return x.reshape(-1, n_rows, x.shape[1])

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        for index, layer in enumerate(self.layers):
            x = layer.function_values(x, jax.random.fold_in(key, index))
        return x

    def penalty(self) -> Float[Array, ""]:
        """Add up what the layers subtract from the bound.

        Returns:
            The sum of the layers' KL divergences, as a scalar.
        """
        return xp.sum(xp.stack([layer.penalty() for layer in (*self.hidden, self.last)]))

    def prepare(self) -> Self:
        return replace(self, hidden=tuple(layer.prepare() for layer in self.hidden), last=self.last.prepare())

    def for_prediction(self) -> Self:
        return map_parts(GPLayer, GPLayer.diagonalised, self.prepare())

    def signal_variance(self) -> Float[Array, ""]:
        return self.signal.prior_variance()
