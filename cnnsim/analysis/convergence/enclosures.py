"""Bounds on a network's coefficients for all t ≥ 0, and on its activations over a range of states.

Each is an interval, as `model.bounds` describes it.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import sympy

from cnnsim.model.activations import Expr, T
from cnnsim.model.bounds import (
    EVERYWHERE,
    ROUNDING,
    enclose,
    for_all_times,
    hull,
    operand_bounds,
    overlap,
    point,
    signal_bounds,
)
from cnnsim.model.distributions import Distribution, GammaDelay, UniformDelay
from cnnsim.model.equation import derivative
from cnnsim.model.intervals import Ranges, add, multiply, outward, reciprocal
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network, Weights
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.structure import CoupledForm
from cnnsim.model.values import Array

#: With more cells than this, all cells share one range of states, and a lattice's matrix is not assembled.
MANY_CELLS = 2**14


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
    """A coupling's delay: its `most` value, or that of the mean of its distribution."""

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
        return np.asarray(self.spread.transform(-rate) * (1 + ROUNDING) - 1)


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
            symbol: operand_bounds(self.net, cell.functions[name]) if name in cell.functions else point(value)
            for symbol, name, value in triples
            if symbol != T
        }

    @property
    def plain_functions(self) -> bool:
        """Whether something varies by a Python function, which has no bounds."""
        functions = [f for name, f in self.net.cell.functions.items() if name != T.name]
        functions += self._input.functions.values() if isinstance(self._input, Signal) else []
        return not all(isinstance(function, Frames) for function in functions)

    @functools.cached_property
    def _u(self) -> Array:
        return signal_bounds(self.net, self._input) if isinstance(self._input, Signal) else point(self._input)

    def over_time(self, expr: Expr) -> Array:
        """Bounds on an expression of the parameters, the time, the input and the sums of inputs."""
        equation, known = self.net.cell.equation, dict(self._parameters)
        if expr.has(equation.input):
            known[equation.input] = self._u
        for c, total in enumerate(equation.sums):
            if expr.has(total):
                known[total] = self.weighted(c, self.over_time(equation.sends[c]))
        return for_all_times(expr, known)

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
                most = self.over_time(net.cell.equation.delays[c])[1]
                found[c] = Delay(most, given if isinstance(given, Distribution) else None)
        return found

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

    @np.errstate(all="ignore")
    def reversals(self, states: Array) -> Array:
        """Bounds on F/G that need none on the sums, if the decay and every shunt pull towards a level.

        F/G is then a weighted mean of ``drive / decay`` and of each ``gain / shunt``.
        """
        levels, pulls = [multiply(self.drive, reciprocal(self.decay))], self.decay[0].min() > 0
        for link in self.links:
            total = self.weighted(link.coupling, self.values(link.send, states))
            pulls = pulls and multiply(link.shunt, total)[0].min() >= 0
            levels.append(multiply(link.gain, reciprocal(link.shunt)))
            pulls = pulls and (link.shunt[0] * link.shunt[1]).min() > 0
        ends = np.array(np.broadcast_arrays(*levels))
        return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)]) if pulls else EVERYWHERE
