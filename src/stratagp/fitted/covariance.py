"""The covariance of a regression's predictions at several rows."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.core.parameters import find_parts
from stratagp.core.runtime import precision
from stratagp.encoding.targets import Numbers
from stratagp.fitted.model import FittedModel
from stratagp.gp.cliff import Cliff
from stratagp.layers import GPLayer, LatentLayer, Layer
from stratagp.models import DeepGP, ExactGP, Model, Stack
from stratagp.models.collapsed import CollapsedGP, Component
from stratagp.models.functions import draws_of
from stratagp.models.stack import lead_of

Covariances = Float[np.ndarray, "outputs rows rows"]
_N_DRAWS = 1024
_MOST_CELLS = 5 * 10**8
_STEP = 1e-4


def _means_after(layers: Sequence[Layer], x: Rows) -> Rows:
    for layer in layers:
        x = np.asarray(layer.draw(x, np.zeros((1, layer.noise_width)))[0])
    return x


def _through_layers(model: DeepGP, x: Rows) -> Covariances:
    """Each GP's covariance, carried on by the slopes of the layers after it. That is exact for one layer."""
    layers, covariance = (*model.prepare().hidden, model.signal), np.zeros((1, 1, 1))
    for index, layer in enumerate(layers):
        inputs, x, later = x, _means_after([layer], x), layers[index + 1 :]
        if isinstance(layer, GPLayer):
            for step, own in zip(_STEP * np.eye(x.shape[1]), np.asarray(layer.covariance(inputs)), strict=True):
                slopes = (_means_after(later, x + step) - _means_after(later, x - step)).T / (2 * _STEP)
                covariance = covariance + slopes[:, :, None] * slopes[:, None] * own
    return covariance


def _of_component(component: Component, x: Rows) -> Covariances:
    """That of the last layer, and that between the draws of the hidden one."""
    among, means = component.last.covariance(x, x), np.array([draw(x)[:, 0] for draw in component.draws])
    scales = np.sqrt(component.narrowing(np.maximum(among.diagonal(), 1e-14)))
    return (scales[:, None] * among * scales + np.cov(means, rowvar=False, bias=True))[None]


def _of_lead(model: Model, x: Rows) -> Covariances | None:
    if isinstance(model, CollapsedGP):
        components = find_parts(Component, model)
        is_plain = all(component.draws for component in components) and not find_parts(Cliff, model)
        return np.vstack([_of_component(component, x) for component in components]) if is_plain else None
    with precision(np.float64):
        if isinstance(model, ExactGP):
            return np.asarray(model.covariance(x))
        is_plain = isinstance(model, DeepGP) and model.patches_per_row == 1 and not find_parts(LatentLayer, model)
        return _through_layers(cast(DeepGP, model), x) if is_plain else None


def _of_functions(fitted: FittedModel, x: Rows) -> Covariances:
    """On the model's scale. Where there is no formula, it is that of many draws."""
    has_offsets = getattr(model := fitted.model, "offsets", None)
    if not has_offsets and (covariance := _of_lead(lead_of(model), x)) is not None:
        if not isinstance(model, Stack):
            return covariance
        disagreement = fitted.predictor.run(Stack.departures, x, fitted.predictor.base_samples)[1].transpose(1, 0, 2)
        return covariance + disagreement @ disagreement.mT
    values = draws_of(model, _N_DRAWS, 0).values(x)
    deviations = (values - values.mean(axis=0)).transpose(2, 1, 0)
    return deviations @ deviations.mT / (_N_DRAWS - 1)


def mean_and_covariance(fitted: FittedModel, x: Rows) -> tuple[np.ndarray, Float[np.ndarray, "rows rows *outputs"]]:
    """The diagonal is the predicted variance. Rows share the function's part of it, and each has its own noise."""
    if len(x) ** 2 * (x.shape[1] + len(fitted.targets.names)) > _MOST_CELLS:
        raise InputError(f"The covariance of {len(x):,} rows is too large. Ask for fewer, or use sample_functions.")
    if type(fitted.targets) is not Numbers:
        raise InputError(
            f"{type(fitted.targets).__name__} have no return_cov. Use sample_functions, which draws their f."
        )
    mean, std = fitted.distribution(x).mean_and_std()
    covariance, latent_std = _of_functions(fitted, np.nan_to_num(x)), fitted.distribution(np.nan_to_num(x), True).std
    shared = np.minimum(latent_std, std).reshape(len(x), -1).T
    factors = shared / np.sqrt(np.maximum(np.einsum("oii->oi", covariance), 1e-300))
    covariance = covariance * factors[:, :, None] * factors[:, None]
    np.einsum("oii->oi", covariance)[:] = std.reshape(len(x), -1).T ** 2
    return mean, covariance[0] if mean.ndim == 1 else covariance.transpose(1, 2, 0)
