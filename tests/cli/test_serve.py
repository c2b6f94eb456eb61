"""The node, between scanners and planning systems that the tests start on loopback."""

import contextlib
import json
import os
import random
import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.dimse import DIMSEServiceProvider

from jaxsct import InputError
from jaxsct.io import read_model
from jaxsct.io.node import peers, sending
from jaxsct.workflows import serve_model
from tests.cli.clinic import T2, check_series, scan
from tests.cli.test_daily_use import box, draw

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::jaxsct.InputWarning")]
HERE = "127.0.0.1"


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.05)
    return found


def logged(out, event):
    lines = (out / "log.jsonl").read_text().split("\n")[:-1] if (out / "log.jsonl").exists() else []
    return [each for each in map(json.loads, lines) if each["event"] == event]


def port_of(out, start=1):
    return int(until(lambda: logged(out, "started")[start - 1 :])[0]["message"].rpartition(":")[2])


@contextlib.contextmanager
def node(model, out, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve_model, model, out, port=0, quiet_seconds=1, stop=stop, **options)
        try:
            until(lambda: (serving.done() and serving.result()) or logged(out, "started"))
            yield port_of(out)
        finally:
            stop.set()
        serving.result()


@contextlib.contextmanager
def planning(tls=None):
    entity, received = AE("PLAN"), []
    entity.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or 0)]
    server = entity.start_server((HERE, 0), block=False, ssl_context=tls, evt_handlers=handlers)
    try:
        yield f"PLAN@{HERE}:{server.server_address[1]}", received
    finally:
        entity.shutdown()


def store(port, images, title="MR1", tls=None):
    """The statuses, or None if the call is not accepted."""
    entity = AE(title)
    entity.acse_timeout = 10
    for kind in uid.MRImageStorage, uid.RTStructureSetStorage:
        entity.add_requested_context(kind, uid.ExplicitVRLittleEndian)
    call = entity.associate(HERE, port, ae_title="JAXSCT", tls_args=tls and (tls, HERE))
    if not call.is_established:
        return None
    statuses = [call.send_c_store(each).get("Status") for each in images]
    call.release()
    return statuses


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_what_is_wrong_is_refused_and_the_node_goes_on(clinic_model, tmp_path):
    files, out = scan(tmp_path / "mr", 1), tmp_path / "out"
    broken, huge, odd = (dcmread(files[0]) for _ in range(3))
    broken.PixelData, huge.PixelData = broken.PixelData[:100], bytes(2 * 10**6)
    odd.StudyInstanceUID = odd.PatientID = odd.SeriesInstanceUID = "../../escaped"
    with node(clinic_model, out, allow=[f"MR1@{HERE}", "MR2@127.0.0.2"], max_mb=0.07) as port:
        assert [store(port, files[:1], title) for title in ("STRANGER", "MR2")] == [None, None]
        assert store(port, [broken, huge]) == [0xC000, None] and not list(out.glob("received/*/*.dcm"))
        assert store(port, [odd, *files]) == [0] * 25
        assert 0xA700 in store(port, scan(tmp_path / "mr", 1, 2, T2))
        until(lambda: logged(out, "predicted") and logged(out, "not predicted"))
        with pytest.raises(InputError, match="another run is writing"):
            serve_model(clinic_model, out, port=0)
    assert not list(tmp_path.rglob("*escaped*"))
    check_series(out / logged(out, "predicted")[0]["patient"] / "dicom", 1, read_model(clinic_model))


def test_beyond_loopback_the_callers_must_be_listed(cli, clinic_model, tmp_path, monkeypatch):
    monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
    run = cli("serve", clinic_model, "--out", tmp_path, "--port", 0)
    assert run.status == 1 and "list the callers with --allow" in run.err
    assert "TITLE@HOST:PORT" in cli("serve", clinic_model, "--out", tmp_path, "--send-to", "PLAN").err


def test_a_flagged_patient_waits_to_be_accepted_and_late_contours_follow_alone(cli, clinic_model, tmp_path):
    out = tmp_path / "out"
    with planning() as (to, received), node(clinic_model, out, send_to=to) as port:
        store(port, scan(tmp_path / "mr", 1, ContrastBolusAgent="Gd"))
        store(port, scan(tmp_path / "mr", 3, 2, T2) + scan(tmp_path / "mr", 4)[::9])
        store(port, scan(tmp_path / "mr", 2))
        until(lambda: logged(out, "sent"))
        assert {each.PatientID for each in received} == {"P2"}
        assert [each["message"][:10] for each in logged(out, "not predicted")] == ["patient P3", "patient P4"]
        store(port, [draw(tmp_path / "RS", 2, box(2)), *scan(tmp_path / "mr", 2)[:1]])
        until(lambda: len(logged(out, "sent")) == 2)
        assert [each.Modality for each in received] == ["CT"] * 24 + ["RTSTRUCT"]
        drawn_on = received[-1].ROIContourSequence[0].ContourSequence[0].ContourImageSequence[0]
        assert drawn_on.ReferencedSOPInstanceUID in {each.SOPInstanceUID for each in received}

        study = out / "received" / logged(out, "held")[0]["patient"]
        assert cli("predict", clinic_model, study, "--out", out, "--dicom", "--accept-flags=seen").status == 3
        until(lambda: len(logged(out, "sent")) == 3)
        assert [each.PatientID for each in received[25:]] == ["P1"] * 24


def test_a_better_series_that_comes_later_supersedes_an_sct_that_nobody_edited(clinic_model, tmp_path):
    out = tmp_path / "out"
    with node(clinic_model, out) as port:
        for seed in 1, 2:
            store(port, scan(tmp_path / "mr", seed, 2, EchoTime=4.6))
        until(lambda: len(logged(out, "held")) == 2)
        first, second = (out / each["patient"] for each in logged(out, "held"))
        (second / "sct.json").write_text("edited")
        for seed in 1, 2:
            store(port, scan(tmp_path / "mr", seed))
        until(lambda: logged(out, "not predicted"))
    check_series(first / "dicom", 1, read_model(clinic_model))
    assert (second / "sct.json").read_text() == "edited"


def test_polling_for_requests_never_takes_the_answer_to_an_image(tmp_path, monkeypatch):
    send = DIMSEServiceProvider.send_msg

    def send_and_poll(self, *message):
        """As pynetdicom's own thread does, if it is slow to pause."""
        send(self, *message)
        if self.assoc.is_requestor:
            until(self.msg_queue.qsize)
            self.get_msg(block=False)

    monkeypatch.setattr(DIMSEServiceProvider, "send_msg", send_and_poll)
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 5)
    scan(tmp_path, 1)[0].rename(tmp_path / "image.dcm")
    with planning() as (to, _):
        assert (
            sending.send_folder(tmp_path, tmp_path / "sent", peers.parse_peer(to, destination=True), None)
            == 1
        )


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_with_tls_both_sides_need_a_trusted_certificate(clinic_model, tmp_path):
    pem, out, files = tmp_path / "node.pem", tmp_path / "out", scan(tmp_path / "mr", 1)
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    making += f" -subj /CN=node -addext subjectAltName=IP:{HERE}"
    pem.write_bytes(subprocess.run([*making.split(), "-keyout", "-"], capture_output=True, check=True).stdout)
    known, unknown = (ssl.create_default_context(cafile=pem) for _ in range(2))
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for context in known, server:
        context.load_cert_chain(pem)
    options = {"certificate": pem, "trust": pem, "send_tls": True}
    with planning(server) as (to, received), node(clinic_model, out, send_to=to, **options) as port:
        with socket.create_connection((HERE, port)):  # a caller who says nothing keeps no one waiting
            assert [store(port, files[:1], tls=each) for each in (None, unknown)] == [None, None]
            assert store(port, files, tls=known) == [0] * 24
        until(lambda: len(received) == 24)


def program(name):
    """pynetdicom installs a `storescu` of its own beside Python."""
    folders = [each for each in os.get_exec_path() if not Path(each).is_relative_to(sys.prefix)]
    return shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"])) or pytest.skip(f"needs {name}")


@contextlib.contextmanager
def running(log, *command):
    with log.open("a") as file:
        process = subprocess.Popen([*map(str, command)], stdout=file, stderr=file)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def test_twenty_patients_reach_orthanc_once_though_both_nodes_go_down(clinic_model, tmp_path):
    """Orthanc listens on every interface and has no setting for that, so it gets a network of its own."""
    private = program("unshare"), "-rn", "sh", "-c", '"$0" link set lo up && exec "$@"', program("ip")
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a private network namespace")
    script = (
        "import sys, tests.cli.test_serve as tests; tests.twenty_patients(*map(tests.Path, sys.argv[1:]))"
    )
    command = (
        *private,
        sys.executable,
        "-c",
        script,
        clinic_model,
        tmp_path,
        program("storescu"),
        program("Orthanc"),
    )
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def twenty_patients(clinic_model, tmp_path, storescu, orthanc):
    out, seeds = tmp_path / "out", range(1, 21)
    with socket.create_server((HERE, 0)) as free:
        orthanc_port = free.getsockname()[1]
    settings = {"StorageDirectory": str(tmp_path / "orthanc"), "IndexDirectory": str(tmp_path / "index")}
    settings |= {
        "HttpServerEnabled": False,
        "DicomAet": "PLAN",
        "DicomPort": orthanc_port,
        "SyncStorageArea": False,
    }
    settings |= {"DicomModalities": {"node": ["JAXSCT", HERE, 1]}, "DicomCheckModalityHost": True}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings | {"DicomAlwaysAllowStore": False}))
    serve = sys.executable, "-m", "jaxsct", "serve", clinic_model, "--out", out, "--port", 0, "--allow", "MR1"
    serve += "--quiet-seconds", 5, "--send-to", f"PLAN@{HERE}:{orthanc_port}"
    shuffled = [path for seed in seeds for path in scan(tmp_path / "mr", seed)]
    random.Random(0).shuffle(shuffled)

    def send(port, files, title="MR1"):
        command = storescu, "-v", "-aet", title, "-aec", "JAXSCT", HERE, str(port), *files
        said = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TCP_NODELAY": "1"})
        return files[(said.stdout + said.stderr).count("Store Response (Success)") :]

    with ThreadPoolExecutor(20) as scanners:
        with running(tmp_path / "node.log", *serve):  # killed while it receives
            port = port_of(out)
            assert send(port, shuffled[:1], "STRANGER")
            sending = [scanners.submit(send, port, shuffled[start::20]) for start in range(20)]
            until(lambda: len(list(out.glob("received/*/*.dcm"))) > 150)
        unacknowledged = [each.result() for each in sending]
        assert any(unacknowledged)
        with running(tmp_path / "node.log", *serve):  # killed while it predicts, with Orthanc down
            port = port_of(out, 2)
            assert not any(scanners.map(lambda files: files and send(port, files), unacknowledged))
            until(lambda: len(logged(out, "predicted")) >= 8 and logged(out, "not sent yet"))
    with running(tmp_path / "orthanc.log", orthanc, "--verbose", tmp_path / "orthanc.json"):
        with running(tmp_path / "node.log", *serve):  # killed while it sends
            until(lambda: len(logged(out, "sent")) >= 3)
        with running(tmp_path / "node.log", *serve):
            until(lambda: not list(out.glob("received/*/.waiting")) and not list(out.glob("*/.unsent")))

    series = defaultdict(set)
    for path in tmp_path.glob("orthanc/*/*/*"):
        image = dcmread(path, force=True)
        (home := tmp_path / "arrived" / image.PatientID).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, home / f"{path.name}.dcm")
        series[image.PatientID].add(image.SeriesInstanceUID)
    assert [len(series[f"P{seed}"]) for seed in seeds] == [1] * 20
    model = read_model(clinic_model)
    for seed in seeds:
        check_series(tmp_path / f"arrived/P{seed}", seed, model)
    # A kill can fall between an image's acknowledgement and its receipt. Its UID shows it to be the same.
    said = (tmp_path / "orthanc.log").read_text()
    assert (
        len(re.findall("New instance stored", said)) == 480
        and len(re.findall("already stored", said, re.I)) <= 1
    )
