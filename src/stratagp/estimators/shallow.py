"""The exact GP and Titsias's sparse GP."""

import os
from typing import Any

from stratagp.common.errors import InputError
from stratagp.core.arrays import bucket_above
from stratagp.estimators.arguments import kernel_from, seed_from
from stratagp.estimators.refinement import with_best_posterior
from stratagp.estimators.regressor import GPRegressor
from stratagp.estimators.sources import Job
from stratagp.likelihoods import Gaussian
from stratagp.models import ExactGP, Model, build_deep_gp
from stratagp.objectives import Objective, collapsed_bound, log_marginal_likelihood
from stratagp.training import History, Interrupted, fit

# A step holds about this many rows × rows arrays for each output.
_GRAM_COPIES = 10
_MOST_EXACT_BYTES = 8 * 2**30


def _exact_memory_limit() -> float:
    """Half of the machine's memory, and no more than a fit could get through in hours."""
    if not hasattr(os, "sysconf"):
        return _MOST_EXACT_BYTES
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2, _MOST_EXACT_BYTES)


def _maximise(estimator: Any, model: Any, job: Job, objective: Objective) -> tuple[Any, History]:
    return fit(
        model,
        job.data,
        objective,
        learning_rate=estimator.learning_rate,
        max_steps=estimator.max_steps,
        tolerance=0.002,
        dtype="float64",
        label="Training" if estimator.verbose else None,
        checkpoint=job.checkpoint,
    )


class ExactGPRegressor(GPRegressor):
    """The exact GP, for up to a few thousand rows. Its model file holds the training rows.

    Args:
        kernel: a name such as "rbf", or a `stratagp.kernels.Kernel` for standardised inputs.
        ard: whether each input gets its own lengthscale.
        max_steps: the most Adam steps. Training stops sooner once it converges.
        learning_rate: Adam's rate.
        random_state: has no effect, since nothing here is random.
        verbose: show progress on standard error.
    """

    def __init__(
        self,
        *,
        kernel: Any = "matern52",
        ard: bool = True,
        max_steps: int = 400,
        learning_rate: float = 0.1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.ard = ard
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.verbose = verbose

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        data = job.whole_table("An exact GP")
        (n_rows, width), n_outputs = data.x.shape, data.y.shape[1]
        needed = 8 * _GRAM_COPIES * n_outputs * n_rows**2
        if needed > _exact_memory_limit():
            raise InputError(
                f"An exact GP on {n_rows:,} rows needs about {needed / 2**30:,.0f} GiB of memory, and the limit is "
                f"{_exact_memory_limit() / 2**30:.0f} GiB. Use DeepGPRegressor or SparseGPRegressor instead."
            )
        kernel = kernel_from(self.kernel, width).for_width(width, self.ard)
        model = ExactGP(Gaussian().for_outputs(n_outputs), kernel, data.padded(bucket_above(n_rows)))
        return _maximise(self, model, job, log_marginal_likelihood)


class SparseGPRegressor(GPRegressor):
    """Titsias's collapsed sparse GP. Every step uses all rows, at a cost of rows × n_inducing².

    Args:
        n_inducing: the number of inducing points, started by k-means and then learnt.
        kernel: a name such as "rbf", or a `stratagp.kernels.Kernel` for standardised inputs.
        ard: whether each input gets its own lengthscale.
        max_steps: the most Adam steps. Training stops sooner once it converges.
        learning_rate: Adam's rate.
        random_state: seeds k-means.
        verbose: show progress on standard error.
    """

    def __init__(
        self,
        *,
        n_inducing: int = 128,
        kernel: Any = "matern52",
        ard: bool = True,
        max_steps: int = 1000,
        learning_rate: float = 0.05,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.ard = ard
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.verbose = verbose

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        data = job.whole_table("Titsias's sparse GP")
        model = build_deep_gp(
            data.x,
            Gaussian(),
            n_outputs=data.y.shape[1],
            kernel=kernel_from(self.kernel, data.x.shape[1]),
            ard=self.ard,
            n_inducing=self.n_inducing,
            seed=seed_from(self.random_state),
        )
        try:
            model, history = _maximise(self, model, job, collapsed_bound)
        except Interrupted as interrupted:
            # The collapsed bound never touches q(u), so without this the model would predict its prior.
            interrupted.model = with_best_posterior(interrupted.model, data.sample(20_000))
            raise
        return with_best_posterior(model, data), history
