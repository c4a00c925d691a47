"""What an objective returns, and how training adds it up."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch


class Terms(NamedTuple):
    """An objective's value, with what each row adds kept apart from what all rows share.

    Attributes:
        per_row: each row's term, such as its expected log-likelihood, without the row's weight.
        shared: the term that does not depend on the rows, such as minus the KL divergences.
    """

    per_row: Float[Array, " rows"]
    shared: Float[Array, ""]

    def total(self, batch: Batch, n_pieces: int = 1) -> Float[Array, ""]:
        """Add up the terms, with each row's weight.

        Args:
            batch: the rows on which the objective was evaluated.
            n_pieces: if a batch was split into pieces, their number. Each piece then gets its share of `shared`.

        Returns:
            An estimate of the whole table's objective, which training maximises.
        """
        return jnp.sum(batch.weight * self.per_row) + self.shared / n_pieces


Objective = Callable[[Any, Batch, PRNGKeyArray], Terms]
Function = TypeVar("Function", bound=Callable[..., Terms])


def whole_table(objective: Function) -> Function:
    """Mark an objective that is not a sum over rows, so that training always gives it the whole table at once."""
    objective.needs_whole_table = True  # type: ignore[attr-defined]
    return objective
