"""Covariance functions. Add and multiply them with + and *."""

from stratagp.core.parameters import Fixed, PerInput, Positive
from stratagp.kernels.base import Kernel, OnColumns, Product, Sum
from stratagp.kernels.convolutional import Convolutional, Patches
from stratagp.kernels.nonstationary import Linear, Periodic, White
from stratagp.kernels.stationary import RBF, Matern12, Matern32, Matern52, RationalQuadratic, Stationary

__all__ = [
    "RBF",
    "Convolutional",
    "Fixed",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "OnColumns",
    "Patches",
    "PerInput",
    "Periodic",
    "Positive",
    "Product",
    "RationalQuadratic",
    "Stationary",
    "Sum",
    "White",
]
