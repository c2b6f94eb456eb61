"""TIFF's dialects. What is written is read back with tifffile, Pillow or nibabel, not with our reader."""

import warnings
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from jaxsct import InputError, InputWarning
from jaxsct.io.formats.pictures import read_picture, write_picture

SIZES = {"R": 2, "T": 2, "Z": 5, "C": 2, "Y": 6, "X": 7}
MICRONS = {"X": 0.125, "Y": 0.25, "Z": 0.5}
PER_MICRON = {"nm": 1000, "µm": 1, "mm": 0.001}


def values(axes, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, 100, [SIZES.get(axis, 3) for axis in axes]).astype(dtype)


def passed_on(path, name="out.tif", ndim=2):
    picture = read_picture(path)
    write_picture(path.with_name(name), picture.with_frames(list(picture.frames(ndim))))
    return path.with_name(name)


def save_ome(path, data, axes, units, **options):
    notes = {"axes": axes.lstrip("R"), "Channel": {"Name": ["<DAPI> & é", "007"][: 1 + ("C" in axes)]}}
    for axis, unit in zip("XYZ", units, strict=True):
        notes[f"PhysicalSize{axis}"] = MICRONS[axis] * PER_MICRON[unit]
        notes |= {} if unit == "µm" else {f"PhysicalSize{axis}Unit": unit}
    with tifffile.TiffWriter(path, ome=True, byteorder=options.pop("byteorder", "<")) as file:
        for index, image in enumerate(data if "R" in axes else [data]):
            own = {"Name": f"Well {index}", "Plane": [{"PositionX": 100.0 * index}] * 20}
            file.write(image, metadata=notes | own, photometric="minisblack", **options)


def save_imagej(path, data, axes, units, **options):
    x, y, z = (MICRONS[axis] * PER_MICRON[unit] for axis, unit in zip("XYZ", units, strict=True))
    names = [unit.replace("µ", r"\u00B5") for unit in units]
    notes = dict(zip(["unit", "yunit", "zunit"], names, strict=True)) | {"axes": axes, "spacing": z}
    tifffile.imwrite(path, data, imagej=True, resolution=(1 / x, 1 / y), metadata=notes, **options)


def described(path):
    with tifffile.TiffFile(path) as file:
        if not file.is_ome:
            return file.imagej_metadata, file.pages.first.resolution
        return tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]


@settings(max_examples=60)
@given(
    dialect=st.one_of(
        st.tuples(st.just(save_imagej), st.sampled_from(["ZYX", "ZCYX", "TZYX", "TZCYX"])),
        st.tuples(st.just(save_ome), st.sampled_from(["ZYX", "CZYX", "ZTCYX", "RZYX", "RTCZYX", "RZCYX"])),
    ),
    units=st.tuples(*[st.sampled_from(sorted(PER_MICRON))] * 3),
    dtype=st.sampled_from(["uint8", "uint16", "int16", "float32"]),
    byteorder=st.sampled_from("<>"),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits"]),
)
def test_a_stack_keeps_its_volumes_and_its_calibration(
    tmp_path_factory, dialect, units, dtype, byteorder, compression
):
    (save, axes), path = dialect, tmp_path_factory.mktemp("stack") / "in.tif"
    save(path, data := values(axes, dtype), axes, units, byteorder=byteorder, compression=compression)
    volumes = np.moveaxis(data, axes.index("Z"), -3).reshape(-1, 5, 6, 7)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(read_picture(path).frames(3), volumes)
    with tifffile.TiffFile(out := passed_on(path, ndim=3)) as file:
        np.testing.assert_array_equal(np.squeeze([each.asarray() for each in file.series]), data, strict=True)
    assert described(out) == described(path)
    image = nibabel.load(passed_on(path, "out.nii", ndim=3))
    np.testing.assert_allclose(image.header.get_zooms()[:3], [0.25e-3, 0.125e-3, 0.5e-3], rtol=1e-5)
    np.testing.assert_array_equal(np.reshape(image.dataobj, (6, 7, 5, -1)), volumes.transpose(2, 3, 1, 0))


@pytest.mark.parametrize(
    ("options", "mm"),
    [
        ({"imagej": True, "resolution": (10, 10), "metadata": {"unit": "Microns", "spacing": 0.1}}, 1e-4),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "nanometer"}}, 1e-6),
        ({"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeY": 2}}, 2e-3),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, 1),
        ({"resolution": (5, 5), "resolutionunit": "centimeter"}, 2),
    ],
)
def test_a_nifti_gets_the_voxel_size_that_was_meant(tmp_path, options, mm):
    tifffile.imwrite(tmp_path / "in.tif", values("YX"), **options)
    np.testing.assert_allclose(nibabel.load(passed_on(tmp_path / "in.tif", "out.nii")).header.get_zooms(), mm)


def test_the_milliseconds_of_a_kymograph_are_no_metres(tmp_path):
    notes = {"unit": "um", "yunit": "ms"}
    tifffile.imwrite(tmp_path / "in.tif", values("YX"), imagej=True, resolution=(1, 1), metadata=notes)
    with pytest.warns(InputWarning, match="unit ms"):
        assert "Y" not in read_picture(tmp_path / "in.tif").spacing_mm


def test_two_objectives_are_refused_and_a_turned_picture_stays_a_tiff(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "in.tif", ome=True) as file:
        for size in 0.1, 0.4:
            file.write(values("YX"), metadata={"PhysicalSizeX": size})
    with pytest.raises(InputError, match="pixels of several sizes"):
        read_picture(path)
    tifffile.imwrite(path, values("YX"), extratags=[(274, "H", 1, 3, False)])
    with pytest.raises(InputError, match="shown turned"):
        passed_on(path, "out.png")


def test_two_stage_positions_are_no_depth(tmp_path):
    save_ome(tmp_path / "in.tif", data := values("RYX"), "RYX", ["µm"] * 3)
    assert len(read_picture(tmp_path / "in.tif").space) == 2
    np.testing.assert_array_equal(tifffile.imread(passed_on(tmp_path / "in.tif"), series=1), data[1])


def test_each_stage_position_is_deconvolved(tmp_path, cli):
    scene = np.pad(np.full((4, 6, 6), 1000), 4)
    blurred = (np.roll(scene, 1, 0) + 2 * scene + np.roll(scene, -1, 0)) / 4
    np.save(tmp_path / "psf.npy", np.pad([[[1.0]], [[2]], [[1]]], [(0, 0), (1, 1), (1, 1)]))
    save_ome(tmp_path / "in.tif", np.float32([blurred, blurred / 2]), "RZYX", ["µm"] * 3)
    options = "--psf", tmp_path / "psf.npy", "--weight", 1e-4, "--out", tmp_path / "out.tif"
    assert cli("deconvolve", tmp_path / "in.tif", *options).status == 0
    for index, truth in enumerate([scene, scene / 2]):
        np.testing.assert_allclose(tifffile.imread(tmp_path / "out.tif", series=index), truth, atol=25)


@pytest.mark.parametrize("axes", ["QQYX", "QYX", "HZYX", "AZYX", "ZEYX"])
def test_only_one_axis_is_depth(tmp_path, axes):
    tifffile.imwrite(
        tmp_path / "in.tif", data := values(axes), photometric="minisblack", metadata={"axes": axes}
    )
    depth = max(axes.rfind("Q"), axes.find("Z"))
    assert read_picture(tmp_path / "in.tif").space == [depth, len(axes) - 2, len(axes) - 1]
    np.testing.assert_array_equal(tifffile.imread(passed_on(tmp_path / "in.tif", ndim=3)), data)


@pytest.mark.parametrize(
    ("shape", "options", "volume"),
    [
        ((5, 6, 7, 1), {"photometric": "minisblack"}, (5, 6, 7)),
        ((5, 6, 7, 2), {"metadata": {"axes": "ZYXC"}, "planarconfig": "contig"}, (5, 6, 7)),
        ((7, 6, 5), {"metadata": {"axes": "XYZ"}}, (7, 6, 5)),
        ((5, 6, 7, 3), {"metadata": {"axes": "ZYXS", "unit": "um"}, "imagej": True}, (5, 6, 7)),
        ((5, 6, 7, 4), {"metadata": {"axes": "ZYXS"}, "ome": True}, (5, 6, 7)),
        ((5, 3, 6, 7), {"metadata": {"axes": "ZSYX"}, "ome": True, "photometric": "rgb"}, (5, 6, 7)),
        ((2, 5, 6, 7), {"metadata": {"axes": "ZHYX"}, "ome": True}, (2, 6, 7)),
    ],
)
def test_a_map_of_the_sd_fits_every_layout_as_floats_without_alpha(tmp_path, shape, options, volume):
    tifffile.imwrite(tmp_path / "in.tif", data := np.uint8(np.indices(shape).sum(0)), **options)
    picture = read_picture(tmp_path / "in.tif")
    assert picture.frames(3).shape[1:] == volume
    np.testing.assert_array_equal(tifffile.imread(passed_on(tmp_path / "in.tif")).squeeze(), data.squeeze())
    write_picture(tmp_path / "sd.tif", replace(picture, data=np.float32(picture.data), alpha=None))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "sd.tif").squeeze(), picture.data.squeeze())


def test_imagej_keeps_the_offset_of_signed_values_and_a_stack_without_a_named_axis(tmp_path):
    notes = "ImageJ=1.54\nimages=5\ncf=0\nc0=-32768.0\nc1=1.0\nunit=µm\ntunit=min\nfinterval=2\n"
    options = {"description": notes.encode("latin-1"), "metadata": None, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "in.tif", values("ZYX"), **options)
    np.testing.assert_array_equal(read_picture(tmp_path / "in.tif").data, values("ZYX", int) - 32768)
    np.testing.assert_array_equal(tifffile.imread(passed_on(tmp_path / "in.tif")), values("ZYX"))
    kept = described(tmp_path / "out.tif")[0]
    assert [kept[key] for key in ("c0", "slices", "tunit", "unit")] == [-32768, 5, "min", r"\u00B5m"]


def test_zeiss_keeps_its_voxel_size_and_loses_its_thumbnails(tmp_path):
    notes = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    fields = {
        "MagicNumber": 67127628,
        "StructureSize": notes.nbytes,
        "DimensionChannels": 1,
        "DimensionTime": 1,
    }
    for axis in "XYZ":
        fields |= {f"Dimension{axis}": SIZES[axis], f"VoxelSize{axis}": MICRONS[axis] * 1e-6}
    for name, value in fields.items():
        notes[name] = value
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        for plane in (data := values("ZYX")):
            file.write(plane, metadata=None, extratags=[(34412, "B", notes.nbytes, notes.tobytes(), True)])
            file.write(np.zeros((4, 4), np.uint8), metadata=None, subfiletype=1)
    pixels = described(out := passed_on(tmp_path / "in.tif"))["Pixels"]
    assert {axis: pixels[f"PhysicalSize{axis}"] for axis in "XYZ"} == MICRONS
    np.testing.assert_array_equal(tifffile.imread(out), data)


@pytest.mark.parametrize("shape", [(6, 7, 5), (1, 6, 7), (6, 1, 7), (6, 7, 1), (6, 7, 5, 2)])
def test_a_nifti_keeps_its_grid_and_gives_a_tiff_its_spacing(tmp_path, shape):
    data, affine = np.float32(np.random.default_rng(0).random(shape)), np.diag([2.0, 3, 4, 1])
    nibabel.save(nibabel.Nifti1Image(data, affine), tmp_path / "in.nii")
    again = nibabel.load(passed_on(tmp_path / "in.nii", "out.nii"))
    np.testing.assert_array_equal(again.dataobj, data)
    np.testing.assert_array_equal(again.affine, affine)
    pixels = described(passed_on(tmp_path / "in.nii"))["Pixels"]
    found = {(pixels[f"Size{axis}"], pixels[f"PhysicalSize{axis}"]) for axis in "XYZ"}
    assert found == set(zip(shape, [2000, 3000, 4000], strict=False))


@settings(max_examples=60)
@given(
    colours=st.sampled_from([("minisblack", 1), ("rgb", 3)]),
    extra=st.lists(st.sampled_from([0, 1, 2]), max_size=1),
    planar=st.sampled_from(["contig", "separate"]),
    orientation=st.integers(1, 8),
    unit=st.sampled_from([1, 2, 3]),
    storage=st.sampled_from(
        [{}, {"tile": (16, 16)}, {"bigtiff": True}, {"compression": "zlib", "predictor": 2}]
    ),
)
def test_a_plain_tiff_keeps_the_meaning_of_its_samples(
    tmp_path_factory, colours, extra, planar, orientation, unit, storage
):
    (photometric, count), path = colours, tmp_path_factory.mktemp("plain") / "in.tif"
    data = np.random.default_rng(0).integers(0, 256, (6, 7, count + len(extra)), np.uint8)
    data = np.moveaxis(data, 2, 0 if planar == "separate" else 2).squeeze()
    options = {"extrasamples": extra or None, "planarconfig": planar if data.ndim == 3 else None, **storage}
    options |= {
        "resolution": (40, 50),
        "resolutionunit": unit,
        "extratags": [(274, "H", 1, orientation, False)],
    }
    tifffile.imwrite(path, data, photometric=photometric, metadata=None, **options)
    assert len(read_picture(path).frames(2)) == count + (extra == [0])  # alpha is not blurred light
    with tifffile.TiffFile(path) as one, tifffile.TiffFile(passed_on(path)) as other:
        np.testing.assert_array_equal(other.asarray(), data)
        for tag in 262, 274, 282, 283, 296, 338:
            assert other.pages.first.tags.valueof(tag, 1) == one.pages.first.tags.valueof(tag, 1)


def test_jpeg_is_read_as_rgb_and_other_colours_are_refused_by_name(tmp_path):
    data = np.broadcast_to(np.uint8([200, 100, 30]), (16, 16, 3))
    tifffile.imwrite(tmp_path / "in.tif", data, photometric="rgb", compression="jpeg")
    np.testing.assert_allclose(Image.open(passed_on(tmp_path / "in.tif")), data, atol=2)
    for mode, name in ("LAB", "CIELAB"), ("YCbCr", "YCBCR"):
        Image.new(mode, (16, 16)).save(tmp_path / "in.tif")
        with pytest.raises(InputError, match=f"the colours {name}"):
            read_picture(tmp_path / "in.tif")


def test_images_of_two_sizes_are_refused_but_a_thumbnail_is_left_out(tmp_path):
    def save(*shapes):
        with tifffile.TiffWriter(tmp_path / "in.tif", ome=True) as file:
            for shape in shapes:
                file.write(np.ones(shape, np.uint16))
        return tmp_path / "in.tif"

    with pytest.raises(InputError, match="both 5 x 20 x 20 uint16 and 6 x 20 x 20"):
        read_picture(save((5, 20, 20), (6, 20, 20)))
    with pytest.warns(InputWarning, match="thumbnail"):
        assert read_picture(save((6, 6), (5, 20, 20))).data.shape == (5, 20, 20)


@pytest.mark.parametrize("dialect", ["imagej", "ome", "pages", "ome in two files"])
def test_missing_planes_are_neither_zeros_nor_a_shorter_stack(tmp_path, caplog, dialect):
    caplog.set_level("CRITICAL", "tifffile")
    path, data = tmp_path / "in.tif", np.tile(values("ZYX"), (1, 9, 9))
    if dialect == "pages":
        first, *rest = map(Image.fromarray, data)
        first.save(path, save_all=True, append_images=rest)
    else:
        (save_imagej if dialect == "imagej" else save_ome)(path, data, "ZYX", ["µm"] * 3)
    if dialect == "ome in two files":
        rest = '<TiffData FirstZ="4" PlaneCount="1"><UUID FileName="lost.tif">urn:uuid:1</UUID></TiffData>'
        xml = tifffile.tiffcomment(path).replace('PlaneCount="5"/>', f'PlaneCount="4"/>{rest}')
        tifffile.tiffcomment(path, xml.encode())
    else:
        path.write_bytes(path.read_bytes()[: 3 * data[0].nbytes + 300])
    with pytest.raises(InputError, match=r"in\.tif.*truncated"):
        read_picture(path)
