"""The recipes of the exact GP and of Titsias's sparse GP."""

from dataclasses import dataclass, field
from typing import Any

from stratagp.common.errors import InputError
from stratagp.core.arrays import bucket_above
from stratagp.core.batch import Batch
from stratagp.encoding import InputEncoder
from stratagp.encoding.dataset import Dataset
from stratagp.encoding.targets import TargetEncoder
from stratagp.fitting.candidates.sparse.train import SolvePosterior, Train
from stratagp.fitting.procedure import Context, Procedure, Progress, Recipe
from stratagp.fitting.recipes.kernels import kernel_from
from stratagp.fitting.recipes.limits import check_inducing, check_memory
from stratagp.kernels import Kernel
from stratagp.likelihoods import Gaussian
from stratagp.models import DeepGP, ExactGP, build_deep_gp
from stratagp.objectives import Objective, collapsed_bound, log_marginal_likelihood


@dataclass(frozen=True)
class _WholeTable:
    kernel: str | Kernel
    ard: bool
    max_steps: int
    learning_rate: float
    bounds: Any = field(default=None, kw_only=True)

    def check_in_memory(self, data: Dataset, owner: str) -> None:
        if data.stream:
            raise InputError(f"{owner} needs every row in one process's memory. Use DeepGPRegressor for this table.")

    def train(self, objective: Objective) -> Train:
        return Train(objective, self.learning_rate, self.max_steps, tolerance=0.002, dtype="float64")


class ExactRecipe(_WholeTable, Recipe[ExactGP]):
    holds_rows = True

    def check_size(self, data: Dataset) -> None:
        self.check_in_memory(data, "An exact GP")
        n_rows, remedy = int(data.used.sum()), "Use DeepGPRegressor or SparseGPRegressor instead."
        check_memory(f"An exact GP on {n_rows:,} rows", n_rows, len(data.target_names), remedy)

    def procedure(
        self, rows: Batch, inputs: InputEncoder, targets: TargetEncoder, context: Context
    ) -> Procedure[ExactGP]:
        return Procedure(self._initialise, (self.train(log_marginal_likelihood),))

    def _initialise(self, rows: Batch, context: Context) -> Progress[ExactGP]:
        n_rows, width = rows.x.shape
        kernel = kernel_from(self.kernel, width).for_width(width, self.ard)
        return Progress(ExactGP(Gaussian().for_outputs(rows.y.shape[1]), kernel, rows.padded(bucket_above(n_rows))))


@dataclass(frozen=True)
class SparseRecipe(_WholeTable, Recipe[DeepGP]):
    n_inducing: int

    def check_size(self, data: Dataset) -> None:
        self.check_in_memory(data, "Titsias's sparse GP")
        check_inducing(self.n_inducing, len(data), len(data.target_names))

    def procedure(
        self, rows: Batch, inputs: InputEncoder, targets: TargetEncoder, context: Context
    ) -> Procedure[DeepGP]:
        train = self.train(collapsed_bound)
        # The collapsed bound never touches q(u), so without solving for it the model would predict its prior.
        return Procedure(self._initialise, (train, SolvePosterior()), salvage=(SolvePosterior(20_000),))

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
