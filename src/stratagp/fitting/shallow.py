"""The fits of the exact GP and of Titsias's sparse GP."""

from dataclasses import replace

from stratagp.common.errors import InputError
from stratagp.core.arrays import bucket_above
from stratagp.encoding.dataset import Dataset
from stratagp.fitting.contracts import Context, Table, Trained
from stratagp.fitting.sparse.inducing import with_best_posterior
from stratagp.fitting.sparse.kernels import kernel_from
from stratagp.fitting.sparse.training import Training
from stratagp.kernels import Kernel
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP, ExactGP, build_deep_gp
from stratagp.objectives import collapsed_bound, log_marginal_likelihood


def check_in_memory(data: Dataset, owner: str) -> None:
    if data.stream:
        raise InputError(f"{owner} needs every row in one process's memory. Use DeepGPRegressor for this table.")


def fit_exact(
    kernel: str | Kernel, ard: bool, max_steps: int, learning_rate: float, table: Table, context: Context
) -> Trained[ExactGP]:
    """Maximise the exact marginal likelihood."""
    rows = table.design.rows
    (n_rows, width), likelihood = rows.x.shape, Gaussian().for_outputs(rows.y.shape[1])
    model = ExactGP(likelihood, kernel_from(kernel, width).for_width(width, ard), rows.padded(bucket_above(n_rows)))
    training = Training(log_marginal_likelihood, learning_rate, max_steps, tolerance=0.002, dtype="float64")
    return training.run(model, rows, context)


def fit_titsias(
    kernel: str | Kernel,
    ard: bool,
    max_steps: int,
    learning_rate: float,
    n_inducing: int,
    table: Table,
    context: Context,
) -> Trained[DeepGP]:
    """Maximise the collapsed bound, and then solve for q(u), which does not appear in that bound."""
    rows, seed = table.design.rows, context.seed
    kernel, n_outputs = kernel_from(kernel, rows.x.shape[1]), rows.y.shape[1]
    model = build_deep_gp(
        rows.x, Gaussian(), n_outputs=n_outputs, kernel=kernel, ard=ard, n_inducing=n_inducing, seed=seed
    )
    training = Training(collapsed_bound, learning_rate, max_steps, tolerance=0.002, dtype="float64")
    if not (trained := training.run(model, rows, context)).is_interrupted:
        try:
            return replace(trained, model=with_best_posterior(trained.model, rows, seed))
        except KeyboardInterrupt:
            trained = trained.interrupted()
    # After Ctrl-C, q(u) is solved on a sample. Without any solve, the model would predict its prior.
    return replace(trained, model=with_best_posterior(trained.model, rows.subset(20_000), seed))
