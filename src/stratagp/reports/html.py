"""Helpers that all the HTML reports share. Each report is one self-contained file."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from stratagp.common.atomic_files import atomic_write
from stratagp.common.messages import printable
from stratagp.reports.drawing import separate_ticks, with_plain_numbers

_STYLE: dict[Any, Any] = {
    # The browser draws the text, so that names in any script show, and Matplotlib's fonts do not matter.
    "svg.fonttype": "none",
    "svg.hashsalt": "stratagp",
    "font.size": 10,
    # `separate_ticks` lays each figure out, whatever the user's own settings are.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


class Picture(NamedTuple):
    title: str
    caption: str
    source: str


def picture(title: str, caption: str, plot: Callable[..., Any]) -> Picture:
    """Draw a plot, which takes an axis as `ax`, into an SVG image that a page can hold."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not support|Tight layout not applied"
        )
        figure, image = Figure(figsize=(4.4, 3.4)), io.BytesIO()
        plot(ax=(ax := figure.subplots()))
        for axis in (ax.xaxis, ax.yaxis):
            with_plain_numbers(axis)
        separate_ticks(ax)
        figure.savefig(image, format="svg", dpi=160, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Picture(title, caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())


def _shown(value: object) -> object:
    """Return text with its control characters escaped. Markup that the template made is passed on unchanged."""
    return value if hasattr(value, "__html__") else printable(str(value))


def write_page(template: str, path: str | os.PathLike[str], **contents: Any) -> None:
    loader = PackageLoader("stratagp.reports")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_shown)
    page = environment.get_template(f"{template}.html.jinja").render(contents)
    with atomic_write(path) as file:
        file.write(page.encode())
