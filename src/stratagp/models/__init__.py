"""Models, and the distribution that they predict."""

from stratagp.models.autoregressive import AutoregressiveGP
from stratagp.models.base import Model
from stratagp.models.building import build_deep_gp
from stratagp.models.deep import DeepGP
from stratagp.models.exact import ExactGP
from stratagp.models.moments import MomentMatchedGP
from stratagp.models.predictive import PredictiveDistribution
from stratagp.models.predictor import Predictor
from stratagp.models.stack import Stack

__all__ = [
    "AutoregressiveGP",
    "DeepGP",
    "ExactGP",
    "Model",
    "MomentMatchedGP",
    "PredictiveDistribution",
    "Predictor",
    "Stack",
    "build_deep_gp",
]
