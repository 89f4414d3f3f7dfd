"""Complementary outputs and neighbour counting (Pontecorvo 1998, sections 7.5 and 7.6)."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cnnsim.edges.detection import Detector, detector
from cnnsim.edges.nodata import Valid, masked, unmasked
from cnnsim.edges.options import whole
from cnnsim.edges.pixels import lazy_pixels, pixels
from cnnsim.edges.pontecorvo.directional import Directional, oriented
from cnnsim.edges.pontecorvo.shunting import Pontecorvo
from cnnsim.edges.pontecorvo.tracking import check_base
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, count, finite


@dataclass(frozen=True, kw_only=True)
class Complementary(Directional):
    """The difference of two networks that are inhibited from opposite sides (Pontecorvo 1998, 7.5).

    One peaks on the bright side of an edge and the other dips on its dark side, so the difference is larger
    than either. `base` is the `Pontecorvo` detector that gives both; its weights must be one-sided.
    """

    base: Annotated[Pontecorvo, check_base] = field(default_factory=Pontecorvo)

    # These two are not options here. A difference spans one more sample than a response of `base`.
    radius: ClassVar[Any] = property(lambda self: self.base.radius + 1)  # type: ignore[misc]
    decision: ClassVar[str] = "maximum"  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base.symmetric or self.base.decision != "maximum":
            raise ValueError('base: complementary outputs need symmetric=False and decision="maximum"')

    def respond(self, rows: ArrayLike) -> Array:
        """The difference along the last axis, for each row separately. Its first sample is 0."""
        rows = finite(rows, "rows")
        return _subtract(self.base.respond(rows), self.base.respond(rows[..., ::-1])[..., ::-1])

    def responses(self, image: ArrayLike) -> Array:
        """The difference in each of the directions of `base`."""
        return _differences(self.base.responses(image))

    def _block_responses(self, block: ArrayLike) -> Array:
        return _differences(self.base._block_responses(block))

    def calibrate(self, image: ArrayLike) -> "Complementary":
        return self._calibrated(lazy_pixels(image), None)

    def _calibrated(self, image: Array, valid: Valid) -> "Complementary":
        return replace(self, base=self.base._calibrated(image, valid))

    @property
    def reach(self) -> int:
        return self.base.reach + 1

    @property
    def _fill_depth(self) -> int | None:
        return self.base._fill_depth

    def counted(self, image: ArrayLike) -> Array:
        """The differences whose two cells both count in the statistics of `base`."""
        if pixels(image).min() > 0:
            return super().counted(image)
        plain = self.base.counted(image)
        both = plain.copy()
        for direction, cells in enumerate(both):
            oriented(cells, direction)[..., 1:] &= oriented(plain[direction ^ 1], direction)[..., :-1]
        return both

    def choose_threshold(self, strength: Array) -> float:
        return self.base.threshold_for(strength)


def _differences(plain: Array) -> Array:
    found = np.empty_like(plain)
    for d, response in enumerate(found):
        oriented(response, d)[...] = _subtract(oriented(plain[d], d), oriented(plain[d ^ 1], d))
    return found


def _subtract(forward: Array, reverse: Array) -> Array:
    difference = np.zeros_like(forward)
    np.subtract(forward[..., 1:], reverse[..., :-1], out=difference[..., 1:])
    # The two networks add their neighbours in opposite orders, so a flat region leaves rounding error.
    difference *= np.abs(difference) > 1e-6 * np.abs(forward)
    return difference


def prune(edges: ArrayLike, *, size: int = 3, neighbours: int | None = None) -> Array:
    """Keep the pixels of the Boolean map `edges` that have at least `neighbours` other edge pixels nearby.

    They are counted in a window of odd side `size`, at most 15. By default `neighbours` is 2 in an image and
    1 in a signal. Pixels outside the map are not edges.

    Examples
    --------
    >>> prune([1, 0, 0, 1, 1, 0]).astype(int)
    array([0, 0, 0, 1, 1, 0])
    """
    marks = np.asarray(edges)
    if marks.dtype != bool or np.ma.is_masked(edges) or marks.ndim not in (1, 2):
        values = pixels(edges)
        marks = values != 0
        if values[marks].min(initial=np.inf) < values.max() or values.min() < 0:
            raise ValueError("edges: expected a Boolean map, got grey levels; threshold them first")
    needed = _needed(size, neighbours, marks.ndim)
    # The total includes the pixel itself. Adding bytes is much faster than a correlation, and 15 x 15 fits.
    total = np.pad(marks, size // 2).view(np.uint8)
    for axis, length in enumerate(marks.shape):
        total = reduce(np.add, (total[(slice(None),) * axis + (slice(k, k + length),)] for k in range(size)))
    return np.asarray(marks & (total > needed))


@dataclass(frozen=True, kw_only=True)
class NeighbourCounting(Detector):
    """Removes isolated pixels from the edge map of another detector (Pontecorvo 1998, 7.6).

    `base` is any detector or method name, and `threshold` replaces its threshold. `size` and `neighbours`
    are as for `prune`.
    """

    base: Detector | str = "pontecorvo"
    size: int = 3
    neighbours: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        detector(self.base)
        _needed(self.size, self.neighbours, 2)

    @property
    def chunked(self) -> bool:  # type: ignore[override]
        return detector(self.base).chunked

    def strength(self, image: ArrayLike) -> Array:
        strength, valid = unmasked(detector(self.base).strength(image))
        if not (needed := _needed(self.size, self.neighbours, strength.ndim)):
            return masked(strength, valid)
        # A pixel above the threshold is itself one of those in its window.
        lowest = float(strength.min())
        rank = partial(ndimage.rank_filter, rank=-needed - 1, size=self.size, mode="constant", cval=lowest)
        ranked = tiled(lambda block: np.minimum(block, rank(block)), strength, self.size // 2, strength.dtype)
        return masked(ranked, valid)

    def choose_threshold(self, strength: Array) -> float:
        return detector(self.base).threshold_for(strength)

    def __call__(self, image: ArrayLike) -> Array:
        base = detector(self.base)
        if self.threshold is not None:
            base = replace(base, threshold=self.threshold)
        pruned = partial(prune, size=self.size, neighbours=self.neighbours)
        return tiled(pruned, base(image), self.size // 2, bool)


def _needed(size: int, neighbours: int | None, ndim: int) -> int:
    whole(3, 15, odd=True)(size, "size")
    if neighbours is not None and count(neighbours, "neighbours") >= size**ndim:
        raise ValueError(f"neighbours: a window of side {size} holds only {size**ndim - 1}, got {neighbours}")
    return ndim if neighbours is None else neighbours
