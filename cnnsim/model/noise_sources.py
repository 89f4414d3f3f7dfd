"""The white noise that enters a cell's rates: as the cell declares it, or as its conductances imply."""

from typing import Any, NamedTuple

import sympy
from scipy.constants import Boltzmann, elementary_charge

from cnnsim.model import structure
from cnnsim.model.activations import Expr
from cnnsim.model.currents import circuit_of
from cnnsim.model.fields import attributes, rebuilt
from cnnsim.model.network import Network
from cnnsim.model.tracing import NotSymbolic, Trace, Tracer, as_list, call_by_name

#: The temperature in kelvin, and 1 if the input has shot noise or else 0.
TEMPERATURE, SHOT = sympy.symbols("_temperature _shot", real=True)


class NoiseSource(NamedTuple):
    """White noise of a one-sided `density`, and the factor with which it enters each rate."""

    density: Expr
    gains: tuple[Expr, ...]


def noise_sources(net: Network, caller: str) -> tuple[NoiseSource, ...]:
    """The cell's independent sources, in its equation's symbols. Raises ``ValueError`` if it has none."""
    if (declared := _declared(net)) is not None:
        return declared
    try:
        circuit, equation = circuit_of(net, caller), net.cell.equation
    except ValueError as error:
        raise ValueError(f"{error}. Or give the cell a method noise_sources") from None
    conductance = structure.conductance(equation, circuit.capacitance)
    inputs = (i for i in circuit.currents if i.has(equation.input) and not i.has(circuit.voltage))
    shot = 2 * elementary_charge * SHOT * sum(map(sympy.Abs, inputs))
    return (NoiseSource(4 * Boltzmann * TEMPERATURE * conductance + shot, (1 / circuit.capacitance,)),)


def _declared(net: Network) -> tuple[NoiseSource, ...] | None:
    """Call `Cell.noise_sources` with symbols, as the cell's other methods are called."""
    cell, equation, name = net.cell, net.cell.equation, f"{type(net.cell).__name__}.noise_sources"
    trace = Trace(dict(zip(equation.parameters, net.parameters, strict=True)))
    held = {n: Tracer(s, trace) for n, s in zip(cell.parameters, equation.parameters, strict=True)}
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
    return tuple(
        NoiseSource(density.xreplace(absolute), tuple(gain.xreplace(absolute) for gain in gains))
        for (density,), gains in rows
    )
