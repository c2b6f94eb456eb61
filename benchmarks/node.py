"""How soon `jaxsct serve` delivers each sCT once the quiet time is over, and whether its memory stays level.

Run `python -m benchmarks.node MODEL COHORT --patients 100`. The cohort is sent over and over, under new IDs.
"""

import argparse
import itertools
import queue
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt

from jaxsct.io import Volume, read_cohort
from jaxsct.io.formats.dicom.context import new_context
from jaxsct.io.formats.dicom.datasets import write_slices
from jaxsct.io.node.peers import Peer
from jaxsct.io.node.sending import send_folder
from jaxsct.sct import Patient
from jaxsct.volumes.grids import to_axial

HERE, QUIET_SECONDS = "127.0.0.1", 1


class Delivery(NamedTuple):
    seconds: float
    """From the end of the quiet time to the arrival of the last slice."""
    cpu_seconds: float
    """Of the node, with its receiving."""
    resident_mb: float


def through_node(model: Path, patients: Iterable[Patient]) -> Iterator[Delivery]:
    """Each patient's first channel, one patient after another."""
    planning, arrivals = AE("PLAN"), queue.Queue()
    planning.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, lambda _: arrivals.put(time.monotonic()) or 0)]
    port = planning.start_server((HERE, 0), block=False, evt_handlers=handlers).server_address[1]
    with tempfile.TemporaryDirectory() as folder:
        options = f"--port 0 --quiet-seconds {QUIET_SECONDS} --send-to PLAN@{HERE}:{port} --accept-flags"
        command = [sys.executable, "-m", "jaxsct", "serve", model, "--out", folder, *options.split()]
        node = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        try:
            to = Peer("JAXSCT", HERE, int(re.findall(r"\d+", node.stdout.readline())[-1]))
            for number, patient in enumerate(patients):
                scans, before = Path(folder, f"scans{number}"), sum(node.cpu_times()[:2])
                _save(scans, patient, f"P{number}")
                count = send_folder(scans, scans / "sent", to, None)
                quiet = time.monotonic() + QUIET_SECONDS
                last = [arrivals.get(timeout=300) for _ in range(count)][-1]
                yield Delivery(last - quiet, sum(node.cpu_times()[:2]) - before, node.memory_info().rss / 1e6)
        finally:
            node.kill()
            node.communicate()
            planning.shutdown()


def _save(folder: Path, patient: Patient, name: str) -> None:
    image, mr = new_context(name), to_axial(Volume(patient.mr[..., 0], patient.affine), outside=0)
    image.SOPClassUID, image.Modality, image.PatientPosition = uid.MRImageStorage, "MR", "HFS"
    image.SeriesInstanceUID = uid.generate_uid()
    write_slices(folder, "IM", image, Volume(np.rint(mr.data).astype("<i2"), mr.affine))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--patients", type=int, default=100)
    given = parser.parse_args()
    patients = itertools.islice(itertools.cycle(read_cohort(given.cohort, ct=False)), given.patients)
    print("patient, seconds after the quiet time, CPU seconds, resident MB")
    for number, each in enumerate(through_node(given.model, patients), 1):
        print(f"{number}, {each.seconds:.1f}, {each.cpu_seconds:.1f}, {each.resident_mb:.0f}", flush=True)


if __name__ == "__main__":
    main()
