"""Training a model in JAX, with a stream, a checkpoint or a summary of earlier rows."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import optax

from stratagp.core.batch import Batch
from stratagp.fitting.contracts import AnyModel, Context, Trained
from stratagp.objectives import ContinuedGP, Objective, ep_energy
from stratagp.objectives.priors import with_summary
from stratagp.training import Interrupted, fit
from stratagp.training.blocks import Blocks

_FROM_THE_TABLES_SIZE = ("max_steps", "batch_size")


# The cache gives fits of the same size the same function object, so that they share compiled code.
@lru_cache(maxsize=8)
def _energy(n_rows: float) -> Objective:
    return partial(ep_energy, n_rows=n_rows, alpha=min(1.0, n_rows / 2))


@dataclass(frozen=True)
class Training:
    """The settings for training a model in JAX. The fields are arguments of `stratagp.training.fit`."""

    objective: Objective | None  # None selects approximate EP's energy, which needs the rows' total weight.
    learning_rate: float
    max_steps: int
    batch_size: int | None = None
    natural_step: float = 0.0
    anneal: bool = True
    early_stopping: bool = True
    tolerance: float = 0.003
    dtype: str = "auto"
    optimizer: optax.GradientTransformation | None = None

    def run(self, model: AnyModel, rows: Batch, context: Context) -> Trained[AnyModel]:
        """Train the model. After Ctrl-C, the result is the last good one, and its history says so."""
        blocks = context.stream(self.max_steps * (self.batch_size or 0)) if context.stream else Blocks.of(rows)
        objective = self.objective or _energy(sum(blocks.processes.gather_values(blocks.total_weight)))
        if isinstance(model, ContinuedGP):
            objective = with_summary(objective)
        arguments = {name: value for name, value in vars(self).items() if name != "objective"}
        # A resumed run keeps the settings that it began with, even if the defaults have changed since.
        arguments |= {name: value for name, value in context.resumed_settings.items() if name in _FROM_THE_TABLES_SIZE}
        try:
            model, history = fit(
                model,
                blocks,
                objective,
                **arguments,
                # A run on the whole table draws no random numbers, so a fixed seed lets any seed resume its checkpoint.
                seed=context.seed if self.batch_size else 0,
                label=context.label("Training"),
                checkpoint=context.checkpoint,
                deadline=context.deadline,
            )
        except Interrupted as stop:
            return Trained[Any](stop.model, stop.history).interrupted()
        return Trained(model, history)
