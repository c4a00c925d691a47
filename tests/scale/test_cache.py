"""The cache of compiled code."""

import os
import stat
from pathlib import Path

import pytest
from commanding import finished, launch

from stratagp import load, use_cache

MODEL = Path(__file__).parents[1] / "fixtures" / "format1_classifier.gp"
COUNTING = """
import sys, jax, stratagp
jax.monitoring.register_event_listener(lambda event, **_: print(event, file=sys.stderr))
"""


def test_compiled_code_is_reused_from_a_private_folder_and_damage_is_replaced(tmp_path):
    names = [column.name for column in load(MODEL).fitted_.inputs.columns]
    (tmp_path / "t.csv").write_text(",".join(names) + "\n" + ",".join("1" * len(names)))
    environment = os.environ | {"STRATAGP_CACHE_DIR": str(tmp_path)}

    def predict():
        code, told = finished(launch("predict", MODEL, tmp_path / "t.csv", before=COUNTING, env=environment))
        assert (code, "persistent compilation cache" in told) == (0, False), told
        return told

    first = predict()
    entries = sorted((tmp_path / "compiled").glob("*-cache"), key=lambda entry: entry.stat().st_size)
    entries[-1].write_bytes(entries[-1].read_bytes()[:100])
    # What a process leaves when it is killed just after writing an entry.
    (tmp_path / "compiled" / "other-cache").write_bytes(b"")
    damaged, mended = predict(), predict()
    assert "cache_hits" not in first
    assert damaged.count("cache_hits") == len(entries) - 1
    assert mended.count("cache_hits") == damaged.count("cache_hits") + damaged.count("cache_misses") >= len(entries)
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
