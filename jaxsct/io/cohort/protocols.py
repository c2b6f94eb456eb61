"""A channel's protocol, from its DICOM header, from what `prepare` noted, or from dcm2niix's sidecar."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxsct.io.cohort.channels import Channel
from jaxsct.io.formats.dicom.datasets import opened
from jaxsct.io.formats.dicom.frames import Frame
from jaxsct.io.formats.dicom.series import read_stack
from jaxsct.io.formats.header import Among
from jaxsct.io.formats.volumes import is_series, read_header, volume_stem
from jaxsct.io.limits import reading
from jaxsct.sct.protocol import Protocol

_IMAGE_TYPES = {
    "computed map": {"ADC", "SUB", "SUBTRACTION", "MIP", "PROJECTION", "MAP"},
    "water": {"W", "WATER"},
    "fat": {"F", "FAT"},
    "in-phase": {"IP", "IN_PHASE"},
    "opposed-phase": {"OP", "OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE"},
}
_CORRECTIONS = {"DIS3D": "3D", "DIS2D": "2D", "ND": "none"}
_NO_AGENT = {"NO", "NONE", "N", "0", "NA"}


def read_protocol(channel: Channel, among: Among) -> Protocol:
    if is_series(channel.path):
        return frame_protocol(read_stack(channel.path, among).slices[0][channel.echo or 0])
    with reading(channel.path):
        if noted := read_header(channel.path).provenance.get("protocol"):
            return Protocol(**noted)
    # One sidecar cannot give the timings of a stack's several echoes.
    tags = read_sidecar(channel.path) | ({} if channel.echo is None else {"EchoTime": 0, "FlipAngle": 0})
    return _protocol(tags, 1000) if tags.keys() & {"ScanningSequence", "RepetitionTime"} else Protocol()


def read_sidecar(volume: Path) -> dict[str, Any]:
    path = volume.with_name(f"{volume_stem(volume)}.json")
    with reading(path):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def frame_protocol(frame: Frame) -> Protocol:
    with opened(frame.path) as image:
        shared = (image.get("SharedFunctionalGroupsSequence") or [None])[0]
        tags = {each.keyword: each.value for each in shared.iterall()} if shared else {}
        wanted = "Scan", "Sequence", "Time", "Magnetic", "MRAcq", "Contrast", "Inversion", "Spectrally"
        tags |= {keyword: image.get(keyword) for keyword in image.dir(*wanted)}
    agents = [tags.get(f"ContrastBolus{each}") for each in ("Agent", "Ingredient")]
    tags["ContrastBolusAgent"] = (
        "given" if tags.get("ContrastBolusAgentSequence") else agents[0] or agents[1] or "NONE"
    )
    flip_angle, echo_time, kind, *_ = frame.contrast
    return _protocol(tags | {"FlipAngle": flip_angle, "EchoTime": echo_time, "ImageType": kind}, 1)


def _protocol(tags: Mapping[str, Any], to_ms: float) -> Protocol:
    """The sidecars keep DICOM's keywords, but give times in seconds."""

    def words(*keywords: str) -> set[str]:
        return {word for each in keywords for word in re.findall(r"\w+", str(tags.get(each) or "").upper())}

    def number(keyword: str, scale: float = 1) -> float | None:
        value = tags.get(keyword)
        return (
            round(scale * value, 3) or None
            if isinstance(value, int | float) and 0 < value < math.inf
            else None
        )

    kind, agent = words("ImageType", "ImageTypeText"), words("ContrastBolusAgent", "ContrastBolusIngredient")
    sequence = {part for each in words("ScanningSequence", "EchoPulseSequence") for part in each.split("_")}
    echo = "gradient echo" if sequence & {"GR", "GRADIENT"} else "spin echo" * bool(sequence & {"SE", "SPIN"})
    inverted = "IR" in sequence or "YES" in words("InversionRecovery")
    options = {
        part for each in words("ScanOptions", "SpectrallySelectedSuppression") for part in each.split("_")
    }
    corrected = tags.get("NonlinearGradientCorrection")
    corrected = None if corrected is None else "on" if corrected else "none"
    return Protocol(
        "echo-planar"
        if "EP" in sequence
        else f"inverted {echo or 'spin echo'}"
        if inverted
        else echo or None,
        next((name for name, marks in _IMAGE_TYPES.items() if marks & kind), "magnitude" if kind else None),
        next(iter(words("MRAcquisitionType") & {"2D", "3D"}), None),
        "on" if options & {"FS", "SFS", "FAT"} else "off" if echo else None,
        "given" if agent - _NO_AGENT else "none" if agent else None,
        next((name for mark, name in _CORRECTIONS.items() if mark in kind), corrected),
        number("EchoTime", to_ms),
        number("RepetitionTime", to_ms),
        number("InversionTime", to_ms),
        number("FlipAngle"),
        number("MagneticFieldStrength"),
    )
