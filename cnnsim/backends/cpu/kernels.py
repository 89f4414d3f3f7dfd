"""Prints a cell's expressions as two loops over a line, and compiles them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.printing.pycode import PythonCodePrinter

from cnnsim.backends.cpu.splines import BLOCK, scratch_blocks
from cnnsim.jit.cache import load
from cnnsim.model.activations import Expr, T
from cnnsim.model.equation import unsupported
from cnnsim.model.lookup import Row, as_program

_HEAD = """\
import math
from numpy import dtype, float64, int64
from cnnsim.backends.cpu import entry
from cnnsim.backends.cpu.splines import block_buffer, spline_function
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
_DELAYED = """
from cnnsim.backends.cpu import delayed
@cached_cfunc("void(int64, int64)", **OPTIONS)
def integrate(run, attempts):
    delayed.integrate(run, attempts, real)
"""
_LOOP = """
@cached_cfunc("void(int64, int64, int64)", **OPTIONS)
def {name}(address, n, uniform):
    table = pointer(address, int64)
{pointers}
{body}
"""
_SETTINGS = {"fully_qualified_modules": True, "strict": True}
_TIME = sympy.Symbol("time", real=True)
_Steps = list[tuple[Expr, Expr | Row]]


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

    def _print_Finite(self, expr: Expr) -> str:
        return f"real(elementary.finite({self._print(expr.args[0])}))"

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


class _BlockPrinter(_Printer):
    """For the loops between look-ups, which a call of the C library's logarithm would not let vectorise."""

    _print_log = _Printer._own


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
    #: About how many multiply-adds the loops with look-ups take for each cell. Other loops count as free.
    cost: int


@functools.cache
def entry_point(real: str) -> Callable[[int, int, int, int, int], None]:
    """`entry.enter` for the float type `real`. Calling it releases the GIL."""
    function: Callable[..., None] = load(_HEAD.format(real=real) + _ENGINE).enter.ctypes
    return function


@functools.cache
def delayed_loop(real: str) -> tuple[Callable[[int, int], None], int]:
    """`delayed.integrate` for the float type `real`, and the address of the `entry_point` that it calls."""
    head = _HEAD.format(real=real)
    return load(head + _DELAYED).integrate.ctypes, load(head + _ENGINE).enter.address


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
    send, send_cost = _loop("send", states + fields, computed)
    rate, rate_cost = _loop("rate", states + fields + sums, results, constants)
    module = load(_HEAD.format(real=real) + send + rate)
    counts = len(states), len(fields), len(sums)
    return Kernel(module.send.address, module.rate.address, *counts, direct, real, send_cost + rate_cost)


def _loop(
    name: str, symbols: Sequence[Expr], exprs: Sequence[Expr], constants: Sequence[Expr] = ()
) -> tuple[str, int]:
    """The source of the function `name`, and its `Kernel.cost`. It skips the `exprs` that are None."""
    # Users' names never reach the source.
    plain = {symbol: sympy.Symbol(f"v{k}", real=True) for k, symbol in enumerate(symbols)}
    # The time is one float64, read before the loop, so that the compiler computes its functions only once.
    time = [f"    time = pointer(table[{symbols.index(T)}], float64)[0]"] if T in symbols else []
    names = plain | {T: _TIME}
    wanted = {k: expr.xreplace(names) for k, expr in enumerate(exprs, start=len(symbols)) if expr is not None}
    steps, values = as_program(list(wanted.values()))
    results = dict(zip(wanted, values, strict=True))
    try:
        if any(isinstance(value, Row) for _, value in steps):
            blocks = _Blocks(name, list(plain.values()), steps, results)
            tables, body, cost = blocks.tables, blocks.body, blocks.cost
        else:
            constant = {k: s in constants for k, s in enumerate(symbols) if s != T}
            tables, body, cost = [], _single_loop(constant, steps, results), 0
    except NotImplementedError as error:
        raise unsupported(error) from None
    pointers = [f"    line{k} = pointer(table[{k}], real)" for k in range(len(symbols) + len(exprs))]
    source = _LOOP.format(name=name, pointers="\n".join(pointers + time), body="\n".join(_indented(body)))
    return "\n".join([*tables, source]), cost


def _single_loop(constant: dict[int, bool], steps: _Steps, results: dict[int, Expr]) -> list[str]:
    """One loop over the whole line. `constant` says which operands may be the same for all cells."""
    show: Any = _Printer(_SETTINGS).doprint
    statements = [f"{step} = {show(value)}" for step, value in steps]
    statements += [f"line{k}[i] = {show(value)}" for k, value in results.items()]

    def loop(uniform: bool) -> list[str]:
        before = [f"v{k} = line{k}[0]" for k, fixed in constant.items() if fixed and uniform]
        inside = [f"v{k} = line{k}[i]" for k, fixed in constant.items() if not (fixed and uniform)]
        return [*before, "for i in range(n):", *_indented(inside + statements)]

    if any(constant.values()):
        return ["if uniform:", *_indented(loop(True)), "else:", *_indented(loop(False))]
    return loop(False)


class _Blocks:
    """The source for an equation with look-ups, which takes the line in blocks of cells.

    A look-up cannot be part of a vectorised loop. So loops of arithmetic alternate with look-ups, and the
    *level* of a value is the first loop that can compute it. Values pass between the loops on the stack, and
    so do the results, which spares the compiler from checking whether they overlap the operands.
    """

    def __init__(self, name: str, operands: Sequence[Expr], steps: _Steps, results: dict[int, Expr]) -> None:
        self.tables: list[str] = []
        self.cost = 0
        self._show: Any = _BlockPrinter(_SETTINGS).doprint
        self._level = dict.fromkeys([*operands, _TIME], 0)
        self._places = {symbol: f"line{k}[first + i]" for k, symbol in enumerate(operands)}
        self._places[_TIME] = _TIME.name
        self._buffers = {"scratch": 0}
        # For each level: the look-ups before its loop, what the loop reads, and its statements.
        self._calls = defaultdict[int, list[str]](list)
        self._reads = defaultdict[int, dict[Expr, str]](dict)
        self._statements = defaultdict[int, list[str]](list)

        exprs = [value.arguments if isinstance(value, Row) else value for _, value in steps]
        used = sympy.Tuple(*exprs, *results.values()).atoms(sympy.Indexed)
        self._names = {entry: sympy.Symbol(f"{entry.base}_{entry.indices[0]}", real=True) for entry in used}
        for step, value in steps:
            if isinstance(value, Row):
                self._look_up(name, step, value)
            else:
                self._level[step] = self._assign(str(step), value)
        for k, value in results.items():
            self._buffers[f"result{k}"] = 1
            self._assign(f"result{k}[i]", value)

        block = [f"cells = min(n - first, {BLOCK})"]
        for level in sorted({*self._calls, *self._statements}):
            reads = [f"{symbol} = {place}" for symbol, place in self._reads[level].items()]
            block += [*self._calls[level], *self._over_cells(reads + self._statements[level])]
        for k in results:
            block += self._over_cells([f"line{k}[first + i] = result{k}[i]"])
        self.body = [f"{buffer} = block_buffer({count})" for buffer, count in self._buffers.items()]
        self.body += [f"for first in range(0, n, {BLOCK}):", *_indented(block)]

    @staticmethod
    def _over_cells(statements: list[str]) -> list[str]:
        return ["for i in range(cells):", *_indented(statements)] if statements else []

    def _assign(self, target: str, value: Expr) -> int:
        """Add the assignment to the first loop that can do it, and return that loop's level."""
        value = value.xreplace(self._names)
        symbols = sorted(value.free_symbols, key=str)
        level = max((self._level[symbol] for symbol in symbols), default=0)
        for symbol in symbols:
            if symbol in self._places:
                self._reads[level][symbol] = self._places[symbol]
            elif self._level[symbol] < level:
                self._reads[level][symbol] = kept = f"kept{symbol}[i]"
                if f"kept{symbol}" not in self._buffers:
                    self._buffers[f"kept{symbol}"] = 1
                    self._statements[self._level[symbol]].append(f"{kept} = {symbol}")
        self._statements[level].append(f"{target} = {self._show(value)}")
        self.cost += int(sympy.count_ops(value))
        return level

    def _look_up(self, name: str, step: Expr, row: Row) -> None:
        entries = {int(e.indices[0]): s for e, s in self._names.items() if str(e.base) == step.name}
        columns, axes = tuple(sorted(entries)), len(row.arguments)
        level = 1 + max(
            self._assign(f"arguments{step}[{k * BLOCK} + i]", value) for k, value in enumerate(row.arguments)
        )
        for k, column in enumerate(columns):
            self._level[entries[column]], self._places[entries[column]] = level, f"{step}[{k * BLOCK} + i]"
        self._buffers |= {f"arguments{step}": axes, step.name: len(columns)}
        self._buffers["scratch"] = max(self._buffers["scratch"], scratch_blocks(axes))
        self.tables.append(f"{name}{step} = spline_function({row.key!r}, {row.orders}, {columns})")
        self._calls[level].append(f"{name}{step}({step}, arguments{step}, scratch, cells)")
        self.cost += 20 * axes + 4**axes * len(columns)


def _indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
