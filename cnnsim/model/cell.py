"""The base class of all cells, which turns the methods of a dataclass into an `Equation`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, ClassVar, Self, TypeVar

from cnnsim.model.distributions import Distribution
from cnnsim.model.equation import Equation
from cnnsim.model.fields import (
    IN_USE,
    argument,
    attributes,
    derived_values,
    given_fields,
    keeping_arguments,
    numeric_fields,
    own_symbol,
    rebuilt,
    signal_parameters,
    signals,
)
from cnnsim.model.signals import Signal
from cnnsim.model.tracing import (
    as_sequence,
    call_by_name,
    traced_equation,
)
from cnnsim.model.values import Array, frozen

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
    and those annotated ``int``) choose the equation's form. A parameter may vary in time: give it a `Signal`,
    `Frames`, or a function of time.

    The methods are called when a network is built, with SymPy symbols for the parameters and arguments.
    Each method lists the arguments that it needs by name: any of `states`, the input ``u``, and in `rate`
    and ``currents`` the time ``t`` and the neighbour sums named in `couplings`.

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
    #: For each delayed coupling, the field that holds its delay. `Network` can add delays to any cell.
    delays: ClassVar[Mapping[str, str]] = {}
    #: For each coupling whose delay is distributed, the form of its distribution. The field holds the mean.
    distributions: ClassVar[Mapping[str, Distribution]] = {}
    #: The states that are angles in radians, so that values which differ by 2π are the same.
    angles: ClassVar[tuple[str, ...]] = ()
    #: For each state that has hard limits, ``(low, high)``: each a number, the name of a field, or None.
    limits: ClassVar[Mapping[str, tuple[Any, Any]]] = {}
    #: Whether states are volts and time is seconds; otherwise both are normalised.
    physical: ClassVar[bool] = False
    #: How many of the last `states` a start may leave out, for `operating_point` to find.
    internal_states: ClassVar[int] = 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__post_init__" in vars(cls):
            cls.__post_init__ = keeping_arguments(cls.__post_init__)  # type: ignore[method-assign]
        # A rate that is written by hand, here or in a base class, takes precedence over the currents.
        if cls.rate is Cell.rate or hasattr(cls.rate, "declaration"):
            methods: Any = getattr(cls, "currents", None), getattr(cls, "capacitances", None)
            if all(map(callable, methods)) and methods != getattr(cls.rate, "declaration", None):
                cls.rate = _rate_from(*methods)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        vars(self).update(signals(self))
        for name, value in numeric_fields(self, given=True).items():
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

    @property
    def operating_states(self) -> int:
        """How many of the last states `operating_point` puts at rest."""
        return 0

    def at_start(self) -> tuple["Cell", float]:
        """What the slopes through `operating_point` need.

        That is a cell whose `operating_states` are exactly at rest there, and the least start of the first
        state, to which a lower one is raised.
        """
        return self, float("-inf")

    def operating_point(self, net: Any, x: Array, u: Array | None, moving: bool) -> Array:
        """The packed start `x` of `net` with its `internal_states` at rest under the input `u`, if known.

        If the run is a transient, which starts `moving`, a state that follows another may start to move too.
        """
        return x

    def check_input(self, u: Array) -> None:
        """Raise ``ValueError`` for an input that has no meaning for this cell."""

    @functools.cached_property
    def parameters(self) -> dict[str, Array]:
        """The numeric fields, and the other floats of the cell that its equation uses, by name.

        A `Signal` is replaced by its operands, and by the time, as they are at time 0.
        """
        parameters = numeric_fields(self)
        for name, value in derived_values(self).items():
            if own_symbol(self, name) in self.equation.parameters:
                parameters[name] = frozen(value, f"{type(self).__name__}.{name}")
        initial = {name: value for name, (value, _) in signal_parameters(self).items()}
        return parameters | {s.name: initial[s.name] for s in self.equation.parameters[len(parameters) :]}

    @functools.cached_property
    def functions(self) -> dict[str, Callable[[float], Any]]:
        """The function of time that gives each of those `parameters` that has one."""
        found = {name: function for name, (_, function) in signal_parameters(self).items() if function}
        return {name: function for name, function in found.items() if name in self.parameters}

    @functools.cached_property
    def equation(self) -> Equation:
        """The equation in symbols. Cells whose methods give the same expressions share one."""
        return traced_equation(self)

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

    def with_parameters(
        self, values: Mapping[str, Array], rearrange: Callable[[Array], Array] | None = None
    ) -> Self:
        """A copy with the same equation and other parameter values, which are not checked again.

        If `values` lays out a function's values for other cells, `rearrange` must do the same at any time.
        """
        arrays = {name: frozen(value, name) for name, value in values.items()}
        kept: dict[str, Any] = {
            "equation": self.equation,
            "parameters": self.parameters | arrays,
            IN_USE: True,
        }
        for name, signal in signals(self).items():
            operands = {s: arrays.pop(name + s.name, old) for s, old in signal.operands.items()}
            for symbol, function in signal.functions.items():
                if not getattr(operands[symbol], "ndim", 0):
                    operands[symbol] = function
                elif rearrange:
                    (operands[symbol],) = Signal(function).mapped(rearrange).operands.values()
                else:
                    raise ValueError(
                        f"{type(self).__name__}.{name}: a function with a value for each cell cannot be "
                        "rearranged for this; write it as a formula, or as an array times a Signal"
                    )
            kept[name] = Signal.of(signal.expr, operands)
        own = {name: array for name, array in arrays.items() if name in attributes(self)}
        return rebuilt(type(self), attributes(self) | own | kept)

    @property
    def nominal(self) -> "Cell":
        """The cell without the flaws that `hardware.fabricate` added."""
        return self

    def beneath_flaws(self, change: Callable[["Cell"], "Cell"]) -> "Cell":
        """The result of applying `change` to the `nominal` cell, with the same flaws."""
        return change(self)

    def in_use(self) -> Self:
        """The copy that a network keeps, so that later changes to this object do not affect it."""
        return self if IN_USE in vars(self) else rebuilt(type(self), attributes(self) | {IN_USE: True})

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
