"""Two real processes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import warnings
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import polars as pl
import pytest
from commanding import finished, launch, run, signal_at
from samples import base, quick_regressor, rmse

from stratagp import ClusterError, load, use_cluster

ONE_CORE = "import stratagp; stratagp.use_cpus(1); stratagp.use_cpus = lambda: 1\n"
FIT = ["fit", "t.parquet", "--target", "y", "--inducing", 16, "--max-steps", 199, "--out"]
# One step of plain gradient descent at rate 1 moves each parameter by its gradient.
GRADIENT = """
import jax, numpy as np, optax
from samples import base, perturbed
from stratagp.core.cluster import current_process_group
from stratagp.likelihoods import Gaussian
from stratagp.models import build_deep_gp
from stratagp.objectives import Batch
from stratagp.training import fit
from stratagp.training.blocks import Blocks

x, y = base(256)
start, processes = perturbed(build_deep_gp(x, Gaussian(), hidden_widths=[2], n_inducing=8)), current_process_group()
rows = Blocks.of(Batch.of(x, y).take(np.array_split(np.arange(256), processes.n_processes)[processes.rank]), processes)
moved, _ = fit(start, rows, optimizer=optax.sgd(1e-3), max_steps=1, anneal=False, dtype="float64")
gradient = np.concatenate([np.ravel(new - old) for new, old in zip(jax.tree.leaves(moved), jax.tree.leaves(start))])
"""
LISTENING = """
import os
from pathlib import Path
inodes = {os.readlink(path)[8:-1] for path in Path("/proc/self/fd").iterdir() if path.exists()}
sockets = [line.split() for kind in ("tcp", "tcp6") for path in Path("/proc/net").glob(kind) for line in path.open()]
bound = [row[1].split(":")[0] for row in sockets if row[3] == "0A" and row[9] in inodes]
Path(f"bound{processes.rank}").write_text(" ".join(bound))
"""


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.slow
def test_two_processes_give_the_gradient_of_one_and_listen_on_loopback_alone(tmp_path):
    address, on_linux = free_address(), sys.platform == "linux"
    program = f"{ONE_CORE}stratagp.use_cluster({address!r}, launcher='slurm'){GRADIENT}{LISTENING * on_linux}"
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", f"{program}\nnp.save('{rank}.npy', gradient)"],
            env=os.environ | {"SLURM_PROCID": str(rank), "SLURM_NTASKS": "2", "PYTHONPATH": Path(__file__).parents[1]},
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    exec(GRADIENT, alone := {})
    assert np.abs(alone["gradient"]).max() > 1e-3
    for rank, (code, told) in enumerate(map(finished, processes)):
        assert code == 0, told
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), alone["gradient"], rtol=1e-9, atol=1e-14)
        if on_linux:
            bound = (tmp_path / f"bound{rank}").read_text().split()
            assert {address[-8:] for address in bound} == {"0100007F"}


@pytest.mark.parametrize("killed", [0, 1])
@pytest.mark.slow
def test_a_lost_process_is_reported_and_the_run_resumes(tmp_path, monkeypatch, killed):
    monkeypatch.chdir(tmp_path)
    (x, y), (new, new_y) = base(1500), base(1000, seed=1)
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).sort("y").write_parquet("t.parquet")

    def both(fault=""):
        flags = ["--checkpoint", "run", "--checkpoint-seconds", 0, "--resume", "--coordinator", free_address()]
        command = [*FIT, "m.gp", *flags, "--processes", 2, "--rank"]
        return list(map(finished, [launch(*command, r, before=ONE_CORE + fault * (r == killed)) for r in range(2)]))

    ends = both(signal_at(100, "SIGKILL"))
    assert (ends[killed][0], ends[1 - killed][0]) == (-signal.SIGKILL, 1), ends
    assert "Error: Lost contact with another process" in ends[1 - killed][1]
    if killed == 0:
        ends = both()
        assert [code for code, _ in ends] == [0, 0], ends
        assert "Resumed from step 80" in ends[0][1]
        run(*FIT, "alone.gp")
        shared, alone = (load(name).predict_distribution(new).log_prob(new_y).mean() for name in ("m.gp", "alone.gp"))
        assert shared == pytest.approx(alone, abs=0.05)


# A sample of 700 rows, which is enough for several experts.
SMALL_SAMPLE = "from stratagp.tables.streaming import sampling; sampling.MOST_ROWS = 700\n"


@pytest.mark.slow
def test_the_default_model_learns_from_the_rows_of_both_processes_and_resumes(tmp_path, monkeypatch):
    """Each process holds one half of the range of an input."""
    monkeypatch.chdir(tmp_path)
    (x, y), (new, f) = base(20_000, noise=0.5), base(1000, noise=0, seed=1)
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).sort("a").write_parquet("t.parquet", row_group_size=2000)

    def both(fault=""):
        flags = ["--effort", "quick", "--checkpoint", "run", "--checkpoint-seconds", 0, "--resume", "--out", "m.gp"]
        command = [*FIT[:4], *flags, "--coordinator", free_address(), "--processes", 2, "--rank"]
        before = [ONE_CORE + SMALL_SAMPLE, ONE_CORE + SMALL_SAMPLE + fault]
        return list(map(finished, [launch(*command, rank, before=before[rank]) for rank in range(2)]))

    ends = both(signal_at(100, "SIGKILL"))
    assert ([code for code, _ in ends], "Lost contact" in ends[0][1]) == ([1, -signal.SIGKILL], True), ends
    ends = both()
    assert ([code for code, _ in ends], "Resumed from step" in ends[0][1]) == ([0, 0], True), ends
    errors, of_a_sample = load("m.gp").predict(new) - f, quick_regressor().fit(x[:700], y[:700]).predict(new) - f
    for half in (new[:, 0] < 0, new[:, 0] > 0):
        assert rmse(errors[half], 0) < 0.6 * rmse(of_a_sample[half], 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rank", 0], "need --coordinator"),
        (["--coordinator", "127.0.0.1", "--processes", 2, "--rank", 0], "must be HOST:PORT"),
        (["--coordinator", "127.0.0.1:1", "--processes", 2, "--rank", 2], "a rank below that number"),
        (["--coordinator", "127.0.0.1:1", "--launcher", "mpi"], "OMPI_COMM_WORLD_RANK is not set"),
        (["--resume"], "--resume needs --checkpoint"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, message):
    assert message in run(*FIT, "m.gp", *flags, code=2).stderr


def test_an_address_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = ["--coordinator", f"127.0.0.1:{server.getsockname()[1]}", "--processes", 2, "--rank", 0]
        assert "already in use" in run(*FIT, "m.gp", *flags, code=2).stderr


LATE = """
import time
from {module} import {owner} as owner
prompt = owner.{method}
def late(*arguments, **keywords):
    owner.{method} = prompt
    time.sleep(40)
    return prompt(*arguments, **keywords)
owner.{method} = late
"""


@pytest.mark.slow
def test_a_process_waits_for_one_that_is_40_seconds_late_to_read_and_again_to_train(tmp_path):
    x, y = base(300)
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).write_parquet(tmp_path / "t.parquet")
    environment = os.environ | {"STRATAGP_CPUS": "2"}
    delays = [("stratagp", "TableFiles", "scan"), ("stratagp.training.rounds", "Rounds", "after")]
    late = "".join(f"exec({LATE.format(module=m, owner=o, method=name)!r}, {{}})\n" for m, o, name in delays)
    command = [*FIT, "m.gp", "--layers", 1, "--coordinator", free_address(), "--processes", 2, "--rank"]
    processes = [launch(*command, rank, before=late * rank, cwd=tmp_path, env=environment) for rank in range(2)]
    ends = list(map(finished, processes))
    assert [code for code, _ in ends] == [0, 0], ends
    assert load(tmp_path / "m.gp").score(x, y) > 0.5


@pytest.mark.parametrize(("host", "warns"), [("node1", True), ("localhost", False), ("127.0.0.1", False)])
def test_a_coordinator_whose_name_means_loopback_says_so_before_it_waits(monkeypatch, host, warns):
    port = int(free_address().partition(":")[2])
    found = (socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [found])
    monkeypatch.setattr(jax.config, "update", Mock())
    monkeypatch.setattr(jax.distributed, "initialize", Mock(side_effect=RuntimeError("got as far as waiting")))
    with warnings.catch_warnings(record=True, action="always") as said, pytest.raises(ClusterError, match="waiting"):
        use_cluster(f"{host}:{port}", 2, 0)
    assert ["other machines cannot reach" in str(warning.message) for warning in said] == [True] * warns
