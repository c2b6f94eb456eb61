"""What the XML header of ISMRMRD says about how a scan was encoded."""

from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

Triple = tuple[int, ...]


class Encoding(NamedTuple):
    matrix: Triple
    field_mm: np.ndarray
    wanted_matrix: Triple
    wanted_field_mm: np.ndarray
    """The field of view without oversampling. Either is 0 where it is not stated."""
    centre: Triple
    """The two phase-encoding counters at k = 0, or 0 where they are not stated."""
    trajectory: str
    calibration_mode: str
    multiband: int
    """How many slices were excited at once."""
    diffusion: str
    """The counter of diffusion weightings, if there is one."""
    receivers: int

    def voxel_mm(self, grid: Triple) -> tuple[float, ...]:
        return tuple(np.where(self.field_mm > 0, self.field_mm / grid, 1.0).tolist())

    def view(self, grid: Triple) -> Triple:
        """The part of an image on `grid` that is not oversampling."""
        stated = np.clip(self.wanted_matrix, 1, grid)
        known = self.field_mm * self.wanted_field_mm > 0
        view = np.clip(np.round(self.wanted_field_mm / np.where(known, self.field_mm, 1) * grid), 1, grid)
        # Fields of view are rounded, so a matrix size that is within a pixel is the one meant.
        return tuple(np.where(known & (np.abs(view - stated) > 1), view, stated).astype(int).tolist())

    def image_matrix(self) -> Triple:
        """For a scan that is not Cartesian, whose matrix often counts samples or spokes and not pixels."""
        if not np.all(self.field_mm[:2] * self.wanted_field_mm[:2] > 0):
            return self.matrix
        sizes = np.round(self.field_mm[:2] / self.wanted_field_mm[:2] * self.wanted_matrix[:2]).astype(int)
        finer = sizes / self.matrix[:2]  # the same on both axes if the wanted image is only interpolated
        if np.isclose(finer[0], finer[1], rtol=0.02):
            return self.matrix
        return (*np.round(sizes / max(finer[0], 1)).astype(int).tolist(), self.matrix[2])


def read_encodings(dataset: Any) -> list[Encoding]:
    """Only the elements that are used are looked at, so that no version's or vendor's others matter."""
    root = ElementTree.fromstring(np.ravel(dataset[()])[0].strip(b"\0 \r\n"))
    encodings = [_encoding(root, element) for element in root.iterfind("{*}encoding")]
    if not encodings or min(encodings[0].matrix) < 1:
        raise ValueError("its header states no encoded matrix")
    return encodings


def _encoding(root: ElementTree.Element, element: ElementTree.Element) -> Encoding:
    def text(*names: str, within: ElementTree.Element = element) -> str:
        return within.findtext("/".join(f"{{*}}{name}" for name in names), "").strip()

    def space(name: str) -> tuple[Triple, np.ndarray]:
        matrix = tuple(int(text(name, "matrixSize", axis) or 1) for axis in "xyz")
        return matrix, np.array([float(text(name, "fieldOfView_mm", axis) or 0) for axis in "xyz"])

    return Encoding(
        *space("encodedSpace"),
        *space("reconSpace" if text("reconSpace", "matrixSize", "x") else "encodedSpace"),
        tuple(int(text("encodingLimits", f"kspace_encoding_step_{axis}", "center") or 0) for axis in "12"),
        text("trajectory").lower() or "cartesian",
        text("parallelImaging", "calibrationMode").lower(),
        int(text("parallelImaging", "multiband", "multiband_factor") or 1),
        text("sequenceParameters", "diffusionDimension", within=root).lower(),
        int(text("acquisitionSystemInformation", "receiverChannels", within=root) or 1),
    )
