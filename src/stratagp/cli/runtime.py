"""The settings of the whole process, which a command may make and the library may not."""

from importlib import import_module

import stratagp
from stratagp.cli.signals import unwind_from_now_on


def start_runtime(trains: bool = True) -> None:
    """A command calls this before it trains or writes."""
    stratagp.use_cache()
    if trains:
        stratagp.use_cpus()
    import_module("stratagp.estimators")  # Now, since from here on Ctrl-C waits for an import to end.
    unwind_from_now_on()
