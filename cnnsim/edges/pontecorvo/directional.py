"""Edge detection by a 1-D operator in four directions (Pontecorvo 1998, section 8.3.1).

A pixel is an edge where some direction's response exceeds that direction's mean by η standard deviations.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid, masked, unmasked
from cnnsim.edges.options import one_of
from cnnsim.edges.pixels import lazy_pixels, pixels
from cnnsim.edges.pontecorvo.design_rules import checked_radius
from cnnsim.edges.tiles import measure_tiles, tiled
from cnnsim.model.values import Array, finite
from cnnsim.parallel.chunks import is_lazy

#: For each precision: a standard deviation below this fraction of the mean is rounding error.
_RESOLUTION = {"float32": 1e-6, "float64": 1e-9}


@dataclass(frozen=True)
class Moments:
    """For each direction: the number of responses, their mean, and their sum of squared deviations.

    Adding the moments of two blocks gives those of both together.
    """

    count: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, responses: Array, counted: Array | bool = True) -> "Moments":
        """The moments of those `responses` that are `counted`. The first axis is the direction."""
        axes = tuple(range(1, responses.ndim))
        count = np.broadcast_to(counted, responses.shape).sum(axes)
        mean = responses.sum(axes, float, where=counted) / np.maximum(count, 1)
        deviations = responses - np.expand_dims(mean, axes)
        return cls(count, mean, np.square(deviations, out=deviations).sum(axes, where=counted))

    @classmethod
    def pooled(cls, count: Array, mean: Array, squares: Array) -> "Moments":
        """Combine the moments of several parts, which are stacked along the first axis."""
        overall = (count * mean).sum(0) / np.maximum(count.sum(0), 1)
        return cls(count.sum(0), overall, (squares + count * (mean - overall) ** 2).sum(0))

    def __add__(self, other: "Moments") -> "Moments":
        return self.pooled(*np.stack([list(vars(self).values()), list(vars(other).values())], axis=1))

    def scales(self, real: DTypeLike = float) -> tuple[Array, Array]:
        """μ and φ of the threshold μ + ηφ. For a constant response, μ is raised above its rounding error."""
        spread = np.sqrt(np.maximum(self.squares, 0) / np.maximum(self.count, 1))
        least = _RESOLUTION[np.dtype(real).name] * np.abs(self.mean)
        floor = np.where((spread == 0) & (least == 0), 1, least)
        return self.mean + least * (spread < least), np.maximum(spread, floor)


#: The default η. The thesis chooses one for each image.
MULTIPLIER = 2.0


def oriented(array: Array, direction: int) -> Array:
    """A view of `array` whose last axis runs rightwards, leftwards, downwards or upwards: 0 to 3."""
    return (array.T if direction > 1 else array)[..., :: -1 if direction % 2 else 1]


def crossings(deviations: Array) -> Array:
    """Half the rise to each sample that ends an upward zero crossing along the last axis; 0 elsewhere."""
    before, after, rises = deviations[..., :-1], deviations[..., 1:], np.zeros_like(deviations)
    rises[..., 1:] = np.where((before < 0) & (after >= 0), (after - before) / 2, 0)
    return rises


@dataclass(frozen=True, kw_only=True)
class Directional(Detector):
    """Marks the pixels where a 1-D operator, in any direction, exceeds its mean by η deviations.

    A subclass implements `respond`. To work in blocks that overlap by `reach`, call `calibrate` on the
    whole image, add up what `measure` gives for the blocks, and `apply` the sum to each block.

    Parameters
    ----------
    threshold
        The multiplier η; 2 by default.
    radius
        The number of samples that the operator uses on either side, r.
    decision
        "maximum" looks for peaks, and "zero-crossing" for steep rises through the mean.
    """

    radius: Annotated[int, checked_radius] = 5
    decision: Annotated[str, one_of(("maximum", "zero-crossing"))] = "maximum"

    chunked = True
    _usual = MULTIPLIER

    def respond(self, rows: ArrayLike) -> Array:
        """Apply the operator along the last axis, to each row separately. It peaks on a rising edge."""
        raise NotImplementedError

    def calibrate(self, image: ArrayLike) -> "Directional":
        """A copy in which every estimated value, such as the noise level, is fixed from `image`."""
        return self

    def _calibrated(self, image: Array, valid: Valid) -> "Directional":
        """`calibrate` on the `valid` pixels of a filled image."""
        return self.calibrate(image)

    @property
    def reach(self) -> int:
        """The distance in pixels over which one pixel can affect the result of `apply`."""
        return self.radius + (self.decision == "zero-crossing")

    def responses(self, image: ArrayLike) -> Array:
        """The responses to edges that rise rightwards, leftwards and, in an image, downwards and upwards."""
        image = pixels(image)
        operator, found = self.calibrate(image), np.empty((2 * image.ndim, *image.shape))
        for direction, response in enumerate(found):
            oriented(response, direction)[...] = operator.respond(oriented(image, direction))
        return found

    def counted(self, image: ArrayLike) -> Array:
        """A Boolean mask of the `responses` that enter the mean and standard deviation; by default all."""
        return np.ones((), bool)

    def moments(self, responses: Array, image: ArrayLike | None = None) -> Moments:
        """The statistics of `responses` that set the threshold. With `image`, only of those `counted`."""
        return Moments.of(responses, True if image is None else self.counted(image))

    def standardise(self, responses: Array, moments: Moments) -> Array:
        """The strength: for each pixel, the largest η at which some direction marks it as an edge."""
        best = np.full(responses.shape[1:], -np.inf)
        for direction, (response, mean, spread) in enumerate(zip(responses, *moments.scales(), strict=True)):
            score, turned = oriented((response - mean) / spread, direction), oriented(best, direction)
            np.maximum(turned, score if self.decision == "maximum" else crossings(score), out=turned)
        return best

    def measure(self, block: ArrayLike, inside: tuple[slice, ...] = (), valid: Valid = None) -> Moments:
        """The statistics of the `valid` responses in ``block[inside]``, the block without its overlap."""
        responses, part = self._block_responses(block), (slice(None), *inside)
        counted = self.counted(block) if valid is None else self.counted(block) & valid
        return Moments.of(responses[part], np.broadcast_to(counted, responses.shape)[part])

    def apply(self, block: ArrayLike, moments: Moments) -> Array:
        """The strength in a block, given the statistics of the whole image."""
        return self.standardise(self._block_responses(block), moments)

    def _block_responses(self, block: ArrayLike) -> Array:
        """The `responses` of a block, without the checks that make sense only for a whole image."""
        return self.responses(block)

    def _whole_moments(self, image: Array, valid: Valid) -> Moments:
        """What `measure` gives for a whole image. For a Dask array it is summed over the tiles."""
        if not is_lazy(image):
            return self.measure(image, (), valid)

        def tile(block: Array, inside: tuple[slice, ...]) -> Moments:
            values, shown = unmasked(block)
            return self.measure(values, inside) if shown is None else self.measure(values, inside, shown)

        moments = reduce(Moments.__add__, measure_tiles(tile, masked(image, valid), self.reach))
        if not np.isfinite(moments.squares).all():
            raise ValueError("image: the responses are not finite; scale it down, or change the activation")
        return moments

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        if valid is None and not is_lazy(image):
            responses = self.responses(image)
            return self.standardise(responses, self.moments(responses, image))
        fixed = self._calibrated(image := lazy_pixels(image), valid)
        apply = partial(fixed.apply, moments=fixed._whole_moments(image, valid))
        return tiled(apply, image, fixed.reach) if is_lazy(image) else apply(image)

    def peaks(self, rows: ArrayLike) -> Array:
        """What `locate` maximises along each row, without the r samples at either end."""
        rows, r = finite(rows, "rows"), self.radius
        if not rows.ndim or rows.shape[-1] <= 2 * r:
            raise ValueError(f"rows: need more than {2 * r} samples for radius {r}, got shape {rows.shape}")
        inside = self.respond(rows)[..., r:-r]
        if self.decision == "zero-crossing":
            return crossings(inside - inside.mean(axis=-1, keepdims=True))
        return inside

    def locate(self, rows: ArrayLike) -> Array:
        """Locate one rising edge in each row, at least r samples from either end.

        The result is the index of the first sample after the edge.
        """
        return np.asarray(self.peaks(rows).argmax(axis=-1) + self.radius)
