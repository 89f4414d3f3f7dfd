"""Hueckel's fit of an edge or a line to nine coefficients of a disc (Abdou 1978, 2.3 and Appendix A)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.edges.abdou.operators import scaled_tiles
from cnnsim.edges.abdou.thresholds import FAINTEST, step_ceiling
from cnnsim.edges.detection import Detector
from cnnsim.edges.filters import safe_scale
from cnnsim.edges.loops import mask_response
from cnnsim.edges.nodata import Valid, masked, zeroed
from cnnsim.edges.options import whole
from cnnsim.edges.pixels import lazy_pixels, pixels
from cnnsim.edges.tiles import tiled
from cnnsim.jit.cache import compiled
from cnnsim.model.values import Array, positive
from cnnsim.parallel.chunks import is_lazy

_ANGLES = np.arange(32) * np.pi / 32
_LINE_WIDTHS = (1, 2, 3)
#: A disc is smooth shading if a plane leaves less than this fraction of the error that the model leaves.
_SHADING = 0.4
#: The same at the border, as a fraction of the variance of the pixels inside the image.
_SHADING_AT_BORDER = 0.02


def _match(coefficients: Array, ridges: Array, models: Array, out: Array) -> None:
    """For each pixel: the index of the direction, that of the model, and the model's amplitude."""
    turns, size = ridges.shape[2], models.shape[2]
    moments, scores = np.empty((3, turns)), np.empty(size)
    for p in range(coefficients.shape[1]):
        moments.fill(0)
        for k in range(3):
            for i in range(9):
                a = coefficients[i, p]
                for t in range(turns):
                    moments[k, t] += a * ridges[k, i, t]
        turn, most = 0, 0.0
        for t in range(turns):
            energy = moments[0, t] ** 2 + moments[1, t] ** 2 + moments[2, t] ** 2
            if energy > most:
                turn, most = t, energy
        b1, b2, b3 = moments[0, turn], moments[1, turn], moments[2, turn]
        for m in range(size):
            scores[m] = b1 * models[turn, 0, m] + b2 * models[turn, 1, m] + b3 * models[turn, 2, m]
        model, most = 0, 0.0
        for m in range(size):
            if abs(scores[m]) > most:
                model, most = m, abs(scores[m])
        out[0, p], out[1, p], out[2, p] = turn, model, scores[model]


def _clear_border_shading(strength: Array, image: Array, reach: int) -> None:
    """Zero `strength` near the border where the image is a plane, which mirroring turns into a false edge."""
    marked = strength > 0
    marked[slice(reach, -reach) if len(image) > 1 else slice(None), reach:-reach] = False
    rows, columns = np.nonzero(marked)
    offsets = np.arange(-reach, reach + 1)
    y, x = rows[:, None, None] + offsets[:, None], columns[:, None, None] + offsets
    near = y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)
    inside, values = (y == near[0]) & (x == near[1]), image[near].astype(float)

    def direction(z: Array) -> Array:
        z = (z - np.mean(z * inside, (1, 2), where=inside, keepdims=True)) * inside
        norm = np.linalg.norm(z, axis=(1, 2), keepdims=True)
        return np.asarray(z / np.where(norm, norm, 1))

    shading = direction(values / safe_scale(float(abs(values).max(initial=0))))
    # Over a rectangle the two ramps are orthogonal.
    even = sum((shading * direction(z)).sum(axis=(1, 2)) ** 2 for z in (y, x)) > 1 - _SHADING_AT_BORDER
    strength[rows[even], columns[even]] = 0


@dataclass(frozen=True, kw_only=True)
class Hueckel(Detector):
    """Marks the pixels that are crossed by the step, or line, that best fits the disc around them.

    The strength is the root of ``confidence * signal - error`` (eq. A.7), scaled so that
    an ideal central step, or line one pixel wide, gives its height.

    Parameters
    ----------
    size
        The diameter of the disc: an odd number from 5 to 31. The default disc has 69 pixels.
    confidence
        Conf of eq. A.7: the error that is allowed, as a fraction of the signal's power.
    lines
        Fit lines up to three pixels wide as well, and mark those in place of steps.
    """

    size: Annotated[int, whole(5, 31, odd=True)] = 9
    confidence: Annotated[float, positive] = 0.5
    lines: bool = False

    chunked = True

    @property
    def reach(self) -> int:
        """The distance in pixels over which one pixel can affect the strength."""
        return self.size // 2

    @property
    def masks(self) -> Array:
        """H_i of eq. 2.25: a weight times the polynomials of degree 1 to 3 that are orthonormal under it."""
        x, y = self._grid()
        weight = np.maximum(1 - (x * x + y * y) / (self.size / 2 + 0.2) ** 2, 0)
        root = np.sqrt(weight / weight.sum())[:, None]
        powers = np.transpose([x ** (n - k) * y**k for n in range(4) for k in range(n + 1)])
        return np.asarray((root * np.linalg.qr(root * powers)[0]).T[1:].reshape(9, self.size, self.size))

    def _strength(self, image: ArrayLike, valid: Valid = None) -> Array:
        if is_lazy(image):
            return tiled(self._strength, lazy_pixels(image), self.reach)
        array = pixels(image)
        strength = self._fit(array, angles=False)
        _clear_border_shading(np.atleast_2d(strength), np.atleast_2d(array), self.reach)
        return strength

    def _edge_map(self, image: ArrayLike, valid: Valid) -> Array:
        if self.threshold is not None:
            return super()._edge_map(image, valid)
        # The strength is zero at most pixels of any image, so the texture is read from the image itself.
        strength = self._overridden_strength(array := lazy_pixels(image), valid)
        shown = masked(strength, valid)
        needed = max(step_ceiling(array, valid), FAINTEST * float(shown.max()))
        return strength > min(self.choose_threshold(shown), needed)

    def orientation(self, image: ArrayLike) -> Array:
        """The direction from dark to bright in radians, in steps of π/32. For a line, its normal."""
        return self._fit(image, angles=True)

    def choose_threshold(self, strength: Array) -> float:
        """Three times the RMS strength, but no more than half the maximum."""
        strength, _, size = zeroed(strength)
        peak = float(strength.max())
        return peak and peak * min(3 * float(np.sqrt(np.sum((strength / peak) ** 2) / size)), 0.5)

    def _grid(self) -> tuple[Array, Array]:
        rows, columns = np.indices((self.size, self.size), float).reshape(2, -1) - self.reach
        return columns, -rows

    def _models(self, masks: Array) -> tuple[Array, Array, Array, float]:
        """For each direction, a basis of three ridge functions and the unit models in that basis.

        Also which models are marked (those through the centre), and the response to a unit step or line.
        """
        x, y = self._grid()
        quarters = np.arange(-4 * self.reach + 4, 4 * self.reach - 3)
        ridges, models = [], []
        for angle in _ANGLES:
            across = (x * np.cos(angle) + y * np.sin(angle)) / max(abs(np.cos(angle)), abs(np.sin(angle)))
            ridges.append(np.linalg.qr(masks @ across[:, None] ** [1, 2, 3])[0].T)
            past = across[:, None] - quarters / 4 + 0.5
            shapes = [np.clip(past, 0, 1)]
            for width in _LINE_WIDTHS if self.lines else ():
                shapes.append(np.clip(past + width / 2, 0, 1) - np.clip(past - width / 2, 0, 1))
            models.append(ridges[-1] @ masks @ np.hstack(shapes))
        norms = np.linalg.norm(models, axis=1, keepdims=True)
        kind, place = np.divmod(np.arange(norms.shape[2]), len(quarters))
        wanted = (abs(quarters[place]) <= 2) & ((kind > 0) == self.lines)
        scale = norms[0, 0, len(quarters) // 2 + len(quarters) * self.lines]
        return np.transpose(ridges, (1, 2, 0)).copy(), models / norms, wanted, float(scale)

    def _fit(self, image: ArrayLike, *, angles: bool) -> Array:
        array, masks = pixels(image), self.masks
        ridges, models, wanted, gain = self._models(masks.reshape(9, -1))

        def fit(tile: Array, scale: float) -> Array:
            coefficients = np.array([mask_response(tile, mask).ravel() for mask in masks])
            found = np.empty((3, tile.size))
            compiled(_match)(coefficients, ridges, models, found)
            turn, model, amplitude = found
            if angles:
                flip = ((amplitude < 0) & (not self.lines)) * np.where(turn, -np.pi, np.pi)
                return np.asarray(turn * _ANGLES[1] + flip).reshape(tile.shape)
            powers = coefficients**2
            signal, total = amplitude**2, powers.sum(axis=0)
            # Eq. A.1, with rounding error in place of Hueckel's 1.5 grey levels, then A.6 and A.7.
            accepted = total > (16 * np.finfo(array.dtype).eps * tile.ravel()) ** 2
            accepted &= (2 * signal >= total) & wanted[model.astype(int)]
            accepted &= total - powers[0] - powers[1] > _SHADING * (total - signal)
            margin = np.maximum(signal - (total - signal) / self.confidence, 0)
            return np.asarray(np.sqrt(margin) * accepted / gain * scale).reshape(tile.shape)

        return scaled_tiles(fit, array, self.reach)
