"""The scikit-learn estimators, which take raw tables and choose their own settings."""

from stratagp.estimators.autoregressive import AutoregressiveGPRegressor
from stratagp.estimators.deep import DeepGPClassifier, DeepGPRegressor
from stratagp.estimators.loading import load
from stratagp.estimators.shallow import ExactGPRegressor, SparseGPRegressor

__all__ = [
    "AutoregressiveGPRegressor",
    "DeepGPClassifier",
    "DeepGPRegressor",
    "ExactGPRegressor",
    "SparseGPRegressor",
    "load",
]
