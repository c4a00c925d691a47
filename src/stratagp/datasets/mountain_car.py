"""The value function of the mountain car problem, whose jumps are hard for an ordinary GP to fit."""

import numpy as np
from jaxtyping import Float
from scipy.ndimage import map_coordinates

_WALL, _GOAL, _END, _TOP_SPEED = -1.2, 0.5, 0.6, 0.07
_MOST_SWEEPS = 5000


def mountain_car(size: int = 100) -> tuple[Float[np.ndarray, "points 2"], Float[np.ndarray, " points"]]:
    """Compute the fewest steps that the mountain car needs to reach its goal, from each state on a grid.

    The values come from value iteration, with bilinear interpolation between grid points.

    Args:
        size: the number of grid points along each of the two axes.

    Returns:
        The states as (position, velocity), of shape (size², 2) with velocity varying fastest, and the number of steps
            from each, of shape (size²,).
    """
    position, velocity = np.meshgrid(
        np.linspace(_WALL, _END, size), np.linspace(-_TOP_SPEED, _TOP_SPEED, size), indexing="ij"
    )
    push = 0.001 * np.array([-1, 0, 1])[:, None, None]
    next_velocity = np.clip(velocity + push - 0.0025 * np.cos(3 * position), -_TOP_SPEED, _TOP_SPEED)
    next_position = np.clip(position + next_velocity, _WALL, _END)
    next_velocity[next_position <= _WALL] = 0
    on_grid = (size - 1) * np.stack([(next_position - _WALL) / (_END - _WALL), next_velocity / (2 * _TOP_SPEED) + 0.5])

    steps = np.zeros((size, size))
    for _ in range(_MOST_SWEEPS):
        ahead = np.where(next_position >= _GOAL, 0, map_coordinates(steps, on_grid, order=1, mode="nearest"))
        previous, steps = steps, np.where(position >= _GOAL, 0, 1 + ahead.min(axis=0))
        if np.abs(steps - previous).max() < 1e-6:
            break
    return np.column_stack([position.ravel(), velocity.ravel()]), steps.ravel()
