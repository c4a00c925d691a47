"""How targets scatter around the last layer's functions."""

from stratagp.likelihoods.base import Likelihood
from stratagp.likelihoods.classes import Bernoulli, RobustMax, Softmax
from stratagp.likelihoods.continuous import Gaussian, Heteroscedastic, StudentT
from stratagp.likelihoods.counts import NegativeBinomial, Poisson

__all__ = [
    "Bernoulli",
    "Gaussian",
    "Heteroscedastic",
    "Likelihood",
    "NegativeBinomial",
    "Poisson",
    "RobustMax",
    "Softmax",
    "StudentT",
]
