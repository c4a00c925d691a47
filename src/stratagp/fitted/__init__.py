"""A fitted model, and all that can be asked of it."""

from stratagp.fitted.model import FittedModel

__all__ = ["FittedModel"]
