"""Runs a local computation on overlapping tiles of an image: on threads, or lazily on a Dask array."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from cnnsim.model.values import Array
from cnnsim.parallel.chunks import Lazy, is_lazy, overlapping, per_block
from cnnsim.parallel.threads import thread_map

Result = TypeVar("Result")
Box: TypeAlias = tuple[slice, ...]

#: Pixels in a tile, by default.
_AREA = 1 << 20
#: The widest tile. Wider ones would be so short that most of their rows were overlap.
_WIDEST = 4096
#: The side of the largest square Dask chunk that is not split.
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
    """``function(image)``, computed tile by tile. The result is a Dask array if `image` is one.

    No pixel may affect another more than `reach` pixels away. Tiles have about `area` pixels. An image in
    memory is cut into a multiple of `strips` tiles along its height, if it is tall enough.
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


def measure_tiles(
    function: Callable[[Array, Box], Result], image: Array, reach: int, *, area: int = _AREA, box: Box = ()
) -> list[Result]:
    """``function(tile, inside)`` for each tile, computed now. The parts ``tile[inside]`` cover the image.

    Tiles overlap by `reach` pixels. For an image in memory, `box` limits the pixels that they cover.
    """

    def each(block: Array, own: Box) -> list[Result]:
        return thread_map(lambda tile: function(block[tile[0]], tile[1]), _tiles(own, reach, area, 1))

    if is_lazy(image):
        return list(itertools.chain(*per_block(each, _split(image, reach), reach=reach)))
    parts = zip((*box, slice(None), slice(None)), image.shape, strict=False)
    return each(image, tuple(slice(*part.indices(n)) for part, n in parts))


def _split(image: Lazy, reach: int) -> Lazy:
    """`image` with large chunks split, so that less of it is held in memory for the overlaps."""
    if math.prod(max(size, 2 * reach) for size in image.chunksize) <= _PIECE**2:
        return image
    most = max(_PIECE if image.ndim == 2 else _PIECE**2, 8 * reach)

    def pieces(size: int) -> list[int]:
        parts = math.ceil(size / most)
        return [(size + k) // parts for k in range(parts)]

    chunks = tuple(tuple(piece for size in sizes for piece in pieces(size)) for sizes in image.chunks)
    return image.rechunk(chunks, method="tasks")


def _tiles(box: Box, reach: int, area: int, strips: int) -> list[tuple[Box, Box]]:
    """The tiles that cover `box`. Each is a window with its overlap, and its own part of that window."""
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
