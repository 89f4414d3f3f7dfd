"""The white noise that enters a cell's rates: as the cell declares it, or as its conductances imply."""

from typing import Any, NamedTuple

import sympy
from scipy.constants import Boltzmann, elementary_charge

from cnnsim.model import structure
from cnnsim.model.activations import Expr, T
from cnnsim.model.currents import circuit_of
from cnnsim.model.fields import attributes, rebuilt, signals
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.tracing import NotSymbolic, Trace, Tracer, as_list, call_by_name

#: The temperature in kelvin, and 1 if the input has shot noise or else 0.
TEMPERATURE, SHOT = sympy.symbols("_temperature _shot", real=True)
#: The time, in the sources that a cell declares. Its equation may not have the time as a parameter.
_NOW = sympy.Symbol("_now", real=True)


class NoiseSource(NamedTuple):
    """White noise of a one-sided `density`, and the factor with which it enters each rate."""

    density: Expr
    gains: tuple[Expr, ...]


def noise_sources(net: Network, caller: str) -> tuple[NoiseSource, ...]:
    """The cell's independent sources, in its equation's symbols. Raises ``ValueError`` if it has none."""
    if (declared := _declared(net)) is not None:
        return declared
    try:
        circuit, equation = circuit_of(net.at(0.0), caller), net.cell.equation
    except ValueError as error:
        raise ValueError(f"{error}. Or give the cell a method noise_sources") from None
    conductance = structure.conductance(equation, circuit.capacitance)
    inputs = (i for i in circuit.currents if i.has(equation.input) and not i.has(circuit.voltage))
    shot = 2 * elementary_charge * SHOT * sum(map(sympy.Abs, inputs))
    return (NoiseSource(4 * Boltzmann * TEMPERATURE * conductance + shot, (1 / circuit.capacitance,)),)


def time_functions(net: Network, sources: tuple[NoiseSource, ...]) -> dict[Expr, Signal]:
    """The symbols in the cell's declared `sources` that vary in time, and their values."""
    found = {_present(name): signal for name, signal in signals(net.cell).items()} | {_NOW: Signal("t")}
    return {symbol: value for symbol, value in found.items() if sympy.Tuple(*map(tuple, sources)).has(symbol)}


def _present(name: str) -> Expr:
    return sympy.Symbol(f"_present_{name}", real=True)


def _declared(net: Network) -> tuple[NoiseSource, ...] | None:
    """Call `Cell.noise_sources` with symbols, as the cell's other methods are called."""
    cell, equation, name = net.cell, net.cell.equation, f"{type(net.cell).__name__}.noise_sources"
    trace = Trace(dict(zip(equation.parameters, net.parameters, strict=True)))
    held = {n: Tracer(s, trace) for n, s in zip(cell.parameters, equation.parameters, strict=True)}
    held |= {name: Tracer(_present(name), trace) for name in signals(cell)}
    symbolic: Any = rebuilt(type(cell), attributes(cell) | held)
    symbols = {"temperature": TEMPERATURE, "shot": SHOT} | {s.name: s for s in equation.variables}
    try:
        if (pairs := call_by_name(symbolic.noise_sources, symbols)) is None:
            return None
        rows = [[as_list(part) for part in pair] for pair in pairs]
    except (TypeError, AttributeError, sympy.SympifyError) as error:
        raise NotSymbolic(
            f"{name}: it is called with SymPy symbols, and must return a list of (density, gains) ({error})"
        ) from error
    if not rows or any(list(map(len, row)) != [1, len(equation.states)] for row in rows):
        raise ValueError(
            f"{name}: must return a list of (density, gains), with a gain for each of {cell.states}"
        )
    absolute = {x: x + rest for x, rest in zip(equation.states, equation.rest, strict=True) if rest != 0}
    absolute[T] = _NOW
    return tuple(
        NoiseSource(density.xreplace(absolute), tuple(gain.xreplace(absolute) for gain in gains))
        for (density,), gains in rows
    )
