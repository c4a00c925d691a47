"""The user's own cache, for downloads and compiled code."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import platformdirs

_DEFAULT_MEGABYTES = 500


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("STRATAGP_CACHE_DIR") or platformdirs.user_cache_dir("stratagp"), name)


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o077)


def _read_or_discard(read: Callable[..., object], folder: Path, key: str, *arguments: object) -> object:
    """JAX never overwrites an entry, so it would warn of a damaged one, and compile anew, in every run."""
    try:
        return read(key, *arguments)
    except Exception:
        (folder / f"{key}-cache").unlink(missing_ok=True)
        return None, None


def use_cache() -> Path | None:
    """Keep JAX's compiled code between processes, and return its folder, or None if the cache is off.

    STRATAGP_CACHE_MB caps its size (default 500), and 0 turns it off. Call this before anything is compiled.
    """
    from jax import config
    from jax._src import compilation_cache

    megabytes, folder = os.environ.get("STRATAGP_CACHE_MB") or str(_DEFAULT_MEGABYTES), cache_folder("compiled")
    try:
        if not megabytes.isdecimal():
            raise ValueError(f"STRATAGP_CACHE_MB must be a whole number, not {megabytes!r}")
        if int(megabytes) == 0:
            return None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write there can run code as this user.
        if not _is_private(folder):
            raise ValueError(f"{folder} must be your own folder, with mode 700")
        # One entry without its time of use, as a killed process leaves it, would stop JAX from adding any other.
        for entry in folder.glob("*-cache"):
            entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
    except (OSError, ValueError) as error:
        warnings.warn(f"Compiled code is not cached: {error}.", stacklevel=2)
        return None
    config.update("jax_compilation_cache_dir", str(folder))
    config.update("jax_compilation_cache_max_size", int(megabytes) * 2**20)
    config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    read = partial(_read_or_discard, compilation_cache.get_executable_and_time, folder)
    compilation_cache.get_executable_and_time = read  # type: ignore[assignment]
    return folder
