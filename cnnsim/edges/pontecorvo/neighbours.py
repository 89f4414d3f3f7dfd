"""Removal of edge pixels that have too few others nearby (Pontecorvo 1998, 7.6)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from cnnsim.edges.detection import detector
from cnnsim.edges.detectors import Detector
from cnnsim.edges.nodata import masked, unmasked
from cnnsim.edges.pixels import pixels
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, count

_LARGEST = 15


def prune(edges: ArrayLike, *, size: int = 3, neighbours: int | None = None) -> Array:
    """The edge pixels that have at least `neighbours` others in the window of side `size` about them.

    The default is 2 in an image and 1 in a signal. Pixels outside the map are not edges.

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
    # The pixel itself is counted too; 15 x 15 fits in a byte.
    total = np.pad(marks, size // 2).view(np.uint8)
    for axis, length in enumerate(marks.shape):
        total = sum(total[(slice(None),) * axis + (slice(k, k + length),)] for k in range(size))  # type: ignore[assignment]
    return np.asarray(marks & (total > needed))


@dataclass(frozen=True, kw_only=True)
class NeighbourCounting(Detector):
    """`prune` applied to the map of `base`, which is any detector or method's name, at this `threshold`."""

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
        return tiled(
            partial(prune, size=self.size, neighbours=self.neighbours), base(image), self.size // 2, bool
        )


def _needed(size: int, neighbours: int | None, ndim: int) -> int:
    if count(size, "size", 3) % 2 == 0 or size > _LARGEST:
        raise ValueError(f"size: must be odd and at most {_LARGEST}, got {size}")
    if neighbours is not None and count(neighbours, "neighbours") >= size**ndim:
        raise ValueError(f"neighbours: a window of side {size} holds only {size**ndim - 1}, got {neighbours}")
    return ndim if neighbours is None else neighbours
