"""What the poster's experiments share: its models, one way to train them, and the command line."""

import argparse
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import records
from convergence import converged

from stratagp.datasets import Split
from stratagp.kernels import RBF, White
from stratagp.likelihoods import Likelihood
from stratagp.models import MomentMatchedGP, Predictor, build_deep_gp
from stratagp.objectives import Batch, Objective, elbo, ep_energy
from stratagp.training import fit


@dataclass(frozen=True)
class Settings:
    """One column of a poster table. The defaults are the published settings."""

    layers: int
    n_inducing: int = 100
    ard: bool = True
    inference: str = "dsvi"
    hidden_width: int = 30  # or the number of inputs, if that is less
    latent_dim: int = 0
    covariance: str = "full"
    lengthscale: float = 1.0
    variance: float = 1.0
    steps: int = 20_000
    batch: int = 10_000
    learning_rate: float = 0.01
    anneal: bool = False
    natural_step: float = 0.0
    converge: bool = False  # by L-BFGS, after the steps
    dtype: str = "float64"
    test_draws: int = 100

    def shortened(self, **changes: Any) -> "Settings":
        """The same kernel, likelihood and bound, trained in a way that suits two cores."""
        fast = {} if self.inference == "aep" else {"covariance": "shared", "dtype": "auto"}
        return replace(self, **{"anneal": True, "test_draws": 32} | fast | changes)

    def quick(self) -> "Settings":
        """Only enough to show that the experiment runs."""
        return self.shortened(n_inducing=8, hidden_width=2, steps=60, batch=64, learning_rate=0.05, test_draws=4)


@cache
def _energy(n_rows: int) -> Objective:
    return partial(ep_energy, n_rows=n_rows)


def train(
    settings: Settings, x: np.ndarray, y: np.ndarray, likelihood: Likelihood, seed: int
) -> tuple[Predictor, dict]:
    """The trained model, and what a record should say of its training."""
    cpu_start, start, kernel = time.process_time(), time.perf_counter(), RBF(settings.lengthscale, settings.variance)
    model = build_deep_gp(
        x,
        likelihood,
        n_outputs=y.reshape(len(y), -1).shape[1],
        hidden_widths=[min(settings.hidden_width, x.shape[1])] * (settings.layers - 1),
        kernel=[kernel + White(1e-5)] * (settings.layers - 1) + [kernel],
        ard=settings.ard,
        n_inducing=settings.n_inducing,
        covariance=settings.covariance,
        latent_dim=settings.latent_dim,
        seed=seed,
    )
    uses_ep = settings.inference == "aep"
    model, history = fit(
        MomentMatchedGP.of(model) if uses_ep else model,
        Batch.of(x, y),
        _energy(len(x)) if uses_ep else elbo,
        learning_rate=settings.learning_rate,
        natural_step=settings.natural_step,
        max_steps=settings.steps,
        batch_size=settings.batch,
        anneal=settings.anneal,
        early_stopping=False,
        dtype=settings.dtype,
        seed=seed,
    )
    ending = {"objective": float(np.mean(history.objective[-50:]))}
    if settings.converge:
        model, bounds = converged(model, Batch.of(x, y))
        ending = {"objective": bounds[-1], "lbfgs_iterations": len(bounds)}
    return Predictor(model, settings.test_draws), {
        **ending,
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "seed": seed,
        "settings": asdict(settings),
    }


def parser_for(description: str, models: Collection[str]) -> argparse.ArgumentParser:
    parser = records.parser_for(description, quick=False)
    parser.add_argument(
        "--mode",
        choices=["quick", "short", "full"],
        default="short",
        help="quick: a check that it runs; short: as in docs/poster.md; full: the published settings",
    )
    parser.add_argument("--models", nargs="+", default=list(models), choices=list(models), metavar="MODEL")
    parser.add_argument("--data", type=Path, help="a folder with the data files; default: download them")
    return parser


def start(arguments: argparse.Namespace, name: str) -> records.Records:
    return records.start(arguments, name + ("" if arguments.mode == "short" else f"_{arguments.mode}"))


def first_rows(split: Split, count: int) -> Split:
    return Split(*(part[:count] for part in split))
