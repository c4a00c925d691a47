"""Choosing what to measure next."""

from stratagp.decisions.active import most_informative
from stratagp.decisions.optimizer import Optimizer

__all__ = ["Optimizer", "most_informative"]
