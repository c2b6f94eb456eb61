"""An attenuation map as a DICOM PET series in the units 1CM, slice for slice beside a PET."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import uid

from jaxsct.io.formats.dicom.context import context_of, describe_series
from jaxsct.io.formats.dicom.datasets import opened, write_slices
from jaxsct.volumes.grids import Volume

_STEP_PER_CM = 1e-5
_FIXED = {
    **{"SOPClassUID": uid.PositronEmissionTomographyImageStorage, "Modality": "PT"},
    **{"ImageType": ["DERIVED", "PRIMARY"], "SeriesType": ["STATIC", "IMAGE"]},
    **{"Units": "1CM", "CountsSource": "TRANSMISSION", "DecayCorrection": "NONE", "FrameReferenceTime": 0},
    **{"RescaleIntercept": "0"},
    **dict.fromkeys(("CorrectedImage", "CollimatorType", "ActualFrameDuration")),
    **dict.fromkeys(("AcquisitionDate", "AcquisitionTime", "RadiopharmaceuticalInformationSequence")),
}
_POSITION = "PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"


def write_attenuation_series(folder: Path, attenuation: Volume, pet: Path) -> None:
    """With the patient, study and frame of reference of the PET that the file `pet` belongs to."""
    image, flags = context_of(pet), attenuation.provenance["flags"] + attenuation.provenance["doubts"]
    comments = " ".join(["Linear attenuation at 511 keV in 1/cm, from a synthetic CT.", *flags])
    describe_series(image, "Attenuation map (research only)", comments)
    with opened(pet) as own:
        position = {keyword: own.get(keyword, []) for keyword in _POSITION}
    del image.PatientPosition  # a PET image states it by the codes instead
    step = _STEP_PER_CM * max(1, np.ceil(attenuation.data.max() / _STEP_PER_CM / 2**15 + 1e-3))
    sizes = {"RescaleSlope": f"{step:g}", "NumberOfSlices": attenuation.grid.shape[2]}
    for keyword, value in (_FIXED | position | sizes).items():
        setattr(image, keyword, value)
    stored = np.rint(attenuation.data / step).astype("<i2")
    write_slices(folder, "MU", image, replace(attenuation, data=stored))
