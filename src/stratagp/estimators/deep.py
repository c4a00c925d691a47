"""The deep GP estimators."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from stratagp.core.errors import InputError
from stratagp.core.parameters import Fixed
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.classifier import GPClassifier
from stratagp.estimators.likelihood_choice import COUNT_LIKELIHOODS, class_likelihood, number_likelihood
from stratagp.estimators.memory import Memory
from stratagp.estimators.plan import kl_weight, make_plan
from stratagp.estimators.regressor import GPRegressor, read_noise
from stratagp.estimators.sources import Given, Job
from stratagp.estimators.stages import train_deep
from stratagp.estimators.targets import TargetScale, class_codes, in_order_of, read_labels, read_numbers
from stratagp.estimators.updating import Updatable
from stratagp.likelihoods import Likelihood
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import Model
from stratagp.objectives import Summary
from stratagp.tables.recording import has_moved
from stratagp.training import History, Interrupted

_ARGUMENTS = """

    An argument left at None or "auto" is chosen by `recipe`, from the table's size.

    Args:
        n_layers: the number of GP layers. 1 is the sparse variational GP.
        hidden_width: the width of every hidden layer, or a list with one width for each.
        n_inducing: inducing points in each layer.
        kernel: "rbf", "matern12", "matern32", "matern52", "rational_quadratic", "periodic", "linear", a
            `stratagp.kernels.Kernel` for standardised inputs, or a list with one for each layer.
        ard: whether each input gets its own lengthscale.
        likelihood: {likelihoods}
        covariance: the family of q(u): "full", as published, or "shared", which is faster.
        inference: "dsvi", doubly stochastic variational inference, or "aep", approximate expectation
            propagation, which needs RBF kernels.
        latent_dim: the number of latent inputs. 1 lets a numeric target have several modes.
        image_shape: (height, width) or (height, width, channels). The rows are then images, the layers are
            convolutional, and `hidden_width` counts channels.
        memory: the most training rows that the model keeps, and its file holds, for `partial_fit`.
        recipe: "tuned", or "published" for the settings of Salimbeni and Deisenroth (2017).
        max_steps: the most training steps.
        early_stopping: whether to stop on convergence. False runs all of `max_steps`.
        batch_size: the most rows in one step.
        learning_rate: Adam's rate.
        dtype: "float32" or "float64" in training. "auto" switches to float64 when float32 falls short.
        random_state: the seed. None gives another fit each time.
        verbose: show progress on standard error.
    """


class _DeepGP(Updatable):
    def __init__(
        self,
        *,
        n_layers: int | None = None,
        hidden_width: int | Sequence[int] | None = None,
        n_inducing: int | None = None,
        kernel: Any = "auto",
        ard: bool = True,
        likelihood: str | Likelihood = "auto",
        covariance: str = "auto",
        inference: str = "dsvi",
        latent_dim: int = 0,
        image_shape: Sequence[int] | None = None,
        memory: int = 2000,
        recipe: str = "tuned",
        max_steps: int | None = None,
        early_stopping: bool | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        dtype: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_layers = n_layers
        self.hidden_width = hidden_width
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.ard = ard
        self.likelihood = likelihood
        self.covariance = covariance
        self.inference = inference
        self.latent_dim = latent_dim
        self.image_shape = image_shape
        self.memory = memory
        self.recipe = recipe
        self.max_steps = max_steps
        self.early_stopping = early_stopping
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose

    def _is_tuned_dsvi(self) -> bool:
        return self.recipe == "tuned" and self.inference == "dsvi"

    def _image_shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.image_shape or ()))

    def _why_not_updatable(self) -> str:
        reasons = {"memory=0": not self.memory, "latent variables": self.latent_dim, "AEP": self.inference == "aep"}
        return next((reason for reason, holds in reasons.items() if holds), "")

    def _train_with(self, job: Job, fitted: dict[str, Any], likelihood: Likelihood) -> tuple[Model, History]:
        plan = make_plan(self, job.data, likelihood, job.earlier.n_seen if job.earlier else 0)
        model, history = train_deep(plan, job, likelihood, seed_from(self.random_state), self.verbose)
        try:
            fitted["_memory"] = self._remember(model, job, fitted)
        except KeyboardInterrupt:
            raise Interrupted(model, history) from None
        return model, history


class DeepGPRegressor(GPRegressor, _DeepGP):
    __doc__ = "A deep Gaussian process for one or several numeric targets." + _ARGUMENTS.format(
        likelihoods='"auto" (error bars calibrated on leave-one-out errors), "gaussian",\n'
        '            "heteroscedastic", "student_t", "poisson", "negative_binomial", or an object.'
    )

    def _has_counts(self) -> bool:
        return self.likelihood in tuple(COUNT_LIKELIHOODS) or isinstance(self.likelihood, CountLikelihood)

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        return self._train_with(job, fitted, number_likelihood(self.likelihood, job.data, self._is_tuned_dsvi()))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, noise_std: Any = None) -> Self:
        """Learn from more rows, without the earlier ones. The first call is a `fit`, and takes the same arguments."""
        self._partial_fit(Given(X, y, sample_weight, noise_std))
        return self

    def _own_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        values = read_numbers(given.y, n_rows)[1]
        return values, read_noise(given.noise_std, values.shape)

    def _with_remembered(self, given: Given, n_rows: int, memory: Memory) -> tuple[Given, np.ndarray]:
        values = in_order_of(self.target_names_, *read_numbers(given.y, n_rows))
        y = pl.DataFrame(np.vstack([values, memory.targets]), list(self.target_names_), orient="row")
        noise_std = np.vstack([read_noise(given.noise_std, values.shape), memory.noise_std])
        return Given(None, y, noise_std=noise_std if noise_std.any() else None), ~np.isnan(values).all(axis=1)

    def _keep_target_scale(self, fitted: dict[str, Any], drift: float) -> bool:
        (centre, scale), new = self._units(), fitted["_scale"]
        if has_moved(centre, scale, new.centre, new.scale, drift):
            return False
        known = np.multiply(new.usual_known_variance, np.divide(new.scale, scale) ** 2)
        fitted["_scale"] = TargetScale(centre, scale, known.tolist())
        return True

    def _carried_over(self, summary: Summary, fitted: dict[str, Any]) -> Summary:
        old, new = (
            np.array(self._units())[..., None],
            np.array([fitted["_scale"].centre, fitted["_scale"].scale])[..., None],
        )
        centre, ratio = (old[0] - new[0] + old[1] * summary.centre.value) / new[1], new[1] / old[1]
        slope, precision = summary.slope.value * ratio, summary.precision.value * ratio[..., None] ** 2
        return Summary(summary.anchors, *map(Fixed, (centre, slope, precision)))


class DeepGPClassifier(GPClassifier, _DeepGP):
    __doc__ = "A deep Gaussian process for two or more classes." + _ARGUMENTS.format(
        likelihoods='"softmax", "robustmax", "bernoulli" (two classes), or an object.'
    )

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        if self.latent_dim:
            raise InputError(
                "latent_dim is for numeric targets. Class probabilities can already favour several classes."
            )
        return self._train_with(job, fitted, self._likelihood_for(fitted["classes_"]))

    def _likelihood_for(self, classes: np.ndarray) -> Likelihood:
        return class_likelihood(self.likelihood, len(classes), self._is_tuned_dsvi())

    def _kl_weight(self) -> float:
        return kl_weight(self, classifies=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, and any new classes in them, without the earlier rows. The first call is a `fit`.

        `classes` may name classes that have not appeared yet. It is needed only if the first rows have just one.
        """
        self._partial_fit(Given(X, y, sample_weight, classes=classes))
        return self

    def _own_targets(self, given: Given, n_rows: int, fitted: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return self._model_targets(given, n_rows, fitted)

    def _with_remembered(self, given: Given, n_rows: int, memory: Memory) -> tuple[Given, np.ndarray]:
        known = self.classes_.tolist()

        def as_known(labels: np.ndarray, present: np.ndarray) -> list[Any]:
            """In the model's own spelling, since a later file may give "1" for 1."""
            codes = class_codes(self.classes_, labels, present)
            named = [known[code] if code >= 0 else label for code, label in zip(codes, labels.tolist(), strict=True)]
            return [label if has_one else None for label, has_one in zip(named, present, strict=True)]

        _, labels, present = read_labels(given.y, n_rows)
        y = as_known(labels, present) + [known[int(code)] for code in memory.targets[:, 0]]
        declared = np.ravel([] if given.classes is None else given.classes)
        classes = known + as_known(declared, np.ones(len(declared), bool))
        return Given(None, np.array(y, object), classes=np.array(classes, object)), present

    def _old_codes(self, fitted: dict[str, Any]) -> np.ndarray:
        return class_codes(self.classes_, fitted["classes_"], np.ones(len(fitted["classes_"]), bool))

    def _carried_over(self, summary: Summary, fitted: dict[str, Any]) -> Summary | None:
        """The summary says nothing about a new class."""
        classes, parts = fitted["classes_"], (summary.centre, summary.slope, summary.precision)
        if len(classes) == len(self.classes_):
            return summary
        if len(summary.centre.value) != len(self.classes_):
            return None  # The probit's one function has no counterpart among several classes.
        codes = self._old_codes(fitted)
        return Summary(
            summary.anchors, *(Fixed(np.concatenate([own.value, 0 * own.value[:1]])[codes]) for own in parts)
        )
