"""Checks an image, and takes samples of its pixels.

A sample is the same whether the image is a NumPy array or a Dask array.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.values import Array, finite
from cnnsim.parallel.chunks import check_known_shape, is_lazy


def float_type(array: Array) -> type[np.floating[Any]]:
    """float32 if it holds every value of the array's type exactly, and otherwise float64."""
    return np.float32 if np.can_cast(array.dtype, np.float32) else np.float64


def pixels(image: ArrayLike) -> Array:
    """`image` as a 1-D or 2-D NumPy array of finite numbers, of its `float_type`."""
    array = unconverted(image)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        finite(array, "image")
    return array.astype(float_type(array), copy=False)


def unconverted(image: ArrayLike) -> Array:
    """Like `pixels`, but a NumPy array of real numbers keeps its type, and only its shape is checked.

    It is for methods that convert one tile at a time, after `fill_gaps` has refused infinite pixels.
    """
    if is_lazy(image):
        raise ValueError("image: this method cannot work in chunks; call compute() on the Dask array first")
    array = image if type(image) is np.ndarray and image.dtype.kind in "biuf" else finite(image, "image")
    _check_shape(array)
    return array


def lazy_pixels(image: Any) -> Array:
    """Like `pixels`, but a Dask array stays lazy, and each chunk is checked when it is read."""
    if not is_lazy(image):
        return pixels(image)
    check_known_shape(image)
    _check_shape(image)
    if image.dtype.kind not in "biufO":
        raise ValueError(f"image: expected real numbers, got a Dask array of {image.dtype}")
    real = float_type(image)
    checked: Array = image.map_blocks(_checked_chunk, real, meta=np.empty((0,) * image.ndim, real))
    return checked


def _checked_chunk(block: Array, real: type, block_info: Any = None) -> Array:
    if np.ma.is_masked(block):
        finite(block, "image")
    array: Array = np.asarray(block, real)
    if not (good := np.isfinite(array)).all():
        first = np.unravel_index(good.argmin(), good.shape)
        where = tuple(
            int(i + span[0]) for i, span in zip(first, block_info[0]["array-location"], strict=True)
        )
        raise ValueError(
            f"image: must be finite, got {'NaN' if np.isnan(array[first]) else 'inf'} at {where}"
        )
    return array


def _check_shape(array: Array) -> None:
    if array.ndim not in (1, 2) or not array.size:
        advice = "; make it grey first, as read_image does" if array.ndim == 3 else ""
        raise ValueError(f"image: expected a 1-D signal or a 2-D grey image, got shape {array.shape}{advice}")


def as_floats(*figures: Any) -> list[float]:
    """Reductions such as ``image.min()`` as floats. Those of a Dask array are computed in one pass."""
    if is_lazy(figures[0]):
        import dask.base

        figures = dask.base.compute(*figures)  # type: ignore[no-untyped-call]
    return [float(figure) for figure in figures]


def take_grid(plane: Any, rows: Array, columns: Array) -> Array:
    """The pixels at the intersections of `rows` and `columns`."""
    return np.asarray(plane[rows][:, columns] if is_lazy(plane) else plane[rows[:, None], columns])


def take_points(image: Any, *indices: Array) -> Array:
    """``image[indices]`` as a NumPy array."""
    return np.asarray((image.vindex if is_lazy(image) else image)[indices])


def sample_pixels(image: Array, about: int = 50_000, valid: Array | None = None) -> Array:
    """Roughly `about` of the `valid` pixels, taken at an even stride in row-major order."""
    if valid is not None:
        return sample_boxes(image, valid, (1, 1), about).ravel()
    stride = image.size // about | 1
    if is_lazy(image):
        return take_points(image, *np.unravel_index(np.arange(0, image.size, stride), image.shape))
    return image.flat[::stride]


def grid_of_boxes(image: Array, sides: Sequence[int], counts: Sequence[int]) -> Array:
    """A stack of rectangles with the given `sides` from a 2-D image: `counts` of them along each axis."""
    rows, columns = (
        (np.linspace(0, n - side, number, dtype=int)[:, None] + np.arange(side)).ravel()
        for n, side, number in zip(image.shape, sides, counts, strict=True)
    )
    cut = take_grid(image, rows, columns).reshape(counts[0], sides[0], counts[1], sides[1])
    return cut.swapaxes(1, 2).reshape(-1, *sides)


def sample_boxes(image: Array, valid: Array, sides: Sequence[int], about: int, least: int = 1) -> Array:
    """Roughly `about` rectangles with the given `sides`, centred on `valid` pixels at least `least` apart.

    Rectangles that contain invalid pixels are dropped, as `most_valid` decides.
    """
    image, valid = np.atleast_2d(image), np.atleast_2d(valid)
    rows, columns = (
        (centres - side // 2).clip(0, length - side)[:, None] + np.arange(side)
        for centres, side, length in zip(
            sample_positions(valid, about, least), sides, image.shape, strict=True
        )
    )
    places = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    return take_points(image, *places)[most_valid(take_points(valid, *places))]


def most_valid(valid: Array) -> Array:
    """Which masks in a stack are all true or, if few are, among the tenth with the most true pixels."""
    counts = valid.sum(axis=(1, 2))
    return np.asarray(counts >= (np.quantile(counts, 0.9, method="lower") if len(counts) else 0))


def sample_positions(mask: Any, about: int, least: int = 1) -> tuple[Array, Array]:
    """The rows and columns of roughly `about` true pixels of a 2-D mask, at a stride of at least `least`."""
    if not is_lazy(mask):
        places = np.flatnonzero(mask)
        return np.divmod(places[:: max(len(places) // about, least) | 1], mask.shape[1])
    import dask.base
    from dask.delayed import delayed

    # Counting the true pixels of each row in each chunk locates the nth one: its chunk, and its rank there.
    tops, lefts = (np.cumsum([0, *sizes]) for sizes in mask.chunks)
    shape = (mask.chunks[0], (1,) * mask.numblocks[1])
    counts = np.asarray(
        mask.map_blocks(np.sum, 1, keepdims=True, chunks=shape, dtype=int, meta=tops[:0, None])
    )
    ends = counts.cumsum()
    wanted = np.arange(0, ends[-1], max(ends[-1] // about, least) | 1)
    run = np.searchsorted(ends, wanted, "right")
    rank = wanted - (ends - counts.ravel())[run]
    rows, across = np.divmod(run, counts.shape[1])
    down, tasks = np.searchsorted(tops, rows, "right") - 1, []
    for (i, j), block in np.ndenumerate(mask.to_delayed()):
        if (here := (down == i) & (across == j)).any():
            before = counts[tops[i] : tops[i + 1], j]
            nth = (before.cumsum() - before)[rows[here] - tops[i]] + rank[here]
            tasks.append(delayed(_nth)(block, nth, tops[i], lefts[j]))
    found = np.hstack([np.empty((2, 0), int), *dask.base.compute(*tasks)])  # type: ignore[no-untyped-call]
    return found[0], found[1]


def _nth(block: Array, nth: Array, top: int, left: int) -> Array:
    return np.add(np.divmod(np.flatnonzero(block)[nth], block.shape[1]), [[top], [left]])
