"""Running training steps on the devices, in calls that are short enough for Ctrl-C to take effect soon."""

import time
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Float

from stratagp.core.batch import Batch
from stratagp.core.compilation import Effort, compiled
from stratagp.core.parameters import to_numpy
from stratagp.core.runtime import backend, interruptibly, precision
from stratagp.models import Model
from stratagp.objectives import Objective
from stratagp.training.batches import Batches
from stratagp.training.step import Controls, State, mesh_of, optimizer_share, placed, run_steps

# The loop makes its decisions only between rounds of this many steps, so a fit does not depend on the machine's speed.
ROUND_STEPS = 20
_SECONDS_PER_CALL = 0.5


class Runner:
    """The compiled training step for one model, objective and optimiser, with the devices that it runs on."""

    def __init__(
        self,
        model: Model,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        batches: Batches,
        natural: bool,
        effort: Effort = "full",
    ) -> None:
        self.structure = eqx.partition(model, eqx.is_inexact_array)[1]
        self.optimizer, self.batches, self.natural = optimizer, batches, natural
        self.mesh = mesh_of(batches.n_devices, batches.blocks.processes.n_processes > 1, backend())
        self.steps = partial(
            compiled(run_steps, effort=effort), objective, optimizer, self.structure, natural, self.mesh
        )
        self.seconds_per_step = _SECONDS_PER_CALL  # As measured in the latest call.
        self._whole_table: Batch | None = None

    def start(self, model: Model, dtype: str, optimizer_arrays: list[np.ndarray] | None = None) -> State:
        """Place the model on the devices at precision `dtype`, with a fresh optimiser unless its arrays are given."""
        self.dtype, self._whole_table = dtype, None
        parameters = to_numpy(eqx.filter(model, eqx.is_inexact_array), dtype)
        # All processes start from the parameters of process 0. Different CPUs round k-means differently, and processes
        # that start apart would stay apart.
        leaves, layout = jax.tree.flatten(parameters)
        agreed = self.batches.blocks.processes.from_first(b"".join(leaf.tobytes() for leaf in leaves))
        pieces = np.split(np.frombuffer(agreed, dtype), np.cumsum([leaf.size for leaf in leaves]))
        parameters = jax.tree.unflatten(layout, map(np.reshape, pieces, map(np.shape, leaves)))
        with precision(dtype):
            optimizer_state = compiled(self.optimizer.init, effort="least")(optimizer_share(parameters, self.natural))
            if optimizer_arrays is not None:
                optimizer_state = jax.tree.unflatten(jax.tree.structure(optimizer_state), optimizer_arrays)
            return placed(State(parameters, optimizer_state), self.mesh)

    def model(self, state: State) -> Any:
        """Copy the state's parameters from the devices, and return them as a model in NumPy float64."""
        # All copies from a GPU are started first, so that their delays overlap.
        for leaf in jax.tree.leaves(state.parameters):
            leaf.copy_to_host_async()
        return eqx.combine(to_numpy(state.parameters), self.structure)

    def _batches(self, first: int) -> Batch:
        """Put the minibatches of the round that starts at step `first` on the devices. A whole table is put once."""
        if self._whole_table is not None:
            return self._whole_table
        count = 1 if self.batches.is_whole else ROUND_STEPS
        with precision(self.dtype):
            batches = placed(self.batches.for_steps(first, count, self.dtype), self.mesh, by_rows=True)
        self._whole_table = batches if count == 1 else None
        return batches

    def run(
        self, state: State, first: int, count: int, rates: np.ndarray, natural_sizes: np.ndarray
    ) -> tuple[State, Float[np.ndarray, " count"]]:
        """Run `count` steps from step `first`, and return the new state and the objective per row before each step."""
        floats = (np.asarray(value, self.dtype) for value in (self.batches.total_weight, rates, natural_sizes))
        controls = Controls(np.uint32(self.batches.seed), np.int32(first), *floats)
        batches = self._batches(first)
        values, start = np.zeros(ROUND_STEPS), 0
        while start < count:
            stop = min(start + max(1, int(_SECONDS_PER_CALL / self.seconds_per_step)), count)
            arguments = (state, batches, controls, np.int32(start), np.int32(stop))
            began = time.perf_counter()
            state, call_values = interruptibly(partial(self.steps, arguments), self.dtype)
            self.seconds_per_step = (time.perf_counter() - began) / (stop - start)
            values += np.asarray(call_values)
            start = stop
        return state, values[:count]
