"""One fit on several devices and processes, all on this machine's loopback address."""

import contextlib
import ipaddress
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.cli import cluster, native_log
from jaxsct.io import read_model
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

HOST = "127.0.0.2" if sys.platform == "linux" else "127.0.0.1"
"""Where it can be, an address of the loopback interface that the machine's own name does not have."""
OPTIONS = "--method", "gmm", "--classes", "5", "--voxels", "4000", "--features", "raw"


@pytest.fixture
def workers(two_devices):
    """Starts two processes of two devices each."""
    started = []

    def start(*arguments):
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            address = f"{HOST}:{probe.getsockname()[1]}"
        command = [sys.executable, "-m", "jaxsct", *arguments, "--coordinator", address, "--processes", "2"]
        for index in "01":
            output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen([*command, "--process-id", index], env=two_devices, **output))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def without_progress(text):
    return [line for line in text.splitlines() if not re.fullmatch(r"[\w ]+: \d+ of \d+, after \d+ s", line)]


def listening(pid):
    """The addresses on which a process listens, where the system shows them."""
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            sockets.add(str(descriptor.readlink()))
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    own = [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert own or sys.platform != "linux"
    found = (
        ipaddress.ip_address(np.frombuffer(bytes.fromhex(each), "u4").byteswap().tobytes()) for each in own
    )
    return {str(getattr(each, "ipv4_mapped", None) or each) for each in found}


@pytest.mark.long
def test_a_lost_worker_is_reported_and_the_resumed_fit_is_that_of_one_device(workers, cli, tmp_path):
    cohort, shared, alone = tmp_path / "cohort", tmp_path / "shared", tmp_path / "alone"
    write_simulated_cohort(cohort, 3, size=24)
    first, second = workers("fit", cohort, "--out", shared, *OPTIONS)
    while not (tmp_path / "shared.checkpoint").exists():
        assert first.poll() is None, first.stderr.read()
        time.sleep(0.01)
    assert listening(first.pid) <= {HOST} and listening(second.pid) <= {HOST, "127.0.0.1"}
    second.kill()
    message = first.communicate(timeout=200)[1]
    assert without_progress(message) == [
        "error: another process of this fit was lost; start them all again to resume"
    ]
    assert first.returncode != 0 and not shared.exists()

    resumed = workers("fit", cohort, "--out", shared, *OPTIONS)
    assert cli("fit", cohort, "--out", alone, *OPTIONS).status == 0
    assert [(without_progress(each.communicate(timeout=400)[1]), each.returncode) for each in resumed] == [
        ([], 0)
    ] * 2
    assert not (tmp_path / "shared.checkpoint").exists()
    for many, one in zip(*(jax.tree.leaves(read_model(path)) for path in (shared, alone)), strict=True):
        np.testing.assert_allclose(many, one, rtol=2e-3, atol=2e-3 * np.abs(one).max())


@pytest.mark.long
def test_the_network_trains_and_predicts_on_several_devices(two_devices):
    code = (
        "from jaxsct.sct.network import unet; unet._WIDTHS = 16, 24; "
        "from jaxsct.sct import *; *cohort, new = simulate_cohort(3, size=24); "
        "print(quick_score(train(cohort, Settings(classes=6, max_steps=60)).predict(new), new)['mae'], "
        "abs(new.ct[new.mask]).mean())"
    )
    run = subprocess.run([sys.executable, "-c", code], env=two_devices, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    mae, of_water = map(float, run.stdout.split())
    assert mae < 0.85 * of_water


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


@pytest.mark.parametrize(
    ("addresses", "outcome"),
    [
        (["0.0.0.0"], "every address"),
        (["::"], "every address"),
        (["127.0.1.1", "192.0.2.7"], "has the addresses"),
    ],
)
def test_a_name_that_leaves_the_address_open_is_refused(monkeypatch, addresses, outcome):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (each, 0)) for each in addresses])
    with pytest.raises(InputError, match=outcome):
        cluster._resolved("node1:7400")


def test_under_slurm_the_coordinator_listens_on_the_first_node_s_address_alone(monkeypatch):
    step = {"JOB_ID": "7", "STEP_NODELIST": "localhost", "NTASKS": "2", "PROCID": "0", "LOCALID": "0"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: asked.update(options))
    for name in "_filter_native_log", "_exchange_beside":
        monkeypatch.setattr(cluster, name, lambda *_: None)
    cluster._initialise("auto", None, None)
    assert asked["coordinator_bind_address"] == "127.0.0.1:61447"
