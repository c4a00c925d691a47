"""Covariance functions. Add and multiply them with + and *."""

from stratagp.core.parameters import Fixed, PerInput, Positive
from stratagp.kernels.base import Kernel, Product, Sum
from stratagp.kernels.other import Linear, Periodic, White
from stratagp.kernels.stationary import RBF, Matern12, Matern32, Matern52, RationalQuadratic, Stationary

__all__ = [
    "RBF",
    "Fixed",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "PerInput",
    "Periodic",
    "Positive",
    "Product",
    "RationalQuadratic",
    "Stationary",
    "Sum",
    "White",
]
