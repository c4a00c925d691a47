"""The poster's sparse deep GP, in JAX: starting, training, refining and judging it."""
