"""Joining the other processes of one fit, and leaving at once when one of them is lost."""

import contextlib
import ipaddress
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from jaxsct.cli import faults, native_log, terminal
from jaxsct.core.errors import InputError

_PANEL = "Several devices and hosts"
Coordinator = Annotated[
    str | None,
    typer.Option(
        help="HOST:PORT of process 0, or auto under SLURM. The port has no authentication.",
        rich_help_panel=_PANEL,
    ),
]
Processes = Annotated[int | None, typer.Option(min=1, help="How many share the fit.", rich_help_panel=_PANEL)]
ProcessId = Annotated[int | None, typer.Option(min=0, help="This one's, from 0.", rich_help_panel=_PANEL)]

_SILENCE_SECONDS = 30


@contextlib.contextmanager
def joined(coordinator: str | None, processes: int | None, process_id: int | None) -> Iterator[bool]:
    """Gives whether this is the first process, which alone writes files."""
    if coordinator is None:
        if (processes, process_id) != (None, None):
            raise InputError("--processes and --process-id need --coordinator")
        yield True
        return
    _initialise(coordinator, processes, process_id)
    import jax

    try:
        yield jax.process_index() == 0
        return
    except Exception as error:  # a broken exchange is a JaxRuntimeError or a ValueError, by where it happens
        cause = str(error).partition("\n")[0]
        other = native_log.LOST if "gloo" in cause.lower() else f"{type(error).__name__}: {cause}"
        terminal.error(faults.explain(error) or other)
    # An orderly exit would wait for the others, which are waiting for this one or are gone.
    sys.stderr.flush()
    os._exit(1)


def _initialise(coordinator: str, processes: int | None, process_id: int | None) -> None:
    if coordinator == "auto":
        from jax._src.clusters.slurm_cluster import SlurmCluster

        if not SlurmCluster.is_env_present():
            raise InputError("--coordinator auto needs a job step started by SLURM's srun")
        address = _resolved(SlurmCluster.get_coordinator_address(None, None))
    else:
        address = _resolved(coordinator)
        if processes is None or process_id is None or process_id >= processes:
            raise InputError("a coordinator's address needs --processes, and a --process-id below that")
    import jax

    _filter_native_log()
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    numeric = f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"
    jax.distributed.initialize(
        numeric,
        processes,
        process_id,
        heartbeat_timeout_seconds=_SILENCE_SECONDS,
        coordinator_bind_address=numeric,
    )
    _exchange_beside(address)


def _resolved(coordinator: str) -> tuple[str, int]:
    """The one address to listen on. Where a name leaves that open, the user has to say."""
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"the coordinator must be HOST:PORT or auto, not {coordinator!r}")
    try:
        found = {ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(host.strip("[]"), None)}
    except socket.gaierror as error:
        raise InputError(f"cannot find the coordinator {host}: {error.strerror}") from error
    found = sorted({each for each in found if each.version == 4} or found, key=int)
    if any(each.is_unspecified for each in found):
        raise InputError(f"the coordinator {host} stands for every address; give the one to listen on")
    if len(found) > 1 and not all(each.is_loopback for each in found):
        raise InputError(f"{host} has the addresses {', '.join(map(str, found))}; give the one to listen on")
    return str(found[0]), int(port)


def _facing(address: tuple[str, int]) -> str:
    """This machine's address on the network that leads to the coordinator. Nothing is sent."""
    with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return probe.getsockname()[0]


def _exchange_beside(coordinator: tuple[str, int]) -> None:
    """Left alone, each process would listen for arrays wherever the machine's name points.

    JAX has no setting for this, so its CPU backend is made here.
    """
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax  # pyright: ignore[reportAttributeAccessIssue]

    job = distributed.global_state
    host = coordinator[0] if job.process_id == 0 else _facing(coordinator)

    def backend() -> Any:
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(job.client, hostname=host))

    xla_bridge.register_backend_factory("cpu", backend, fail_quietly=False)


def _filter_native_log() -> None:
    """Python's own messages and progress bars still go straight to the terminal."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    reading, writing = os.pipe()
    subprocess.Popen([sys.executable, "-I", native_log.__file__], stdin=reading, start_new_session=True)
    os.dup2(writing, 2)
    os.close(reading)
    os.close(writing)
