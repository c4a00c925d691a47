"""Plots of a classifier's predictions against the true classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betaincinv

from stratagp.reports.assessment import ClassAssessment
from stratagp.reports.drawing import BLUE, GREY, ORANGE, PALE, labelled, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES_SHOWN, _MOST_CURVES, _CURVE_POINTS = 20, 6, 400
_ROOT_TICKS = np.array([0, 1, 5, 10, 25, 50, 75, 100])


def _name(assessment: ClassAssessment, code: int) -> str:
    return plain(assessment.class_names[code], 18)


def _stretch_small_values(ax: Axes, axis: str, top: float = 100) -> None:
    """Put percentages on a square-root scale, which gives room to those of a rare class and still shows zero."""
    functions = (lambda value: np.sign(value) * np.abs(value) ** 0.5), (lambda root: root * np.abs(root))
    getattr(ax, f"set_{axis}scale")("function", functions=functions)
    ax.set(**{f"{axis}ticks": _ROOT_TICKS, f"{axis}lim": (-top / 2500, top)})


def plot_reliability(assessment: ClassAssessment, ax: Axes | None = None, label: Any = None) -> Axes:
    """Plot how often an event came true against its stated probability, in bins that have equally many rows.

    Args:
        assessment: a classifier's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        label: the class whose probability is judged. By default that is the rarer of two classes. With more, each
            row's most probable class is judged.

    Returns:
        The axis.
    """
    code = None if label is None and len(assessment.class_names) > 2 else assessment.code_of(label)
    if code is None:
        ax = labelled(ax, "stated probability of the top class (%)", "right (%)")
    else:
        ax = labelled(ax, f"stated probability of {_name(assessment, code)} (%)", "rows of that class (%)")
    counts, stated, hits = assessment.reliability(code)
    # Jeffreys' 90% interval for each bin's true share.
    lower, upper = 100 * betaincinv(hits + 0.5, counts - hits + 0.5, np.array([[0.05], [0.95]]))
    shares = 100 * hits / counts
    ax.plot([0, 100], [0, 100], color=GREY, linewidth=0.8)
    ax.vlines(100 * stated, np.minimum(lower, shares), np.maximum(upper, shares), color=PALE, linewidth=2)
    ax.plot(100 * stated, shares, "o", color=BLUE, markersize=4)
    if code is not None and assessment.is_rare(code):
        for axis in "xy":
            _stretch_small_values(ax, axis, min(1.15 * max(upper.max(), 100 * stated.max(), 5), 102))
    else:
        start = -3 if code is not None else max(min(lower.min(), 100 * stated.min()) - 5, -3)
        ax.set(xlim=(start, 103), ylim=(start, 103))
    return ax


def plot_precision_recall(assessment: ClassAssessment, ax: Axes | None = None) -> Axes:
    """Plot precision against recall, for each threshold on a class's probability above which rows could be flagged.

    The curve is that of the rarer of two classes, or with more there is one for each of the six rarest. A dot marks
    the predicted classes, and a dotted line what guessing gets.

    Args:
        assessment: a classifier's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.

    Returns:
        The axis.
    """
    ax = labelled(ax, "recall: rows of the class that are flagged (%)", "precision: flags that are right (%)")
    counts = assessment.counts
    codes = [assessment.key_class] if len(counts) == 2 else np.argsort(counts, kind="stable").tolist()
    for place, code in enumerate([code for code in codes if counts[code]][:_MOST_CURVES]):
        colour, is_own = BLUE if len(counts) == 2 else f"C{place}", assessment.codes == code
        _, (flagged, found) = assessment.sums_above(code, np.stack([np.ones(len(is_own)), is_own]))
        some = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS) ** 2 // max(len(found) - 1, 1)).astype(int)
        recall, precision = 100 * found[some] / counts[code], 100 * found[some] / flagged[some]
        # The space keeps Matplotlib from hiding a label that starts with an underscore.
        ax.plot(recall, precision, color=colour, label=" " + _name(assessment, code))
        ax.axhline(100 * is_own.mean(), color=colour, linewidth=0.8, linestyle=":")
        if (is_predicted := assessment.predicted == code).any():
            ax.plot(100 * is_predicted[is_own].mean(), 100 * is_own[is_predicted].mean(), "o", color=colour)
    ax.set(xlim=(-2, 102), ylim=(0, 104))
    if ax.lines:
        ax.legend(frameon=False, fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def plot_costs(assessment: ClassAssessment, ax: Axes | None = None, label: Any = None) -> Axes:
    """Plot the mean cost per row against the threshold on a class's probability above which that class is predicted.

    One curve is what these rows would have cost, and one is what the model expects. The costs are those that `assess`
    was given, or else 1 for each mistake.

    Args:
        assessment: a classifier's assessment.
        ax: the Matplotlib axis to draw on. By default a new figure is made.
        label: the class. By default it is the rarer of two. Of more, it is the costliest, or else the rarest.

    Returns:
        The axis.
    """
    code = assessment.code_of(label)
    ax = labelled(ax, f"threshold on the probability of {_name(assessment, code)} (%)", "mean cost per row")
    thresholds = np.linspace(0, 1, _CURVE_POINTS) ** 2
    observed, expected = assessment.costs_by_threshold(code, thresholds)
    ax.plot(100 * thresholds, observed, color=BLUE, label="on these rows")
    ax.plot(100 * thresholds, expected, "--", color=GREY, linewidth=1, label="expected by the model")
    if len(costs := assessment.costs_or_ones) == 2:
        used = 100 * costs[1 - code] / costs.sum()
        ax.axvline(used, color=ORANGE, linewidth=1, label=f"used: {used:.3g}%")
    if assessment.is_rare(code):
        _stretch_small_values(ax, "x")
    # One end may cost many times what the best threshold does, and would flatten the rest.
    ax.set_ylim(0, min(1.05 * max(observed.max(), expected.max()), 2.5 * min(observed[[0, -1]]) or np.inf) or 1)
    ax.legend(frameon=False, fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.45, 1), columnspacing=1)
    return ax


def plot_confusion(assessment: ClassAssessment, ax: Axes | None = None) -> Axes:
    """Plot, for each true class, the share of its rows that got each predicted class. Mistakes are orange.

    Args:
        assessment: a classifier's assessment. Only its 20 commonest classes are shown.
        ax: the Matplotlib axis to draw on. By default a new figure is made.

    Returns:
        The axis.
    """
    ax, n_classes = labelled(ax, "predicted", "true"), len(assessment.class_names)
    matrix = np.bincount(assessment.codes * n_classes + assessment.predicted, minlength=n_classes**2)
    shown = np.sort(np.argsort(-assessment.counts, kind="stable")[:_MOST_CLASSES_SHOWN])
    counts = matrix.reshape(n_classes, -1)[np.ix_(shown, shown)]
    shares, is_right = counts / np.maximum(assessment.counts[shown, None], 1), np.eye(len(shown), dtype=bool)
    edges = np.arange(len(shown) + 1) - 0.5
    for colours, is_hidden in (("Blues", ~is_right), ("Oranges", is_right)):
        ax.pcolormesh(edges, edges, np.ma.array(shares, mask=is_hidden), cmap=colours, vmin=0, vmax=1.15)
    for (row, column), share in np.ndenumerate(shares):
        count, has_room = counts[row, column], len(shown) <= 6
        if count or has_room:
            text = "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
            style: dict[str, Any] = {"color": "white" if share > 0.6 else "black", "fontsize": min(10, 80 / len(shown))}
            ax.text(column, row, text + f"\n({count:,})" * has_room, ha="center", va="center", **style)
    names = [plain(assessment.class_names[index], 16) for index in shown]
    slanted = sum(map(len, names)) > 28
    ax.set_xticks(
        range(len(shown)),
        names,
        rotation=(35 if len(shown) <= 10 else 90) * slanted,
        ha="right" if slanted and len(shown) <= 10 else "center",
    )
    ax.set_yticks(range(len(shown)), names)
    ax.set_ylim(edges[-1], edges[0])
    return ax
