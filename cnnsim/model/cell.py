"""The base of all cells: turns a dataclass's methods into an `Equation`."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import sympy

from cnnsim.model.activations import Expr, clip
from cnnsim.model.equation import Equation
from cnnsim.model.tracing import Trace, Tracer, same_value
from cnnsim.model.values import Array, frozen

#: Marks the copy of a cell that a network holds.
_IN_USE = "_in_use"
#: Ends the name under which a cell keeps the argument for a field that its ``__post_init__`` has overwritten.
_AS_GIVEN = "_as_given"
#: The modules of classes that hold no code of a user's. `dataclasses.make_dataclass` leaves its in ``types``.
_OURS = ("cnnsim", "builtins", "types")
Kind = TypeVar("Kind", bound="Cell")


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """Subclass this as a frozen dataclass, and write `rate`.

    Numeric fields are parameters: each takes one value or one per cell, and changing it never recompiles.
    So are the floats that ``__post_init__`` or ``__init__`` stores. Other fields (text, ``bool``, ``None``,
    and those annotated ``int``) choose the equation's form.

    The methods are called when a network is built, with symbols for the parameters and for the arguments,
    which they pick by name: any of `states`, the input ``u``, and in `rate` the neighbour sums named in
    `couplings`.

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

    states: ClassVar[tuple[str, ...]] = ("x",)
    couplings: ClassVar[tuple[str, ...]] = ()
    #: Couplings whose weights are conductances, and so cannot be negative.
    conductances: ClassVar[tuple[str, ...]] = ()
    #: For each coupling that arrives late, the field that holds its delay: one number for all cells.
    delays: ClassVar[Mapping[str, str]] = {}
    #: Whether states are volts and time is seconds; otherwise both are normalised.
    physical: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__post_init__" in vars(cls):
            cls.__post_init__ = _keeping_arguments(cls.__post_init__)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for name, value in _numeric_fields(self, given=True).items():
            object.__setattr__(self, name, value if value.ndim else float(value))

    def rate(self, *args: Any, **kwargs: Any) -> Any:
        """The time derivative of each state."""
        raise ValueError(f"{type(self).__name__}: define rate(self, {', '.join(self.states)}, u, ...)")

    def output(self, *args: Any, **kwargs: Any) -> Any:
        """What the cell shows; by default its first state."""
        return kwargs[self.states[0]]

    def send(self, *args: Any, **kwargs: Any) -> Any:
        """What the neighbours weight and sum, one for each coupling; by default the output."""
        return [call_by_name(self.output, kwargs)] * len(self.couplings)

    def rest(self) -> Any:
        """The value from which each state starts and its error is measured; by default zero."""
        return [0] * len(self.states)

    def capacitances(self) -> Any:
        """The farads that hold each state of a physical cell; by default what its rate is divided by."""
        return []

    def pinned(self) -> tuple[Any, Any] | None:
        """Which cells have a first state that no start can change, and its value; by default none."""
        return None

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
        """Whether the output is a Chua-Yang cell's, which is read by its sign."""
        return bool(self.equation.output == clip(self.equation.states[0])) and not self.conductances

    def replace(self, **changes: Any) -> "Cell":
        """A copy with other values for some fields, and with all that the cell computes from them renewed."""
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
        """The same equation for other cells of the same array. Nothing is checked or computed again."""
        arrays = {name: frozen(value, name) for name, value in values.items()}
        kept = {"equation": self.equation, "parameters": self.parameters | arrays, _IN_USE: True}
        return rebuilt(type(self), attributes(self) | arrays | kept)

    @property
    def nominal(self) -> "Cell":
        """The cell without the flaws of fabrication."""
        return self

    def in_use(self) -> Self:
        """The copy that a network keeps, so that nothing which changes later can reach it."""
        return self if _IN_USE in vars(self) else rebuilt(type(self), attributes(self) | {_IN_USE: True})

    def _repr_latex_(self) -> str:
        return f"$${self.equation.latex()}$$"

    def __getstate__(self) -> dict[str, Any]:
        return attributes(self)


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
    """Make `post_init` keep the arguments that it overwrites, so that `replace` can pass them again."""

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
    """With `given`, only those that ``__init__`` takes; ``__post_init__`` may not have set the others yet."""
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
    """The symbol of an attribute that is no field, whose name may be private or taken."""
    taken = attribute[0] == "_" or attribute in (*cell.states, "u", *cell.couplings)
    return sympy.Symbol(f"own_{attribute}" if taken else attribute, real=True)


def _is_parameter(field: dataclasses.Field[Any], value: Any) -> bool:
    if field.type in (int, "int", bool, "bool", str, "str"):
        return False
    if isinstance(value, str) or value is None:
        # Text, or None in place of a number, is left to be refused as a parameter.
        return isinstance(field.default, int | float)
    return not isinstance(value, bool | np.bool_) and not callable(value)


def call_by_name(method: Callable[..., Any], symbols: dict[str, Expr]) -> Any:
    """Call a cell's `method` with those of `symbols` that it asks for."""
    wanted = inspect.signature(method).parameters
    if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
        return method(**symbols)
    if unknown := [name for name in wanted if name not in symbols]:
        raise ValueError(f"{method.__qualname__}: argument {unknown[0]!r} is none of {', '.join(symbols)}")
    return method(**{name: symbols[name] for name in wanted})


def as_list(result: Any) -> list[Expr]:
    """What a cell's method has returned, one expression or several, as a list of SymPy's."""
    items = result if isinstance(result, tuple | list) else [result]
    return [sympy.sympify(item, strict=True) for item in items]


class NotSymbolic(ValueError):
    """A method does something to a symbol that only numbers allow."""


def _expressions(method: Callable[..., Any], symbols: dict[str, Expr], size: int) -> tuple[Expr, ...]:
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
    """`equation`, unless a user's methods give another when they see the parameters as numbers.

    That happens if they test what a tracer cannot follow, such as the result of a SymPy function.
    """
    ours = all(kind.__module__.partition(".")[0] in _OURS for kind in type(cell).__mro__)
    if ours or any(value.size > 1 for value in trace.values.values()):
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


def _equation(cell: Cell, held: dict[str, Expr], trace: Trace | None) -> Equation:
    """Call the methods with symbols for the arguments, and for the attributes that are `held`."""

    def wrap(expr: Expr) -> Any:
        return Tracer(expr, trace) if trace else expr

    symbol = {name: sympy.Symbol(name, real=True) for name in (*cell.states, "u", *cell.couplings)}
    twin = rebuilt(type(cell), attributes(cell) | {name: wrap(s) for name, s in held.items()})

    def call(method: Callable[..., Any], names: Iterable[str], size: int) -> tuple[Expr, ...]:
        return _expressions(method, {name: wrap(symbol[name]) for name in names}, size)

    count = len(cell.states)
    rates, sends = call(twin.rate, symbol, count), call(twin.send, (*cell.states, "u"), len(cell.couplings))
    (output,), rest = call(twin.output, cell.states, 1), call(twin.rest, (), count)
    declared = cell.physical and type(cell).capacitances is not Cell.capacitances
    farads = call(twin.capacitances, (), count) if declared else ()
    used = set().union(*(e.free_symbols for e in (*rates, *sends, output, *rest, *farads)))
    if stray := used - {*symbol.values(), *held.values()}:
        raise ValueError(
            f"{type(cell).__name__}: symbol {stray.pop()} is not an argument or a field of the cell"
        )
    states, sums = (tuple(symbol[name] for name in names) for names in (cell.states, cell.couplings))
    fields = {field.name for field in dataclasses.fields(cell)}
    parameters = tuple(s for name, s in held.items() if name in fields or s in used)
    return Equation.of(states, symbol["u"], sums, parameters, rates, sends, output, rest, farads)
