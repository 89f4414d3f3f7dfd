"""Bounds on a network's coefficients for all t ≥ 0, and on its activations over a range of states.

They come from interval arithmetic on the formulas, and never from samples. An interval here has the shape
``(2, cells)``, or ``(2, 1)`` if all cells share it.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from cnnsim.analysis.intervals import Ranges, add, multiply, outward
from cnnsim.model.activations import Expr, T
from cnnsim.model.distributions import Distribution, GammaDelay, UniformDelay
from cnnsim.model.equation import derivative
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.signals import Frames, Operand, Signal
from cnnsim.model.structure import CoupledForm
from cnnsim.model.values import Array
from cnnsim.solvers.steady.bilinear import Condition

EVERYWHERE, NON_NEGATIVE = np.array([[-np.inf], [np.inf]]), np.array([[0.0], [np.inf]])
#: A lower limit that is negative by only this share of the upper one comes from rounding, as in 1 + cos(t).
_ROUNDING = 1e-14
#: An unbounded range is cut at these points. A bounded one is cut into `_PIECES` equal parts.
_FAR, _PIECES = 1e9, 512
_CUTS = np.r_[-np.geomspace(_FAR, 1 / _FAR, 1024), 0, np.geomspace(1 / _FAR, _FAR, 1024)]
#: With more cells than this, a range that is cut into pieces has one interval for each parameter.
_FEW_CELLS = 64
#: With more cells than this, all cells share one range of states, and a lattice's matrix is not assembled.
MANY_CELLS = 2**14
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
        [np.where((low < 0) & (low / high > -_ROUNDING) & (high > 0) & (high < np.inf), 0, low), high]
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


def _for_all_times(expr: Expr, known: Mapping[Expr, Array]) -> Array:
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


@functools.lru_cache(maxsize=256)
def _slope(send: Expr, x: Expr) -> Expr:
    """The derivative of `send`, with a logistic function written as a tanh, whose slope has exact bounds."""

    def logistic(e: Expr) -> Expr:
        one, rest = e.base.as_coeff_Add()
        matches = e.exp == -1 and one == 1 and isinstance(rest, sympy.exp)
        return (1 - sympy.tanh(rest.exp / 2)) / 2 if matches else e

    return derivative(send.replace(lambda e: e.is_Pow, logistic), x)


def _totals(weights: Weights, size: int, clamped: Array) -> tuple[Array, ...]:
    """Bounds on each cell's totals of positive and of negative weights, and on what virtual cells add."""
    signed = weights.values.clip(min=0), weights.values.clip(max=0)
    if isinstance(weights, Stencil) and not clamped.size:
        totals = [values.sum(axis=0) for values in signed]
    else:
        totals = [weights.with_values(values).apply(np.ones(size), 0 * clamped) for values in signed]
    totals.append(weights.apply(np.zeros(size), clamped) if clamped.any() else np.zeros(1))
    return tuple(outward(point(total).copy(), weights.fan_in) for total in totals)


class Delay(NamedTuple):
    """A coupling's delay: its `least` and `most` values, or those of the mean of its distribution."""

    least: Array
    most: Array
    spread: Distribution | None

    @property
    def longest(self) -> float:
        """How far back any cell looks."""
        if isinstance(self.spread, UniformDelay):
            return float(np.max(self.spread.longest))
        return math.inf if self.spread else float(self.most.max())

    @np.errstate(all="ignore")
    def excess(self, rate: float) -> Array:
        """A bound on the mean of exp(rate × delay) - 1: by how much a decaying signal's past is larger."""
        if not self.spread:
            return np.asarray(np.expm1(rate * self.most))
        if isinstance(self.spread, GammaDelay) and rate * self.most.max() >= self.spread.shape:
            return np.array(np.inf)
        return np.asarray(self.spread.transform(-rate) * (1 + _ROUNDING) - 1)


class Link(NamedTuple):
    """A coupling that carries states and has weights, with the bounds on its shunt and gain."""

    coupling: int
    weights: Weights
    send: Expr
    shunt: Array
    gain: Array
    delay: Delay | None


class Enclosure:
    """Bounds for all t ≥ 0 on the coefficients of `form`, under a checked constant `input` or a `Signal`."""

    def __init__(self, net: Network, form: CoupledForm, input: Array | Signal) -> None:
        self.net, self.form, self._input = net, form, input
        self._signed: dict[int, tuple[Any, ...]] = {}

    @functools.cached_property
    def _parameters(self) -> dict[Expr, Array]:
        cell = self.net.cell
        triples = zip(cell.equation.parameters, cell.parameters, self.net.parameters, strict=True)
        return {
            symbol: self._operand(cell.functions[name]) if name in cell.functions else point(value)
            for symbol, name, value in triples
            if symbol != T
        }

    def _operand(self, operand: Operand) -> Array:
        """Bounds on an array, on `Frames`, or on a plain function, of which nothing is known."""
        if isinstance(operand, Frames):
            frames = np.concatenate([operand(0.0)[None], operand.values[operand.t > 0]])
            return np.array(
                [np.atleast_1d(self.net.per_cell(f(frames, 0), "Frames")) for f in (np.min, np.max)]
            )
        return EVERYWHERE if callable(operand) else point(self.net.per_cell(operand, "input"))

    @property
    def plain_functions(self) -> bool:
        """Whether something varies by a Python function, which has no bounds."""
        functions = [f for name, f in self.net.cell.functions.items() if name != T.name]
        functions += self._input.functions.values() if isinstance(self._input, Signal) else []
        return not all(isinstance(function, Frames) for function in functions)

    @functools.cached_property
    def _u(self) -> Array:
        if not isinstance(signal := self._input, Signal):
            return point(signal)
        known = {symbol: self._operand(operand) for symbol, operand in signal.operands.items()}
        return _for_all_times(signal.expr, known)

    def over_time(self, expr: Expr) -> Array:
        """Bounds on an expression of the parameters, the time, the input and the sums of inputs."""
        equation, known = self.net.cell.equation, dict(self._parameters)
        if expr.has(equation.input):
            known[equation.input] = self._u
        for c, total in enumerate(equation.sums):
            if expr.has(total):
                known[total] = self.weighted(c, self.over_time(equation.sends[c]))
        return _for_all_times(expr, known)

    @functools.cached_property
    def drive(self) -> Array:
        """Bounds on the drive."""
        return self.over_time(self.form.drive)

    @functools.cached_property
    def decay(self) -> Array:
        """Bounds on the decay."""
        return self.over_time(self.form.decay)

    @functools.cached_property
    def delays(self) -> dict[int, Delay]:
        """The delay of each coupling that carries states and has one, by the coupling's index."""
        net, found = self.net, {}
        for c, name in enumerate(net.weights):
            if (given := net.state_delays.get(name)) is not None:
                least, most = self.over_time(net.cell.equation.delays[c])
                found[c] = Delay(least, most, given if isinstance(given, Distribution) else None)
        return found

    def delay_conditions(self) -> list[Condition]:
        """The premise on the delays, if there are any."""
        if not (delays := self.delays.values()):
            return []
        least, most = min(d.least.min() for d in delays), max(d.most.max() for d in delays)
        means = "mean " * any(delay.spread for delay in delays)
        holds = bool(least >= 0 and most < np.inf)
        return [Condition("the delays are bounded and ≥ 0", holds, f"{means}from {least:.4g} to {most:.4g}")]

    @functools.cached_property
    def links(self) -> list[Link]:
        """The couplings through which states act on each other."""
        form, weights, sends = self.form, list(self.net.weights.values()), self.net.cell.equation.sends
        return [
            Link(c, weights[c], sends[c], self.over_time(shunt), self.over_time(gain), self.delays.get(c))
            for c, shunt, gain in zip(form.couplings, form.shunts, form.gains, strict=True)
            if weights[c].values.any()
        ]

    @property
    def additive(self) -> bool:
        """Whether no neighbour sum multiplies the state."""
        return not any(link.shunt.any() for link in self.links)

    def values(self, send: Expr, states: Array) -> Array:
        """Bounds on the activation `send`, while each cell lies within its `states`."""
        return enclose(send, self.net.cell.equation.states[0], states, self._parameters)

    @np.errstate(all="ignore")
    def continuous(self, send: Expr, states: Array) -> bool:
        """Whether `send` is proven to have no jump or pole, and to be defined, within `states`."""
        (x,) = self.net.cell.equation.states
        ranges = Ranges({s: a[:, None] for s, a in {**self._parameters, x: states}.items()})
        ranges(send)
        return not ranges.singular.any()

    def slopes(self, send: Expr, states: Array) -> Array:
        """Bounds on the slope of `send` between any two `states`."""
        (x,) = self.net.cell.equation.states
        return self.values(_slope(send, x), states) if self.continuous(send, states) else EVERYWHERE

    @np.errstate(all="ignore")
    def weighted(self, coupling: int, signal: Array) -> Array:
        """Bounds on a coupling's sum, if each cell sends a value within `signal`."""
        net, weights = self.net, list(self.net.weights.values())[coupling]
        if net.size > MANY_CELLS:
            if coupling not in self._signed:
                self._signed[coupling] = _totals(weights, net.size, net.clamped[coupling])
            positive, negative, outside = self._signed[coupling]
            return add(add(multiply(positive, hull(signal)), multiply(negative, hull(signal))), outside)
        if coupling not in self._signed:
            self._signed[coupling] = weights.matrix.maximum(0), weights.matrix.minimum(0)
        positive, negative = self._signed[coupling]
        low, high = np.hstack([np.broadcast_to(signal, (2, net.size)), point(net.clamped[coupling])])
        parts = np.array([positive @ low, positive @ high]), np.array([negative @ high, negative @ low])
        # A stored zero times an unbounded signal is NaN, which must count as no limit.
        return overlap(add(*(outward(part, weights.fan_in + 1) for part in parts)), EVERYWHERE)

    @np.errstate(all="ignore")
    def balance(self, states: Array) -> tuple[Array, Array]:
        """Bounds on F and G in ``dx/dt = F - G x``, while each cell lies within its `states`."""
        forcing, leak = self.drive, self.decay
        sent = {send: self.values(send, states) for send in {link.send for link in self.links}}
        for link in self.links:
            total = self.weighted(link.coupling, sent[link.send])
            forcing, leak = add(forcing, multiply(link.gain, total)), add(leak, multiply(link.shunt, total))
        return forcing, leak
