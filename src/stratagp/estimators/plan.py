"""From a deep estimator's arguments and the table's size to every setting of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from stratagp.core.batch import Batch
from stratagp.core.errors import InputError
from stratagp.estimators.arguments import check_choice, check_count, kernel_from
from stratagp.estimators.knobs import K
from stratagp.estimators.refinement import SMALL_TABLE_ROWS
from stratagp.kernels import RBF, Kernel, White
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
from stratagp.likelihoods.real import SMALLEST_NOISE

COUNT_LIKELIHOODS = {"poisson": Poisson, "negative_binomial": NegativeBinomial}
_WIDEST_HIDDEN = 30
_WIDEST_WARPED = 64
_MOST_RATING_LEVELS = 12
# Each output's own covariance costs as much again as the last layer.
_MOST_FULL_OUTPUTS = 4
_FEWEST_CALIBRATED_ROWS = 40


def rounding_variance(data: Batch) -> Float[np.ndarray, " outputs"]:
    """step² / 12 for a target with a few, often repeated levels, so that the density cannot spike on them."""
    floors = np.full(data.y.shape[1], SMALLEST_NOISE)
    for output, (values, observed) in enumerate(zip(data.y.T, data.observed.T, strict=True)):
        levels = np.unique(values[observed > 0])
        if 3 <= len(levels) <= min(_MOST_RATING_LEVELS, observed.sum() / 10):
            floors[output] = max(np.diff(levels).min() ** 2 / 12, SMALLEST_NOISE)
    return floors


def number_likelihood(choice: Any, data: Batch, recipe: str) -> Likelihood:
    if isinstance(choice, NumberLikelihood):
        return choice
    check_choice(
        "likelihood", choice, ("auto", "gaussian", "heteroscedastic", "student_t", *COUNT_LIKELIHOODS)
    )
    if choice in COUNT_LIKELIHOODS:
        weight = data.weight[:, None] * data.observed
        return COUNT_LIKELIHOODS[choice]((np.sum(weight * data.y, axis=0) + 0.5) / weight.sum(axis=0))
    if choice == "student_t":
        return StudentT()
    if choice == "heteroscedastic":
        return Heteroscedastic(floor=rounding_variance(data))
    return Gaussian(floor=rounding_variance(data)) if choice == "auto" and recipe == "tuned" else Gaussian()


def class_likelihood(choice: Any, n_classes: int, recipe: str) -> Likelihood:
    if choice == "auto":
        choice = "softmax" if recipe == "tuned" else "bernoulli" if n_classes == 2 else "robustmax"
    if not isinstance(choice, ClassLikelihood):
        check_choice("likelihood", choice, ("auto", "softmax", "robustmax", "bernoulli"))
        choice = (
            Bernoulli()
            if choice == "bernoulli"
            else {"softmax": Softmax, "robustmax": RobustMax}[choice](n_classes)
        )
    if (
        expected := getattr(choice, "n_classes", 2 if isinstance(choice, Bernoulli) else n_classes)
    ) != n_classes:
        raise InputError(f'This likelihood is for {expected} classes, but y has {n_classes}. Use "softmax".')
    return choice


def _hidden_widths(arguments: Any, depth: int, width: int) -> list[int]:
    given = min(_WIDEST_HIDDEN, width) if arguments.hidden_width is None else arguments.hidden_width
    widths = list(given) if np.ndim(given) else [given] * ((arguments.n_layers or depth) - 1)
    for own in [*widths, *np.ravel(given)]:
        check_count("hidden_width", own)
    if arguments.n_layers not in (None, len(widths) + 1):
        raise InputError(
            f"hidden_width lists {len(widths)} hidden layers, so n_layers must be {len(widths) + 1} or None."
        )
    return [int(own) for own in widths]


def _kernels(choice: Any, widths_in: list[int], published: bool, last_variance: float) -> list[Kernel]:
    depth = len(widths_in)
    if published and choice == "auto":
        return [RBF() + White(1e-5)] * (depth - 1) + [RBF()]
    choices = list(choice) if isinstance(choice, list | tuple) else [choice] * depth
    if len(choices) != depth:
        raise InputError(
            f"kernel lists {len(choices)} kernels for {depth} layers. Give one, or one for each layer."
        )
    # A small variance starts each hidden layer close to its linear mean.
    hidden = [
        kernel_from("rbf" if own == "auto" else own, width, 1.0 if published else K.get("hv", 0.05))
        for own, width in zip(choices[:-1], widths_in, strict=False)
    ]
    return [*hidden, kernel_from(choices[-1], widths_in[-1], last_variance)]


@dataclass(frozen=True)
class Plan:
    building: dict[str, Any]  # for build_deep_gp
    training: dict[str, Any]  # for fit
    refine_steps: int
    calibrates: bool


def make_plan(arguments: Any, data: Batch, likelihood: Likelihood) -> Plan:
    """`arguments` is the estimator. Whatever it leaves at None or "auto" is chosen here."""

    def chosen(name: str, default: Any) -> Any:
        value = getattr(arguments, name)
        return default if value is None or value == "auto" else value

    (n_rows, width), n_outputs = data.x.shape, data.y.shape[1]
    published, small = arguments.recipe == "published", n_rows <= SMALL_TABLE_ROWS
    classifies, latent_dim = isinstance(likelihood, ClassLikelihood), arguments.latent_dim or 0
    widths = _hidden_widths(arguments, 2 if small or published or classifies else 3, width + latent_dim)
    own_kernel = arguments.kernel != "auto"
    kernels = _kernels(
        arguments.kernel,
        [width + latent_dim, *widths],
        published,
        K.get("cv", 10.0) if classifies and not published else 1.0,
    )
    building = {
        "n_outputs": n_outputs,
        "hidden_widths": widths,
        "kernel": kernels,
        "ard": arguments.ard,
        "latent_dim": latent_dim,
    }
    if published:
        building |= {"n_inducing": chosen("n_inducing", 100), "covariance": chosen("covariance", "full")}
        training = {
            "learning_rate": chosen("learning_rate", 0.01),
            "max_steps": chosen("max_steps", 20_000),
            "batch_size": chosen("batch_size", 1000 if classifies else 10_000),
            "early_stopping": chosen("early_stopping", False),
            "dtype": chosen("dtype", "float64"),
            "anneal": False,
        }
        return Plan(building, training, refine_steps=0, calibrates=False)

    few_outputs = likelihood.n_functions(n_outputs) <= _MOST_FULL_OUTPUTS and not classifies
    building |= {
        "n_inducing": chosen("n_inducing", K.get("M", 128)),
        "covariance": chosen("covariance", "shared"),
        "last_covariance": chosen("covariance", "full" if few_outputs else "shared"),
        # A warp would spoil what a periodic or linear kernel stands for.
        "warp": bool(widths) and not own_kernel and width <= _WIDEST_WARPED and K.get("warp", True),
    }
    natural = few_outputs and (n_outputs == 1 or building["last_covariance"] == "full")
    # A step on a tiny table is quick, and a latent layer needs long to pull its modes apart.
    steps = chosen(
        "max_steps",
        K.get("S")
        or (4000 if latent_dim or n_rows <= 128 else 1200 if small else 8000 if n_rows < 20_000 else 16_000),
    )
    gaussian = type(likelihood) is Gaussian and not latent_dim
    refines = (
        gaussian
        and few_outputs
        and arguments.n_inducing is None
        and arguments.covariance == "auto"
        and not own_kernel
    )
    refine_steps = min(60, steps // 10) if refines and steps >= 200 else 0
    training = {
        "learning_rate": chosen("learning_rate", K.get("lr", 0.02)),
        "natural_step": 0.1 if natural else 0.0,
        "max_steps": steps - refine_steps,
        "batch_size": chosen("batch_size", 1024),
        "early_stopping": chosen("early_stopping", True),
        "dtype": arguments.dtype,
    }
    knows_noise = bool(data.known_variance.any())
    calibrates = (
        gaussian and arguments.likelihood == "auto" and not knows_noise and n_rows >= _FEWEST_CALIBRATED_ROWS
    )
    return Plan(building, training, refine_steps, calibrates and natural and steps >= 200)
