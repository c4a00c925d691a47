"""Choosing the sparse deep GP's layers and training settings: for a table, for images, or as published."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import optax

from stratagp.core.batch import Batch
from stratagp.core.parameters import find_parts
from stratagp.fitting.contracts import Table
from stratagp.fitting.discover.cliffs import find_cliff
from stratagp.fitting.policy import MOST_FULL_OUTPUTS, SMALL_TABLE_ROWS, is_tuned, sparse_calibration
from stratagp.fitting.settings import DeepSettings, chooses_kernel, hidden_widths
from stratagp.fitting.sparse.initialise import Architecture, column_layer
from stratagp.fitting.sparse.kernels import layer_kernels
from stratagp.fitting.sparse.likelihoods import class_likelihood, number_likelihood
from stratagp.fitting.sparse.training import Training
from stratagp.kernels import RBF, Kernel, Linear, Matern52, White
from stratagp.layers import GPLayer
from stratagp.layers.cliff import CliffUnit
from stratagp.layers.columns import ColumnLayer, ColumnMaps
from stratagp.likelihoods import Likelihood
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models import DeepGP
from stratagp.models.image_stacks import default_depth, patches_by_layer
from stratagp.objectives import Objective, elbo, importance_weighted_bound
from stratagp.objectives.priors import with_lengthscale_prior

_FIRST_CHANNELS, _CHANNELS = 8, 24
# Adam with its usual β₂, as the published method uses. The training loop applies the learning rate.
_PLAIN_ADAM = optax.flatten(optax.adam(1.0))
_WIDEST_HIDDEN = 30
_WIDEST_UNNARROWED = 64
# A warp has six slopes for each input, which would overfit a table with fewer rows than this.
_FEWEST_WARPED_ROWS = 350
# With few inducing points and independent GPs for the classes, the full KL term makes a classifier too smooth.
_CLASS_KL_WEIGHT = 0.5


class SparsePlan(NamedTuple):
    """The layers of a sparse deep GP, the settings of its training, and the weight of the KL terms in its objective."""

    layers: Architecture
    training: Training
    kl_weight: float = 1.0

    def with_arguments(self, settings: DeepSettings) -> "SparsePlan":
        """Override the plan's values with any that the user has set."""

        def given(*names: str) -> dict[str, Any]:
            return {name: value for name in names if (value := getattr(settings, name)) not in (None, "auto")}

        training = replace(
            self.training, **given("learning_rate", "max_steps", "batch_size", "early_stopping", "dtype")
        )
        return SparsePlan(replace(self.layers, **given("n_inducing", "covariance")), training, self.kl_weight)


def _tuned_objective(settings: DeepSettings, classifies: bool, prior_std: float) -> tuple[Objective, float]:
    """Return the objective, and the weight of its KL terms. A kernel that the user chose gets the plain bound."""
    bound: Objective = importance_weighted_bound if settings.latent_dim else elbo
    if not chooses_kernel(settings):
        return bound, 1.0
    kl_weight = _CLASS_KL_WEIGHT if classifies else 1.0
    return with_lengthscale_prior(bound, prior_std, kl_weight), kl_weight


def _step_limit(n_rows: int, n_seen: int, is_slow_to_learn: bool) -> int:
    """Return the largest number of training steps.

    Large tables and latent variables are slow to learn, and get thousands. Among the others, the smallest get a few
    more, since their steps are cheap.
    """
    if is_slow_to_learn:
        return 4000 if n_rows < 20_000 else 10_000
    return int(np.clip(750_000 // n_seen, 800, 1000))


def _columns(settings: DeepSettings, table: Table, n_seen: int, seed: int) -> ColumnLayer | None:
    """Make the `ColumnLayer` for a table, with a unit for any cliff, or return None if the model should have none."""
    # Column maps would break the meaning of a user's periodic or linear kernel, and a one-layer model should be the
    # plain sparse GP.
    if not chooses_kernel(settings) or settings.latent_dim or not hidden_widths(settings, 2, 1):
        return None
    rows, classifies, cliff = table.design.rows, bool(table.n_classes), None
    has_shape = sparse_calibration(settings, classifies, rows) == "shape"
    if has_shape and n_seen == len(rows.x) and table.design.may_have_cliff:
        cliff = find_cliff(rows.subset(n_seen, seed))
    unit = None if cliff is None else CliffUnit.of(cliff)
    return column_layer(rows, table.inputs.categories, classifies, n_seen <= SMALL_TABLE_ROWS, seed, unit)


def _kernels(settings: DeepSettings, widths_in: list[int], classifies: bool, like: DeepGP | None) -> list[Kernel]:
    """Choose each layer's kernel. In an update, the last one has a linear term only if the model `like` has one."""
    # A small variance starts each hidden layer close to its linear mean. Logits need a wide range.
    variance, width = 10.0 if classifies else 1.0, widths_in[-1]
    kernels = layer_kernels(settings, widths_in, 0.05, variance)
    if chooses_kernel(settings):
        kernels[-1] = Matern52(np.sqrt(width), variance)
        if like is None or find_parts(Linear, like):
            # A linear term lets a trend continue beyond the data, and makes logistic regression a special case.
            kernels[-1] += Linear((5 if classifies else 0.1) / width)
    return kernels


def _table_plan(
    settings: DeepSettings, table: Table, likelihood: Likelihood, seed: int, n_seen: int, like: DeepGP | None
) -> SparsePlan:
    """Return the tuned plan for a table.

    The model's size follows from `n_seen`, the number of rows in all fits and updates so far. The number of steps also
    depends on the rows in `table`.
    """
    rows, classifies, has_latent = table.design.rows, bool(table.n_classes), settings.latent_dim > 0
    is_small, most_outputs = n_seen <= SMALL_TABLE_ROWS, 1 if settings.covariance == "shared" else MOST_FULL_OUTPUTS
    takes_natural_steps = not classifies and rows.y.shape[1] <= most_outputs

    columns = (
        _columns(settings, table, n_seen, seed) if like is None else next(iter(find_parts(ColumnLayer, like)), None)
    )
    width = (len(columns.sources) if columns else rows.x.shape[1]) + settings.latent_dim
    # A narrower hidden layer drops directions that may matter, so it is used only for very many inputs.
    hidden_width = width if width <= _WIDEST_UNNARROWED else _WIDEST_HIDDEN
    if like is not None and (earlier := find_parts(GPLayer, like.hidden)):
        hidden_width = earlier[0].noise_width
    widths = hidden_widths(settings, 2 if is_small or classifies or has_latent else 3, hidden_width)
    may_warp = bool(widths) and chooses_kernel(settings) and not find_parts(ColumnMaps, columns)
    layers = Architecture(
        likelihood,
        widths,
        _kernels(settings, [width, *widths], classifies, like),
        settings.ard,
        n_inducing=96 if is_small else 128,
        covariance="shared",
        last_covariance="full" if takes_natural_steps else None,
        latent_dim=settings.latent_dim,
        warp=may_warp and width <= _WIDEST_UNNARROWED and n_seen >= _FEWEST_WARPED_ROWS,
        columns=columns,
    )
    objective, kl_weight = _tuned_objective(settings, classifies, 0.7 if classifies else 1.0)
    training = Training(
        objective,
        learning_rate=0.03 if is_small and not has_latent else 0.02,
        max_steps=_step_limit(len(rows.x), n_seen, has_latent or not is_small),
        batch_size=256 if has_latent else 1024,
        natural_step=0.1 if takes_natural_steps else 0.0,
    )
    return SparsePlan(layers, training, kl_weight).with_arguments(settings)


def _image_plan(settings: DeepSettings, rows: Batch, likelihood: Likelihood, shape: tuple[int, ...]) -> SparsePlan:
    """Return the plan of a convolutional deep GP."""
    classifies = isinstance(likelihood, ClassLikelihood)
    channels = hidden_widths(settings, default_depth(shape), _CHANNELS)
    if settings.hidden_width is None and channels:
        channels[0] = _FIRST_CHANNELS
    widths_in = [patches.width for patches in patches_by_layer(shape, channels, rows.x.shape[1])]
    kernels = layer_kernels(settings, widths_in, 0.3, 10.0 if classifies else 1.0)
    layers = Architecture(likelihood, channels, kernels, settings.ard, 128, "shared", image_shape=shape)
    objective, kl_weight = _tuned_objective(settings, classifies, 0.7)
    # This is about 20 passes through the images. The tolerance is small, because the last few errors in a thousand
    # hardly change the objective.
    train = Training(objective, 0.02, int(np.clip(len(rows.x) // 6, 800, 20_000)), 128, tolerance=0.0003)
    return SparsePlan(layers, train, kl_weight).with_arguments(settings)


def baseline_plan(settings: DeepSettings, width: int, likelihood: Likelihood) -> SparsePlan:
    """Return the plan of the method as published, or that of approximate EP."""
    uses_ep, classifies = settings.inference == "aep", isinstance(likelihood, ClassLikelihood)
    width += settings.latent_dim
    widths = hidden_widths(settings, 2, min(width, _WIDEST_HIDDEN))
    objective = None if uses_ep else importance_weighted_bound if settings.latent_dim else elbo
    if settings.recipe == "published":
        n_inducing, kernels = 100, layer_kernels(settings, [width, *widths], 1.0, 1.0)
        if chooses_kernel(settings):
            kernels = [RBF() + White(1e-5)] * len(widths) + [RBF()]
        batch_size = 1000 if classifies else 10_000
        train = Training(
            objective,
            0.001 if uses_ep else 0.01,
            20_000,
            batch_size,
            anneal=False,
            early_stopping=False,
            dtype="float64",
            optimizer=_PLAIN_ADAM,
        )
    else:
        n_inducing, kernels = 64, layer_kernels(settings, [width, *widths], 0.05, 1.0)
        train = Training(objective, 0.02, 3000, 256, dtype="float64")
    layers = Architecture(likelihood, widths, kernels, settings.ard, n_inducing, "full", latent_dim=settings.latent_dim)
    return SparsePlan(replace(layers, matches_moments=uses_ep), train).with_arguments(settings)


def sparse_plan(
    settings: DeepSettings, table: Table, seed: int, n_seen: int = 0, like: DeepGP | None = None
) -> SparsePlan:
    """Choose the layers and the training settings.

    An update also passes `n_seen`, the number of rows in all fits so far, and `like`, a model whose form is kept.
    """
    rows = table.design.rows
    if table.n_classes:
        likelihood = class_likelihood(settings.likelihood, table.n_classes, is_tuned(settings))
    else:
        # EP's energy has no upper bound, and on repeated values it would drive the noise to zero, so it needs a floor.
        likelihood = number_likelihood(settings.likelihood, rows, is_tuned(settings) or settings.inference == "aep")
    if settings.image_shape:
        return _image_plan(settings, rows, likelihood, tuple(map(int, settings.image_shape)))
    if not is_tuned(settings):
        return baseline_plan(settings, rows.x.shape[1], likelihood)
    return _table_plan(settings, table, likelihood, seed, n_seen or len(rows.x), like)
