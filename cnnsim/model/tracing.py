"""Calls a cell's methods with symbols, to obtain its equation.

For a SymPy symbol, ``gain == 0`` is false and ``bool(gain)`` is true whatever the value. A `Tracer` wraps
the symbol and compares by the parameter's value instead. If the value differs between cells, a comparison
gives SymPy's `Eq`, which works in `Piecewise` and raises an error in ``if``.
"""

import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.equation import Formulas
from cnnsim.model.values import Array


def call_by_name(method: Callable[..., Any], symbols: dict[str, Expr]) -> Any:
    """Call a cell's `method` with those of `symbols` that its signature names."""
    wanted = inspect.signature(method).parameters
    if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
        return method(**symbols)
    if unknown := [name for name in wanted if name not in symbols]:
        raise ValueError(f"{method.__qualname__}: argument {unknown[0]!r} is none of {', '.join(symbols)}")
    return method(**{name: symbols[name] for name in wanted})


def as_sequence(result: Any) -> Sequence[Any]:
    """The result of a cell's method, which is one value or several, as a sequence."""
    return result if isinstance(result, tuple | list) else [result]


def as_list(result: Any) -> list[Expr]:
    """The result of a cell's method as a list of SymPy expressions."""
    return [sympy.sympify(item, strict=True) for item in as_sequence(result)]


class NotSymbolic(ValueError):
    """A method does something to a symbol that only numbers allow."""


def expressions_of(method: Callable[..., Any], symbols: dict[str, Expr], size: int) -> tuple[Expr, ...]:
    """Call a cell's `method` with `symbols`, and check that it returns `size` expressions."""
    try:
        exprs = as_list(call_by_name(method, symbols))
    except (TypeError, AttributeError, sympy.SympifyError) as error:
        raise NotSymbolic(
            f"{method.__qualname__}: it is called with SymPy symbols, so use SymPy's functions and "
            f"Piecewise in place of NumPy's and `if` ({error})"
        ) from error
    if len(exprs) != size:
        raise ValueError(f"{method.__qualname__}: must return {size} expression(s), got {len(exprs)}")
    return tuple(exprs)


@dataclass
class Trace:
    """The values of the parameters' symbols, and whether the traced code has compared one."""

    values: Mapping[Expr, Array]
    compared: bool = False

    def value(self, expr: Expr) -> float | None:
        """The value of `expr`, if it depends on parameters only and is the same in all cells."""
        self.compared = True
        if not expr.free_symbols <= self.values.keys():
            return None
        (found,) = Formulas([expr], [], list(self.values))(list(self.values.values()))
        return None if np.ptp(found) else float(found.flat[0])


class Tracer:
    """A SymPy expression that compares by the parameter values in a `Trace`."""

    # With a high priority, ``expression * tracer`` calls the tracer's operator and not SymPy's.
    _op_priority = 100.0

    def __init__(self, expr: Expr, trace: Trace) -> None:
        self._expr, self._trace = expr, trace

    def _sympy_(self) -> Expr:
        return self._expr

    def _equals(self, other: Any) -> Any:
        if not isinstance(other := _plain(other), sympy.Expr | int | float | np.number):
            return False
        equal = sympy.Eq(self._expr, other)
        known = self._trace.value(sympy.Piecewise((1, equal), (0, True)))
        return equal if known is None else bool(known)

    def __eq__(self, other: object) -> Any:
        return self._expr == _plain(other) if _called_by_sympy() else self._equals(other)

    def __ne__(self, other: object) -> Any:
        equal = self._expr == _plain(other) if _called_by_sympy() else self._equals(other)
        return not equal if isinstance(equal, bool) else ~equal

    def __bool__(self) -> bool:
        return bool(self._expr) if _called_by_sympy() else not self._equals(0)

    def __hash__(self) -> int:
        """Hash by value, so that a parameter can be looked up in a set or dictionary of numbers."""
        value = None if _called_by_sympy() else self._trace.value(self._expr)
        return hash(self._expr if value is None else value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._expr, name)

    def __repr__(self) -> str:
        return str(self._expr)


def same_value(first: Expr, second: Expr, point: Mapping[Expr, Expr]) -> bool:
    """False if the two expressions are different finite numbers at `point`."""
    try:
        a, b = (complex(expr.xreplace(point)) for expr in (first, second))
    except (TypeError, ValueError, OverflowError):
        return True
    return not abs(a - b) > 1e-9 * (abs(a) + abs(b)) + 1e-300


def _plain(value: Any) -> Any:
    return value._sympy_() if isinstance(value, Tracer) else value


def _called_by_sympy() -> bool:
    """Whether the caller is SymPy, whose caches must compare and hash expressions and not values."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("sympy.")


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    """The method of `Tracer` that applies `function` to the expressions, and wraps a scalar result."""

    def method(self: Tracer, *other: Any) -> Any:
        result = function(*map(_plain, (*other, self) if reflected else (self, *other)))
        scalar = isinstance(result, sympy.Expr) and not result.is_Matrix
        return Tracer(result, self._trace) if scalar else result

    return method


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
for _name in (*_ARITHMETIC, "neg", "pos", "abs", "lt", "le", "gt", "ge"):
    setattr(Tracer, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in _ARITHMETIC:
    setattr(Tracer, f"__r{_name}__", _operator(getattr(operator, _name), reflected=True))
