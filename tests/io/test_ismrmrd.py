"""The spellings of one scan that ISMRMRD allows, and the scans that are refused by name."""

import warnings

import h5py
import ismrmrd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsct import InputError, InputWarning
from jaxsct.io.mri.scans import read_scan
from tests.io.raw_scans import acquisition, header, lines, write, write_stream

# Two images, of coils x readout x lines.
KSPACE = np.complex64(np.random.default_rng(0).normal(size=(2, 3, 16, 6, 2)) @ [1, 1j])
MATRIX = (16, 6, 1)
NOT_IMAGING = [
    *("NAVIGATION_DATA", "PHASECORR_DATA", "HPFEEDBACK_DATA", "DUMMYSCAN_DATA", "RTFEEDBACK_DATA"),
    *("SURFACECOILCORRECTIONSCAN_DATA", "PHASE_STABILIZATION", "PHASE_STABILIZATION_REFERENCE"),
]
RECEIVERS = (
    "<acquisitionSystemInformation><receiverChannels>3</receiverChannels></acquisitionSystemInformation>"
)


def diffusion(counter):
    return f"<sequenceParameters><diffusionDimension>{counter}</diffusionDimension></sequenceParameters>"


SECOND_IMAGE = [
    *(({name: 1}, "", axis) for name, axis in [("contrast", 5), ("set", 6), ("repetition", 10)]),
    *(({name: 1}, "", axis) for name, axis in [("phase", 11), ("slice", 13)]),
    ({"average": 1}, diffusion("average"), 6),
    ({"segment": 1}, diffusion("segment"), 6),
    ({"user": [0, 0, 1, 0, 0, 0, 0, 0]}, diffusion("user_2"), 6),
    ({"user": [7, 0, 0, 0, 0, 0, 0, 0]}, "", 6),
    ({"position": [0, 0, 5]}, "", 13),
    ({"average": 1}, "", None),
    ({"average": 1, "position": [0, 0, 0.1]}, "", None),
    ({"segment": 1}, "", None),
]
"""How the lines of a second image are marked, and the dimension that it lands on; None for a repeat."""


def without(path, *counts):
    with h5py.File(path, "r+") as file:
        records = file["dataset/data"][()]
        for name in counts:
            records["head"][name] = 0
        file["dataset/data"][...] = records
    return path


@settings(max_examples=80)
@given(
    second=st.sampled_from(SECOND_IMAGE),
    stream=st.booleans(),
    unstated=st.sets(st.sampled_from(["number_of_samples", "active_channels", "center_sample"])),
    mode=st.sampled_from([None, "embedded", "interleaved", "separate", "external", "other"]),
    other=st.sampled_from(NOT_IMAGING),
    space=st.integers(0, 1),
    first=st.integers(0, 3),
    discard=st.integers(0, 2),
    random=st.randoms(),
)
def test_every_spelling_gives_the_same_k_space(
    tmp_path_factory, second, stream, unstated, mode, other, space, first, discard, random
):
    marks, extra, axis = second
    discard *= not unstated
    padded = np.pad(KSPACE, [(0, 0), (0, 0), (discard, discard), (0, 0)], constant_values=9)
    shared = {"first": -first, "discard_pre": discard, "discard_post": discard, "encoding_space_ref": space}
    every = (
        lines(padded[0], **shared) + lines(padded[1], **shared, **marks) + lines(padded[1], [2], flag=other)
    )
    every = random.sample(every, len(every))
    xml = header(MATRIX, mode=mode, centre=3 + first, extra=extra + RECEIVERS)
    unused = header((16, 2, 1), (1, 1, 1)).partition("<encoding>")[2].removesuffix("</ismrmrdHeader>")
    xml = xml.replace("<encoding>", f"<encoding>{unused}" * space + "<encoding>")
    path = tmp_path_factory.mktemp("scan") / "scan.mrd"
    if stream:
        pulse = ismrmrd.Waveform.from_array(np.ones((1, 5), np.uint32))
        write_stream(path, xml, [pulse, *every, "done"], before=[ismrmrd.ConfigFile("default.xml")])
    else:
        without(write(path, xml, every), *unstated)
    with warnings.catch_warnings(action="error"):
        scan = read_scan(path)
    expected = KSPACE.transpose(2, 3, 1, 0)
    np.testing.assert_allclose(scan.raw.kspace.squeeze(), expected if axis else expected.mean(-1), atol=1e-6)
    assert scan.raw.kspace.shape[axis or 4] == (2 if axis else 1)
    assert (scan.view, scan.voxel_mm) == (MATRIX, (2, 3, 5))


N, PIXEL_MM = 32, 4
ANGLES = np.pi * np.arange(12) / 12
SPOKES = np.einsum("ds,k->skd", [np.cos(ANGLES), np.sin(ANGLES)], np.arange(-N, N) / (2 * N * PIXEL_MM))
"""In cycles per mm."""


def radial(path, points, matrix=(2 * N, N), trajectory="radial", partitions=1, xml=None):
    every = [
        acquisition(np.ones((1, 2 * N)), spoke, step=step, partition=partition)
        for partition in range(partitions)
        for step, spoke in enumerate(points)
    ]
    voxel_mm, view = (PIXEL_MM, PIXEL_MM, 5), (N, N, partitions)
    return write(path, xml or header((*matrix, partitions), voxel_mm, trajectory, view=view), every)


@settings(max_examples=60)
@given(
    matrix=st.sampled_from([(N, N), (2 * N, N), (2 * N, 2 * N), (2 * N, 40)]),
    unit=st.sampled_from(["view", "encoded", "readout", "pixel", "radians", "per mm", "per m"]),
    trajectory=st.sampled_from(["radial", "goldenangle", "spiral", "other", "cartesian"]),
    partitions=st.sampled_from([1, 4]),
)
def test_a_trajectory_in_any_unit_has_the_same_frequencies(
    tmp_path_factory, matrix, unit, trajectory, partitions
):
    pixels = {"view": N, "encoded": np.array(matrix), "readout": matrix[0], "pixel": 1, "radians": 2 * np.pi}
    scale = {"per mm": 1, "per m": 1000}.get(unit) or PIXEL_MM * pixels[unit]
    path = radial(tmp_path_factory.mktemp("scan") / "scan.h5", SPOKES * scale, matrix, trajectory, partitions)
    scan = read_scan(
        path, size=(*matrix, 4) if partitions > 1 else None
    )  # which keeps the stack in one piece
    points = scan.raw.trajectory.squeeze().T.reshape(partitions, *SPOKES.shape[:2], 3)
    np.testing.assert_allclose(points[0, ..., :2] / scan.grid[:2] / scan.voxel_mm[:2], SPOKES, atol=1e-6)
    np.testing.assert_array_equal(points[:, 0, 0, 2], np.arange(partitions) - partitions // 2)
    assert (scan.view, scan.voxel_mm) == ((N, N, partitions), (PIXEL_MM, PIXEL_MM, 5))


@pytest.mark.parametrize("samples", [N, 2 * N])
def test_a_matrix_that_counts_samples_and_spokes_is_not_the_image(tmp_path, samples):
    xml = header((N, N, 1), (PIXEL_MM, PIXEL_MM, 5), "radial")
    xml = xml.replace(f"<x>{N}</x><y>{N}</y>", f"<x>{samples}</x><y>12</y>", 1)
    scan = read_scan(radial(tmp_path / "scan.h5", SPOKES * PIXEL_MM, xml=xml))
    assert (scan.grid, scan.voxel_mm) == ((N, N, 1), (PIXEL_MM, PIXEL_MM, 5))


def test_a_trajectory_in_no_known_unit_is_refused_until_it_is_stated(tmp_path):
    path = radial(tmp_path / "scan.h5", SPOKES * PIXEL_MM * N / 2)
    with pytest.raises(InputError, match=r"reaches 8 x 8.*--units fov"):
        read_scan(path)
    assert np.abs(read_scan(path, units="fov").raw.trajectory).max() == 8


def test_a_late_echo_does_not_change_a_stated_size(tmp_path):
    kspace = np.complex64(1 / (1 + np.hypot(*(np.indices((128, 128)).T - [56, 64]).T) ** 2))[None]
    np.save(tmp_path / "bare.npy", kspace[0, :, 1:])
    np.save(tmp_path / "square.npy", kspace[0])
    write(tmp_path / "scan.h5", header((128, 128, 1)), lines(kspace))
    with h5py.File(tmp_path / "fastmri.h5", "w") as file:
        file["kspace"], file["ismrmrd_header"] = kspace, header((128, 128, 1))
    with pytest.warns(InputWarning, match="146 x 127 x 1. If it is whole, say --size 128x127"):
        read_scan(tmp_path / "bare.npy")
    assert read_scan(tmp_path / "bare.npy", size=(128, 127)).grid == (128, 127, 1)
    for name in "scan.h5", "fastmri.h5", "square.npy":
        with warnings.catch_warnings(action="error"):
            scan = read_scan(tmp_path / name)
        assert scan.grid == scan.view == (128, 128, 1)


@pytest.mark.parametrize("axis", [1, 2])
def test_half_of_k_space_that_is_numbered_from_its_centre_lands_there(tmp_path, axis):
    kspace = np.complex64(1 / (1 + np.hypot(*(np.indices((32, 32)) - 16)) ** 2))[None]
    half = np.delete(kspace, range(16), axis)
    with pytest.warns(InputWarning, match="partial Fourier scan of 32 x 32"):
        scan = read_scan(write(tmp_path / "scan.h5", header((32, 32, 1)), lines(half, center_sample=0)))
    assert scan.raw.kspace[scan.centre].item() == 1


def test_a_second_image_in_another_encoding_space_is_refused(tmp_path):
    xml = header(MATRIX)
    xml = xml.replace("</ismrmrdHeader>", xml[xml.index("<encoding>") :])
    with pytest.raises(InputError, match="several encoding spaces"):
        read_scan(write(tmp_path / "scan.h5", xml, LINES + lines(KSPACE[1], encoding_space_ref=1)))


def multiband(factor):
    bands = f"<multiband><multiband_factor>{factor}</multiband_factor></multiband>"
    return header(MATRIX, extra=f"<parallelImaging>{bands}</parallelImaging>")


LINES = lines(KSPACE[0])
BLADES = [lines(KSPACE[0], segment=n, read_dir=each) for n, each in enumerate(np.eye(3))]
EACH_SLICE = [line for n in (0, 1) for line in lines(KSPACE[1], flag="PARALLEL_CALIBRATION", slice=n)]


@pytest.mark.parametrize(
    ("xml", "acquisitions", "cause"),
    [
        (multiband(2), LINES, "multiband scan of 2 slices"),
        (header(MATRIX, mode="separate"), LINES + EACH_SLICE, "multiband scan of 2 slices"),
        (header(MATRIX, trajectory="epi"), lines(KSPACE[0], points=SPOKES[0, :16]), "EPI"),
        (header(MATRIX), lines(KSPACE[0], flags=1 << ismrmrd.ACQ_COMPRESSION2 - 1), "compressed"),
        (header(MATRIX), lines(KSPACE[0], encoding_space_ref=1), "encoding space 1, which its header lacks"),
        (header((16, 6, 4)), LINES, "a volume of 4 partitions, but holds only one"),
        (header(MATRIX, trajectory="propellor"), LINES, "holds no trajectory"),
        (header(MATRIX), EACH_SLICE, "no imaging acquisitions"),
        (header(MATRIX), LINES[::2] + lines(KSPACE[1], [1, 3], position=[0, 0, 40]), "lie 40 mm apart"),
        (header(MATRIX), LINES + lines(KSPACE[1], [3], user=[1, *[0] * 7]), "only some lines.*user_0"),
        (header(MATRIX), [*BLADES[0], *BLADES[1]], "PROPELLER"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_not_built_is_refused_by_name(tmp_path, xml, acquisitions, cause):
    with pytest.raises(InputError, match=rf"scan\.h5.*{cause}"):
        read_scan(write(tmp_path / "scan.h5", xml, acquisitions))


def test_a_multiband_factor_of_one_is_an_ordinary_scan(tmp_path):
    assert read_scan(write(tmp_path / "scan.h5", multiband(1), LINES)).grid == MATRIX


def test_counts_that_nothing_else_gives_are_named(tmp_path):
    path = without(write(tmp_path / "scan.h5", header(MATRIX), LINES), "number_of_samples", "active_channels")
    with pytest.raises(InputError, match="48 values, whose number_of_samples is 0 and whose active_channels"):
        read_scan(path)


def test_a_stream_that_is_cut_short_or_in_another_format_is_named(tmp_path):
    whole = write_stream(path := tmp_path / "scan.mrd", header(MATRIX), LINES).read_bytes()
    for content, cause in [
        (whole[:-2], "truncated"),
        (whole[:-100], "truncated"),
        (b"yardl\1\0\0\0", "version 2 of MRD"),
        (b"\x80\0\0\0" * 64, "neither an HDF5 file nor an ISMRMRD stream"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_scan(path)
