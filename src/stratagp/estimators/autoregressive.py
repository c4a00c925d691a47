"""The estimator for outputs that depend on each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from stratagp.encoding.dataset import Dataset
from stratagp.estimators.regressor import GPRegressor
from stratagp.fitting.autoregressive import fit_autoregressive
from stratagp.fitting.contracts import Context, Recipe
from stratagp.models import AutoregressiveGP, PredictiveDistribution


@dataclass(kw_only=True, repr=False, eq=False)
class AutoregressiveGPRegressor(GPRegressor):
    """A deep GP in which each target depends on the inputs and on the targets before it. Any target cell may be empty.

    Args:
        order: the targets' names or positions, first to last. "auto" puts those with the fewest empty cells first.
        log_targets: whether a skewed target, such as a concentration, may be modelled through a
            logarithm. Predictions are in its own units either way.
        n_inducing: the most inducing points for each target.
        max_steps: the most steps in which all targets are trained together. None chooses from the table's size.
        learning_rate: the step size of the Adam optimiser in those steps.
        random_state: the seed. None gives another fit each time.
        verbose: whether to show progress on standard error.
        bounds: (low, high) that the targets cannot leave, as for `DeepGPRegressor`.

    Attributes:
        order_: the targets' names, in the order of the chain.
        target_names_: the targets' names, in the order of y.
        logged_: the names of the targets that are modelled through a logarithm.
        n_features_in_: the number of columns of X.
        feature_names_in_: their names, of shape (columns,), if X had names.
        model_: the trained `AutoregressiveGP`, which works on encoded inputs and standardised targets.
        history_: the objective at each step of joint training, and how that ended.
    """

    order: Sequence[str | int] | str = "auto"
    log_targets: bool = True
    n_inducing: int = 256
    max_steps: int | None = None
    learning_rate: float = 0.003
    random_state: Any = 0
    verbose: bool = False
    bounds: Any = None

    def _recipe(self, data: Dataset, context: Context) -> Recipe:
        return Recipe(
            partial(fit_autoregressive, self.order, self.n_inducing, self.max_steps, self.learning_rate),
            bounds=self.bounds,
            may_log=self.log_targets,
            # A target's noise is passed on to later targets, so repeated rows must not be averaged.
            is_gaussian=False,
            # The inducing points start as the training rows, targets included, so the model can reveal them.
            holds_rows=True,
        )

    @property
    def order_(self) -> tuple[str, ...]:
        """The targets' names, from the first in the chain to the last."""
        assert isinstance(self.model_, AutoregressiveGP)
        return tuple(self.target_names_[output] for output in self.model_.order)

    def fit(  # type: ignore[override]
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None, checkpoint: Any = None
    ) -> Self:
        """Fit the chain, and calibrate its error bars on held-out rows.

        Args:
            X: the inputs, as a frame or an array of shape (rows, columns).
            y: the targets, of shape (rows, targets), with NaN for an empty cell.
            sample_weight: how much each row counts, relative to the others.
            groups: each row's batch, patient or site, if predictions are for new ones.
            time: each row's time, if predictions are for later rows.
            checkpoint: a `Checkpoint`, which saves the progress of the joint training.

        Returns:
            This estimator, fitted.
        """
        return super().fit(X, y, sample_weight, groups=groups, time=time, checkpoint=checkpoint)

    def predict_distribution(self, X: Any, known: Any = None) -> PredictiveDistribution:  # type: ignore[override]
        """Predict the joint distribution of the targets, given any that are already measured.

        Args:
            X: the inputs, with the columns of `fit`.
            known: the measured targets, with NaN for the rest: an array with a column for each target, or a frame
                with any of them.

        Returns:
            A distribution whose `sample` and `log_prob` are joint. A known cell comes back as it is, and `log_prob`
            leaves it out.
        """
        return self._fitted.distribution(self._encode(X), known=known)

    def predict(self, X: Any, return_std: bool = False, known: Any = None) -> Any:
        """Predict the mean of each target, given any that are already measured.

        Args:
            X: the inputs, with the columns of `fit`.
            return_std: whether to return the standard deviations too.
            known: the measured targets, as for `predict_distribution`.

        Returns:
            The means, of shape (rows, targets), or a pair of the means and the standard deviations.
        """
        if known is None:
            return super().predict(X, return_std)
        distribution = self.predict_distribution(X, known)
        return distribution.mean_and_std() if return_std else distribution.mean
