"""The domain of a state: it may be an angle, or have hard limits.

A state at a limit has the rate zero for as long as its drive points outwards. A step may pass the limit by
its own error, so the equation reads the state clipped, and so do the results.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy

from cnnsim.model.activations import Expr, clip


class Limit(NamedTuple):
    """The limits of the `state` with this index, as expressions of the parameters. None is no limit."""

    state: int
    low: Expr | None
    high: Expr | None

    def clipped(self, x: Expr) -> Expr:
        """`x`, moved to the limit that it has passed."""
        if self.low is None:
            return sympy.Min(self.high, x, evaluate=False)
        return sympy.Max(self.low, x, evaluate=False) if self.high is None else clip(x, self.low, self.high)

    def stopped(self, x: Expr, drive: Expr) -> Expr:
        """The rate of the state `x`, which would be `drive` without the limits."""
        # As differences, the conditions hold exactly at a limit that is counted from the resting state.
        top = [] if self.high is None else [(sympy.Min(0, drive, evaluate=False), x - self.high >= 0)]
        bottom = [] if self.low is None else [(sympy.Max(0, drive, evaluate=False), x - self.low <= 0)]
        return sympy.Piecewise(*top, *bottom, (drive, True))

    def slowed(self, x: Expr, drive: Expr, sharpness: Expr) -> Expr:
        """`drive`, but at most `sharpness` times the distance to the limit ahead. It has no jump."""
        # The limiter's two diodes carry the part of the drive that exceeds these limits.
        rate = drive
        if self.high is not None:
            rate -= sympy.Max(0, drive - sharpness * (self.high - x), evaluate=False)
        if self.low is not None:
            rate -= sympy.Min(0, drive + sharpness * (x - self.low), evaluate=False)
        return rate

    def less(self, origin: Expr) -> "Limit":
        """The limits, counted from `origin`."""
        return Limit(self.state, *(None if end is None else end - origin for end in (self.low, self.high)))


def angles_of(cell: Any) -> tuple[int, ...]:
    """The indices of the cell's `angles`, checked."""
    if not isinstance(cell.angles, tuple | list) or any(name not in cell.states for name in cell.angles):
        raise ValueError(
            f"{type(cell).__name__}.angles: expected a tuple of some of the states {list(cell.states)}, "
            f"such as {tuple(cell.states[:1])}, got {cell.angles!r}"
        )
    return tuple(m for m, name in enumerate(cell.states) if name in cell.angles)


def limits_of(cell: Any) -> tuple[Limit, ...]:
    """The cell's `limits`, checked, with the name of a field replaced by the cell's value for it."""
    label, declared, found = f"{type(cell).__name__}.limits", cell.limits, []
    if not isinstance(declared, Mapping):
        raise ValueError(f"{label}: expected a dict such as {{{cell.states[0]!r}: (0, 1)}}, got {declared!r}")
    for name, pair in declared.items():
        if name not in cell.states:
            raise ValueError(f"{label}: {name!r} is none of the states {list(cell.states)}")
        if name in cell.angles:
            raise ValueError(f"{label}: {name!r} is an angle, so it can have no limits; remove them")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"{label}: expected (low, high) for {name!r}, got {pair!r}")
        low, high = _end(cell, pair[0], -math.inf, label), _end(cell, pair[1], math.inf, label)
        if low is not None or high is not None:
            found.append(Limit(cell.states.index(name), low, high))
    return tuple(found)


def _end(cell: Any, given: Any, endless: float, label: str) -> Expr | None:
    value = getattr(cell, given, math.nan) if isinstance(given, str) else given
    if value is None or (isinstance(value, float) and value == endless):
        return None
    try:
        expr = sympy.sympify(value, strict=True)
    except sympy.SympifyError:
        expr = sympy.nan
    if not isinstance(expr, sympy.Expr) or (expr.is_number and not expr.is_real):
        raise ValueError(f"{label}: expected a number, the name of a numeric field or None, got {given!r}")
    return expr


def require_periodic(kind: str, angle: Expr, exprs: Sequence[Expr]) -> None:
    """Raise ``ValueError`` if one of `exprs` is seen to change when the `angle` grows by 2π."""
    for expr in (e for e in exprs if e.has(angle)):
        turned = expr.xreplace({angle: angle + 2 * sympy.pi})
        symbols = sorted(expr.free_symbols - {angle}, key=str)
        # Whole numbers, because a parameter may be the order of a harmonic.
        point = {angle: sympy.Float(0.37)} | {s: sympy.Float(2 + k) for k, s in enumerate(symbols)}
        if not same_value(expr, turned, point):
            raise ValueError(
                f"{kind}.angles: {expr} changes when {angle} grows by 2π, so {angle} is no angle; use it "
                "only through sin and cos, in `send` too"
            )


def same_value(first: Expr, second: Expr, point: Mapping[Expr, Expr]) -> bool:
    """False if the two expressions are different finite numbers at `point`."""
    try:
        a, b = (complex(expr.xreplace(point)) for expr in (first, second))
    except (TypeError, ValueError, OverflowError):
        return True
    return not abs(a - b) > 1e-9 * (abs(a) + abs(b)) + 1e-300
