"""Compiled look-ups in a `Spline`, for a block of cells at a time.

A look-up is three short loops, each with independent iterations. The first finds the intervals and the
weights, with one cell in each SIMD lane. The second interpolates, with one column in each lane. The third
transposes the results, so that the arithmetic which follows has one cell in each lane again.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numpy.polynomial import Polynomial

from cnnsim.jit.primitives import primitive
from cnnsim.model.lookup import SPLINES
from cnnsim.model.values import Array

#: The most cells in one look-up.
BLOCK = 64
_LANES = 8
# The four cubic B-splines on one interval, by powers of the position in it.
_BASIS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_DOUBLE, _INDEX, _INT = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR, _INDICES = ir.VectorType(_DOUBLE, _LANES), ir.VectorType(_INDEX, _LANES)
_FUSE = ("contract",)


@primitive
def block_buffer(typing: Any, count: Any) -> Any:
    """Room on the stack for `count` blocks of float64. The compiler knows that it overlaps nothing else."""
    if not isinstance(count, numba.types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(_DOUBLE, count.literal_value * BLOCK))
        memory.align = 64
        return builder.bitcast(memory, _DOUBLE.as_pointer())

    return numba.types.CPointer(numba.float64)(count), generate


def scratch_blocks(axes: int) -> int:
    """The blocks of scratch memory that a look-up in a table with so many `axes` needs."""
    return _LANES + 4 * axes + 1


@functools.cache
def _packed(key: str, columns: tuple[int, ...]) -> tuple[str, Array]:
    """The linker's name for a copy of some columns, and that copy. No row crosses a cache line."""
    coefficients = SPLINES[key].coefficients
    shape = (*coefficients.shape[:-1], 1 << (len(columns) - 1).bit_length())
    raw = np.zeros(math.prod(shape) + 8)
    table = raw[-raw.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)
    table[..., : len(columns)] = coefficients[..., columns]
    # The linker finds the table by this name, so cached machine code holds no address.
    binding.add_symbol(symbol := "_".join(map(str, ["cnnsim_spline", key, *columns])), table.ctypes.data)
    return symbol, table


@functools.cache
def spline_function(key: str, orders: tuple[int, ...], columns: tuple[int, ...]) -> Callable[..., Any]:
    """The Numba intrinsic ``look_up(results, arguments, scratch, cells)``, for derivatives of these `orders`.

    It reads one block for each argument, and writes one for each of the `columns`.
    """
    parts = {k: _packed(key, columns[k : k + _LANES]) for k in range(0, len(columns), _LANES)}

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        results, arguments, rows, cells = args
        weights = builder.gep(rows, [_INT(_LANES * BLOCK)])
        starts = builder.bitcast(builder.gep(weights, [_INT(4 * len(orders) * BLOCK)]), _INDEX.as_pointer())
        with cgutils.for_range_slice(builder, _INT(0), cells, _INT(_LANES)) as (cell, _):
            start = _INDICES(None)
            for axis, count in enumerate(SPLINES[key].coefficients.shape[:-1]):
                x = builder.load(_at(builder, arguments, _VECTOR, cell, axis * BLOCK))
                index, four = _locate(builder, x, *SPLINES[key].axes[axis][1:], count - 3, orders[axis])
                start = builder.add(builder.mul(start, _INDICES([count] * _LANES)), index)
                for k, weight in enumerate(four, start=4 * axis):
                    builder.store(weight, _at(builder, weights, _VECTOR, cell, k * BLOCK))
            builder.store(start, _at(builder, starts, _INDICES, cell))
        for first, (symbol, table) in parts.items():
            # A narrow row would leave most lanes empty, so its last axis is interpolated after transposing.
            width = table.shape[-1]
            late = 4 * width <= _LANES
            count = 4 * width if late else width
            _interpolate(builder, rows, count, symbol, table.shape, starts, weights, cells)
            with cgutils.for_range_slice(builder, _INT(0), cells, _INT(_LANES)) as (cell, _):
                offset = builder.mul(cell, _INT(count))
                found = [builder.load(_at(builder, rows, _VECTOR, offset, k * _LANES)) for k in range(count)]
                found = _transpose(builder, found)
                if late:
                    last = range(4 * len(orders))[-4:]
                    four = [builder.load(_at(builder, weights, _VECTOR, cell, k * BLOCK)) for k in last]
                    found = [_dot(builder, four, found[k::width]) for k in range(width)]
                for k, column in enumerate(found[: len(columns) - first], start=first):
                    builder.store(column, _at(builder, results, _VECTOR, cell, k * BLOCK))
        return context.get_dummy_value()

    @primitive
    def look_up(typing: Any, results: Any, arguments: Any, scratch: Any, cells: Any) -> Any:
        return numba.void(results, arguments, scratch, numba.int64), generate

    return look_up


def _at(builder: Any, base: Any, kind: Any, index: Any, offset: int = 0) -> Any:
    """A pointer to a `kind` at ``base[index + offset]``."""
    return builder.bitcast(builder.gep(builder.gep(base, [index]), [_INT(offset)]), kind.as_pointer())


def _locate(builder: Any, x: Any, low: float, high: float, intervals: int, order: int) -> tuple[Any, Any]:
    """The index of the first of four coefficients, and their weights, which are NaN out of range."""

    def constant(value: float) -> Any:
        return _VECTOR([float(value)] * _LANES)

    scale = intervals / (high - low)
    place = builder.fmul(builder.fsub(x, constant(low)), constant(scale))
    inside = builder.and_(
        builder.fcmp_ordered(">=", place, constant(0)), builder.fcmp_ordered("<", place, constant(intervals))
    )
    index = builder.fptosi(builder.select(inside, place, constant(0)), _INDICES)
    fraction = builder.select(inside, builder.fsub(place, builder.sitofp(index, _VECTOR)), constant(np.nan))
    weights = []
    for basis in _BASIS:
        # A constant weight still multiplies the fraction by 0, which passes NaN on.
        factors = np.r_[Polynomial(basis * scale**order).deriv(order).coef, [0] * (order > 2)]
        weight = constant(factors[-1])
        for factor in factors[-2::-1]:
            weight = builder.fadd(builder.fmul(weight, fraction, flags=_FUSE), constant(factor), flags=_FUSE)
        weights.append(weight)
    return index, weights


def _interpolate(
    builder: Any,
    rows: Any,
    count: int,
    symbol: str,
    shape: Sequence[int],
    starts: Any,
    weights: Any,
    cells: Any,
) -> None:
    """Write `count` numbers for each cell to `rows`: one row of the table `symbol`, or four adjacent rows."""
    row, axes = ir.VectorType(_DOUBLE, count), len(shape) - 1 - (count > shape[-1])
    table = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, _DOUBLE, symbol)
    with cgutils.for_range(builder, cells) as loop:
        start = builder.zext(builder.load(_at(builder, starts, _INDEX, loop.index)), _INT)
        start = builder.mul(start, _INT(shape[-1]))
        factors = [
            _broadcast(builder, row, builder.load(_at(builder, weights, _DOUBLE, loop.index, k * BLOCK)))
            for k in range(4 * axes)
        ]

        def along(axis: int, offset: int) -> Any:
            if axis == axes:
                return builder.load(_at(builder, table, row, start, offset), align=8)
            terms = [along(axis + 1, offset + k * math.prod(shape[axis + 1 :])) for k in range(4)]
            return _dot(builder, factors[4 * axis : 4 * axis + 4], terms)

        builder.store(along(0, 0), _at(builder, rows, row, builder.mul(loop.index, _INT(count))))


def _dot(builder: Any, weights: Sequence[Any], values: Sequence[Any]) -> Any:
    terms = (builder.fmul(weight, value, flags=_FUSE) for weight, value in zip(weights, values, strict=True))
    return functools.reduce(functools.partial(builder.fadd, flags=_FUSE), terms)


def _transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """The columns of the rows that `vectors` hold one after another. Their number is a power of two."""
    for _ in range(len(vectors).bit_length() - 1):
        vectors = [
            builder.shuffle_vector(low, high, _INDICES(list(range(odd, 2 * _LANES, 2))))
            for odd in (0, 1)
            for low, high in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors


def _broadcast(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.count)(None))
