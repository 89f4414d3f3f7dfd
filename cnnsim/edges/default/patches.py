"""Small patches of an image, and how rough and how tilted each is."""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from cnnsim.edges.nodata import Valid
from cnnsim.edges.samples import boxes, crossed, fullest
from cnnsim.model.values import Array, finite

# Patches are small so that most hold no edge, and at most 4,096 are read.
_AREA, _PATCHES = 64, 4096
_MAD = 0.6745
# A constant is no part of the picture if it lies this many times their range from the other values.
_APART = 2


def sample(image: Any, valid: Valid = None) -> Array:
    """Patches on a regular grid, or spread over the `valid` pixels. They are square if they fit."""
    short = min(*image.shape, math.isqrt(_AREA))
    thin = int(np.argmin(image.shape))
    sides = [short if axis == thin else min(n, _AREA // short) for axis, n in enumerate(image.shape)]
    if valid is not None:
        return _unfilled(finite(boxes(image, valid, tuple(sides), _PATCHES, _AREA // 2), "image"))
    counts = [n // side for n, side in zip(image.shape, sides, strict=True)]
    counts[thin] = min(counts[thin], math.isqrt(_PATCHES))
    counts[1 - thin] = min(counts[1 - thin], _PATCHES // counts[thin])
    rows, columns = (
        (np.linspace(0, n - side, number).astype(int)[:, None] + np.arange(side)).ravel()
        for n, side, number in zip(image.shape, sides, counts, strict=True)
    )
    cut = finite(crossed(image, rows, columns), "image")
    return _unfilled(cut.reshape(counts[0], sides[0], counts[1], sides[1]).swapaxes(1, 2).reshape(-1, *sides))


def _unfilled(patches: Array) -> Array:
    """`patches` without a constant that lies far from all their other values, if those are many.

    It may be a fill of any value or a saturated region, and in either case its outline is not noise.
    """
    values = np.unique(patches.ravel()[:: patches.size // 2000 | 1]) / 4
    if len(values) < 16:
        return patches
    for end, rest in (values[0], values[1:]), (values[-1], values[:-1]):
        if np.abs(rest - end).min() / _APART > np.ptp(rest) and (fill := patches / 4 == end).mean() > 0.01:
            kept = fullest(~fill) & ~fill.all(axis=(1, 2))
            holed = np.where(fill[kept], np.nan, patches[kept])
            return np.where(fill[kept], np.nanmedian(holed, axis=(1, 2), keepdims=True), holed)
    return patches


def spreads(patches: Array, axes: list[int]) -> Array:
    """For lags 1 and 2 and each patch, the standard deviation of the differences along all `axes` in turn."""
    if not axes:
        return np.zeros((2, len(patches)))
    steps = [_differences(patches, axes, lag) for lag in (1, 2)]
    rms = np.sqrt([np.mean(step**2, axis=1) for step in steps])
    # The median ignores an edge, but alone it would underrate speckle, whose tails are long.
    robust = np.minimum(rms, [1.3 / _MAD * step[:, step.shape[1] // 2] for step in steps])
    # It also misses noise that leaves most differences zero: clipped, rounded or enlarged noise.
    hidden = robust[0] < 0.7 * rms[0]
    if hidden.mean() > 0.25:
        dotted = _dotted(patches) & (rms[1] < 1.3 ** len(axes) * rms[0])
        enlarged = ~plateaus(patches) & (robust[0] == 0)
        return np.where((dotted & (dotted.mean() > 0.25)) | (enlarged & (enlarged.mean() > 0.5)), rms, robust)
    return np.asarray(robust)


def _differences(patches: Array, axes: list[int], lag: int) -> Array:
    """Their magnitudes, in order. Along one axis alone they are counted from the slope."""
    for axis in axes:
        lines = np.moveaxis(patches, axis, -1)
        patches = np.moveaxis(lines[..., lag:] - lines[..., :-lag], -1, axis)
    steps = patches.reshape(len(patches), -1)
    return np.sort(np.abs(steps - np.median(steps, axis=1, keepdims=True) if len(axes) == 1 else steps))


def _dotted(patches: Array) -> Array:
    """Whether a pixel lies above or below all its neighbours, as none on a clean edge or line does."""
    around = np.ones([1, *(3 if n >= 3 else 1 for n in patches.shape[1:])], bool)
    around.flat[around.size // 2] = False
    highest, lowest = (f(patches, footprint=around) for f in (ndimage.maximum_filter, ndimage.minimum_filter))
    return np.asarray(((patches > highest) | (patches < lowest)).any(axis=(1, 2)))


def plateaus(patches: Array) -> Array:
    """Whether one value fills more than a quarter of each patch."""
    ranked = np.sort(patches.reshape(len(patches), -1))
    quarter = -(-ranked.shape[1] // 4)
    return np.asarray((ranked[:, :-quarter] == ranked[:, quarter:]).any(axis=1))


def ramps(shape: tuple[int, ...]) -> Array:
    """A plane of norm 1 that rises along each axis; zeros along an axis of one pixel."""
    planes = np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2
    return np.asarray(planes / np.maximum(np.linalg.norm(planes, axis=(1, 2), keepdims=True), 1e-9))


def tilts(patches: Array) -> Array:
    """How far each patch slopes, in standard deviations of what white noise of 1 would give."""
    return np.asarray(np.hypot(*np.einsum("pij,aij->ap", patches, ramps(patches.shape[1:]))))
