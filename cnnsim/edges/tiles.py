"""Local work on an image of any size, in overlapping tiles: in memory, or lazily on a Dask array.

The least and the greatest value in a sliding window.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from cnnsim.model.values import Array
from cnnsim.parallel.chunks import Lazy, is_lazy, overlapping, surveyed
from cnnsim.parallel.threads import thread_map

Result = TypeVar("Result")
Box: TypeAlias = tuple[slice, ...]

_AREA = 1 << 20
#: A wider image is cut down its columns too, or the overlap of its strips alone would fill the memory.
_WIDEST = 4096
#: The side of the largest square chunk that is left whole.
_PIECE = 2048


def tiled(
    function: Callable[[Array], Array],
    image: Array,
    reach: int,
    dtype: DTypeLike = float,
    *,
    area: int = _AREA,
    strips: int = 1,
) -> Array:
    """``function(image)``, where no pixel affects another more than `reach` away. It is lazy if `image` is.

    Tiles have about `area` pixels. An image in memory is cut into a multiple of `strips`, if it has room.
    """
    if is_lazy(image):
        work = partial(tiled, function, reach=reach, dtype=dtype, area=area)
        source: Lazy = image
        lazy = overlapping(work, _split(source, reach), reach=reach, dtype=dtype)
        return cast(Array, lazy.rechunk(source.chunks, method="tasks"))
    out = np.empty(image.shape, dtype)

    def fill(tile: tuple[Box, Box]) -> None:
        window, inside = tile
        out[window][inside] = function(image[window])[inside]

    thread_map(fill, _tiles(tuple(slice(0, n) for n in image.shape), reach, area, strips))
    return out


def survey(function: Callable[[Array, Box], Result], image: Array, reach: int) -> list[Result]:
    """``function(tile, inside)`` for tiles of a Dask array whose insides hold each pixel once."""

    def each(block: Array, own: Box) -> list[Result]:
        return [function(block[window], inside) for window, inside in _tiles(own, reach, _AREA, 1)]

    return list(itertools.chain(*surveyed(each, _split(image, reach), reach=reach)))


def _split(image: Lazy, reach: int) -> Lazy:
    """`image` with large chunks cut up, so that only their rims wait in memory for their neighbours."""
    if math.prod(max(size, 2 * reach) for size in image.chunksize) <= _PIECE**2:
        return image
    most = max(_PIECE if image.ndim == 2 else _PIECE**2, 8 * reach)

    def pieces(size: int) -> list[int]:
        parts = math.ceil(size / most)
        return [(size + k) // parts for k in range(parts)]

    chunks = tuple(tuple(piece for size in sizes for piece in pieces(size)) for sizes in image.chunks)
    return image.rechunk(chunks, method="tasks")


def _tiles(box: Box, reach: int, area: int, strips: int) -> list[tuple[Box, Box]]:
    """The tiles that cover `box`: each with its overlap, and where in that it lies."""
    height, width = (1, *(side.stop - side.start for side in box))[-2:]
    across = math.ceil(width / max(area // height, _WIDEST, 8 * reach))
    down = max(min(strips, height // max(2 * reach, 1)), 1)
    down *= math.ceil(height / down / max(area * across // width, 8 * reach, 1))
    axes = []
    for side, parts in zip(box, (down, across)[-len(box) :], strict=True):
        bounds = [side.start + k * (side.stop - side.start) // parts for k in range(parts + 1)]
        spans = [(max(start - reach, 0), start, stop) for start, stop in itertools.pairwise(bounds)]
        axes.append([(slice(first, b + reach), slice(a - first, b - first)) for first, a, b in spans])
    return [(tuple(w for w, _ in tile), tuple(i for _, i in tile)) for tile in itertools.product(*axes)]


def extremes(u: Array, radius: int) -> tuple[Array, Array]:
    """The least and greatest value in each square window. At a step they are its two levels, I0(1 ∓ c)."""
    low = high = np.pad(u, radius, mode="edge")
    for axis in range(u.ndim):
        low, high = _running(np.minimum, low, radius, axis), _running(np.maximum, high, radius, axis)
    return low, high


def widened(values: Array, radius: int, axis: int) -> Array:
    """The greatest of the `values` within `radius` along `axis`."""
    radius = min(radius, values.shape[axis])
    margins = [(radius, radius) if k == axis else (0, 0) for k in range(values.ndim)]
    return _running(np.maximum, np.pad(values, margins, mode="edge"), radius, axis)


def _running(extreme: np.ufunc, padded: Array, radius: int, axis: int) -> Array:
    """Doubles the window at each pass, which is many times faster than `scipy.ndimage.maximum_filter`."""
    lines, covered = padded.swapaxes(axis, 0), 1
    while shift := min(covered, 2 * radius + 1 - covered):
        lines = extreme(lines[:-shift], lines[shift:])
        covered += shift
    return lines.swapaxes(axis, 0)
