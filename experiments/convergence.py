"""Training one layer to convergence, by L-BFGS on the collapsed bound of the whole table."""

import equinox as eqx
import jax
from jax.flatten_util import ravel_pytree
from scipy.optimize import OptimizeResult, minimize

from stratagp.core.parameters import to_numpy
from stratagp.core.runtime import precision
from stratagp.models import DeepGP
from stratagp.objectives import Batch, collapsed_bound, with_optimal_signal

# The bound has converged once this many iterations together gain less than this for each row.
WINDOW, LEAST_GAIN = 25, 0.002


def converged(model: DeepGP, batch: Batch) -> tuple[DeepGP, list[float]]:
    """The model at the nearest peak, and the bound for each row after each iteration."""
    bounds: list[float] = []

    def stop_when_level(intermediate_result: OptimizeResult) -> None:
        bounds.append(-intermediate_result.fun)
        if len(bounds) > WINDOW and bounds[-1] - bounds[-1 - WINDOW] < LEAST_GAIN:
            raise StopIteration

    with precision("float64"):
        arrays, structure = eqx.partition(model, eqx.is_inexact_array)
        start, unravel = ravel_pytree(arrays)
        # The bound is summed over equal tiles of rows.
        n_rows = len(batch.x)
        batch = jax.device_put(batch.padded(n_rows + -n_rows % 1024))

        def model_at(values: jax.Array) -> DeepGP:
            return eqx.combine(unravel(values), structure)

        @jax.jit
        @jax.value_and_grad
        def loss(values: jax.Array) -> jax.Array:
            return -collapsed_bound(model_at(values), batch, jax.random.key(0)).total(batch) / n_rows

        peak = minimize(loss, start, jac=True, method="L-BFGS-B", callback=stop_when_level, options={"maxcor": 50})
        return to_numpy(with_optimal_signal(model_at(peak.x), batch)), bounds
