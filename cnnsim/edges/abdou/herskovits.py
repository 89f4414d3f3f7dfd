"""Herskovits's count of the signs of second differences (Abdou 1978, Appendix D)."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.abdou.fitting import least_contrast
from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid
from cnnsim.edges.options import whole
from cnnsim.edges.pixels import lazy_pixels, pixels
from cnnsim.edges.pontecorvo.design_rules import noise_of_windows, windows
from cnnsim.edges.tiles import tiled
from cnnsim.model.values import Array, not_negative

#: Steps down and to the right, for the directions 0, π/4, π/2 and 3π/4.
_STEPS = ((0, 1), (-1, 1), (-1, 0), (-1, -1))


@dataclass(frozen=True, kw_only=True)
class Herskovits(Detector):
    """Finds where the second difference has one sign on one side and the other sign on the other.

    The strength is |F_S| of eq. D.2 at its local maxima, as a fraction of its largest possible value.

    Parameters
    ----------
    interval
        δ, the spacing of the differences in pixels. In an image, F_S is summed over 2δ + 1 parallel lines.
    cutoff
        α: smaller second differences count as zero.
        If neither this nor `threshold` is given, it is estimated from the image.
    """

    interval: Annotated[int, whole(2, 50)] = 3
    cutoff: Annotated[float | None, not_negative] = None

    chunked = True

    @property
    def reach(self) -> int:
        """The distance in pixels over which one pixel can affect the strength."""
        return 3 * self.interval + 1

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        return tiled(self._peaks, lazy_pixels(image), self.reach)

    def _peaks(self, array: Array) -> Array:
        size, turn, rising = self._best(array)
        centre, peaks = _inner(size, 1), np.zeros(np.atleast_2d(array).shape, bool)
        for k, step in enumerate(_STEPS):
            ahead, behind = _inner(size, 1, step), _inner(size, 1, step, -1)
            # Of two equal neighbours, the one on the bright side is kept.
            tied = (rising & (centre == ahead)) | (~rising & (centre == behind))
            peaks |= (turn == k) & (centre >= ahead) & (centre >= behind) & ~tied
        most = 2 * self.interval * (2 * self.interval + 1) ** (array.ndim - 1)
        return np.asarray((centre * peaks / most).reshape(array.shape))

    def orientation(self, image: ArrayLike) -> Array:
        """The direction from dark to bright, in radians, as a multiple of π/4."""
        array = pixels(image)
        _, turn, rising = self._best(array)
        return np.asarray((turn + ~rising * np.where(turn, -4, 4)).reshape(array.shape) * np.pi / 4)

    def choose_threshold(self, strength: Array) -> float:
        """A value between the side lobes of a step, at 1/2, and its peak."""
        return 0.6 if strength.ndim == 2 else max(0.6, 1 - 0.75 / self.interval)

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        if self.cutoff is not None or self.threshold is not None:
            return super()._edge_map(image, valid)
        array = lazy_pixels(image)
        # A signal has no parallel lines to average out noise, whose second difference has the deviation √6 σ.
        noise = noise_of_windows(windows(array, 5, valid)) if array.ndim == 1 else 0
        return replace(self, cutoff=6**0.5 * max(least_contrast(array, valid), noise))._edge_map(array, valid)

    def _best(self, array: Array) -> tuple[Array, Array, Array]:
        """The largest |F_S| with a margin of one pixel, its direction, and whether the edge rises."""
        delta = self.interval
        # Dividing by 4 keeps the second differences from overflowing.
        padded = np.pad(np.atleast_2d(array), self.reach, "symmetric") / 4
        middle = _inner(padded, delta)
        least = np.maximum(abs(middle) * (64 * np.finfo(array.dtype).eps), np.float64((self.cutoff or 0) / 4))
        shape = _inner(middle, 2 * delta).shape
        best, turn = np.zeros(shape, np.int16), np.zeros(shape, np.int8)
        for k, step in enumerate(_STEPS if array.ndim == 2 else _STEPS[:1]):
            ahead, behind = _inner(padded, delta, step, delta), _inner(padded, delta, step, -delta)
            second = (ahead - middle) + (behind - middle)
            signs = ((second >= least) & (second > 0)).view(np.int8) - ((second <= -least) & (second < 0))
            line = np.zeros(_inner(signs, delta).shape, np.int16)
            for i in range(1, delta + 1):
                line += _inner(signs, delta, step, -i) - _inner(signs, delta, step, i)
            total = np.zeros(shape, np.int16)
            for i in range(-delta, delta + 1) if array.ndim == 2 else [0]:
                total += _inner(line, delta, (step[1], -step[0]), i)
            better = abs(total) > abs(best)
            np.copyto(best, total, where=better)
            np.copyto(turn, k, where=better)
        return abs(best), _inner(turn, 1), _inner(best, 1) >= 0


def _inner(array: Array, margin: int, step: tuple[int, int] = (0, 0), times: int = 1) -> Array:
    """`array` without its `margin`, shifted by `times` times `step`."""
    top, left = margin + step[0] * times, margin + step[1] * times
    return array[top : top + array.shape[0] - 2 * margin, left : left + array.shape[1] - 2 * margin]
