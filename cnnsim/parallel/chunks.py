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
    """Apply `function` lazily to overlapping blocks of `arrays`, which have one shape and any chunks.

    An element may affect only those within `reach` of it along each axis. `function` runs on one thread. It
    gets NumPy blocks, which it must not change, and returns an array of their shape. Blocks are not padded at
    the array's border, but along a `periodic` axis with several chunks they wrap around. The result has the
    chunks of the first array, except that chunks shorter than twice the `reach` are enlarged.
    """
    import dask.array as da

    first = arrays[0]
    chunks, depth = _layout(first, reach)
    wraps = np.broadcast_to(periodic, first.ndim).tolist()
    return da.map_overlap(
        partial(_on_one_thread, function),
        *(da.asarray(array).rechunk(chunks, method="tasks") for array in arrays),
        depth=depth,
        boundary={axis: "periodic" if wrap and depth[axis] else "none" for axis, wrap in enumerate(wraps)},
        meta=np.empty((0,) * first.ndim, dtype),
    )


def per_block(function: Callable[[Array, tuple[slice, ...]], Any], array: Lazy, *, reach: int) -> list[Any]:
    """Compute ``function(block, own)`` for each overlapping block. ``block[own]`` is the chunk itself."""
    import dask.array as da

    chunks, depth = _layout(array, reach)
    blocks = da.overlap.overlap(array.rechunk(chunks, method="tasks"), depth, "none")

    def as_object_array(block: Array, block_id: tuple[int, ...]) -> Array:
        starts = [depth[axis] if k else 0 for axis, k in enumerate(block_id)]
        own = tuple(slice(a, a + sizes[k]) for a, sizes, k in zip(starts, chunks, block_id, strict=True))
        box = np.empty((1,) * block.ndim, object)
        box[(0,) * block.ndim] = _on_one_thread(function, block, own)
        return box

    meta = np.empty((0,) * array.ndim, object)
    return list(blocks.map_blocks(as_object_array, chunks=(1,) * array.ndim, meta=meta).compute().flat)


def check_known_shape(array: Lazy) -> None:
    """Raise ``ValueError`` if the Dask array has chunks of unknown size."""
    if any(math.isnan(length) for length in array.shape):
        raise ValueError(
            f"the Dask array's shape is not known, {array.shape}; call compute_chunk_sizes() first"
        )


def _layout(array: Lazy, reach: int | Sequence[int]) -> tuple[tuple[tuple[int, ...], ...], dict[int, int]]:
    """The chunks to work in, and their overlap along each axis."""
    from dask.array.overlap import ensure_minimum_chunksize

    check_known_shape(array)
    reaches = np.broadcast_to(reach, array.ndim).tolist()
    least = [min(max(2 * r, 1), length) for r, length in zip(reaches, array.shape, strict=True)]
    chunks = tuple(map(ensure_minimum_chunksize, least, array.chunks))
    return chunks, {axis: r if len(chunks[axis]) > 1 else 0 for axis, r in enumerate(reaches)}


def _on_one_thread(function: Callable[..., Any], *blocks: Any) -> Any:
    # Dask already runs a task on each core.
    with threads(1):
        return function(*blocks)
