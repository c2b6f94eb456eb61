import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from jaxsct import InputError
from jaxsct.io.formats.pictures import Picture, read_picture, write_picture

VALUES = np.random.default_rng(0).integers(0, 2**16, (5, 7, 4)).astype(np.uint16)
BYTES = VALUES.astype(np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "I;16"])
def test_what_pillow_saves_comes_back_unchanged(tmp_path, mode, suffix):
    values = {"L": BYTES[..., 0], "RGB": BYTES[..., :3], "RGBA": BYTES, "I;16": VALUES[..., 0]}[mode]
    Image.fromarray(values).save(tmp_path / f"in{suffix}", compression="tiff_lzw")
    picture = read_picture(tmp_path / f"in{suffix}")
    assert len(picture.frames(2)) == (3 if "RGB" in mode else 1)
    write_picture(tmp_path / f"out{suffix}", picture.with_frames(list(picture.frames(2))))
    np.testing.assert_array_equal(Image.open(tmp_path / f"out{suffix}"), values, strict=True)


def test_a_palette_is_read_as_its_colours(tmp_path):
    image = Image.fromarray(BYTES[..., :3]).quantize(8)
    image.save(tmp_path / "in.png")
    np.testing.assert_array_equal(read_picture(tmp_path / "in.png").data, image.convert("RGB"))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("P", {}),
        ("P", {"compression": "tiff_lzw"}),
        ("CMYK", {}),
        ("LA", {}),
        ("1", {}),
        ("L", {"tiffinfo": {262: 0}}),  # 0 is white
    ],
)
def test_a_tiff_whose_numbers_are_not_intensities_looks_the_same(tmp_path, mode, options):
    Image.fromarray(BYTES if mode == "LA" else BYTES[..., :3]).convert(mode).save(
        tmp_path / "in.tif", **options
    )
    write_picture(tmp_path / "out.tif", picture := read_picture(tmp_path / "in.tif"))
    assert len(picture.frames(2)) == (3 if mode in ("P", "CMYK") else 1)
    np.testing.assert_array_equal(
        *(Image.open(tmp_path / f"{name}.tif").convert("RGBA") for name in ("in", "out"))
    )


def test_white_at_zero_inverts_neither_alpha_nor_what_imagej_measured(tmp_path):
    path, grey = tmp_path / "in.tif", BYTES[..., 0]
    tifffile.imwrite(path, BYTES[..., :2], photometric="miniswhite", extrasamples=["unassalpha"])
    picture = read_picture(path)
    np.testing.assert_array_equal([picture.data[..., 0], picture.alpha[..., 0]], [255 - grey, BYTES[..., 1]])
    tifffile.imwrite(path, grey, photometric="miniswhite", description="ImageJ=1.54", metadata=None)
    np.testing.assert_array_equal(read_picture(path).data, grey)


@pytest.mark.parametrize(("shape", "axes"), [((9, 16, 3), "YXS"), ((9, 16, 1), "YXS"), ((9, 5, 3), "ZYX")])
def test_an_array_has_its_colours_last_unless_it_is_as_narrow_as_a_psf(tmp_path, shape, axes):
    np.save(tmp_path / "in.npy", values := np.random.default_rng(0).random(shape))
    write_picture(tmp_path / "out.tif", picture := read_picture(tmp_path / "in.npy"))
    assert picture.axes == axes
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), values.squeeze())


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    side = 40_000
    tifffile.imwrite(tmp_path / "big.tif", BYTES[..., 0], metadata=None)
    with tifffile.TiffFile(tmp_path / "big.tif", mode="r+") as file:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[name].overwrite(side)
    Image.fromarray(BYTES).save(tmp_path / "big.png")
    png = bytearray((tmp_path / "big.png").read_bytes())
    png[16:24] = side.to_bytes(4) * 2
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    (tmp_path / "big.png").write_bytes(png)
    np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.uint8, (side, side))  # a sparse file
    for suffix in ("tif", "png", "npy"):
        with pytest.raises(InputError, match="claims 40000 x 40000"):
            read_picture(tmp_path / f"big.{suffix}")


def test_colour_keeps_sixteen_bits(tmp_path):
    write_picture(tmp_path / "out.png", Picture(VALUES[..., :3], "YXS"))
    np.testing.assert_array_equal(read_picture(tmp_path / "out.png").data, VALUES[..., :3])
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), VALUES[..., :3] >> 8)


def test_a_hyperstack_keeps_its_axes_and_spacing(tmp_path):
    stack = VALUES.reshape(5, 2, 2, 7)
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, metadata={"axes": "ZCYX", "spacing": 0.3})
    picture = read_picture(tmp_path / "in.tif")
    np.testing.assert_array_equal(picture.frames(3)[1], stack[:, 1])
    write_picture(tmp_path / "out.tif", picture)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("ZCYX", 0.3)


def test_a_compressed_stack_of_pages_is_one_volume(tmp_path):
    first, *rest = (Image.fromarray(VALUES[..., page]) for page in range(4))
    first.save(tmp_path / "in.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    np.testing.assert_array_equal(read_picture(tmp_path / "in.tif").frames(3)[0], np.moveaxis(VALUES, 2, 0))


def test_overshoot_is_clipped_and_not_wrapped():
    picture = Picture(np.zeros((2, 2), np.uint8), "YX").with_frames([np.array([[-3, 300], [0.6, 254.4]])])
    assert picture.data.tolist() == [[0, 255], [1, 254]]


@pytest.mark.parametrize("name", ["cut.png", "cut.tif"])
def test_a_truncated_file_is_named(tmp_path, name):
    Image.fromarray(np.tile(BYTES, (9, 9, 1))).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=name):
        read_picture(path)
