"""Table look-ups and shared subexpressions in a cell's equation.

Both are SymPy functions with exact derivatives. `as_program` turns an equation that has them into a list of
assignments, which the NumPy and the compiled printers share.
"""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.values import Array

#: Every spline that an equation uses, by its key. Compiled code reads their memory, so they are never freed.
SPLINES: dict[str, "Spline"] = {}


class Axis(NamedTuple):
    """What an argument of a table is, for messages, and its range."""

    name: str
    low: float
    high: float


class Spline:
    """Cubic splines through `values`, which has one evenly spaced dimension for each axis, then the columns.

    Outside the range of any axis, a look-up is NaN. It never extrapolates.
    """

    def __init__(self, axes: Sequence[Axis], values: Array) -> None:
        self.axes, coefficients = tuple(axes), np.asarray(values, float)
        for k, count in enumerate(coefficients.shape[:-1]):
            coefficients = np.moveaxis(np.tensordot(_interpolation(count), coefficients, (1, k)), 0, k)
        #: Of the uniform B-splines, with one more at each end of an axis than there are values.
        self.coefficients = np.ascontiguousarray(coefficients)
        content = repr((self.axes, coefficients.shape)).encode() + self.coefficients.tobytes()
        self.key = hashlib.sha256(content).hexdigest()[:20]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spline) and other.key == self.key

    def column(self, index: int, *arguments: Expr) -> Expr:
        """The expression that looks up one column at `arguments`."""
        SPLINES.setdefault(self.key, self)
        return _lookup(self.key, index, (0,) * len(self.axes))(*arguments)

    def __call__(self, orders: Sequence[int], *arguments: Any) -> Array:
        """All columns, first, or their derivatives of these `orders`."""
        from scipy.interpolate import NdBSpline

        knots = tuple(
            low + (high - low) * (np.arange(-3, n + 1) / (n - 3))
            for (_, low, high), n in zip(self.axes, self.coefficients.shape, strict=False)
        )
        points = np.stack(np.broadcast_arrays(*arguments), axis=-1)
        values = NdBSpline(knots, self.coefficients, 3, extrapolate=False)(points, nu=tuple(orders))
        return np.asarray(np.moveaxis(values, -1, 0))


@functools.cache
def _interpolation(count: int) -> Array:
    """The matrix from `count` values to B-spline coefficients, with not-a-knot ends."""
    ends = np.zeros((2, count + 2))
    ends[0, :5] = ends[1, -5:] = 1, -4, 6, -4, 1
    rows = sum(weight * np.eye(count, count + 2, k) for k, weight in enumerate((1 / 6, 4 / 6, 1 / 6)))
    return np.asarray(np.linalg.inv(np.vstack([rows, ends]))[:, :count])


class Lookup(sympy.Function):  # type: ignore[misc]
    """One column of a `Spline`, or its derivative."""

    is_real = True
    key: ClassVar[str]
    index: ClassVar[int]
    orders: ClassVar[tuple[int, ...]]

    def fdiff(self, argindex: int = 1) -> Expr:
        orders = tuple(order + (k == argindex) for k, order in enumerate(self.orders, start=1))
        return _lookup(self.key, self.index, orders)(*self.args)


@functools.cache
def _lookup(key: str, index: int, orders: tuple[int, ...]) -> Any:
    name = f"table_{key[:8]}_{index}" + "_d" * any(orders) + "".join(map(str, orders if any(orders) else ()))
    return type(name, (Lookup,), {"key": key, "index": index, "orders": orders})


class Shared(sympy.Function):  # type: ignore[misc]
    """Stands for its `body`, in which its arguments replace the `symbols`."""

    is_real = True
    body: ClassVar[Expr]
    symbols: ClassVar[tuple[Expr, ...]]

    def fdiff(self, argindex: int = 1) -> Expr:
        slope = _slope(self.body, self.symbols[argindex - 1])
        return slope.xreplace(dict(zip(self.symbols, self.args, strict=True)))


@functools.cache
def _slope(body: Expr, symbol: Expr) -> Expr:
    return shared(body.diff(symbol))


@functools.cache
def shared(body: Expr) -> Expr:
    """`body` as one function of its symbols, which is computed once however often an equation uses it.

    SymPy does not look inside it, which keeps a large equation and its derivatives quick to work with.
    """
    body = sympy.sympify(body)
    if body.is_Atom or not body.free_symbols:
        return body
    symbols = tuple(sorted(body.free_symbols, key=str))
    name = "shared_" + hashlib.sha256(sympy.srepr(body, order="none").encode()).hexdigest()[:12]
    return type(name, (Shared,), {"body": body, "symbols": symbols})(*symbols)


class Row(NamedTuple):
    """All columns of the spline `key`, or of its derivative, at some arguments."""

    key: str
    orders: tuple[int, ...]
    arguments: tuple[Expr, ...]


def as_program(exprs: Sequence[Expr]) -> tuple[list[tuple[Expr, Expr | Row]], list[Expr]]:
    """Assignments that do each look-up and shared subexpression once, and `exprs` in terms of their names."""
    steps, names = dict[Expr | Row, Expr](), (sympy.Symbol(f"_t{k}", real=True) for k in itertools.count())

    def named(value: Expr | Row) -> Expr:
        return steps.setdefault(value, steps.get(value) or next(names))

    @functools.cache
    def flat(expr: Expr) -> Expr:
        if not expr.has(Lookup, Shared):
            return expr
        arguments = tuple(map(flat, expr.args))
        if isinstance(expr, Lookup):
            return sympy.Indexed(named(Row(expr.key, expr.orders, arguments)).name, expr.index)
        if isinstance(expr, Shared):
            return named(flat(expr.body.xreplace(dict(zip(expr.symbols, arguments, strict=True)))))
        return expr.func(*arguments)

    results = [flat(expr) for expr in exprs]
    return [(name, value) for value, name in steps.items()], results


def table_arguments(exprs: Sequence[Expr]) -> list[tuple[Axis, Expr]]:
    """Each argument of a look-up in `exprs`, with its axis. One that is inside another comes first."""
    found: dict[tuple[Axis, Expr], None] = {}

    @functools.cache
    def visit(expr: Expr) -> None:
        for argument in expr.args:
            visit(argument)
        if isinstance(expr, Shared):
            visit(expr.body.xreplace(dict(zip(expr.symbols, expr.args, strict=True))))
        elif isinstance(expr, Lookup):
            found.update(dict.fromkeys(zip(SPLINES[expr.key].axes, expr.args, strict=True)))

    for expr in exprs:
        visit(expr)
    return list(found)
