"""How targets scatter around the last layer's functions."""

from stratagp.likelihoods.base import Likelihood
from stratagp.likelihoods.classes import Bernoulli, RobustMax, Softmax
from stratagp.likelihoods.counts import NegativeBinomial, Poisson
from stratagp.likelihoods.real import Gaussian, Heteroscedastic, StudentT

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
