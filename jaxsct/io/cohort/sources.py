"""The scans that a synthetic CT is made from: whose they are, and what was drawn on them."""

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxsct.core.findings import Finding
from jaxsct.io.cohort.channels import Channel
from jaxsct.io.cohort.layout import PatientFiles
from jaxsct.io.cohort.protocols import read_sidecar
from jaxsct.io.digests import digest
from jaxsct.io.formats.dicom.datasets import opened, stored_values
from jaxsct.io.formats.dicom.frames import Frame
from jaxsct.io.formats.dicom.series import read_stack
from jaxsct.io.formats.volumes import is_series, read_header

_TAGS = {
    "patient_id": "PatientID",
    "patient_name": "PatientName",
    "position": "PatientPosition",
    "uid": "SeriesInstanceUID",
    "number": "SeriesNumber",
    "description": "SeriesDescription",
}


class Source(NamedTuple):
    """One series or file. What its header does not say is empty."""

    path: Path
    frames: list[Frame]
    """Empty unless it is DICOM."""
    tags: dict[str, str]

    @property
    def label(self) -> str:
        number = self.tags["number"] and f"series {self.tags['number']}"
        return (
            ", ".join(filter(None, [number, self.tags["description"], self.tags["date"]])) or self.path.name
        )

    @property
    def noted(self) -> dict[str, str]:
        """What a result records of it."""
        kept = {key: self.tags[key] for key in ("uid", "number", "description", "date") if self.tags[key]}
        return kept or {"file": self.path.name}


def read_sources(files: PatientFiles, channels: Iterable[Channel]) -> list[Source]:
    sources = []
    for path in dict.fromkeys(channel.path for channel in channels):
        if is_series(path):
            frames = [frame for echoes in read_stack(path, files.among).slices for frame in echoes]
            with opened(frames[0].path) as image:
                sources.append(Source(frames[0].path, frames, _tags(image)))  # pyright: ignore[reportArgumentType]
        else:
            sources.append(Source(path, [], _tags(read_sidecar(path))))
    return sources


def header_flags(paths: Iterable[Path]) -> tuple[Finding, ...]:
    """What these MR files say against themselves, which then holds for their sCT."""
    found = (read_header(path).provenance.get("flags", ()) for path in paths if not is_series(path))
    return tuple(Finding(each, "Convert it from DICOM again.") for each in sorted(set().union(*found)))


def _tags(header: Mapping[str, object]) -> dict[str, str]:
    date = re.sub(
        r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", str(header.get("SeriesDate") or header.get("StudyDate") or "")
    )
    return {key: str(header.get(keyword) or "") for key, keyword in _TAGS.items()} | {"date": date}


def image_digests(sources: Iterable[Source]) -> list[str]:
    """Of each DICOM image's place and pixels. A series that has grown still has all that it had."""
    stored = functools.lru_cache(1)(stored_values)  # an enhanced file holds many
    frames = sorted((frame for source in sources for frame in source.frames), key=lambda each: each.path)
    return [
        digest(each.position, each.plane, each.slope, each.intercept, stored(each.path)[each.place])
        for each in frames
    ]
