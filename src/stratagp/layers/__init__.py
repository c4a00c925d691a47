"""The layers of a deep GP, and the families of q(u)."""

from stratagp.layers.base import GaussianLayer, Layer
from stratagp.layers.convolutional import ConvolutionalLayer
from stratagp.layers.gp import GPLayer, Heads
from stratagp.layers.latent import LatentLayer
from stratagp.layers.means import IdentityMean, LinearMean
from stratagp.layers.posteriors import FullPosterior, SharedPosterior
from stratagp.layers.warp import WarpLayer

__all__ = [
    "ConvolutionalLayer",
    "FullPosterior",
    "GPLayer",
    "GaussianLayer",
    "Heads",
    "IdentityMean",
    "LatentLayer",
    "Layer",
    "LinearMean",
    "SharedPosterior",
    "WarpLayer",
]
