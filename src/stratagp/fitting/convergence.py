"""The warning about convergence. It has its own module because it needs scikit-learn, which most fits never import."""

from sklearn.exceptions import ConvergenceWarning

from stratagp.common.errors import FitWarning


class NotConverged(FitWarning, ConvergenceWarning):
    """Training reached its step limit while still improving."""
