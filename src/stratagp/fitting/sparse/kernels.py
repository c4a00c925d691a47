"""Builds kernels from their names, with starting values that suit the inputs."""

import math
from collections.abc import Callable, Sequence

from stratagp import kernels
from stratagp.common.checks import check_choice
from stratagp.common.errors import InputError
from stratagp.fitting.settings import DeepSettings, chooses_kernel
from stratagp.kernels import Kernel

KERNELS: dict[str, Callable[..., kernels.Kernel]] = {
    "rbf": kernels.RBF,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "rational_quadratic": kernels.RationalQuadratic,
    "periodic": kernels.Periodic,
    "linear": kernels.Linear,
    "white": kernels.White,
}


def kernel_from(kernel: str | kernels.Kernel, width: int, variance: float = 1.0) -> kernels.Kernel:
    """Make the named kernel, with starting values for `width` standardised inputs. A `Kernel` is returned as it is."""
    if isinstance(kernel, kernels.Kernel):
        return kernel
    check_choice("kernel (unless it is a stratagp.kernels.Kernel)", kernel, KERNELS)
    kind = KERNELS[kernel]
    if kind in (kernels.Linear, kernels.White):
        return kind(variance / width)
    # Rows lie about √(2 width) apart, so a lengthscale of 1 would leave wide inputs uncorrelated.
    lengthscale = math.sqrt(width)
    return kind(lengthscale, variance, period=4.0) if kind is kernels.Periodic else kind(lengthscale, variance)


def layer_kernels(
    settings: DeepSettings, widths_in: list[int], hidden_variance: float, last_variance: float
) -> list[Kernel]:
    """Return a kernel for each layer: those that the user gave, or else RBF kernels."""
    depth, given = len(widths_in), "rbf" if chooses_kernel(settings) else settings.kernel
    choices = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given] * depth
    if len(choices) != depth:
        raise InputError(f"kernel lists {len(choices)} kernels for {depth} layers. Give one, or one for each layer.")
    return list(map(kernel_from, choices, widths_in, [hidden_variance] * (depth - 1) + [last_variance]))
