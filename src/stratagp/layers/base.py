"""The base classes of layers. A layer's methods compute one random draw, and callers map them over many draws."""

from abc import abstractmethod
from typing import Self

import jax
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array, BaseSamples, Inputs, Outputs
from stratagp.core.batch import Batch
from stratagp.core.modules import Module
from stratagp.core.namespace import xp

Draw = tuple[Outputs, Float[Array, " rows"]]
# The first axis of these arrays runs over the importance samples of each row.
JointInputs = Float[Array, "samples rows width_in"]
JointBaseSamples = Float[Array, "samples rows noise_width"]
JointDraw = tuple[Float[Array, "samples rows width_out"], Float[Array, "samples rows"]]


class Layer(Module):
    """The base class of layers: a random function that maps each row of inputs to a row of outputs.

    A subclass must define `noise_width` and `draw`.
    """

    @property
    @abstractmethod
    def noise_width(self) -> int:
        """The number of standard normal values that one draw needs for each row."""

    @abstractmethod
    def draw(self, x: Inputs, base_samples: BaseSamples, batch: Batch | None = None) -> Draw:
        """Draw the layer's outputs at each row, as a differentiable function of standard normal values.

        Args:
            x: the layer's inputs, of shape (rows, inputs).
            base_samples: standard normal values, of shape (rows, `noise_width`), or one row of them for all rows.
            batch: the rows with their targets during training, and None in prediction.

        Returns:
            The outputs, of shape (rows, outputs), and what each row adds to the bound, of shape (rows,). That is log p
                - log q of any latent variables drawn for the row, and zero for a GP.
        """

    def draw_each(self, x: Inputs, base_samples: Float[Array, "draws noise_width"]) -> Outputs:
        """Draw the outputs once for each row of `base_samples`, and stack the draws into (draws × rows, outputs)."""
        return self.draw(xp.tile(x, (len(base_samples), 1)), xp.repeat(base_samples, len(x), axis=0))[0]

    def draw_jointly(self, x: JointInputs, base_samples: JointBaseSamples, batch: Batch | None = None) -> JointDraw:
        """Draw as `draw` does, but pass all importance samples of a row through the same random function."""
        return jax.vmap(self.draw, in_axes=(0, 0, None))(x, base_samples, batch)

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        """Evaluate at x one whole function drawn from the layer. The same key gives the same function at any x."""
        return self.draw(x, jax.random.normal(key, (1, self.noise_width)))[0]

    def sample(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        """Draw the layer's outputs jointly at all rows.

        Args:
            x: the layer's inputs, of shape (rows, inputs).
            key: a JAX random key.

        Returns:
            One draw, of shape (rows, outputs).
        """
        return self.function_values(x, key)

    def prior(self) -> Self:
        """Copy this layer with its posterior over functions replaced by the prior.

        Returns:
            The copy. A layer that has no posterior returns itself.
        """
        return self

    def penalty(self) -> Float[Array, ""]:
        """Compute the term that this layer subtracts from the bound, which does not depend on the rows.

        Returns:
            A scalar. For a GP layer it is KL[q(u) ‖ p(u)].
        """
        return 0.0

    def prepare(self) -> Self:
        """Do once the work that all rows and draws share, such as a Cholesky factorisation.

        Returns:
            A copy that holds the results. Preparing that copy again costs nothing.
        """
        return self


class GaussianLayer(Layer):
    """The base class of layers whose output at each row is Gaussian, as that of a model's last layer must be.

    A subclass must define `noise_width`, which is its number of outputs, and `marginals`.
    """

    @abstractmethod
    def marginals(self, x: Inputs) -> tuple[Outputs, Outputs]:
        """Compute the distribution of each output at each row on its own.

        Args:
            x: the layer's inputs, of shape (rows, inputs).

        Returns:
            The means and the variances, each of shape (rows, outputs).
        """

    def draw(self, x: Inputs, base_samples: BaseSamples, batch: Batch | None = None) -> Draw:
        mean, variance = self.marginals(x)
        return mean + xp.sqrt(variance) * base_samples, xp.zeros_like(mean, shape=len(x))

    def draw_each(self, x: Inputs, base_samples: Float[Array, "draws noise_width"]) -> Outputs:
        mean, variance = self.marginals(x)
        return (mean + xp.sqrt(variance) * base_samples[:, None]).reshape(-1, mean.shape[1])
