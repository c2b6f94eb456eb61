"""A patient's images, cut into axial, coronal and sagittal slices as a radiologist views them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.sct.patient import Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.filters import smooth
from jaxsct.volumes.grids import Volume, reorient, thinned
from jaxsct.volumes.memory_order import bounding_box, slice_sums

STYLES = {
    "CT": ("gray", (-1000.0, 1500.0)),
    "sCT": ("gray", (-1000.0, 1500.0)),
    "Error": ("RdBu_r", (-1000.0, 1000.0)),
    "SD": ("magma", (0.0, 800.0)),
}
"""The colour map of each image, and its range in HU."""
_MARGIN_MM = 6.0
_PEAK_MM = 4.0


class Plane(NamedTuple):
    name: str
    axis: int
    """The RAS axis that the slices are stacked along."""
    sides: str
    """The anatomical directions at the left, top, right and bottom."""

    def cut(self, volume: np.ndarray, index: int) -> np.ndarray:
        return np.moveaxis(volume, self.axis, 0)[index, ::-1, ::-1].T


_PLANES = (Plane("axial", 2, "RALP"), Plane("coronal", 1, "RSLI"), Plane("sagittal", 0, "ASPI"))


class Views(NamedTuple):
    """Views, not copies, of volumes on one grid: turned to RAS and cropped around the chosen voxels."""

    volumes: dict[str, Float[np.ndarray, "r a s"]]
    voxels: Bool[np.ndarray, "r a s"]
    affine: Float[np.ndarray, "4 4"]
    mr_range: tuple[float, float]
    centre: tuple[int, ...]
    """The chosen voxels' centre of mass."""

    @classmethod
    def of(cls, synthetic: SyntheticCT | None, patient: Patient, voxels: Bool[np.ndarray, "x y z"]) -> Self:
        given = {"MR": patient.mr[..., 0], "CT": patient.ct}
        given |= {"sCT": synthetic.estimate, "SD": synthetic.sd} if synthetic else {}
        return cls.around(Volume(voxels, patient.affine), given)

    @classmethod
    def around(cls, chosen: Volume, given: Mapping[str, np.ndarray | None]) -> Self:
        turned = reorient(chosen, np.eye(4))
        margins = np.ceil(_MARGIN_MM / turned.grid.spacing).astype(int)
        box = tuple(
            slice(max(span.start - margin, 0), span.stop + margin)
            for span, margin in zip(bounding_box(turned.data), margins, strict=True)
        )
        volumes = {
            name: reorient(Volume(np.asarray(data), chosen.affine), np.eye(4)).data[box]
            for name, data in given.items()
            if data is not None
        }
        affine = turned.affine.copy()
        affine[:, 3] = turned.affine @ [*(span.start for span in box), 1]
        inside = turned.data[box]
        centre = tuple(round(np.average(np.arange(len(each)), weights=each)) for each in slice_sums(inside))
        return cls(
            volumes, inside, affine, _display_range(volumes["MR"]) if "MR" in volumes else (0, 1), centre
        )

    @property
    def planes(self) -> list[Plane]:
        """All three, or the only one of a single slice."""
        return [plane for plane in _PLANES if self.voxels.shape[plane.axis] == 1][:1] or list(_PLANES)

    def size_mm(self, plane: Plane) -> tuple[float, float]:
        """The width and height of the plane's slices."""
        width, height = np.delete(np.linalg.norm(self.affine[:3, :3], axis=0) * self.voxels.shape, plane.axis)
        return float(width), float(height)

    def position_mm(self, plane: Plane, index: int) -> float:
        """The RAS coordinate of a slice's centre."""
        voxel = (np.array(self.voxels.shape) - 1) / 2
        voxel[plane.axis] = index
        return float(self.affine[plane.axis] @ [*voxel, 1])

    def place(self, plane: Plane, index: int) -> str:
        """A slice's position as a scanner gives it, such as `S 52 mm`."""
        mm = round(self.position_mm(plane, index), 1)
        return f"{('LR', 'PA', 'IS')[plane.axis][mm >= 0]} {abs(mm):g} mm"

    def peak(self, image: Float[np.ndarray, "r a s"]) -> tuple[int, ...]:
        """The chosen voxel about which an image is highest, on average over a few mm."""
        inside, spacing = np.where(self.voxels, image, 0), np.linalg.norm(self.affine[:3, :3], axis=0)
        rim = [(1, 1) if side > 1 else (0, 0) for side in inside.shape]  # or the edges would count double
        averaged = smooth(np.pad(inside, rim), _PEAK_MM, spacing)[*(slice(at, -at or None) for at, _ in rim)]
        averaged = np.where(self.voxels, averaged, -np.inf)
        return tuple(map(int, np.unravel_index(averaged.argmax(), averaged.shape)))

    def cut(self, plane: Plane, index: int) -> dict[str, Float[np.ndarray, "rows columns"]]:
        """MR, CT, sCT, error and SD, as far as they exist. The error is NaN where it is not scored."""
        images = {name: plane.cut(volume, index).astype(np.float32) for name, volume in self.volumes.items()}
        if "CT" in images and "sCT" in images:
            images["Error"] = np.where(plane.cut(self.voxels, index), images["sCT"] - images["CT"], np.nan)
        return {name: images[name] for name in ("MR", "CT", "sCT", "Error", "SD") if name in images}


def _display_range(mr: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(thinned(mr), [0.5, 99.5])
    return float(low), float(high if high > low else low + 1)
