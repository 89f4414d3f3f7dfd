"""A physical cell as a circuit: one capacitor, the branches that charge it, and their power."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import sympy

from cnnsim.model import structure
from cnnsim.model.activations import Expr
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Equation
from cnnsim.model.network import Network
from cnnsim.model.values import Array


class Circuit(NamedTuple):
    """The capacitance of a cell, its voltage relative to rest, and the current of each branch."""

    capacitance: Expr
    voltage: Expr
    currents: tuple[Expr, ...]


def circuit_of(net: Network, caller: str) -> Circuit:
    """The circuit of the cell of `net`. If there is none, raises a ``ValueError`` that names `caller`."""
    cell, kind = net.cell, type(net.cell).__name__
    if not cell.physical:
        remedy = (
            "convert the network with cnnsim.to_membrane"
            if isinstance(cell, Shunting)
            else "use a Membrane, or your own cell with physical = True"
        )
        raise ValueError(f"{caller}: needs a cell in volts and seconds, and {kind} is normalised; {remedy}")
    if len(cell.states) > 1:
        raise ValueError(f"{caller}: needs a cell with one state, and {kind} has {cell.states}")
    return _circuit(cell.equation, required_capacitance(net, caller))


def required_capacitance(net: Network, caller: str) -> Expr:
    """The capacitance of a physical cell's first state. Raises ``ValueError`` if it is not known."""
    if (capacitance := structure.capacitance_of(net, 0)) is None:
        raise ValueError(
            f"{caller}: found no capacitance in {type(net.cell.nominal).__name__}, since its rate is not "
            "clearly a sum of currents divided by a positive capacitance; define capacitances(self) to "
            "return one that is positive at rest"
        )
    return capacitance


@functools.cache
def _circuit(equation: Equation, capacitance: Expr) -> Circuit:
    (v,), drives = equation.states, (equation.input, *equation.sums)

    # g (E - v) stays one branch. As a current source beside a leak it would dissipate a different power.
    def branches(current: Expr) -> Iterator[Expr]:
        for part in sympy.Add.make_args(current):
            factors = sympy.Mul.make_args(part)
            total = next((f for f in factors if f.is_Add and f.has(v) and f.has(*drives)), None)
            if total is None or _battery(total, v) is not None:
                yield part
            else:
                for term in total.args:
                    yield from branches(sympy.Mul(term, *(f for f in factors if f is not total)))

    currents = structure.currents(equation, 0, capacitance)
    return Circuit(capacitance, v, tuple(branch for current in currents for branch in branches(current)))


def _battery(factor: Expr, v: Expr) -> Expr | None:
    """E if `factor` is ±(E - v), and otherwise None."""
    slope = factor.diff(v)
    return -slope * factor.subs(v, 0) if slope in (1, -1) else None


@functools.cache
def watts(circuit: Circuit) -> tuple[Expr, ...]:
    """The power that a cell's sources deliver, and the power that it dissipates."""
    parts = (_branch_watts(current, circuit.voltage) for current in circuit.currents)
    return tuple(sympy.Add(*column) for column in zip(*parts, strict=True))


def _branch_watts(current: Expr, v: Expr) -> tuple[Expr, Expr]:
    if not current.has(v):
        return current * v, sympy.S.Zero
    for factor in sympy.Mul.make_args(current):
        if (battery := _battery(factor, v)) is not None:
            return current * battery, current * (battery - v)
    # Any other element connects the node to rest. It counts as a source while it drives v away from rest.
    return sympy.Max(0, current * v, evaluate=False), sympy.Max(0, -current * v, evaluate=False)


def stored_energy(net: Network, circuit: Circuit, before: Array, after: Array) -> Array:
    """The joules that each capacitor gains between two voltages relative to rest: ``∫ C(v) v dv``."""
    if not circuit.capacitance.has(circuit.voltage):
        return np.asarray(net.evaluate((circuit.capacitance,))[0] * (after - before) * (after + before) / 2)
    from scipy.integrate import quad_vec

    def integrand(share: float) -> Array:
        v = before + share * (after - before)
        return np.asarray(net.evaluate((circuit.capacitance,), [v])[0] * v * (after - before))

    return np.asarray(quad_vec(integrand, 0, 1, epsrel=1e-7, norm="max", limit=200)[0])
