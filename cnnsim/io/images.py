"""Read and write grey-level images. TIFF files use tifffile, and other formats use Pillow."""

import functools
import importlib.util
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.io.reading import check_size, decoding, reading
from cnnsim.model.values import Array, finite

TIFF = (".tif", ".tiff")
#: The number of the TIFF tag in which GDAL states the value that stands for no data.
NODATA_TAG = 42113
_WHITE_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 2, 3, 5, 6, 8
# How many samples make a colour, for each photometric interpretation.
_COLOURS = {_WHITE_IS_ZERO: 1, 1: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3, _LAB: 3}
_PREMULTIPLIED, _ALPHA = 1, 2
_FAX, _JPEG = (2, 3, 4), (6, 7)
# For each EXIF orientation, whether to transpose, and then the steps along rows and columns.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1)}
_UPRIGHT |= {6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}

#: The suffixes of image files.
SUFFIXES = (".png", *TIFF, ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")
_HAS_16_BITS = (".png", ".pgm", ".pnm", *TIFF)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# Pillow chooses the kind of Netpbm file by the image's mode, and not by the suffix.
_MODES = {".pbm": "1", ".ppm": "RGB"}
# By default, Pillow's JPEG and WebP would change a sharp edge by tens of grey levels.
_BEST_QUALITY: dict[str, Any] = {"quality": 100, "lossless": True}


class Picture(NamedTuple):
    """An image's `grey` levels (NaN where it has no data), and the stored value that means `white`."""

    grey: Array
    white: float
    #: The bit depth, rounded up to 8, 16 or 32. Floats count as 32.
    bits: int


def read_image(path: PathLike, *, signed: bool = False, allow_nan: bool = False) -> Array:
    """Read an image as grey levels, with its EXIF rotation applied and transparency laid over white.

    Parameters
    ----------
    path
        A PNG, TIFF, JPEG, BMP, GIF, WebP or PNM file with one page.
    signed
        Return -1..1 with black = +1, the convention of Chua-Yang cells.
    allow_nan
        Return NaN where a TIFF has no data, instead of raising an error. `edges.detect` and
        `edges.enhance` accept such images.

    Returns
    -------
    numpy.ndarray
        A 2-D array of float64. Integer samples are scaled to 0..1 with white = 1; floats are not scaled.

    Raises
    ------
    ValueError
        If the file is missing, damaged, too large or has several pages.
    """
    grey = read_picture(path, allow_nan=allow_nan).grey
    return 1 - 2 * grey if signed else grey


def read_picture(path: PathLike, *, allow_nan: bool = False) -> Picture:
    """Like `read_image`, but also return the white level and bit depth of the stored samples."""
    with reading(path) as file, warnings.catch_warnings():
        # Pillow warns about odd metadata, which is harmless, and large sizes, which check_size handles.
        warnings.simplefilter("ignore")
        picture = _decode(file)
        check_values(picture.grey, "pixels", allow_nan=allow_nan)
    return picture


def check_values(array: Array, name: str, *, allow_nan: bool) -> Array:
    """Return `array` after checking that it has no infinity, and no NaN unless `allow_nan` is set."""
    if not np.isfinite(array).all():
        missing = np.isnan(array)
        finite(np.where(missing, 0, array), name)
        if not allow_nan:
            raise ValueError(
                f"{name}: no data at {tuple(np.argwhere(missing)[0].tolist())} ({missing.sum()} in all), "
                "marked by NaN, a no-data tag or a mask; only edge detection and enhancement accept "
                "missing values, so fill them or crop them away "
                "(in Python, read the file with allow_nan=True)"
            )
    return array


def write_image(path: PathLike, array: ArrayLike, *, signed: bool = False, bits: int | None = None) -> None:
    """Write a 2-D array as a grey-level image. An existing file is replaced atomically.

    Parameters
    ----------
    path
        The suffix gives the format. By default a TIFF holds 32-bit floats of any range, a PBM black and
        white, and other formats 256 levels. JPEG changes the levels slightly.
    array
        Booleans, or values from 0 (black) to 1 (white). Only a TIFF can mark masked pixels as no data.
    signed
        The values are -1..1 with black = +1.
    bits
        8, 16 or 32. The nearest depth that the format has and that holds the values is used: PNG, PGM and
        PNM have up to 16 bits.

    Raises
    ------
    ValueError
        If the suffix is unknown, or the format cannot hold the values.
    """
    suffix, missing = Path(path).suffix.lower(), np.ma.getmask(array)
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: an image's name must end in one of {', '.join(SUFFIXES)}")
    if missing.any() and suffix not in TIFF:
        raise ValueError(f"{path}: cannot mark the {missing.sum()} pixels that have no data; write a .tif")
    grey = finite(np.ma.filled(array, 0) if missing.any() else array, "image")
    if grey.ndim != 2 or not grey.size:
        raise ValueError(f"{path}: an image needs a 2-D array, got shape {grey.shape}")
    if bits not in (None, 8, 16, 32):
        raise ValueError(f"bits: expected 8, 16 or 32, got {bits!r:.40}")
    span = f"{grey.min():g} to {grey.max():g}"
    if signed:
        grey = (1 - grey) / 2
    bits = bits or (32 if suffix in TIFF and np.asarray(array).dtype != bool else 8)
    if suffix in TIFF and (bits == 32 or grey.min() < 0 or grey.max() > 1):
        peak = max(grey.max(), -grey.min())
        pixels: Array = grey.astype(np.float32 if not peak or 1e-30 < peak <= _FLOAT32_MAX else float)
    else:
        depth = np.iinfo(np.uint16 if bits > 8 and suffix in _HAS_16_BITS else np.uint8)
        pixels = np.rint(depth.max * grey)
        if pixels.min() < 0 or pixels.max() > depth.max:
            raise ValueError(
                f"{path}: values must lie in {-signed}..1, got {span}; scale them, or write a .tif"
            )
        pixels = pixels.astype(depth.dtype)
    if suffix == ".pbm" and (greys := np.count_nonzero(pixels % 255)):
        raise ValueError(
            f"{path}: a PBM holds only black and white, and {greys} pixels are grey; write a .pgm"
        )
    with replacing(path) as temporary:
        if suffix in TIFF:
            _write_tiff(temporary, pixels, missing)
        else:
            image = Image.fromarray(pixels)
            image.convert(_MODES.get(suffix, image.mode)).save(temporary, **_BEST_QUALITY)


def _write_tiff(file: Path, pixels: Array, missing: Any) -> None:
    """Write a TIFF. As in GDAL, `missing` pixels are NaN in floats, and marked by a mask page otherwise."""
    import tifffile

    with tifffile.TiffWriter(file) as tiff:
        write = functools.partial(tiff.write, photometric="minisblack", metadata=None)
        if not missing.any():
            write(pixels)
        elif pixels.dtype.kind == "f":
            write(np.where(missing, np.nan, pixels), extratags=[(NODATA_TAG, "s", 0, "nan", True)])
        else:
            write(pixels)
            write(~missing, photometric="mask", subfiletype=tifffile.FILETYPE.MASK)


def sample_path() -> Path:
    """Return the path of `sample_image`, without the slow import of scikit-image."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ValueError("the sample photograph comes with scikit-image; install it, or name an image")
    return Path(package.origin).parent / "data" / "camera.png"


def sample_image() -> Array:
    """Return scikit-image's 512×512 "camera" photograph (Lav Varshney, CC0), as grey levels in 0..1."""
    return read_image(sample_path())


def _decode(file: Path) -> Picture:
    """Decode `file` to upright grey levels."""
    with file.open("rb") as stream:
        if file.suffix.lower() in TIFF or stream.read(2) in (b"II", b"MM"):
            return _tiff(file)
        with decoding("an image"):
            image: Any = Image.open(stream)
            # A camera's MPO is a JPEG with previews attached.
            pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        _check_pages_and_size(pages, image.size[::-1])
        with decoding("an image"):
            samples, white = _samples(file, image)
            orientation = image.getexif().get(ExifTags.Base.Orientation)
    bits = 32 if white == 1 else 16 if white > 255 else 8
    return Picture(_upright(_grey(np.atleast_3d(samples), white), orientation), white, bits)


def _samples(file: Path, image: Any) -> tuple[Array, int]:
    """Return the samples (grey or RGB, and any alpha) and the white level. Pillow cuts colour to 8 bits."""
    tile: Any = image.tile[0] if image.tile else None
    if tile and image.format == "PNG" and ";16" in tile.args:
        import imagecodecs

        return imagecodecs.png_decode(file.read_bytes()), 65535
    scaled = tile and image.format == "PPM" and image.mode == "RGB" and tile.codec_name != "raw"
    if scaled and (white := tile.args[-1]) > 255:
        data, shape = file.read_bytes()[tile.offset :], (image.height, image.width, 3)
        if tile.codec_name == "ppm_plain":
            return np.array(re.sub(rb"#.*", b"", data).split(), float).reshape(shape), white
        return np.frombuffer(data, ">u2", int(np.prod(shape))).reshape(shape), white
    if image.mode[0] in "IF":
        return np.asarray(image), 1 if image.mode == "F" else 65535
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image.convert(mode)), 255


def _tiff(file: Path) -> Picture:
    import tifffile

    with file.open("rb") as stream:
        with decoding("a TIFF image"):
            tiff = tifffile.TiffFile(stream)
            # Overviews are marked as reduced, and GDAL keeps a mask of the valid pixels in a page of its own.
            full: list[Any] = [page for page in tiff.pages if not getattr(page, "is_reduced", False)]
            if not (pages := [page for page in full if not page.is_mask]):
                raise EOFError("it holds no page")
            page = pages[0]
            # ImageJ writes a large stack with only one page header.
            stacked = int((tiff.imagej_metadata or {}).get("images", 1))
        _check_pages_and_size(
            max(len(pages), page.imagedepth, stacked), shape := (page.imagelength, page.imagewidth)
        )
        # ImageMagick and tifffile order these bytes differently, and the file does not say how.
        if page.predictor == 3 and tiff.byteorder == ">":
            raise ValueError("is a big-endian TIFF with a floating-point predictor; save it without one")
        if page.dtype is None or page.dtype.kind not in "buif" or page.photometric not in _COLOURS:
            raise ValueError("this kind of TIFF is not supported; save it as grey or RGB")
        with decoding("a TIFF image"):
            samples = _tiff_samples(file, page)
            missing = _no_data_mask(samples[..., : _COLOURS[page.photometric]], page.tags.valueof(NODATA_TAG))
            for mask in (mask for mask in full if mask.is_mask):
                missing |= _tiff_samples(file, mask).reshape(shape) == 0
            colormap, orientation = page.colormap, page.tags.valueof("Orientation")
    kind, depth = samples.dtype.kind, int(np.max(page.bitspersample))
    white = 1 if kind == "f" else 2 ** (depth - (kind == "i")) - 1
    with np.errstate(invalid="ignore", over="ignore"):
        grey = _tiff_grey(page, samples, white, colormap)
    grey[missing] = np.nan
    bits = 32 if kind == "f" or depth > 16 else 16 if depth > 8 else 8
    return Picture(_upright(grey, orientation), white, bits)


def _tiff_samples(file: Path, page: Any) -> Array:
    """Return a page's samples, with the shape (rows, columns, samples)."""
    if page.compression in _FAX or (page.photometric == _YCBCR and page.compression not in _JPEG):
        # tifffile converts YCbCr to RGB only in a JPEG, and only its latest versions decode a fax.
        import imagecodecs

        rgb = page.photometric == _YCBCR
        samples = np.atleast_3d(imagecodecs.tiff_decode(file.read_bytes(), index=page.index, asrgb=rgb))
        # libtiff flips what it converts, but never transposes it. Undo the flip; `_upright` rotates later.
        _, down, across = _UPRIGHT.get(rgb and (page.tags.valueof("Orientation", 1) - 1) % 4 + 1, (0, 1, 1))
        return samples[::down, ::across, :3]
    stored = page.asarray()
    return np.asarray(
        np.moveaxis(stored, page.axes.index("S"), -1) if "S" in page.axes else stored[..., None]
    )


def _no_data_mask(colour: Array, tag: str | None) -> Array:
    """Return a mask of the pixels that have the value in GDAL's no-data `tag`."""
    if tag is None:
        return np.zeros(colour.shape[:2], bool)
    value = float(str(tag).replace(",", "."))
    if colour.dtype == np.float32 and 3.4e38 < abs(value) < np.inf:
        # Many programs round the end of float32's range to a few digits when they write the tag.
        equal = colour * np.sign(value) > 3.4e38
    else:
        equal = colour == value
    # Unsigned pixels are missing only if all bands match, since pure red has zeros too. In other types,
    # one band of -9999 is enough to make the luma wrong.
    return np.asarray(equal.all(axis=-1) if colour.dtype.kind == "u" else equal.any(axis=-1))


def _tiff_grey(page: Any, samples: Array, white: float, colormap: Array | None) -> Array:
    """Convert a page's samples to grey over white. Raise ``ValueError`` if it has extra bands of data."""
    space, colours = page.photometric, _COLOURS[page.photometric]
    colour, extra = samples[..., :colours], np.moveaxis(samples[..., colours:], -1, 0)
    # Old programs write RGBA without saying what the fourth sample is.
    roles = list(page.extrasamples) or [_ALPHA * (space == _RGB and len(extra) == 1)] * len(extra)
    role = roles[0] if len(extra) and roles[0] in (_PREMULTIPLIED, _ALPHA) else None
    # A constant band is padding.
    if any((band != band[0, 0]).any() for band in extra[role is not None :]):
        raise ValueError(
            f"has {samples.shape[-1]} bands, and only {colours + (role is not None)} would be read; "
            "save the band that you want as a file of its own"
        )
    if space == _PALETTE:
        if colormap is None:
            raise ValueError("is a palette image without a palette")
        # Pillow widens an 8-bit palette by 256 and others by 257, so only the high byte is reliable.
        grey = _grey(colormap.T >> 8, 255)[colour[..., 0].astype(int)]
    elif space in (_CMYK, _LAB) and colour.dtype == np.uint8:
        mode, size = "CMYK" if space == _CMYK else "LAB", colour.shape[1::-1]
        grey = _grey(np.asarray(Image.frombytes(mode, size, colour.tobytes()).convert("RGB")), 255)
    elif space == _LAB:
        raise ValueError("a Lab TIFF must have 8 bits; save it as grey or RGB")
    elif space == _CMYK:
        grey = _grey((1 - colour[..., :3] / white) * (1 - colour[..., 3:] / white), 1)
    else:
        grey = _grey(np.subtract(white, colour, dtype=float) if space == _WHITE_IS_ZERO else colour, white)
    if role is None:
        return np.asarray(grey)
    alpha = extra[0] / np.float64(white)
    return np.asarray(grey * (alpha if role == _ALPHA else 1) + (1 - alpha))


def _check_pages_and_size(pages: int, shape: tuple[int, ...]) -> None:
    if pages > 1:
        raise ValueError(f"is a multi-page image ({pages} pages); save each page as a file of its own")
    check_size(shape)


def _upright(grey: Array, orientation: Any) -> Array:
    transpose, down, across = _UPRIGHT.get(orientation, (0, 1, 1))
    return np.ascontiguousarray((grey.T if transpose else grey)[::down, ::across])


def _grey(samples: Array, white: float) -> Array:
    """Convert grey or RGB samples to luma (ITU-R BT.601), with any alpha laid over white."""

    def channel(k: int) -> Array:
        return np.asarray(samples[..., k] / np.float64(white))

    channels = samples.shape[-1]
    grey = channel(1 if channels >= 3 else 0)
    if channels >= 3:
        # Written as differences from green, so that a grey picture saved in colour keeps its values exactly.
        grey += 0.299 * (channel(0) - grey) + 0.114 * (channel(2) - grey)
    if channels in (2, 4):
        alpha = channel(-1)
        grey = grey * alpha + (1 - alpha)
    return grey
