"""Local computations on Dask arrays, chunk by chunk. Dask is imported only when one is given."""

# mypy: disable-error-code=no-untyped-call
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from cnnsim.model.values import Array
from cnnsim.parallel.threads import threads

#: A ``dask.array.Array``.
Lazy: TypeAlias = Any


def is_lazy(array: object) -> bool:
    """Whether `array` is a Dask array."""
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def overlapping(
    function: Callable[..., Array],
    *arrays: Lazy,
    reach: int | Sequence[int],
    dtype: DTypeLike,
    periodic: bool | Sequence[bool] = False,
) -> Lazy:
    """``function(*arrays)``, lazily, where no element affects another more than `reach` away along an axis.

    `function` runs on one thread. It receives NumPy blocks, which it must not change, and returns one of
    their shape. A block ends where the array does, so borders are the function's own, except that along a
    `periodic` axis of several chunks a block carries on round the other side. The arrays have one shape and
    any chunks; the result has the first one's, joined where they are short beside `reach`.
    """
    import dask.array as da

    first = arrays[0]
    chunks, depth = _layout(first, reach)
    wraps = np.broadcast_to(periodic, first.ndim).tolist()
    return da.map_overlap(
        partial(_alone, function),
        *(da.asarray(array).rechunk(chunks, method="tasks") for array in arrays),
        depth=depth,
        boundary={axis: "periodic" if wrap and depth[axis] else "none" for axis, wrap in enumerate(wraps)},
        meta=np.empty((0,) * first.ndim, dtype),
    )


def surveyed(function: Callable[[Array, tuple[slice, ...]], Any], array: Lazy, *, reach: int) -> list[Any]:
    """``function(block, own)`` for each overlapping block, computed now. ``block[own]`` is its chunk."""
    import dask.array as da

    chunks, depth = _layout(array, reach)
    blocks = da.overlap.overlap(array.rechunk(chunks, method="tasks"), depth, "none")

    def boxed(block: Array, block_id: tuple[int, ...]) -> Array:
        starts = [depth[axis] if k else 0 for axis, k in enumerate(block_id)]
        own = tuple(slice(a, a + sizes[k]) for a, sizes, k in zip(starts, chunks, block_id, strict=True))
        box = np.empty((1,) * block.ndim, object)
        box[(0,) * block.ndim] = _alone(function, block, own)
        return box

    meta = np.empty((0,) * array.ndim, object)
    return list(blocks.map_blocks(boxed, chunks=(1,) * array.ndim, meta=meta).compute().flat)


def known_shape(array: Lazy) -> None:
    """Refuse a Dask array whose chunks have unknown sizes."""
    if any(math.isnan(length) for length in array.shape):
        raise ValueError(
            f"the Dask array's shape is not known, {array.shape}; call compute_chunk_sizes() first"
        )


def _layout(array: Lazy, reach: int | Sequence[int]) -> tuple[tuple[tuple[int, ...], ...], dict[int, int]]:
    """The chunks to work in, and their overlap along each axis."""
    known_shape(array)
    reaches = np.broadcast_to(reach, array.ndim).tolist()
    chunks = tuple(_joined(sizes, max(2 * far, 1)) for sizes, far in zip(array.chunks, reaches, strict=True))
    return chunks, {axis: far if len(chunks[axis]) > 1 else 0 for axis, far in enumerate(reaches)}


def _joined(sizes: Sequence[int], least: int) -> tuple[int, ...]:
    """`sizes`, with neighbours joined until none is below `least`."""
    joined = [0]
    for size in sizes:
        if joined[-1] >= least:
            joined.append(0)
        joined[-1] += size
    if len(joined) > 1 and joined[-1] < least:
        joined[-2:] = [sum(joined[-2:])]
    return tuple(joined)


def _alone(function: Callable[..., Any], *blocks: Any) -> Any:
    # Dask already runs a task on each core.
    with threads(1):
        return function(*blocks)
