"""The recipe of the autoregressive GP: each link on its own, and then all together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np

from stratagp.common.errors import InputError
from stratagp.common.names import resolve_name
from stratagp.core.batch import Batch
from stratagp.encoding import InputEncoder
from stratagp.encoding.targets import TargetEncoder
from stratagp.fitting.candidates.autoregressive import fit_links, order_from
from stratagp.fitting.candidates.sparse.train import Train
from stratagp.fitting.policy import SMALL_TABLE_ROWS
from stratagp.fitting.procedure import Context, Procedure, Recipe
from stratagp.models import AutoregressiveGP
from stratagp.objectives import Objective, autoregressive_bound

_LINK_STEPS = 300
_IMPORTANCE_SAMPLES_FOR_GAPS = 8


# Cached, so that fits share compiled code.
@cache
def _bound(n_importance_samples: int) -> Objective:
    return partial(autoregressive_bound, n_copies=n_importance_samples)


@dataclass(frozen=True)
class AutoregressiveRecipe(Recipe[AutoregressiveGP]):
    order: Sequence[str | int] | str
    log_targets: bool
    n_inducing: int
    max_steps: int | None
    learning_rate: float
    bounds: Any = None
    # A target's noise is passed on to later targets, so it cannot be averaged away and added afterwards.
    is_gaussian = False
    holds_rows = True  # Its inducing points start as the rows, targets included.

    def may_log(self, n_targets: int) -> bool:
        return self.log_targets

    def _order(self, rows: Batch, names: tuple[str, ...]) -> list[int]:
        if isinstance(self.order, str) and self.order == "auto":
            return order_from(rows)
        listed = self.order if isinstance(self.order, list | tuple | np.ndarray) else []
        order = [names.index(resolve_name(target, names)) if isinstance(target, str) else target for target in listed]
        if not all(isinstance(place, Integral) for place in order) or sorted(order) != list(range(len(names))):
            raise InputError(f'order must be "auto", or list each of {list(names)} once, not {self.order!r}.')
        return order

    def procedure(
        self, rows: Batch, inputs: InputEncoder, targets: TargetEncoder, context: Context
    ) -> Procedure[AutoregressiveGP]:
        order = self._order(rows, targets.names)
        max_steps = self.max_steps or (60 if len(rows.x) <= SMALL_TABLE_ROWS else 1000)
        has_gaps = bool(np.any(np.diff(rows.observed[:, order], axis=1) > 0))
        batch_size = 256 if has_gaps else 1024
        links = partial(fit_links, order=order, n_inducing=self.n_inducing, max_steps=min(_LINK_STEPS, 5 * max_steps))
        train = Train(
            _bound(_IMPORTANCE_SAMPLES_FOR_GAPS if has_gaps else 1),
            self.learning_rate,
            max_steps,
            batch_size,
            natural_step=0.3 * min(1, batch_size / len(rows.x)) ** 0.5,
            dtype="float64",
        )
        return Procedure(links, (train,))
