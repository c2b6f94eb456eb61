"""The rows of volumes, cohorts, scores, reports, preparation, exports and the phantom. All are simulated."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.breadth._scans import (
    first_read,
    imitate_prediction,
    itk_image,
    itk_registration,
    itk_write_series,
    peer_read,
    scikit_image_scores,
    simulated_ct,
)
from benchmarks.breadth.features import Command, Job, Table
from benchmarks.cohorts import linked_cohort
from benchmarks.gamma import beams
from jaxsct import io, report, sct
from jaxsct.workflows import export_dicom
from jaxsct.workflows.simulate_cohort import write_simulated_cohort

FEATURES = Table()
PASSIVE = ("sct.Volume", "io.Volume", "sct.Patient", "sct.SyntheticCT", "report.Table")
_NAME = "simulated-001"


def _ct(large: bool) -> tuple[str, sct.Volume]:
    shape = (512, 512, 100) if large else (120, 120, 60)
    return " × ".join(map(str, shape)), simulated_ct(shape)


def _head(large: bool, folder: Path) -> tuple[str, Path]:
    """A folder with a cohort of one head, and a prediction for it."""
    size = 200 if large else 72
    home = folder / f"head{size}"
    if not home.exists():
        write_simulated_cohort(home / "cohort", 1, size=size, seed=9)
        io.write_prediction(
            home / "predictions", imitate_prediction(io.read_cohort(home / "cohort")[0]), kvp=120
        )
    return f"{size}³", home


def _pair(large: bool, folder: Path) -> tuple[str, sct.SyntheticCT, sct.Patient]:
    size, home = _head(large, folder)
    patient = io.read_cohort(home / "cohort")[0]
    return size, io.read_prediction(home / "predictions", patient), patient


def _turned(ct: sct.Volume, degrees: float) -> sct.Volume:
    cosine, sine, motion = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.eye(4)
    motion[:2, :2], motion[:3, 3] = [[cosine, -sine], [sine, cosine]], (6, -4, 3)
    return replace(ct, affine=motion @ ct.affine)


@FEATURES.row("Write and read `.nii.gz`", "io.write_volume", "io.read_volume", peer="nibabel")
def nifti(large: bool, folder: Path) -> Job:
    import nibabel as nib

    (size, ct), path = _ct(large), folder / "ct.nii.gz"
    return Job(
        size,
        lambda: (io.write_volume(path, ct), io.read_volume(path).data),
        lambda: (nib.save(nib.Nifti1Image(ct.data, ct.affine), path), peer_read(path)),
    )


@FEATURES.row("Read `.mha`", "io.read_volume", peer="SimpleITK")
def metaimage(large: bool, folder: Path) -> Job:
    (size, ct), path = _ct(large), folder / "ct.mha"
    io.write_volume(path, ct)
    return Job(size, lambda: io.read_volume(path).data, lambda: peer_read(path))


@FEATURES.row("Read a DICOM series", "io.read_volume", peer="SimpleITK")
def dicom_in(large: bool, folder: Path) -> Job:
    (size, ct), path = _ct(large), folder / "series"
    io.write_ct_series(path, ct, position="HFS", overwrite=True)
    return Job(size, lambda: first_read(path), lambda: peer_read(path))


@FEATURES.row("Read lossless JPEG DICOM", "io.read_volume", peer="SimpleITK")
def jpeg_in(large: bool, folder: Path) -> Job:
    (size, ct), path = _ct(large), folder / f"jpeg{large:d}"
    itk_write_series(path, itk_image(ct), "JPEG")
    return Job(size, lambda: first_read(path), lambda: peer_read(path))


@FEATURES.row("`write_ct_series`", "io.write_ct_series", peer="SimpleITK")
def dicom_out(large: bool, folder: Path) -> Job:
    size, ct = _ct(large)
    image, targets = itk_image(ct), (folder / f"written{large:d}-{run}" for run in itertools.count())
    return Job(
        size,
        lambda: io.write_ct_series(next(targets), ct, position="HFS").data,
        lambda: itk_write_series(next(targets), image),
    )


@FEATURES.row("`read_cohort`", "io.read_cohort")
def listing(large: bool, folder: Path) -> Job:
    count = 2000 if large else 180
    cohort = linked_cohort(folder / f"linked{count}", [_head(False, folder)[1] / "cohort" / _NAME], count)
    return Job(f"{count:,} patients", lambda: len(io.read_cohort(cohort)))


@FEATURES.row("Load a patient of a `Cohort`", "io.Cohort", peer="nibabel")
def loading(large: bool, folder: Path) -> Job:
    import nibabel as nib

    size, home = _head(large, folder)
    cohort = io.read_cohort(home / "cohort")
    return Job(
        f"{size}, 6 files",
        lambda: cohort[0].mr,
        lambda: [
            nib.Nifti1Image.from_filename(path).get_fdata(dtype=np.float32) for path in cohort.files[1:]
        ],
    )


@FEATURES.row(
    "`write_prediction`, `read_prediction`",
    "io.write_prediction",
    "io.read_prediction",
    "io.prediction_files",
)
def predictions(large: bool, folder: Path) -> Job:
    size, synthetic, patient = _pair(large, folder)

    def round_trip() -> object:
        io.write_prediction(folder / "again", synthetic, overwrite=True)
        return io.prediction_files(folder / "again", _NAME), io.read_prediction(folder / "again", patient).sd

    return Job(f"{size}, 4 maps", round_trip)


@FEATURES.row("`score`", "sct.score", peer="scikit-image: only MAE, PSNR and SSIM")
def scores(large: bool, folder: Path) -> Job:
    size, synthetic, patient = _pair(large, folder)
    bare = sct.SyntheticCT(_NAME, patient.affine, synthetic.estimate)
    return Job(size, lambda: sct.score(bare, patient), lambda: scikit_image_scores(bare, patient))


@FEATURES.row("`quick_score`, `stack_patients`", "sct.quick_score", "sct.stack_patients")
def quick(large: bool, folder: Path) -> Job:
    size, synthetic, patient = _pair(large, folder)
    return Job(
        f"{size}, 2 stacked", lambda: (sct.quick_score(synthetic, patient), sct.stack_patients([patient] * 2))
    )


@FEATURES.row("`write_figure`", "report.write_figure")
def figure(large: bool, folder: Path) -> Job:
    size, synthetic, patient = _pair(large, folder)
    return Job(size, lambda: report.write_figure(folder / "figure.png", synthetic, patient))


@FEATURES.row(
    "`jaxsct evaluate`",
    "jaxsct evaluate",
    "workflows.report_predictions",
    "report.Report",
    "report.write_csv",
)
def evaluate(large: bool, folder: Path) -> Job:
    size, home = _head(large, folder)
    for name in "cohort", "predictions":
        linked_cohort(home / f"three-{name}", [home / name / _NAME], 3)
    words = home / "three-predictions", home / "three-cohort", "--out", home / "scores"
    return Job(f"3 heads of {size}", Command(["jaxsct", "evaluate", *words]))


@FEATURES.row("`resample`", "sct.resample", peer="SimpleITK")
def resampling(large: bool, _: Path) -> Job:
    import SimpleITK as sitk

    size, ct = _ct(large)
    moved = _turned(ct, 20)

    def peer() -> np.ndarray:
        image = sitk.Resample(
            itk_image(moved), reference, defaultPixelValue=np.nan, outputPixelType=sitk.sitkFloat32
        )
        return sitk.GetArrayFromImage(image)

    reference = itk_image(ct)
    return Job(size, lambda: sct.resample(moved, ct.grid), peer)


@FEATURES.row(
    "`prepare_patient`", "sct.prepare_patient", "sct.register_rigid", peer="SimpleITK: only the registration"
)
def preparing(large: bool, folder: Path) -> Job:
    size, _, patient = _pair(large, folder)
    assert patient.ct is not None
    ct, alone = _turned(sct.Volume(patient.ct, patient.affine), 5), replace(patient, ct=None, mask=None)
    return Job(size, lambda: sct.prepare_patient(alone, ct)[0].ct, lambda: itk_registration(patient, ct))


@FEATURES.row("`jaxsct prepare`", "jaxsct prepare")
def prepare(large: bool, folder: Path) -> Job:
    size = 180 if large else 56
    write_simulated_cohort(folder / f"raw{size}", 1, size=size, seed=9, dicom=True)
    return Job(
        f"{size}³ DICOM", Command(["jaxsct", "prepare", folder / f"raw{size}", "--out", _Fresh(folder)])
    )


@FEATURES.row("`jaxsct prepare --transform`, a displacement field", "jaxsct prepare")
def prepare_as_given(large: bool, folder: Path) -> Job:
    import SimpleITK as sitk

    size, home = _head(large, folder)
    image = sitk.ReadImage(home / "cohort" / _NAME / "ct.nii.gz")
    field = sitk.Image(image.GetSize(), sitk.sitkVectorFloat32) + 0.5
    field.CopyInformation(image)
    sitk.WriteImage(field, home / "field.mha")
    words = home / "cohort", "--transform", home / "field.mha", "--out", _Fresh(folder)
    return Job(size, Command(["jaxsct", "prepare", *words]))


class _Fresh:
    """A word that names an empty folder each time, or the second run would find its work done."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "fresh"

    def __str__(self) -> str:
        shutil.rmtree(self.path, ignore_errors=True)
        return str(self.path)


def _table(folder: Path) -> Path:
    hu = np.linspace(-1000, 3000, 17)
    rows = (f"{each:g},{1 + each / (1000 if each < 0 else 1900):.3f}\n" for each in hu)
    (folder / "table.csv").write_text("HU,RED\n" + "".join(rows))
    return folder / "table.csv"


@FEATURES.row(
    "`attenuation_511`, `electron_density`",
    *("sct.attenuation_511", "sct.electron_density", "io.read_calibration"),
    peer="NumPy",
)
def curves(large: bool, folder: Path) -> Job:
    from jaxsct.sct.physics.bilinear import Bilinear

    size, ct = _ct(large)
    hu, table = np.ascontiguousarray(ct.data.T, np.float32), _table(folder)
    return Job(
        size,
        lambda: (sct.attenuation_511(hu, 120), sct.electron_density(hu, io.read_calibration(table))),
        lambda: (Bilinear.at(120)(hu), np.interp(hu, *np.loadtxt(table, delimiter=",", skiprows=1).T)),
    )


def _export(kind: str, out: str, *options: object) -> None:
    @FEATURES.row(f"`jaxsct export {kind}`", f"jaxsct export {kind}")
    def job(large: bool, folder: Path) -> Job:
        size, home = _head(large, folder)
        inputs = ["--calibration", _table(folder)] if kind == "density" else []
        if kind == "dicom":
            write_simulated_cohort(folder / "study", 1, size=16, dicom=True)
            inputs = ["--mr", folder / "study" / _NAME, "--any-mr"]
        return Job(
            size,
            Command(["jaxsct", "export", kind, home / "predictions", "--out", home / out, *options, *inputs]),
        )


@FEATURES.row("`jaxsct export attenuation --like`", "jaxsct export attenuation")
def attenuation_like_pet(large: bool, folder: Path) -> Job:
    size, home = _head(large, folder)
    affine = np.diag([4.0, 4, 3, 1])
    affine[:3, 3] = -254, -254, -118
    io.write_volume(home / "pet.nii", sct.Volume(np.zeros((128, 128, 80), np.float32), affine))
    words = home / "predictions", "--like", home / "pet.nii", "--out", home / "pet-mu.nii.gz"
    return Job(size, Command(["jaxsct", "export", "attenuation", *words]))


_export("dicom", "series")
_export("attenuation", "mu.nii.gz")
_export("density", "red.nii.gz")
_export("drr", "drr.png", "--angle", 30)


@FEATURES.row(
    "`jaxsct simulate cohort`", "jaxsct simulate cohort", "sct.simulate_cohort", "sct.simulate_patient"
)
def simulate(large: bool, folder: Path) -> Job:
    patients, size = (2, 200) if large else (6, 72)
    words = "--patients", patients, "--size", size, "--out", folder / f"simulated{size}"
    return Job(f"{patients} heads of {size}³", Command(["jaxsct", "simulate", "cohort", *words]))


def _doses(large: bool) -> tuple[str, sct.Volume, sct.Volume]:
    size, affine = 100 if large else 24, np.diag([2, 2, 2, 1.0])
    return f"{size}³", sct.Volume(beams(size, 2), affine), sct.Volume(beams(size, 2, (2, 0.5, 1.2)), affine)


@FEATURES.row("`compare_doses`, three criteria", "sct.compare_doses", "sct.gamma_index")
def doses(large: bool, _: Path) -> Job:
    size, *pair = _doses(large)
    return Job(size, lambda: sct.compare_doses(*pair))


@FEATURES.row("`jaxsct compare-dose`", "jaxsct compare-dose", "io.read_dose")
def compare_dose(large: bool, folder: Path) -> Job:
    size, *pair = _doses(large)
    paths = folder / "reference.nii.gz", folder / "evaluated.nii.gz"
    for path, dose in zip(paths, pair, strict=True):
        io.write_volume(path, dose)
    return Job(size, Command(["jaxsct", "compare-dose", *paths, "--out", folder / f"doses-{large}"]))


@FEATURES.row("`read_structures`: body, bone, uncertain", "io.read_structures")
def structures(large: bool, folder: Path) -> Job:
    size, home = _head(large, folder)
    series = export_dicom(home / "predictions", home / "contoured", structures=True, position="HFS")
    return Job(size, lambda: io.read_structures(home / "contoured" / "structures.dcm", series))
