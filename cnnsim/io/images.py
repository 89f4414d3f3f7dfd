"""Grey-level images in and out."""

import importlib.util
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps

from cnnsim.io.atomic import PathLike, replacing
from cnnsim.io.reading import check_size, decoding, reading
from cnnsim.model.values import Array, finite

_TIFF = (".tif", ".tiff")
#: The suffixes by which a file counts as an image.
SUFFIXES = (".png", *_TIFF, ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")
_TAG = ExifTags.Base
_WHITE_IS_ZERO, _CMYK = 0, 5
# For each EXIF orientation, whether to transpose, and then the steps along rows and columns.
_UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1)}
_UPRIGHT |= {6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}

# Otherwise tifffile prints its own line about a damaged file, beside our error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_image(path: PathLike, *, signed: bool = False) -> Array:
    """Read an image as a viewer shows it: upright, grey, and laid over white where it is transparent.

    Parameters
    ----------
    path
        A file of one page. Integer samples are scaled to 0..1 with white = 1; floats stay as stored.
    signed
        Give -1..1 with black = +1, as Chua-Yang cells take it.

    Returns
    -------
    A 2-D array of float64.
    """
    with reading(path) as file, warnings.catch_warnings():
        # Pillow warns of odd metadata, and of sizes that check_size judges.
        warnings.simplefilter("ignore")
        grey = _deep_tiff(file) if file.suffix.lower() in _TIFF else None
        grey = np.ascontiguousarray(finite(_pillow(file) if grey is None else grey, "pixels"))
    return 1 - 2 * grey if signed else grey


def write_image(path: PathLike, array: ArrayLike, *, signed: bool = False) -> None:
    """Write a 2-D array, whole or not at all, so that `read_image` gives it back.

    0 and ``False`` are black, 1 and ``True`` white; with `signed`, +1 is black and -1 white. A TIFF holds
    floats of any range in 32 bits; other formats hold 256 levels.
    """
    suffix, grey = Path(path).suffix.lower(), finite(array, "image")
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: an image's name must end in one of {', '.join(SUFFIXES)}")
    if grey.ndim != 2 or not grey.size:
        raise ValueError(f"{path}: an image needs a 2-D array, got shape {grey.shape}")
    span = f"{grey.min():g} to {grey.max():g}"
    if signed:
        grey = (1 - grey) / 2
    if suffix in _TIFF and np.asarray(array).dtype != bool:
        pixels: Array = grey.astype(np.float32)
    else:
        pixels = np.rint(255 * grey)
        if pixels.min() < 0 or pixels.max() > 255:
            raise ValueError(
                f"{path}: values must lie in {-signed}..1, got {span}; scale them, or write a .tif"
            )
        pixels = pixels.astype(np.uint8)
    with replacing(path) as temporary:
        Image.fromarray(pixels).save(temporary)


def sample_path() -> Path:
    """The file of `sample_image`, found without the cost of importing scikit-image."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ValueError("the sample photograph comes with scikit-image; install it, or name an image")
    return Path(package.origin).parent / "data" / "camera.png"


def sample_image() -> Array:
    """A 512×512 photograph that comes with scikit-image ("camera", by Lav Varshney, CC0)."""
    return read_image(sample_path())


def _pillow(file: Path) -> Array:
    with file.open("rb") as stream:
        with decoding("an image"):
            image: Any = Image.open(stream)
            # A camera's MPO is a JPEG with previews attached.
            pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        _check(pages, image.size[::-1])
        with decoding("an image"):
            tags, layout = getattr(image, "tag_v2", {}), _layout(image)
            if ";16" in layout and image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF"):
                samples = _deep_colour(file, layout)
            elif image.mode[0] in "IF":
                samples = np.asarray(ImageOps.exif_transpose(image))[..., None]
            else:
                mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
                return _grey(np.atleast_3d(np.asarray(ImageOps.exif_transpose(image).convert(mode))), 255)
    grey = _grey(samples, 1 if image.mode == "F" else 2 ** tags.get(_TAG.BitsPerSample, (16,))[0] - 1)
    if (key := image.info.get("transparency")) is not None:
        grey[(samples == key).all(axis=-1)] = 1
    return 1 - grey if tags.get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO else grey


def _layout(image: Any) -> str:
    """Pillow's name for the order and depth of the stored samples."""
    args = image.tile[0].args if image.tile else ""
    return str(args[0] if isinstance(args, tuple) and args else args)


def _deep_colour(file: Path, layout: str) -> Array:
    """16-bit colour. Pillow keeps the high bytes only; told the opposite byte order, it gives the low."""

    def decode(layout: str) -> Array:
        with Image.open(file) as image:
            tiles: Any = image.tile
            image.tile = [
                tile._replace(args=layout if isinstance(tile.args, str) else (layout, *tile.args[1:]))
                for tile in tiles
            ]
            return np.asarray(ImageOps.exif_transpose(image), np.uint16)

    if layout == "LA;16B":
        both = decode("RGBA")
        return np.asarray(both[..., ::2] << 8 | both[..., 1::2])
    little = layout[-1] == "L" or (layout[-1] == "N" and np.little_endian)
    return np.asarray(decode(layout) << 8 | decode(layout[:-1] + ("B" if little else "L")))


def _deep_tiff(file: Path) -> Array | None:
    """A TIFF of 16 bits or more, few kinds of which Pillow reads; ``None`` for one that is left to it."""
    import tifffile

    with file.open("rb") as stream:
        with decoding("a TIFF image"):
            tiff = tifffile.TiffFile(stream)
            pages: list[Any] = [page for page in tiff.pages if not getattr(page, "is_reduced", False)]
            if not pages:
                raise EOFError("it holds no page")
            page = pages[0]
        _check(max(len(pages), page.imagedepth), (page.imagelength, page.imagewidth))
        codecs = tifffile.TIFF
        if page.bitspersample not in (16, 32, 64) or not (
            page.compression in codecs.DECOMPRESSORS and page.predictor in codecs.UNPREDICTORS
        ):
            return None
        with decoding("a TIFF image"):
            stored = page.asarray()
            orientation = page.tags.valueof("Orientation")
    if stored.dtype.kind not in "uif" or page.photometric not in (_WHITE_IS_ZERO, 1, 2, _CMYK):
        raise ValueError("this kind of TIFF is not supported; save it as grey or RGB")
    samples = np.moveaxis(stored, page.axes.index("S"), -1) if "S" in page.axes else stored[..., None]
    samples = samples / np.float64(1 if stored.dtype.kind == "f" else np.iinfo(stored.dtype).max)
    colours = samples.shape[-1] - len(page.extrasamples)
    colour, alpha = samples[..., :colours], samples[..., colours : colours + 1]
    if page.photometric == _CMYK:
        colour = (1 - colour[..., :3]) * (1 - colour[..., 3:])
    grey = _grey(1 - colour if page.photometric == _WHITE_IS_ZERO else colour, 1)
    # The first extra sample is alpha if it is marked 1 (already multiplied in) or 2.
    if page.extrasamples and page.extrasamples[0]:
        grey = grey * (alpha[..., 0] if page.extrasamples[0] == 2 else 1) + (1 - alpha[..., 0])
    transpose, down, across = _UPRIGHT.get(orientation, (0, 1, 1))
    return (grey.T if transpose else grey)[::down, ::across]


def _check(pages: int, shape: tuple[int, ...]) -> None:
    if pages > 1:
        raise ValueError(f"is a multi-page image ({pages} pages); save each page as a file of its own")
    check_size(shape)


def _grey(samples: Array, white: float) -> Array:
    """The luma (ITU-R BT.601) over white of grey or RGB samples, with or without alpha."""

    def channel(k: int) -> Array:
        return np.asarray(samples[..., k] / np.float64(white))

    channels = samples.shape[-1]
    grey = channel(1 if channels >= 3 else 0)
    if channels >= 3:
        # Counted from green, so that a grey picture saved in colour keeps its values exactly.
        grey += 0.299 * (channel(0) - grey) + 0.114 * (channel(2) - grey)
    if channels in (2, 4):
        alpha = channel(-1)
        grey = grey * alpha + (1 - alpha)
    return grey
