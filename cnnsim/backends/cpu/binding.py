"""Puts a network, with some function of its cells, on a sweeper."""

import functools
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.kernels import Kernel, kernel
from cnnsim.backends.cpu.sweeper import EVALUATE, UNIFORM, Sweeper
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation, Formulas
from cnnsim.model.network import Network
from cnnsim.model.values import Array

# Up to this many multiply-adds NumPy is quicker than setting up a sweep.
_SMALL_SUM = 100_000


class _Compiled(NamedTuple):
    kernel: Kernel
    formulas: Formulas
    #: The last fields: None for the input, or a coupling that carries input only.
    driven: list[int | None]


@functools.cache
def _compile(equation: Equation, results: tuple[Expr, ...], extra: tuple[Expr, ...], real: str) -> _Compiled:
    live = [c for c, recurrent in enumerate(equation.recurrent) if recurrent]
    formulas = equation.formulas((*results, *(equation.sends[c] for c in live)))
    candidates = {None: equation.input} | {c: s for c, s in enumerate(equation.sums) if c not in live}
    driven = [c for c, symbol in candidates.items() if any(expr.has(symbol) for expr in formulas.exprs)]
    fields = (*extra, *formulas.constant_symbols, *(candidates[c] for c in driven))
    sums = tuple(equation.sums[c] for c in live)
    rates, sends = formulas.exprs[: len(results)], formulas.exprs[len(results) :]
    return _Compiled(
        kernel(equation.states, fields, sums, sends, rates, real, formulas.constant_symbols), formulas, driven
    )


class NetworkSweeper(Sweeper):
    """A sweeper whose K is `results`, one expression of the cell's symbols for each state.

    They may use `extra` symbols, which are the first fields.
    """

    def __init__(
        self,
        net: Network,
        results: tuple[Expr, ...],
        real: str = "float64",
        frames: int = 0,
        extra: tuple[Expr, ...] = (),
    ) -> None:
        compiled = _compile(net.cell.equation, results, extra, real)
        live = [c for c, recurrent in enumerate(net.cell.equation.recurrent) if recurrent]
        weights = list(net.weights.values())
        clamped = [net.clamped[c] if net.topology.clamps else np.empty(0) for c in live]
        super().__init__(compiled.kernel, net.topology, [weights[c] for c in live], clamped, frames)
        self.net, first = net, self.kernel.fields - len(compiled.driven)
        #: By its index, each field that holds the input (None) or the sum of a coupling that carries it.
        self.driven = dict(enumerate(compiled.driven, start=first))
        constants = [np.asarray(value) for value in compiled.formulas.constants(net.parameters)]
        self._plan[UNIFORM] = all(value.size == 1 for value in constants)
        for index, value in enumerate(constants, start=len(extra)):
            self.set_field(index, value)

    def set_input(self, u: Array, stage: int | None = None) -> None:
        """Apply the input `u` in one stage or in all."""
        for index, c in self.driven.items():
            self.set_field(index, u if c is None else input_sum(self.net, c, u), stage)

    def start(self, x: Array | float | None = None) -> Array:
        """Evaluate K at the packed state `x`, by default the present one, and return the readings."""
        if x is not None:
            self.array(p.Y)[:] = x
        return self.run(EVALUATE)


def input_sum(net: Network, coupling: int, u: Array) -> Array:
    """The neighbour sum of a coupling that carries the input alone."""
    (signal,) = net.evaluate((net.cell.equation.sends[coupling],), u=u)
    return weighted_sum(net, coupling, np.broadcast_to(signal, net.size), net.clamped[coupling])


def drives(net: Network, u: Array) -> Array:
    """For each packed state, the total size of the terms of its rate that no state changes."""
    equation = net.cell.equation
    live = [total for total, recurrent in zip(equation.sums, equation.recurrent, strict=True) if recurrent]
    sums = [0.0 if total in live else input_sum(net, c, u) for c, total in enumerate(equation.sums)]
    sizes = np.zeros((len(equation.states), net.size))
    for size, terms in zip(sizes, equation.terms, strict=True):
        for value in net.evaluate(
            tuple(t for t in terms if not t.has(*equation.states, *live)), u=u, sums=sums
        ):
            size += np.abs(value)
    return sizes


def weighted_sum(net: Network, coupling: int, signal: Array, clamped: Array) -> Array:
    """A coupling's weights applied to `signal`, and to the `clamped` signals of the virtual cells."""
    weights = list(net.weights.values())[coupling]
    if weights.values.ndim == 1 or (len(weights.values) - 1) * net.size < _SMALL_SUM:
        with np.errstate(all="ignore"):
            return weights.apply(signal, clamped)
    x, total = sympy.symbols("x total", real=True)
    sweeper = Sweeper(
        kernel((x,), (), (total,), (x,), (total,), "float64"), net.topology, [weights], [clamped]
    )
    sweeper.array(p.Y)[:] = signal
    sweeper.run(EVALUATE)
    return np.asarray(sweeper.array(p.K)[0])
