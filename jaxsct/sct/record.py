"""What a model remembers of its training, for `jaxsct info` and the reports. None of it names a patient."""

import dataclasses
import hashlib
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from jaxtyping import Bool, Float

from jaxsct.sct.metrics.voxel_sums import CAVITY_HU
from jaxsct.sct.patient import BONE_HU, Patient
from jaxsct.volumes.grids import Volume, reorient, thinned

TISSUES = "body", "bone", "air"
SCORES: tuple[str, ...] = "mae", "me", "mae_bone", "dice_bone"


@dataclasses.dataclass(frozen=True)
class Record:
    version: str
    """Of the jaxsct that fitted the model."""
    scores: tuple[float, ...]
    """The means of `SCORES` over a sample of each calibration patient's voxels."""
    scored_patients: int
    left_out: bool
    """Whether the model had not trained on those patients when it was scored."""
    tissues: tuple[tuple[float, ...], ...]
    """The least, the median and the greatest volume of each of `TISSUES`, in ml."""
    salt: str
    """One word for each fit that made the model, from the first."""
    digests: tuple[str, ...]
    """Of the training MRs. They are salted and sorted, so two models do not show whom they have in common."""
    rejected: int = 0
    """How many further pairs were left out of the fit."""
    parent: str | None = None
    """Which model this one was adapted from."""
    curve: tuple[tuple[int, float], ...] = ()
    """After some steps of training, the MAE of a few held-out patients' axial slices."""

    @classmethod
    def of(
        cls,
        mr_digests: Sequence[str],
        tissues: Float[np.ndarray, "patients 3"],
        scores: Float[np.ndarray, "scored scores"],
        left_out: bool,
        salt: str,
        earlier: "Record | None" = None,
    ) -> "Record":
        """A model that was adapted also knows the patients of the `earlier` one."""
        inherited = [_salted(digest, salt) for digest in earlier.digests] if earlier else []
        salt = f"{earlier.salt} {salt}" if earlier else salt
        known = np.isfinite(scores)
        with np.errstate(invalid="ignore"):
            means = np.where(known, scores, 0).sum(0) / known.sum(0)
        ranges = np.percentile(tissues, [0, 50, 100], axis=0).T.round(1).tolist()
        digests = sorted({*inherited, *(_salted(digest, salt) for digest in mr_digests)})
        return cls(
            version("jaxsct"),
            tuple(means.tolist()),
            len(scores),
            left_out,
            tuple(map(tuple, ranges)),
            salt,
            tuple(digests),
            parent=earlier and f"a model that jaxsct {earlier.version} fitted",
        )

    @property
    def tissue_ml(self) -> dict[str, tuple[float, ...]]:
        return dict(zip(TISSUES, self.tissues, strict=True))

    def holds(self, patient: Patient, channels: Sequence[str]) -> bool:
        """Whether these channels of the patient's MR were trained on."""
        return self.knows(mr_digest(patient, channels))

    def knows(self, digest: str) -> bool:
        return _salted(digest, self.salt) in self.digests


def tissue_ml(
    hu: Float[np.ndarray, "x y z"],
    depth: Float[np.ndarray, "x y z"],
    mask: Bool[np.ndarray, "x y z"],
    spacing: Float[np.ndarray, "3"],
) -> dict[str, float]:
    """Within the mask: the volumes of the body, of bone, and of the air below the MR's skin."""
    solid, within = mask & (hu > CAVITY_HU), mask & (depth > 0)
    regions = solid | within, mask & (hu > BONE_HU), within & ~solid
    return {
        name: float(np.count_nonzero(region) * spacing.prod() / 1000)
        for name, region in zip(TISSUES, regions, strict=True)
    }


def mr_digest(patient: Patient, channels: Sequence[str]) -> str:
    """Of whether voxels are brighter than the next, so the same for any scale, format or order of axes."""
    upright = reorient(Volume(np.asarray(patient.mr), np.asarray(patient.affine)), np.eye(4)).data
    digest = hashlib.sha256()
    for name in sorted(channels):
        values = thinned(upright[..., patient.channels.index(name)]).ravel()
        digest.update(np.packbits(values[1:] > values[:-1]).tobytes())
    return digest.hexdigest()


def _salted(digest: str, salts: str) -> str:
    for salt in salts.split():
        digest = hashlib.sha256((salt + digest).encode()).hexdigest()[:16]
    return digest
