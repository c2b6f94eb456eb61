"""No command loses what an earlier run, or a person, has made."""

import errno
import shutil

import nibabel
import numpy as np
import pydicom
import pytest

from jaxsct import InputError
from jaxsct.io import Volume, read_cohort, read_volume, write_ct_series, write_prediction
from jaxsct.sct import Settings
from jaxsct.sct.synthetic import SyntheticCT
from jaxsct.workflows import fit_cohort, predict_cohort, report_predictions, write_simulated_cohort

SETTINGS = Settings("gmm", voxels=4000, features="raw", align_training=False).with_classes("5")
FIT = "--method", "gmm", "--classes", 5, "--voxels", 4000, "--features", "raw", "--no-align-training"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    write_simulated_cohort(folder / "cohort", 3, size=24)
    predict_cohort(
        fit_cohort(folder / "cohort", folder / "model", SETTINGS), folder / "cohort", folder / "sct"
    )
    (folder / "a.csv").write_text("HU,RED\n-1000,0\n0,1\n3000,2.5\n")
    (folder / "b.csv").write_text("HU,RED\n-1000,0\n0,1\n3000,2.8\n")
    return folder


@pytest.fixture(autouse=True)
def home(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "home"))
    return tmp_path / "home"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(cli, home, *command):
    before, run = contents(home), cli(*command)
    assert run.status == 1 and contents(home) == before
    return run.err


def test_an_sct_that_was_corrected_by_hand_stays_and_its_export_says_so(cli, home):
    export = "export", "dicom", "sct/simulated-001", "--position", "HFS", "--out"
    assert "edited" not in cli(*export, "unedited").err
    image = nibabel.load(path := "sct/simulated-001/sct.nii.gz")
    nibabel.save(nibabel.Nifti1Image(np.minimum(image.get_fdata(), 500), image.affine), path)
    assert "has been changed" in refused(
        cli, home, "predict", "model", "cohort/simulated-001", "--out", "sct"
    )
    assert "was edited" in cli(*export, "series").err
    assert "edited" in pydicom.dcmread("series/sCT0001.dcm").ImageComments
    assert cli("export", "density", path, "--calibration", "a.csv", "--out", "red.nii").status == 0
    assert read_volume("red.nii").provenance["edited"]


def test_what_an_export_did_not_write_stays_in_its_folder(cli, home):
    export = "export", "dicom", "sct/simulated-001", "--structures", "--out", "series"
    assert cli(*export).status == 0
    (home / "series/notes.txt").write_text("mine")
    assert cli(*export).status == 0 and (home / "series/notes.txt").exists()
    edited = pydicom.dcmread("series/structures.dcm")
    edited.StructureSetLabel = "Approved"
    edited.save_as("series/structures.dcm")
    assert "structures.dcm has been changed" in refused(cli, home, *export)
    edited.save_as("series/structures copy.dcm")
    assert "structures copy.dcm" in refused(cli, home, *export, "--overwrite")


@pytest.mark.parametrize(
    ("command", "first", "second"),
    [
        ("density --out out.nii", "--calibration a.csv", "--calibration b.csv"),
        ("attenuation --out out.nii", "--kvp 120", "--kvp 100"),
        ("drr --out out.png", "--angle 0", "--angle 90"),
        ("dicom --out out", "--structures", ""),
        ("dicom --out out", "--true-ct cohort/simulated-001", ""),
    ],
)
def test_an_export_with_other_options_needs_overwrite(cli, home, command, first, second):
    command = "export", *command.split(), "sct/simulated-001"
    assert [cli(*command, *first.split()).status for _ in range(2)] == [0, 0]
    assert "--overwrite" in refused(cli, home, *command, *second.split())
    assert cli(*command, *second.split(), "--overwrite").status == 0
    assert not (home / "out-true-ct").exists() and not (home / "out/structures.dcm").exists()


@pytest.mark.parametrize(
    "work",
    [
        lambda **more: fit_cohort("cohort", "out", SETTINGS, overwrite=True, **more),
        lambda **more: report_predictions("sct", read_cohort("cohort")[:1], "out", overwrite=True, **more),
    ],
    ids=["fit", "evaluate"],
)
def test_the_second_of_two_runs_at_once_is_refused(home, work):
    stages = []

    def meanwhile(stage, *_):
        stages.append(stage)
        with pytest.raises(InputError, match="another run is writing"):
            work()

    work(progress=meanwhile)
    assert stages and (home / "out").exists() and not list(home.rglob(".partial*"))


def test_a_cohort_whose_headers_moved_is_another_run(cli, home):
    """The files are large enough for the header to lie outside any sample of their middles and ends."""
    write_simulated_cohort("large", 1, size=48)
    for path in list(home.glob("large/*/*.gz")):
        nibabel.save(nibabel.load(path), path.with_suffix(""))
        path.unlink()
    assert cli("fit", "large", "--out", "fitted", *FIT).status in (0, 3)
    for path in home.glob("large/*/*.nii"):
        image = nibabel.load(path, mmap=False)
        moved = image.affine + 20 * np.eye(4, k=3)
        nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), moved, image.header), path)
    assert "another cohort" in refused(cli, home, "fit", "large", "--out", "fitted", *FIT)


def test_a_full_disk_leaves_the_earlier_scores_whole(cli, home, monkeypatch):
    assert cli("evaluate", "sct", "cohort/simulated-001", "--out", "scores").status == 0
    write_text = type(home).write_text

    def full(path, *arguments, **options):
        if path.suffix == ".html":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, *arguments, **options)

    monkeypatch.setattr(type(home), "write_text", full)
    error = refused(cli, home, "evaluate", "sct", "cohort/simulated-002", "--out", "scores", "--overwrite")
    assert error == "error: cannot write scores/report.html: No space left on device\n"


def test_a_checkpoint_of_other_options_needs_overwrite(cli, home):
    def interrupt(*_):
        if (home / "new.checkpoint").exists():
            raise KeyboardInterrupt

    for options in (), ("--seed", 1, "--overwrite"):
        with pytest.raises(KeyboardInterrupt):
            fit_cohort("cohort", "new", SETTINGS, progress=interrupt)
        fit = "fit", "cohort", "--out", "new", *FIT
        assert "new.checkpoint is the work of another run" in refused(cli, home, *fit, "--seed", 1)
        assert cli(*fit, *options).status == 0 and not list(home.glob("*checkpoint*"))
        (home / "new").unlink()


def test_python_neither_overwrites_nor_exports_a_flagged_sct_unless_asked():
    ct = read_volume("cohort/simulated-001/ct.nii.gz")
    with pytest.raises(InputError, match="--overwrite"):
        write_prediction("sct", SyntheticCT("simulated-001", ct.affine, ct.data))
    with pytest.raises(InputError, match="is flagged: A void"):
        write_ct_series("series", ct, flags=["A void."], position="HFS")
    write_ct_series("series", ct, flags=["A void."], position="HFS", accept_flags=True)
    with pytest.raises(InputError, match="another synthetic CT"):
        write_ct_series("series", Volume(ct.data + 1, ct.affine), position="HFS")


def test_a_synthetic_ct_in_place_of_a_true_one_stops_prepare_and_fit(cli):
    shutil.copy("sct/simulated-001/sct.nii.gz", "cohort/simulated-001/ct.nii.gz")
    for command in ("prepare", "cohort/simulated-001", "--no-register"), ("fit", "cohort", *FIT):
        run = cli(*command, "--out", command[0])
        assert run.status == 3 and "is a synthetic CT" in run.err


@pytest.mark.parametrize(
    "command",
    [
        "simulate process --size 20",
        "recover A.npy y.npy --lam 0.1 --gamma 0.1",
        "deconvolve A.npy --psf gaussian:1 --weight 0.01 --max-steps 1",
    ],
)
def test_the_other_commands_keep_a_file_that_they_did_not_write(cli, home, command):
    np.save("A.npy", matrix := np.random.default_rng(0).random((16, 16)))
    np.save("y.npy", matrix[:, 0])
    np.save("out.npy", [1.0])
    assert "not written by this run" in refused(cli, home, *command.split(), "--out", "out.npy")
