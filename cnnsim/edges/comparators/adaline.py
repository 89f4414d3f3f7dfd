"""The ADALINE detector (Pontecorvo 1998, 2.5.5.1)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.comparators.slopes import normalised, rms_slope, white_noise
from cnnsim.edges.detectors import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, count, not_negative, number, positive

#: One of each pair of templates, for edges at 0, 45, 90 and 135 degrees. 0 is "don't care".
TEMPLATES = np.array(
    [
        [[1, 0, -1], [1, 0, -1], [1, 0, -1]],
        [[1, 1, 0], [1, 0, -1], [0, -1, -1]],
        [[1, 1, 1], [0, 0, 0], [-1, -1, -1]],
        [[0, 1, 1], [-1, 0, 1], [-1, -1, 0]],
    ]
)
#: Pixels in a tile whose intermediate arrays stay in the cache.
_TILE = 2**16


@dataclass(frozen=True, kw_only=True)
class Adaline(Detector):
    """Match each 3 x 3 window, quantised about its mean to -1, 0 and 1, against edge templates.

    Parameters
    ----------
    amplitude, noise
        The height 2E of the edges sought and the deviation of the noise, in the image's units.
        Both are estimated by default.
    probability
        The share of pixels expected on edges.
    matches
        How many of a template's six elements must agree.
    threshold
        The quantiser's dead band, in multiples of ``probability * noise**2 / E + E / 2``.
    """

    amplitude: float | None = None
    noise: float | None = None
    probability: float = 0.1
    matches: int = 5

    chunked: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.amplitude is not None:
            positive(self.amplitude, "amplitude")
        if self.noise is not None:
            not_negative(self.noise, "noise")
        if not 0 <= number(self.probability, "probability") <= 1:
            raise ValueError(f"probability: must lie between 0 and 1, got {self.probability:g}")
        if not 4 <= count(self.matches, "matches") <= 6:
            raise ValueError(f"matches: must be 4, 5 or 6, to take in both sides, got {self.matches}")

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        array, span = normalised(image)
        if not span:
            return array
        noise = white_noise(array, valid) if self.noise is None else self.noise / span
        if self.amplitude is None:
            # A step spans at most the image's range, however many steps there are.
            half = min(max(2.5 * rms_slope(array, valid), 3 * noise), 0.5) or 0.5
        else:
            half = self.amplitude / span / 2
        band = self.probability * noise**2 / half + half / 2
        return tiled(lambda block: self._margin(block) / band, array, 1, array.dtype, area=_TILE)

    def choose_threshold(self, strength: Array) -> float:
        return 1.0

    def _margin(self, block: Array) -> Array:
        """The widest dead band at which some template still has enough matches."""
        padded = np.pad(np.atleast_2d(block), 1, mode="edge")
        rows, columns = padded.shape[0] - 2, padded.shape[1] - 2
        window = [padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3)]
        mean = sum(window) / 9
        sides = {1: [pixel - mean for pixel in window], -1: [mean - pixel for pixel in window]}
        best = np.zeros_like(mean)
        for template in np.concatenate([TEMPLATES, -TEMPLATES]).reshape(-1, 9):
            worst: list[Array] = []
            for place in np.flatnonzero(template):
                value = sides[template[place]][place]
                for rank, held in enumerate(worst):
                    worst[rank], value = np.minimum(held, value), np.maximum(held, value)
                worst = [*worst, value][: 7 - self.matches]
            np.maximum(best, worst[-1], out=best)
        return np.asarray(best).reshape(block.shape)
