"""Checks, before any work is done, that a model will fit in memory."""

import os

from stratagp.common.errors import InputError

# A step holds about this many square matrices for each GP.
_MATRICES = 10
_MOST_BYTES = 8 * 2**30


def check_memory(what: str, side: int, n_gps: int, remedy: str) -> None:
    """Raise an `InputError` if `n_gps` GPs with matrices of this `side` need over half the memory, or over 8 GiB."""
    needed, limit = 8 * _MATRICES * n_gps * side**2, float(_MOST_BYTES)
    if hasattr(os, "sysconf"):
        limit = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2, limit)
    if needed > limit:
        raise InputError(
            f"{what} needs about {needed / 2**30:,.0f} GiB of memory, and the limit is {limit / 2**30:.0f} GiB. "
            + remedy
        )


def check_inducing(n_inducing: int, n_points: int, n_gps: int) -> None:
    """Check the memory that the inducing points need. There are never more of them than the `n_points` available."""
    what, remedy = f"A model with {n_inducing:,} inducing points", "Lower n_inducing (--inducing) to a few hundred."
    check_memory(what, min(n_inducing, n_points), n_gps, remedy)
