"""The covariance of a regression's predictions at several rows."""

import numpy as np
from jaxtyping import Float

from stratagp.common.errors import InputError
from stratagp.common.shapes import Rows
from stratagp.encoding.targets import Numbers
from stratagp.fitted.model import FittedModel
from stratagp.models.base import lead_of
from stratagp.models.functions import draws_of

Covariances = Float[np.ndarray, "outputs rows rows"]
_N_DRAWS = 1024
_MOST_CELLS = 5 * 10**8


def _of_functions(fitted: FittedModel, x: Rows) -> Covariances:
    """Return the covariance of f on the model's scale, estimated from function draws if there is no formula."""
    if (lead := lead_of(model := fitted.model)).only_numpy:
        covariance = lead.covariance(x) if hasattr(lead, "covariance") else None
    else:
        from stratagp.fitted.layer_covariance import covariance_of  # Imported here because it loads JAX.

        covariance = covariance_of(lead, x)
    if hasattr(model, "blended_covariance"):  # The default model of an earlier release.
        covariance = model.blended_covariance(x, covariance, fitted.predictor)
    if covariance is not None:
        return covariance
    values = draws_of(model, _N_DRAWS, 0).values(x)
    deviations = (values - values.mean(axis=0)).transpose(2, 1, 0)
    return deviations @ deviations.mT / (_N_DRAWS - 1)


def mean_and_covariance(fitted: FittedModel, x: Rows) -> tuple[np.ndarray, Float[np.ndarray, "rows rows *outputs"]]:
    """Return the predicted mean of y and its covariance between rows, in the user's units.

    The diagonal is the predicted variance, including the noise. The other entries come from the correlations of f,
    since each row's noise is independent.
    """
    if len(x) ** 2 * (x.shape[1] + len(fitted.targets.names)) > _MOST_CELLS:
        raise InputError(f"The covariance of {len(x):,} rows is too large. Ask for fewer, or use sample_functions.")
    if type(fitted.targets) is not Numbers:
        raise InputError(f"{type(fitted.targets).__name__} have no return_cov. Use sample_functions for joint draws.")
    mean, std = fitted.distribution(x).mean_and_std()
    covariance, latent_std = _of_functions(fitted, np.nan_to_num(x)), fitted.distribution(np.nan_to_num(x), True).std
    shared = np.minimum(latent_std, std).reshape(len(x), -1).T
    factors = shared / np.sqrt(np.maximum(np.einsum("oii->oi", covariance), 1e-300))
    covariance = covariance * factors[:, :, None] * factors[:, None]
    np.einsum("oii->oi", covariance)[:] = std.reshape(len(x), -1).T ** 2
    return mean, covariance[0] if mean.ndim == 1 else covariance.transpose(1, 2, 0)
