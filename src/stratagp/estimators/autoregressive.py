"""The estimator for outputs that depend on each other."""

from collections.abc import Sequence
from functools import cache, partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.names import resolve_name
from stratagp.core.cluster import current_process_group
from stratagp.estimators.arguments import seed_from
from stratagp.estimators.base import Rows
from stratagp.estimators.links import linked_model, order_from
from stratagp.estimators.refinement import SMALL_TABLE_ROWS
from stratagp.estimators.regressor import GPRegressor
from stratagp.estimators.sources import Given, Job
from stratagp.estimators.targets import read_known
from stratagp.models import Model, PredictiveDistribution
from stratagp.models.chains import Chain
from stratagp.objectives import Objective, autoregressive_bound
from stratagp.training import History, Interrupted, fit

_LINK_STEPS = 300
_COPIES_FOR_GAPS = 8


# Cached, so that fits share compiled code.
@cache
def _bound(n_copies: int) -> Objective:
    return partial(autoregressive_bound, n_copies=n_copies)


class AutoregressiveGPRegressor(GPRegressor):
    """A deep GP in which each target depends on the inputs and on the targets before it. Any target cell may be empty.

    After `fit`, `order_` holds the targets' names in the order used, and `logged_` those modelled through a logarithm.

    Args:
        order: the targets' names or positions, first to last. "auto" puts those with the fewest empty cells first.
        log_targets: whether a skewed target, such as a concentration, may be modelled through a
            logarithm. Predictions are in its own units either way.
        n_inducing: the most inducing points for each target.
        max_steps: the most steps of joint training. None chooses from the table's size.
        learning_rate: Adam's rate in joint training.
        random_state: the seed. None gives another fit each time.
        verbose: show progress on standard error.
    """

    def __init__(
        self,
        *,
        order: Sequence[str | int] | str = "auto",
        log_targets: bool = True,
        n_inducing: int = 256,
        max_steps: int | None = None,
        learning_rate: float = 0.003,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.order = order
        self.log_targets = log_targets
        self.n_inducing = n_inducing
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:  # type: ignore[override]
        """Fit to raw data, with a column of `y` for each target. The arguments are those of `DeepGPRegressor.fit`."""
        self._fit(Given(X, y, sample_weight), checkpoint)
        return self

    @property
    def order_(self) -> tuple[str, ...]:
        return tuple(self.target_names_[output] for output in self.model_.order)  # type: ignore[attr-defined]

    def _may_log(self, n_targets: int) -> bool:
        return self.log_targets

    def _chosen_order(self, names: tuple[str, ...]) -> list[int]:
        listed = self.order if isinstance(self.order, list | tuple | np.ndarray) else []
        order = [names.index(resolve_name(own, names)) if isinstance(own, str) else own for own in listed]
        if not all(isinstance(own, Integral) for own in order) or sorted(order) != list(range(len(names))):
            raise InputError(f'order must be "auto", or list each of {list(names)} once, not {self.order!r}.')
        return order

    def _train(self, job: Job, fitted: dict[str, Any]) -> tuple[Model, History]:
        data, seed = job.data, seed_from(self.random_state)
        seed = current_process_group().gather_values(seed)[0] if job.stream else seed
        is_chosen = isinstance(self.order, str) and self.order == "auto"
        order = order_from(data) if is_chosen else self._chosen_order(fitted["target_names_"])
        max_steps = self.max_steps or (60 if len(data.x) <= SMALL_TABLE_ROWS else 1000)
        try:
            model, converged = linked_model(
                data, order, self.n_inducing, min(_LINK_STEPS, 5 * max_steps), seed, self.verbose
            )
        except Interrupted:
            # One link is no model.
            raise KeyboardInterrupt from None
        has_gaps = bool(np.any(np.diff(data.observed[:, order], axis=1) > 0))
        batch_size = 256 if has_gaps else 1024
        model, history = fit(
            model,
            job.stream(max_steps * batch_size, seed) if job.stream else data,
            _bound(_COPIES_FOR_GAPS if has_gaps else 1),
            learning_rate=self.learning_rate,
            natural_step=0.3 * min(1, batch_size / len(data.x)) ** 0.5,
            max_steps=max_steps,
            batch_size=batch_size,
            dtype="float64",
            seed=seed,
            label="All outputs" if self.verbose else None,
            checkpoint=job.checkpoint,
        )
        # On a small table, the links have seen every row, and joint training only adjusts them.
        if converged and len(data.x) <= SMALL_TABLE_ROWS:
            history.outcome = "converged"
        return model, history

    def _distribution(self, x: Rows, known: Any = None) -> PredictiveDistribution:  # type: ignore[override]
        scale = self._scale
        given = scale.to_model(read_known(known, len(x), self.target_names_))
        return Chain(self._predictor).distribution(x, given, scale.centre, scale.scale, scale.shifted_log)

    def predict_distribution(self, X: Any, known: Any = None) -> PredictiveDistribution:  # type: ignore[override]
        """The joint distribution of the targets. `sample` and `log_prob` keep their dependence on each other.

        `known` holds the targets that are known already, with NaN for the rest: an array with a column for each
        target, or a frame with any of them. A known cell is returned as it is, and `log_prob` leaves it out.
        """
        return self._distribution(self._encode(X), known)

    def predict(self, X: Any, return_std: bool = False, known: Any = None) -> Any:
        """The mean of each target, and with `return_std` its standard deviation, given the `known` ones."""
        if known is None:
            return super().predict(X, return_std)
        distribution = self.predict_distribution(X, known)
        return distribution.mean_and_std() if return_std else distribution.mean
