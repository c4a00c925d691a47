"""The covariance of f between rows, for the models that are written in JAX."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from stratagp.common.shapes import Rows
from stratagp.core.parameters import find_parts
from stratagp.core.runtime import precision
from stratagp.layers import GPLayer, LatentLayer, Layer
from stratagp.models import DeepGP, ExactGP, Model

Covariances = Float[np.ndarray, "outputs rows rows"]

_STEP = 1e-4


def _means_after(layers: Sequence[Layer], x: Rows) -> Rows:
    """Pass x through the layers, each of which gives its mean."""
    for layer in layers:
        x = np.asarray(layer.draw(x, np.zeros((1, layer.noise_width)))[0])
    return x


def _through_layers(model: DeepGP, x: Rows) -> Covariances:
    """Approximate the covariance of f by linearisation. It is exact for a model of one layer.

    Each GP layer's covariance is multiplied by the slopes of the layers after it, and the results are added.
    """
    layers, covariance = (*model.prepare().hidden, model.signal), np.zeros((1, 1, 1))
    for index, layer in enumerate(layers):
        inputs, x, later = x, _means_after([layer], x), layers[index + 1 :]
        if isinstance(layer, GPLayer):
            for step, own in zip(_STEP * np.eye(x.shape[1]), np.asarray(layer.covariance(inputs)), strict=True):
                slopes = (_means_after(later, x + step) - _means_after(later, x - step)).T / (2 * _STEP)
                covariance = covariance + slopes[:, :, None] * slopes[:, None] * own
    return covariance


def covariance_of(model: Model, x: Rows) -> Covariances | None:
    """Return the covariance of f between the rows, or None if it must be estimated from function draws."""
    with precision(np.float64):
        if isinstance(model, ExactGP):
            return np.asarray(model.covariance(x))
        if isinstance(model, DeepGP) and model.patches_per_row == 1 and not find_parts(LatentLayer, model):
            return _through_layers(model, x)
    return None
