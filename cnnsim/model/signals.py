"""Values that vary in time: formulas, recorded frames and functions, and arithmetic on them."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy
from numpy.typing import ArrayLike

from cnnsim.model.activations import Expr, T, parse_formula
from cnnsim.model.equation import Formulas
from cnnsim.model.values import Array, Shape, finite, frozen

#: A part of a signal that is not a formula: an array, or `Frames` or another function of time.
Operand: TypeAlias = Array | Callable[[float], Any]


@dataclass(frozen=True, eq=False, init=False)
class Frames:
    """A value that is ``values[k]`` at the time ``t[k]``. Solvers stop at each of these times.

    Between them it holds its value (``"hold"``) or moves in a straight line (``"linear"``). The first
    frame also applies before ``t[0]``, and the last after ``t[-1]``.
    """

    t: Array
    values: Array
    interpolation: str

    def __init__(self, t: ArrayLike, values: ArrayLike, interpolation: str = "hold") -> None:
        if isinstance(values, list | tuple) and len(shapes := {np.shape(v) for v in values} - {()}) == 1:
            (shape,) = shapes
            values = [np.broadcast_to(finite(value, "Frames.values"), shape) for value in values]
        times, frames = frozen(t, "Frames.t"), frozen(values, "Frames.values")
        if times.ndim != 1 or not times.size or (np.diff(times) <= 0).any():
            raise ValueError(f"Frames.t: expected times that increase, got {times}")
        if frames.shape[:1] != times.shape:
            raise ValueError(f"Frames.values: expected {times.size} frames, time first; got {frames.shape}")
        if interpolation not in ("hold", "linear"):
            raise ValueError(f"Frames.interpolation: expected 'hold' or 'linear', got {interpolation!r}")
        vars(self).update(t=times, values=frames, interpolation=interpolation)

    def __call__(self, t: float) -> Array:
        """The value at time `t`."""
        k = int(np.searchsorted(self.t, t, side="right")) - 1
        if self.interpolation == "hold" or not 0 <= k < self.t.size - 1:
            return np.asarray(self.values[max(k, 0)])
        share = (t - self.t[k]) / (self.t[k + 1] - self.t[k])
        return np.asarray((1 - share) * self.values[k] + share * self.values[k + 1])


class Modulated(NamedTuple):
    """A graph's `weights`, as an edge attribute's name or a sparse matrix, times a `gain`."""

    weights: Any
    gain: "Signal"


def _operators(operation: Callable[..., Expr]) -> tuple[Any, Any]:
    """The methods of `Signal` for `operation`, and for the same with its operands swapped."""
    return (
        lambda signal, other: signal._combined(operation, other, False),
        lambda signal, other: signal._combined(operation, other, True),
    )


class Signal:
    """A value that varies in time. It can be any parameter, weight or delay, or the input.

    A formula is compiled with the cell's equation, is exported to ngspice, and can be used in proofs.
    Signals combine with numbers, arrays and each other through ``+ - * / **``.

    Parameters
    ----------
    formula
        Text in ``t``, with the operators and functions of an activation's formula, and ``tan``, ``floor``,
        ``mod`` or ``%``, and ``step``, which is 1 from zero on and 0 before; nested lists of such texts
        and numbers, with one for each cell or weight; `Frames`; or a function of time.
    **values
        Numbers or arrays that the formula names.

    Examples
    --------
    >>> ([1, 0, 2] * Signal("1 + cos(t)/2"))(0.0)
    array([1.5, 0. , 3. ])
    >>> Signal("2 + sin(rate*t)", rate=[0, np.pi / 2])(1.0)
    array([2., 3.])
    """

    #: The formula, in `T` and the symbols of the `operands`.
    expr: Expr
    operands: Mapping[Expr, Operand]
    shape: Shape

    # NumPy's arrays then leave an operation with a signal to the signal.
    __array_ufunc__ = None

    def __init__(self, formula: Any, /, **values: ArrayLike) -> None:
        if isinstance(formula, Signal):
            self._set(formula.expr, formula.operands)
        elif callable(formula):
            self._set(symbol := sympy.Dummy(real=True), {symbol: formula})
        else:
            self._set(*_parsed(formula, values))

    def _set(self, expr: Expr, operands: Mapping[Expr, Operand]) -> None:
        """Number the operands in order, so that equal formulas give equal expressions."""
        used = [symbol for symbol in operands if expr.has(symbol)]
        names = {symbol: sympy.Symbol(f"_operand{k}", real=True) for k, symbol in enumerate(used)}
        self.expr, self.operands = expr.xreplace(names), {names[s]: operands[s] for s in used}
        shapes = [value.shape for value in self.operands_at(0.0)]
        try:
            self.shape = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ValueError(f"Signal: has parts of the shapes {shapes}, which do not fit together") from None
        # A network takes a value for each cell only if it has all the axes.
        self.operands = {
            s: v if callable(v) or not v.ndim else v[(None,) * (len(self.shape) - v.ndim)]
            for s, v in self.operands.items()
        }

    @classmethod
    def of(cls, expr: Expr, operands: Mapping[Expr, Operand]) -> "Signal":
        """The signal with this expression of `T` and the `operands`."""
        signal = object.__new__(cls)
        signal._set(expr, operands)
        return signal

    @property
    def functions(self) -> dict[Expr, Callable[[float], Any]]:
        """The operands that are `Frames` or functions. Without any, the signal is a formula."""
        return {symbol: value for symbol, value in self.operands.items() if callable(value)}

    def operands_at(self, t: float) -> list[Array]:
        """The value of each operand at the time `t`."""
        return [value_at(v, t) if callable(v) else v for v in self.operands.values()]

    def __call__(self, t: float) -> Array:
        """The value at the time `t`."""
        (value,) = _formulas(self.expr, tuple(self.operands))([], t, *self.operands_at(t))
        # Printing the formula takes far longer than evaluating it.
        return value if np.isfinite(value).all() else finite(value, f"{self!r} at t = {t:g}")

    def samples(self, times: Array) -> Array:
        """The values at all of `times`, time first. They are not checked."""
        column = times.reshape(-1, *[1] * len(self.shape))

        def stacked(function: Callable[[float], Any]) -> Array:
            return np.array([np.broadcast_to(value_at(function, t), self.shape) for t in times.tolist()])

        operands = [stacked(value) if callable(value) else value for value in self.operands.values()]
        (values,) = _formulas(self.expr, tuple(self.operands))([], column, *operands)
        return np.broadcast_to(values, (len(times), *self.shape))

    def mapped(self, change: Callable[[Array], Array]) -> "Signal":
        """The signal with `change`, such as picking out some entries, applied to each operand's values."""

        def changed(value: Operand) -> Operand:
            if isinstance(value, Frames):
                return Frames(value.t, [change(frame) for frame in value.values], value.interpolation)
            return functools.partial(_composed, change, value) if callable(value) else change(value)

        return Signal.of(self.expr, {symbol: changed(value) for symbol, value in self.operands.items()})

    def retimed(self, unit: float) -> "Signal":
        """The same signal on a clock that counts in this `unit`."""

        def changed(value: Operand) -> Operand:
            if isinstance(value, Frames):
                return Frames(value.t / unit, value.values, value.interpolation)
            return functools.partial(_retimed, value, unit) if callable(value) else value

        symbol, operands = sympy.Dummy(real=True), {s: changed(v) for s, v in self.operands.items()}
        return Signal.of(self.expr.xreplace({T: symbol * T}), {**operands, symbol: frozen(unit, "time_unit")})

    def products(self) -> list[tuple[Array, "Signal"]] | None:
        """Arrays, and the signals with one value that multiply them, which add up to this signal; or None."""
        values = dict(zip(self.operands, self.operands_at(0.0), strict=True))
        arrays, gains = [s for s, value in values.items() if value.ndim], dict[Expr, Expr]()

        def separate(expr: Expr, outer: tuple[Expr, Expr]) -> bool:
            gain, array = expr.as_independent(*arrays, as_Add=False) if expr.has(*arrays) else (expr, 1)
            fixed, mixed = sympy.sympify(array).as_independent(T, *self.functions, as_Add=False)
            inner = outer[0] * fixed, outer[1] * gain
            if mixed == 1:
                gains[inner[0]] = gains.get(inner[0], 0) + inner[1]
            return bool(mixed == 1 or (mixed.is_Add and all(separate(term, inner) for term in mixed.args)))

        if not separate(self.expr, (sympy.S.One, sympy.S.One)):
            return None
        return [
            (
                np.broadcast_to(Signal.of(array, self.operands)(0.0), self.shape),
                Signal.of(gain, self.operands),
            )
            for array, gain in gains.items()
        ]

    def _combined(self, operation: Callable[..., Expr], other: Any, reflected: bool) -> Any:
        if operation is operator.mul and (isinstance(other, str) or hasattr(other, "tocsr")):
            return Modulated(other, self)
        symbol = sympy.Dummy(real=True)
        if callable(other):
            other = Signal(other)
            names = {name: sympy.Dummy(real=True) for name in other.operands}
            theirs, operands = other.expr.xreplace(names), {names[s]: v for s, v in other.operands.items()}
        elif operation is operator.pow and not reflected and isinstance(other, int):
            theirs, operands = sympy.Integer(other), {}
        else:
            theirs, operands = symbol, {symbol: frozen(other, "a value combined with a Signal")}
        pair = (theirs, self.expr) if reflected else (self.expr, theirs)
        return Signal.of(operation(*pair), {**self.operands, **operands})

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __pow__, __rpow__ = _operators(operator.pow)

    def __neg__(self) -> "Signal":
        return Signal.of(-self.expr, self.operands)

    def __abs__(self) -> "Signal":
        return Signal.of(abs(self.expr), self.operands)

    def _not_constant(self, *_: Any, **__: Any) -> Any:
        raise ValueError(f"expected a constant, got {self!r}, which varies in time; call it with a time")

    __float__ = __lt__ = __le__ = __gt__ = __ge__ = _not_constant

    def __repr__(self) -> str:
        def shown(value: Operand) -> Expr:
            if callable(value):
                return sympy.Function("frames" if isinstance(value, Frames) else "function")(T)
            return sympy.Symbol("array") if value.ndim else sympy.Symbol(f"{value:g}")

        with sympy.evaluate(False):
            text = str(self.expr.xreplace({symbol: shown(value) for symbol, value in self.operands.items()}))
        return f"Signal({text.replace(T.name, 't')!r})"


def value_at(function: Callable[[float], Any], t: float) -> Array:
    """A checked copy of ``function(t)``. The function may fill the same array each time."""
    return np.array(finite(function(t), f"a function of time at t = {t:g}"))


def _composed(change: Callable[[Array], Array], function: Callable[[float], Any], t: float) -> Array:
    return change(value_at(function, t))


def _retimed(function: Callable[[float], Any], unit: float, t: float) -> Any:
    return function(t * unit)


def source_of(function: Callable[[float], Any]) -> Callable[[float], Any]:
    """The function as the user gave it, before any `Signal.mapped`."""
    while isinstance(function, functools.partial) and function.func is _composed:
        function = function.args[1]
    return function


@functools.lru_cache(maxsize=1024)
def _formulas(expr: Expr, operands: tuple[Expr, ...]) -> Formulas:
    return Formulas([expr], [T, *operands], [])


def _parsed(formula: Any, values: Mapping[str, ArrayLike]) -> tuple[Expr, dict[Expr, Operand]]:
    """The expression and operands of a text, or of nested lists. Each distinct text has its own mask."""
    if "t" in values:
        raise ValueError("Signal: t is the time; give the value another name")
    symbols = {name: sympy.Symbol(f"_named_{name}", real=True) for name in values}
    operands: dict[Expr, Operand] = {symbols[name]: frozen(v, f"Signal.{name}") for name, v in values.items()}
    entries, expr = np.array(formula, dtype=object), sympy.S.Zero
    texts = np.array([entry if isinstance(entry, str) else "" for entry in entries.flat]).reshape(
        entries.shape
    )
    numbers = frozen(np.where(np.vectorize(isinstance)(entries, str), 0, entries).tolist(), "Signal")
    for text in dict.fromkeys(entry for entry in entries.flat if isinstance(entry, str)):
        try:
            term = parse_formula(text.strip(), {"t": T, **symbols})
        except ValueError as error:
            raise ValueError(f"Signal {text!r:.80}: {error}") from None
        if entries.ndim:
            operands[mask := sympy.Dummy(real=True)] = frozen(texts == text, "Signal")
            term *= mask
        expr += term
    if numbers.any() or expr == 0:
        operands[symbol := sympy.Dummy(real=True)] = numbers
        expr += symbol
    return expr, operands
