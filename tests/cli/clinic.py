"""A small clinic: simulated heads as a scanner saves them, and a quick model of its protocol."""

import functools

import numpy as np
from pydicom import dcmread

from jaxsct.io import read_volume
from jaxsct.sct import Patient, Settings, simulate_patient
from jaxsct.volumes.grids import Volume, resample, to_axial
from jaxsct.workflows import fit_cohort, prepare_cohort
from tests.io.scanner import save_series

T1 = {
    "ScanningSequence": "GR",
    "EchoTime": 2.5,
    "RepetitionTime": 6,
    "FlipAngle": 10,
    "MagneticFieldStrength": 3,
}
T1 |= {"SeriesNumber": 3, "SeriesDescription": "Doe T1", "ImageType": ["ORIGINAL", "PRIMARY", "M", "DIS3D"]}
T2 = T1 | {"ScanningSequence": "SE", "EchoTime": 90, "RepetitionTime": 4000, "SeriesNumber": 2}


@functools.cache
def head(seed):
    """The MR, another contrast and the CT, in axial slices. Each is a training head with its own noise."""
    patient, random = simulate_patient(100 + seed % 3, size=24), np.random.default_rng(seed)
    volumes = patient.mr[..., 0] * random.normal(1, 0.01, patient.ct.shape), patient.mr[..., 3], patient.ct
    return [to_axial(Volume(np.rint(each), patient.affine), outside=0) for each in volumes]


def identity(seed):
    uids = {"StudyInstanceUID": f"1.2.{seed}.1", "FrameOfReferenceUID": f"1.2.{seed}.2"}
    return {"PatientID": f"P{seed}", "PatientName": f"Müller^{seed}", "StudyDate": "20270102", **uids}


def scan(folder, seed, series=1, tags=T1, **changes):
    """Returns the files, in the order of their slices."""
    volume = head(seed)[tags is T2]
    own = identity(seed) | tags | {"SeriesInstanceUID": f"1.2.{seed}.3.{series}"} | changes
    files = save_series(folder, volume.data, volume.affine, prefix=f"{seed}-{series}-", **own)
    return [files[key] for key in sorted(files)]


def fit(folder):
    for seed in range(100, 103):
        scan(folder / f"raw/{seed}/mr_t1", seed, RepetitionTime=6 + seed % 2)
        save_series(
            folder / f"raw/{seed}/ct", head(seed)[2].data, head(seed)[2].affine, "CT", **identity(seed)
        )
    prepare_cohort(folder / "raw", folder / "cohort", register=False)
    settings = Settings("gmm", classes=5, voxels=8000, features="raw", align_training=False)
    fit_cohort(folder / "cohort", folder / "model", settings)
    return folder / "model"


def check_series(folder, seed, model):
    """That it is this patient's, whole, and what the model makes of the right MR without any files."""
    images = [each for each in map(dcmread, folder.iterdir()) if each.Modality == "CT"]
    assert {(each.PatientID, each.FrameOfReferenceUID) for each in images} == {(f"P{seed}", f"1.2.{seed}.2")}
    assert {each.RelatedSeriesSequence[0].SeriesInstanceUID for each in images} == {f"1.2.{seed}.3.1"}
    mr = head(seed)[0]
    expected = model.predict(Patient(mr.data[..., None].astype("f4"), mr.affine, model.channels), warn=False)
    assert len(images) == mr.grid.shape[2]
    np.testing.assert_allclose(resample(read_volume(folder), mr.grid), expected.estimate, atol=1)
