"""Builds likelihoods from their names, with starting values that suit the targets."""

import numpy as np

from stratagp.common.checks import check_choice
from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.fitting.coverage import rounding_variance
from stratagp.likelihoods import (
    Bernoulli,
    Gaussian,
    Heteroscedastic,
    Likelihood,
    NegativeBinomial,
    Poisson,
    RobustMax,
    Softmax,
    StudentT,
)
from stratagp.likelihoods.base import ClassLikelihood, NumberLikelihood

COUNT_LIKELIHOODS = {"poisson": Poisson, "negative_binomial": NegativeBinomial}


def number_likelihood(choice: str | Likelihood, data: Batch, floors_noise: bool) -> Likelihood:
    """Make the named likelihood for numeric targets. A likelihood object is returned as it is.

    With `floors_noise`, the noise of "auto" cannot fall below the variance that the targets' rounding implies.
    """
    if isinstance(choice, NumberLikelihood):
        return choice
    names = ("auto", "gaussian", "heteroscedastic", "student_t", *COUNT_LIKELIHOODS, "noise_free")
    check_choice("likelihood", choice, names)
    if isinstance(choice, str) and choice in COUNT_LIKELIHOODS:
        weight = data.weight[:, None] * data.observed
        return COUNT_LIKELIHOODS[choice]((np.sum(weight * data.y, axis=0) + 0.5) / weight.sum(axis=0))
    if choice == "noise_free":
        raise InputError("A model that was fitted with noise cannot become noise-free in an update. Fit it again.")
    if choice == "student_t":
        return StudentT()
    if choice == "heteroscedastic":
        return Heteroscedastic(floor=rounding_variance(data))
    return Gaussian(floor=rounding_variance(data)) if choice == "auto" and floors_noise else Gaussian()


def class_likelihood(choice: str | Likelihood, n_classes: int, tuned: bool) -> Likelihood:
    """Make the named likelihood for classes, or check that a given one has the right number of classes."""
    if choice == "auto":
        choice = "softmax" if tuned else "bernoulli" if n_classes == 2 else "robustmax"
    if not isinstance(choice, ClassLikelihood):
        check_choice("likelihood", choice, ("auto", "softmax", "robustmax", "bernoulli"))
        choice = (
            Bernoulli()
            if choice == "bernoulli"
            else {"softmax": Softmax, "robustmax": RobustMax}[str(choice)](n_classes)
        )
    if (expected := getattr(choice, "n_classes", 2 if isinstance(choice, Bernoulli) else n_classes)) != n_classes:
        raise InputError(f'This likelihood is for {expected} classes, but y has {n_classes}. Use "softmax".')
    return choice
