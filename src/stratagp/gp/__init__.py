"""The exact engine, in NumPy and SciPy, where no shape costs a compilation. See docs/mathematics.md.

An `InputMap` turns rows into `Features`, `Hyperparameters` turn those into covariances, and a likelihood enters as
`Sites`. `evidence` and `ascent` fit the hyperparameters and any hidden layer. A `Posterior` is the result for few rows,
and `LocalExperts` give its mean for many.
"""

from stratagp.gp.experts import LocalExperts
from stratagp.gp.kernel import Features, Hyperparameters, InputMap
from stratagp.gp.posterior import Posterior
from stratagp.gp.sites import Sites

__all__ = ["Features", "Hyperparameters", "InputMap", "LocalExperts", "Posterior", "Sites"]
