"""The base class of all cells, which turns the methods of a dataclass into an `Equation`."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.tracing import (
    NotSymbolic,
    Trace,
    Tracer,
    as_sequence,
    call_by_name,
    expressions_of,
    same_value,
)
from cnnsim.model.values import Array, frozen

#: An attribute that marks the copy of a cell that a network holds.
_IN_USE = "_in_use"
#: The suffix under which a cell keeps an argument that its ``__post_init__`` has overwritten.
_AS_GIVEN = "_as_given"
#: Modules whose classes contain no user code. `dataclasses.make_dataclass` puts its classes in ``types``.
_BUILT_IN_MODULES = ("cnnsim", "builtins", "types")
Kind = TypeVar("Kind", bound="Cell")


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """The equation of one cell. Subclass this as a frozen dataclass, and define `rate`.

    A physical cell can define two other methods instead, which state ``C(x) dx/dt = Σ currents``:

    - ``currents`` gives the total current into each state's capacitance, in amperes. Write a conductance to
      a fixed voltage as ``g * (e - v)``, so that its power is counted correctly.
    - ``capacitances`` gives dq/dv for each state, in farads, from the states and the parameters. With `rate`
      it is optional, and by default inferred from the formula.

    Numeric fields are parameters: each takes one value or one per cell, and changing it never recompiles.
    So are the floats that ``__post_init__`` or ``__init__`` stores. Other fields (text, ``bool``, ``None``,
    and those annotated ``int``) choose the equation's form.

    The methods are called when a network is built, with SymPy symbols for the parameters and arguments.
    Each method lists the arguments that it needs by name: any of `states`, the input ``u``, and in `rate`
    and ``currents`` the neighbour sums named in `couplings`.

    Examples
    --------
    >>> @dataclasses.dataclass(frozen=True)
    ... class FitzHughNagumo(Cell):
    ...     epsilon: float = 0.08
    ...     states = ("v", "w")
    ...     couplings = ("diffusion",)
    ...
    ...     def rate(self, v, w, u, diffusion):
    ...         return v - v**3 / 3 - w + u + diffusion, self.epsilon * (v + 0.7 - 0.8 * w)
    """

    #: The names of the state variables.
    states: ClassVar[tuple[str, ...]] = ("x",)
    #: The names of the weighted neighbour sums. `Network` takes weights for each.
    couplings: ClassVar[tuple[str, ...]] = ()
    #: Couplings whose weights are conductances, and so cannot be negative.
    conductances: ClassVar[tuple[str, ...]] = ()
    #: For each delayed coupling, the field that holds its delay: one number for all cells.
    delays: ClassVar[Mapping[str, str]] = {}
    #: Whether states are volts and time is seconds; otherwise both are normalised.
    physical: ClassVar[bool] = False
    #: How many of the last `states` a start may leave out, for `operating_point` to find.
    internal_states: ClassVar[int] = 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__post_init__" in vars(cls):
            cls.__post_init__ = _keeping_arguments(cls.__post_init__)  # type: ignore[method-assign]
        # A rate that is written by hand, here or in a base class, takes precedence over the currents.
        if cls.rate is Cell.rate or hasattr(cls.rate, "declaration"):
            methods: Any = getattr(cls, "currents", None), getattr(cls, "capacitances", None)
            if all(map(callable, methods)) and methods != getattr(cls.rate, "declaration", None):
                cls.rate = _rate_from(*methods)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for name, value in _numeric_fields(self, given=True).items():
            object.__setattr__(self, name, value if value.ndim else float(value))

    def rate(self, *args: Any, **kwargs: Any) -> Any:
        """The time derivative of each state."""
        raise ValueError(
            f"{type(self).__name__}: define rate(self, {', '.join(self.states)}, u, ...), "
            "or currents with the same arguments and capacitances"
        )

    def output(self, *args: Any, **kwargs: Any) -> Any:
        """The output as a function of the states; by default the first state."""
        return kwargs[self.states[0]]

    def send(self, *args: Any, **kwargs: Any) -> Any:
        """The signal that each coupling weights and sums, from the states and u; by default the output."""
        return [call_by_name(self.output, kwargs)] * len(self.couplings)

    def rest(self) -> Any:
        """The resting value of each state; by default zero. Runs start there, and errors count from it."""
        return [0] * len(self.states)

    def noise_sources(self, *args: Any, **kwargs: Any) -> Any:
        """Independent white noises for `hardware.simulate_noise`, as a list of ``(density, gains)``.

        Each has a one-sided density per unit of frequency, and enters each state's rate times its gain. The
        arguments are those of `rate`, ``temperature`` in kelvin, and ``shot``, which is 1 or 0. By default a
        physical cell with one state has the thermal noise of its conductance and its input's shot noise.
        """

    def pinned(self) -> tuple[Any, Any] | None:
        """A mask of the cells whose first state is stuck, whatever ``x0`` is, and its value; or None."""
        return None

    def operating_point(self, net: Any, x: Array, u: Array | None, moving: bool) -> Array:
        """The packed start `x` of `net` with its `internal_states` at rest under the input `u`, if known.

        If the run is a transient, which starts `moving`, a state that follows another may start to move too.
        """
        return x

    def check_input(self, u: Array) -> None:
        """Raise ``ValueError`` for an input that has no meaning for this cell."""

    @functools.cached_property
    def parameters(self) -> dict[str, Array]:
        """The numeric fields, and the other floats of the cell that its equation uses, by name."""
        parameters = _numeric_fields(self)
        for name, value in _derived(self).items():
            if _symbol(self, name) in self.equation.parameters:
                parameters[name] = frozen(value, f"{type(self).__name__}.{name}")
        return parameters

    @functools.cached_property
    def equation(self) -> Equation:
        """The equation in symbols. Cells whose methods give the same expressions share one."""
        return _trace(self)

    @property
    def binary(self) -> bool:
        """Whether the output is that of a Chua-Yang cell, so that its sign is the result."""
        return self.equation.is_clip(self.equation.output) and not self.conductances

    def replace(self, **changes: Any) -> "Cell":
        """A copy with new values for some fields. ``__init__`` and ``__post_init__`` run again."""
        if not changes:
            return self
        kind, fields = type(self), given_fields(self)
        arguments = inspect.signature(kind).parameters
        if blocked := [
            name for name in (*changes, *arguments) if name not in fields or name not in arguments
        ]:
            raise ValueError(
                f"{kind.__name__}: cannot change {', '.join(changes)}, because {blocked[0]} is not both a "
                "dataclass field and an argument of __init__; build a new cell, or make it a field"
            )
        return kind(**{name: argument(self, name) for name in arguments} | changes)

    def with_parameters(self, values: Mapping[str, Array]) -> Self:
        """A copy with the same equation and other parameter values, which are not checked again."""
        arrays = {name: frozen(value, name) for name, value in values.items()}
        kept = {"equation": self.equation, "parameters": self.parameters | arrays, _IN_USE: True}
        return rebuilt(type(self), attributes(self) | arrays | kept)

    @property
    def nominal(self) -> "Cell":
        """The cell without the flaws that `hardware.fabricate` added."""
        return self

    def in_use(self) -> Self:
        """The copy that a network keeps, so that later changes to this object do not affect it."""
        return self if _IN_USE in vars(self) else rebuilt(type(self), attributes(self) | {_IN_USE: True})

    def _repr_latex_(self) -> str:
        return f"$${self.equation.latex()}$$"

    def __getstate__(self) -> dict[str, Any]:
        return attributes(self)


def _rate_from(currents: Callable[..., Any], capacitances: Callable[..., Any]) -> Any:
    """The method `rate` for these two methods, which a subclass cannot change under ``super().rate``."""

    def rate(self: Cell, *args: Any, **symbols: Any) -> Any:
        symbols |= zip(list(inspect.signature(currents).parameters)[1:], args, strict=False)
        states = {name: value for name, value in symbols.items() if name not in ("u", *self.couplings)}
        amperes = as_sequence(call_by_name(MethodType(currents, self), symbols))
        farads = as_sequence(call_by_name(MethodType(capacitances, self), states))
        if len(amperes) != len(farads):
            raise ValueError(
                f"{type(self).__name__}: has {len(amperes)} current(s) and {len(farads)} capacitance(s); "
                "define currents and capacitances to return one for each state"
            )
        rates = [current / capacitance for current, capacitance in zip(amperes, farads, strict=True)]
        return rates[0] if len(rates) == 1 else rates

    vars(rate)["declaration"] = currents, capacitances
    rate.__qualname__ = currents.__qualname__
    return rate


def attributes(cell: Cell) -> dict[str, Any]:
    """The fields of `cell`, and whatever else its own code has stored in it, without cached results."""
    kind = type(cell)
    stored = {field.name: getattr(cell, field.name) for field in dataclasses.fields(cell)} | vars(cell)
    return {
        name: value
        for name, value in stored.items()
        if name != _IN_USE and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def given_fields(cell: Cell) -> list[str]:
    """The names of the fields that ``__init__`` takes."""
    return [field.name for field in dataclasses.fields(cell) if field.init]


def argument(cell: Cell, field: str) -> Any:
    """The value that ``__init__`` was given for `field`, even if ``__post_init__`` has stored another."""
    return vars(cell).get(field + _AS_GIVEN, getattr(cell, field))


def overwritten(cell: Cell, field: str) -> bool:
    """Whether ``__post_init__`` has replaced a number that was given for `field`, as in a change of units."""
    return vars(cell).get(field + _AS_GIVEN) is not None


def _keeping_arguments(post_init: Callable[..., None]) -> Callable[..., None]:
    """Wrap `post_init` so that it keeps the arguments that it overwrites, for `replace` to pass again."""

    @functools.wraps(post_init)
    def wrapper(cell: Cell, *args: Any, **kwargs: Any) -> None:
        given: dict[str, Any] = {name: getattr(cell, name, None) for name in given_fields(cell)}
        post_init(cell, *args, **kwargs)
        for name, value in given.items():
            stored: Any = getattr(cell, name, None)
            if stored is not value and not np.array_equal(stored, value):
                vars(cell)[name + _AS_GIVEN] = copy.copy(value)

    return wrapper


def rebuilt(kind: type[Kind], values: Mapping[str, Any]) -> Kind:
    """A cell with these attributes, made without its ``__init__`` and its checks."""
    cell = object.__new__(kind)
    vars(cell).update(values)
    return cell


def _numeric_fields(cell: Cell, given: bool = False) -> dict[str, Array]:
    """The fields that are parameters. With `given`, only those that ``__init__`` takes."""
    return {
        field.name: frozen(value, f"{type(cell).__name__}.{field.name}")
        for field in dataclasses.fields(cell)
        if (field.init or not given) and _is_parameter(field, value := getattr(cell, field.name))
    }


def _derived(cell: Cell) -> dict[str, Array]:
    """The floats and arrays of floats that the cell holds beside its fields."""
    fields = {field.name for field in dataclasses.fields(cell)}
    return {
        name: np.asarray(value)
        for name, value in attributes(cell).items()
        if name not in fields
        and isinstance(value, float | np.floating | np.ndarray)
        and np.asarray(value).dtype.kind == "f"
        and np.isfinite(value).all()
    }


def _symbol(cell: Cell, attribute: str) -> Expr:
    """The symbol of an attribute that is not a field. A private or already used name gets a prefix."""
    taken = attribute[0] == "_" or attribute in (*cell.states, "u", *cell.couplings)
    return sympy.Symbol(f"own_{attribute}" if taken else attribute, real=True)


def _is_parameter(field: dataclasses.Field[Any], value: Any) -> bool:
    if field.type in (int, "int", bool, "bool", str, "str"):
        return False
    if isinstance(value, str) or value is None:
        # Text, or None in place of a number, counts as a parameter so that the check refuses it.
        return isinstance(field.default, int | float)
    return not isinstance(value, bool | np.bool_) and not callable(value)


def _trace(cell: Cell) -> Equation:
    kind, fields = type(cell).__name__, _numeric_fields(cell)
    if isinstance(cell.states, str) or isinstance(cell.couplings, str) or not cell.states:
        raise ValueError(f"{kind}: states and couplings are tuples of names, such as ('x',)")
    names = [*cell.states, "u", *cell.couplings, *fields]
    if len(set(names)) < len(names) or not all(n.isidentifier() and n[0] != "_" for n in names):
        raise ValueError(f"{kind}: names must be distinct identifiers that start with a letter, got {names}")
    # A method may need a stored value as a number, say to index a table, or need a real SymPy symbol.
    for derived in (_derived(cell), {}):
        held = {n: sympy.Symbol(n, real=True) for n in fields} | {n: _symbol(cell, n) for n in derived}
        trace = Trace({held[name]: value for name, value in (fields | derived).items()})
        try:
            return _checked(cell, _equation(cell, held, trace), trace)
        except NotSymbolic:
            if trace.compared and not derived:
                raise
    return _equation(cell, held, None)


def _checked(cell: Cell, equation: Equation, trace: Trace) -> Equation:
    """Return `equation`, after checking that a user's methods give the same with numbers as parameters.

    They may not if they test something that a tracer cannot follow, such as the result of a SymPy function.
    """
    built_in = all(kind.__module__.partition(".")[0] in _BUILT_IN_MODULES for kind in type(cell).__mro__)
    if built_in or any(value.size > 1 for value in trace.values.values()):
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


def _has_own_capacitances(cell: Cell) -> bool:
    """Whether a user wrote a method ``capacitances``. That of a built-in cell may not fit a user's rate."""
    method = getattr(type(cell), "capacitances", None)
    is_method = inspect.isfunction(method) and "capacitances" not in vars(cell)
    return is_method and not method.__module__.startswith("cnnsim.")


def _equation(cell: Cell, held: dict[str, Expr], trace: Trace | None) -> Equation:
    """Call the methods with symbols for the arguments, and for the attributes named in `held`."""

    def wrap(expr: Expr) -> Any:
        return Tracer(expr, trace) if trace else expr

    symbol = {name: sympy.Symbol(name, real=True) for name in (*cell.states, "u", *cell.couplings)}
    symbolic: Any = rebuilt(type(cell), attributes(cell) | {name: wrap(s) for name, s in held.items()})

    def call(method: Callable[..., Any], names: Iterable[str], size: int) -> tuple[Expr, ...]:
        return expressions_of(method, {name: wrap(symbol[name]) for name in names}, size)

    count = len(cell.states)
    rates = call(symbolic.rate, symbol, count)
    sends = call(symbolic.send, (*cell.states, "u"), len(cell.couplings))
    (output,), rest = call(symbolic.output, cell.states, 1), call(symbolic.rest, (), count)
    currents = farads = tuple[Expr, ...]()
    if cell.physical and (declaration := getattr(cell.rate, "declaration", None)):
        currents = call(MethodType(declaration[0], symbolic), symbol, count)
        farads = call(MethodType(declaration[1], symbolic), cell.states, count)
    elif cell.physical and _has_own_capacitances(cell):
        # Beside a hand-written rate, a method of this name may serve another purpose.
        with contextlib.suppress(ValueError):
            farads = call(symbolic.capacitances, cell.states, count)
    used = set().union(*(e.free_symbols for e in (*rates, *sends, output, *rest, *farads)))
    if stray := used - {*symbol.values(), *held.values()}:
        raise ValueError(
            f"{type(cell).__name__}: symbol {stray.pop()} is not an argument or a field of the cell"
        )
    states, sums = (tuple(symbol[name] for name in names) for names in (cell.states, cell.couplings))
    fields = {field.name for field in dataclasses.fields(cell)}
    parameters = tuple(s for name, s in held.items() if name in fields or s in used)
    return Equation.of(states, symbol["u"], sums, parameters, rates, sends, output, rest, farads, currents)
