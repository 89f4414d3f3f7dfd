"""SIMD vectors of `LANES` numbers, held in registers.

A compiler vectorises only the innermost loop, which in a weighted sum runs over the terms. With explicit
vectors the sum stays in registers for any number of terms, so no kernel depends on the template.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import models, register_model

from cnnsim.jit.primitives import primitive

LANES = 32
_INT = ir.IntType(32)


class _Lanes(numba.types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


register_model(_Lanes)(_Model)


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


def _below(builder: Any, count: Any) -> Any:
    numbers = ir.VectorType(_INT, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", numbers, _repeat(builder, builder.trunc(count, _INT)))


def _llvm(builder: Any, name: str, vector: Any, result: Any, args: list[Any]) -> Any:
    full = "llvm." + name.format(f"v{LANES}{vector.element.intrinsic_name}")
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full), args)


@primitive
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _Lanes(value)(value), lambda context, builder, signature, args: _repeat(builder, args[0])


@primitive
def load(typing: Any, address: Any, count: Any, kind: Any) -> Any:
    """`count` numbers from `address`, and zero in the other lanes."""
    lanes = _Lanes(kind.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(lanes)
        operands = [builder.inttoptr(args[0], vector.as_pointer()), _INT(1), _below(builder, args[1])]
        return _llvm(builder, "masked.load.{}.p0", vector, vector, [*operands, vector(None)])

    return lanes(numba.int64, numba.int64, kind), generate


@primitive
def store(typing: Any, address: Any, count: Any, lanes: Any) -> Any:
    """Write the first `count` lanes to `address`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[2].type
        operands = [
            args[2],
            builder.inttoptr(args[0], vector.as_pointer()),
            _INT(1),
            _below(builder, args[1]),
        ]
        _llvm(builder, "masked.store.{}.p0", vector, ir.VoidType(), operands)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64, lanes), generate


@primitive
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _llvm(builder, "fmuladd.{}", args[0].type, args[0].type, list(args))

    return a(a, b, c), generate


@primitive
def add_neighbours(typing: Any, centre: Any, before: Any, west: Any, east: Any, after: Any) -> Any:
    """``centre[i] + west[i - 1] + east[i + 1]``; `before` and `after` are the numbers past the ends."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def shifted(low: Any, high: Any, by: int) -> Any:
            return builder.shuffle_vector(low, high, ir.VectorType(_INT, LANES)(list(range(by, by + LANES))))

        total = builder.fadd(args[0], shifted(_repeat(builder, args[1]), args[2], LANES - 1))
        return builder.fadd(total, shifted(args[3], _repeat(builder, args[4]), 1))

    return centre(centre, before, west, east, after), generate
