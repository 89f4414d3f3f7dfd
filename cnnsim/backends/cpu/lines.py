"""Arithmetic on `n` cells in a line. `real` is ``np.float32`` or ``np.float64``, of `item` bytes.

`sources` is the address of a table that holds the addresses of the lines to read.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnnsim.backends.cpu.plan import tap_at
from cnnsim.jit.primitives import inline, jit, pointer
from cnnsim.jit.simd import LANES, add_neighbours, load, multiply_add, splat, store


def _blockwise(block: Callable[..., Any]) -> Callable[..., None]:
    """Extend `block`, which gives the lanes that lie `offset` bytes into the sources, to a whole line."""
    block = inline(block)

    def line(out: int, sources: int, offset: int, weights: Any, n: int, item: int, real: Any) -> None:
        table, whole = pointer(sources, np.int64), n - n % LANES
        for i in range(0, whole * item, LANES * item):
            store(out + i, LANES, block(table, offset + i, weights, i, LANES, real))
        if whole < n:
            i = whole * item
            store(out + i, n - whole, block(table, offset + i, weights, i, n - whole, real))

    line.__qualname__ = block.__qualname__
    return inline(line)


@_blockwise
def combine(sources: Any, offset: int, mix: Any, done: int, n: int, real: Any) -> Any:
    """The sum of lines with the weights of `mix`."""
    total = splat(real(0))
    for k in range(mix.count):
        total = multiply_add(splat(real(mix.weight[k])), load(sources[k] + offset, n, real), total)
    return total


@_blockwise
def correlate(sources: Any, offset: int, link: Any, done: int, n: int, real: Any) -> Any:
    """A shared kernel's sum. Each load serves three adjacent weights, as unaligned loads are slow."""
    west = centre = east = splat(real(0))
    before = after = real(0)
    for k in range(link.count):
        tap, cells = tap_at(link.taps, k), pointer(sources[k] + offset, real)
        values = load(sources[k] + offset, n + 1, real)
        west = multiply_add(splat(real(tap.west)), values, west)
        centre = multiply_add(splat(real(tap.centre)), values, centre)
        east = multiply_add(splat(real(tap.east)), values, east)
        before += real(tap.west) * cells[-1]
        after += real(tap.east) * cells[LANES]
    return add_neighbours(centre, before, west, east, after)


@_blockwise
def correlate_varying(sources: Any, offset: int, weights: Any, done: int, n: int, real: Any) -> Any:
    """The sum with a line of weights for each source: their number, the first, and the bytes between them."""
    (count, first, stride), total = weights, splat(real(0))
    for k in range(count):
        total = multiply_add(
            load(first + k * stride + done, n, real), load(sources[k] + offset, n, real), total
        )
    return total


@inline
def copy(out: int, source: int, n: int, item: int, real: Any) -> None:
    """Copy a line."""
    whole = n - n % LANES
    for i in range(0, whole * item, LANES * item):
        store(out + i, LANES, load(source + i, LANES, real))
    if whole < n:
        store(out + whole * item, n - whole, load(source + whole * item, n - whole, real))


@jit
def gather(out: int, link: Any, signal: int, first: int, n: int, real: Any) -> None:
    """Multiply `n` rows of a sparse matrix, from row `first`, by `signal`."""
    starts, columns = pointer(link.starts, np.uint32), pointer(link.columns, np.uint32)
    target, weights, values = pointer(out, real), pointer(link.weights, real), pointer(signal, real)
    for i in range(n):
        total = real(0)
        for k in range(starts[first + i], starts[first + i + 1]):
            total += weights[k] * values[columns[k]]
        target[i] = total


@inline
def magnitude(value: float) -> Any:
    """The bits of ``abs(value)``. As integers they keep their order, vectorise, and put NaN on top."""
    return np.float64(value).view(np.int64) & 0x7FFF_FFFF_FFFF_FFFF


@jit
def measure(
    gauge: Any, reading: Any, error: int, state: int, start: int, sizes: int, n: int, real: Any
) -> None:
    """Raise the maxima in `gauge` to those of this line, and update the cells' `sizes` if there are any.

    Sizes follow the step's `start`, which stands even if the step is rejected.
    """
    errors, states, own = pointer(error, real), pointer(state, real), pointer(sizes or start, real)
    relative, absolute, peak = gauge.relative, gauge.absolute, gauge.peak
    floor, most, fade = reading.floor, reading.most, real(reading.fade)
    if sizes:
        starts = pointer(start, real)
        for i in range(n):
            # The small term keeps a size from fading into the subnormal numbers, which are slow.
            own[i] = max(fade * own[i] + real(4) * np.finfo(real).tiny, abs(starts[i]))
    for i in range(n):
        size = floor + abs(states[i]) + min(abs(own[i]), most)
        relative = max(relative, magnitude(errors[i] / size))
        absolute = max(absolute, magnitude(errors[i]))
        peak = max(peak, magnitude(states[i]))
    gauge.relative, gauge.absolute, gauge.peak = relative, absolute, peak
