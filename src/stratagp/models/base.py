"""What training and prediction need from a model."""

from abc import abstractmethod
from typing import Self

from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.parameters import Part
from stratagp.layers.base import Inputs, Noise, Outputs
from stratagp.likelihoods import Likelihood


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

    @abstractmethod
    def prepare(self) -> Self:
        """This model with all work done that does not depend on the rows."""

    @abstractmethod
    def signal_variance(self) -> Float[Array, ""]:
        """The prior variance of f."""
