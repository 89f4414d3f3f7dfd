"""Finds pixels without data, fills them so that a method can run, and removes them from its result.

Every detector and enhancer calls `fill_gaps` first. It then works on a complete image, in which each gap
holds the mirror image of its surroundings, and takes its statistics from the valid pixels only.
"""

from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.filters import extremes
from cnnsim.edges.pixels import float_type, lazy_pixels, sample_pixels
from cnnsim.edges.tiles import measure_tiles, tiled
from cnnsim.model.values import Array
from cnnsim.parallel.chunks import is_lazy

#: The Boolean map of the pixels that have data, or ``None`` if all do.
Valid: TypeAlias = Array | None

#: Common no-data values (fills): runs of nines, and the limits of the 16- and 32-bit integers.
_FILLS = (-999, -9999, -99999, -999999, -32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
#: A value beyond this is a fill too, such as -3.4e38, 9.97e36 or 1e20, if the others are tiny beside it.
_HUGE, _TINY = 1e19, 1e-9
#: An image with fewer grey levels than this is taken for a drawing or a map of labels.
_DRAWN = 16


class Extent(NamedTuple):
    """The minimum and maximum of the valid pixels, and whether any pixel has no data."""

    low: float
    high: float
    gaps: bool


def fill_gaps(image: ArrayLike, depth: int | None) -> tuple[Any, Valid]:
    """`image` with its gaps filled, and the map of its valid pixels. Both are lazy if `image` is.

    The mirror image extends `depth` pixels into a gap or, for ``None``, all the way. An image with an
    infinite pixel, or with no data at all, raises `ValueError`.
    """
    array = _array(image)
    if array is None:
        return image, None
    if array.dtype.itemsize == 1 and not _is_masked(array):
        return array, None
    fills, (low, high, gaps) = _find_fills(array, 1)
    if not gaps and np.isfinite([low, high]).all():
        return unmasked(array)[0], None
    if low > high:
        raise ValueError(f"image: none of its {array.size} pixels has data")
    real = float_type(array)
    with_nan = _with_nan(array, fills, real)
    valid = ~np.isnan(with_nan)
    if np.isinf([low, high]).any():
        # This raises an error with the position of the first infinite pixel.
        np.asarray(lazy_pixels(np.where(valid, with_nan, 0)).max())
    depth = max(array.shape) if depth is None else depth
    mirror = partial(_mirrored, depth=depth, level=low / 2 + high / 2)
    return tiled(mirror, with_nan, 2 * depth, real), valid


def with_fills_masked(array: Array, white: float = 1) -> Array:
    """`array`, masked where it has no data. Its values are the stored ones divided by `white`."""
    if _array(array) is None:
        return array
    fills, extent = _find_fills(array, white)
    valid = ~np.isnan(_with_nan(array, fills, float)) if extent.gaps else None
    return masked(array, valid)


def interior(valid: Array) -> Array:
    """The `valid` pixels all of whose neighbours are valid too."""
    return tiled(lambda tile: extremes(tile, 1)[0], valid, 1, bool)


def masked(values: Array, valid: Valid) -> Array:
    """`values` as a masked array that hides the pixels which are not `valid`; unchanged if all are."""
    return values if valid is None else _ma(values).masked_array(values, ~valid)


def unmasked(values: Array) -> tuple[Array, Valid]:
    """The inverse of `masked`."""
    if not _is_masked(values):
        return values, None
    return _ma(values).getdata(values), ~_ma(values).getmaskarray(values)


def zeroed(values: Array) -> tuple[Array, Valid, int]:
    """`values` with masked pixels set to 0, the map of valid pixels, and their number (at least 1)."""
    _, valid = unmasked(values)
    return filled_with(values, 0), valid, values.size if valid is None else max(int(valid.sum()), 1)


def filled_with(values: Array, fill: float) -> Array:
    """`values` with `fill` in place of any that are masked."""
    values, valid = unmasked(values)
    return values if valid is None else np.where(valid, values, fill)


def with_gaps_restored(result: Array, image: ArrayLike, valid: Valid) -> Array:
    """`result` with the gaps of `image` marked as they were there: by NaN, a fill or a mask."""
    if valid is None:
        return result
    values, shown = unmasked(_array(image))
    # The chunks of a Dask array may be masked arrays even if its metadata says otherwise.
    values = _ma(values).filled(values.astype(float), np.nan)
    return masked(np.where(valid, result, values), None if shown is None else valid)


def _array(image: Any) -> Any:
    """`image` as a real array of one or two axes, or ``None`` if it is not one. The caller reports that."""
    if not is_lazy(image) and not isinstance(image, np.ma.MaskedArray):
        try:
            # np.asarray would drop the masks of a list of rows.
            rows = isinstance(image, list | tuple) and any(map(np.ma.isMaskedArray, image))
            image = np.ma.asarray(image) if rows else np.asarray(image)
        except (TypeError, ValueError):
            return None
    return image if image.dtype.kind in "biuf" and image.ndim in (1, 2) and image.size > 0 else None


def _is_masked(array: Any) -> bool:
    return isinstance(array._meta if is_lazy(array) else array, np.ma.MaskedArray)


def _ma(array: Any) -> Any:
    if not is_lazy(array):
        return np.ma
    import dask.array as da

    return da.ma


def _find_fills(array: Array, white: float) -> tuple[tuple[float, ...], Extent]:
    """The values that mean no data, and the extent of the other values. A masked array has no fills.

    A common fill counts if it is the minimum or maximum, no other value exceeds a quarter of it, and the
    others are not all equal. So saturated highlights, two-level images and the white of a drawing are data.
    """
    whole = _extent(array, ())
    common = [np.isclose(end * white, _FILLS, rtol=1e-9, atol=0).any() for end in whole[:2]]
    ends = [end for end, fill in zip(whole[:2], common, strict=True) if fill or _HUGE < abs(end) < np.inf]
    if not ends or _is_masked(array):
        return (), whole

    def apart(end: float, rest: Extent) -> bool:
        if abs(end) > _HUGE:
            return max(-rest.low, rest.high) < _TINY * abs(end)
        return rest.high <= end / 4 if end > 0 else rest.low >= end / 4

    # A sample usually shows that the extreme value is only saturation, which saves a slow full pass.
    for part in [array] if is_lazy(array) else [array[(slice(None, None, 8),) * array.ndim], array]:
        rest = _extent(part, tuple(ends))
        if not (fills := tuple(end for end in ends if apart(end, rest))):
            return (), whole
    if 0 < fills[-1] < _HUGE and len(np.unique(sample_pixels(array))) < _DRAWN:
        fills = fills[:-1]
    if len(fills) < len(ends):
        rest = _extent(array, fills)
    return (fills, rest) if rest.low < rest.high else ((), whole)


def _extent(array: Array, fills: tuple[float, ...]) -> Extent:
    def measure(tile: Array, inside: object) -> Extent:
        # The minimum is NaN if any pixel is.
        if not fills and type(tile) is np.ndarray and not np.isnan(low := float(tile.min())):
            return Extent(low, float(tile.max()), False)
        values = _with_nan(tile, fills, float)
        data = values[~np.isnan(values)]
        return Extent(
            float(data.min(initial=np.inf)), float(data.max(initial=-np.inf)), data.size < tile.size
        )

    lows, highs, gaps = zip(*measure_tiles(measure, array, 0, area=2**18), strict=True)
    return Extent(min(lows), max(highs), any(gaps))


def _with_nan(block: Array, fills: tuple[float, ...], real: type) -> Array:
    """A copy with NaN wherever there is no data."""
    if is_lazy(block):
        lazy: Any = block
        return cast(Array, lazy.map_blocks(_with_nan, fills, real, meta=np.empty((0,) * block.ndim, real)))
    values: Array = np.array(block, real)
    values[np.ma.getmask(block) | np.isin(values, fills)] = np.nan
    return values


def _mirrored(block: Array, depth: int, level: float) -> Array:
    """`block` with each NaN replaced by the data opposite it, or by `level` if none is within `depth`."""
    from scipy.ndimage import distance_transform_edt

    gaps = np.isnan(block)
    filled = np.where(gaps, block.dtype.type(level), block)
    if gaps.all() or not gaps.any():
        return filled
    nearest = distance_transform_edt(gaps, return_distances=False, return_indices=True)[:, gaps]
    places = np.array(np.nonzero(gaps))
    near = np.square(nearest - places).sum(axis=0) <= depth**2
    places, nearest = places[:, near], nearest[:, near]
    # The mirror line lies between the last valid pixel and the first of the gap.
    opposite = 2 * nearest - places + np.sign(places - nearest)
    values = block[tuple(opposite.clip(0, np.array(block.shape)[:, None] - 1))]
    filled[tuple(places)] = np.where(np.isnan(values), block[tuple(nearest)], values)
    return filled
