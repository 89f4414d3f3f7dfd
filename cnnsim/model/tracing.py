"""Calls a cell's methods with symbols, to obtain its equation.

For a SymPy symbol, ``gain == 0`` is false and ``bool(gain)`` is true whatever the value. A `Tracer` wraps
the symbol and compares by the parameter's value instead. If the value differs between cells, a comparison
gives SymPy's `Eq`, which works in `Piecewise` and raises an error in ``if``.
"""

import contextlib
import dataclasses
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np
import sympy

from cnnsim.model.activations import Expr, T, with_clips
from cnnsim.model.domains import angles_of, limits_of, require_periodic, same_value
from cnnsim.model.equation import Equation, Formulas
from cnnsim.model.fields import (
    INITIAL,
    attributes,
    derived_values,
    numeric_fields,
    own_symbol,
    rebuilt,
    signals,
)
from cnnsim.model.values import Array, finite

#: Modules whose classes contain no user code. `dataclasses.make_dataclass` puts its classes in ``types``.
_BUILT_IN_MODULES = ("cnnsim", "builtins", "types")


def call_by_name(method: Callable[..., Any], symbols: dict[str, Expr]) -> Any:
    """Call a cell's `method` with those of `symbols` that its signature names, and the time as ``t``."""
    wanted = inspect.signature(method).parameters
    if "t" in wanted:
        symbols = {"t": T} | symbols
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


def traced_equation(cell: Any) -> Equation:
    """The equation of `cell`."""
    kind, fields = type(cell).__name__, numeric_fields(cell)
    if isinstance(cell.states, str) or isinstance(cell.couplings, str) or not cell.states:
        raise ValueError(f"{kind}: states and couplings are tuples of names, such as ('x',)")
    names = [*cell.states, "u", *cell.couplings, *fields]
    if len(set(names)) < len(names) or not all(n.isidentifier() and n[0] != "_" for n in names):
        raise ValueError(f"{kind}: names must be distinct identifiers that start with a letter, got {names}")
    # A method may need a stored value as a number, say to index a table, or need a real SymPy symbol.
    for derived in (derived_values(cell), {}):
        held = {n: sympy.Symbol(n, real=True) for n in fields} | {n: own_symbol(cell, n) for n in derived}
        trace = Trace({held[name]: value for name, value in (fields | derived).items()})
        try:
            return _checked(cell, _equation(cell, held, trace), trace)
        except NotSymbolic:
            if trace.compared and not derived:
                raise
    return _equation(cell, held, None)


def _checked(cell: Any, equation: Equation, trace: Trace) -> Equation:
    """Return `equation`, after checking that a user's methods give the same with numbers as parameters.

    They may not if they test something that a tracer cannot follow, such as the result of a SymPy function.
    """
    built_in = all(kind.__module__.partition(".")[0] in _BUILT_IN_MODULES for kind in type(cell).__mro__)
    if (
        built_in
        or equation.varying
        or signals(cell)
        or any(value.size > 1 for value in trace.values.values())
    ):
        return equation
    try:
        plain = _equation(cell, {}, None)
    except (ArithmeticError, ValueError):
        return equation
    variables = (*equation.states, equation.input, *equation.sums)
    point = {symbol: sympy.Float(0.3 + 0.07 * k) for k, symbol in enumerate(variables)}
    point |= {symbol: sympy.Float(value.item()) for symbol, value in trace.values.items()}
    pairs = zip(*((*e.written[0], *e.written[1], e.output, *e.rest) for e in (equation, plain)), strict=True)
    for traced, direct in pairs:
        if not same_value(traced, direct, point):
            raise ValueError(
                f"{type(cell).__name__}: its methods give {traced} for symbols but {direct} for numbers; "
                "test a parameter itself, as in `if self.gain == 0`, or use SymPy's Piecewise"
            )
    return equation


def _has_own_capacitances(cell: Any) -> bool:
    """Whether a user wrote a method ``capacitances``. That of a built-in cell may not fit a user's rate."""
    method = getattr(type(cell), "capacitances", None)
    is_method = inspect.isfunction(method) and "capacitances" not in vars(cell)
    return is_method and not method.__module__.startswith("cnnsim.")


def _equation(cell: Any, held: dict[str, Expr], trace: Trace | None) -> Equation:
    """Call the methods with symbols for the arguments, and for the attributes named in `held`."""

    def wrap(expr: Expr) -> Any:
        return Tracer(expr, trace) if trace else expr

    symbol = {name: sympy.Symbol(name, real=True) for name in (*cell.states, "u", *cell.couplings)}
    operands, varying, formulas = [], [T], {}
    for name, signal in signals(cell).items():
        names = {s: sympy.Symbol(name + s.name, real=True) for s in signal.operands}
        operands += [sympy.Symbol(name + INITIAL, real=True), *names.values()]
        varying += [names[s] for s in signal.functions]
        formulas[name] = signal.expr.xreplace(names)

    def with_symbols(values: Mapping[str, Expr]) -> Any:
        return rebuilt(
            type(cell), attributes(cell) | {name: wrap(s) for name, s in {**held, **values}.items()}
        )

    symbolic = with_symbols(formulas)
    at_start = with_symbols({name: sympy.Symbol(name + INITIAL, real=True) for name in formulas})

    def call(method: Callable[..., Any], names: Iterable[str], size: int) -> tuple[Expr, ...]:
        return expressions_of(method, {name: wrap(symbol[name]) for name in names}, size)

    count = len(cell.states)
    rates = call(symbolic.rate, symbol, count)
    sends = tuple(map(with_clips, call(symbolic.send, (*cell.states, "u"), len(cell.couplings))))
    (output,), rest = call(symbolic.output, cell.states, 1), call(at_start.rest, (), count)
    currents = farads = tuple[Expr, ...]()
    if cell.physical and (declaration := getattr(cell.rate, "declaration", None)):
        currents = call(MethodType(declaration[0], symbolic), symbol, count)
        farads = call(MethodType(declaration[1], symbolic), cell.states, count)
    elif cell.physical and _has_own_capacitances(cell):
        # Beside a hand-written rate, a method of this name may serve another purpose.
        with contextlib.suppress(ValueError):
            farads = call(symbolic.capacitances, cell.states, count)
    late = _delay_fields(cell)
    delays = tuple(
        sympy.sympify(getattr(symbolic, late[name]) if name in late else 0) for name in cell.couplings
    )
    angles, limits = angles_of(cell), limits_of(symbolic)
    ends = sympy.Tuple(*(end for limit in limits for end in limit[1:] if end is not None))
    if ends.has(*varying):
        raise ValueError(f"{type(cell).__name__}.limits: cannot vary in time; give the fields numbers")
    for m in angles:
        require_periodic(type(cell).__name__, symbol[cell.states[m]], (*rates, *sends))
    used = set().union(*(e.free_symbols for e in (*rates, *sends, output, *rest, *farads, *delays, ends)))
    if stray := used - {*symbol.values(), *held.values(), *operands, T}:
        raise ValueError(
            f"{type(cell).__name__}: symbol {stray.pop()} is not an argument or a field of the cell"
        )
    states, sums = (tuple(symbol[name] for name in names) for names in (cell.states, cell.couplings))
    fields = {field.name for field in dataclasses.fields(cell)}
    parameters = tuple(s for name, s in held.items() if name in fields or s in used)
    parameters += tuple(s for s in (*operands, T) if s in used)
    rest, timing = (
        tuple(e.xreplace({T: sympy.S.Zero}) for e in rest),
        (delays, tuple(s for s in varying if s in used)),
    )
    free = Equation.of(
        states, symbol["u"], sums, parameters, rates, sends, output, rest, farads, currents, *timing, angles
    )
    return Equation.limited(free, limits) if limits else free


def _delay_fields(cell: Any) -> Mapping[str, str]:
    """The cell's `delays`, checked."""
    kind = type(cell).__name__
    if not isinstance(cell.delays, Mapping):
        raise ValueError(f"{kind}.delays: expected {{'coupling': 'field'}}, got {cell.delays!r}")
    for name, field in cell.delays.items():
        if name not in cell.couplings:
            raise ValueError(f"{kind}.delays: {name!r} is none of the couplings {list(cell.couplings)}")
        if field not in [f.name for f in dataclasses.fields(cell)]:
            raise ValueError(
                f"{kind}.delays: expected the name of a field that holds the delay, got {field!r}"
            )
        value = signals(cell).get(field)
        if (least := finite(value(0.0) if value else getattr(cell, field), f"{kind}.{field}").min()) < 0:
            raise ValueError(f"{kind}.{field}: a delay cannot be negative, got {least:g}")
    return cell.delays
