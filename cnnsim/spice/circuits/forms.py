"""Reads a network as the equation that a built-in circuit computes, or says why it is another."""

from dataclasses import dataclass
from textwrap import shorten
from typing import Any, NamedTuple, NoReturn

import numpy as np
import sympy

from cnnsim.model.activations import Expr, clip
from cnnsim.model.network import Network
from cnnsim.model.values import Array


class Coupling(NamedTuple):
    """Each cell's factor on its sum, and each sender's on its signal, followed by the virtual cells'."""

    receive: Array
    send: Array
    #: The weights times both.
    matrix: Any


class Form(NamedTuple):
    """An equation with one of each coefficient for every cell.

    Shunting: ``dx/dt = gain u + offset - (decay + Σ w x_j) x``.
    Chua-Yang: ``dx/dt = bias - decay x + Σ A clip(x_j) + Σ B (gain u_j + offset)``.
    """

    gain: Array
    offset: Array
    decay: Array
    bias: Array
    couplings: list[Coupling]

    @property
    def total(self) -> Array:
        """Each cell's total of the weights on its neighbours' states, in magnitude."""
        return np.asarray(abs(self.couplings[0].matrix).sum(axis=1))

    @property
    def strongest(self) -> float:
        """The largest of those weights."""
        return float(np.abs(self.couplings[0].matrix.data).max(initial=0))

    def unit_weight(self, most: int, tolerance: float) -> float | None:
        """The largest weight of which all are whole multiples, within `tolerance` of the `typical` one.

        It is at least `typical` over `most`. None if there is no such weight.
        """
        shares = self.couplings[0].matrix.data / self.typical
        whole = (
            n for n in range(1, most + 1) if np.allclose(shares * n, np.round(shares * n), 0, tolerance * n)
        )
        return next((self.typical / n for n in whole), None)

    @property
    def typical(self) -> float:
        """The largest weight into an ordinary cell. A boundary adds several up at an edge cell."""
        largest = abs(self.couplings[0].matrix).max(axis=1).toarray()
        return float(np.quantile(largest[largest > 0], 0.5, method="lower")) if largest.any() else 1.0


def refuse(
    circuit: str, reason: str, remedy: str = "leave out circuit= for the behavioural cell"
) -> NoReturn:
    """Raise the ``ValueError`` of a network that the `circuit` cannot compute."""
    raise ValueError(f"the {circuit} circuit cannot be this network: {reason}; {remedy}")


@dataclass(frozen=True)
class Reader:
    """Reads `net` on behalf of the `circuit` of that name."""

    circuit: str
    net: Network

    def shunting(self) -> Form:
        """The network as linear shunting cells whose state is never negative."""
        net, equation, needs = self.net, self.net.cell.equation, "a shunting cell"
        if len(equation.states) != 1 or len(equation.sums) != 1:
            refuse(self.circuit, f"it needs {needs}, not {type(net.cell).__name__}")
        (x,), (s,) = equation.states, equation.sums
        terms = [equation.input, sympy.S.One, x, x * s]
        gain, offset, decay, shunt = self._coefficients(equation.rates[0], terms, f"{needs}, u - (a + s) x")
        send = equation.sends[0].replace(
            lambda e: isinstance(e, sympy.Max) and 0 in e.args, lambda e: sum(e.args)
        )
        (slope,) = self._coefficients(send, [x], "recurrent inhibition with a linear activation")
        coupling = self._coupling(
            0, -shunt, np.append(slope, np.full(len(net.topology.clamps), slope.mean()))
        )
        for what, values in {
            "boundary": net.clamped,
            "decay": -decay,
            "weight": coupling.matrix.data,
        }.items():
            self.not_negative(what, values)
        if (slope <= 0).any():
            refuse(self.circuit, f"every cell must inhibit its neighbours, but one sends {slope.min():g} x")
        return Form(gain, offset, -decay, np.zeros(net.size), [coupling])

    def chua_yang(self) -> Form:
        """The network as Chua-Yang cells with a leak."""
        net, equation = self.net, self.net.cell.equation
        x, u = equation.states[0], equation.input
        if len(equation.states) != 1 or len(equation.sends) != 2 or equation.sends[0] != clip(x):
            refuse(
                self.circuit,
                f"it needs a Chua-Yang cell, but {type(net.cell).__name__} sends {equation.sends}",
            )
        terms = [x, sympy.S.One, *equation.sums]
        slope, bias, *factors = self._coefficients(equation.rates[0], terms, "a Chua-Yang cell")
        gain, offset = self._coefficients(equation.sends[1], [u, sympy.S.One], "weights on the plain input")
        if slope.max() >= 0:
            refuse(self.circuit, f"every cell needs a leak, but one has a decay of {-slope.max():g}")
        plain = np.ones(net.size + len(net.topology.clamps))
        return Form(gain, offset, -slope, bias, [self._coupling(c, f, plain) for c, f in enumerate(factors)])

    def not_negative(self, what: str, values: Array) -> None:
        """Refuse `values` that a circuit of currents in one direction cannot carry."""
        if (least := values.min(initial=0)) < 0:
            refuse(self.circuit, f"it has no negative signals, but the least {what} is {least:g}")

    def _coupling(self, index: int, receive: Array, send: Array) -> Coupling:
        matrix = list(self.net.weights.values())[index].matrix
        return Coupling(receive, send, matrix.multiply(receive[:, None]).multiply(send).tocsr())

    def _coefficients(self, expr: Expr, terms: list[Expr], needs: str) -> list[Array]:
        """Each cell's factor of each of `terms` in `expr`, which must have no other."""
        net, equation = self.net, self.net.cell.equation
        found: dict[Expr, Expr] = dict.fromkeys(terms, sympy.S.Zero)
        for term in sympy.Add.make_args(sympy.expand_mul(expr)):
            factor, signal = term.as_independent(
                *equation.states, equation.input, *equation.sums, as_Add=False
            )
            found[signal or sympy.S.One] = found.get(signal or sympy.S.One, 0) + factor
        values = [np.broadcast_to(value, net.size) for value in net.evaluate(tuple(found.values()))]
        if any(value.any() for value in values[len(terms) :]):
            refuse(self.circuit, f"it needs {needs}, but the cell has {shorten(str(expr), 100)}")
        return values[: len(terms)]
