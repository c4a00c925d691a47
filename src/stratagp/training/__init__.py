"""The one training loop."""

from stratagp.training.checkpoints import Checkpoint
from stratagp.training.history import History
from stratagp.training.loop import Interrupted, fit

__all__ = ["Checkpoint", "History", "Interrupted", "fit"]
