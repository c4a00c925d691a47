"""The fitted model, the files that store it, and the predictions and explanations that it gives."""

from stratagp.fitted.model import FittedModel

__all__ = ["FittedModel"]
