"""Compiled loops that run a feedforward cell in four directions, a few lines at a time, within the cache."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir

from cnnsim.jit.primitives import OPTIONS, call, inline, pointer, primitive
from cnnsim.model.values import Array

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
