"""Arithmetic on one line of cells. `real` is ``np.float32`` or ``np.float64``, of `item` bytes."""

from typing import Any

import numpy as np

from cnnsim.solvers.compiled.lanes import LANES, load, multiply_add, splat, store
from cnnsim.solvers.compiled.memory_access import inline, jit, pointer
from cnnsim.solvers.compiled.plan import term_at


@inline
def _block(out: int, terms: int, count: int, varying: bool, offset: int, n: int, real: Any) -> None:
    total = splat(real(0))
    for k in range(count):
        term = term_at(terms, k)
        weight = load(term.weights + offset, n, real) if varying else splat(real(term.weight))
        total = multiply_add(weight, load(term.source + offset, n, real), total)
    store(out + offset, n, total)


@jit
def combine(out: int, terms: int, count: int, varying: bool, n: int, item: int, real: Any) -> None:
    """Write the weighted sum of `count` lines. Each has one weight or, if `varying`, a line of them."""
    whole = n - n % LANES
    for i in range(0, whole, LANES):
        _block(out, terms, count, varying, i * item, LANES, real)
    if whole < n:
        _block(out, terms, count, varying, whole * item, n - whole, real)


@inline
def copy(out: int, source: int, n: int, real: Any) -> None:
    """Copy a line."""
    target, values = pointer(out, real), pointer(source, real)
    for i in range(n):
        target[i] = values[i]


@jit
def gather(out: int, link: Any, signal: int, first: int, n: int, real: Any) -> None:
    """Multiply `n` rows of a sparse matrix, from row `first`, by `signal`."""
    starts, columns = pointer(link.starts, np.int64), pointer(link.columns, np.uint32)
    target, weights, values = pointer(out, real), pointer(link.weights, real), pointer(signal, real)
    for i in range(n):
        total = real(0)
        for k in range(starts[first + i], starts[first + i + 1]):
            total += weights[k] * values[columns[k]]
        target[i] = total


@inline
def _size(value: float) -> Any:
    """The bits of ``abs(value)``. As integers they keep their order, vectorise, and put NaN on top."""
    return np.float64(value).view(np.int64) & 0x7FFF_FFFF_FFFF_FFFF


@jit
def measure(gauge: Any, error: int, state: int, floor: float, n: int, real: Any) -> None:
    """Raise the maxima in `gauge` to those of this line."""
    errors, states = pointer(error, real), pointer(state, real)
    relative, absolute, peak = gauge.relative, gauge.absolute, gauge.peak
    for i in range(n):
        relative = max(relative, _size(errors[i] / (floor + abs(states[i]))))
        absolute = max(absolute, _size(errors[i]))
        peak = max(peak, _size(states[i]))
    gauge.relative, gauge.absolute, gauge.peak = relative, absolute, peak
