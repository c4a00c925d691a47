"""Progress on standard error: a live bar on a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Report = Callable[[int, int, Sequence[float]], None]
_SECONDS_BETWEEN_LINES = 10


def _log_lines(label: str) -> Report:
    """Return a reporter that prints a line of progress every ten seconds and at the end, for output to a log."""
    first: list[tuple[float, int]] = []
    last_line = time.monotonic()

    def report(step: int, total: int, objective: Sequence[float]) -> None:
        nonlocal last_line
        now = time.monotonic()
        if not first:
            # The first round includes compiling, so the pace is measured from its end.
            first.append((now, step))
        if step == total or (now - last_line > _SECONDS_BETWEEN_LINES and step > first[0][1]):
            left = (now - first[0][0]) / max(step - first[0][1], 1) * (total - step)
            print(f"{label}: step {step}/{total}, objective {fmean(objective):.3f}, {left:.0f} s left", file=sys.stderr)
            last_line = now

    return report


@contextmanager
def progress(label: str | None, total: int) -> Iterator[Report]:
    """Yield a function that reports progress, given the step, the total steps and the latest objective values.

    If `label` is None, nothing is shown.
    """
    console = Console(stderr=True)
    if label is None:
        yield lambda step, total, objective: None
    elif not (console.is_terminal or console.is_jupyter):
        yield _log_lines(label)
    else:
        columns = TextColumn(label), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        with Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=console) as bar:
            task = bar.add_task("compiling", total=total)
            yield lambda step, total, objective: bar.update(
                task, completed=step, total=total, description=f"objective {fmean(objective):.3f}"
            )
