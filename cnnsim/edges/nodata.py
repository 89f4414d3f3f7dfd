"""Pixels without data: finding them, filling them for a method to run, and taking them out of its result.

Every detector and enhancer goes through `split`. It then sees a whole image, in which a gap holds the mirror
image of its surroundings, as the outside of an image does. It takes its statistics from the `valid` pixels.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.pixels import regular, scene
from cnnsim.edges.tiles import survey, tiled, widened
from cnnsim.model.values import Array
from cnnsim.parallel.chunks import is_lazy

#: The Boolean map of the pixels that have data, or ``None`` if all do.
Valid: TypeAlias = Array | None

#: The usual fills: runs of nines, and the ends of the integer types of 16 and 32 bits.
_FILLS = (-999, -9999, -99999, -999999, -32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
#: A value beyond this is a fill too, such as -3.4e38, 9.97e36 or 1e20, if the rest is tiny beside it.
_HUGE, _TINY = 1e19, 1e-9
#: A picture with fewer levels than this is a drawing or a map of labels.
_DRAWN = 16
#: So many pixels stay in the cache between one reduction and the next.
_STRIP = 1 << 16


class Extent(NamedTuple):
    """The least and the greatest value that is data, and whether any pixel has none."""

    low: float
    high: float
    gaps: bool


def split(image: ArrayLike, depth: int | None) -> tuple[Any, Valid]:
    """`image` with its gaps filled, and which of its pixels are valid. Both are lazy if `image` is.

    The mirror image reaches `depth` pixels into a gap or, for ``None``, all the way.
    """
    array = _array(image)
    if array is None:
        return image, None
    if array.dtype.itemsize == 1 and not _is_masked(array):
        return array, None
    fills, (low, high, gaps) = _find_fills(array, 1)
    if not gaps:
        return unmasked(array)[0], None
    if low > high:
        raise ValueError(f"image: none of its {array.size} pixels has data")
    real = np.float32 if np.can_cast(array.dtype, np.float32) else float
    holed = _holed(array, fills, real)
    valid = ~np.isnan(holed)
    if np.isinf([low, high]).any():
        # This names the first infinite pixel, before the mirror makes copies of it.
        np.asarray(scene(np.where(valid, holed, 0)).max())
    depth = max(array.shape) if depth is None else depth
    mirror = partial(_mirrored, depth=depth, level=low / 2 + high / 2)
    return tiled(mirror, holed, 2 * depth, real), valid


def with_fills_masked(array: Array, white: float = 1) -> Array:
    """`array`, masked where it has no data. Its values are the stored ones divided by `white`."""
    if _array(array) is None:
        return array
    fills, extent = _find_fills(array, white)
    valid = ~np.isnan(_holed(array, fills, float)) if extent.gaps else None
    return masked(array, valid)


def interior(valid: Array) -> Array:
    """The `valid` pixels all of whose neighbours are valid too."""
    return tiled(_eroded, valid, 1, bool)


def masked(values: Array, valid: Valid) -> Array:
    """`values` as a masked array that hides those which are not `valid`; unchanged if all are."""
    return values if valid is None else _ma(values).masked_array(values, ~valid)


def unmasked(values: Array) -> tuple[Array, Valid]:
    """The inverse of `masked`."""
    if not _is_masked(values):
        return values, None
    return _ma(values).getdata(values), ~_ma(values).getmaskarray(values)


def zeroed(values: Array) -> tuple[Array, Valid, int]:
    """`values` with 0 for those that are masked, which are valid, and how many are (at least 1)."""
    _, valid = unmasked(values)
    return filled_with(values, 0), valid, values.size if valid is None else max(int(valid.sum()), 1)


def filled_with(values: Array, fill: float) -> Array:
    """`values` with `fill` in place of any that are masked."""
    values, valid = unmasked(values)
    return values if valid is None else np.where(valid, values, fill)


def restored(result: Array, image: ArrayLike, valid: Valid) -> Array:
    """`result` with the gaps of `image` marked as they were there: by NaN, a fill or a mask."""
    if valid is None:
        return result
    values, shown = unmasked(_array(image))
    # A Dask array's chunks may be masked although the array does not say so.
    values = _ma(values).filled(values.astype(float), np.nan)
    return masked(np.where(valid, result, values), None if shown is None else valid)


def _array(image: Any) -> Any:
    """`image` as an array of one or two axes, or ``None`` if it is for the method to refuse."""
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
    """The values that stand for no data, and the extent of the rest. A masked array has no such values.

    A usual fill counts if it is the least or greatest value, no other is more than a quarter of the way to
    it from zero, and the others are not all equal. So saturated highlights and two-level pictures are data.
    So is the white of a drawing, which has few levels.
    """
    whole = _extent(array, ())
    ends = [end for end in whole[:2] if _HUGE < abs(end) < np.inf or _is_usual(end * white)]
    if not ends or _is_masked(array):
        return (), whole

    def apart(end: float, rest: Extent) -> bool:
        if abs(end) > _HUGE:
            return max(-rest.low, rest.high) < _TINY * abs(end)
        return rest.high <= end / 4 if end > 0 else rest.low >= end / 4

    # A sample is enough to tell that a camera's picture only saturates.
    for part in [array] if is_lazy(array) else [array[(slice(None, None, 8),) * array.ndim], array]:
        rest = _extent(part, tuple(ends))
        if not (fills := tuple(end for end in ends if apart(end, rest))):
            return (), whole
    if 0 < fills[-1] < _HUGE and len(np.unique(regular(array))) < _DRAWN:
        fills = fills[:-1]
    if len(fills) < len(ends):
        rest = _extent(array, fills)
    return (fills, rest) if rest.low < rest.high else ((), whole)


def _is_usual(value: float) -> bool:
    return any(abs(value - fill) <= 1e-9 * abs(fill) for fill in _FILLS)


def _extent(array: Array, fills: tuple[float, ...]) -> Extent:
    measure = partial(_block_extents, fills=fills)
    found = survey(lambda block, *_: list(measure(block)), array, 0) if is_lazy(array) else [measure(array)]
    lows, highs, gaps = zip(*(extent for extents in found for extent in extents), strict=True)
    return Extent(min(lows), max(highs), any(gaps))


def _block_extents(block: Array, fills: tuple[float, ...]) -> Iterator[Extent]:
    block = block.T if block.flags.f_contiguous else block
    step = max(_STRIP * len(block) // block.size, 1)
    for start in range(0, len(block), step):
        strip = block[start : start + step]
        # The least value is NaN if any is.
        if not fills and type(strip) is np.ndarray and (low := float(strip.min())) == low:
            yield Extent(low, float(strip.max()), False)
        else:
            strip = _holed(strip, fills, float)
            data = strip[~np.isnan(strip)]
            yield Extent(
                float(data.min(initial=np.inf)), float(data.max(initial=-np.inf)), data.size < strip.size
            )


def _holed(block: Array, fills: tuple[float, ...], real: type) -> Array:
    """A copy with NaN wherever there is no data."""
    if is_lazy(block):
        lazy: Any = block
        return cast(Array, lazy.map_blocks(_holed, fills, real, meta=np.empty((0,) * block.ndim, real)))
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
    # The mirror stands between the last valid pixel and the first of the gap.
    opposite = 2 * nearest - places + np.sign(places - nearest)
    values = block[tuple(opposite.clip(0, np.array(block.shape)[:, None] - 1))]
    filled[tuple(places)] = np.where(np.isnan(values), block[tuple(nearest)], values)
    return filled


def _eroded(valid: Array) -> Array:
    gaps = ~valid
    for axis in range(valid.ndim):
        gaps = widened(gaps, 1, axis)
    return ~gaps
