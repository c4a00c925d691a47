"""The command line. Commands import JAX and scikit-learn only once they need them."""

from stratagp.cli.app import main

__all__ = ["main"]
