"""One fit on several devices and processes, all on this machine's loopback address."""

import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from jaxsct.cli import cluster, native_log
from jaxsct.io import read_model
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

OPTIONS = "--method", "gmm", "--classes", "5", "--voxels", "4000", "--features", "raw"


@pytest.fixture
def workers(tmp_path):
    """Starts two processes of two devices each."""
    started = []

    def start(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command = [sys.executable, "-m", "jaxsct", *arguments, "--coordinator", address, "--processes", "2"]
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
        environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        for index in "01":
            output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen([*command, "--process-id", index], env=environment, **output))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_lost_worker_is_reported_and_the_resumed_fit_is_that_of_one_device(workers, cli, tmp_path):
    cohort, shared, alone = tmp_path / "cohort", tmp_path / "shared", tmp_path / "alone"
    write_simulated_cohort(cohort, 3, size=24)
    first, second = workers("fit", cohort, "--out", shared, *OPTIONS)
    while not (tmp_path / "shared.checkpoint").exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.01)
    second.kill()
    message = first.communicate(timeout=200)[1]
    assert message.splitlines() == [
        "error: another process of this fit was lost; start them all again to resume"
    ]
    assert first.returncode != 0 and not shared.exists()

    resumed = workers("fit", cohort, "--out", shared, *OPTIONS)
    assert cli("fit", cohort, "--out", alone, *OPTIONS).status == 0
    assert [(process.communicate(timeout=400)[1], process.returncode) for process in resumed] == [("", 0)] * 2
    assert not (tmp_path / "shared.checkpoint").exists()
    for many, one in zip(*(jax.tree.leaves(read_model(path)) for path in (shared, alone)), strict=True):
        np.testing.assert_allclose(many, one, rtol=2e-3, atol=2e-3 * np.abs(one).max())


@pytest.mark.parametrize("kind", [ValueError, jax.errors.JaxRuntimeError])
def test_any_broken_exchange_is_one_line(kind, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_initialise", lambda *_: None)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit, match="1"), cluster.joined("127.0.0.1:1", 2, 0):
        raise kind("UNKNOWN: Gloo AllGather failed: Connection closed by peer\nat pair.cc")
    assert capsys.readouterr().err == f"error: {native_log.LOST}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--processes 2", "need --coordinator"),
        ("--coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "below that"),
        ("--coordinator auto", "srun"),
    ],
)
def test_a_bad_cluster_is_refused_before_anything_connects(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    run = cli("fit", tmp_path, "--out", tmp_path / "model", *arguments.split())
    assert run.status == 1 and cause in run.err
