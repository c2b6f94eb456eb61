"""A patient: MR channels on one grid, with a CT and a mask on the same grid where they exist."""

import contextlib
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.core.errors import InputError
from jaxsct.sct.protocol import Protocol

AIR_HU = -1000.0
BONE_HU = 200.0
"""Scores count CT above this as bone."""
CT_RANGE_HU = (-1024.0, 3000.0)
"""Training clips CT to this range, so that scanner padding is air and metal is the densest bone."""
OUTPUT_RANGE_HU = (-1024.0, 3071.0)
"""What a 12-bit CT can hold."""


@dataclass(frozen=True, eq=False)
class Patient:
    """One patient's volumes, as NumPy arrays on the MR's grid. A cohort is any sequence of these.

    The mask only chooses the voxels to train on or predict; features come from the MR alone.
    In a program that has imported JAX, a patient is a pytree whose leaves are the arrays.
    """

    mr: Float[np.ndarray, "*patients x y z channels"]
    affine: Float[np.ndarray, "*patients 4 4"]
    """From voxel indices to RAS coordinates in mm."""
    channels: tuple[str, ...]
    ct: Float[np.ndarray, "*patients x y z"] | None = None
    """In HU. NaN marks voxels without a valid pair of CT and MR, which training and scores leave out."""
    mask: Bool[np.ndarray, "*patients x y z"] | None = None
    name: str = "patient"
    kvp: float | None = None
    """The CT's tube voltage, where its file states it."""
    frame: str | None = None
    """The MR's `Volume.frame`, where it came from DICOM."""
    bias_corrected: bool = False
    """Whether `prepare` has divided the MR by its bias field."""
    protocols: tuple[tuple[str, Protocol], ...] = ()
    """How each channel was acquired, as far as its files say."""

    def __post_init__(self) -> None:
        if "jax" in sys.modules:  # importing it takes longer than reading, scoring or exporting a patient
            _register_pytree()

    def protocol(self, channel: str) -> Protocol:
        """How a channel was acquired. Its fields are None where that is not known."""
        return dict(self.protocols).get(channel, Protocol())

    @property
    def spacing(self) -> Float[np.ndarray, "*patients 3"]:
        """The voxel's size along each axis, in mm."""
        return (self.affine[..., :3, :3] ** 2).sum(-2) ** 0.5

    def with_channels(self, names: Sequence[str]) -> "Patient":
        """With only these channels of the MR, in this order."""
        if missing := [name for name in names if name not in self.channels]:
            raise InputError(f"patient {self.name} lacks the channel {missing[0]}, which the model needs")
        if tuple(names) == self.channels:
            return self
        return replace(self, mr=self.mr[..., [*map(self.channels.index, names)]], channels=tuple(names))


@functools.cache
def _register_pytree() -> None:
    import jax

    arrays, static = ["mr", "affine", "ct", "mask"], ["channels", "name", "kvp", "frame", "bias_corrected"]
    with contextlib.suppress(ValueError):  # another thread was first
        jax.tree_util.register_dataclass(Patient, arrays, [*static, "protocols"])


def stack_patients(patients: Sequence[Patient]) -> Patient:
    """Patients as one pytree with a leading axis, for `vmap`. The padding is air, outside the mask."""
    _register_pytree()
    if len({(patient.channels, patient.ct is None) for patient in patients}) != 1:
        raise InputError("to be stacked, patients need the same channels, and a CT for all or none")
    cts = [patient.ct for patient in patients if patient.ct is not None]
    masks = [np.ones(each.mr.shape[:3], bool) if each.mask is None else each.mask for each in patients]
    return Patient(
        mr=stack_volumes([patient.mr for patient in patients], 0),
        affine=np.stack([patient.affine for patient in patients]),
        channels=patients[0].channels,
        ct=stack_volumes(cts, AIR_HU) if cts else None,
        mask=stack_volumes(masks, False),
        name="stack",
    )


def stack_volumes(volumes: Sequence[np.ndarray], fill: float) -> np.ndarray:
    """Along a new first axis, each padded at its ends to the shape of the largest."""
    shape = np.max([volume.shape for volume in volumes], axis=0)
    stacked = np.full((len(volumes), *shape), fill, volumes[0].dtype)
    for padded, volume in zip(stacked, volumes, strict=True):
        padded[tuple(map(slice, volume.shape))] = volume
    return stacked
