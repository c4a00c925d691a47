"""The deep GP estimators."""

from collections.abc import Sequence
from typing import Any

from stratagp.common.errors import InputError
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.likelihood_choice import COUNT_LIKELIHOODS, class_likelihood, number_likelihood
from stratagp.estimators.plan import kl_weight, make_plan, may_log
from stratagp.estimators.sources import Job
from stratagp.estimators.stages import train_deep
from stratagp.estimators.updated_targets import UpdatableClassifier, UpdatableRegressor
from stratagp.estimators.updating import Updatable
from stratagp.likelihoods import Likelihood
from stratagp.likelihoods.counts import CountLikelihood
from stratagp.models import Model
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


class DeepGPRegressor(UpdatableRegressor, _DeepGP):
    __doc__ = "A deep Gaussian process for one or several numeric targets." + _ARGUMENTS.format(
        likelihoods='"auto" (a logarithm for a skewed target, and error bars calibrated on leave-one-out errors),\n'
        '            "gaussian", "heteroscedastic", "student_t", "poisson", "negative_binomial", or an object.'
    )

    def _has_counts(self) -> bool:
        return self.likelihood in tuple(COUNT_LIKELIHOODS) or isinstance(self.likelihood, CountLikelihood)

    def _may_log(self, n_targets: int) -> bool:
        return may_log(self, n_targets)

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        return self._train_with(job, fitted, number_likelihood(self.likelihood, job.data, self._is_tuned_dsvi()))


class DeepGPClassifier(UpdatableClassifier, _DeepGP):
    __doc__ = "A deep Gaussian process for two or more classes." + _ARGUMENTS.format(
        likelihoods='"softmax", "robustmax", "bernoulli" (two classes), or an object.'
    )

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        if self.latent_dim:
            raise InputError(
                "latent_dim is for numeric targets. Class probabilities can already favour several classes."
            )
        return self._train_with(
            job, fitted, class_likelihood(self.likelihood, len(fitted["classes_"]), self._is_tuned_dsvi())
        )

    def _kl_weight(self) -> float:
        return kl_weight(self, classifies=True)
