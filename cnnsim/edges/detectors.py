"""What all detectors share."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.methods import check_switches
from cnnsim.edges.nodata import Valid, interior, masked, split
from cnnsim.model.values import Array, number


@dataclass(frozen=True, kw_only=True)
class Detector:
    """A method of edge detection with its options. Call it on an image for the Boolean edge map.

    A subclass gives `strength` and `choose_threshold`. Pixels without data are filled before the first
    sees the image, and are masked in what the second receives.
    """

    #: ``None`` leaves the choice to the detector.
    threshold: float | None = None

    #: Whether `strength` and a call take a Dask array, and give one.
    chunked: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_switches(self)
        if self.threshold is not None:
            object.__setattr__(self, "threshold", number(self.threshold, "threshold"))

    def strength(self, image: ArrayLike) -> Array:
        """A map whose values exceed ``t`` just where the detector finds edges with ``threshold=t``.

        For an image with gaps in its data it is a masked array, which hides the gaps and their border.
        """
        filled, valid = split(image, self._depth)
        strength = self._strength(filled, valid)
        if valid is None:
            return strength
        return masked(np.where(inner := interior(valid), strength, -np.inf), inner)

    def choose_threshold(self, strength: Array) -> float:
        """The threshold to use when none is given."""
        raise NotImplementedError

    def threshold_for(self, strength: Array) -> float:
        """The `threshold`, or else the one chosen for `strength`."""
        return self.choose_threshold(strength) if self.threshold is None else self.threshold

    def __call__(self, image: ArrayLike) -> Array:
        filled, valid = split(image, self._depth)
        marks = self._marks(filled, valid)
        return marks if valid is None else marks & interior(valid)

    @property
    def _depth(self) -> int | None:
        """How far into a gap the fill matters to the pixels outside; ``None`` if there is no limit."""
        return 2 * (getattr(self, "reach", 16) + 1) if self.chunked else None

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        """The `strength` of a filled image, by the statistics of its `valid` pixels."""
        raise NotImplementedError

    def _own_strength(self, image: ArrayLike, valid: Valid) -> Array:
        """`_strength`, or the `strength` of a user's subclass that has one."""
        inherited = type(self).strength is Detector.strength
        return self._strength(image, valid) if inherited else self.strength(image)

    def _marks(self, image: ArrayLike, valid: Valid) -> Array:
        """The edge map of a filled image, by the statistics of its `valid` pixels."""
        strength = self._own_strength(image, valid)
        return strength > self.threshold_for(masked(strength, valid))
