"""Joining the other processes of one fit, and leaving at once when one of them is lost."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from jaxsct.cli import native_log, terminal
from jaxsct.core.errors import InputError, NumericalError

_PANEL = "Several devices and hosts"
Coordinator = Annotated[
    str | None,
    typer.Option(help="HOST:PORT of process 0, or auto under SLURM.", rich_help_panel=_PANEL),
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
    except (InputError, NumericalError, OSError) as error:
        terminal.error(str(error))
    except Exception as error:  # a broken exchange is a JaxRuntimeError or a ValueError, by where it happens
        cause = str(error).partition("\n")[0]
        terminal.error(native_log.LOST if "gloo" in cause.lower() else f"{type(error).__name__}: {cause}")
    # An orderly exit would wait for the others, which are waiting for this one or are gone.
    sys.stderr.flush()
    os._exit(1)


def _initialise(coordinator: str, processes: int | None, process_id: int | None) -> None:
    address = None if coordinator == "auto" else coordinator
    if address is None and "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError("--coordinator auto needs a job step started by SLURM's srun")
    if address is not None:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"the coordinator must be HOST:PORT or auto, not {address!r}")
        if processes is None or process_id is None or process_id >= processes:
            raise InputError("a coordinator's address needs --processes, and a --process-id below that")
    import jax

    _filter_native_log()
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        address,
        processes,
        process_id,
        heartbeat_timeout_seconds=_SILENCE_SECONDS,
        coordinator_bind_address=address,
    )


def _filter_native_log() -> None:
    """Python's own messages and progress bars still go straight to the terminal."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    reading, writing = os.pipe()
    subprocess.Popen([sys.executable, "-I", native_log.__file__], stdin=reading, start_new_session=True)
    os.dup2(writing, 2)
    os.close(reading)
    os.close(writing)
