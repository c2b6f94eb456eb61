"""A patient's images, cut into axial, coronal and sagittal slices as a radiologist views them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.volumes.filters import smooth
from jaxsct.volumes.grids import Volume, reorient, thinned
from jaxsct.volumes.memory_order import bounding_box, slice_sums
from jaxsct.volumes.registration import BODY_HU

_MARGIN_MM = 6.0
_PEAK_MM = 4.0
_STRUCTURE_COLOURS = "#3cff3c", "#ff5cff", "#ffff3c", "#5cffe0", "#ffffff", "#b49bff", "#ffb4b4", "#9bb43c"


class Style(NamedTuple):
    label: str
    colours: str
    """One of Matplotlib's colour maps."""
    span: tuple[float, ...]
    """Empty for an image without a unit, whose own values then decide."""
    unit: str = "HU"


STYLES = {
    "CT": Style("CT", "gray", (-1000, 1500)),
    "sCT": Style("sCT", "gray", (-1000, 1500)),
    "Error": Style("Error (sCT − CT)", "RdBu_r", (-1000, 1000)),
    "SD": Style("SD", "magma", (0, 800)),
}


class Outline(NamedTuple):
    name: str
    colour: str
    mask: Bool[np.ndarray, "r a s"]
    on: tuple[str, ...]
    """The images that it is drawn on."""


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
    """Volumes on one grid, turned to RAS and cropped around the chosen voxels. NaN is where there is none."""

    volumes: dict[str, Float[np.ndarray, "r a s"]]
    styles: dict[str, Style]
    voxels: Bool[np.ndarray, "r a s"]
    affine: Float[np.ndarray, "4 4"]
    turn: Callable[[np.ndarray], np.ndarray]
    """Does the same to another volume on that grid."""

    @classmethod
    def of(cls, synthetic: SyntheticCT | None, patient: Patient, voxels: Bool[np.ndarray, "x y z"]) -> Self:
        """MR, CT, sCT, the error in the chosen voxels, and SD, as far as they exist."""
        given = {"MR": patient.mr[..., 0], "CT": patient.ct, "sCT": synthetic and synthetic.estimate}
        if synthetic and patient.ct is not None:
            given["Error"] = np.where(voxels, synthetic.estimate - patient.ct, np.nan)
        given["SD"] = synthetic and synthetic.sd
        styles = STYLES | {"MR": Style(f"MR ({patient.channels[0]})", "gray", (), "")}
        return cls.around(Volume(voxels, patient.affine), given, styles)

    @classmethod
    def around(
        cls, chosen: Volume, given: Mapping[str, np.ndarray | None], styles: Mapping[str, Style]
    ) -> Self:
        turned = reorient(chosen, np.eye(4))
        margins = np.ceil(_MARGIN_MM / turned.grid.spacing).astype(int)
        box = tuple(
            slice(max(span.start - margin, 0), span.stop + margin)
            for span, margin in zip(bounding_box(turned.data), margins, strict=True)
        )

        def turn(data: np.ndarray) -> np.ndarray:
            return reorient(Volume(np.asarray(data), chosen.affine), np.eye(4)).data[box]

        volumes = {name: turn(data) for name, data in given.items() if data is not None}
        affine = turned.affine.copy()
        affine[:, 3] = turned.affine @ [*(span.start for span in box), 1]
        spanned = {
            name: styles[name]._replace(span=styles[name].span or _span(volumes[name])) for name in volumes
        }
        return cls(volumes, spanned, turned.data[box], affine, turn)

    @property
    def centre(self) -> list[int]:
        """The chosen voxels' centre of mass."""
        return [round(np.average(np.arange(len(each)), weights=each)) for each in slice_sums(self.voxels)]

    @property
    def planes(self) -> list[Plane]:
        """All three, or the only one of a single slice."""
        return [plane for plane in _PLANES if self.voxels.shape[plane.axis] == 1][:1] or list(_PLANES)

    def size_mm(self, plane: Plane) -> list[float]:
        """The width and height of the plane's slices."""
        return np.delete(np.linalg.norm(self.affine[:3, :3], axis=0) * self.voxels.shape, plane.axis).tolist()

    def place(self, voxel: Sequence[int]) -> list[float]:
        """In RAS mm."""
        return (self.affine[:3] @ [*voxel, 1]).tolist()

    def middle(self, mask: Bool[np.ndarray, "r a s"]) -> list[float] | None:
        """The place of the mask's voxel that is nearest to its centre."""
        if not len(voxels := np.argwhere(mask)):
            return None
        return self.place(voxels[np.square(voxels - voxels.mean(0)).sum(1).argmin()].tolist())

    def peak(self, image: Float[np.ndarray, "r a s"], among: Bool[np.ndarray, "r a s"]) -> list[int]:
        """The one of these voxels about which an image is highest, on average over a few mm."""
        box, spacing = bounding_box(among), np.linalg.norm(self.affine[:3, :3], axis=0)
        inside = np.where(among[box], image[box], 0)
        rim = [(1, 1) if side > 1 else (0, 0) for side in inside.shape]  # or the edges would count double
        averaged = smooth(np.pad(inside, rim), _PEAK_MM, spacing)[*(slice(at, -at or None) for at, _ in rim)]
        highest = np.unravel_index(np.where(among[box], averaged, -np.inf).argmax(), inside.shape)
        return [int(span.start + index) for span, index in zip(box, highest, strict=True)]

    def structures(self, masks: Mapping[str, np.ndarray], on: tuple[str, ...]) -> list[Outline]:
        coloured = zip(masks.items(), itertools.cycle(_STRUCTURE_COLOURS))
        return [Outline(name, colour, self.turn(mask), on) for (name, mask), colour in coloured]

    def skin_and_bone(self, name: str) -> list[Outline]:
        """Those of the CT or the sCT, to be drawn on the MR."""
        return [
            Outline(f"the {name}'s skin and air", "deepskyblue", self.volumes[name] > BODY_HU, ("MR",)),
            Outline(f"the {name}'s bone", "orange", self.volumes[name] > BONE_HU, ("MR",)),
        ]


def _span(image: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(thinned(image), [0.5, 99.5])
    return float(low), float(high if high > low else low + 1)
