"""The masks of the named operators (Abdou 1978, 2.1, 6.1 and 6.2), for correlation, with row 0 north."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cnnsim.model.values import Array

#: The rows and the columns of the eight neighbours, clockwise from the north-west.
_RING = ([0, 0, 0, 1, 2, 2, 2, 1], [0, 1, 2, 2, 2, 1, 0, 0])


@dataclass(frozen=True)
class Family:
    """A set of masks, and the default of each option.

    `make` takes the offsets x to the east and y to the north, in units of `spread` if there is one.
    """

    summary: str
    make: Callable[[Array, Array], Array]
    rule: str = "root"
    size: int = 3
    any_size: bool = False
    spread: float | None = None

    def masks(self, size: int, spread: float | None) -> Array:
        """An array of n masks, each `size` square."""
        offsets = (np.arange(size) - size // 2) / (spread or 1)
        x, y = np.meshgrid(offsets, -offsets)
        return self.make(x, y)


def _pair(east: Array) -> Array:
    """A mask, and the same mask turned by 90°."""
    return np.array([east, np.rot90(east)])


def _turns(first: list[list[int]], number: int) -> Array:
    """`number` masks, starting from H1 of Figure 2.4, each turned 45° counterclockwise from the last."""
    masks = np.array([first] * number)
    for turn, mask in enumerate(masks):
        mask[_RING] = np.roll(mask[_RING], -turn)
    return masks


def _macleod(x: Array, y: Array) -> Array:
    """Eq. 6.6, with the envelope along the edge, as Table 6.1 needs."""
    return _pair(np.exp(-(y**2)) * (np.exp(-((x - 1) ** 2)) - np.exp(-((x + 1) ** 2))))


def _pyramid(x: Array, y: Array) -> Array:
    return _pair(np.sign(x) * (x.max() + 1 - np.maximum(abs(x), abs(y))))


def _weighted(summary: str, make: Callable[[Array, Array], Array], spread: float | None = None) -> Family:
    return Family(summary, make, size=7, any_size=True, spread=spread)


FAMILIES = {
    "roberts": Family(
        "Two diagonal differences in a 2 x 2 window.", lambda x, y: _pair(np.array([[0, 1], [-1, 0]])), size=2
    ),
    "sobel": Family("Two differences, weighted 1 2 1 along the edge.", lambda x, y: _pair(x * (2 - abs(y)))),
    "prewitt": Family(
        "Two differences, with equal weights along the edge.", lambda x, y: _pair(np.sign(x)), any_size=True
    ),
    "compass": Family(
        "The strongest of Prewitt's eight compass templates.",
        lambda x, y: _turns([[1, 1, -1], [1, -2, -1], [1, 1, -1]], 8),
        "maximum",
    ),
    "kirsch": Family(
        "The strongest of eight templates with the weights 3 and -5.",
        lambda x, y: _turns([[3, 3, -5], [3, 0, -5], [3, 3, -5]], 8),
        "maximum",
    ),
    "3-level": Family(
        "The strongest of Prewitt's masks at four angles.",
        lambda x, y: np.sign([-x, -x - y, -y, x - y]),
        "maximum",
        any_size=True,
    ),
    "5-level": Family(
        "The strongest of Sobel's masks at four angles.",
        lambda x, y: _turns([[1, 0, -1], [2, 0, -2], [1, 0, -1]], 4),
        "maximum",
    ),
    # Table 6.1 needs this two-dimensional form of eq. 6.5, without the 2 in the exponent.
    "argyle": _weighted(
        "Two step masks under a Gaussian.", lambda x, y: _pair(np.sign(x) * np.exp(-(x**2) - y**2)), 4.0
    ),
    "macleod": _weighted("Two masks, each the difference of two displaced Gaussians.", _macleod, 4.0),
    "polynomial": _weighted(
        "Two step masks whose weights fall as 1 / ((1 + x^2)(1 + y^2)).",
        lambda x, y: _pair(np.sign(x) / ((1 + x**2) * (1 + y**2))),
        3.0,
    ),
    "pyramid": _weighted("Two step masks whose weights fall by 1 in each ring.", _pyramid),
}
