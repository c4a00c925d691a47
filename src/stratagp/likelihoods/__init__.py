"""Likelihoods, which say how the targets are distributed given the last layer's functions."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that JAX is loaded only if it is needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
