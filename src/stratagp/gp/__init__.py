"""Exact GPs in NumPy and SciPy, which need no compilation. See docs/mathematics.md.

An `InputMap` turns rows into `Features`, `Hyperparameters` turn those into covariances, and a likelihood enters as
`Sites`. `evidence` fits the hyperparameters, and a `Posterior` is the result. The default model is in `deep`.
"""

from stratagp.gp.kernel import Features, Hyperparameters, InputMap
from stratagp.gp.posterior import Posterior
from stratagp.gp.sites import Sites

__all__ = ["Features", "Hyperparameters", "InputMap", "Posterior", "Sites"]
