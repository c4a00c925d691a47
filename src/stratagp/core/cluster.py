"""Training with several processes, through JAX's distributed runtime. docs/scale.md is the guide."""

import os
import socket
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from ipaddress import ip_address

import numpy as np

from stratagp.common.errors import ClusterError, InputError
from stratagp.common.process_group import ALONE, ProcessGroup
from stratagp.core.lazy_jax import loaded_jax
from stratagp.core.runtime import backend, interruptibly

# The variables that hold a process's rank, the number of processes, and its rank on its own machine.
_LAUNCHERS = {
    "slurm": [("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID")],
    "mpi": [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
        ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ],
}
_JOIN_SECONDS = 300
_HEARTBEAT_SECONDS = 30


def _from_launcher(launcher: str) -> tuple[int, int, list[int] | None]:
    """Read this process's rank, the number of processes, and any GPU to use, from the launcher's variables."""
    if launcher not in _LAUNCHERS:
        raise InputError(f'The launcher must be "slurm" or "mpi", not {launcher!r}.')
    for rank, count, local in _LAUNCHERS[launcher]:
        if all(os.environ.get(name, "").isdecimal() for name in (rank, count)):
            # Each process takes one GPU, unless the launcher has already made only one visible to it.
            picks = os.environ.get(local, "").isdecimal() and "," in os.environ.get("CUDA_VISIBLE_DEVICES", ",")
            return int(os.environ[rank]), int(os.environ[count]), [int(os.environ[local])] if picks else None
    raise InputError(f"{_LAUNCHERS[launcher][0][0]} is not set. Start each process with srun or mpirun.")


def _local_address(coordinator: str, rank: int) -> str:
    """Return this machine's address on the route to the coordinator.

    Process 0 checks that it can listen at the coordinator's address, and the others wait until they can connect.
    """
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"The coordinator must be HOST:PORT, such as 10.0.0.1:7700, not {coordinator!r}.")
    address, deadline = (host.strip("[]"), int(port)), time.monotonic() + _JOIN_SECONDS
    # Check this here, because JAX would end the whole process with a message that does not name the cause.
    while True:
        try:
            if rank:
                connection = socket.create_connection(address, timeout=5)
            else:
                family, *_, resolved = socket.getaddrinfo(*address)[0]
                connection = socket.create_server(resolved, family=family)
            with connection:
                return connection.getsockname()[0]
        except OSError as error:
            if not rank or isinstance(error, socket.gaierror):
                raise InputError(
                    f"Process {rank} cannot use the coordinator's address {coordinator}: {error}."
                ) from None
            if time.monotonic() > deadline:
                raise ClusterError(f"No coordinator answered at {coordinator}. Is process 0 running?") from None
            time.sleep(0.2)


def _warn_if_unreachable(coordinator: str, address: str) -> None:
    """Warn if the coordinator's name resolves to a loopback address, as a machine's own name does on Debian.

    It is not an error, since it works if all processes are on one machine.
    """
    host = coordinator.rpartition(":")[0].strip("[]").lower()
    if ip_address(address).is_loopback and host not in (address, "localhost"):
        warnings.warn(
            f"On this machine {host!r} stands for {address}, which other machines cannot reach. If any process runs "
            "elsewhere, give the coordinator by its address on the network, such as 10.0.0.1:7700.",
            stacklevel=3,
        )


def _bind_gloo(address: str) -> None:
    """Make Gloo, JAX's library for communication between CPUs, listen on `address`.

    By default it listens on the address of the machine's name, and JAX has no public setting to change that.
    """
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax
    from jax.extend.backend import register_backend_factory

    def make_client() -> _jax.Client:
        client = distributed.global_state.client
        assert client is not None
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=address))

    register_backend_factory("cpu", make_client, fail_quietly=False)


def use_cluster(
    coordinator: str, n_processes: int | None = None, rank: int | None = None, *, launcher: str | None = None
) -> int:
    """Join a cluster of processes, so that they share the work of a fit to `TableFiles`.

    Call it in every process, before anything else computes with JAX. The traffic between the processes is neither
    authenticated nor encrypted.

    Args:
        coordinator: the HOST:PORT of process 0, which listens on that address only.
        n_processes: the number of processes.
        rank: this process's number, from 0.
        launcher: "slurm" or "mpi", to read `n_processes` and `rank` from that launcher's environment variables.

    Returns:
        This process's rank.

    Raises:
        ClusterError: the coordinator did not answer, or the processes could not join.
    """
    import jax

    if sys.platform == "win32":
        raise InputError("A cluster cannot run on Windows, where JAX has no Gloo. Use one process, or Linux.")
    devices = None
    if launcher is not None and n_processes is rank is None:
        rank, n_processes, devices = _from_launcher(launcher)
    elif launcher is not None or n_processes is None or rank is None or not 0 <= rank < n_processes:
        raise InputError("A cluster needs either a launcher, or the number of processes and a rank below that number.")
    address = _local_address(coordinator, rank)
    if rank == 0 and n_processes > 1:
        _warn_if_unreachable(coordinator, address)
    # JAX's preemption service would take over SIGTERM, which is needed here to save a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX 0.12 hangs if one process finds a shared step in its cache and another does not.
    jax.config.update("jax_enable_compilation_cache", False)
    join = partial(
        jax.distributed.initialize,
        coordinator,
        n_processes,
        rank,
        devices,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
        initialization_timeout=_JOIN_SECONDS,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=_HEARTBEAT_SECONDS,
    )
    try:
        interruptibly(join, None)
    except RuntimeError as error:
        raise ClusterError(f"Cannot join the cluster at {coordinator}: {error}") from None
    _bind_gloo(address)
    return rank


@contextmanager
def lost_peers_explained() -> Iterator[None]:
    """Turn a communication error from Gloo or NCCL within the block into a `ClusterError` that says what to do."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise
        raise ClusterError(
            "Lost contact with another process: it was stopped, or it failed with a message of its own. "
            "If this run has a checkpoint, start every process again with --resume."
        ) from error


def _gather(content: bytes) -> list[bytes]:
    """Send bytes to all processes, and return what each process sent, in the order of their ranks."""
    from jax.experimental import multihost_utils

    def from_all(array: np.ndarray) -> np.ndarray:
        return interruptibly(lambda: multihost_utils.process_allgather(array), np.float64)

    with lost_peers_explained():
        sizes = from_all(np.array(len(content)))
        # Pad to a power of two, because each new length needs a compilation.
        padded = content.ljust(1 << max(int(sizes.max()).bit_length(), 12))
        rows = from_all(np.frombuffer(padded, np.uint8))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


@cache
def _connect() -> None:
    """Open the connections between the processes with an empty exchange.

    Gloo connects at the first exchange, and gives up on a process that is 30 s late for it. So this is called as JAX
    starts, which the processes do together. `use_cluster` cannot call it, as that would rule out a later `use_cpus`.
    """
    _gather(b"")


def current_process_group() -> ProcessGroup:
    """Return the cluster's processes, or a group of this process alone if it has not joined a cluster."""
    if (jax := loaded_jax()) is None or not jax.distributed.is_initialized():
        return ALONE
    backend()
    if jax.process_count() == 1:
        return ALONE
    _connect()
    return ProcessGroup(jax.process_index(), jax.process_count(), _gather)
