"""The ADALINE and Hopfield detectors (Pontecorvo 1998, section 2.5.5)."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cnnsim.edges.comparators import classical
from cnnsim.edges.detection import Detector
from cnnsim.edges.nodata import Valid, fill_gaps
from cnnsim.edges.options import between
from cnnsim.edges.pixels import pixels
from cnnsim.edges.tiles import tiled
from cnnsim.model.cells import HopfieldTank
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, not_negative, positive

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
        The height 2E of the edges sought and the standard deviation of the noise, in the image's units.
        Both are estimated by default.
    probability
        The fraction of pixels expected on edges.
    matches
        How many of a template's six elements must agree.
    threshold
        The quantiser's dead band, in multiples of ``probability * noise**2 / E + E / 2``.
    """

    amplitude: Annotated[float | None, positive] = None
    noise: Annotated[float | None, not_negative] = None
    probability: Annotated[float, between(0, 1)] = 0.1
    matches: int = 5

    chunked = True
    _usual = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 4 <= count(self.matches, "matches") <= 6:
            raise ValueError(f"matches: must be 4 to 6, to span both sides of an edge, got {self.matches}")

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        array, span = classical.normalised(image)
        if not span:
            return array
        noise = classical.white_noise(array, valid) if self.noise is None else self.noise / span
        if self.amplitude is None:
            # A step spans at most the image's range, however many steps there are.
            half = min(max(2.5 * classical.rms_slope(array, valid), 3 * noise), 0.5) or 0.5
        else:
            half = self.amplitude / span / 2
        band = self.probability * noise**2 / half + half / 2
        return tiled(lambda block: self._margin(block) / band, array, 1, array.dtype, area=_TILE)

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


#: What a neighbour along the edge adds to a neuron's input, as a fraction of the level.
_SUPPORT = 0.25
#: Neighbours compete where the line between them is within 45 degrees of the gradient, or nearly.
_ACROSS = 0.75
#: How much a neuron's input falls for each unit by which a competing neighbour's log slope is greater.
_FLANK = 10.0


class Neurons(NamedTuple):
    """A `network`, its `input` and its `start`, with one neuron for each pixel that is true in `where`."""

    network: Network
    input: Array
    start: Array
    where: Array


@dataclass(frozen=True, kw_only=True)
class Hopfield(Detector):
    """Neurons driven by the slope support each other along an edge and compete across it.

    The strength is a neuron's output, from 0 to 1, after `t_end` time constants. A neuron on its own turns on
    where the slope, after a Gaussian blur of `sigma` pixels, exceeds `level` times its root mean square.
    """

    sigma: Annotated[float, classical.check_sigma] = 1.5
    level: Annotated[float, positive] = 1.5
    t_end: Annotated[float, positive] = 20.0

    _usual = 0.5

    def neurons(self, image: ArrayLike) -> Neurons | None:
        """The network for `image`, or ``None`` if no pixel is steep enough to need a neuron."""
        return self._neurons(*fill_gaps(image, None))

    def _neurons(self, image: ArrayLike, valid: Valid) -> Neurons | None:
        smooth = classical.smoothed(pixels(image), self.sigma, valid) / self.level
        slopes = np.sqrt(classical.squared_slope(smooth))
        # Below this, the support of both neighbours on a contour cannot turn a neuron on.
        where = slopes > np.exp(-2 * _SUPPORT)
        if valid is not None:
            where &= valid
        if not where.any():
            return None
        grey = smooth[where].astype(float)
        weights, drive = _wiring(np.atleast_2d(where), grey, slopes[where].astype(float))
        needed = drive > -2 * _SUPPORT
        if not needed.any():
            return None
        where[where.copy()] = needed
        weights, drive, grey = weights[needed][:, needed], drive[needed], grey[needed]
        cell = HopfieldTank()
        # The output starts at the normalised grey level, so the bright side wins a tie.
        start = cell.width * np.arctanh(0.99 * (2 * grey / smooth.max() - 1))
        return Neurons(Network.from_matrices(cell, feedback=weights), drive, start, where)

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        from cnnsim.solvers.simulate import simulate

        neurons = self._neurons(image, valid)
        strength = np.zeros(np.shape(image))
        if neurons:
            network, drive, start, where = neurons
            run = simulate(network, drive, t_end=self.t_end, x0=start, t_eval=[self.t_end], rtol=1e-3)
            strength[where] = run.output[-1]
        return strength


def _wiring(where: Array, grey: Array, slopes: Array) -> tuple[sparse.csr_array, Array]:
    """The symmetric weights, from how fast `grey` changes between neighbours, and the inputs."""
    rows, columns = np.nonzero(where)
    index = np.full(np.add(where.shape, 2), -1, np.int32)
    index[rows + 1, columns + 1] = np.arange(len(rows))
    parts, drive = [], np.log(slopes)
    steepest = drive.copy()
    for down, right in (0, 1), (1, 0), (1, 1), (1, -1):
        other = index[rows + 1 + down, columns + 1 + right]
        i = np.flatnonzero(other >= 0)
        j = other[i]
        rate = np.abs(grey[i] - grey[j]) / np.hypot(down, right)
        across = rate > _ACROSS * (slopes[i] + slopes[j]) / 2
        for one, rival in (i[across], j[across]), (j[across], i[across]):
            steepest[one] = np.maximum(steepest[one], drive[rival])
        # This inhibition switches off the weaker neuron even if both its neighbours along the edge are on.
        inhibition = np.minimum(drive[i], drive[j]) + 4 * _SUPPORT
        parts.append((np.where(across, -inhibition, _SUPPORT), i, j))
    weight, i, j = (np.concatenate(part) for part in zip(*parts, strict=True))
    upper = sparse.csr_array((weight, (i, j)), shape=(len(rows), len(rows)))
    return upper + upper.T, drive - _FLANK * (steepest - drive)
