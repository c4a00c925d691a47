"""Loaders and generators for the data sets of the demo and the experiments. docs/datasets.md credits their sources."""

from stratagp.datasets.files import Split
from stratagp.datasets.mnist import mnist
from stratagp.datasets.mountain_car import mountain_car
from stratagp.datasets.rectangles import generated_rectangles, rectangles
from stratagp.datasets.uci import uci

__all__ = ["Split", "generated_rectangles", "mnist", "mountain_car", "rectangles", "uci"]
