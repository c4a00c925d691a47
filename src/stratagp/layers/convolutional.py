"""A hidden layer that turns an image into a smaller one with more channels (Blomqvist et al. 2018)."""

from typing import Self

from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.parameters import replace
from stratagp.kernels import Patches
from stratagp.layers.base import GaussianLayer, Inputs, Outputs
from stratagp.layers.gp import GPLayer


class ConvolutionalLayer(GaussianLayer):
    """A hidden layer that applies one GP to every patch of an image (Blomqvist et al. 2018).

    Its output is a flattened image with one pixel for each patch, and one channel for each output of the GP. Training
    and prediction draw the patches of an image independently, as is usual. Function draws are joint over the patches.

    Args:
        gp: the GP, whose inputs are flattened patches.
        patches: how an image is cut into patches.
    """

    gp: GPLayer
    patches: Patches

    @property
    def noise_width(self) -> int:
        return self.patches.count * self.gp.noise_width

    def prepare(self) -> Self:
        return replace(self, gp=self.gp.prepare())

    def prior(self) -> Self:
        return replace(self, gp=self.gp.prior())

    def penalty(self) -> Float[Array, ""]:
        return self.gp.penalty()

    def marginals(self, x: Inputs) -> tuple[Outputs, Outputs]:
        mean, variance = self.gp.marginals(self.patches.cut(x))
        return mean.reshape(len(x), -1), variance.reshape(len(x), -1)

    def function_values(self, x: Inputs, key: PRNGKeyArray) -> Outputs:
        return self.gp.function_values(self.patches.cut(x), key).reshape(len(x), -1)
