"""The user's own cache, for downloads and compiled code."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("STRATAGP_CACHE_DIR") or platformdirs.user_cache_dir("stratagp"), name)
