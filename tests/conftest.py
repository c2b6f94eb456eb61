import contextlib
import gc
import os
from pathlib import Path
from typing import NamedTuple

import jax
import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from jaxsct.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")
# Hypothesis would also draw the constants of whichever modules a worker has loaded, and those vary.
providers._get_local_constants = providers.Constants

SLOWEST_FIRST = (
    "contract",
    "test_manual.py",
    "sct",
    "report",
    "inverse",
    "levy",
    "mixtures",
    "cli",
)
# The older code generator, which later versions lack, is twice as quick.
QUICK_XLA_FLAGS = " ".join(
    [os.environ.get("XLA_FLAGS", ""), "--xla_cpu_parallel_codegen_split_count=1"]
    + ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
)


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="the folder of real data: heads, limbs, recon and formats")


def pytest_configure(config):
    """Most of the suite's time is compilation, so it skips the slow passes and shares what is compiled."""
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    # As variables too, for the processes that tests start.
    cache = {
        "compilation_cache_dir": str(config.cache.mkdir("jax")),
        "persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in cache.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)
    os.environ["MPLCONFIGDIR"] = str(config.cache.mkdir("matplotlib"))  # or each session lists the fonts anew
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(config.cache.mkdir("empty hub"))}
    gc.set_threshold(100_000)  # tracing makes millions of objects, and few cycles
    with pytest.MonkeyPatch.context() as patch:  # the processes that tests start compile as users' do
        patch.setenv("XLA_FLAGS", QUICK_XLA_FLAGS)
        jax.jit(abs)(0)


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the workers finish together."""
    for name in reversed(SLOWEST_FIRST):
        items.sort(key=lambda item, name=name: name not in item.path.parts)
    gc.freeze()


@pytest.fixture(scope="session")
def data_dir(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("needs real data: pass --data DIR")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _free_compiled_code():
    """Thousands of live executables would exhaust the process's memory maps, but files share many."""
    yield
    maps = Path("/proc/self/maps")
    if not maps.exists() or maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()


@pytest.fixture
def two_devices():
    """The environment of a process that has two devices, and compiles as quickly as this one."""
    quick = {"XLA_FLAGS": QUICK_XLA_FLAGS, "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    return os.environ | quick | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}


@pytest.fixture
def rough_n4(monkeypatch):
    """For tests of when the bias field is corrected, and not of how well."""
    monkeypatch.setattr("jaxsct.sct.preparation._BIAS_VOXELS", 1000)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """`cli("fit", folder, "--out", path)` runs the program in this process, without lines of progress."""
    monkeypatch.setattr("jaxsct.cli.terminal.FIRST_LINE_SECONDS", float("inf"))

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def count_compilations():
    """`with count_compilations() as compiled:` lists the programs that XLA compiles in the block."""

    @contextlib.contextmanager
    def count():
        compiled = []

        def listen(event, _duration, **details):
            if event == "/jax/core/compile/backend_compile_duration":
                compiled.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield compiled
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return count
