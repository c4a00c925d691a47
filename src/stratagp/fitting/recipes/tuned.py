"""The default plans, for tables and for images."""

from dataclasses import replace

import numpy as np

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.fitting.inducing import SMALL_TABLE_ROWS
from stratagp.fitting.plan import Context, Plan, Stage
from stratagp.fitting.recipes.baselines import WIDEST_HIDDEN
from stratagp.fitting.recipes.settings import DeepSettings, chooses_kernel, hidden_widths, layer_kernels, overridden
from stratagp.fitting.stages.calibrate import calibrate
from stratagp.fitting.stages.initialise import Architecture
from stratagp.fitting.stages.refine import Refine
from stratagp.fitting.stages.train import SolvePosterior, Train
from stratagp.kernels import Kernel, Linear, Matern52
from stratagp.likelihoods import Gaussian, Likelihood
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models import DeepGP
from stratagp.models.image_stacks import default_depth, patches_by_layer
from stratagp.objectives import Objective, elbo, importance_weighted_bound
from stratagp.objectives.priors import with_lengthscale_prior

# Each output's own covariance costs as much again as the last layer.
MOST_FULL_OUTPUTS = 4
_WIDEST_WARPED = 64
# A warp's six slopes for each input overfit a smaller table.
_FEWEST_WARPED_ROWS = 350
_FEWEST_CALIBRATED_ROWS = 40
_FEWEST_STAGED_STEPS = 200
# With few inducing points and independent classes, the full KL leaves a classifier too smooth.
_CLASS_KL_WEIGHT = 0.5
_FIRST_CHANNELS, _CHANNELS = 8, 24


def _objective(settings: DeepSettings, classifies: bool, prior_std: float) -> tuple[Objective, float]:
    """The objective, and the weight of its KL terms. A kernel that the user chose gets the plain bound."""
    bound: Objective = importance_weighted_bound if settings.latent_dim else elbo
    if not chooses_kernel(settings):
        return bound, 1.0
    kl_weight = _CLASS_KL_WEIGHT if classifies else 1.0
    return with_lengthscale_prior(bound, prior_std, kl_weight), kl_weight


def _kernels(settings: DeepSettings, widths_in: list[int], classifies: bool) -> list[Kernel]:
    # A small variance starts each hidden layer close to its linear mean. Logits need a wide range.
    variance, width = 10.0 if classifies else 1.0, widths_in[-1]
    kernels = layer_kernels(settings, widths_in, 0.05, variance)
    if chooses_kernel(settings):
        last = Matern52(np.sqrt(width), variance)
        # With a linear term, the classifier holds logistic regression as a special case.
        kernels[-1] = last + Linear(5 / width) if classifies else last
    return kernels


def _step_limit(n_rows: int, n_seen: int, has_latent: bool) -> int:
    """Steps on a tiny table are quick, and a latent layer needs long to pull the modes apart."""
    if n_seen <= SMALL_TABLE_ROWS and not has_latent:
        return int(np.clip(750_000 // n_seen, 800, 3000))
    return 4000 if n_rows < 20_000 else 10_000


def table_plan(
    settings: DeepSettings, rows: Batch, likelihood: Likelihood, context: Context, n_seen: int
) -> Plan[DeepGP]:
    """The model's size follows from all `n_seen` rows, and the number of steps from those at hand."""
    width, n_outputs, latent_dim = rows.x.shape[1], rows.y.shape[1], settings.latent_dim
    small, classifies = n_seen <= SMALL_TABLE_ROWS, isinstance(likelihood, ClassLikelihood)
    natural = not classifies and n_outputs <= (1 if settings.covariance == "shared" else MOST_FULL_OUTPUTS)

    depth = 2 if small or classifies or latent_dim else 3
    widths = hidden_widths(settings, depth, min(width + latent_dim, WIDEST_HIDDEN))
    layers = Architecture(
        likelihood,
        widths,
        _kernels(settings, [width + latent_dim, *widths], classifies),
        settings.ard,
        n_inducing=96 if small else 128,
        covariance="shared",
        last_covariance="full" if natural else None,
        latent_dim=latent_dim,
        # A warp would spoil what a periodic or linear kernel stands for.
        warp=bool(widths) and chooses_kernel(settings) and width <= _WIDEST_WARPED and n_seen >= _FEWEST_WARPED_ROWS,
    )
    objective, kl_weight = _objective(settings, classifies, 0.7 if classifies else 1.0)
    train = Train(
        objective,
        learning_rate=0.03 if small and not latent_dim else 0.02,
        max_steps=_step_limit(len(rows.x), n_seen, latent_dim > 0),
        batch_size=256 if latent_dim else 1024,
        natural_step=0.1 if natural else 0.0,
    )
    train = overridden(train, settings)

    later: list[Stage[DeepGP]] = []
    if natural and type(likelihood) is Gaussian and not latent_dim and train.max_steps >= _FEWEST_STAGED_STEPS:
        if settings.n_inducing is None and chooses_kernel(settings):
            refine = Refine(min(60, train.max_steps // 5), train.dtype, train.early_stopping)
            train, later = replace(train, max_steps=train.max_steps - refine.max_steps), [refine]
        if settings.likelihood == "auto" and n_seen >= _FEWEST_CALIBRATED_ROWS and not rows.known_variance.any():
            # The sample of a stream knows less than training has seen.
            later += [calibrate] if later or context.stream else [SolvePosterior(), calibrate]
    return Plan(overridden(layers, settings), (train, *later), kl_weight=kl_weight)


def image_plan(settings: DeepSettings, rows: Batch, likelihood: Likelihood, shape: tuple[int, ...]) -> Plan[DeepGP]:
    if settings.recipe != "tuned" or settings.inference != "dsvi" or settings.latent_dim:
        raise InputError("image_shape cannot be combined with recipe, inference or latent_dim.")
    classifies = isinstance(likelihood, ClassLikelihood)
    channels = hidden_widths(settings, default_depth(shape), _CHANNELS)
    if settings.hidden_width is None and channels:
        channels[0] = _FIRST_CHANNELS
    widths_in = [patches.width for patches in patches_by_layer(shape, channels, rows.x.shape[1])]
    kernels = layer_kernels(settings, widths_in, 0.3, 10.0 if classifies else 1.0)
    layers = Architecture(likelihood, channels, kernels, settings.ard, 128, "shared", image_shape=shape)
    objective, kl_weight = _objective(settings, classifies, 0.7)
    # Some 20 passes through the images. The last few errors in a thousand hardly show in the objective.
    train = Train(objective, 0.02, int(np.clip(len(rows.x) // 6, 800, 20_000)), 128, tolerance=0.0003)
    return Plan(overridden(layers, settings), (overridden(train, settings),), kl_weight=kl_weight)
