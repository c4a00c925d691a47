"""Choosing what to measure next: Bayesian optimisation (`Optimizer`) and active learning (`most_informative`).

These terms are used throughout the package:

- A *run* is one experiment: a point, and the results that were measured there.
- An *outcome* is a measured quantity, with its goal or its limits.
- A point's *codes* are its inputs as numbers: the value of each numeric input, and the index of each category's level.
- A point's *features* are what a kernel sees: standardised numbers, indicators and descriptors.
- A *belief* is the posterior for one outcome, which is an equally weighted mixture of exact GPs.
- A *recipe* is the point that the model recommends.
"""

from stratagp.decisions.active import most_informative
from stratagp.decisions.optimizer import Optimizer

__all__ = ["Optimizer", "most_informative"]
