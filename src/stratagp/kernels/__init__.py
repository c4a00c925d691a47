"""Covariance functions (kernels) in JAX. Kernels can be added and multiplied with + and *."""

import lazy_loader

# Each name in __init__.pyi is imported on first use, so that JAX is loaded only if it is needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
