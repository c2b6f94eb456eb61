"""A simulated head as two scanners would save it: for trying `prepare` and `export` without patients."""

from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from scipy.spatial.transform import Rotation

from jaxsct.io.formats.dicom.context import new_context
from jaxsct.io.formats.dicom.datasets import write_slices
from jaxsct.sct.patient import AIR_HU, Patient
from jaxsct.sct.phantom import REPETITION_MS, SEQUENCES
from jaxsct.volumes.grids import Volume, to_axial

_SHIFT_MM, _TURN_DEGREES = 10.0, 5.0
_COUCH_HU, _COUCH_MM = 300, 8.0
_EVERY_IMAGE = {"Manufacturer": "Simulated", "PatientPosition": "HFS", "AcquisitionNumber": 1}
_CT = {
    "SOPClassUID": uid.CTImageStorage,
    "Modality": "CT",
    "KVP": 120,
    "RescaleIntercept": 0,
    "RescaleSlope": 1,
}
_MR = {
    "SOPClassUID": uid.MRImageStorage,
    "Modality": "MR",
    "ScanningSequence": "GR",
    "SequenceVariant": "SP",
    "ScanOptions": "",
    "MRAcquisitionType": "3D",
    "RepetitionTime": REPETITION_MS,
    "MagneticFieldStrength": 1.5,
    "EchoTrainLength": 1,
}
_SPIN_ECHO = {"ScanningSequence": "SE", "RepetitionTime": 4000, "EchoTime": 90, "FlipAngle": 90}


def write_scans(folder: Path, patient: Patient, rng: np.random.Generator, flat: bool) -> None:
    """A series of two echoes for each flip angle, and the CT in a study and a frame of its own.

    A `flat` export has a further MR series in place of the CT, and no folders.
    """
    series: dict[str, list[tuple[dict[str, Any], Volume]]] = {}
    for index, (flip, echo_ms) in enumerate(SEQUENCES.values()):
        tags = _MR | {"FlipAngle": flip, "EchoTime": echo_ms}
        volume = to_axial(Volume(patient.mr[..., index], patient.affine), outside=0)
        series.setdefault(f"mr_flip{flip:g}", []).append((tags, volume))
    if flat:
        other = Volume(patient.mr[..., 0] - patient.mr[..., 1] / 2, patient.affine)
        series["mr_other"] = [(_MR | _SPIN_ECHO, to_axial(other, outside=0))]
    else:
        series["ct"] = [(_CT, _on_the_couch(patient, rng))]
    studies = {"mr": new_context(patient.name), "ct": new_context(patient.name)}
    for number, (name, echoes) in enumerate(series.items(), 1):
        home = folder if flat else folder / patient.name / name
        image, prefix = studies[name[:2]], f"{patient.name}-{number}-IM" if flat else "IM"
        image.SeriesInstanceUID, image.SeriesNumber = uid.generate_uid(None), number
        image.SeriesDescription, image.ImageType = name, ["ORIGINAL", "PRIMARY", "AXIAL"]
        for echo, (tags, volume) in enumerate(echoes):
            image.update(_EVERY_IMAGE | tags)  # pyright: ignore[reportArgumentType]
            stored = Volume(np.rint(volume.data).astype("<i2"), volume.affine)
            write_slices(home, prefix, image, stored, 1 + echo * volume.grid.shape[2])


def _on_the_couch(patient: Patient, rng: np.random.Generator) -> Volume:
    assert patient.ct is not None
    shift, axis = (each / np.linalg.norm(each) for each in rng.normal(size=(2, 3)))
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(_TURN_DEGREES * axis, degrees=True).as_matrix()
    motion[:3, 3] = _SHIFT_MM * shift
    ct = to_axial(Volume(patient.ct, motion @ patient.affine), outside=AIR_HU)
    back = np.flatnonzero((ct.data > 0).any((0, 2)))[-1] + 1
    ct.data[:, back : back + int(np.ceil(_COUCH_MM / ct.grid.spacing[1]))] = _COUCH_HU
    return ct
