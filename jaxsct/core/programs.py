"""Programs that are kept between the runs of a command, so that a later run neither traces nor compiles.

JAX's own cache is keyed by the traced program, so it saves only the compilation. This one is keyed by all
that the tracing depends on: jaxsct's source, the libraries, their settings, the processor and the arguments.
It holds executables, as lowering a program of `jax.export` again takes about as long as tracing it.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import platform
import sys
import threading
import types
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import numpy as np
from jax.experimental import serialize_executable

from jaxsct.core.tracing import is_concrete
from jaxsct.core.workers import in_background

Function = TypeVar("Function", bound=Callable)

FOLDER_VARIABLE = "JAXSCT_PROGRAM_CACHE_DIR"
NETWORK_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # in that library, a U-Net's step takes 1.7 times as long
    "xla_disable_hlo_passes": "cse_barrier_expander",  # which would remove the barriers before they act
}
"""The `cpu_options` that suit a convolutional network."""
_BRIEF_OPTIONS = {"xla_llvm_disable_expensive_passes": True} | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
"""These halve the time of compiling. A solver's loop would run a tenth to a quarter slower with them."""
_LIBRARIES = ("jax", "jaxlib", "equinox", "numpy")
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_NO_EFFECT = ("jax_default_device", "jax_compilation_cache_dir", _LEAST_SECONDS)
_MOST_AHEAD = 6
_compiling = threading.RLock()


def kept(
    function: Function, cpu_options: Mapping[str, Any] | None = None, *, brief: bool = False
) -> Function:
    """`eqx.filter_jit`, for a module-level function whose result depends only on its arguments.

    If `JAXSCT_PROGRAM_CACHE_DIR` names a folder, as it does in the commands, the program is kept there. That
    needs a single device, and arguments made of arrays, plain values and jaxsct's own types.
    A function with `cpu_options` for the compiler must not be called inside another `jit`.
    """
    programs: dict[Any, _Program | None] = {}

    def options(chosen: Mapping[str, Any] | None) -> Any:
        return dict(chosen) if chosen and jax.default_backend() == "cpu" else None

    @functools.cache
    def jitted_with(chosen: tuple[tuple[str, Any], ...]) -> Callable:
        return eqx.filter_jit(function, compiler_options=dict(chosen) or None)  # pyright: ignore[reportCallIssue]

    def jitted() -> Callable:
        return jitted_with(tuple((options(cpu_options) or {}).items()))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not (folder := _folder()) or not is_concrete(given := (arguments, keywords)):
            return jitted()(*arguments, **keywords)
        arrays, rest = _split(given)
        kinds = tuple((kind.shape, kind.dtype, kind.weak_type) for kind in map(jax.typeof, arrays))
        settings = {name: value for name, value in jax.config.values.items() if name not in _NO_EFFECT}
        key = rest, tuple(map(type, rest.leaves)), kinds, repr(sorted(settings.items()))
        with _compiling:  # so that threads do not each compile the same program
            if key not in programs:
                programs[key] = _program(
                    function, arrays, key, folder, options(_BRIEF_OPTIONS if brief else cpu_options)
                )
        program = programs[key]
        return (
            jitted()(*arguments, **keywords) if program is None else program.rest.join(program.run(*arrays))
        )

    return cast(Function, call)


def kept_brief(function: Function) -> Function:
    """`kept`, for a function that takes far longer to compile than to run."""
    return kept(function, brief=True)


def load_ahead(command: str) -> None:
    """Start loading the programs that this command used last time, while it imports and reads its input."""
    if folder := _folder():
        _ahead.start(folder / f"{command}-{_environment().hex()}")


def _folder() -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    usable = folder and jax.config.values["jax_enable_compilation_cache"] and jax.device_count() == 1
    return Path(folder) if folder and usable else None


_Loaded = tuple[jax.stages.Compiled, bytes] | tuple[()] | None
"""An executable and its pickled result; empty if the program cannot be kept; None if it has no sound file."""


class _Ahead:
    """A guess at a run's first programs. One is used only when the run asks for its file by name."""

    record: Path | None = None

    def __init__(self) -> None:
        self.loading: dict[str, Future[_Loaded]] = {}
        self.used: list[str] = []

    def start(self, record: Path) -> None:
        self.record, names = record, (_read(record) or b"").decode().split()
        self.loading = {name: in_background(_load, record.with_name(name)) for name in names}

    def load(self, path: Path) -> _Loaded:
        early = self.loading.pop(path.name, None)
        if self.record and len(self.used) < _MOST_AHEAD:
            self.used.append(path.name)
            if not early:
                _write(self.record, " ".join(self.used).encode())
        return early.result() if early else _load(path)


_ahead = _Ahead()


def _load(path: Path) -> _Loaded:
    if not (content := _read(path)):
        return None if content is None else ()
    serialised, result = pickle.loads(content)
    return serialize_executable.deserialize_and_load(*serialised), result


class _Rest(NamedTuple):
    """A pytree without its arrays, whose places hold an ellipsis."""

    structure: Any
    leaves: tuple[Any, ...]

    def join(self, arrays: Any) -> Any:
        arrays = iter(arrays)
        return self.structure.unflatten([next(arrays) if leaf is ... else leaf for leaf in self.leaves])


def _split(tree: Any) -> tuple[list[Any], _Rest]:
    leaves, structure = jax.tree.flatten(tree)
    rest = tuple(... if eqx.is_array(leaf) else leaf for leaf in leaves)
    return list(filter(eqx.is_array, leaves)), _Rest(structure, rest)


class _Program(NamedTuple):
    run: jax.stages.Compiled
    rest: _Rest
    """Of the result."""


def _program(function: Callable, arrays: list[Any], key: Any, folder: Path, options: Any) -> _Program | None:
    """From its file, or else compiled and written there. None if it is of a kind that cannot be kept."""
    try:
        identity = _pickled((function.__module__, function.__qualname__, *key[:2], repr(key[2:]), options))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    path = folder / f"{function.__name__}-{hashlib.sha256(_environment() + identity).hexdigest()}"
    if (loaded := _ahead.load(path)) is not None:
        return _Program(loaded[0], _split(pickle.loads(loaded[1]))[1]) if loaded else None

    results = []

    def kept_program(*arrays: Any) -> list[Any]:
        arguments, keywords = key[0].join(arrays)
        results[:] = _split(function(*arguments, **keywords))
        return results[0]

    lowered = jax.jit(kept_program).lower(*arrays)
    # A call out to LAPACK or to Python works only once lowering has prepared it.
    if "_ffi" in lowered.as_text():
        _write(path, b"")
        return None
    # An executable that came from JAX's cache cannot be written again, so these stay out of it.
    usual = jax.config.values[_LEAST_SECONDS]
    jax.config.update(_LEAST_SECONDS, float("inf"))
    try:
        program = _Program(lowered.compile(options), results[1])
    finally:
        jax.config.update(_LEAST_SECONDS, usual)
    try:
        # As a tree, since the structure of an Equinox module does not survive pickling.
        # Apart from the executable, which is loaded before the modules of these types are.
        result = _pickled(program.rest.structure.unflatten(program.rest.leaves))
        _write(path, _pickled((serialize_executable.serialize(program.run), result)))
    except (pickle.PicklingError, AttributeError, NotImplementedError, TypeError, ValueError):
        _write(path, b"")  # later runs use JAX's cache
    return program


class _KnownTypes(pickle.Pickler):
    """Pickle names a class or a function, and for any but these the name would not pin down the code."""

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | types.FunctionType)
        if is_code and value.__module__.partition(".")[0] not in (
            "jaxsct",
            "builtins",
            "copyreg",
            *_LIBRARIES,
        ):
            raise pickle.PicklingError(value)
        return NotImplemented


def _pickled(value: Any) -> bytes:
    pickler = _KnownTypes(stream := io.BytesIO())
    pickler.fast = True  # without references back, so that equal values give equal bytes
    pickler.dump(value)
    return stream.getvalue()


@functools.cache
def _environment() -> bytes:
    """A digest of all but the arguments and JAX's settings."""
    device = jax.devices()[0]
    facts = (
        _sources(),
        [sys.modules[name].__version__ for name in _LIBRARIES],
        (sys.version, platform.machine(), np.show_config("dicts")["SIMD Extensions"], os.cpu_count()),
        (device.device_kind, device.client.platform_version, os.environ.get("XLA_FLAGS")),
    )
    return hashlib.sha256(repr(facts).encode()).digest()


@functools.cache
def _sources() -> bytes:
    digest = hashlib.sha256()
    for source in sorted(map(str, Path(__file__).parents[1].rglob("*.py"))):
        digest.update(Path(source).read_bytes())
    return digest.digest()


def _read(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _write(path: Path, content: bytes) -> None:
    """A command does without what cannot be written, and the digest gives away what was written in part."""
    with contextlib.suppress(OSError):
        if _sources.__wrapped__() != _sources():  # upgraded during this run, which may hold some of either
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(content).digest() + content)


if os.environ.get(FOLDER_VARIABLE):
    _sources()  # as they are when they are imported
