"""Numba's options, and raw pointers for compiled code. Unlike arrays, they cost nothing to pass or slice."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds only; the other fast-math flags would hide NaN and infinity.
OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}
_first_byte = ctypes.c_char.from_buffer


def address(array: Any) -> int:
    """``array.ctypes.data``, which takes four times as long. A small run needs some forty addresses."""
    try:
        return ctypes.addressof(_first_byte(array))
    except (TypeError, ValueError):
        # It is read-only, empty or not contiguous.
        return int(array.ctypes.data)


def jit(function: Function) -> Function:
    """Compile `function` for use by other compiled code."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS))


def inline(function: Function) -> Function:
    """Like `jit`, and merged into its callers."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, forceinline=True, **wrappers, **OPTIONS))


def splice(function: Function) -> Function:
    """Like `inline`, but never compiled on its own, which shortens the compilation of deep call chains."""
    return cast(Function, numba.njit(function, inline="always", **OPTIONS))


def shared(function: Function) -> Function:
    """Leave `function` as it is for Python, and let compiled code call it too."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A Numba intrinsic: `definition` takes types, and returns a signature and a code generator."""
    return cast(Callable[..., Any], intrinsic(definition))


@primitive
def pointer(typing: Any, address: Any, kind: Any) -> Any:
    """``pointer(address, np.float64)[i]`` reads or writes the number ``i`` places after `address`."""
    result = numba.types.CPointer(kind.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(numba.int64, kind), generate


@primitive
def call(typing: Any, function: Any, integers: Any) -> Any:
    """Call the generated code at the address `function` with a tuple of `integers` as its arguments."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(integers))
        values = [builder.extract_value(args[1], k) for k in range(len(integers))]
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.types.UniTuple(numba.int64, len(integers))), generate


@inline
def magnitude(value: float) -> Any:
    """The bits of ``abs(value)``. As integers they keep their order, vectorise, and make NaN the largest."""
    return np.float64(value).view(np.int64) & 0x7FFF_FFFF_FFFF_FFFF


def records(dtype: np.dtype[Any]) -> Callable[[int, int], Any]:
    """A function of an address and an index, which gives that entry of an array of `dtype`."""
    result = numba.from_dtype(dtype)

    @primitive
    def entry(typing: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            offset = builder.mul(args[1], args[1].type(dtype.itemsize))
            return builder.inttoptr(builder.add(args[0], offset), context.get_value_type(result))

        return result(numba.int64, numba.int64), generate

    return entry
