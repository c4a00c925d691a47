"""The mean functions of GP layers."""

from abc import abstractmethod

import numpy as np
from jaxtyping import Float

from stratagp.core.arrays import Array
from stratagp.core.modules import Module
from stratagp.core.parameters import Fixed


class MeanFunction(Module):
    """The base class of a GP layer's prior mean.

    A subclass must define `__call__`. Its floating-point arrays are learnt, unless they are `Fixed`.
    """

    @abstractmethod
    def __call__(self, x: Float[Array, "rows width_in"]) -> Float[Array, "rows width_out"]:
        """Compute the prior mean.

        Args:
            x: the layer's inputs, of shape (rows, inputs).

        Returns:
            The mean of each output at each row, of shape (rows, outputs).
        """


class IdentityMean(MeanFunction):
    """The mean function m(x) = x, with which a hidden layer starts by passing its inputs on."""

    def __call__(self, x: Float[Array, "rows width"]) -> Float[Array, "rows width"]:
        return x


class LinearMean(MeanFunction):
    """The mean function m(x) = x W, for a hidden layer that changes the width.

    Args:
        weights: W, of shape (inputs, outputs). It is not learnt.
    """

    weights: Fixed

    def __init__(self, weights: Float[np.ndarray, "width_in width_out"]) -> None:
        self.weights = Fixed(weights)

    def __call__(self, x: Float[Array, "rows width_in"]) -> Float[Array, "rows width_out"]:
        return x @ self.weights.value


def published_mean(x: Float[np.ndarray, "rows width_in"], width_out: int) -> IdentityMean | LinearMean:
    """Return the mean function that Salimbeni and Deisenroth (2017) give a hidden layer with inputs x.

    It is the identity if the width stays the same. A narrower layer projects onto the top principal directions of x,
    and a wider one pads its inputs with zeros.
    """
    width_in = x.shape[1]
    if width_out == width_in:
        return IdentityMean()
    if width_out > width_in:
        return LinearMean(np.eye(width_in, width_out))
    centred = x - x.mean(axis=0)
    directions = np.linalg.svd(centred, full_matrices=False).Vh[:width_out].T
    # A principal direction's sign is arbitrary. Fix it, or else rounding could flip it and change the whole fit.
    directions *= np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])])
    return LinearMean(np.pad(directions, ((0, 0), (0, width_out - directions.shape[1]))))
