"""The exact GP and Titsias's sparse GP."""

from dataclasses import dataclass
from typing import Any

from stratagp.estimators.regressor import GPRegressor
from stratagp.fitting.recipes.shallow import ExactRecipe, SparseRecipe
from stratagp.kernels import Kernel


@dataclass(kw_only=True, repr=False, eq=False)
class ExactGPRegressor(GPRegressor):
    """The exact GP, for up to a few thousand rows. Its model file holds the training rows.

    Args:
        kernel: a name such as "rbf", or a `stratagp.kernels.Kernel` for standardised inputs.
        ard: whether each input gets its own lengthscale.
        max_steps: the most Adam steps. Training stops sooner once it converges.
        learning_rate: Adam's rate.
        random_state: has no effect, since nothing here is random.
        verbose: show progress on standard error.
        bounds: as for `DeepGPRegressor`.
    """

    kernel: str | Kernel = "matern52"
    ard: bool = True
    max_steps: int = 400
    learning_rate: float = 0.1
    random_state: Any = 0
    verbose: bool = False
    bounds: Any = None

    def _recipe(self) -> ExactRecipe:
        return ExactRecipe(self.kernel, self.ard, self.max_steps, self.learning_rate, bounds=self.bounds)


@dataclass(kw_only=True, repr=False, eq=False)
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
        bounds: as for `DeepGPRegressor`.
    """

    n_inducing: int = 128
    kernel: str | Kernel = "matern52"
    ard: bool = True
    max_steps: int = 1000
    learning_rate: float = 0.05
    random_state: Any = 0
    verbose: bool = False
    bounds: Any = None

    def _recipe(self) -> SparseRecipe:
        return SparseRecipe(
            self.kernel, self.ard, self.max_steps, self.learning_rate, self.n_inducing, bounds=self.bounds
        )
