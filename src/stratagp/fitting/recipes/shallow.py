"""The recipes of the exact GP and of Titsias's sparse GP."""

import os
from dataclasses import dataclass

from stratagp.common.errors import InputError
from stratagp.core.arrays import bucket_above
from stratagp.core.batch import Batch
from stratagp.encoding.targets import TargetEncoder
from stratagp.fitting.plan import Context, Plan, Progress, Recipe
from stratagp.fitting.recipes.kernels import kernel_from
from stratagp.fitting.stages.train import SolvePosterior, Train
from stratagp.kernels import Kernel
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP, ExactGP, build_deep_gp
from stratagp.objectives import Objective, collapsed_bound, log_marginal_likelihood

# A step holds about this many rows × rows arrays for each output.
_GRAM_COPIES = 10
_MOST_BYTES = 8 * 2**30


def check_memory(what: str, n_bytes: float, remedy: str) -> None:
    """The limit is half of the machine's memory, and no more than a fit could get through in hours."""
    limit: float = _MOST_BYTES
    if hasattr(os, "sysconf"):
        limit = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2, limit)
    if n_bytes > limit:
        raise InputError(
            f"{what} needs about {n_bytes / 2**30:,.0f} GiB of memory, and the limit is {limit / 2**30:.0f} GiB. "
            + remedy
        )


@dataclass(frozen=True)
class _WholeTable:
    kernel: str | Kernel
    ard: bool
    max_steps: int
    learning_rate: float

    def train(self, objective: Objective, owner: str, context: Context) -> Train:
        if context.stream:
            raise InputError(f"{owner} needs every row in one process's memory. Use DeepGPRegressor for this table.")
        return Train(objective, self.learning_rate, self.max_steps, tolerance=0.002, dtype="float64")


class ExactRecipe(_WholeTable, Recipe[ExactGP]):
    def plan(self, rows: Batch, targets: TargetEncoder, context: Context) -> Plan[ExactGP]:
        train = self.train(log_marginal_likelihood, "An exact GP", context)
        n_bytes = 8 * _GRAM_COPIES * rows.y.shape[1] * len(rows.x) ** 2
        check_memory(
            f"An exact GP on {len(rows.x):,} rows", n_bytes, "Use DeepGPRegressor or SparseGPRegressor instead."
        )
        return Plan(self._initialise, (train,))

    def _initialise(self, rows: Batch, context: Context) -> Progress[ExactGP]:
        n_rows, width = rows.x.shape
        kernel = kernel_from(self.kernel, width).for_width(width, self.ard)
        return Progress(ExactGP(Gaussian().for_outputs(rows.y.shape[1]), kernel, rows.padded(bucket_above(n_rows))))


@dataclass(frozen=True)
class SparseRecipe(_WholeTable, Recipe[DeepGP]):
    n_inducing: int

    def plan(self, rows: Batch, targets: TargetEncoder, context: Context) -> Plan[DeepGP]:
        train = self.train(collapsed_bound, "Titsias's sparse GP", context)
        # The collapsed bound never touches q(u), so without solving for it the model would predict its prior.
        return Plan(self._initialise, (train, SolvePosterior()), salvage=SolvePosterior(20_000))

    def _initialise(self, rows: Batch, context: Context) -> Progress[DeepGP]:
        model = build_deep_gp(
            rows.x,
            Gaussian(),
            n_outputs=rows.y.shape[1],
            kernel=kernel_from(self.kernel, rows.x.shape[1]),
            ard=self.ard,
            n_inducing=self.n_inducing,
            seed=context.seed,
        )
        return Progress(model)
