"""The cache of compiled code."""

import os
import stat
import subprocess
import sys

import pytest

from stratagp import use_cache

# A program that has not asked for a cache.
FITTING = """
import sys, jax, stratagp
jax.monitoring.register_event_listener(lambda event, **_: print(event, file=sys.stderr))
before = dict(jax.config.values)
stratagp.ExactGPRegressor(max_steps=1).fit([[0], [1], [3]], [0, 1, 2])
assert jax.config.values == before
"""


def fit(**variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([sys.executable, "-c", FITTING], env=environment, capture_output=True, text=True)
    assert (done.returncode, "persistent compilation cache" in done.stderr) == (0, False), done.stderr
    return done.stderr


@pytest.mark.slow
def test_a_program_with_its_own_cache_keeps_it(tmp_path):
    fit(STRATAGP_CACHE_DIR=tmp_path / "ours", JAX_COMPILATION_CACHE_DIR=tmp_path / "own")
    assert not (tmp_path / "ours").exists()


@pytest.mark.slow
def test_compiled_code_is_reused_from_a_private_folder_also_after_a_kill(tmp_path):
    first = fit(STRATAGP_CACHE_DIR=tmp_path)
    entries = [*(tmp_path / "compiled").glob("*-cache")]
    entries[0].unlink()
    # What a process leaves when it is killed just after writing an entry.
    (tmp_path / "compiled" / "other-cache").write_bytes(b"")
    second = fit(STRATAGP_CACHE_DIR=tmp_path)
    assert "cache_hits" not in first
    assert second.count("cache_hits") == len(entries) - 1 and entries[0].exists()
    assert stat.S_IMODE((tmp_path / "compiled").stat().st_mode) == 0o700


def test_the_cache_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("STRATAGP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("STRATAGP_CACHE_MB", "0")
    assert (use_cache(), list(tmp_path.iterdir())) == (None, [])


def test_a_folder_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("STRATAGP_CACHE_DIR", str(tmp_path))
    (tmp_path / "compiled").mkdir()
    (tmp_path / "compiled").chmod(0o777)
    with pytest.warns(UserWarning, match="not cached.*mode 700"):
        assert use_cache() is None
