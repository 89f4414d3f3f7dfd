"""The default detector: a shunting front end, then ridges that are significant at some scale."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import memory
from cnnsim.edges.default import front_end, ridges
from cnnsim.edges.default.noise_law import WIDEST_GRAIN, NoiseLaw, noise_law
from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid, masked, unmasked
from cnnsim.edges.pixels import pixels, scene
from cnnsim.edges.tiles import tiled
from cnnsim.jit.cache import compiled
from cnnsim.model.values import Array, finite, not_negative, positive
from cnnsim.parallel.threads import available_threads

if TYPE_CHECKING:
    from cnnsim.model.network import Network

MAX_SCALE = 32
# The variance, in pixels², that the front end's own averaging adds to a scale.
_OWN_BLUR = 0.7
# The scale over which noise is measured locally.
_CLUTTER = 8.0
# The evidence that a chain needs, for each pixel of scale. Fine scales pass on what they doubt.
_SURE, _ENOUGH = 14.0, 3.5
_TILE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Adaptive(Detector):
    """Thin, linked edges, each found at the finest scale at which it stands out of the noise.

    Parameters
    ----------
    scales
        The widths, in pixels, of the Gaussians that pool the cells' outputs.
    significance
        How many standard deviations of the pooled noise each edge pixel must stand above its surroundings.
    min_contrast
        The faintest step that counts however clean the image is, as a share of the brightness above the
        darkest region plus a tenth of the image's range.
    threshold
        Keep only steps higher than this many standard deviations of a pixel's noise. By default all.
    """

    scales: tuple[float, ...] = (1.2, 2.2, 4.0)
    significance: float = 3.1
    min_contrast: float = 0.04

    chunked: ClassVar[bool] = True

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
        """How far a pixel can affect the map, once the noise law is fixed."""
        blurs = [math.sqrt(scale**2 + _OWN_BLUR + WIDEST_GRAIN**2) for scale in self.scales]
        looks = (3 + 2 * ridges.FLANK) * sum(blurs) + sum(ridges.FOOT + ridges.TAILS * b for b in blurs[:-1])
        return math.ceil(3 * _CLUTTER + looks + ridges.LONG * len(blurs) + ridges.GAP + ridges.TAIL)

    @property
    def _depth(self) -> int:
        # Further in, only a chain's evidence could tell, and `reach` would be many times as costly.
        return math.ceil(max(3 * _CLUTTER, 8 * self.scales[-1]))

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The height of the step at each edge pixel, in standard deviations of the noise; zero elsewhere."""
        return self._map(image, None, valid)

    def _marks(self, image: ArrayLike, valid: Valid) -> Array:
        return self._map(image, self.threshold or 0.0, valid)

    def _map(self, image: ArrayLike, threshold: float | None, valid: Valid) -> Array:
        """The strength, or where it exceeds `threshold`."""
        array = scene(image)
        law = noise_law(np.atleast_2d(array), valid)

        def tile(block: Array) -> Array:
            values, shown = unmasked(np.atleast_2d(block))
            strength = self.apply(np.ascontiguousarray(values), law, shown).reshape(block.shape)
            return strength if threshold is None else strength > threshold

        dtype = np.float32 if threshold is None else bool
        return tiled(tile, masked(array, valid), self.reach, dtype, area=_TILE, strips=available_threads())

    def choose_threshold(self, strength: Array) -> float:
        return 0.0

    def networks(self, image: ArrayLike) -> list[tuple["Network", Array]]:
        """The front end's arrays, two for each axis, and the input that they receive.

        Along an axis, the first array's state at ``k`` less the second's at ``k - 1`` is the contrast.
        """
        from scipy.ndimage import correlate1d

        from cnnsim.model.cells import Shunting
        from cnnsim.model.lattice import Lattice
        from cnnsim.model.network import Network

        u = pixels(image).astype(float)
        cell = Shunting(decay=noise_law(np.atleast_2d(u)).decay, activation="abs(x)", feedforward=True)
        for axis in range(u.ndim):
            u = correlate1d(u, [0.25, 0.5, 0.25], axis)
        lines = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5]])
        kernels = lines if u.ndim == 1 else [*lines[:, :, None], *lines[:, None]]
        return [(Network(cell, Lattice(u.shape), inhibition=kernel), u) for kernel in kernels]

    def apply(self, block: Array, law: NoiseLaw, valid: Valid = None) -> Array:
        """`strength` for a contiguous 2-D part of an image whose noise follows `law`."""
        height, width = block.shape
        memory.require(32 * block.size, f"detecting edges in {height} x {width} pixels", "use a Dask array")
        maps = np.empty((5, height, width), np.float32)
        gx, gy, spare, least, calm = maps
        compiled(front_end.contrasts)(block, *front_end.units(law, self.min_contrast), maps)
        smooth = compiled(front_end.smooth)
        smooth(spare, _gaussian(_CLUTTER), 1, 1, calm)
        (found, scores), done = np.zeros((2, height + 1, width + 1), np.float32), 0.0
        cells, count = np.empty(gx.size, np.int64), 0
        # A narrow image has no room for long chains.
        room = min(height, width) / 8
        shortest = min(math.ceil(room), 5)
        for scale in self.scales:
            weights, done = _gaussian(math.sqrt(scale**2 - done**2)), scale
            smooth(gx, weights, 1, -1, spare)
            smooth(gy, weights, -1, 1, gx)
            gx, gy, spare = spare, gx, gy
            last = scale == self.scales[-1]
            blur = math.sqrt(scale**2 + _OWN_BLUR + law.grain**2)
            rows, columns = (
                _mirrored(height, blur) / (math.sqrt(8 * math.pi) * blur**2),
                _mirrored(width, blur),
            )
            compiled(ridges.score)(
                gx, gy, calm, least, rows, columns, blur, self.significance, not last, found, scores
            )
            if valid is not None and not valid.all():
                _discount(scores[:-1, :-1], valid, blur, self.significance)
            needed = max((_ENOUGH if last else _SURE) * min(blur, room), 1.5 if last else 5)
            new = compiled(ridges.link)(scores, self.significance - 0.3, needed, shortest, cells[count:])
            compiled(ridges.take)(cells[count : count + new], blur, gx, gy, least, found)
            count += new
        # In reading order, every part of the image is thinned as the whole would be.
        cells = np.sort(cells[:count])
        compiled(ridges.thin)(cells, found)
        filled, ends = compiled(ridges.bridges)(cells, found).T
        np.maximum.at(found.ravel(), filled, found.ravel()[ends])
        compiled(ridges.thin)(np.sort(np.append(filled, ends)), found)
        return np.asarray(found[:-1, :-1])


def _gaussian(scale: float) -> Array:
    reach = round(2.8 * scale)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / scale) ** 2)
    return np.asarray(weights / weights.sum(), np.float32)


def _discount(scores: Array, valid: Array, blur: float, significance: float) -> None:
    """Lower the `scores` in and near gaps, where a Gaussian pools a pixel and also its mirror images."""
    share = np.empty(valid.shape, np.float32)
    compiled(front_end.smooth)(np.asarray(~valid, np.float32, order="C"), _gaussian(blur), 1, 1, share)
    # On a straight border half the weight lies in the gap, and the variance of the noise is doubled.
    scores /= np.sqrt(1 + 2 * share)
    scores[(share > 0.5) | ((share > 0) & (scores <= significance))] = 0


def _mirrored(length: int, blur: float) -> Array:
    """How much a Gaussian's noise rises near the ends of a line, where it pools the same pixels twice."""
    images = int(4 * blur / length) + 1
    shifts = length * np.arange(-images, images + 1)
    near = np.arange(min(length, math.ceil(6 * blur)))
    variance = np.full(length, np.exp(-((shifts / blur) ** 2)).sum())
    twice = np.exp(-((np.add.outer(near + 0.5, shifts) / blur) ** 2)).sum(axis=1)
    variance[near] = variance[-1 - near] = variance[0] + twice
    return np.asarray(np.sqrt(variance))
