"""The detectors of Marr and Hildreth and of Canny, which differentiate a Gaussian blur."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage import feature, morphology

from cnnsim.edges.comparators.slopes import check_sigma, smoothed
from cnnsim.edges.detectors import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import pixels
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, positive

#: SciPy's Sobel operator answers a unit slope with 8.
_SOBEL = 8


@dataclass(frozen=True, kw_only=True)
class LaplacianOfGaussian(Detector):
    """Zero crossings of the Laplacian of a Gaussian blur (Pontecorvo 1998, 2.5.2), on their bright side.

    The strength is the jump of the Laplacian, as the slope of the step that would cause it.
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
        # A third derivative passes over twice the noise of a first.
        smooth = smoothed(image, self.sigma, valid, margin=7)
        return tiled(self._jumps, smooth, 2, smooth.dtype)

    def _jumps(self, smooth: Array) -> Array:
        # A truncated second derivative of a Gaussian does not sum to zero; this does.
        curvature = ndimage.laplace(smooth, mode="nearest")
        convex = curvature > 0
        strength = np.zeros_like(smooth)
        for axis in range(smooth.ndim):
            before, after = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
            for dark, bright in (before, after), (after, before):
                # Where the other side is the brighter, the slope has a minimum: no edge.
                crossing = convex[dark] & ~convex[bright] & (smooth[bright] > smooth[dark])
                jump = (curvature[dark] - curvature[bright]) * crossing
                np.maximum(strength[bright], jump, out=strength[bright])
        return strength * self.sigma**2

    def choose_threshold(self, strength: Array) -> float:
        return 1.25


@dataclass(frozen=True, kw_only=True)
class Canny(Detector):
    """scikit-image's Canny detector. `threshold` is the upper one, and the lower is `low` times that."""

    sigma: float = 2.0
    low: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sigma(self.sigma)
        if positive(self.low, "low") > 1:
            raise ValueError(f"low: is a fraction of the threshold, so at most 1, got {self.low:g}")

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
