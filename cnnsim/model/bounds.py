"""Bounds on a formula over a range of its variable, and on a signal for all t ≥ 0.

They come from interval arithmetic, and never from samples. An interval here has the shape ``(2, cells)``, or
``(2, 1)`` if all cells share it.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
import sympy

from cnnsim.model.activations import Expr, T
from cnnsim.model.intervals import Ranges
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Operand, Signal
from cnnsim.model.values import Array

EVERYWHERE, NON_NEGATIVE = np.array([[-np.inf], [np.inf]]), np.array([[0.0], [np.inf]])
#: A lower limit that is negative by only this share of the upper one comes from rounding, as in 1 + cos(t).
ROUNDING = 1e-14
#: An unbounded range is cut at these points. A bounded one is cut into `_PIECES` equal parts.
_FAR, _PIECES = 1e9, 512
_CUTS = np.r_[-np.geomspace(_FAR, 1 / _FAR, 1024), 0, np.geomspace(1 / _FAR, _FAR, 1024)]
#: With more cells than this, a range that is cut into pieces has one interval for each parameter.
_FEW_CELLS = 64
_INVERSE = sympy.Dummy(positive=True)


def point(value: Array | float) -> Array:
    """The interval that holds only `value`, which is one number or flat."""
    return np.broadcast_to(value, (2, np.size(value)))


def hull(a: Array) -> Array:
    """The interval that holds those of all cells."""
    return np.array([[a[0].min()], [a[1].max()]])


def overlap(a: Array, b: Array) -> Array:
    """The intersection of two intervals."""
    return np.array([np.fmax(a[0], b[0]), np.fmin(a[1], b[1])])


@np.errstate(all="ignore")
def enclose(expr: Expr, x: Expr, span: Array, known: Mapping[Expr, Array]) -> Array:
    """Bounds on `expr` while `x` lies in `span`, and the other symbols in their `known` intervals."""
    used = {symbol: known[symbol][:, None] for symbol in expr.free_symbols - {x}}
    limits = Ranges({**used, x: span[:, None]})(expr)[:, 0]
    # Each further occurrence of x widens the result, but less so on short pieces.
    if _occurrences(expr, x) > 1:
        few = {s: a if a.shape[-1] <= _FEW_CELLS else hull(a[:, 0])[:, None] for s, a in used.items()}
        low, high = hull(span)[:, 0]
        limits = overlap(limits, _piece_by_piece(expr, x, low, high, few))
    low, high = overlap(limits, EVERYWHERE)
    return np.array(
        [np.where((low < 0) & (low / high > -ROUNDING) & (high > 0) & (high < np.inf), 0, low), high]
    )


def _piece_by_piece(expr: Expr, x: Expr, low: float, high: float, known: Mapping[Expr, Array]) -> Array:
    bounded = math.isfinite(high - low)
    cuts = np.linspace(low, high, _PIECES + 1) if bounded else _CUTS.clip(low, high)
    parts = [Ranges({**known, x: np.array([cuts[:-1], cuts[1:]])[..., None]})(expr)]
    for sign, end in ((-1, low), (1, high)):
        if abs(end) > _FAR and not bounded:
            beyond = np.array([0, 1.01 / _FAR]).reshape(2, 1, 1)
            parts.append(Ranges({**known, _INVERSE: beyond})(_far_out(expr, x, sign)))
    lows, highs = [part[0].min(axis=0) for part in parts], [part[1].max(axis=0) for part in parts]
    return np.array([functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)])


@functools.lru_cache(maxsize=1024)
def _occurrences(expr: Expr, x: Expr) -> int:
    return int(expr.count(x))


@functools.lru_cache(maxsize=256)
def _far_out(expr: Expr, x: Expr, sign: int) -> Expr:
    """`expr` in terms of 1/|x|, so that a ratio such as x / (1 + x) does not become ∞ / ∞."""
    inverted = expr.xreplace({x: sign / _INVERSE})
    return sympy.factor(inverted) if inverted.is_rational_function(_INVERSE) else inverted


def for_all_times(expr: Expr, known: Mapping[Expr, Array]) -> Array:
    """Bounds on `expr` for t ≥ 0, while the other symbols lie in their `known` intervals."""
    expr, fractions = _without_floors(expr)
    return enclose(expr, T, _times(expr), {**known, **dict.fromkeys(fractions, np.array([[0.0], [1.0]]))})


@functools.lru_cache(maxsize=1024)
def _without_floors(expr: Expr) -> tuple[Expr, list[Expr]]:
    """`expr` with each floor(z) as z minus a fraction, so that t cancels in mod(t, 2); and the fractions."""
    fractions = {floor: sympy.Dummy(real=True) for floor in expr.atoms(sympy.floor)}
    replaced = expr.xreplace({floor: floor.args[0] - part for floor, part in fractions.items()})
    return sympy.expand_mul(replaced) if fractions else expr, list(fractions.values())


@functools.lru_cache(maxsize=1024)
def _times(expr: Expr) -> Array:
    """Times at which `expr` takes all its values for t ≥ 0: one period if it has one, or else all of them."""
    waves = [wave for wave in expr.atoms(sympy.sin, sympy.cos) if wave.has(T)]
    speeds = [wave.args[0].diff(T) for wave in waves]
    if not waves or expr.xreplace({wave: sympy.Dummy() for wave in waves}).has(T):
        return NON_NEGATIVE
    linear = all(wave.args[0].is_polynomial(T) for wave in waves) and all(s.is_number and s for s in speeds)
    if not linear or not all((speed / speeds[0]).is_Rational for speed in speeds):
        return NON_NEGATIVE
    turns = math.lcm(*((speed / speeds[0]).q for speed in speeds))
    return np.array([[0], [6.2832 * turns / abs(float(speeds[0]))]]) if turns < 1000 else NON_NEGATIVE


def operand_bounds(net: Network, operand: Operand) -> Array:
    """Bounds on an array, on `Frames`, or on a plain function, of which nothing is known."""
    if isinstance(operand, Frames):
        frames = np.concatenate([operand(0.0)[None], operand.values[operand.t > 0]])
        return np.array([np.atleast_1d(net.per_cell(f(frames, 0), "Frames")) for f in (np.min, np.max)])
    return EVERYWHERE if callable(operand) else point(net.per_cell(operand, "input"))


def signal_bounds(net: Network, signal: Signal) -> Array:
    """Bounds on `signal` in the cells of `net`, for all t ≥ 0."""
    return for_all_times(signal.expr, {s: operand_bounds(net, v) for s, v in signal.operands.items()})
