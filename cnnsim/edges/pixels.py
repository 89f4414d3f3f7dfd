"""The check that every signal and image passes on its way in."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.values import Array, finite
from cnnsim.parallel.chunks import is_lazy, known_shape


def pixels(image: ArrayLike, *, check: bool = True) -> Array:
    """`image` as a 1-D or 2-D array of float32, if that holds its values, or else float64.

    A caller that passes ``check=False`` must call again without it if it meets a value that is not finite.
    """
    if type(image) is np.ndarray and image.dtype.kind in "biuf":
        array = image.astype(np.float32 if np.can_cast(image.dtype, np.float32) else float, copy=False)
        if check and image.dtype.kind == "f" and not np.isfinite(array).all():
            finite(array, "image")
    elif is_lazy(image):
        raise ValueError("image: this method cannot work in chunks; call compute() on the Dask array first")
    else:
        array = finite(image, "image")
    _check_shape(array)
    return array


def scene(image: Any) -> Array:
    """As `pixels`, but a Dask array stays one, and each of its chunks is checked when it is read."""
    if not is_lazy(image):
        return pixels(image)
    known_shape(image)
    _check_shape(image)
    if image.dtype.kind not in "biufO":
        raise ValueError(f"image: expected real numbers, got a Dask array of {image.dtype}")
    real = np.float32 if np.can_cast(image.dtype, np.float32) else float
    checked: Array = image.map_blocks(_chunk, real, meta=np.empty((0,) * image.ndim, real))
    return checked


def _chunk(block: Array, real: type, block_info: Any = None) -> Array:
    if np.ma.is_masked(block):
        finite(block, "image")
    array: Array = np.asarray(block, real)
    if not (good := np.isfinite(array)).all():
        first = np.unravel_index(good.argmin(), good.shape)
        where = tuple(
            int(i + span[0]) for i, span in zip(first, block_info[0]["array-location"], strict=True)
        )
        raise ValueError(
            f"image: must be finite, got {'NaN' if np.isnan(array[first]) else 'inf'} at {where}"
        )
    return array


def _check_shape(array: Array) -> None:
    if array.ndim not in (1, 2) or not array.size:
        advice = "; make it grey first, as read_image does" if array.ndim == 3 else ""
        raise ValueError(f"image: expected a 1-D signal or a 2-D grey image, got shape {array.shape}{advice}")
