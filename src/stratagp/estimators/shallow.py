"""The exact GP and Titsias's sparse GP."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from stratagp.encoding.dataset import Dataset
from stratagp.estimators.regressor import GPRegressor
from stratagp.fitting.contracts import Context, Recipe
from stratagp.fitting.limits import check_inducing, check_memory
from stratagp.fitting.shallow import check_in_memory, fit_exact, fit_titsias
from stratagp.kernels import Kernel


@dataclass(kw_only=True, repr=False, eq=False)
class ExactGPRegressor(GPRegressor):
    """Regression with an exact Gaussian process, for up to a few thousand rows.

    The kernel and the noise are fitted by maximising the marginal likelihood. The fitted model, and so its file, holds
    the training rows.

    Args:
        kernel: a name such as "rbf" or "matern52", or a `stratagp.kernels.Kernel` for standardised inputs.
        ard: whether each input gets its own lengthscale (automatic relevance determination).
        max_steps: the largest number of Adam steps. Training stops sooner once it converges.
        learning_rate: the learning rate of Adam.
        random_state: accepted for compatibility with the other estimators. Training is not random.
        verbose: whether to show progress on standard error.
        bounds: the range that the targets cannot leave, as for `DeepGPRegressor`.

    Attributes:
        model_: the fitted `stratagp.models.ExactGP`, which works on standardised data.
        history_: the `stratagp.training.History` of the fit.
        converged_: whether training converged.
        n_iter_: the number of training steps that were taken.
        target_names_: the names of the target columns.
        n_features_in_: the number of input columns.
        feature_names_in_: the names of the input columns, if X was a frame.

    Examples:
        >>> import numpy as np
        >>> from stratagp import ExactGPRegressor
        >>> X = np.linspace(0, 1, 20)[:, None]
        >>> model = ExactGPRegressor().fit(X, np.sin(6 * X[:, 0]))
        >>> mean, std = model.predict([[0.25], [0.75]], return_std=True)
        >>> mean.round(1), std.round(1)
        (array([ 1., -1.]), array([0., 0.]))
    """

    kernel: str | Kernel = "matern52"
    ard: bool = True
    max_steps: int = 400
    learning_rate: float = 0.1
    random_state: Any = 0
    verbose: bool = False
    bounds: Any = None

    def _recipe(self, data: Dataset, context: Context) -> Recipe:
        check_in_memory(data, "An exact GP")
        n_rows, remedy = int(data.used.sum()), "Use DeepGPRegressor or SparseGPRegressor instead."
        check_memory(f"An exact GP on {n_rows:,} rows", n_rows, len(data.target_names), remedy)
        fit = partial(fit_exact, self.kernel, self.ard, self.max_steps, self.learning_rate)
        return Recipe(fit, bounds=self.bounds, holds_rows=True)


@dataclass(kw_only=True, repr=False, eq=False)
class SparseGPRegressor(GPRegressor):
    """Regression with the sparse variational Gaussian process of Titsias (2009).

    It maximises the collapsed bound. Every step uses all rows, at a cost of rows × n_inducing².

    Args:
        n_inducing: the number of inducing points. They start at k-means centres, and are then learnt.
        kernel: a name such as "rbf" or "matern52", or a `stratagp.kernels.Kernel` for standardised inputs.
        ard: whether each input gets its own lengthscale (automatic relevance determination).
        max_steps: the largest number of Adam steps. Training stops sooner once it converges.
        learning_rate: the learning rate of Adam.
        random_state: the seed of k-means.
        verbose: whether to show progress on standard error.
        bounds: the range that the targets cannot leave, as for `DeepGPRegressor`.

    Attributes:
        model_: the fitted `stratagp.models.DeepGP`, which has one layer and works on standardised data.
        history_: the `stratagp.training.History` of the fit.
        converged_: whether training converged.
        n_iter_: the number of training steps that were taken.
        n_inducing_: the number of inducing points, which is below `n_inducing` if there are few distinct rows.
        target_names_: the names of the target columns.
        n_features_in_: the number of input columns.
        feature_names_in_: the names of the input columns, if X was a frame.

    Examples:
        >>> import numpy as np
        >>> from stratagp import SparseGPRegressor
        >>> X = np.linspace(0, 1, 100)[:, None]
        >>> y = np.sin(6 * X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=100)
        >>> model = SparseGPRegressor(n_inducing=10).fit(X, y)
        >>> model.predict([[0.25], [0.75]]).round()
        array([ 1., -1.])
    """

    n_inducing: int = 128
    kernel: str | Kernel = "matern52"
    ard: bool = True
    max_steps: int = 1000
    learning_rate: float = 0.05
    random_state: Any = 0
    verbose: bool = False
    bounds: Any = None

    def _recipe(self, data: Dataset, context: Context) -> Recipe:
        check_in_memory(data, "Titsias's sparse GP")
        check_inducing(self.n_inducing, len(data), len(data.target_names))
        fit = partial(fit_titsias, self.kernel, self.ard, self.max_steps, self.learning_rate, self.n_inducing)
        return Recipe(fit, bounds=self.bounds)
