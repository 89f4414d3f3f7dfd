"""The default detector: shunting cells measure the contrast, and its ridges are linked into edges."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.backends import correlate
from cnnsim.edges.default import ridges
from cnnsim.edges.default.noise_law import WIDEST_GRAIN, NoiseLaw, noise_law
from cnnsim.edges.detection import Detector
from cnnsim.edges.filters import steady_state
from cnnsim.edges.nodata import Valid, masked, unmasked
from cnnsim.edges.pixels import lazy_pixels, pixels
from cnnsim.edges.tiles import tiled
from cnnsim.jit.cache import compiled
from cnnsim.model.cells import Shunting
from cnnsim.model.lattice import Lattice
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, not_negative, positive
from cnnsim.parallel.threads import available_threads

MAX_SCALE = 32
# The variance, in pixels², that the front end's own averaging adds to a scale.
_FRONT_END_BLUR = 0.7
# The width in pixels of the Gaussian over which the local noise is averaged.
_NOISE_SCALE = 8.0
# The total score that a chain needs, per pixel of scale. Finer scales leave doubtful chains to coarser ones.
_EVIDENCE, _EVIDENCE_AT_COARSEST = 14.0, 3.5
# Pixels in a tile. It is large because tiles overlap by hundreds of pixels.
_TILE = 1 << 22
# Squares of values up to this stay finite in float32.
_LARGEST = 1e15
# Pixels in a strip whose intermediate arrays fit the processor's cache.
_STRIP = 2**16


@dataclass(frozen=True, kw_only=True)
class Adaptive(Detector):
    """The default detector: thin, linked edges, each found at the finest scale where it exceeds the noise.

    Parameters
    ----------
    scales
        The widths, in pixels, of the Gaussians that smooth the cells' outputs: 1 to 8, from 0.5 to 32.
    significance
        How many standard deviations of the smoothed noise each edge pixel must stand above its surroundings.
    min_contrast
        The faintest step that counts however clean the image is, as a fraction of the brightness above the
        darkest region plus a tenth of the image's range.
    threshold
        Keep only steps higher than this many standard deviations of a pixel's noise. By default all.
    """

    scales: tuple[float, ...] = (1.2, 2.2, 4.0)
    significance: float = 3.1
    min_contrast: float = 0.04

    chunked = True
    _usual = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        scales = np.unique(finite(self.scales, "scales"))
        if not 1 <= len(scales) <= 8 or scales[0] < 0.5 or scales[-1] > MAX_SCALE:
            raise ValueError(
                f"scales: expected 1 to 8 widths from 0.5 to {MAX_SCALE}, got {self.scales!r:.60}"
            )
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "significance", positive(self.significance, "significance"))
        object.__setattr__(self, "min_contrast", not_negative(self.min_contrast, "min_contrast"))

    @property
    def reach(self) -> int:
        """The distance in pixels over which one pixel can affect the map, once the noise law is fixed."""
        blurs = [math.sqrt(scale**2 + _FRONT_END_BLUR + WIDEST_GRAIN**2) for scale in self.scales]
        scoring = (3 + 2 * ridges.FLANK) * sum(blurs)
        erasing = sum(ridges.HALF_WIDTH + ridges.TAILS * blur for blur in blurs[:-1])
        linking = ridges.LONG_CHAIN * len(blurs) + ridges.MAX_GAP + ridges.END_LENGTH
        return math.ceil(3 * _NOISE_SCALE + scoring + erasing + linking)

    @property
    def _fill_depth(self) -> int:
        # Deeper pixels could only change the total score of a chain, and filling to `reach` is far slower.
        return math.ceil(max(3 * _NOISE_SCALE, 8 * self.scales[-1]))

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The height of the step at each edge pixel, in standard deviations of the noise; zero elsewhere."""
        return self._map(image, None, valid)

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        return self._map(image, self.threshold or 0.0, valid)

    def _map(self, image: ArrayLike, threshold: float | None, valid: Valid) -> Array:
        """The strength, or where it exceeds `threshold`."""
        array = lazy_pixels(image)
        law = noise_law(np.atleast_2d(array), valid)

        def tile(block: Array) -> Array:
            values, shown = unmasked(np.atleast_2d(block))
            strength = self.apply(values, law, shown).reshape(block.shape)
            return strength if threshold is None else strength > threshold

        dtype = np.float32 if threshold is None else bool
        # `correlate` rounds differently on small arrays, so a narrow image is not split between threads.
        strips = available_threads() if array.shape[-1] >= 512 else 1
        return tiled(tile, masked(array, valid), self.reach, dtype, area=_TILE, strips=strips)

    def networks(self, image: ArrayLike) -> list[tuple[Network, Array]]:
        """The shunting networks that measure the contrast, two for each axis, each with its input.

        Along an axis, the first network's state at ``k`` minus the second's at ``k - 1`` is the contrast.
        """
        u = pixels(image).astype(float)
        cell = Shunting(decay=noise_law(np.atleast_2d(u)).decay, activation="abs(x)", feedforward=True)
        u = np.pad(u, 1, "symmetric")
        for _ in range(u.ndim):
            u = _binomial(u).T
        lines = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5]])
        kernels = lines if u.ndim == 1 else [*lines[:, :, None], *lines[:, None]]
        return [(Network(cell, Lattice(u.shape), inhibition=kernel), u) for kernel in kernels]

    def apply(self, block: Array, law: NoiseLaw, valid: Valid = None) -> Array:
        """`strength` for a 2-D part of an image whose noise follows `law`."""
        height, width = block.shape
        memory.require(40 * block.size, f"detecting edges in {height} x {width} pixels", "use a Dask array")
        gx, gy, smoothness, least = contrast_maps(block, law, self.min_contrast)
        smoothness = _blur(smoothness, _NOISE_SCALE)
        (found, scores), done = np.zeros((2, height + 1, width + 1), np.float32), 0.0
        cells, count = np.empty(gx.size, np.int64), 0
        # A narrow image has no room for long chains.
        room = min(height, width) / 8
        shortest = min(math.ceil(room), 5)
        for scale in self.scales:
            extra, done = math.sqrt(scale**2 - done**2), scale
            gx = _blur(gx, extra, odd_axis=1)
            gy = _blur(gy, extra, odd_axis=0)
            last = scale == self.scales[-1]
            blur = math.sqrt(scale**2 + _FRONT_END_BLUR + law.grain**2)
            rows = _border_noise(height, blur) / (math.sqrt(8 * math.pi) * blur**2)
            columns = _border_noise(width, blur)
            compiled(ridges.score)(
                gx, gy, smoothness, least, rows, columns, blur, self.significance, not last, found, scores
            )
            if valid is not None and not valid.all():
                _lower_scores_near_gaps(scores[:-1, :-1], valid, blur, self.significance)
            needed = max((_EVIDENCE_AT_COARSEST if last else _EVIDENCE) * min(blur, room), 1.5 if last else 5)
            new = compiled(ridges.link)(scores, self.significance - 0.3, needed, shortest, cells[count:])
            compiled(ridges.record_and_erase)(cells[count : count + new], blur, gx, gy, least, found)
            count += new
        # Thinning in row-major order gives the same result in a tile as in the whole image.
        cells = np.sort(cells[:count])
        compiled(ridges.thin)(cells, found)
        filled, ends = compiled(ridges.bridges)(cells, found).T
        np.maximum.at(found.ravel(), filled, found.ravel()[ends])
        compiled(ridges.thin)(np.sort(np.append(filled, ends)), found)
        return np.asarray(found[:-1, :-1])


def _lower_scores_near_gaps(scores: Array, valid: Array, blur: float, significance: float) -> None:
    """Near a gap a Gaussian averages pixels with their own mirror images, which leaves more noise."""
    share = _blur((~valid).astype(np.float32), blur)
    # On a straight border half the weight lies in the gap, and the variance of the noise is doubled.
    scores /= np.sqrt(1 + 2 * share)
    scores[(share > 0.5) | ((share > 0) & (scores <= significance))] = 0


def _border_noise(length: int, blur: float) -> Array:
    """The factor by which smoothed noise grows near the ends of a line, where pixels count twice."""
    images = int(4 * blur / length) + 1
    shifts = length * np.arange(-images, images + 1)
    near = np.arange(min(length, math.ceil(6 * blur)))
    variance = np.full(length, np.exp(-((shifts / blur) ** 2)).sum())
    twice = np.exp(-((np.add.outer(near + 0.5, shifts) / blur) ** 2)).sum(axis=1)
    variance[near] = variance[-1 - near] = variance[0] + twice
    return np.asarray(np.sqrt(variance))


def contrast_maps(image: Array, law: NoiseLaw, min_contrast: float) -> list[Array]:
    """Four float32 maps of a 2-D image, which is mirrored at its borders.

    They are the contrast along the rows and down the columns, in standard deviations of the noise; the
    smoothness, whose local mean measures the noise; and the least contrast that counts as an edge.
    """
    sigma = law.sigma(law.centre)
    # Intensities are in units of the noise, and measured from the median to keep small steps on an offset.
    decay, median, darkest = law.decay / sigma, abs(law.centre) / sigma, law.darkest / sigma
    gain = decay + median
    # In an image that is mostly texture, such as a photograph, faint steps are texture too.
    texture = float(np.interp(law.texture, [0.2, 0.35], [1, 8]))
    floor, slope = min_contrast * texture * law.span / 10 / sigma, min_contrast * texture**0.25
    state, maps = steady_state(), [np.empty(image.shape, np.float32) for _ in range(4)]
    padded, height = np.pad(image, 2, "symmetric"), max(_STRIP // image.shape[1], 16)
    for top in range(0, len(image), height):
        u = np.subtract(padded[top : top + height + 4], law.centre, dtype=float)
        with np.errstate(over="ignore"):
            u = (u * math.copysign(1 / sigma, law.centre)).clip(-_LARGEST, _LARGEST).astype(np.float32)
        smooth = _binomial(_binomial(u).T).T
        light = abs(smooth + median)
        gx, gy, smoothness, least = (plane[top : top + height] for plane in maps)
        for out, x, level in (gx.T, smooth[1:-1].T, light[1:-1].T), (gy, smooth[:, 1:-1], light[:, 1:-1]):
            # Two neighbouring cells have the same inhibition, and a cell's state is linear in its input.
            # So the difference of their states is the state for the difference of their inputs.
            contrast = state(x[1:] - x[:-1], decay, (level[1:] + level[:-1]) / 2)
            np.multiply(contrast[1:] + contrast[:-1], gain / 2, out=out)
        light = light[1:-1, 1:-1]
        # 1 / (1 + the mixed difference) is hardly changed by an edge.
        mixed = abs(np.diff(np.diff(u[2:-1, 2:-1], axis=1), axis=0))
        smoothness[:] = 1 / (1 + state(mixed * (gain / law.roughness), decay, light))
        least[:] = state(gain * (floor + slope * np.maximum(light - darkest, 0)), decay, light)
    return maps


def _binomial(u: Array) -> Array:
    """`u` blurred by [1 2 1] / 4 along its first axis, without the first and last rows."""
    return np.asarray(0.25 * (u[:-2] + u[2:]) + 0.5 * u[1:-1])


def _blur(values: Array, scale: float, odd_axis: int | None = None) -> Array:
    """A float32 map blurred by a Gaussian of width `scale`.

    The map is mirrored at its borders. Along `odd_axis` the mirror image is negated, as a gradient's is.
    """
    reach = round(2.8 * scale)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / scale) ** 2)

    def blur(tile: Array) -> Array:
        for axis, length in enumerate(tile.shape):
            margin = reach if axis == odd_axis else 0
            if margin:
                tile = np.pad(tile, [(margin * (k == axis),) * 2 for k in (0, 1)], "symmetric")
                tile.swapaxes(0, axis)[np.arange(-margin, length + margin) // length % 2 == 1] *= -1
            tile = correlate(tile, np.expand_dims(weights / weights.sum(), 1 - axis))
            tile = tile[:, margin : margin + length] if axis else tile[margin : margin + length]
        return tile

    return tiled(blur, values, reach, np.float32, area=2**19)
