"""What training and prediction need from a model."""

from abc import abstractmethod
from typing import Self

import jax
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.parameters import Part
from stratagp.layers.base import Inputs, Noise, Outputs
from stratagp.likelihoods import Likelihood

ByDraw = Float[Array, "rows latent draws"]


class Model(Part):
    likelihood: Likelihood

    @property
    @abstractmethod
    def noise_width(self) -> int:
        """How many standard normals one draw needs for each row. Zero if f is Gaussian."""

    @property
    @abstractmethod
    def floats_per_row(self) -> int:
        """Roughly the size of the largest array that one draw makes for one row."""

    @abstractmethod
    def marginals(self, x: Inputs, noise: Noise) -> tuple[Outputs, Outputs]:
        """The mean and variance of f, given one draw of the hidden layers."""

    def marginals_by_draw(self, x: Inputs, noise: Float[Array, "draws noise_width"]) -> tuple[ByDraw, ByDraw]:
        """`marginals` for each draw, whose noise all rows share."""
        return jax.vmap(self.marginals, in_axes=(None, 0), out_axes=2)(x, noise[:, None, :])

    @abstractmethod
    def prepare(self) -> Self:
        """This model with all work done that does not depend on the rows."""

    def for_prediction(self) -> Self:
        """Like `prepare`, with work that pays only if the parameters stay as they are."""
        return self.prepare()

    @abstractmethod
    def signal_variance(self) -> Float[Array, ""]:
        """The prior variance of f."""
