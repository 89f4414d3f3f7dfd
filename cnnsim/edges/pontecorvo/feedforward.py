"""Compiled loops that run a feedforward cell in four directions, a few lines at a time, within the cache.

The two passes of a feedforward detector over an image: one for its statistics, and one for its map.
"""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike

from cnnsim.backends.cpu.kernels import kernel
from cnnsim.edges.pixels import pixels
from cnnsim.edges.pontecorvo.directional import Moments
from cnnsim.jit.cache import compiled
from cnnsim.jit.primitives import OPTIONS, call, inline, pointer, primitive
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Equation
from cnnsim.model.values import Array, aligned
from cnnsim.parallel.threads import available_threads, thread_map, threads

#: Weights are taken this many at a time, padded with zeros.
GROUP = 5
#: Lines and their margins are multiples of this many numbers, so that the cells start on a cache line.
ALIGN = 16
#: The lines of the workspace: these, then the cell's parameters, the last inputs and what those send.
TABLE, PARTIAL, BEST, PARAMETERS = range(4)
#: The product of two numbers within this factor of 1 keeps its digits in single precision.
RANGE = 1e18


def _reduction(function: Any) -> Any:
    """Compile `function` for use by compiled code, with sums free to be taken in vector lanes."""
    options = OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


@primitive
def _prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, which need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(function, [builder.inttoptr(args[0], byte), flag(0), flag(2), flag(1)])
        return context.get_dummy_value()

    return numba.void(numba.int64), generate


@inline
def _fetch(row: Any, width: int, start: int, out: Any, n: int, stored: Any, real: Any, narrow: bool) -> bool:
    """Copy `n` pixels from `start`, repeating the border. Return whether all are black or within range."""
    source, line = pointer(row, stored), pointer(out, real)
    first, last, sound = max(-start, 0), min(width - start, n), True
    least, most = (real(1 / RANGE), real(RANGE)) if narrow else (real(0), real(np.inf))
    for i in range(first):
        line[i] = source[0]
    for i in range(first, last):
        pixel = source[start + i]
        line[i] = value = real(pixel)
        sound &= (pixel == stored(0)) | (value >= least) & (value < most)
    for i in range(last, n):
        line[i] = source[width - 1]
    return sound


@inline
def _group(lines: Any, w: Any, k: int, partial: Any, real: Any) -> Any:
    """What `_inhibition` needs for the group of weights from `k`."""
    a, b, c = pointer(lines[0], real), pointer(lines[1], real), pointer(lines[2], real)
    d, e = pointer(lines[3], real), pointer(lines[4], real)
    return partial, a, b, c, d, e, w[k], w[k + 1], w[k + 2], w[k + 3], w[k + 4], k > 0


@inline
def _inhibition(group: Any, i: int) -> Any:
    partial, a, b, c, d, e, wa, wb, wc, wd, we, later = group
    own = wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i] + we * e[i]
    return own + partial[i] if later else own


@inline
def _state(u: Any, decay: Any, inhibition: Any) -> Any:
    """Pontecorvo 1998, eq. 4.6."""
    return u / (decay + inhibition)


@_reduction
def _accumulate(u: Any, decay: Any, group: Any, n: int, sums: Any, real: Any) -> None:
    """Update the count, mean and summed squares in `sums` by the cells with both light and inhibition."""
    count = total = squares = zero = real(0)
    # Counting from a typical state keeps the digits of a small spread.
    for i in range(0 if sums[0] else n):
        if u[i] != 0 and _inhibition(group, i) > 0:
            sums[1] = _state(u[i], decay, _inhibition(group, i))
            break
    pivot = real(sums[1])
    for i in range(n):
        inhibition = _inhibition(group, i)
        counted = (u[i] != zero) & (not inhibition <= zero)
        step = _state(u[i], decay, inhibition) - pivot
        step = step if counted else zero
        count += real(1) if counted else zero
        total += step
        squares += step * step
    before = sums[1] - pivot
    whole = sums[0] * before + total
    after = whole / max(sums[0] + count, 1.0)
    sums[2] += squares + sums[0] * before * before - whole * after
    sums[0], sums[1] = sums[0] + count, pivot + after


@inline
def _outdo(best: Any, u: Any, decay: Any, group: Any, mean: float, gain: float, n: int, first: bool) -> None:
    for i in range(n):
        score = (_state(u[i], decay, _inhibition(group, i)) - mean) * gain
        best[i] = score if first | (score > best[i]) else best[i]


def sweep(
    image: Array,
    box: tuple[int, int, int, int],
    cell: tuple[int, float],
    work: Array,
    radius: int,
    steps: Array,
    weights: Array,
    scales: Array,
    sums: Array,
    strength: Array,
    marks: Array,
) -> bool:
    """Run the cells in `box` (top, bottom, left, right), and fill whichever of the last three is not empty.

    `cell` holds the address of the compiled `send` (0 if it sends its input), and the decay. `steps`
    holds the offset (down, right) of each weight in each direction, and `scales` each direction's mean, gain
    and threshold. The result is whether every pixel read was finite and not negative.
    If `work` is narrower than `image`, they must also be black or within `RANGE`, or the run stops.
    """
    (top, bottom, left, right), send, real = box, cell[0], work.dtype.type
    decay, narrow = real(cell[1]), work.itemsize < image.itemsize
    n, ring, stride, size = right - left, 2 * radius + 1, work.strides[0], work.itemsize
    parameters, above = len(work) - 2 * ring - PARAMETERS, radius if len(steps) > 2 else 0
    base, pixels = np.int64(work.ctypes.data), np.int64(image.ctypes.data)
    inputs = base + (PARAMETERS + parameters) * stride + (radius + -radius % ALIGN) * size
    sent = inputs + ring * stride if send else inputs
    partial = pointer(base + PARTIAL * stride, real)
    best, w = pointer(base + BEST * stride, real), pointer(np.int64(weights.ctypes.data), real)
    address = base + TABLE * stride
    table, lines = pointer(address, np.int64), pointer(address + 8 * (parameters + 2), np.int64)
    for k in range(parameters):
        table[1 + k] = base + (PARAMETERS + k) * stride
    sound, share = True, (n + 2 * radius) * image.itemsize // len(steps) + 16
    for newest in range(top - above, bottom + above):
        start = newest % ring * stride - radius * size
        source = pixels + min(max(newest, 0), len(image) - 1) * image.strides[0]
        span = image.shape[1], left - radius, inputs + start, n + 2 * radius
        sound &= _fetch(source, *span, image.dtype.type, real, narrow)
        if narrow and not sound:
            break
        if send:
            table[0], table[parameters + 1] = inputs + start, sent + start
            call(send, address, n + 2 * radius, 0)
        row = newest - above
        if row < top:
            continue
        slot = row % ring
        u = pointer(inputs + slot * stride, real)
        ahead = source + 2 * image.strides[0] + (left - radius) * image.itemsize
        for direction in range(len(steps)):
            # The processor does not foresee the jump to a tile's next row. Its queue holds only part of one.
            for offset in range(direction * share, (direction + 1) * share, 64):
                _prefetch(ahead + offset)
            for first in range(0, len(weights), GROUP):
                for k in range(GROUP):
                    other = slot + steps[direction, first + k, 0]
                    other += ring if other < 0 else -ring if other >= ring else 0
                    lines[k] = sent + other * stride + steps[direction, first + k, 1] * size
                group = _group(lines, w, first, partial, real)
                # The last group is weighed in the loop that divides, which hides that work.
                if first + GROUP < len(weights):
                    for i in range(n):
                        partial[i] = _inhibition(group, i)
                elif sums.size:
                    moments = pointer(np.int64(sums.ctypes.data) + direction * sums.strides[0], np.float64)
                    _accumulate(u, decay, group, n, moments, real)
                else:
                    mean, gain = scales[0, direction], scales[1, direction]
                    _outdo(best, u, decay, group, mean, gain, n, direction == 0)
        if strength.size:
            values = pointer(np.int64(strength.ctypes.data) + row * strength.strides[0], real)
            for i in range(n):
                values[left + i] = best[i]
        if marks.size:
            marked = pointer(np.int64(marks.ctypes.data) + row * marks.strides[0], np.uint8)
            threshold = scales[2, 0]
            for i in range(n):
                marked[left + i] = best[i] > threshold
    return sound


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
