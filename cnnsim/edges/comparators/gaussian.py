"""The detectors of Marr and Hildreth and of Canny, which differentiate a Gaussian blur.

Their thresholds, and those of the neural detectors, are relative to the image's root mean square slope.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage import feature, morphology

from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import boxes, evaluated, pixels, regular, scene
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, positive


def check_sigma(sigma: float) -> None:
    """Check that the width of a Gaussian is positive, and not so large that the blur takes minutes."""
    if positive(sigma, "sigma") > 100:
        raise ValueError(f"sigma: must be at most 100 pixels, got {sigma:g}; shrink the image instead")


def normalised(image: ArrayLike) -> tuple[Array, float]:
    """`image` scaled to 0..1 (zeros if it is constant), and its original range."""
    array = scene(image)
    low, high = evaluated(array.min(), array.max())
    shifted, span = array - low, high - low
    shifted /= span or 1.0
    return shifted, span


def white_noise(image: Array, valid: Valid = None) -> float:
    """The standard deviation of the white noise in `image`, from the median of its second differences."""
    axes = [axis for axis, length in enumerate(image.shape) if length > 2]
    if valid is not None:
        sides = tuple(3 if length > 2 else 1 for length in np.atleast_2d(image).shape)
        image, axes = boxes(image, valid, sides, 2**15), [axis - image.ndim for axis in axes]
    for axis in axes:
        image = np.diff(image, 2, axis)
    # With so few differences, an edge would be taken for noise.
    if not axes or image.size < 8:
        return 0.0
    sample = regular(image, 2**18)
    return float(np.median(np.abs(sample)) / 0.6745 / 6 ** (len(axes) / 2))


def _squared_slope(image: Array) -> Array:
    """The squared gradient by central differences, with the border pixels repeated."""
    padded = np.pad(np.atleast_2d(image), 1, mode="edge")
    down, right = (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2, (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    return np.asarray(down * down + right * right).reshape(image.shape)


def slope(image: Array) -> Array:
    """The magnitude of the gradient."""
    return np.asarray(np.sqrt(_squared_slope(image)))


def rms_slope(image: Array, valid: Valid = None) -> float:
    """The root mean square of the gradient's magnitude over the `valid` pixels."""
    squares = tiled(_squared_slope, image, 1, image.dtype)
    if valid is None:
        return math.sqrt(squares.mean(dtype=float))
    total, size = evaluated((squares * valid).sum(dtype=float), valid.sum())
    return math.sqrt(total / size)


def smoothed(image: ArrayLike, sigma: float, valid: Valid = None, *, margin: float = 3.0) -> Array:
    """`image` blurred by a Gaussian of width `sigma`, in units of its root mean square slope.

    The unit is at most a quarter of the slope of a step that spans the image's range, so that an image full
    of edges keeps them, and at least `margin` standard deviations of the slope that noise causes.
    """
    array, _ = normalised(image)
    blur = partial(ndimage.gaussian_filter, sigma=sigma)
    smooth: Array = tiled(blur, array, int(4 * sigma) + 1, array.dtype)
    impulse = ndimage.gaussian_filter1d(np.pad([1.0], int(4 * sigma) + 2), sigma)
    across = np.linalg.norm(impulse) if array.ndim == 2 and min(array.shape) > 1 else 1
    floor = margin * white_noise(array, valid) * np.linalg.norm(np.gradient(impulse)) * across
    ceiling = impulse[len(impulse) // 2 :][:2].mean() / 4
    smooth /= float(max(min(rms_slope(smooth, valid), ceiling), floor)) or 1.0
    return smooth


#: The response of SciPy's Sobel operator to a unit slope.
_SOBEL = 8


@dataclass(frozen=True, kw_only=True)
class LaplacianOfGaussian(Detector):
    """Zero crossings of the Laplacian of a Gaussian blur (Pontecorvo 1998, 2.5.2), on their bright side.

    `sigma` is the Gaussian's width in pixels. The strength is the jump of the Laplacian times ``sigma**2``,
    in units of the blurred image's root mean square slope. The default `threshold` is 1.25.
    """

    sigma: float = 2.0

    chunked: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sigma(self.sigma)

    @property
    def _depth(self) -> int:
        return int(6 * self.sigma) + 6

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        # A third derivative has more than twice the noise of a first derivative.
        smooth = smoothed(image, self.sigma, valid, margin=7)
        return tiled(self._jumps, smooth, 2, smooth.dtype)

    def _jumps(self, smooth: Array) -> Array:
        # Unlike a truncated second derivative of a Gaussian, this kernel sums to zero.
        curvature = ndimage.laplace(smooth, mode="nearest")
        convex = curvature > 0
        strength = np.zeros_like(smooth)
        for axis in range(smooth.ndim):
            before, after = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
            for dark, bright in (before, after), (after, before):
                # Where the other side is the brighter, the slope has a minimum, which is no edge.
                crossing = convex[dark] & ~convex[bright] & (smooth[bright] > smooth[dark])
                jump = (curvature[dark] - curvature[bright]) * crossing
                np.maximum(strength[bright], jump, out=strength[bright])
        return strength * self.sigma**2

    def choose_threshold(self, strength: Array) -> float:
        return 1.25


@dataclass(frozen=True, kw_only=True)
class Canny(Detector):
    """scikit-image's Canny detector, with thresholds relative to the root mean square slope.

    `sigma` is the Gaussian's width in pixels. `threshold` is the upper threshold, 1.5 by default, and the
    lower one is `low` times that.
    """

    sigma: float = 2.0
    low: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sigma(self.sigma)
        if positive(self.low, "low") > 1:
            raise ValueError(
                f"low: must be at most 1, since it is a fraction of the threshold, got {self.low:g}"
            )

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        smooth = self._plane(image, valid)
        ridges = _canny(smooth, 1e-6, 1e-6) * np.hypot(*(ndimage.sobel(smooth, axis) for axis in (0, 1)))
        # Hysteresis at every threshold at once: a peak spreads along its ridge as the lower one allows.
        linked = morphology.reconstruction(ridges, ridges / self.low) / _SOBEL
        return np.asarray(linked if np.ndim(image) == 2 else linked[1])

    def choose_threshold(self, strength: Array) -> float:
        return 1.5

    def _marks(self, image: ArrayLike, valid: Valid) -> Array:
        smooth = self._plane(image, valid)
        high = self.choose_threshold(smooth) if self.threshold is None else max(self.threshold, 1e-6)
        found = _canny(smooth, self.low * high, high)
        return found if np.ndim(image) == 2 else found[1]

    def _plane(self, image: ArrayLike, valid: Valid) -> Array:
        """The blurred image; a signal becomes three equal rows."""
        smooth = smoothed(pixels(image), self.sigma, valid)
        if min(smooth.shape) < 3:
            raise ValueError(
                f"image: Canny's detector leaves out the border, so each side needs 3 pixels, got shape "
                f"{smooth.shape}; pass a single row as a 1-D signal, or use another method"
            )
        return smooth if smooth.ndim == 2 else np.tile(smooth, (3, 1))


def _canny(smooth: Array, low: float, high: float) -> Array:
    return np.asarray(feature.canny(smooth, 0, _SOBEL * low, _SOBEL * high, mode="nearest"))
