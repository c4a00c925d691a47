"""The per-user cache folder, for downloads and for JAX's compiled code."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Lock

import platformdirs

from stratagp.core.lazy_jax import when_jax_loads

_DEFAULT_MEGABYTES = 500
_SWITCHING = Lock()


def cache_folder(name: str) -> Path:
    """Return the path of a subfolder of the cache. STRATAGP_CACHE_DIR overrides the platform's usual place."""
    return Path(os.environ.get("STRATAGP_CACHE_DIR") or platformdirs.user_cache_dir("stratagp"), name)


def _is_private(folder: Path) -> bool:
    """Return whether this user owns the folder and nobody else has access. On Windows it is assumed."""
    status = folder.lstat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o077)


def _settings() -> dict[str, object]:
    """Create the folder for compiled code, and return the JAX settings that use it, or {} if the cache is off."""
    megabytes, folder = os.environ.get("STRATAGP_CACHE_MB") or str(_DEFAULT_MEGABYTES), cache_folder("compiled")
    if not megabytes.isdecimal():
        raise ValueError(f"STRATAGP_CACHE_MB must be a whole number, not {megabytes!r}")
    if int(megabytes) == 0:
        return {}
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Anyone who can write to this folder could run code as this user.
    if not _is_private(folder):
        raise ValueError(f"{folder} must be your own folder, with mode 700")
    # A killed process can leave an entry without its access-time file, which would stop JAX from adding any more.
    for entry in folder.glob("*-cache"):
        entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
    return {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": int(megabytes) * 2**20,
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }


def _apply(settings: Mapping[str, object]) -> Callable[[], object]:
    """Apply JAX settings, and return a function that restores the previous ones."""
    from jax import config
    from jax.experimental.compilation_cache import compilation_cache

    before = {name: config.values[name] for name in settings}
    for name, value in settings.items():
        config.update(name, value)
    compilation_cache.reset_cache()
    return partial(_apply, before)


def use_cache() -> Path | None:
    """Keep all of JAX's compiled code on disk, so that later processes need not compile it again.

    Training already does this for its own code. The environment variable STRATAGP_CACHE_MB limits the size of the cache
    (500 by default), and 0 turns it off.

    Returns:
        The cache's folder, or None if the cache is off or cannot be used.
    """
    try:
        settings = _settings()
    except (OSError, ValueError) as error:
        warnings.warn(f"Compiled code is not cached: {error}.", stacklevel=2)
        return None
    if not settings:
        return None
    when_jax_loads(partial(_apply, settings))
    return cache_folder("compiled")


@contextmanager
def private_cache() -> Iterator[None]:
    """Cache compiled code on disk within the block, unless the program has set up a JAX cache of its own.

    The user did not ask for this cache, so a failure to set it up is not reported.
    """
    from jax import config

    with ExitStack() as undo:
        with _SWITCHING, suppress(OSError, ValueError):
            if config.values["jax_compilation_cache_dir"] is None and (settings := _settings()):
                undo.callback(_apply(settings))
        yield
