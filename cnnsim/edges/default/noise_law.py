"""How an image's noise grows with its brightness, measured on small patches."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from cnnsim.edges.default import patches
from cnnsim.edges.nodata import Valid
from cnnsim.model.values import Array

# A decay that makes the noise additive, in units of the median intensity.
_FAR = 1e6
# The lower quartile of the length of one normal variable, and of two.
_QUARTILES = {1: 0.3186, 2: 0.7585}
WIDEST_GRAIN = 1.5


class NoiseLaw(NamedTuple):
    """Noise of standard deviation ``gain * (decay + |intensity|)``, blurred by a Gaussian of width `grain`.

    A shunting cell with this `decay` therefore turns it into noise of one level everywhere. The decay is near
    zero for speckle and far above every intensity for additive noise.
    """

    gain: float
    decay: float
    grain: float
    #: The standard deviation that the blur leaves in a 2 x 2 mixed difference of unit noise.
    roughness: float
    #: Of the patches' levels: the least magnitude, the median, and a range that outliers do not stretch.
    darkest: float
    centre: float
    span: float
    #: Of the patches with no strong edge, the share that slope by more than noise explains: the texture.
    busy: float

    def sigma(self, intensity: float) -> float:
        """The standard deviation at `intensity`, before the blur."""
        return self.gain * (self.decay + abs(intensity))


def noise_law(image: Any, valid: Valid = None) -> NoiseLaw:
    """Fit the law to a 2-D array, of which only a regular sample of the `valid` pixels is read."""
    cut = patches.sample(image, valid)
    # A sample that is all black says nothing of the scale.
    unit = float(np.median(np.abs(cut[cut != 0][::7])) if cut.any() else abs(image).max()) or 1.0
    cut = np.clip(cut, -1e50 * unit, 1e50 * unit) / unit
    axes = [axis for axis in (1, 2) if cut.shape[axis] >= 4]
    near, far = patches.spreads(cut, axes)
    means, tilts = cut.mean(axis=(1, 2)), patches.tilts(cut)
    levels, noisy = np.abs(means), np.minimum(near, far) > 1e-14 * (1 + np.abs(means))
    gain, decay, grain, share = 0.0, _FAR, 0.0, math.sqrt(2)
    ratio = float(np.median(far[noisy] / near[noisy])) ** (1 / len(axes)) if noisy.any() else 0
    # Beside flat patches, smooth ones and those with a plateau are a clean picture's own edges.
    if noisy.mean() < 0.8 and (ratio > 1.8 or (ratio > 1.1 and patches.plateaus(cut[noisy]).mean() > 0.5)):
        noisy[:] = False
    if noisy.any():
        widths, ratios, shares = _grains()
        grain, share = (float(np.interp(ratio, ratios, values)) for values in (widths, shares))
        decay = _decay(levels[noisy], near[noisy])
        gain = float(np.median((near / (decay + levels))[noisy])) / share ** len(axes)
        # Correlation need not be Gaussian, so where there is some, the quietest tilts have the last word.
        plane = np.pad(max(patches.ramps(cut.shape[1:]), key=np.linalg.norm), 5)
        foretold = np.linalg.norm(ndimage.gaussian_filter(plane, grain, axes=[axis - 1 for axis in axes]))
        seen = np.quantile((tilts / (decay + levels))[noisy], 0.25) / _QUARTILES[len(axes)] / foretold
        most = gain * np.interp(ratio, [1.1, 1.25], [1, 6])
        gain, share = (raised := float(np.clip(seen, gain, most))), share * math.sqrt(gain / raised)
    # Flat patches among noisy ones are black, clipped or missing, and say nothing of the rest.
    kept = noisy if noisy.mean() > 0.1 else np.ones_like(noisy)
    middles = np.median(cut[kept], axis=(1, 2))
    centre = float(np.median(middles))
    darkest, span = float(np.quantile(abs(middles), 0.01)), 4 * float(np.median(abs(middles - centre)))
    # A clean image is given the noise of its rounding, or a trace of its usual tilt.
    tilted = tilts[tilts > 1e-12 * (1 + levels)]
    least = max(8 * float(np.finfo(image.dtype).eps), 1e-13) * max(abs(centre), 1)
    least = max(least, 2e-3 * float(np.median(tilted))) if tilted.size else least
    if gain * (decay + abs(centre)) < least:
        gain, decay = least / _FAR, _FAR
    sloped = tilts > 3 * gain * (decay + levels)
    # A step through the middle of a patch tilts it by 3.5 times its height.
    faint = ~sloped | (tilts < 3.5 * 0.08 * span)
    busy = float((sloped & faint).sum() / max(faint.sum(), 1))
    centre = centre or math.copysign(0, means.sum())
    return NoiseLaw(gain, decay * unit, grain, share**2, darkest * unit, centre * unit, span * unit, busy)


@functools.cache
def _grains() -> tuple[Array, Array, Array]:
    """Widths of blur, the ratio of the spreads at lags 2 and 1 that each gives, and that at lag 1."""
    widths = np.linspace(0.2, WIDEST_GRAIN, 53)
    blurs = np.exp(-0.5 * (np.arange(-9, 10) / widths[:, None]) ** 2)
    blurs /= blurs.sum(axis=1, keepdims=True)
    near, far = (np.linalg.norm(blurs - np.roll(blurs, lag, 1), axis=1) for lag in (1, 2))
    return np.sqrt(blurs @ np.arange(-9, 10) ** 2), far / near, near


def _decay(levels: Array, spreads: Array) -> float:
    """The decay with the least absolute error in the logarithms; a near tie goes to additive noise."""
    decays = np.geomspace(1e3 * max(np.quantile(levels, 0.9), 1), 0.03 * max(levels.min(), 1e-9), 48)
    errors = np.log(spreads / (decays[:, None] + levels))
    costs = np.abs(errors - np.median(errors, axis=1, keepdims=True)).sum(axis=1)
    return float(decays[np.argmin(costs + 0.3 * np.linspace(0, 1, len(decays)))])
