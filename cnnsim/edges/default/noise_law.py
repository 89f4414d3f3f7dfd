"""Estimates how an image's noise grows with its brightness, from a sample of small patches."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from cnnsim.edges.nodata import Valid
from cnnsim.edges.pixels import grid_of_boxes, most_valid, sample_boxes
from cnnsim.model.values import Array, finite

# A decay so large that the noise is additive, in units of the median intensity.
_ADDITIVE_DECAY = 1e6
# The lower quartile of the length of a vector of one, or two, standard normal variables.
_QUARTILES = {1: 0.3186, 2: 0.7585}
WIDEST_GRAIN = 1.5


class NoiseLaw(NamedTuple):
    """Noise of standard deviation ``gain * (decay + |intensity|)``, blurred by a Gaussian of width `grain`.

    The output of a shunting cell with this `decay` has the same noise at every brightness. The decay is near
    zero for speckle, and far above every intensity for additive noise.
    """

    gain: float
    decay: float
    grain: float
    #: The standard deviation of a 2 x 2 mixed difference of unit noise, after the blur.
    roughness: float
    #: The smallest magnitude, the median and a robust range of the patches' intensities.
    darkest: float
    centre: float
    span: float
    #: Among patches without a strong edge, the fraction whose slope is more than noise explains.
    texture: float

    def sigma(self, intensity: float) -> float:
        """The standard deviation at `intensity`, before the blur."""
        return self.gain * (self.decay + abs(intensity))


def noise_law(image: Any, valid: Valid = None) -> NoiseLaw:
    """Fit the law to a 2-D array, of which only a regular sample of the `valid` pixels is read."""
    cut = _sample(image, valid)
    # If the sample is all black, the scale has to come from the whole image.
    unit = float(np.median(np.abs(cut[cut != 0][::7])) if cut.any() else abs(image).max()) or 1.0
    cut = np.clip(cut, -1e50 * unit, 1e50 * unit) / unit
    axes = [axis for axis in (1, 2) if cut.shape[axis] >= 4]
    near, far = _spreads(cut, axes)
    means, slopes = cut.mean(axis=(1, 2)), _slopes(cut)
    levels, noisy = np.abs(means), np.minimum(near, far) > 1e-14 * (1 + np.abs(means))
    gain, decay, grain, share = 0.0, _ADDITIVE_DECAY, 0.0, math.sqrt(2)
    ratio = float(np.median(far[noisy] / near[noisy])) ** (1 / len(axes)) if noisy.any() else 0
    # If many patches are flat, and the rest are smooth or have a plateau, they hold edges and not noise.
    if noisy.mean() < 0.8 and (ratio > 1.8 or (ratio > 1.1 and _plateaus(cut[noisy]).mean() > 0.5)):
        noisy[:] = False
    if noisy.any():
        widths, ratios, shares = _grains()
        grain, share = (float(np.interp(ratio, ratios, values)) for values in (widths, shares))
        decay = _decay(levels[noisy], near[noisy])
        gain = float(np.median((near / (decay + levels))[noisy])) / share ** len(axes)
        # Correlated noise need not be Gaussian, so raise the gain to match the smallest observed slopes.
        plane = np.pad(max(_ramps(cut.shape[1:]), key=np.linalg.norm), 5)
        predicted = np.linalg.norm(ndimage.gaussian_filter(plane, grain, axes=[axis - 1 for axis in axes]))
        observed = np.quantile((slopes / (decay + levels))[noisy], 0.25) / _QUARTILES[len(axes)] / predicted
        most = gain * np.interp(ratio, [1.1, 1.25], [1, 6])
        gain, share = (raised := float(np.clip(observed, gain, most))), share * math.sqrt(gain / raised)
    # Flat patches among noisy ones are black, clipped or missing, so they are left out.
    kept = noisy if noisy.mean() > 0.1 else np.ones_like(noisy)
    middles = np.median(cut[kept], axis=(1, 2))
    centre = float(np.median(middles))
    darkest, span = float(np.quantile(abs(middles), 0.01)), 4 * float(np.median(abs(middles - centre)))
    # A clean image is assigned the noise of its rounding error, or a small part of its median slope.
    nonzero = slopes[slopes > 1e-12 * (1 + levels)]
    least = max(8 * float(np.finfo(image.dtype).eps), 1e-13) * max(abs(centre), 1)
    least = max(least, 2e-3 * float(np.median(nonzero))) if nonzero.size else least
    if gain * (decay + abs(centre)) < least:
        gain, decay = least / _ADDITIVE_DECAY, _ADDITIVE_DECAY
    sloped = slopes > 3 * gain * (decay + levels)
    # A step through the middle of a patch gives it a slope of 3.5 times the step's height.
    faint = ~sloped | (slopes < 3.5 * 0.08 * span)
    texture = float((sloped & faint).sum() / max(faint.sum(), 1))
    centre = centre or math.copysign(0, means.sum())
    return NoiseLaw(gain, decay * unit, grain, share**2, darkest * unit, centre * unit, span * unit, texture)


@functools.cache
def _grains() -> tuple[Array, Array, Array]:
    """A table of blur widths, with the ratio of the spreads at lags 2 and 1, and the spread at lag 1."""
    widths = np.linspace(0.2, WIDEST_GRAIN, 53)
    blurs = np.exp(-0.5 * (np.arange(-9, 10) / widths[:, None]) ** 2)
    blurs /= blurs.sum(axis=1, keepdims=True)
    near, far = (np.linalg.norm(blurs - np.roll(blurs, lag, 1), axis=1) for lag in (1, 2))
    return np.sqrt(blurs @ np.arange(-9, 10) ** 2), far / near, near


def _decay(levels: Array, spreads: Array) -> float:
    """The decay that fits the logarithms of `spreads` best. A small penalty favours additive noise."""
    decays = np.geomspace(1e3 * max(np.quantile(levels, 0.9), 1), 0.03 * max(levels.min(), 1e-9), 48)
    errors = np.log(spreads / (decays[:, None] + levels))
    costs = np.abs(errors - np.median(errors, axis=1, keepdims=True)).sum(axis=1)
    return float(decays[np.argmin(costs + 0.3 * np.linspace(0, 1, len(decays)))])


# Patches are small so that most hold no edge, and at most 4,096 are read.
_AREA, _PATCHES = 64, 4096
#: The median absolute value of a standard normal variable.
_MAD = 0.6745
# A constant is an outlier if its distance from the other values is this many times their range.
_APART = 2


def _sample(image: Any, valid: Valid = None) -> Array:
    """Patches on a regular grid, or spread over the `valid` pixels. They are square if they fit."""
    short = min(*image.shape, math.isqrt(_AREA))
    thin = int(np.argmin(image.shape))
    sides = [short if axis == thin else min(n, _AREA // short) for axis, n in enumerate(image.shape)]
    if valid is not None:
        return _without_outlier(finite(sample_boxes(image, valid, sides, _PATCHES, _AREA // 2), "image"))
    counts = [n // side for n, side in zip(image.shape, sides, strict=True)]
    counts[thin] = min(counts[thin], math.isqrt(_PATCHES))
    counts[1 - thin] = min(counts[1 - thin], _PATCHES // counts[thin])
    return _without_outlier(finite(grid_of_boxes(image, sides, counts), "image"))


def _without_outlier(patches: Array) -> Array:
    """`patches` without a constant that lies far from all their other values, if those are many.

    It may be a fill of any value or a saturated region, and in either case its outline is not noise.
    """
    values = np.unique(patches.ravel()[:: patches.size // 2000 | 1]) / 4
    if len(values) < 16:
        return patches
    for end, rest in (values[0], values[1:]), (values[-1], values[:-1]):
        if np.abs(rest - end).min() / _APART > np.ptp(rest) and (fill := patches / 4 == end).mean() > 0.01:
            kept = most_valid(~fill) & ~fill.all(axis=(1, 2))
            with_nan = np.where(fill[kept], np.nan, patches[kept])
            return np.where(fill[kept], np.nanmedian(with_nan, axis=(1, 2), keepdims=True), with_nan)
    return patches


def _spreads(patches: Array, axes: list[int]) -> Array:
    """For lags 1 and 2 and each patch, the standard deviation of the differences along all `axes` in turn."""
    if not axes:
        return np.zeros((2, len(patches)))
    steps = [_differences(patches, axes, lag) for lag in (1, 2)]
    rms = np.sqrt([np.mean(step**2, axis=1) for step in steps])
    # The median ignores an edge, but alone it would underestimate speckle, whose tails are long.
    robust = np.minimum(rms, [1.3 / _MAD * step[:, step.shape[1] // 2] for step in steps])
    # It also misses noise that leaves most differences zero: clipped, rounded or enlarged noise.
    hidden = robust[0] < 0.7 * rms[0]
    if hidden.mean() > 0.25:
        spiky = _has_spike(patches) & (rms[1] < 1.3 ** len(axes) * rms[0])
        enlarged = ~_plateaus(patches) & (robust[0] == 0)
        return np.where((spiky & (spiky.mean() > 0.25)) | (enlarged & (enlarged.mean() > 0.5)), rms, robust)
    return np.asarray(robust)


def _differences(patches: Array, axes: list[int], lag: int) -> Array:
    """The sorted magnitudes of each patch's differences. Along a single axis the median is removed first."""
    for axis in axes:
        lines = np.moveaxis(patches, axis, -1)
        patches = np.moveaxis(lines[..., lag:] - lines[..., :-lag], -1, axis)
    steps = patches.reshape(len(patches), -1)
    return np.sort(np.abs(steps - np.median(steps, axis=1, keepdims=True) if len(axes) == 1 else steps))


def _has_spike(patches: Array) -> Array:
    """Whether each patch has a pixel above or below all its neighbours. A clean edge or line has none."""
    around = np.ones([1, *(3 if n >= 3 else 1 for n in patches.shape[1:])], bool)
    around.flat[around.size // 2] = False
    highest, lowest = (f(patches, footprint=around) for f in (ndimage.maximum_filter, ndimage.minimum_filter))
    return np.asarray(((patches > highest) | (patches < lowest)).any(axis=(1, 2)))


def _plateaus(patches: Array) -> Array:
    """Whether one value fills more than a quarter of each patch."""
    ranked = np.sort(patches.reshape(len(patches), -1))
    quarter = -(-ranked.shape[1] // 4)
    return np.asarray((ranked[:, :-quarter] == ranked[:, quarter:]).any(axis=1))


def _ramps(shape: tuple[int, ...]) -> Array:
    """A plane of norm 1 that rises along each axis; zeros along an axis of one pixel."""
    planes = np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2
    return np.asarray(planes / np.maximum(np.linalg.norm(planes, axis=(1, 2), keepdims=True), 1e-9))


def _slopes(patches: Array) -> Array:
    """The slope of each patch, scaled so that unit white noise gives it a standard deviation of 1."""
    return np.asarray(np.hypot(*np.einsum("pij,aij->ap", patches, _ramps(patches.shape[1:]))))
