"""Sorting a scanner's export into patients, and choosing each one's series by a model's protocol."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

from jaxsct.core.errors import InputError, warn
from jaxsct.io.cohort.channels import Channel, choose_channels, list_channels
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.protocols import frame_protocol
from jaxsct.io.digests import digest
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.formats.dicom.files import dicom_files, named_ct
from jaxsct.io.formats.dicom.frames import Frame, read_frames
from jaxsct.io.formats.dicom.gathering import without_copies
from jaxsct.io.formats.dicom.roles import described, series_among, sort_series
from jaxsct.sct.protocol import WORDS, Protocol, Seen, differences, factor_beyond

_Study = tuple[str, str, str, str]
"""The PatientID, name, birth date and StudyInstanceUID."""
_GROSS, _UNKNOWN = 100.0, 0.125


class Wanted(NamedTuple):
    """What a model needs of a patient."""

    channels: Sequence[str]
    protocols: Sequence[Seen]
    """For each channel, or empty if the model knows none."""
    preferred: Collection[str] = ()
    """The numbers or UIDs of the series to take where several fit equally."""


class _Candidate(NamedTuple):
    channel: Channel
    frame: Frame
    protocol: Protocol


def sort_examinations(patients: Sequence[PatientFiles], wanted: Wanted) -> list[PatientFiles]:
    """Sort anew, by their headers, the DICOM files of those folders in which no name says what the MR is.

    A folder that holds one patient keeps its name. Other patients are named after their IDs.
    """
    found, held = [], {}
    for each in patients:
        named = each.folder is None or any(role.startswith("mr") for role, _ in each.volumes)
        if not named and (sorted_files := _studies(each))[0]:
            held[each] = sorted_files
        else:
            found.append(each)
    pooled: dict[_Study, list[Path]] = defaultdict(list)
    homes = Counter(study for studies, _ in held.values() for study in studies if study[3])
    for each, (studies, unreadable) in held.items():
        if (each.volumes or all(homes[study] < 2 for study in studies)) and _is_one_scan(studies, wanted):
            found.append(replace(each, loose=tuple(itertools.chain(*studies.values(), unreadable))))
            continue
        for study, files in studies.items():
            pooled[study] += files
        for error in unreadable.values():
            warn(f"{error}; it is left out, as nothing says whose it is")
    scanned = {
        study: files for study, files in pooled.items() if any(_broken(files)) or series_among(files, "mr")
    }
    names = {study: _safe(study[0]) if study[0] else f"patient-{digest(study)[:6]}" for study in scanned}
    taken = Counter(name.casefold() for name in (*names.values(), *(each.name for each in found)))
    for study, name in names.items():
        unique = name if taken[name.casefold()] == 1 else f"{name}-{digest(study)[:6]}"
        # Some planning systems save their contours in a study of their own.
        drawn = (pooled[each] for each in pooled if each[:3] == study[:3] and each not in scanned)
        found.append(PatientFiles(unique, (), loose=tuple(itertools.chain(pooled[study], *drawn))))
    return found or list(patients)


def _studies(patient: PatientFiles) -> tuple[dict[_Study, list[Path]], dict[Path, InputError]]:
    """The MR images and structure sets of each study, and the files that are too damaged to tell."""
    assert patient.folder
    studies, unreadable = defaultdict(list), {}
    for path in dicom_files(patient.folder, {path for _, path in patient.volumes}):
        try:
            if not named_ct(path) and (study := _study_of(path)):
                studies[study].append(path)
        except InputError as error:
            unreadable[path] = error
    return studies, unreadable


def _study_of(path: Path) -> _Study | None:
    with opened(path) as image:
        if "SeriesInstanceUID" not in image:
            read_frames([path])  # which raises if the file ends within its header
        if image.get("Modality") not in ("MR", "RTSTRUCT"):
            return None
        keywords = "PatientID", "PatientName", "PatientBirthDate", "StudyInstanceUID"
        identity, name, birth, study = (str(image.get(each) or "").strip() for each in keywords)
    return identity, name * (not identity), birth * (not identity), study


def _is_one_scan(studies: dict[_Study, list[Path]], wanted: Wanted) -> bool:
    """Whether all are one person's, and at most one of the studies could give an sCT."""
    whole = (has_protocol(files, wanted) for files in studies.values()) if wanted.protocols else ()
    return len({study[:3] for study in studies}) == 1 and (len(studies) == 1 or sum(whole) < 2)


def _safe(text: str) -> str:
    """A name for a folder. Two that differ stay different."""
    plain = re.sub(r"[^\w-]+", "_", text)[:48].strip("_-")
    return plain if plain and plain == text else f"{plain or 'patient'}-{digest(text)[:6]}"


def has_protocol(files: Sequence[Path], wanted: Wanted) -> bool:
    """Whether there is a scan of the right kind for every channel."""
    candidates = list(_candidates(files))
    alike = (any(_misfit(each.protocol, seen) < _GROSS for each in candidates) for seen in wanted.protocols)
    return len(candidates) >= len(wanted.channels) and all(alike)


def choose_series(files: PatientFiles, wanted: Wanted) -> tuple[PatientFiles, dict[str, Channel]]:
    """The source of each channel, and the patient's files without those of unreadable series."""
    if not files.loose:
        chosen = choose_channels(files.name, list_channels(files, wanted.channels), wanted.channels)
        return files, dict(zip(wanted.channels, chosen, strict=True))
    broken = dict(_broken(files.loose))
    files = replace(files, loose=tuple(path for path in files.loose if path not in broken))
    if broken and not read_frames(files.loose):
        raise next(iter(broken.values()))
    if wanted.protocols:
        chosen = _by_protocol(files.name, list(_candidates(files.loose)), wanted)
    else:
        chosen = _by_name(files, wanted)
    used = {frame.series.uid for frame in read_frames(each.path for each in chosen)}
    for path, error in broken.items():
        with opened(path) as image:
            if image.get("SeriesInstanceUID") in (*used, None):
                raise error
    return files, dict(zip(wanted.channels, chosen, strict=True))


def _by_name(files: PatientFiles, wanted: Wanted) -> list[Channel]:
    preferred = [frame.path for frame in read_frames(files.loose) if _is_preferred(frame, wanted)]
    named = sort_series(files.folder or Path(files.name), preferred or files.loose, "mr")
    present = list_channels(replace(files, volumes=files.volumes + named), wanted.channels)
    return choose_channels(files.name, present, wanted.channels)


def _by_protocol(patient: str, candidates: list[_Candidate], wanted: Wanted) -> list[Channel]:
    if len(candidates) < len(wanted.channels):
        raise InputError(f"patient {patient} has {len(candidates)} of the {len(wanted.channels)} MR channels")
    misfits, nearness = np.zeros((2, len(wanted.channels), len(candidates)))
    for (row, name), (column, each) in itertools.product(enumerate(wanted.channels), enumerate(candidates)):
        seen = dict(zip(Protocol._fields, wanted.protocols[row], strict=True))
        numbers = ((value, seen[key]) for key, value in each.protocol._asdict().items() if key not in WORDS)
        renamed = described([each.frame]) not in (name, re.sub(r"_\d+$", "", name))
        # Without timings, as anonymisers leave a header, only the description tells T1 from T2.
        misfits[row, column] = (
            _misfit(each.protocol, wanted.protocols[row]) + (renamed and not seen["echo_time"]) / 64
        )
        misfits[row, column] -= _is_preferred(each.frame, wanted) / 32
        distance = sum(math.log(factor_beyond(value, usual)) for value, usual in numbers if value and usual)
        nearness[row, column] = distance + renamed / 1000
    rows, columns = scipy.optimize.linear_sum_assignment(misfits + 1e-4 * nearness)
    for row, column in zip(rows, columns, strict=True):
        for rival in set(np.flatnonzero(misfits[row] == misfits[row, column]).tolist()) - set(columns):
            both = " and ".join(_label(candidates[each].frame.path) for each in sorted((column, rival)))
            advice = "choose one by its number with --series"
            raise InputError(f"patient {patient}: {both} fit {wanted.channels[row]} equally; {advice}")
    passed_over = [each for each in candidates if _is_preferred(each.frame, wanted)]
    if passed_over and not any(candidates[column] in passed_over for column in columns):
        warn(f"patient {patient}: {_label(passed_over[0].frame.path)} is not taken, as another fits better")
    return [candidates[column].channel for column in columns]


def _misfit(protocol: Protocol, seen: Seen) -> float:
    unknown = sum(value is None and bool(usual) for value, usual in zip(protocol, seen, strict=True))
    return sum(_GROSS if each.gross else 1 for each in differences(protocol, seen)) + _UNKNOWN * unknown


def _candidates(files: Sequence[Path]) -> Iterator[_Candidate]:
    """Each echo of each MR series, whole or not: a gap must not make another series win."""
    readable = set(files) - dict(_broken(files)).keys()
    for frames in series_among(sorted(readable), "mr"):
        places = defaultdict(list)
        for frame in sorted(frames, key=lambda each: (each.contrast, each.number, each.place)):
            places[tuple(np.round(frame.position, 1))].append(frame)
        echoes = without_copies(max(places.values(), key=len))
        for index, frame in enumerate(echoes):
            yield _Candidate(
                Channel(frames[0].path, index if len(echoes) > 1 else None), frame, frame_protocol(frame)
            )


def _broken(files: Sequence[Path]) -> Iterator[tuple[Path, InputError]]:
    for path in files:
        try:
            read_frames([path])
        except InputError as error:
            yield path, error


def _is_preferred(frame: Frame, wanted: Wanted) -> bool:
    if not wanted.preferred:
        return False
    with opened(frame.path) as image:
        return frame.series.uid in wanted.preferred or str(image.get("SeriesNumber")) in wanted.preferred


def _label(path: Path) -> str:
    with opened(path) as image:
        number = image.get("SeriesNumber") or image.get("SeriesInstanceUID")
        return f"series {number} '{image.get('SeriesDescription') or ''}'"
