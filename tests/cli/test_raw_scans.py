"""Scans as scanners write them, each against its tidy twin or the truth. They share their shapes."""

import shutil
import subprocess

import h5py
import nibabel
import numpy as np
import pytest
import scipy.ndimage
from scipy.spatial.transform import Rotation

from examples._imaging import spectrum
from jaxsct import inverse as inv
from jaxsct.inverse.imaging.coils import whitening
from jaxsct.io.formats.arrays import read_array, write_array
from tests.io.raw_scans import acquisition, header, lines, write

SHAPE, COILS = (48, 40), 6
ROWS, COLUMNS = np.indices(SHAPE) / np.reshape(SHAPE, (2, 1, 1)) - 0.5


def body(width=40):
    rows, columns = np.indices((48, width)) / np.reshape((48, width), (2, 1, 1)) - 0.5
    image = 1.0 * (np.hypot(rows, columns) < 0.44)
    image[12:20, width // 5 : width // 2], image[26:35, width // 2 : width * 3 // 4 + 2] = 0.4, 1.6
    return scipy.ndimage.gaussian_filter(image, 0.5)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


TRUTH, MAPS = body(), inv.coil_maps(SHAPE, COILS)
FULL = spectrum(MAPS * TRUTH * np.exp(1j * (ROWS + 2 * COLUMNS**2))) + 0.01 * noise(COILS, *SHAPE)
CENTRE, EVEN = range(12, 28), range(0, 40, 2)
HALF = np.isin(range(40), [*CENTRE, *EVEN])


def error(image, truth=TRUTH):
    """Of the magnitude, at its best scale."""
    image = np.abs(image).squeeze()
    return np.linalg.norm(image * np.vdot(truth, truth) / np.vdot(truth, image) - truth) / np.linalg.norm(
        truth
    )


@pytest.fixture
def run(cli, tmp_path):
    """Gives the image of a file, or of k-space with its coils first. Warnings are in `run.err`."""

    def save(name, array):
        if not isinstance(array, np.ndarray):
            return array
        write_array(tmp_path / f"{name}.npy", array)
        return tmp_path / f"{name}.npy"

    def run(kspace, *options, out="out.npy", bart=True, weight=("--weight", 0.003), **files):
        if bart and isinstance(kspace, np.ndarray):
            kspace = np.moveaxis(kspace, 0, 2)[:, :, None]
        given = [word for name, array in files.items() for word in (f"--{name}", save(name, array))]
        done = cli(
            "reconstruct",
            save("kspace", kspace),
            "--out",
            tmp_path / out,
            "--overwrite",
            *weight,
            *given,
            *options,
        )
        run.err, run.out = done.err, done.out
        if done.status:
            assert (done.status, done.err.count("\n"), (tmp_path / out).exists()) == (1, 1, False)
            return None
        return nibabel.load(tmp_path / out) if ".nii" in out else np.array(read_array(tmp_path / out))

    return run


@pytest.fixture
def scan(tmp_path):
    def scan(acquisitions, matrix=(*SHAPE, 1), **options):
        (tmp_path / "scan.h5").unlink(missing_ok=True)
        return write(tmp_path / "scan.h5", header(matrix, **options), acquisitions)

    return scan


def test_a_body_that_folds_over_gets_a_second_set_of_maps(run):
    wide = inv.coil_maps((48, 56), COILS) * body(56)
    folded = wide[..., 8:48] + np.pad(wide[..., 48:], [(0, 0), (0, 0), (0, 32)])
    folded[..., 32:] += wide[..., :8]
    kspace, truth = HALF * (spectrum(folded) + 0.01 * noise(COILS, *SHAPE)), np.linalg.norm(folded, axis=0)
    sets = np.asarray(inv.espirit(kspace[:, 12:36, 12:28], SHAPE, noise_sd=0.014, sets=2)).transpose(
        2, 3, 1, 0
    )
    one, both = (error(run(kspace, maps=sets[:, :, None, :, :count]), truth) for count in (1, 2))
    assert max(error(run(kspace), truth), both) < min(0.05, one / 2)
    assert run.err == ""


MIXING = np.eye(COILS) + 3 * np.outer(noise(COILS, seed=1), noise(COILS, seed=2))
NOISE_SCAN = 0.01 * MIXING @ noise(COILS, 1024, seed=3)
CORRELATED = HALF * (spectrum(MAPS * TRUTH) + 0.01 * np.tensordot(MIXING, noise(COILS, *SHAPE), 1))


@pytest.mark.parametrize("source", ["the file", "a .npy", "another file"])
def test_correlated_noise_is_whitened_from_a_noise_scan(run, scan, tmp_path, source):
    by_hand = np.linalg.inv(np.linalg.cholesky(NOISE_SCAN @ NOISE_SCAN.conj().T))
    expected = np.abs(run(np.tensordot(by_hand, CORRELATED, 1))).squeeze()
    noises = [acquisition(part, flag="NOISE_MEASUREMENT") for part in np.split(NOISE_SCAN, 4, axis=1)]
    if source == "the file":
        image = run(scan(noises + lines(CORRELATED, np.flatnonzero(HALF))))
    else:
        image = run(CORRELATED, noise=NOISE_SCAN.T if source == "a .npy" else scan(noises))
    assert error(image, expected) < 0.005


def test_without_a_noise_scan_the_edge_of_k_space_whitens_and_the_shading_stays(run):
    maps = np.moveaxis(MAPS, 0, 2)[:, :, None]
    taken_as_white = error(run(CORRELATED, maps=maps, noise=noise(COILS, 4096)))
    assert error(run(CORRELATED, maps=maps)) < taken_as_white / 2
    assert (
        run(CORRELATED, noise=noise(COILS, COILS), out="no.npy") is None and "at least 48 samples" in run.err
    )


@pytest.mark.parametrize("kept", [slice(30), slice(18, None)], ids=["end missing", "start missing"])
def test_a_partial_echo_without_its_padding_gets_its_centre_and_its_resolution_back(run, scan, kept):
    padded = np.zeros_like(FULL)
    padded[:, kept] = FULL[:, kept]
    expected = run(padded)
    zero_filled = np.linalg.norm(np.fft.ifft2(padded), axis=0)
    assert error(expected) < error(np.fft.fftshift(zero_filled)) / 2
    np.testing.assert_allclose(run(FULL[:, kept]), expected, atol=1e-3)
    assert "partial Fourier scan of 48 x 40" in run.err
    for matrix in 30, 48:  # headers count either
        image = run(scan(lines(FULL[:, kept], center_sample=24 - (kept.start or 0)), (matrix, 40, 1)))
        np.testing.assert_allclose(image.squeeze(), expected.squeeze(), atol=1e-3)
        assert run.err == ""


@pytest.mark.parametrize(("order", "axes"), [((0, 1, 2), "coils,x,y"), ((1, 2, 0), "xyc")])
def test_coils_on_a_spatial_axis_are_refused_or_read_with_axes(run, order, axes):
    kspace, maps = np.transpose(HALF * FULL, order), np.transpose(MAPS, order)
    assert run(kspace, bart=False) is None
    assert " x ".join(map(str, kspace.shape)) in run.err and "48 x 40 x 1 x 6" in run.err
    np.testing.assert_array_equal(run(kspace, "--axes", axes, bart=False), run(HALF * FULL))
    assert error(run(kspace, "--axes", axes, bart=False, maps=maps)) < 0.03
    assert run(kspace, "--axes", "x,x,y", bart=False, out="no.npy") is None


@pytest.mark.parametrize("gap", [5, 8], ids=["touching", "with gaps"])
def test_interleaved_slices_lie_where_the_scanner_had_them(run, scan, gap):
    read, phase, normal = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()
    directions, first = {"read_dir": read, "phase_dir": phase, "slice_dir": normal}, np.array([11, -23, 40])

    def slices(depths):
        return [
            line
            for number, depth in enumerate(depths)
            for line in lines(
                (1 + depth) * FULL, slice=number, position=first + gap * depth * normal, **directions
            )
        ]

    image = run(scan(slices([0, 2, 4, 1, 3])), out="out.nii.gz")
    sums = image.get_fdata().sum(axis=(0, 1))
    np.testing.assert_allclose(sums / sums[0], [1, 2, 3, 4, 5], rtol=1e-3)
    assert (image.header["sform_code"], image.header["qform_code"]) == (1, 1)
    lps = first + 3 * gap * normal + 2 * (30 - 24) * read + 3 * (7 - 20) * phase
    np.testing.assert_allclose(image.affine[:3] @ [30, 7, 3, 1], lps * [-1, -1, 1], atol=1e-3)
    assert run(scan(slices([0, 1, 3])), out="uneven.nii") is None and "even grid" in run.err


def test_an_unknown_orientation_is_not_claimed(run, scan):
    for source, voxel_mm in (FULL, (1, 1, 1)), (scan(lines(FULL)), (2, 3, 5)):
        written = run(source, out="out.nii.gz").header
        assert (written["sform_code"], written["qform_code"], written.get_zooms()) == (0, 0, voxel_mm)


@pytest.mark.parametrize(
    ("mode", "first"), [("external", 0), ("separate", 0), ("separate", 12), ("external", 12), (None, 12)]
)
def test_a_reference_scan_gives_the_maps_and_is_no_part_of_the_image(run, scan, mode, first):
    other_contrast = 5 * spectrum(MAPS * (TRUTH > 0.1) * (1 + ROWS))
    reference = lines(other_contrast[:, 8:40], CENTRE, first, flag="PARALLEL_CALIBRATION")
    repeats = [line for repeat in range(2) for line in lines(FULL, EVEN, repetition=repeat)]
    images = run(scan(reference + repeats, mode=mode)).squeeze()
    assert max(error(images[..., 0]), error(images[..., 1])) < 0.04


def test_embedded_reference_lines_are_data_and_interleaved_frames_share_their_maps(run, scan):
    between = lines(FULL, CENTRE[1::2], flag="PARALLEL_CALIBRATION")
    image = run(scan(lines(FULL, EVEN) + between, mode="embedded"))
    np.testing.assert_allclose(image.squeeze(), run(HALF * FULL).squeeze(), atol=1e-4)
    turns = lines(FULL, EVEN) + lines(FULL, range(1, 40, 2), repetition=1)
    images = run(scan(turns, mode="interleaved")).squeeze()
    assert max(error(images[..., 0]), error(images[..., 1])) < 0.04


def test_a_header_with_an_unknown_element_is_read(run, scan):
    extra = "<vendorNote><added>in a later version</added></vendorNote>"
    np.testing.assert_allclose(run(scan(lines(FULL), extra=extra)).squeeze(), run(FULL).squeeze(), atol=1e-4)


@pytest.mark.skipif(not shutil.which("ismrmrd_generate_cartesian_shepp_logan"), reason="needs ismrmrd-tools")
@pytest.mark.parametrize("options", ["-a 2 -w 16 -C", "-a 2 -k"])
def test_files_of_the_formats_own_tools(run, tmp_path, options):
    line = f"ismrmrd_generate_cartesian_shepp_logan -m 48 -c 4 -n 0.01 -o scan.h5 {options}"
    subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    with h5py.File(tmp_path / "scan.h5") as file:
        coils = file["dataset/coil_images"][0].view(np.complex64)[..., 24:72]
    assert error(run(tmp_path / "scan.h5")[..., 0], np.linalg.norm(coils, axis=0).T) < 0.06


def sampled(images, points):
    """The Fourier sum itself, at `points` in cycles per field of view."""
    shape = images.shape[-points.shape[-1] :]
    pixels = (np.indices(shape).reshape(len(shape), -1).T - np.floor_divide(shape, 2)) / shape
    waves = np.exp(-2j * np.pi * np.float32(points @ pixels.T)) / len(pixels) ** 0.5
    return np.tensordot(images.reshape(*images.shape[: -len(shape)], -1), waves, (-1, -1))


SMALL = scipy.ndimage.gaussian_filter(TRUTH[::3, ::3][:, [0, *range(14), 13]], 0.6)


@pytest.mark.parametrize("turn", [0, 0.1], ids=["aligned", "turned from one partition to the next"])
def test_a_stack_of_stars_is_a_volume(run, scan, turn):
    volume, acquisitions = SMALL[..., None] * [0.2, 1, 0.7, 0.4], []
    for partition in range(4):
        spokes = (
            inv.radial_trajectory(16, 24) @ Rotation.from_euler("z", turn * partition).as_matrix()[:2, :2]
        )
        samples = sampled(volume, np.insert(spokes, 2, partition - 2, axis=-1))
        weighted = np.insert(spokes / 16, 2, np.linalg.norm(spokes, axis=-1), axis=-1)
        acquisitions += [
            acquisition(samples[[step]], weighted[step], step=step, partition=partition) for step in range(24)
        ]
    image = run(scan(acquisitions, (16, 16, 4), trajectory="radial"), out="out.nii")
    assert (image.shape, image.header.get_zooms()) == ((16, 16, 4), (2, 3, 5))
    assert error(image.get_fdata(), volume) < 0.04


@pytest.mark.long
def test_spokes_in_cycles_of_the_wanted_view_lie_in_place_under_an_oversampled_header(run, scan):
    spokes = inv.radial_trajectory(16, 24)
    acquisitions = [acquisition(sampled(SMALL, each)[None], each, step=n) for n, each in enumerate(spokes)]
    image = run(scan(acquisitions, (32, 16, 1), trajectory="radial", view=(16, 16, 1)), out="out.nii")
    assert (image.shape, image.header.get_zooms()) == ((16, 16, 1), (2, 3, 5))
    assert error(image.get_fdata(), SMALL) < 0.06


def moving(image, frames=8):
    spot = [
        np.hypot(*(np.indices(image.shape).T / image.shape - [0.35 + 0.04 * t, 0.5]).T) < 0.1
        for t in range(frames)
    ]
    return image + 0.7 * np.array(spot)


def on_dimension_10(array):
    return np.expand_dims(array, tuple(range(array.ndim - 1, 10)))


@pytest.mark.parametrize("prior", ["gradient", "low-rank"])
def test_linked_frames_beat_frames_on_their_own(run, prior):
    series = moving(TRUTH)
    masks = np.stack([inv.variable_density_mask((1, 40), 5, centre=2, decay=0.5, seed=t) for t in range(8)])
    kspace = masks * (spectrum(MAPS[:, None] * series) + 0.01 * noise(COILS, 8, *SHAPE))
    kspace, maps = (
        on_dimension_10(kspace.transpose(2, 3, 0, 1)[:, :, None]),
        np.moveaxis(MAPS, 0, 2)[:, :, None],
    )
    linked = run(kspace, "--temporal", "--temporal-prior", prior, bart=False, weight=(), maps=maps)
    assert linked.shape == (*SHAPE, *[1] * 8, 8) and f"linked by the {prior} prior" in run.out
    truth = np.moveaxis(series, 0, -1)
    assert error(linked, truth) < 0.7 * error(run(kspace, bart=False, maps=maps), truth)
    assert run(FULL, "--temporal", out="no.npy") is None and "dimension 10" in run.err


def test_linked_frames_may_each_have_their_own_spokes(run):
    series, spokes = moving(SMALL), inv.radial_trajectory(16, 32, golden=True).reshape(8, 4, 32, 2)
    samples = np.stack([sampled(image, own) for image, own in zip(series, spokes, strict=True)])
    options = "--axes", "time,readouts,samples", "--temporal", "--temporal-ratio", 4
    images = run(samples, *options, bart=False, trajectory=spokes).squeeze()
    assert (
        error(images, np.moveaxis(series, 0, -1))
        < 0.12
        < error(images[..., ::-1], np.moveaxis(series, 0, -1))
    )


def test_linked_frames_that_share_no_line_find_their_maps_together(run, scan):
    turns = [line for t in range(8) for line in lines(FULL, range(t % 4, 40, 4), repetition=t)]
    assert error(run(scan(turns), "--temporal", "--temporal-ratio", 8)[..., 3]) < 0.04


def test_a_dead_coil_is_not_amplified_as_one_without_noise():
    samples = noise(3, 4096) * [[1], [3], [0]]
    gains = np.abs(np.diag(whitening(samples)))
    np.testing.assert_allclose(gains / gains[1], [3, 1, 1], rtol=0.05)
