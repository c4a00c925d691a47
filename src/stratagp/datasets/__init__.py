"""Data sets for the demo and the experiments."""

from stratagp.datasets.mountain_car import mountain_car

__all__ = ["mountain_car"]
