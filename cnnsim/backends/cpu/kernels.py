"""Prints a cell's expressions as two loops over a line, and compiles them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.printing.pycode import PythonCodePrinter

from cnnsim.jit.cache import load
from cnnsim.model.activations import Expr
from cnnsim.model.equation import unsupported
from cnnsim.model.lookup import Row, as_program

_HEAD = """\
import math
from numpy import dtype, float64, int64
from cnnsim.backends.cpu import entry
from cnnsim.backends.cpu.splines import spline_function
from cnnsim.jit import elementary
from cnnsim.jit.cache import cached_cfunc
from cnnsim.jit.primitives import OPTIONS, pointer
real = dtype({real!r}).type
"""
_ENGINE = """
@cached_cfunc("void(int64, int64, int64, int64, int64)", **OPTIONS)
def enter(tasks, plan, thread, call, repeat):
    entry.enter(tasks, plan, thread, call, repeat, real)
"""
_LOOP = """
@cached_cfunc("void(int64, int64, int64)", **OPTIONS)
def {name}(address, n, uniform):
    table = pointer(address, int64)
{pointers}
{body}
"""


class _Printer(PythonCodePrinter):  # type: ignore[misc]
    """Casts every constant, so that float32 arithmetic stays float32."""

    def _number(self, expr: Expr) -> str:
        return f"real({float(expr)!r})"

    _print_Float = _print_Integer = _print_Rational = _print_Half = _print_Zero = _print_NumberSymbol = (
        _number
    )

    def _own(self, expr: Expr) -> str:
        return f"real(elementary.{type(expr).__name__}({self._print(expr.args[0])}))"

    _print_exp = _print_expm1 = _print_tanh = _own

    def _print_Indexed(self, expr: Expr) -> str:
        return f"{expr.base}[{expr.indices[0]}]"

    def _print_sign(self, expr: Expr) -> str:
        x = self._print(expr.args[0])
        return f"(real({x} > 0) - real({x} < 0))"

    def _print_Pow(self, expr: Expr, rational: bool = False) -> str:
        base = self._print(expr.base)
        if expr.exp.is_negative:
            return f"(real(1) / {self._print_Pow(sympy.Pow(expr.base, -expr.exp, evaluate=False))})"
        if expr.exp == sympy.S.Half:
            return f"math.sqrt({base})"
        return f"(({base}) ** ({expr.exp if expr.exp.is_Integer else self._print(expr.exp)}))"


@dataclass(frozen=True, eq=False)
class Kernel:
    """The addresses of a cell's compiled loops, and how many lines of each kind they take."""

    send: int
    rate: int
    states: int
    fields: int
    couplings: int
    #: For each coupling, the state that it sends unchanged, which `send` leaves out; or None.
    direct: tuple[int | None, ...]
    real: str


@functools.cache
def entry_point(real: str) -> Callable[[int, int, int, int, int], None]:
    """`entry.enter` for the float type `real`. Calling it releases the GIL."""
    function: Callable[..., None] = load(_HEAD.format(real=real) + _ENGINE).enter.ctypes
    return function


@functools.cache
def kernel(
    states: tuple[Expr, ...],
    fields: tuple[Expr, ...],
    sums: tuple[Expr, ...],
    sends: tuple[Expr, ...],
    results: tuple[Expr, ...],
    real: str,
    constants: tuple[Expr, ...] = (),
) -> Kernel:
    """Compile `sends`, of the states and fields, and `results`, of those and the sums.

    The fields that are `constants` are read once for a line if the plan says that they are uniform.
    """
    direct = tuple(states.index(send) if send in states else None for send in sends)
    computed = [send if state is None else None for send, state in zip(sends, direct, strict=True)]
    loops = _loop("send", states + fields, computed) + _loop(
        "rate", states + fields + sums, results, constants
    )
    module = load(_HEAD.format(real=real) + loops)
    return Kernel(module.send.address, module.rate.address, len(states), len(fields), len(sums), direct, real)


def _loop(name: str, symbols: Sequence[Expr], exprs: Sequence[Expr], constants: Sequence[Expr] = ()) -> str:
    # Users' names never reach the source.
    plain = {symbol: sympy.Symbol(f"v{k}", real=True) for k, symbol in enumerate(symbols)}
    show: Any = _Printer({"fully_qualified_modules": True, "strict": True}).doprint
    steps, results = as_program([expr.xreplace(plain) for expr in exprs if expr is not None])
    tables, assignments = "", []
    try:
        for step, value in steps:
            if isinstance(value, Row):
                tables += f"{name}{step} = spline_function({value.key!r}, {value.orders})\n"
                arguments = "".join(f"float64({show(argument)}), " for argument in value.arguments)
                assignments.append(f"{step} = {name}{step}(({arguments}))")
            else:
                assignments.append(f"{step} = {show(value)}")
        values = [expr is not None and show(results.pop(0)) for expr in exprs]
    except NotImplementedError as error:
        raise unsupported(error) from None
    pointers = [f"    line{k} = pointer(table[{k}], real)" for k in range(len(symbols) + len(exprs))]
    stores = [f"line{k}[i] = {value}" for k, value in enumerate(values, start=len(symbols)) if value]

    def loop(fixed: Sequence[Expr]) -> list[str]:
        before = [f"v{k} = line{k}[0]" for k, symbol in enumerate(symbols) if symbol in fixed]
        inside = [f"v{k} = line{k}[i]" for k, symbol in enumerate(symbols) if symbol not in fixed]
        return [*before, "for i in range(n):", *_indented(inside + assignments + stores)]

    body = (
        ["if uniform:", *_indented(loop(constants)), "else:", *_indented(loop(()))] if constants else loop(())
    )
    return tables + _LOOP.format(name=name, pointers="\n".join(pointers), body="\n".join(_indented(body)))


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
