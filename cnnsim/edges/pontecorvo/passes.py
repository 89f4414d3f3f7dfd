"""The two passes of a feedforward detector over an image: one for its statistics, and one for its map."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.backends.cpu.kernels import kernel
from cnnsim.edges.pixels import pixels
from cnnsim.edges.pontecorvo.loops import ALIGN, GROUP, PARAMETERS, RANGE, sweep
from cnnsim.edges.pontecorvo.moments import Moments
from cnnsim.jit.cache import compiled
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Equation
from cnnsim.model.values import Array, aligned
from cnnsim.parallel.threads import available_threads, thread_map, threads

#: A tile's height, and its width in bytes: short lines stay in the cache, and long ones cost fewer calls.
_ROWS, _BYTES = 512, 4096
#: Below this many pixels, starting threads costs more than it saves.
_ALONE = 300_000
#: With a spread of this share of the mean, single precision gives the strength to about 1e-4.
_SPREAD = 0.005
_CAMERA = (np.uint8, np.uint16)
_DIRECTIONS = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


def unconverted(image: ArrayLike) -> Array:
    """Like `pixels`, but leaving a camera's integers alone, and the check for NaN to the first pass."""
    if type(image) is np.ndarray and image.dtype in _CAMERA and image.ndim in (1, 2) and image.size:
        return image
    return pixels(image, check=False)


@functools.cache
def _send(equation: Equation, real: str) -> int:
    """The address of the loop that gives what a cell sends, or 0 if that is its input."""
    if equation.sends == (equation.input,):
        return 0
    return kernel((equation.input,), equation.parameters, (), equation.sends, (equation.input,), real).send


class Passes:
    """A feedforward `cell`, inhibited by the kernel `line` in each direction, on an `unconverted` image."""

    def __init__(self, cell: Shunting, line: Array, image: Array, real: type | None = None) -> None:
        self._shape, self._real = image.shape, np.dtype(real or np.result_type(image, np.float32))
        # Read-only, so that one compiled version serves every array.
        self._image = np.ascontiguousarray(np.atleast_2d(image)).view()
        self._image.flags.writeable = False
        self._cell = _send(cell.equation, self._real.name), float(cell.decay)
        self._radius, taps = len(line) // 2, np.flatnonzero(line)
        size = len(taps) + -len(taps) % GROUP
        offsets, self._weights = np.zeros(size, int), np.zeros(size, self._real)
        offsets[: len(taps)], self._weights[: len(taps)] = taps - self._radius, line[taps]
        self._parameters = np.array([getattr(cell, symbol.name) for symbol in cell.equation.parameters])
        self._steps = _DIRECTIONS[: 2 * image.ndim, None] * offsets[:, None]

    @classmethod
    def rounded(cls, cell: Shunting, line: Array, image: Array) -> "tuple[Passes, Moments] | None":
        """Passes over a large float64 image in float32, and their statistics, if that moves only ties."""
        numbers = np.append(line[line > 0], cell.decay)
        if (
            image.dtype != float
            or image.size < _ALONE
            or not 1 / RANGE < min(numbers) <= max(numbers) < RANGE
        ):
            return None
        if cell.equation.sends != (cell.equation.input,):
            return None
        moments, sound = (passes := cls(cell, line, image, np.float32)).measure()
        spread = np.sqrt(np.abs(moments.squares) / np.maximum(moments.count, 1))
        resolved = (spread > np.maximum(_SPREAD * moments.mean, 1 / RANGE)) & (spread < RANGE)
        return (passes, moments) if sound and resolved.all() else None

    def measure(self, inside: tuple[slice, ...] = ()) -> tuple[Moments, bool]:
        """The statistics of the cells `inside`, and whether their pixels are all finite and not negative."""
        parts, sound = self._run(inside, np.empty((0, 0), self._real), np.empty((0, 0), bool), None)
        with np.errstate(invalid="ignore", over="ignore"):
            return Moments.pooled(*parts.transpose(2, 0, 1)), sound

    def apply(self, moments: Moments, threshold: float | None = None) -> Array:
        """The strength or, given a `threshold`, where the strength exceeds it."""
        mean, spread = moments.scales(self._real)
        with np.errstate(over="ignore"):
            scales = np.array([mean, 1 / spread, np.full(len(mean), threshold or 0.0)], self._real)
        strength = np.empty(self._image.shape if threshold is None else (0, 0), self._real)
        marks = np.empty((0, 0) if threshold is None else self._image.shape, bool)
        self._run((), strength, marks, scales)
        return (strength if threshold is None else marks).reshape(self._shape)

    def _run(
        self, inside: tuple[slice, ...], strength: Array, marks: Array, scales: Array | None
    ) -> tuple[Array, bool]:
        slices = (slice(None),) * (2 - len(self._shape)) + inside + (slice(None),) * 2
        rows, columns = (range(size)[part] for size, part in zip(self._image.shape, slices, strict=False))
        band = _BYTES // self._real.itemsize if len(rows) > 1 else 1 << 16
        boxes = [
            (top, min(top + _ROWS, rows.stop), left, min(left + band, columns.stop))
            for top in rows[::_ROWS]
            for left in columns[::band]
        ]
        parts = np.zeros((len(boxes), len(self._steps) if scales is None else 0, 3))
        scales = np.empty((0, 0), self._real) if scales is None else scales
        fixed = PARAMETERS + len(self._parameters)
        width, margin = (size + -size % ALIGN for size in (min(len(columns), band), self._radius))
        shape = (fixed + 4 * self._radius + 2, width + 2 * margin)

        def task(k: int) -> bool:
            work = aligned(shape).reshape(-1).view(self._real)[: shape[0] * shape[1]].reshape(shape)
            work[PARAMETERS:fixed] = self._parameters[:, None]
            weights = (self._radius, self._steps, self._weights)
            return bool(
                compiled(sweep)(
                    self._image, boxes[k], self._cell, work, *weights, scales, parts[k], strength, marks
                )
            )

        with threads(1 if self._image.size < _ALONE else available_threads()):
            return parts, all(thread_map(task, range(len(boxes))))
