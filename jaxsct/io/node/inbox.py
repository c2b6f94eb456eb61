"""The images that a node has received, in a folder for each study, and which studies still wait."""

import os
import shutil
import threading
import time
import uuid
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.digests import digest
from jaxsct.io.formats.dicom.datasets import opened, stored_values
from jaxsct.io.formats.dicom.frames import read_frames

_WAITING = ".waiting"


class Inbox:
    """All that must survive a kill is on disk. Files and folders are named by digests, never by a sender."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes
        self._arriving, self._lock = folder / ".arriving", threading.Lock()
        shutil.rmtree(self._arriving, ignore_errors=True)
        self._arriving.mkdir(parents=True)
        self._last_arrival = {each.parent.name: time.monotonic() for each in folder.glob(f"*/{_WAITING}")}
        self._sizes: dict[str, int] = {}

    def store(self, encoded: bytes) -> None:
        """Returns once the image is on disk. A broken one is an `InputError`, and too much an `OSError`."""
        arrived = self._arriving / uuid.uuid4().hex
        try:
            with arrived.open("wb") as file:
                file.write(encoded)
                file.flush()
                os.fsync(file.fileno())
            study, name = self._identify(arrived)
            home = self.folder / study
            with self._lock:
                if study not in self._sizes:
                    self._sizes[study] = sum(each.stat().st_size for each in home.glob("*.dcm"))
                added = len(encoded) - ((home / name).stat().st_size if (home / name).exists() else 0)
                if self._sizes[study] + added > self.most_bytes:
                    raise OSError(f"the study {study} would exceed {self.most_bytes / 1e6:g} MB")
                home.mkdir(exist_ok=True)
                (home / _WAITING).touch()
                arrived.replace(home / name)
                self._sizes[study] += added
                self._last_arrival[study] = time.monotonic()
            for folder in home, self.folder:
                _flush(folder)
        finally:
            arrived.unlink(missing_ok=True)

    def _identify(self, path: Path) -> tuple[str, str]:
        with opened(path) as image:
            study, series, instance = image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID
            patient, is_mr = image.get("PatientID") or "", image.get("Modality") == "MR"
        if is_mr and (frames := read_frames([path])):
            if 2 * len(frames) * frames[0].plane.shape[0] * frames[0].plane.shape[1] > self.most_bytes:
                raise InputError(f"its pixels would exceed {self.most_bytes / 1e6:g} MB")
            stored_values(path)
        return digest(str(patient).strip(), str(study)), f"{digest(str(series), str(instance))}.dcm"

    def quiet(self, seconds: float) -> tuple[str, float] | None:
        """The study that has waited longest, if nothing of it has come for so long, and its last arrival."""
        with self._lock:
            oldest = min(self._last_arrival.items(), key=lambda each: each[1], default=None)
        return oldest if oldest and time.monotonic() - oldest[1] >= seconds else None

    def is_waiting(self, study: str) -> bool:
        return study in self._last_arrival

    def finish(self, study: str, last_arrival: float) -> None:
        """It waits on if more has come since."""
        with self._lock:
            if self._last_arrival[study] == last_arrival:
                (self.folder / study / _WAITING).unlink(missing_ok=True)
                del self._last_arrival[study]
                self._sizes.pop(study, None)

    def postpone(self, study: str, seconds: float) -> None:
        with self._lock:
            self._last_arrival[study] = time.monotonic() + seconds


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
