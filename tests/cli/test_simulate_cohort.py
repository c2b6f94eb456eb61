import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.io import read_cohort
from jaxsct.sct.phantom import simulate_cohort
from jaxsct.volumes.grids import Volume, reorient


def simulate(cli, out, *options):
    return cli("simulate", "cohort", "--out", out, "--size", 16, "--patients", 2, *options)


def test_the_files_hold_the_simulated_cohort_and_say_so(cli, tmp_path):
    assert simulate(cli, tmp_path).status == 0
    run = simulate(cli, tmp_path, "--seed", 5)
    assert run.status == 0 and "simulated" in run.out
    assert "--seed 5" in (tmp_path / "SIMULATED.txt").read_text()
    for read, made in zip(read_cohort(tmp_path), simulate_cohort(2, size=16, seed=5), strict=True):
        assert (read.name, read.channels) == (made.name, made.channels)
        for field in "mr", "ct", "mask", "affine":
            np.testing.assert_array_equal(getattr(read, field), getattr(made, field))


def test_dicom_holds_the_same_mr_and_an_unregistered_ct(cli, tmp_path):
    assert simulate(cli, tmp_path, "--dicom").status == 0
    read, made = read_cohort(tmp_path, ct=False)[1], simulate_cohort(2, size=16)[1]
    assert read.channels == ("mr_flip10_1", "mr_flip10_2", "mr_flip30_1", "mr_flip30_2")
    np.testing.assert_array_equal(reorient(Volume(read.mr, read.affine), made.affine).data, made.mr)
    with pytest.raises(InputError, match="not registered"):
        read_cohort(tmp_path)[0]
    assert simulate(cli, tmp_path, "--patients", 1).status == 0
    assert not list(tmp_path.rglob("*.dcm")) and len(read_cohort(tmp_path)) == 1


@pytest.mark.parametrize(("name", "simulated_before"), [("anna", 0), ("simulated-001", 0), ("anna", 1)])
def test_other_data_is_neither_replaced_nor_joined(cli, tmp_path, name, simulated_before):
    if simulated_before:
        simulate(cli, tmp_path)
    (tmp_path / name).mkdir()
    (tmp_path / name / "ct.nii.gz").write_bytes(b"real")
    before = sorted(tmp_path.rglob("*"))
    run = simulate(cli, tmp_path)
    assert run.status == 1 and name in run.err
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / name / "ct.nii.gz").read_bytes() == b"real"
