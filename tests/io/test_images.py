import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from cnnsim.io.arrays import read_array
from cnnsim.io.images import SUFFIXES, read_image, sample_image, write_image

GREY = np.random.default_rng(0).integers(0, 256, (12, 20), np.uint8)
DEEP = np.random.default_rng(1).integers(0, 65536, (12, 20), np.uint16)


def png16(path, samples, colour_type):
    """Pillow cannot write 16-bit colour."""
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)


@pytest.mark.parametrize(
    "kind", ["L.PNG", "LA.png", "RGB.png", "RGBA.png", "P.gif", "RGB.bmp", "L.pgm", "RGB.TIF", "CMYK.tif"]
)
def test_each_mode_equals_its_grey_twin(tmp_path, kind):
    path = tmp_path / f"café au lait {kind}"
    Image.fromarray(GREY).convert(kind.split(".")[0]).save(path)
    assert np.array_equal(read_image(path), GREY / 255)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pbm"])
def test_one_bit_images_are_signed_with_black_positive(tmp_path, name):
    Image.fromarray(GREY > 99).save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name, signed=True), np.where(GREY > 99, -1, 1))


def test_a_palette_may_start_with_white(tmp_path):
    image = Image.fromarray(255 - GREY)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), GREY / 255)


def test_colour_becomes_luma(tmp_path):
    Image.fromarray(255 * np.eye(3, dtype=np.uint8)[None]).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0] == pytest.approx([0.299, 0.587, 0.114])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", lambda p: Image.fromarray(DEEP).save(p)),
        ("a.pgm", lambda p: Image.fromarray(DEEP).save(p)),
        ("a.png", lambda p: png16(p, np.dstack([DEEP] * 3), 2)),
        ("a.png", lambda p: png16(p, np.dstack([DEEP, DEEP | 65535]), 4)),
        ("a.tif", lambda p: Image.fromarray(DEEP).save(p, compression="tiff_lzw")),
        ("a.tif", lambda p: tifffile.imwrite(p, np.dstack([DEEP] * 3))),
        (
            "a.tif",
            lambda p: tifffile.imwrite(p, np.stack([DEEP] * 3), photometric="rgb", planarconfig="separate"),
        ),
        ("a.tif", lambda p: tifffile.imwrite(p, ~DEEP, photometric="miniswhite", byteorder=">")),
        ("a.tif", lambda p: tifffile.imwrite(p, DEEP / 65535)),
        ("a.ppm", lambda p: p.write_bytes(b"P6 20 12 65535\n" + DEEP.repeat(3).astype(">u2").tobytes())),
        ("a.ppm", lambda p: p.write_text("P3 20 12 65535\n" + " ".join(map(str, DEEP.repeat(3))))),
    ],
)
def test_sixteen_bits_keep_their_depth(tmp_path, name, write):
    write(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name), DEEP / 65535, atol=1e-15)


@pytest.mark.parametrize(
    ("compression", "predictor"), [("tiff_lzw", 1), ("tiff_lzw", 3), ("tiff_adobe_deflate", 3)]
)
def test_compressed_floats_are_unchanged(tmp_path, compression, predictor):
    stored = (DEEP / 1000 - 3).astype(np.float32)
    Image.fromarray(stored).save(tmp_path / "a.tif", compression=compression, tiffinfo={317: predictor})
    assert np.array_equal(read_image(tmp_path / "a.tif"), stored)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4"])
def test_lzw_integers_are_divided_by_their_largest_value(tmp_path, dtype):
    stored = np.linspace(np.iinfo(dtype).min, np.iinfo(dtype).max, 240).reshape(12, 20).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, compression="lzw")
    assert np.array_equal(read_image(tmp_path / "a.tif"), stored / np.iinfo(dtype).max)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.dstack([0 * DEEP] * 3 + [~DEEP]), {"photometric": "separated"}),
        ((DEEP / 65535).astype(">f4"), {"byteorder": ">"}),
    ],
)
def test_lzw_cmyk_and_big_endian_floats_keep_their_depth(tmp_path, stored, options):
    tifffile.imwrite(tmp_path / "a.tif", stored, compression="lzw", **options)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), DEEP / 65535, atol=1e-7)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *(("1", fax) for fax in ("group3", "group4", "tiff_ccitt")),
        *((mode, "jpeg") for mode in ("L", "RGB", "YCbCr")),
        *((mode, "packbits") for mode in ("P", "RGBX", "CMYK", "YCbCr", "LAB")),
    ],
)
def test_a_tiff_has_the_values_that_pillow_decodes(tmp_path, mode, compression):
    colour = Image.fromarray(np.dstack([GREY, GREY[::-1], ~GREY]))
    colour.convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        expected = np.asarray(image.convert("RGB")) @ [0.299, 0.587, 0.114] / 255
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), expected, atol=1e-14)


@pytest.mark.parametrize("name", ["a.tif", "misnamed.png"])
@pytest.mark.parametrize("options", [{}, {"bigtiff": True}, {"compression": "zstd", "tile": (16, 16)}])
def test_overviews_and_a_mask_that_hides_nothing_are_not_pages(tmp_path, name, options):
    with tifffile.TiffWriter(tmp_path / name, bigtiff=options.get("bigtiff", False)) as tiff:
        tiff.write(GREY, compression=options.get("compression"), tile=options.get("tile"))
        tiff.write(np.ones(GREY.shape, bool), photometric="mask", subfiletype=4)
        tiff.write(GREY[::2, ::2], subfiletype=1)
        tiff.write(np.zeros((6, 10), bool), photometric="mask", subfiletype=5)
    assert np.array_equal(read_image(tmp_path / name), GREY / 255)


def test_a_big_endian_bigtiff_is_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, bigtiff=True, byteorder=">")
    assert np.array_equal(read_image(tmp_path / "a.tif"), GREY / 255)


@pytest.mark.parametrize("band", [GREY, DEEP, DEEP / 65535])
@pytest.mark.parametrize(("photometric", "bands"), [("minisblack", 2), ("minisblack", 3), ("rgb", 4)])
@pytest.mark.parametrize(("layout", "axis"), [("contig", 2), ("separate", 0)])
def test_a_further_band_is_not_dropped(tmp_path, band, photometric, bands, layout, axis):
    stored = np.stack([np.roll(band, k) for k in range(bands)], axis)
    unspecified = [0] * (bands - (3 if photometric == "rgb" else 1))
    tifffile.imwrite(
        tmp_path / "a.tif", stored, photometric=photometric, planarconfig=layout, extrasamples=unspecified
    )
    with pytest.raises(ValueError, match=f"has {bands} bands"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("dtype", "fill", "tag", "white"),
    [
        ("u1", 0, "0", 255),
        ("u2", 65535, "65535", 65535),
        ("i2", -9999, "-9999.0", 32767),
        ("f4", -9999.9, "-9999.9", 1),
        ("f4", np.finfo("f4").min, "-3.40282e+038", 1),
        ("f8", np.nan, "nan", 1),
        ("f4", -np.inf, "-inf", 1),
    ],
)
def test_a_no_data_tag_gives_nan_or_a_refusal(tmp_path, dtype, fill, tag, white):
    stored = np.where(GREY > 200, np.array(fill, dtype), (GREY + 1).astype(dtype))
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(42113, "s", 0, tag)])
    expected = np.where(GREY > 200, np.nan, (GREY + 1) / white)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", allow_nan=True), expected)
    for read in (read_image, read_array):
        with pytest.raises(ValueError, match=rf"no data at .* \({(GREY > 200).sum()} in all\)"):
            read(tmp_path / "a.tif")


def test_a_colour_has_no_data_only_where_all_its_bands_say_so(tmp_path):
    stored = np.array([[[255, 0, 0], [0, 0, 0]]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extratags=[(42113, "s", 0, "0")])
    np.testing.assert_allclose(read_image(tmp_path / "a.tif", allow_nan=True), [[0.299, np.nan]])


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_only_a_tiff_keeps_a_mask(tmp_path, bits):
    masked = np.ma.masked_greater(GREY / 255, 0.8)
    write_image(tmp_path / "a.tif", masked, bits=bits)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif", allow_nan=True), masked.filled(np.nan), 1e-7)
    with pytest.raises(ValueError, match="no data"):
        read_image(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=r"no data; write a \.tif"):
        write_image(tmp_path / "a.png", masked, bits=bits)


@pytest.mark.parametrize(("stored", "white"), [(GREY, 255), (GREY > 99, 1)])
def test_white_is_zero_tiff_is_not_a_negative(tmp_path, stored, white):
    tifffile.imwrite(tmp_path / "a.tif", ~stored, photometric="miniswhite")
    assert np.array_equal(read_image(tmp_path / "a.tif"), stored / white)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(tmp_path, orientation):
    image = Image.fromarray(GREY)
    image.getexif()[274] = orientation
    image.save(tmp_path / "a.png", exif=image.getexif())
    tag = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "a.tif", GREY, extratags=tag)
    tifffile.imwrite(tmp_path / "b.tif", GREY / 255, extratags=tag)
    image.convert("YCbCr").save(tmp_path / "c.tif", tiffinfo={274: orientation})
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "b.png", exif=image.getexif())
    for name in ("a.png", "b.png", "a.tif", "b.tif", "c.tif"):
        assert np.array_equal(read_image(tmp_path / name), np.asarray(ImageOps.exif_transpose(image)) / 255)


def test_transparency_is_laid_over_white(tmp_path):
    rgba = np.array([[[255, 0, 0, 0], [0, 0, 0, 51], [0, 0, 0, 255]]], np.uint8)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", rgba.astype(np.uint16) * 257, extrasamples=["unassalpha"])
    Image.fromarray(np.array([[7, 204, 0]], np.uint8)).save(tmp_path / "key.png", transparency=7)
    for name in ("a.png", "a.tif", "key.png"):
        assert read_image(tmp_path / name)[0] == pytest.approx([1, 0.8, 0])


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_several_pages_are_refused_by_name(tmp_path, name):
    Image.fromarray(GREY).save(tmp_path / name, save_all=True, append_images=[Image.fromarray(~GREY)])
    with pytest.raises(ValueError, match=r"multi-page image \(2 pages\)"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg", "a.bmp"])
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_truncated_file_gives_one_error(tmp_path, name, share):
    path = tmp_path / name
    write_image(path, GREY / 255)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name}: .*{'truncated' if share else 'empty'}"):
        read_image(path)


@pytest.mark.parametrize(
    ("name", "array", "signed"),
    [("a.png", GREY > 99, False), ("a.png", 1 - GREY / 127.5, True), ("a.tif", GREY - 100.0, False)],
)
def test_written_images_read_back(tmp_path, name, array, signed):
    write_image(tmp_path / name, array, signed=signed)
    np.testing.assert_allclose(read_image(tmp_path / name, signed=signed), array, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "array", "magic"),
    [("a.pbm", GREY > 99, b"P4"), ("a.pgm", GREY > 99, b"P5"), ("a.ppm", GREY / 255, b"P6")],
)
def test_a_netpbm_file_is_of_the_kind_that_its_suffix_names(tmp_path, name, array, magic):
    write_image(tmp_path / name, array)
    assert (tmp_path / name).read_bytes()[:2] == magic
    assert np.array_equal(read_image(tmp_path / name), array)


def test_grey_is_not_forced_into_a_bitmap(tmp_path):
    with pytest.raises(ValueError, match="only black and white"):
        write_image(tmp_path / "a.pbm", [[0, 0.5, 1]])


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix != ".pbm"])
def test_every_format_keeps_its_grey_levels(tmp_path, suffix):
    write_image(path := tmp_path / f"a{suffix}", GREY / 255)
    assert abs(255 * read_image(path) - GREY).max() < (1.001 if suffix.startswith(".j") else 1e-4)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_tiff_keeps_values_beyond_single_precision(tmp_path, scale):
    write_image(tmp_path / "a.tif", GREY * scale)
    assert np.array_equal(read_image(tmp_path / "a.tif"), GREY * scale)


def test_values_out_of_range_are_not_clipped(tmp_path):
    with pytest.raises(ValueError, match=r"0\.\.1, got 0 to 2"):
        write_image(tmp_path / "a.png", [[0, 2]])
    assert not list(tmp_path.iterdir())


def test_the_sample_is_scikit_images_camera():
    from skimage import data

    assert np.array_equal(sample_image(), data.camera() / 255)
