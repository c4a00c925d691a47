"""The compiled training step. Each device sums the gradient over its tiles of rows, and the devices then add theirs."""

from functools import lru_cache
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, PRNGKeyArray

from stratagp.core.arrays import Array
from stratagp.core.batch import Batch
from stratagp.core.parameters import Fixed, Tree, map_parts, replace
from stratagp.layers import FullPosterior
from stratagp.models import Model
from stratagp.objectives import Objective
from stratagp.training.natural import natural_step

_AXIS = "rows"
_BY_ROWS = PartitionSpec(None, _AXIS)


class State(NamedTuple):
    parameters: Any  # The model, with everything but its floating-point arrays replaced by None.
    optimizer: optax.OptState


class Controls(NamedTuple):
    """The values that the loop sets for one round. They are passed as arrays, so a change needs no new compilation."""

    seed: Array
    first_step: Array
    total_weight: Array
    rates: Float[Array, " steps"]
    natural_sizes: Float[Array, " steps"]


def value_and_gradient(
    objective: Objective, model: Model, tiles: Batch, key: PRNGKeyArray, n_devices: int
) -> tuple[Array, Model]:
    """Compute one device's share of the objective and of its gradient, summed over its tiles of rows."""
    n_tiles = len(tiles.x)

    @eqx.filter_value_and_grad
    def on_tile(model: Model, index: int | Array) -> Array:
        tile = jax.tree.map(lambda field: field[index], tiles)
        return objective(model, tile, jax.random.fold_in(key, index)).total(tile, n_tiles * n_devices)

    if n_tiles == 1:
        return on_tile(model, 0)
    # The work that does not depend on the rows, and its gradient, are done once for all tiles.
    prepared, pull_back = eqx.filter_vjp(lambda model: model.prepare(), model)
    zeros = (jnp.zeros((), tiles.x.dtype), jax.tree.map(jnp.zeros_like, eqx.filter(prepared, eqx.is_inexact_array)))
    value, gradient = jax.lax.fori_loop(
        0, n_tiles, lambda index, total: jax.tree.map(jnp.add, total, on_tile(prepared, index)), zeros
    )
    return value, pull_back(gradient)[0]


def _with_posterior(model: Any, posterior: FullPosterior | None) -> Model:
    return model.with_signal(replace(model.signal, posterior=posterior))


def optimizer_share(parameters: Model, natural: bool) -> Model:
    """Return the parameters that the Optax optimiser updates. With natural gradients, they exclude the last q(u)."""
    return _with_posterior(parameters, None) if natural else parameters


@lru_cache(maxsize=8)
def mesh_of(devices_each: int, is_shared: bool, backend: str) -> Mesh:
    """Make a mesh of the first `devices_each` devices of this process, or of every process if `is_shared`."""
    processes = range(jax.process_count()) if is_shared else [jax.process_index()]
    return Mesh(np.array([jax.local_devices(index, backend)[:devices_each] for index in processes]).ravel(), (_AXIS,))


def placed(tree: Tree, mesh: Mesh, by_rows: bool = False) -> Tree:
    """Put this process's arrays on the mesh, either copied to every device or, with `by_rows`, split among them."""
    sharding = NamedSharding(mesh, _BY_ROWS if by_rows else PartitionSpec())
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)


def run_steps(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    structure: Model,
    natural: bool,
    mesh: Mesh,
    arguments: tuple[State, Batch, Controls, Array, Array],
) -> tuple[State, Float[Array, " steps"]]:
    """Run some of a round's steps, and return the new state and the objective per row before each step.

    `arguments` holds the state, the round's minibatches, its controls, and the indices within the round at which to
    start and to stop.
    """

    def step(state: State, batches: Batch, controls: Controls, index: Array) -> tuple[State, Array]:
        key = jax.random.fold_in(jax.random.key(controls.seed), controls.first_step + index)
        key = jax.random.fold_in(key, jax.lax.axis_index(_AXIS))
        tiles = jax.tree.map(lambda field: field[index % len(field), 0], batches)
        model = eqx.combine(state.parameters, structure)
        flat, unflatten = ravel_pytree(value_and_gradient(objective, model, tiles, key, mesh.size))
        loss, gradient = unflatten(-jax.lax.psum(flat, _AXIS) / controls.total_weight)

        moved = optimizer_share(state.parameters, natural)
        updates, optimizer_state = optimizer.update(optimizer_share(gradient, natural), state.optimizer, moved)
        # Zero the updates of `Fixed` values, since weight decay would move them even though they have no gradient.
        updates = map_parts(Fixed, lambda fixed: jax.tree.map(jnp.zeros_like, fixed), updates)
        parameters = jax.tree.map(lambda old, update: old + controls.rates[index] * update, moved, updates)
        if natural:
            whole = jax.tree.map(lambda part: part * controls.total_weight, gradient.signal.posterior)
            posterior = natural_step(state.parameters.signal.posterior, whole, controls.natural_sizes[index])
            parameters = _with_posterior(parameters, posterior)
        return State(parameters, optimizer_state), -loss

    def run(state: State, batches: Batch, controls: Controls, start: Array, stop: Array) -> tuple[State, Array]:
        def advance(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
            state, value = step(carried[0], batches, controls, index)
            return state, carried[1].at[index].set(value)

        return jax.lax.fori_loop(start, stop, advance, (state, jnp.zeros_like(controls.rates)))

    same = PartitionSpec()
    specs = (same, _BY_ROWS, same, same, same)
    return jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=same, check_vma=False)(*arguments)
