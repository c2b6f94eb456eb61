"""K-space files: BART's pairs, ISMRMRD as its own library writes it, and fastMRI."""

import h5py
import ismrmrd
import numpy as np
import pytest

from jaxsct import InputError
from jaxsct.io.formats.arrays import read_array, write_array
from jaxsct.io.mri.scans import read_scan

RANDOM = np.random.default_rng(0)
# Slices, coils, readout (twofold oversampled) and lines.
KSPACE = (RANDOM.normal(size=(2, 3, 16, 6)) + 1j * RANDOM.normal(size=(2, 3, 16, 6))).astype(np.complex64)


def header(trajectory="cartesian", lines=6):
    def space(name, x):
        size = f"<matrixSize><x>{x}</x><y>{lines}</y><z>1</z></matrixSize>"
        view = f"<fieldOfView_mm><x>{2 * x}</x><y>{3 * lines}</y><z>5</z></fieldOfView_mm>"
        return f"<{name}>{size}{view}</{name}>"

    return (
        '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><experimentalConditions>'
        "<H1resonanceFrequency_Hz>63500000</H1resonanceFrequency_Hz></experimentalConditions><encoding>"
        f"{space('encodedSpace', 16)}{space('reconSpace', 8)}<encodingLimits/>"
        f"<trajectory>{trajectory}</trajectory></encoding></ismrmrdHeader>"
    )


def write_ismrmrd(path, xml, steps, points=None, flag=None):
    with ismrmrd.Dataset(path) as file:
        file.write_xml_header(xml)
        noise = ismrmrd.Acquisition.from_array(np.ones((3, 16), np.complex64))
        noise.set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
        file.append_acquisition(noise)
        for step in steps:
            for index, coils in enumerate(KSPACE):
                line = ismrmrd.Acquisition.from_array(
                    coils[..., step], None if points is None else points[step]
                )
                line.idx.slice, line.idx.kspace_encode_step_1, line.center_sample = index, step, 8
                if flag:
                    line.set_flag(flag)
                file.append_acquisition(line)
    return path


def test_ismrmrd_lines_land_in_place_and_repeats_are_averaged(tmp_path):
    scan = read_scan(write_ismrmrd(tmp_path / "scan.h5", header(), [4, 0, 3, 3]))
    expected = KSPACE * np.isin(range(6), [0, 3, 4])
    np.testing.assert_allclose(scan.raw.kspace.squeeze(), expected.transpose(2, 3, 1, 0))
    assert (len(scan), scan.view, scan.voxel_mm) == (2, (8, 6, 1), (2, 3, 5))
    images = RANDOM.normal(size=(2, 16, 6))
    np.testing.assert_array_equal(scan.assemble(images).squeeze(), images[:, 4:12].transpose(1, 2, 0))


def test_an_ismrmrd_trajectory_in_cycles_per_pixel_is_scaled_to_the_matrix(tmp_path):
    points = RANDOM.uniform(-0.5, 0.5, (6, 16, 2)).astype(np.float32)
    scan = read_scan(write_ismrmrd(tmp_path / "scan.h5", header("radial", 16), range(6), points))
    np.testing.assert_array_equal(scan.raw.kspace.squeeze(), KSPACE.transpose(2, 3, 1, 0))
    np.testing.assert_allclose(scan.raw.trajectory.squeeze()[:2, ..., 1], 16 * points.T)
    assert scan.grid == (16, 16, 1)


def test_reversed_readouts_are_refused(tmp_path):
    with pytest.raises(InputError, match="reversed readouts"):
        read_scan(write_ismrmrd(tmp_path / "epi.h5", header(), range(6), flag=ismrmrd.ACQ_IS_REVERSE))


@pytest.mark.parametrize("kspace", [KSPACE, KSPACE[:, 0]], ids=["multi-coil", "single-coil"])
def test_fastmri(tmp_path, kspace):
    with h5py.File(tmp_path / "knee.h5", "w") as file:
        file["kspace"], file["ismrmrd_header"] = kspace, header()
    scan = read_scan(tmp_path / "knee.h5")
    np.testing.assert_array_equal(scan.raw.kspace.squeeze(), np.swapaxes(kspace.T, 0, 1))
    assert (len(scan), scan.view) == (2, (8, 6, 1))


def test_a_pair_is_column_major_and_can_be_named_in_three_ways(tmp_path):
    write_array(tmp_path / "a.cfl", KSPACE)
    assert (tmp_path / "a.cfl").read_bytes() == KSPACE.tobytes("F")
    assert (tmp_path / "a.hdr").read_text().startswith("# Dimensions\n2 3 16 6 1")
    (tmp_path / "a.hdr").write_bytes(b"\xef\xbb\xbf# Dimensions\r\n2 3 16 6 \r\n# Command\r\nfft 3 a b\r\n")
    for name in ("a.cfl", "a.hdr", "a"):
        np.testing.assert_array_equal(read_array(tmp_path / name), KSPACE)


@pytest.mark.parametrize(
    ("text", "message"),
    [("2 3 16 7", "has 4,608 bytes"), ("99999 99999 99", "claims the shape"), ("x", "not a BART")],
)
def test_a_header_that_does_not_fit_is_refused(tmp_path, text, message):
    write_array(tmp_path / "a.cfl", KSPACE)
    (tmp_path / "a.hdr").write_text(text)
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path / "a.cfl")


def test_an_h5_that_claims_too_much_is_refused(tmp_path):
    with h5py.File(tmp_path / "fastmri.h5", "w") as file:
        file.create_dataset("kspace", (2**10,) * 4, np.complex64, chunks=True)
    with h5py.File(write_ismrmrd(tmp_path / "lines.h5", header(), [0]), "r+") as file:
        file["dataset/data"].resize(2**30, 0)
    write_ismrmrd(tmp_path / "matrix.h5", header(lines=65_000).replace(">16<", ">65000<"), [0])
    for name in ("fastmri", "lines", "matrix"):
        with pytest.raises(InputError, match=f"{name}.h5 claims"):
            read_scan(tmp_path / f"{name}.h5")


def test_a_damaged_h5_is_named(tmp_path):
    path = write_ismrmrd(tmp_path / "cut.h5", header(), range(6))
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"cannot read .*cut\.h5"):
        read_scan(path)
