"""Least-squares fitting of ramp edges on the pixel grid (Abdou 1978, chapter 7)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.abdou.thresholds import step_ceiling
from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.options import whole
from cnnsim.edges.pixels import as_floats, lazy_pixels, pixels, sample_pixels
from cnnsim.edges.tiles import tiled
from cnnsim.jit.cache import compiled
from cnnsim.model.values import Array, not_negative

#: For each orientation, the distance from the edge gained by a step to the right and by a step up.
_NORMALS = np.array([(1, 0), (0.5, 0.5), (0, 1), (-0.5, 0.5)])
#: A window is smooth shading, not an edge, if a plane explains this fraction of its variance.
_SHADING = 0.93


class Fit(NamedTuple):
    """The best ramp around each pixel: Δ, n, θ and E of eqs. 7.13 and 7.14."""

    slope: Array
    half_width: Array
    orientation: Array
    error: Array


def _fit(padded: Array, bins: Array, norms: Array, floors: Array, out: Array) -> None:
    """Fill `out` with the strength and, if it has four planes, Δ, the index of the ramp and E.

    `bins` is twice each pixel's distance from each edge, and `norms` is C2 for each ramp.
    """
    turns, high, wide = bins.shape
    widths, size, area = norms.shape[1], out.shape[2], high * wide
    sums, work = np.empty((2 * widths + 1, size)), np.empty((8, size))
    total, squares, product, beyond = work[0], work[1], work[2], work[3]
    best, slope, chosen, plane = work[4], work[5], work[6], work[7]
    for i in range(out.shape[1]):
        centre = padded[i + high // 2, wide // 2 :]
        work.fill(0)
        # Subtracting the centre pixel avoids cancellation in C0 (eq. 7.17) when the offset is large.
        for y in range(high):
            for x in range(wide):
                row = padded[i + y, x:]
                for j in range(size):
                    step = row[j] - centre[j]
                    total[j] += step
                    squares[j] += step * step
        for turn in range(turns):
            sums.fill(0)
            for y in range(high):
                for x in range(wide):
                    if bins[turn, y, x] > 0:
                        line = sums[bins[turn, y, x]]
                        ahead, behind = padded[i + y, x:], padded[i + high - 1 - y, wide - 1 - x :]
                        for j in range(size):
                            line[j] += ahead[j] - behind[j]
            product.fill(0)
            beyond.fill(0)
            for k in range(1, len(sums)):
                line = sums[k]
                for j in range(size):
                    beyond[j] += line[j]
            for n in range(widths):
                half, whole, inverse = sums[2 * n + 1], sums[2 * n + 2], 1 / norms[turn, n]
                # `product` is -C1 / 2. Widening the ramp by a pixel raises all weights beyond it by 1.
                for j in range(size):
                    product[j] += beyond[j] - 0.5 * half[j]
                    beyond[j] -= half[j] + whole[j]
                for j in range(size):
                    gain = product[j] * product[j] * inverse
                    better = gain > best[j]
                    slope[j] = product[j] * inverse if better else slope[j]
                    chosen[j] = n * turns + turn if better else chosen[j]
                    best[j] = gain if better else best[j]
            # The widest vertical and horizontal ramps together make the best plane.
            if turn % 2 == 0:
                for j in range(size):
                    plane[j] += product[j] * product[j] / norms[turn, -1]
        noise, rounding, even, strength = floors[0], floors[1], floors[2], out[0, i]
        for j in range(size):
            scatter = squares[j] - total[j] * total[j] / area
            shading = plane[j] > max(best[j] * (1 - 1e-9), even * scatter)
            best[j] = max(scatter - best[j], 0.0)
            floor = area * (noise + rounding * centre[j] * centre[j]) + 1e-12 * squares[j] + 1e-300
            strength[j] = 0.0 if shading else slope[j] * slope[j] / (best[j] + floor)
        if len(out) > 1:
            for j in range(size):
                out[1, i, j], out[2, i, j], out[3, i, j] = slope[j], chosen[j], best[j]


@dataclass(frozen=True, kw_only=True)
class EdgeFit(Detector):
    """Fits a centred ramp to the window around each pixel. The strength is Δ²/E, whatever the contrast.

    Parameters
    ----------
    size
        The side of the window, or its length in a signal: an odd number from 5 to 31.
    noise
        A standard deviation whose energy is added to the error E, so that a perfect fit to a faint step
        does not count. If neither this nor `threshold` is given, it is estimated from the image.
    planes
        Keep the strength where a plane fits at least as well, as the thesis does. This marks shading too.

    Examples
    --------
    >>> float(EdgeFit(size=5).fit([0, 0, 1, 2, 2]).slope[2])
    1.0
    """

    size: Annotated[int, whole(5, 31, odd=True)] = 7
    noise: Annotated[float | None, not_negative] = None
    planes: bool = False

    chunked = True

    @property
    def reach(self) -> int:
        """The distance in pixels over which one pixel can affect the strength."""
        return self.size // 2

    def ramps(self, ndim: int = 2) -> Array:
        """The ramp models of unit slope, with the axes orientation, half width, row and column."""
        x = np.arange(-self.reach, self.reach + 1)
        distances = [a * x - b * x[:, None] for a, b in _NORMALS] if ndim == 2 else [x[None]]
        return np.array([[np.clip(d, -n, n) for n in range(1, self.reach + 1)] for d in distances], float)

    def fit(self, image: ArrayLike) -> Fit:
        """Maps of the `slope`, `half_width`, `orientation` and `error` of the best ramp at each pixel."""
        fits = tiled(partial(self._run, planes=4), pixels(image), self.reach, np.dtype((float, 4)))
        _, slope, index, error = np.moveaxis(fits, -1, 0)
        width, turn = np.divmod(index.astype(int), len(_NORMALS) if index.ndim == 2 else 1)
        eighths = turn + (slope < 0) * np.where(turn, -4, 4)
        return Fit(abs(slope), width + 1, eighths * np.pi / 4, error)

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        return tiled(lambda block: self._run(block, 1)[..., 0], lazy_pixels(image), self.reach)

    def orientation(self, image: ArrayLike) -> Array:
        """The direction from dark to bright, in radians, as a multiple of π/4."""
        return self.fit(image).orientation

    def choose_threshold(self, strength: Array) -> float:
        """The strength that white noise exceeds at one pixel in 10,000, lowered to keep a clean step."""
        from scipy.special import fdtri

        narrowest = (self.ramps(strength.ndim)[:, 0] ** 2).sum(axis=(1, 2))
        freedom = self.size**strength.ndim - 2
        # Δ² C2 / (E / freedom) follows Fisher's F.
        chance = fdtri(1, freedom, 1 - 1e-4 / len(narrowest)) / freedom / narrowest.min()
        step = np.broadcast_to(np.arange(self.size) > self.reach, (self.size,) * strength.ndim)
        clean = EdgeFit(size=self.size).strength(step)
        return float(min(chance, 0.8 * clean.max()))

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        if self.noise is not None or self.threshold is not None:
            return super()._edge_map(image, valid)
        array = lazy_pixels(image)
        return replace(self, noise=least_contrast(array, valid))._edge_map(array, valid)

    def _run(self, array: Array, planes: int) -> Array:
        """The `planes` of `_fit` for a tile, along the last axis."""
        rows, ramps = np.atleast_2d(array), self.ramps(array.ndim)
        bins, norms = (2 * ramps[:, -1]).astype(np.int64), (ramps**2).sum(axis=(2, 3))
        power = int(np.frexp(max(array.max(), -array.min(), self.noise or 0))[1])
        rounding = 16 * float(np.finfo(array.dtype).eps)
        floors = np.array(
            [np.ldexp(self.noise or 0.0, -power) ** 2, rounding**2, 2 if self.planes else _SHADING]
        )
        up = bins.shape[1] // 2
        padded = np.pad(rows, ((up, up), (self.reach, self.reach)), "edge")
        out = np.empty((planes, *rows.shape))
        compiled(_fit)(np.ldexp(padded, -power, dtype=float, order="C"), bins, norms, floors, out)
        if planes > 1:
            with np.errstate(over="ignore"):
                out[1], out[3] = np.ldexp(out[1], power), np.ldexp(out[3], 2 * power)
        return np.moveaxis(out, 0, -1).reshape(*array.shape, planes)


def least_contrast(array: Array, valid: Valid = None) -> float:
    """The default noise level: a tenth of the image's standard deviation, or less if it has no texture.

    In a quantised image it is at least one grey level or 1/32 of the range, whichever is less.
    """
    peak = max(as_floats(array.max(), -array.min()))
    if not peak:
        return 0.0
    sample = sample_pixels(array, valid=valid).astype(float) / peak
    gaps = np.diff(np.unique(sample))
    quantised = gaps.size and np.median(gaps) < 1.5 * gaps.min()
    level = min(gaps.min(), np.ptp(sample) / 32) if quantised else 0
    faint = np.clip(step_ceiling(array, valid) / peak, sample.std() / 50, sample.std() / 10)
    return peak * float(max(level, faint))
