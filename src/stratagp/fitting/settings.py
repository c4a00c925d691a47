"""The arguments of the deep estimators, and the values that can be derived from them without any data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from stratagp.common.checks import check_count
from stratagp.common.errors import InputError

if TYPE_CHECKING:
    from stratagp.kernels import Kernel
    from stratagp.likelihoods import Likelihood

NOISE_FREE = "noise_free"


@dataclass(kw_only=True, repr=False, eq=False)
class DeepSettings:
    effort: str = "normal"
    n_layers: int | None = None
    hidden_width: int | Sequence[int] | None = None
    n_inducing: int | None = None
    kernel: "str | Kernel | Sequence[str | Kernel]" = "auto"
    ard: bool = True
    likelihood: "str | Likelihood" = "auto"
    covariance: str = "auto"
    inference: str = "dsvi"
    latent_dim: int = 0
    image_shape: Sequence[int] | None = None
    monotonic_cst: Any = None
    circular: Any = None
    text: Any = None
    memory: int | None = None
    keep_rows: bool = False
    recipe: str = "tuned"
    max_steps: int | None = None
    max_seconds: float | None = None
    early_stopping: bool | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    dtype: str = "auto"
    device: str = "auto"
    random_state: Any = 0
    verbose: bool = False


def chooses_kernel(settings: DeepSettings) -> bool:
    """Return whether the kernel is "auto", and so is chosen by the fit."""
    return isinstance(settings.kernel, str) and settings.kernel == "auto"


def hidden_widths(settings: DeepSettings, depth: int, width: int) -> list[int]:
    """Return the widths of the hidden layers. `depth` and `width` are the defaults for what the user did not set."""
    given = width if settings.hidden_width is None else settings.hidden_width
    if not isinstance(given, Sequence | np.ndarray):
        check_count("hidden_width", given)
        return [int(given)] * ((settings.n_layers or depth) - 1)
    for listed in given:
        check_count("hidden_width", listed)
    if settings.n_layers not in (None, len(given) + 1):
        raise InputError(
            f"hidden_width lists {len(given)} hidden layers, so n_layers must be {len(given) + 1} or None."
        )
    return list(map(int, given))
