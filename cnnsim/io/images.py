"""Grey-level images in and out."""

import functools
import importlib.util
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.io.decoders import NODATA_TAG, TIFF, Picture, decode
from cnnsim.io.reading import reading
from cnnsim.model.values import Array, finite

#: The suffixes by which a file counts as an image.
SUFFIXES = (".png", *TIFF, ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")
_DEEP = (".png", ".pgm", ".pnm", *TIFF)
_SINGLE = float(np.finfo(np.float32).max)
# Pillow chooses the kind of Netpbm file by the image's mode, and not by the suffix.
_MODES = {".pbm": "1", ".ppm": "RGB"}
# By default, Pillow's JPEG and WebP would change a sharp edge by tens of grey levels.
_FAITHFUL: dict[str, Any] = {"quality": 100, "lossless": True}


def read_image(path: PathLike, *, signed: bool = False, allow_nan: bool = False) -> Array:
    """Read an image as a viewer shows it: upright, grey, and laid over white where it is transparent.

    Parameters
    ----------
    path
        A file of one page. Integer samples are scaled to 0..1 with white = 1; floats stay as stored.
    signed
        Give -1..1 with black = +1, as Chua-Yang cells take it.
    allow_nan
        Give NaN where a TIFF has no data, as `edges.detect` and `edges.enhance` take it. By default a
        file with such pixels is refused.

    Returns
    -------
    A 2-D array of float64.
    """
    grey = read_picture(path, allow_nan=allow_nan).grey
    return 1 - 2 * grey if signed else grey


def read_picture(path: PathLike, *, allow_nan: bool = False) -> Picture:
    """As `read_image`, with the scale and the depth of the stored samples."""
    with reading(path) as file, warnings.catch_warnings():
        # Pillow warns of odd metadata, and of sizes that check_size judges.
        warnings.simplefilter("ignore")
        picture = decode(file)
        check_values(picture.grey, "pixels", allow_nan=allow_nan)
    return picture


def check_values(array: Array, name: str, *, allow_nan: bool) -> Array:
    """The floats `array`, which may not be infinite, and may be NaN for no data only with `allow_nan`."""
    if not np.isfinite(array).all():
        missing = np.isnan(array)
        finite(np.where(missing, 0, array), name)
        if not allow_nan:
            raise ValueError(
                f"{name}: no data at {tuple(np.argwhere(missing)[0].tolist())} ({missing.sum()} in all), "
                "marked by NaN, a no-data tag or a mask; only edge detection and enhancement can do "
                "without values, so read the file with allow_nan=True and fill them, or crop them away"
            )
    return array


def write_image(path: PathLike, array: ArrayLike, *, signed: bool = False, bits: int | None = None) -> None:
    """Write a 2-D array, whole or not at all, so that `read_image` gives it back.

    0 and ``False`` are black, 1 and ``True`` white; with `signed`, +1 is black and -1 white. A TIFF holds
    floats of any range in 32 bits, a PBM only black and white, and other formats 256 levels, which a JPEG
    keeps only roughly. `bits` (8, 16 or 32) asks for another depth, and gets the nearest that holds the
    values: a PNG, PGM or PNM has up to 16, and a TIFF any. Only a TIFF can mark masked pixels as no data.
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
        pixels: Array = grey.astype(np.float32 if not peak or 1e-30 < peak <= _SINGLE else float)
    else:
        depth = np.iinfo(np.uint16 if bits > 8 and suffix in _DEEP else np.uint8)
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
            image.convert(_MODES.get(suffix, image.mode)).save(temporary, **_FAITHFUL)


def _write_tiff(file: Path, pixels: Array, missing: Any) -> None:
    """Pixels that are `missing` are marked as GDAL does it: by NaN in floats, and else by a mask page."""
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
    """The file of `sample_image`, found without the cost of importing scikit-image."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ValueError("the sample photograph comes with scikit-image; install it, or name an image")
    return Path(package.origin).parent / "data" / "camera.png"


def sample_image() -> Array:
    """A 512×512 photograph that comes with scikit-image ("camera", by Lav Varshney, CC0)."""
    return read_image(sample_path())
