"""One patient, saved in each format, axis order and MR scale, gives the same synthetic CT."""

import numpy as np

from jaxsct.io import read_volume
from jaxsct.sct.phantom import simulate_patient
from jaxsct.volumes.grids import Grid, resample
from tests.io.scanner import save_enhanced, save_itk, save_nifti, save_series, turned


def test_same_sct_from_every_file(cli, tmp_path):
    head = simulate_patient(0, size=32)
    mr, affine, new = head.mr[..., :2], head.affine, tmp_path / "new"
    save_nifti(tmp_path / "train/ct.nii", head.ct, affine)
    for echo in range(2):
        for folder in tmp_path / "train", new / "clean":
            save_nifti(folder / f"mr_e{echo + 1}.nii.gz", mr[..., echo], affine)
        save_itk(new / f"metaimage/MR_E{echo + 1}.mha", *turned(mr[..., echo] / 1000, affine))
    save_nifti(new / "stacked/mr.nii", *turned(mr[:, :, :, None] * 1000, affine, (1, 2, 0)))
    save_itk(new / "nrrd/mr.nrrd", *turned(mr, affine, (1, 0, 2)), vector=True)
    save_series(new / "dicom/mr", *turned(mr, affine), compress=True)
    save_enhanced(new / "enhanced/mr.dcm", mr, affine)

    model, out = tmp_path / "model.safetensors", tmp_path / "out"
    cheap = "--method", "gmm", "--classes", 4, "--voxels", 20000
    assert cli("fit", tmp_path / "train", *cheap, "--out", model).status == 0
    assert cli("predict", model, new, "--out", out).status == 0
    expected = read_volume(out / "clean/sct.nii.gz").data
    assert expected.std() > 300
    for folder in new.iterdir():
        sct = read_volume(out / folder.name / "sct.nii.gz")
        np.testing.assert_allclose(
            resample(sct, Grid(expected.shape, affine)), expected, atol=0.5, err_msg=folder.name
        )
    assert b"Doe" not in (out / "dicom/sct.json").read_bytes()
    assert read_volume(out / "dicom/sct.nii.gz").frame == read_volume(new / "dicom/mr").frame is not None
