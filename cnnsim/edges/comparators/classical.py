"""The Laplacian of Gaussian, Canny's and Deriche's detectors, and the ideal differentiator.

The thresholds of the first two, and of the neural detectors, are relative to the root mean square slope.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage import feature, morphology

from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.options import between
from cnnsim.edges.pixels import as_floats, lazy_pixels, pixels, sample_boxes, sample_pixels
from cnnsim.edges.pontecorvo.design_rules import RADIUS_IN_SIGMAS
from cnnsim.edges.pontecorvo.directional import Directional
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, finite, positive


def check_sigma(sigma: float, name: str) -> None:
    """Check that the width of a Gaussian is positive, and not so large that the blur takes minutes."""
    if positive(sigma, name) > 100:
        raise ValueError(f"{name}: must be at most 100 pixels, got {sigma:g}; shrink the image instead")


def normalised(image: ArrayLike) -> tuple[Array, float]:
    """`image` scaled to 0..1 (zeros if it is constant), and its original range."""
    array = lazy_pixels(image)
    low, high = as_floats(array.min(), array.max())
    shifted, span = array - low, high - low
    shifted /= span or 1.0
    return shifted, span


def white_noise(image: Array, valid: Valid = None) -> float:
    """The standard deviation of the white noise in `image`, from the median of its second differences."""
    axes = [axis for axis, length in enumerate(image.shape) if length > 2]
    if valid is not None:
        sides = tuple(3 if length > 2 else 1 for length in np.atleast_2d(image).shape)
        image, axes = sample_boxes(image, valid, sides, 2**15), [axis - image.ndim for axis in axes]
    for axis in axes:
        image = np.diff(image, 2, axis)
    # With so few differences, an edge would be taken for noise.
    if not axes or image.size < 8:
        return 0.0
    sample = sample_pixels(image, 2**18)
    return float(np.median(np.abs(sample)) / 0.6745 / 6 ** (len(axes) / 2))


def squared_slope(image: Array) -> Array:
    """The squared gradient by central differences, with the border pixels repeated."""
    padded = np.pad(np.atleast_2d(image), 1, mode="edge")
    down, right = (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2, (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    return np.asarray(down * down + right * right).reshape(image.shape)


def rms_slope(image: Array, valid: Valid = None) -> float:
    """The root mean square of the gradient's magnitude over the `valid` pixels."""
    squares = tiled(squared_slope, image, 1, image.dtype)
    if valid is None:
        return math.sqrt(squares.mean(dtype=float))
    total, size = as_floats((squares * valid).sum(dtype=float), valid.sum())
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

    sigma: Annotated[float, check_sigma] = 2.0

    chunked = True
    _usual = 1.25

    @property
    def _fill_depth(self) -> int:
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


@dataclass(frozen=True, kw_only=True)
class Canny(Detector):
    """scikit-image's Canny detector, with thresholds relative to the root mean square slope.

    `sigma` is the Gaussian's width in pixels. `threshold` is the upper threshold, 1.5 by default, and the
    lower one is `low` times that.
    """

    sigma: Annotated[float, check_sigma] = 2.0
    low: float = 0.5

    _usual = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if positive(self.low, "low") > 1:
            raise ValueError(
                f"low: is a fraction of the threshold, so it must be at most 1, got {self.low:g}"
            )

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        smooth = self._plane(image, valid)
        ridges = _canny(smooth, 1e-6, 1e-6) * np.hypot(*(ndimage.sobel(smooth, axis) for axis in (0, 1)))
        # Hysteresis at every threshold at once: a peak spreads along its ridge as the lower one allows.
        linked = morphology.reconstruction(ridges, ridges / self.low) / _SOBEL
        return np.asarray(linked if np.ndim(image) == 2 else linked[1])

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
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


@dataclass(frozen=True, kw_only=True)
class Linear(Directional):
    """Convolves each row and column with antisymmetric `taps`."""

    @property
    def taps(self) -> Array:
        """The impulse response at -r to r."""
        raise NotImplementedError

    def respond(self, rows: ArrayLike) -> Array:
        return np.asarray(ndimage.convolve1d(finite(rows, "rows"), self.taps, mode="nearest"))

    def responses(self, image: ArrayLike) -> Array:
        array = pixels(image)
        if max(array.shape) <= 2 * self.radius:
            raise ValueError(
                f"image: shape {array.shape} is smaller than the {2 * self.radius + 1} taps; lower the radius"
            )
        found = np.empty((2 * array.ndim, *array.shape))
        for turn, axis in enumerate(reversed(range(array.ndim))):
            ndimage.convolve1d(self._across(array, axis), self.taps, axis, found[2 * turn], mode="nearest")
            np.negative(found[2 * turn], out=found[2 * turn + 1])
        return found

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        # The strength does not depend on the scale, but the squares of extreme values would overflow.
        array = lazy_pixels(image)
        power = int(np.frexp(max(as_floats(array.max(), -array.min())))[1])
        return super()._strength(np.ldexp(array, -power), valid)

    def _across(self, array: Array, axis: int) -> Array:
        """The array to differentiate along `axis`. A subclass may smooth it along the other axis."""
        return array


@dataclass(frozen=True, kw_only=True)
class Differentiator(Linear):
    """The ideal differentiator (-1)**n / n, cut off at the radius."""

    @property
    def taps(self) -> Array:
        n = np.arange(1, self.radius + 1)
        half = (-1.0) ** n / n
        return np.concatenate([-half[::-1], [0], half])


@dataclass(frozen=True, kw_only=True)
class Deriche(Linear):
    """Deriche's derivative k n exp(-alpha |n|), cut off at the radius (Pontecorvo 1998, eq. 2.10).

    Parameters
    ----------
    alpha
        The rate of decay per pixel. By default it is what eq. 2.11 gives for a Gaussian of width
        ``radius / 3.5``.
    smoothing
        In an image, also apply the `smoother` along the edge. The thesis does not.
    """

    alpha: Annotated[float | None, between(0.001, 100)] = None
    smoothing: bool = False

    @property
    def rate(self) -> float:
        """The alpha in use."""
        return 2.5 / (self.radius / RADIUS_IN_SIGMAS * 3.2**0.5) if self.alpha is None else self.alpha

    @property
    def taps(self) -> Array:
        n, fall = np.arange(-self.radius, self.radius + 1), np.exp(-self.rate)
        return np.asarray(-((1 - fall) ** 2) / fall * n * fall ** abs(n))

    @property
    def smoother(self) -> Array:
        """The taps of eq. 2.9 at -r to r."""
        n, fall = abs(np.arange(-self.radius, self.radius + 1)), np.exp(-self.rate)
        return np.asarray(
            (1 - fall) ** 2 / (1 + 2 * self.rate * fall - fall**2) * (self.rate * n + 1) * fall**n
        )

    def _across(self, array: Array, axis: int) -> Array:
        if not self.smoothing or array.ndim == 1:
            return array
        return np.asarray(ndimage.convolve1d(array, self.smoother, 1 - axis, float, mode="nearest"))
