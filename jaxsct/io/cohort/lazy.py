"""A cohort on disk, as a sequence that loads a patient when it is asked for."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import overload

from jaxsct.core.errors import InputError
from jaxsct.core.findings import Finding, warn_of
from jaxsct.io.cohort.channels import choose_channels, list_channels
from jaxsct.io.cohort.layout import PatientFiles, find_patients
from jaxsct.io.cohort.manifest import read_manifest
from jaxsct.io.cohort.patients import check_one_patient, load_patient
from jaxsct.io.cohort.prepared import pair_findings, read_record
from jaxsct.io.digests import digest, input_digest
from jaxsct.io.formats.dicom.files import is_dicom
from jaxsct.io.formats.dicom.gathering import series_frames
from jaxsct.io.formats.volumes import is_series, read_header, volume_stem
from jaxsct.sct.patient import Patient


@dataclass(frozen=True)
class Cohort(Sequence[Patient]):
    """The patients on disk, as a sequence that `read_cohort` makes.

    It holds no voxels: every index reads the patient's files again. A slice is a smaller cohort.
    """

    path: Path
    patients: tuple[PatientFiles, ...]
    channels: tuple[str, ...]
    with_ct: bool
    ct_offset: float | None = None

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(patient.name for patient in self.patients)

    @property
    def files(self) -> tuple[Path, ...]:
        """Every input, whether or not it is read."""
        return self.path, *(path for patient in self.patients for _, path in patient.volumes)

    @functools.cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What speaks against training on these pairs, as far as their records and headers tell."""
        found = []
        for each in self.patients if self.with_ct else ():
            record = read_record(each.folder) if each.folder else {}
            found += pair_findings(each.name, {"synthetic_ct": has_synthetic_ct(each)} | record)
        return tuple(found)

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """Of each patient's files, whatever they are called and wherever they lie."""
        return {each.name: digest(patient_digest(each), self.ct_offset) for each in self.patients}

    def __len__(self) -> int:
        return len(self.patients)

    @overload
    def __getitem__(self, index: int) -> Patient: ...
    @overload
    def __getitem__(self, index: slice) -> "Cohort": ...
    def __getitem__(self, index: int | slice) -> "Patient | Cohort":
        if isinstance(index, slice):
            return replace(self, patients=self.patients[index])
        files = self.patients[index]
        chosen = choose_channels(files.name, list_channels(files, self.channels), self.channels)
        ct = files.find("ct") if self.with_ct else None
        channels = dict(zip(self.channels, chosen, strict=True))
        return load_patient(files, channels, ct, files.find("mask"), self.ct_offset)


def read_cohort(
    path: str | os.PathLike[str],
    *,
    ct: bool = True,
    channels: Sequence[str] | None = None,
    ct_offset: float | None = None,
) -> Cohort:
    """The patients of a cohort's folder, of one patient's folder or of a CSV manifest.

    Args:
        ct: Whether patients come with their CT. If so, one who lacks the CT or a channel is refused here.
            If not, no CT is opened and, given `channels`, a bad patient raises only when it is indexed.
        channels: The MR channels to read, in order. By default all, sorted by name.
        ct_offset: What to subtract from those CTs that are stored with an offset that no header states.
    """
    path = Path(path)
    patients = tuple(list_patients(path))
    if ct or channels is None:
        present = [list_channels(patient, channels) for patient in patients]
        counts = Counter(tuple(each) for each in present)
        channels = channels or max(counts, key=lambda names: (len(names), counts[names]))
        if not channels:
            raise InputError(f"{path} holds no MR: expected volumes whose names begin with mr")
        for patient, each in zip(patients, present, strict=True) if ct else ():
            chosen = choose_channels(patient.name, each, channels)
            if patient.find("ct") is None:
                raise InputError(f"patient {patient.name} has no CT: expected a volume named ct")
            check_one_patient(patient, [*(channel.path for channel in chosen), patient.find("ct")])
    cohort = Cohort(path, patients, tuple(channels), ct, ct_offset)
    warn_of(cohort.findings)
    return cohort


def list_patients(path: Path) -> list[PatientFiles]:
    if path.is_file() and not volume_stem(path) and not is_dicom(path):
        return read_manifest(path)
    return find_patients(path)


def has_synthetic_ct(files: PatientFiles) -> bool:
    with contextlib.suppress(InputError):  # such a patient fails alone, when they are read
        if ct := files.find("ct"):
            return read_header(ct, files.among).provenance.get("map") == "estimate"
    return False


def patient_digest(files: PatientFiles) -> str:
    """Of the whole of every file that the patient is read from."""
    volumes = dict.fromkeys([*files.volumes, *((role, files.find(role)) for role in (*files.mr_names, "ct"))])
    return digest([(role, input_digest(*_files_of(path, files))) for role, path in volumes if path])


def _files_of(path: Path, files: PatientFiles) -> list[Path]:
    if is_series(path):
        with contextlib.suppress(InputError):  # a structure set or a registration has no slices
            return [frame.path for frame in series_frames(path, files.among)]
    return [path]
