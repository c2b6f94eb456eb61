"""Telling MR from CT, and one patient from another, by headers alone."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.formats.dicom.files import dicom_files, named_ct
from jaxsct.io.formats.dicom.frames import Frame, read_frames
from jaxsct.io.formats.dicom.gathering import magnitudes
from jaxsct.io.formats.dicom.series import main_plane

SYNTHETIC, ON_SCT_GRID = "SYNTHETIC", "ON_SCT_GRID"
"""In the ImageType of exported series, which must never be taken for the patient's own CT."""


def sort_series(folder: Path, files: Sequence[Path], role: str) -> tuple[tuple[str, Path], ...]:
    """A name and one file for each `mr` or `ct` series among the files.

    The only MR series is named `mr`, and one of several `mr_<its description>`. Series that differ only in
    flip angle or echo time are numbered, as the echoes of one series are.
    """
    found = series_among(files, role)
    for one, other in itertools.combinations((frames[0] for frames in found), 2):
        if cause := one.series.other_person(other.series):
            raise InputError(
                f"{folder} holds the DICOM files of several patients: {one.path} and {other.path} have "
                f"different {cause}; give each patient their own folder"
            )
    alone = role == "ct" or len({described(frames) for frames in found}) == 1
    named = defaultdict(list)
    for frames in found:
        named[_file_name(frames) or (role if alone else described(frames))].append(frames)
    return tuple(each for name, group in named.items() for each in _numbered(name, group))


def series_among(files: Sequence[Path], role: str) -> list[list[Frame]]:
    """The frames of each `mr` or `ct` series that is a stack of magnitudes, and was not made by jaxsct."""
    series = defaultdict(list)
    frames = read_frames(file for file in files if role == "ct" or not named_ct(file))
    for frame in magnitudes([frame for frame in frames if frame.series.modality == role.upper()]):
        if {SYNTHETIC, ON_SCT_GRID}.isdisjoint(frame.contrast.kind):
            series[frame.series.uid].append(frame)
    return [frames for each in series.values() if (frames := main_plane(each))]


def _numbered(name: str, group: list[list[Frame]]) -> list[tuple[str, Path]]:
    """A repeated scan keeps its twin's name, and is then refused: nothing says which of them to use."""
    contrasts = sorted((sorted({each.contrast[:2] for each in frames}), frames[0].path) for frames in group)
    if len(group) == 1 or len({tuple(contrast) for contrast, _ in contrasts}) < len(group):
        return [(name, frames[0].path) for frames in group]
    return [(f"{name}_{number}", path) for number, (_, path) in enumerate(contrasts, 1)]


def same_patient(folders: Sequence[Path]) -> bool:
    """Whether the folders hold one patient's series: one ID and, as IDs are often blanked, one MR study."""
    try:
        firsts = [_first_frame(folder) for folder in folders]
    except InputError:  # to be raised again when that folder is read, at no cost to the others
        return False
    series = [frame.series for frame in firsts if frame]
    studies = {each.study for each in series if each.modality == "MR"}
    return len({each.patient for each in series}) == 1 and len(studies) == 1


def _first_frame(folder: Path) -> Frame | None:
    return next((frame for file in dicom_files(folder) for frame in read_frames([file])), None)


def _file_name(frames: list[Frame]) -> str | None:
    """A series in one file, such as `mr_t1.dcm`, is named as any other volume."""
    path = frames[0].path
    named = frames[0].series.modality == "MR" and re.fullmatch(r"mr_\w+", path.stem.lower())
    return named[0] if named and all(frame.path == path for frame in frames) else None


def described(frames: list[Frame]) -> str:
    words = re.findall(r"[^\W_]+", frames[0].series.description.lower())
    return "_".join(words if words[:1] == ["mr"] else ["mr", *words])
