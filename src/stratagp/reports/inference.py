"""The HTML report on a simulator's parameters: their posterior, and the fit compared with the measurements."""

from __future__ import annotations

import os
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from stratagp.analysis.inference import Inference
from stratagp.common.messages import counted
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain
from stratagp.reports.html import picture, write_page
from stratagp.reports.verdict import Finding

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PICTURES, _N_SHOWN, _N_BINS = 15, 400, 30


def _plot_parameter(found: Inference, name: str, ax: Axes) -> None:
    labelled(ax, plain(name), "samples").hist(found.samples[name], _N_BINS, color=PALE)
    for end in (found.parameters[name].lower, found.parameters[name].upper):
        ax.axvline(end, color=BLUE, linestyle=":")


def plot_pair(found: Inference, pair: tuple[str, str], ax: Axes) -> None:
    labelled(ax, *map(plain, pair)).plot(*(found.samples[name][:_N_SHOWN] for name in pair), ".", color=BLUE, alpha=0.4)


def _plot_fit(
    at: np.ndarray, measured: np.ndarray, band: np.ndarray, labels: tuple[str, str], is_curve: bool, ax: Axes
) -> None:
    low, middle, high = band
    labelled(ax, *map(plain, labels))
    if is_curve:
        ax.fill_between(at, low, high, color=PALE, linewidth=0)
    else:
        ax.vlines(at, low, high, color=PALE, linewidth=5)
    ax.plot(at, middle, "-" if is_curve else "_", color=BLUE, label="simulator")
    ax.plot(at, measured, "o", color=ORANGE, mec=GREY, mew=0.3, markersize=3 if is_curve else 5, label="measured")
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def fit_plots(found: Inference) -> dict[str, partial[None]]:
    """Return a plotting function, by title, for each measured curve or else for each target.

    A target is plotted against the one known input that varies, if there is just one, and else against the row number.
    """
    measured, names = found.measurements, found.measurements.fitted.targets.names
    means, stds = measured.predicted(found.scores[:_N_SHOWN])
    band = np.quantile(
        np.random.default_rng(0).normal(means, stds), [(1 - found.level) / 2, 0.5, (1 + found.level) / 2], axis=0
    )
    if measured.are_curves:
        labels = "place along the curve", "value"
        return {
            f"Row {row + 1}": partial(_plot_fit, np.arange(len(names)), values, band[:, row], labels, True)
            for row, values in enumerate(measured.values)
        }
    varied = [column for column in measured.given if column.n_unique() > 1]
    is_along = len(varied) == 1 and varied[0].dtype.is_numeric()
    at, label = (varied[0].to_numpy(), varied[0].name) if is_along else (np.arange(len(measured.values)) + 1, "row")
    return {
        name: partial(_plot_fit, at, measured.values[:, place], band[..., place], (label, name), False)
        for place, name in enumerate(names)
    }


def write_inference(found: Inference, path: str | os.PathLike[str]) -> None:
    """Write a self-contained HTML page on the result of `infer_parameters`.

    Args:
        found: the result of `infer_parameters`.
        path: the file to write.
    """
    names = found.samples.columns
    fine = Finding("good", "The simulator can explain the measurements.", "They narrow each parameter.")
    write_page(
        "inference",
        path,
        title="The simulator's parameters",
        n_values=counted(int(found.measurements.is_measured.sum()), "measured value"),
        level=f"{100 * found.level:g}%",
        findings=[Finding("unsure", caution, "") for caution in found.cautions] or [fine],
        parameters=(
            ["parameter", "mean", "lower", "upper"],
            [[name, *(f"{v:.4g}" for v in (e, e.lower, e.upper))] for name, e in found.parameters.items()],
        ),
        singles=[picture(name, "", partial(_plot_parameter, found, name)) for name in names[:_MOST_PICTURES]],
        pairs=[
            picture(" and ".join(pair), "", partial(plot_pair, found, pair))
            for pair in [*combinations(names, 2)][:_MOST_PICTURES]
        ],
        fits=[picture(title, "", plot) for title, plot in [*fit_plots(found).items()][:_MOST_PICTURES]],
    )
