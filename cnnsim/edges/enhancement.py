"""The entry points of edge enhancement, the table of methods, and the base class of the enhancers."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.edges.detection import build_method, check_switches
from cnnsim.edges.nodata import fill_gaps, with_gaps_restored
from cnnsim.edges.pixels import as_floats, lazy_pixels, pixels
from cnnsim.edges.tiles import tiled
from cnnsim.model.lattice import MAX_RADIUS
from cnnsim.model.values import Array, count, positive
from cnnsim.parallel.chunks import is_lazy

#: Pixels in a tile whose intermediate arrays fit the processor's cache.
_TILE = 2**18


@dataclass(frozen=True, kw_only=True)
class Enhancer:
    """A method of edge enhancement with its options. Call it on an image for the sharpened image.

    Parameters
    ----------
    radius
        The window has ``2 * radius + 1`` pixels to a side. It is reflected at the border.
    white
        The intensity that counts as 1; by default the input's maximum. If it is given, each output pixel
        depends only on the input pixels within `reach`.
    clip
        Keep the result between 0 and `white`. By default an image is clipped at both limits, and a 1-D
        signal only at 0.
    """

    radius: int = 3
    white: float | None = None
    clip: bool | None = None

    def __post_init__(self) -> None:
        if count(self.radius, "radius", 1) > MAX_RADIUS:
            raise ValueError(f"radius: may be at most {MAX_RADIUS}, got {self.radius}")
        if self.white is not None:
            positive(self.white, "white")
        check_switches(self)

    @property
    def reach(self) -> int:
        """The distance, along any axis, over which one pixel affects another."""
        return self.radius

    def fitted(self, image: ArrayLike) -> Self:
        """A copy with its `white` taken from `image`, which can then be enhanced piece by piece."""
        return dataclasses.replace(
            self, white=self.white or float(lazy_pixels(fill_gaps(image, 0)[0]).max()) or 1.0
        )

    def sharpen(self, u: Array, white: float) -> Array:
        """Enhance `u`, a tile of the image divided by `white`. A subclass implements this."""
        raise NotImplementedError

    def __call__(self, image: ArrayLike) -> Array:
        filled, valid = fill_gaps(image, 2 * self.reach)
        array = lazy_pixels(filled)
        least, greatest = as_floats(array.min(), array.max())
        _check_not_negative(least)
        white = self.white or greatest or 1.0
        if not is_lazy(array):
            memory.require(8 * array.size, "the enhanced image", "use a Dask array")
        ceiling = white if self.clip or array.ndim == 2 else np.inf

        def tile(block: Array) -> Array:
            out = self.sharpen(np.divide(block, white, dtype=float), white) * white
            return out.clip(0, ceiling, out=out) if self.clip is None or self.clip else out

        return with_gaps_restored(tiled(tile, array, self.reach, area=_TILE), image, valid)


def intensities(image: ArrayLike) -> Array:
    """Like `pixels`, but negative values are refused."""
    array = pixels(image)
    _check_not_negative(array.min())
    return array


def _check_not_negative(least: float) -> None:
    if least < 0:
        raise ValueError(
            f"image: intensities cannot be negative, got {least:g}; clip them at 0, or subtract the minimum"
        )


#: For each method: its module in this package, its class, and the options that its name implies.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "shunting": ("enhancers", "ShuntingEnhancer", {}),
    "gradient-like": ("enhancers", "GradientLikeEnhancer", {}),
    "tanh": ("enhancers", "ContrastEnhancer", {"transform": "tanh"}),
    "log": ("enhancers", "ContrastEnhancer", {"transform": "log"}),
    "power": ("enhancers", "ContrastEnhancer", {"transform": "power"}),
}


def enhancer(method: str | Enhancer = "shunting", **options: Any) -> Enhancer:
    """Build an `Enhancer`, which can then be called on images. The arguments are those of `enhance`."""
    return build_method(Enhancer, METHODS, method, options)


def enhance(image: ArrayLike, method: str | Enhancer = "shunting", **options: Any) -> Array:
    """Sharpen the edges of a grey image or a 1-D signal. The result is float64, in the input's units.

    Flat regions keep their level, and an image stays between 0 and its own maximum.

    Parameters
    ----------
    image
        Intensities; a negative or infinite one raises `ValueError`. NaN, masked pixels and fill values such
        as -9999 mean no data, and are left as they are. A Dask array gives a lazy Dask array.
    method
        ``"shunting"``, ``"gradient-like"``, ``"tanh"``, ``"log"``, ``"power"``, or an `Enhancer`.
    **options
        Fields of the `Enhancer`, such as ``radius`` or ``iterations``.

    Examples
    --------
    >>> enhance([1, 1, 1, 4, 4, 4], radius=1).round(6)
    array([1., 1., 0., 6., 4., 4.])
    """
    return enhancer(method, **options)(image)
