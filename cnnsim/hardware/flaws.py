"""Adds to any cell the flaws that its own parameters cannot express."""

import dataclasses
import functools
from typing import Any, ClassVar

import sympy

from cnnsim.model.activations import Expr, clip
from cnnsim.model.cell import Cell, attributes, call_by_name, rebuilt

# A cell slows to a stop over this share of its swing.
_SOFT_END = 0.02
FLAWS = ("input_gain", "input_offset", "stuck", "stuck_at", "swing_low", "swing_high", "pace")


class Flawed(Cell):
    """Wraps the equation of the cell class that follows it. A flaw that is ``None`` leaves no trace there."""

    input_gain: Any
    input_offset: Any
    #: 1 for a cell whose first state is `stuck_at` whatever it hears, and otherwise 0.
    stuck: Any
    stuck_at: Any
    swing_low: Any
    swing_high: Any
    #: The rate at which a state that is disturbed past its limit, or from its stuck level, returns.
    pace: Any
    sound: ClassVar[type[Cell]]

    def _heard(self, symbols: dict[str, Expr]) -> dict[str, Expr]:
        u = symbols["u"] if self.input_gain is None else self.input_gain * symbols["u"]
        return symbols | {"u": u if self.input_offset is None else u + self.input_offset}

    def rate(self, **symbols: Expr) -> list[Expr]:
        rates = call_by_name(super().rate, self._heard(symbols))
        first, *others = rates if isinstance(rates, tuple | list) else [rates]
        x = symbols[self.states[0]]
        if self.swing_low is not None:
            low, high = self.swing_low, self.swing_high
            # The limit takes a share of whatever drives the cell at it, so it holds against any drive.
            soft = _SOFT_END * (high - low)
            upward = sympy.Max(0, first, evaluate=False) * clip(1 - (high - x) / soft, 0, 2)
            downward = sympy.Min(0, first, evaluate=False) * clip(1 - (x - low) / soft, 0, 2)
            first += self.pace * (clip(x, low, high) - x) - upward - downward
        if self.stuck is not None:
            first = (1 - self.stuck) * first + self.stuck * self.pace * (self.stuck_at - x)
        return [first, *others]

    def pinned(self) -> tuple[Any, Any] | None:
        return None if self.stuck is None else (self.stuck, self.stuck_at)

    def send(self, **symbols: Expr) -> Any:
        return call_by_name(super().send, self._heard(symbols))

    @property
    def nominal(self) -> Cell:
        return rebuilt(self.sound, {name: v for name, v in attributes(self).items() if name not in FLAWS})

    def replace(self, **changes: Any) -> Cell:
        return altered(self, changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, (self.sound, attributes(self))


@functools.cache
def _flawed(sound: type[Cell]) -> type[Cell]:
    if clashes := {field.name for field in dataclasses.fields(sound)} & set(FLAWS):
        raise ValueError(f"{sound.__name__}.{clashes.pop()}: fabricate needs this name; rename the field")
    fields = [(name, Any, None) for name in FLAWS]
    name = f"Fabricated{sound.__name__}"
    return dataclasses.make_dataclass(
        name, fields, bases=(Flawed, sound), namespace={"sound": sound}, frozen=True
    )


def _build(sound: Any, values: dict[str, Any]) -> Cell:
    return rebuilt(_flawed(sound), values)


def altered(cell: Cell, values: dict[str, Any]) -> Cell:
    """`cell` with other `values`, which may include `FLAWS`."""
    if not isinstance(cell, Flawed) and not values.keys() & set(FLAWS):
        return cell.replace(**values)
    flaws = {name: (attributes(cell) | values).get(name) for name in FLAWS}
    sound = cell.nominal.replace(**{name: value for name, value in values.items() if name not in FLAWS})
    return _build(type(sound), attributes(sound) | flaws)
