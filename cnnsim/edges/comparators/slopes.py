"""The scale against which the classical detectors set their thresholds."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import scene
from cnnsim.edges.samples import boxes, evaluated, regular
from cnnsim.edges.tiles import survey, tiled
from cnnsim.model.values import Array, positive
from cnnsim.parallel.chunks import is_lazy


def check_sigma(sigma: float) -> None:
    """Refuse a Gaussian that is not positive, or whose kernel would take minutes."""
    if positive(sigma, "sigma") > 100:
        raise ValueError(f"sigma: must be at most 100 pixels, got {sigma:g}; shrink the image instead")


def normalised(image: ArrayLike) -> tuple[Array, float]:
    """`image` mapped onto 0..1, or zeros if it is constant, and the range of values that it had."""
    array = scene(image)
    low, high = evaluated(array.min(), array.max())
    shifted, span = array - low, high - low
    shifted /= span or 1.0
    return shifted, span


def white_noise(image: Array, valid: Valid = None) -> float:
    """The deviation of the white noise in `image`, from the median of its second differences."""
    axes = [axis for axis, length in enumerate(image.shape) if length > 2]
    if valid is not None:
        sides = tuple(3 if length > 2 else 1 for length in np.atleast_2d(image).shape)
        image, axes = boxes(image, valid, sides, 2**15), [axis - image.ndim for axis in axes]
    for axis in axes:
        image = np.diff(image, 2, axis)
    # A few differences cannot tell noise from an edge.
    if not axes or image.size < 8:
        return 0.0
    sample = regular(image, 2**18)
    return float(np.median(np.abs(sample)) / 0.6745 / 6 ** (len(axes) / 2))


def differences(image: Array) -> list[Array]:
    """Central differences along each axis, with the ends repeated."""
    padded = np.pad(image, 1, mode="edge")
    if image.ndim == 1:
        return [(padded[2:] - padded[:-2]) / 2]
    return [(padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2, (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2]


def slope(image: Array) -> Array:
    """The magnitude of the gradient."""
    return np.asarray(np.sqrt(sum(d * d for d in differences(image))))


def rms_slope(image: Array, valid: Valid = None) -> float:
    """The root mean square of the gradient's magnitude."""
    if valid is not None:
        total, size = evaluated((tiled(slope, image, 1) ** 2 * valid).sum(), valid.sum())
        return float(np.sqrt(total / size))

    def squares(block: Array, inside: tuple[slice, ...] = ()) -> float:
        return float(sum(np.square(d, out=d)[inside].sum(dtype=float) for d in differences(block)))

    return float(np.sqrt((sum(survey(squares, image, 1)) if is_lazy(image) else squares(image)) / image.size))


def smoothed(image: ArrayLike, sigma: float, valid: Valid = None, *, margin: float = 3.0) -> Array:
    """`image` under a Gaussian of width `sigma`, in units of its root mean square slope.

    The unit is at most a quarter of the slope of a step that spans the image's range, so that an image full
    of edges keeps them, and at least `margin` deviations of the slope that the noise causes. It is the only
    statistic of the whole image that the detectors built on this use.
    """
    array, _ = normalised(image)
    blur = partial(ndimage.gaussian_filter, sigma=sigma)
    smooth: Array = tiled(blur, array, int(4 * sigma) + 1, array.dtype) if is_lazy(array) else blur(array)
    impulse = ndimage.gaussian_filter1d(np.pad([1.0], int(4 * sigma) + 2), sigma)
    across = np.linalg.norm(impulse) if array.ndim == 2 and min(array.shape) > 1 else 1
    floor = margin * white_noise(array, valid) * np.linalg.norm(np.gradient(impulse)) * across
    ceiling = impulse[len(impulse) // 2 :][:2].mean() / 4
    smooth /= float(max(min(rms_slope(smooth, valid), ceiling), floor)) or 1.0
    return smooth
