"""The base class of kernels, layers and the models that JAX trains."""

import equinox as eqx

from stratagp.core.parts import Part


class Module(eqx.Module, Part):
    """A `Part` that is also an Equinox module. List it before any other base class."""

    # Equinox wraps each bound method in a pytree, which would take a third of the time of a small step or prediction.
    # So its attribute lookup is replaced by the plain one.
    __getattribute__ = object.__getattribute__
