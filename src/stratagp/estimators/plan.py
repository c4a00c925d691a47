"""From a deep estimator's arguments and the table's size to every setting of a fit. See docs/choosing.md."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stratagp.common.errors import InputError
from stratagp.core.batch import Batch
from stratagp.estimators.arguments import check_count, kernel_from
from stratagp.estimators.refinement import SMALL_TABLE_ROWS
from stratagp.kernels import RBF, Kernel, Linear, Matern52, White
from stratagp.likelihoods import Gaussian, Likelihood
from stratagp.likelihoods.base import ClassLikelihood
from stratagp.models.image_stacks import default_depth, patches_by_layer

_WIDEST_HIDDEN = 30
_WIDEST_WARPED = 64
# A warp's six slopes for each input overfit a smaller table.
_FEWEST_WARPED_ROWS = 350
# Each output's own covariance costs as much again as the last layer.
_MOST_FULL_OUTPUTS = 4
_FEWEST_CALIBRATED_ROWS = 40
_FEWEST_STAGED_STEPS = 200
# With few inducing points and independent classes, the full KL leaves a classifier too smooth.
_CLASS_KL_WEIGHT = 0.5
_FIRST_CHANNELS, _CHANNELS = 8, 24


@dataclass(frozen=True)
class Plan:
    building: dict[str, Any]  # for build_deep_gp
    training: dict[str, Any]  # for fit
    prior_std: float | None = None  # of the log lengthscales
    refine_steps: int = 0
    calibrates: bool = False
    matches_moments: bool = False
    kl_weight: float = 1.0

    @property
    def warm_steps(self) -> int:
        """For an update that starts from a trained model."""
        return min(self.training["max_steps"], max(self.training["max_steps"] // 5, 500))


def _chosen(arguments: Any, **defaults: Any) -> dict[str, Any]:
    """Each argument as the user gave it, or else its default."""
    given = {name: getattr(arguments, name) for name in defaults}
    return {name: defaults[name] if value is None or value == "auto" else value for name, value in given.items()}


def _hidden_widths(arguments: Any, depth: int, width: int) -> list[int]:
    given: Any = min(_WIDEST_HIDDEN, width) if arguments.hidden_width is None else arguments.hidden_width
    listed = isinstance(given, list | tuple | np.ndarray)
    for own in given if listed else [given]:
        check_count("hidden_width", own)
    widths = [int(own) for own in given] if listed else [int(given)] * ((arguments.n_layers or depth) - 1)
    if arguments.n_layers not in (None, len(widths) + 1):
        raise InputError(
            f"hidden_width lists {len(widths)} hidden layers, so n_layers must be {len(widths) + 1} or None."
        )
    return widths


def _given_kernels(choice: Any, widths_in: list[int], hidden_variance: float, last_variance: float) -> list[Kernel]:
    depth = len(widths_in)
    choices = list(choice) if isinstance(choice, list | tuple) else [choice] * depth
    if len(choices) != depth:
        raise InputError(f"kernel lists {len(choices)} kernels for {depth} layers. Give one, or one for each layer.")
    return list(map(kernel_from, choices, widths_in, [hidden_variance] * (depth - 1) + [last_variance]))


def _published_plan(arguments: Any, building: dict[str, Any], widths_in: list[int], classifies: bool) -> Plan:
    if arguments.kernel == "auto":
        building["kernel"] = [RBF() + White(1e-5)] * (len(widths_in) - 1) + [RBF()]
    else:
        building["kernel"] = _given_kernels(arguments.kernel, widths_in, 1.0, 1.0)
    batch_size = 1000 if classifies else 10_000
    training = _chosen(
        arguments,
        learning_rate=0.01,
        max_steps=20_000,
        batch_size=batch_size,
        early_stopping=False,
        dtype="float64",
    )
    return Plan(building | _chosen(arguments, n_inducing=100, covariance="full"), training | {"anneal": False})


def _ep_plan(arguments: Any, building: dict[str, Any], widths_in: list[int], classifies: bool) -> Plan:
    if arguments.dtype == "float32":
        raise InputError('Approximate EP loses its variances to rounding in float32. Leave dtype as "auto".')
    if arguments.recipe == "published":
        return replace(_published_plan(arguments, building, widths_in, classifies), matches_moments=True)
    building["kernel"] = _tuned_kernels("rbf" if arguments.kernel == "auto" else arguments.kernel, widths_in, False)
    building |= _chosen(arguments, n_inducing=64, covariance="full")
    training = _chosen(
        arguments, learning_rate=0.02, max_steps=3000, batch_size=256, early_stopping=True, dtype="float64"
    )
    return Plan(building, training, matches_moments=True)


def _tuned_kernels(choice: Any, widths_in: list[int], classifies: bool) -> list[Kernel]:
    # A small variance starts each hidden layer close to its linear mean. Logits need a wide range.
    hidden_variance, last_variance, width = 0.05, 10.0 if classifies else 1.0, widths_in[-1]
    if choice != "auto":
        return _given_kernels(choice, widths_in, hidden_variance, last_variance)
    last: Kernel = Matern52(np.sqrt(width), last_variance)
    hidden = [kernel_from("rbf", own, hidden_variance) for own in widths_in[:-1]]
    # With a linear term, the classifier holds logistic regression as a special case.
    return [*hidden, last + Linear(5 / width) if classifies else last]


def _step_limit(n_rows: int, has_latent: bool) -> int:
    """Steps on a tiny table are quick, and a latent layer needs long to pull the modes apart."""
    if n_rows <= SMALL_TABLE_ROWS and not has_latent:
        return int(np.clip(750_000 // n_rows, 800, 3000))
    return 4000 if n_rows < 20_000 else 10_000


def kl_weight(arguments: Any, classifies: bool) -> float:
    is_default = (arguments.recipe, arguments.inference) == ("tuned", "dsvi") and arguments.kernel == "auto"
    return _CLASS_KL_WEIGHT if classifies and is_default else 1.0


def may_log(arguments: Any, n_outputs: int) -> bool:
    """Not if the user has said what form the function or its noise has, since that holds in the target's own units."""
    is_default = (arguments.recipe, arguments.inference, arguments.likelihood) == ("tuned", "dsvi", "auto")
    return (
        is_default and arguments.kernel == "auto" and arguments.image_shape is None and n_outputs <= _MOST_FULL_OUTPUTS
    )


def _image_plan(arguments: Any, data: Batch, likelihood: Likelihood) -> Plan:
    if arguments.recipe != "tuned" or arguments.inference != "dsvi" or arguments.latent_dim:
        raise InputError("image_shape cannot be combined with recipe, inference or latent_dim.")
    classifies, shape = isinstance(likelihood, ClassLikelihood), tuple(arguments.image_shape)
    channels = _hidden_widths(arguments, default_depth(shape), _CHANNELS)
    if arguments.hidden_width is None and channels:
        channels[0] = _FIRST_CHANNELS
    widths_in = [patches.width for patches in patches_by_layer(shape, channels, data.x.shape[1])]
    choice = "rbf" if arguments.kernel == "auto" else arguments.kernel
    building = _chosen(arguments, n_inducing=128, covariance="shared") | {
        "n_outputs": data.y.shape[1],
        "hidden_widths": channels,
        "ard": arguments.ard,
        "latent_dim": 0,
        "image_shape": shape,
        "kernel": _given_kernels(choice, widths_in, 0.3, 10.0 if classifies else 1.0),
    }
    # Some 20 passes through the images.
    max_steps = int(np.clip(len(data.x) // 6, 800, 20_000))
    training = _chosen(
        arguments, learning_rate=0.02, max_steps=max_steps, batch_size=128, early_stopping=True, dtype="auto"
    )
    # The last few errors in a thousand hardly show in the objective.
    training["tolerance"] = 0.0003
    return Plan(
        building, training, 0.7 if arguments.kernel == "auto" else None, kl_weight=kl_weight(arguments, classifies)
    )


def make_plan(arguments: Any, data: Batch, likelihood: Likelihood, n_seen: int = 0) -> Plan:
    """`arguments` is the estimator. Whatever it leaves at None or "auto" is chosen here.

    In an update, the model's size follows from all `n_seen` rows, and the number of steps from those at hand.
    """
    if arguments.image_shape is not None:
        return _image_plan(arguments, data, likelihood)
    n_rows, width, n_outputs = n_seen or len(data.x), data.x.shape[1], data.y.shape[1]
    published, small = arguments.recipe == "published", n_rows <= SMALL_TABLE_ROWS
    classifies, latent_dim = isinstance(likelihood, ClassLikelihood), arguments.latent_dim or 0
    uses_ep = arguments.inference == "aep"
    depth = 2 if small or published or classifies or latent_dim or uses_ep else 3
    widths = _hidden_widths(arguments, depth, width + latent_dim)
    widths_in = [width + latent_dim, *widths]
    building = {
        "n_outputs": n_outputs,
        "hidden_widths": widths,
        "ard": arguments.ard,
        "latent_dim": latent_dim,
    }
    if uses_ep:
        return _ep_plan(arguments, building, widths_in, classifies)
    if published:
        return _published_plan(arguments, building, widths_in, classifies)

    own_kernel = arguments.kernel != "auto"
    few_outputs = n_outputs <= _MOST_FULL_OUTPUTS and not classifies
    natural = few_outputs and (n_outputs == 1 or arguments.covariance != "shared")
    building |= _chosen(arguments, n_inducing=96 if small else 128, covariance="shared")
    building["last_covariance"] = "full" if natural else None
    building["kernel"] = _tuned_kernels(arguments.kernel, widths_in, classifies)
    # A warp would spoil what a periodic or linear kernel stands for.
    building["warp"] = bool(widths) and not own_kernel and width <= _WIDEST_WARPED and n_rows >= _FEWEST_WARPED_ROWS
    training = _chosen(
        arguments,
        learning_rate=0.03 if small and not latent_dim else 0.02,
        max_steps=_step_limit(n_rows if small else max(len(data.x), SMALL_TABLE_ROWS + 1), latent_dim > 0),
        batch_size=256 if latent_dim else 1024,
        early_stopping=True,
        dtype="auto",
    )
    training["natural_step"] = 0.1 if natural else 0.0

    staged = (
        natural and type(likelihood) is Gaussian and not latent_dim and training["max_steps"] >= _FEWEST_STAGED_STEPS
    )
    refines = staged and arguments.n_inducing is None and not own_kernel
    refine_steps = min(60, training["max_steps"] // 5) if refines else 0
    training["max_steps"] -= refine_steps
    calibrates = (
        staged
        and arguments.likelihood == "auto"
        and n_rows >= _FEWEST_CALIBRATED_ROWS
        and not data.known_variance.any()
    )
    prior_std = None if own_kernel else 0.7 if classifies else 1.0
    return Plan(building, training, prior_std, refine_steps, calibrates, kl_weight=kl_weight(arguments, classifies))
