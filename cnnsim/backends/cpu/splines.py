"""Compiled look-ups in a `Spline`. All its columns are interpolated together, as one SIMD vector."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numpy.polynomial import Polynomial

from cnnsim.jit.primitives import primitive
from cnnsim.model.lookup import SPLINES

# The four cubic B-splines on one interval, by powers of the position in it.
_BASIS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_DOUBLE, _INT, _FAST = ir.DoubleType(), ir.IntType(64), ("contract",)


@functools.cache
def spline_function(key: str, orders: tuple[int, ...]) -> Callable[..., Any]:
    """A Numba intrinsic from a tuple of arguments to the tuple of the columns, or of their derivatives."""
    spline, symbol = SPLINES[key], f"cnnsim_spline_{key}"
    # The linker finds the table by this name, so cached machine code holds no address.
    binding.add_symbol(symbol, spline.coefficients.ctypes.data)
    *shape, columns = spline.coefficients.shape
    strides, vector = [stride // 8 for stride in spline.coefficients.strides], ir.VectorType(_DOUBLE, columns)

    def locate(builder: Any, axis: int, x: Any) -> tuple[Any, list[Any]]:
        """The offset of the first of four coefficients, and their weights, which are NaN out of range."""
        (_, low, high), intervals = spline.axes[axis], shape[axis] - 3
        scale = intervals / (high - low)
        place = builder.fmul(builder.fsub(x, _DOUBLE(low)), _DOUBLE(scale))
        inside = builder.and_(
            builder.fcmp_ordered(">=", place, _DOUBLE(0)),
            builder.fcmp_ordered("<", place, _DOUBLE(intervals)),
        )
        index = builder.fptosi(builder.select(inside, place, _DOUBLE(0)), _INT)
        fraction = builder.select(
            inside, builder.fsub(place, builder.sitofp(index, _DOUBLE)), _DOUBLE(np.nan)
        )
        weights = []
        for basis in _BASIS:
            weight = _DOUBLE(0)
            for k, factor in enumerate(
                Polynomial(basis).deriv(orders[axis]).coef[::-1] * scale ** orders[axis]
            ):
                weight = (
                    builder.fadd(builder.fmul(weight, fraction, flags=_FAST), _DOUBLE(factor), flags=_FAST)
                    if k
                    else _DOUBLE(factor)
                )
            weights.append(_broadcast(builder, vector, weight))
        return builder.mul(index, _INT(strides[axis])), weights

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = builder.module.globals.get(symbol) or ir.GlobalVariable(builder.module, _DOUBLE, symbol)
        offsets, weights = zip(
            *(locate(builder, k, builder.extract_value(args[0], k)) for k in range(len(shape))), strict=True
        )
        first = builder.gep(table, [functools.reduce(builder.add, offsets)])

        def interpolate(axis: int, offset: int) -> Any:
            if axis == len(shape):
                return builder.load(
                    builder.bitcast(builder.gep(first, [_INT(offset)]), vector.as_pointer()), align=8
                )
            terms = (
                builder.fmul(weight, interpolate(axis + 1, offset + k * strides[axis]), flags=_FAST)
                for k, weight in enumerate(weights[axis])
            )
            return functools.reduce(functools.partial(builder.fadd, flags=_FAST), terms)

        total = interpolate(0, 0)
        values = [builder.extract_element(total, _INT(k)) for k in range(columns)]
        return context.make_tuple(builder, signature.return_type, values)

    @primitive
    def look_up(typing: Any, arguments: Any) -> Any:
        kind = numba.types.UniTuple
        return kind(numba.float64, columns)(kind(numba.float64, len(shape))), generate

    return look_up


def _broadcast(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))
