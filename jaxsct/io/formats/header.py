"""What is known of a volume without reading its voxels, and the notes that jaxsct leaves in a header."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxsct.io.formats import KEY
from jaxsct.io.formats.dicom.frames import Frame
from jaxsct.volumes.grids import Volume

_MM = {"m": 1e3, "dm": 100, "cm": 10, "mm": 1, "nm": 1e-6, "å": 1e-7, "pm": 1e-9, "in": 25.4, "inch": 25.4}
_MM |= {"centim": 10, "millim": 1, "nanom": 1e-6}
_MM |= dict.fromkeys(["um", "µm", "μm", "micron", "microm", r"\u00b5m", r"\u03bcm"], 1e-3)


class Header(NamedTuple):
    shape: tuple[int, ...]
    provenance: dict[str, Any]
    first: Frame | None = None
    """Of a DICOM series."""


class Among(NamedTuple):
    """The rest of a patient's files, where the rest of a DICOM series may lie."""

    folder: Path | None = None
    named: tuple[Path, ...] = ()
    """Those that are volumes in their own right."""
    homes: frozenset[Path] = frozenset()
    """Without a `folder`, the rest of a series is looked for beside it, if it lies in one of these."""
    files: tuple[Path, ...] = ()
    """If there are any, the rest is looked for only among these."""


def summary(volume: Volume) -> str:
    """For NIfTI's description of 80 bytes, which other programs keep when they save a copy."""
    words = {
        "kVp": volume.kvp and f"{volume.kvp:g}",
        "frame": volume.frame,
        KEY: volume.provenance.get("map"),
    }
    noted = [f"{key}={value}" for key, value in words.items() if value]
    return " ".join(noted + ["flagged"] * bool(volume.provenance.get("flags")))


def read_notes(
    description: str, record: str | bytes | None
) -> tuple[float | None, str | None, dict[str, Any]]:
    """The tube voltage, frame and provenance from a `summary` and, if it was kept, the JSON record."""
    patterns = r"kVp=(\d+\.?\d*)", r"frame=([0-9a-f]{16})", rf"{KEY}=(\w+)( flagged)?"
    kvp, frame, kind = (re.search(pattern, description) for pattern in patterns)
    provenance = {}
    if record:
        provenance = dict(json.loads(record))
    elif kind:
        provenance = {"map": kind[1], "flags": ["It is a copy of a flagged volume."] * bool(kind[2])}
    return float(kvp[1]) if kvp else None, frame[1] if frame else None, provenance


def mm_per(unit: str) -> float:
    """0 for a word that is no length."""
    return _MM.get(re.sub(r"et(er|re)s?$|(?<=micron)s$", "", unit.lower()), 0)
