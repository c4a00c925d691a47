"""The one training loop."""

from stratagp.training.history import History
from stratagp.training.loop import Interrupted, fit

__all__ = ["History", "Interrupted", "fit"]
