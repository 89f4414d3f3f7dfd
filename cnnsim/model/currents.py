"""A physical cell read as a circuit: one capacitor, and one branch for each term of its rate."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.cells import Shunting
from cnnsim.model.equation import Equation
from cnnsim.model.network import Network

# No cell has a conductance this large. In (u - v) / tau the terms are volts, and tau is no capacitance.
_MOST_SIEMENS = 0.1


class Circuit(NamedTuple):
    """The capacitor of a cell, its voltage counted from rest, and the currents that charge it."""

    capacitance: Expr
    voltage: Expr
    currents: tuple[Expr, ...]


def circuit_of(net: Network, caller: str) -> Circuit:
    """The circuit of the cell of `net`. Raises ``ValueError``, in the name of `caller`, if it has none."""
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
    """The capacitance that holds a physical cell's first state. Raises ``ValueError`` if it is not known."""
    if (capacitance := capacitance_of(net, 0)) is None:
        raise ValueError(
            f"{caller}: found no capacitance in {type(net.cell.nominal).__name__}, since its rate is not "
            "clearly a sum of currents over a positive one; define capacitances(self) to return it"
        )
    return capacitance


def capacitance_of(net: Network, state: int) -> Expr | None:
    """The capacitance that a physical cell declares for `state`, or else the one that divides its rate."""
    if not net.cell.physical:
        return None
    equation = net.cell.nominal.equation
    found = equation.capacitances[state] if equation.capacitances else _divisor(equation, state)
    if found is None:
        return None
    farads, slope = net.evaluate((found, equation.own_slopes[state * (len(equation.states) + 1)]))
    # (u - a v) / tau has the form of (u - g v) / c, but read in that way its conductance is whole siemens.
    named = equation.capacitances or any(symbol.name[0] in "cC" for symbol in found.free_symbols)
    return (
        found if (farads > 0).all() and (named or not (abs(slope) * farads >= _MOST_SIEMENS).any()) else None
    )


@functools.cache
def _divisor(equation: Equation, state: int) -> Expr | None:
    """What the rate is divided by, if that leaves a sum of currents and can be read in one way only."""
    drives = (equation.input, *equation.sums)
    variables = (*equation.states, *drives)
    outer, total = equation.written[0][state].as_independent(*variables, as_Add=False)
    inner, total = sympy.factor_terms(total, clear=False).as_independent(*variables, as_Add=False)
    number, outer = outer.as_independent(*equation.parameters, as_Add=False)
    spread, inner = inner.as_independent(*equation.parameters, as_Add=False)
    common, total = outer * inner, spread * total
    gain, divisor = common.as_numer_denom() if not common.is_Add else (common, sympy.S.One)
    currents = sympy.Add.make_args(sympy.expand_mul(gain * total))
    terms = [current.as_independent(*variables, as_Add=False) for current in currents]
    # In (u - g v) / (c (1 + v²)) the capacitance may depend on the voltage.
    if total.is_Mul and total.has(equation.input) and sympy.denom(total).has(*equation.states):
        return None
    if divisor.is_number or any(
        factor.is_number and abs(factor) >= _MOST_SIEMENS and signal != 1 and not signal.has(*drives)
        for factor, signal in terms
    ):
        return None
    # SymPy spreads a number over a sum, as in (u - g v) / 4 / c, so one that all terms share is taken back.
    numbers = [
        abs(float(factor.as_independent(*equation.parameters, as_Add=False)[0])) for factor, _ in terms
    ]
    shared = numbers[0] if len(set(numbers)) == 1 else 1.0
    scale = abs(number) * (1 if shared == 1 else shared)
    # A number in front belongs to the capacitance only if that leaves the input as it is, in amperes.
    bare = any(f.is_number and abs(float(f)) == shared and signal.has(equation.input) for f, signal in terms)
    return divisor / scale if bare or (scale == 1 and min(numbers) == 1) else None


def noisy_conductance(equation: Equation, capacitance: Expr) -> Expr:
    """The conductance whose thermal noise a cell has: its small-signal one with the neighbours held."""
    (slope,) = equation.own_slopes
    return sympy.Abs(slope, evaluate=False) * capacitance


@functools.cache
def watts(circuit: Circuit) -> tuple[Expr, ...]:
    """The power that a cell's sources deliver, and the power that it dissipates."""
    parts = (_branch_watts(current, circuit.voltage) for current in circuit.currents)
    return tuple(sympy.Add(*column) for column in zip(*parts, strict=True))


@functools.cache
def _circuit(equation: Equation, capacitance: Expr) -> Circuit:
    (v,), drives = equation.states, (equation.input, *equation.sums)

    # Fully expanded, g (E - v) would read as a current source beside a leak, which dissipates otherwise.
    def split(current: Expr) -> Iterator[Expr]:
        for part in sympy.Add.make_args(current):
            factors = sympy.Mul.make_args(part)
            total = next((f for f in factors if f.is_Add and f.has(v) and f.has(*drives)), None)
            if total is None or _battery(total, v) is not None:
                yield part
            else:
                for term in total.args:
                    yield from split(sympy.Mul(term, *(f for f in factors if f is not total)))

    parts = sympy.Add.make_args(equation.rates[0])
    return Circuit(capacitance, v, tuple(current for part in parts for current in split(part * capacitance)))


def _battery(factor: Expr, v: Expr) -> Expr | None:
    """E, if `factor` is ±(E - v)."""
    slope = factor.diff(v)
    return -slope * factor.subs(v, 0) if slope in (1, -1) else None


def _branch_watts(current: Expr, v: Expr) -> tuple[Expr, Expr]:
    if not current.has(v):
        return current * v, sympy.S.Zero
    for factor in sympy.Mul.make_args(current):
        if (battery := _battery(factor, v)) is not None:
            return current * battery, current * (battery - v)
    # Any other element lies between the node and rest, and is a source while it drives the node away.
    return sympy.Max(0, current * v, evaluate=False), sympy.Max(0, -current * v, evaluate=False)
