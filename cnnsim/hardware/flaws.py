"""Adds to any cell the flaws that its own parameters cannot express."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import sympy

from cnnsim.model.activations import Expr, clip
from cnnsim.model.cell import Cell
from cnnsim.model.factory import ClassPlan, cell_class
from cnnsim.model.fields import attributes, rebuilt
from cnnsim.model.tracing import as_sequence, call_by_name

# A cell slows to a stop over this share of its swing.
_SOFT_END = 0.02
FLAWS = ("input_gain", "input_offset", "stuck", "stuck_at", "swing_low", "swing_high", "pace")


class Flawed(Cell):
    """Adds flaws to the equation of `nominal_class`. A flaw that is ``None`` adds no term."""

    input_gain: Any
    input_offset: Any
    #: 1 for a cell whose first state is `stuck_at` whatever its input and neighbours are, and otherwise 0.
    stuck: Any
    stuck_at: Any
    swing_low: Any
    swing_high: Any
    #: The rate at which a state that is disturbed past its limit, or from its stuck level, returns.
    pace: Any
    nominal_class: ClassVar[type[Cell]]

    def _with_input_errors(self, symbols: dict[str, Expr]) -> dict[str, Expr]:
        u = symbols["u"] if self.input_gain is None else self.input_gain * symbols["u"]
        return symbols | {"u": u if self.input_offset is None else u + self.input_offset}

    def rate(self, **symbols: Expr) -> list[Expr]:
        first, *others = as_sequence(call_by_name(super().rate, self._with_input_errors(symbols)))
        x = symbols[self.states[0]]
        turns = self.states[0] in self.angles
        if self.swing_low is not None:
            if turns:
                raise ValueError(f"swing: {self.states[0]} is an angle, which has no limits; leave it out")
            low, high = self.swing_low, self.swing_high
            # Near a limit the drive towards it is scaled down to zero, so the limit holds for any drive.
            soft = _SOFT_END * (high - low)
            upward = sympy.Max(0, first, evaluate=False) * clip(1 - (high - x) / soft, 0, 2)
            downward = sympy.Min(0, first, evaluate=False) * clip(1 - (x - low) / soft, 0, 2)
            first += self.pace * (clip(x, low, high) - x) - upward - downward
        if self.stuck is not None:
            pull = sympy.sin(self.stuck_at - x) if turns else self.stuck_at - x
            first = (1 - self.stuck) * first + self.stuck * self.pace * pull
        return [first, *others]

    def noise_sources(self, **symbols: Expr) -> Any:
        sources = call_by_name(super().noise_sources, self._with_input_errors(symbols))
        if sources is None or self.stuck is None:
            return sources
        pairs = ((density, as_sequence(gains)) for density, gains in sources)
        return [(density, [(1 - self.stuck) * gains[0], *gains[1:]]) for density, gains in pairs]

    def pinned(self) -> tuple[Any, Any] | None:
        return None if self.stuck is None else (self.stuck, self.stuck_at)

    def send(self, **symbols: Expr) -> Any:
        return call_by_name(super().send, self._with_input_errors(symbols))

    @property
    def nominal(self) -> Cell:
        return rebuilt(self.nominal_class, {n: v for n, v in attributes(self).items() if n not in FLAWS})

    def beneath_flaws(self, change: Callable[[Cell], Cell]) -> Cell:
        return altered(change(self.nominal), {name: getattr(self, name) for name in FLAWS})

    def replace(self, **changes: Any) -> Cell:
        return altered(self, changes)


def _plan(nominal: type[Cell]) -> ClassPlan:
    if clashes := {field.name for field in dataclasses.fields(nominal)} & set(FLAWS):
        raise ValueError(f"{nominal.__name__}.{clashes.pop()}: fabricate needs this name; rename the field")
    fields = [(name, Any, None) for name in FLAWS]
    return ClassPlan(fields, {"nominal_class": nominal}, f"Fabricated{nominal.__name__}", (nominal,))


def altered(cell: Cell, values: dict[str, Any]) -> Cell:
    """A copy of `cell` with new `values` for its fields, or for any of `FLAWS`."""
    if not isinstance(cell, Flawed) and not values.keys() & set(FLAWS):
        return cell.replace(**values)
    flaws = {name: (attributes(cell) | values).get(name) for name in FLAWS}
    nominal = cell.nominal.replace(**{name: value for name, value in values.items() if name not in FLAWS})
    kind: Any = type(nominal)
    flawed: Cell = rebuilt(cell_class(Flawed, _plan, kind), attributes(nominal) | flaws)
    return flawed
