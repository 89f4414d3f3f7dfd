"""The linear operators that the thesis compares with the shunting detector (Pontecorvo 1998, 8.2)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import convolve1d

from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import evaluated, pixels, scene
from cnnsim.edges.pontecorvo.design_rules import RADIUS_IN_SIGMAS
from cnnsim.edges.pontecorvo.directional import Directional
from cnnsim.model.values import Array, finite, number


@dataclass(frozen=True, kw_only=True)
class Linear(Directional):
    """Convolves each row and column with antisymmetric `taps`."""

    @property
    def taps(self) -> Array:
        """The impulse response at -r to r."""
        raise NotImplementedError

    def respond(self, rows: ArrayLike) -> Array:
        return np.asarray(convolve1d(finite(rows, "rows"), self.taps, mode="nearest"))

    def responses(self, image: ArrayLike) -> Array:
        array = pixels(image)
        if max(array.shape) <= 2 * self.radius:
            raise ValueError(
                f"image: shape {array.shape} is smaller than the {2 * self.radius + 1} taps; lower the radius"
            )
        found = np.empty((2 * array.ndim, *array.shape))
        for turn, axis in enumerate(reversed(range(array.ndim))):
            convolve1d(self._across(array, axis), self.taps, axis, found[2 * turn], mode="nearest")
            np.negative(found[2 * turn], out=found[2 * turn + 1])
        return found

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        # The strength does not depend on the scale, but the squares of extreme values would overflow.
        array = scene(image)
        power = int(np.frexp(max(evaluated(array.max(), -array.min())))[1])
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

    alpha: float | None = None
    smoothing: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None and not 1e-3 <= number(self.alpha, "alpha") <= 100:
            raise ValueError(f"alpha: must lie between 0.001 and 100, got {self.alpha:g}")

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
        return np.asarray(convolve1d(array, self.smoother, 1 - axis, float, mode="nearest"))
