"""Networks whose equation is rewritten for a solver, so that more of a run stays in compiled code."""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
import sympy

from cnnsim.model.activations import Expr, T
from cnnsim.model.cell import Cell
from cnnsim.model.equation import Equation
from cnnsim.model.factory import ClassPlan, cell_class
from cnnsim.model.fields import IN_USE, rebuilt, signals
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Operand, Signal
from cnnsim.model.values import Array

Substitutions = tuple[tuple[Expr, Expr], ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def keeping_last(function: _Function) -> _Function:
    """Keep the last result of ``function(net, ...)`` while `net` lives, since runs are often repeated."""
    kept = weakref.WeakKeyDictionary[Network, tuple[tuple[Any, ...], Any]]()

    @functools.wraps(function)
    def wrapper(net: Network, *args: Any) -> Any:
        if (entry := kept.get(net)) is None or entry[0] != args:
            kept[net] = entry = args, function(net, *args)
        return entry[1]

    return cast(_Function, wrapper)


class Rewritten(Cell):
    """A cell that is given its equation and parameters. It has no methods to trace and no fields."""

    original: Cell

    def pinned(self) -> tuple[Any, Any] | None:
        return self.original.pinned()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)


def _plan(name: str) -> ClassPlan:
    return ClassPlan([], {}, name)


def rewritten(net: Network, equation: Equation, added: Mapping[Expr, Operand], **parts: Any) -> Network:
    """`net` with another `equation`, the values of its `added` parameters, and any other `parts` replaced."""
    cell, values = net.cell, dict(zip(net.cell.equation.parameters, net.parameters, strict=True))
    values |= {s: net.per_cell(v(0.0) if callable(v) else v, s.name) for s, v in added.items()}
    functions: dict[str, Callable[[float], Any]] = {s.name: v for s, v in added.items() if callable(v)}
    held: dict[str, Any] = signals(cell) | {
        "original": cell,
        "equation": equation,
        "parameters": {s.name: net.shaped(values[s]) for s in equation.parameters},
        "functions": cell.functions | functions,
        "states": tuple(s.name for s in equation.states),
        "couplings": tuple(s.name for s in equation.sums),
        "conductances": cell.conductances,
        "distributions": cell.distributions,
        "physical": cell.physical,
        IN_USE: True,
    }
    result = object.__new__(Network)
    vars(result).update(
        cell=rebuilt(cell_class(Rewritten, _plan, type(cell).__name__), held),
        parameters=tuple(values[s] for s in equation.parameters),
        **{name: getattr(net, name) for name in ("topology", "weights", "delays", "clamped")} | parts,
    )
    return result


@functools.cache
def substituted(equation: Equation, pairs: Substitutions) -> Equation:
    """`equation` with the first of each pair replaced by the second, wherever it varies in a run."""
    names = dict(pairs)

    def changed(part: Any) -> Any:
        return tuple(map(changed, part)) if isinstance(part, tuple) else part.xreplace(names)

    fields = ("rates", "sends", "output", "written", "capacitances", "currents", "delays")
    return dataclasses.replace(equation, **{name: changed(getattr(equation, name)) for name in fields})


@functools.cache
def _with_parameters(equation: Equation, added: tuple[Expr, ...], varying: tuple[Expr, ...]) -> Equation:
    return dataclasses.replace(
        equation,
        parameters=tuple(dict.fromkeys(equation.parameters + added)),
        varying=tuple(dict.fromkeys(equation.varying + varying)),
    )


def _with_formulas(net: Network, pairs: Substitutions, added: Mapping[Expr, Operand]) -> Network:
    varying = tuple(symbol for symbol, value in added.items() if callable(value))
    equation = _with_parameters(substituted(net.cell.equation, pairs), tuple(added), varying)
    return rewritten(net, equation, added)


@keeping_last
def with_input(net: Network, input: Signal) -> Network | None:
    """`net` with the `input` written into its equation; or None if that would not compile."""
    if not all(isinstance(f, Frames) for f in input.functions.values()):
        return None
    equation = net.cell.equation
    # A delay reads the input as it was at the start, and not the formula at negative times.
    if any(equation.sends[list(net.weights).index(name)].has(equation.input) for name in net.delays):
        return None
    names = {symbol: sympy.Symbol(f"_input{symbol.name}", real=True) for symbol in input.operands}
    added: dict[Expr, Operand] = {names[symbol]: value for symbol, value in input.operands.items()}
    return _with_formulas(net, ((equation.input, input.expr.xreplace(names)),), added | {T: float})


def with_straight_lines(net: Network) -> Network:
    """`net` with each linear `Frames` as a formula in the time, whose operands hold between the frames."""
    pairs, added = [], dict[Expr, Operand]()
    for symbol in net.varying:
        frames = net.cell.functions[symbol.name]
        if isinstance(frames, Frames) and frames.interpolation == "linear":
            slope, since = (sympy.Symbol(f"{symbol.name}_{part}", real=True) for part in ("slope", "since"))
            pairs.append((symbol, symbol + slope * sympy.Max(0, T - since, evaluate=False)))
            slopes = np.diff(frames.values, axis=0, append=frames.values[-1:])
            slopes.T[..., :-1] /= np.diff(frames.t)
            parts = {symbol: frames.values, slope: slopes, since: frames.t}
            added |= {name: _holding(frames, values) for name, values in parts.items()}
    return _with_formulas(net, tuple(pairs), added | {T: float}) if pairs else net


def with_phases_apart(net: Network) -> Network:
    """`net` with each wave such as sin(t + phase) written so that no cell needs a sine of its own."""
    values = dict(zip(net.cell.equation.parameters, net.parameters, strict=True))
    maps = frozenset(s for s, value in values.items() if value.ndim) if T in net.varying else None
    if not maps or not (waves := _waves(net.cell.equation, maps)):
        return net
    pairs, added = [], dict[Expr, Operand]()
    for k, (wave, phase, angle) in enumerate(waves):
        cos, sin = (sympy.Symbol(f"_phase{k}_{part}", real=True) for part in ("cos", "sin"))
        (value,) = net.evaluate((phase,))
        added |= {cos: net.shaped(np.cos(value)), sin: net.shaped(np.sin(value))}
        quarter = wave.func(angle + sympy.pi / 2)
        pairs.append((wave, wave.func(angle) * cos + quarter * sin))
    return _with_formulas(net, tuple(pairs), added)


@functools.cache
def _waves(equation: Equation, maps: frozenset[Expr]) -> list[tuple[Expr, Expr, Expr]]:
    """Each sine or cosine in the rates whose argument is a phase from the `maps` plus one angle for all."""
    found, constants = [], {*equation.parameters} - {*equation.varying}
    for wave in sympy.ordered(sympy.Tuple(*equation.rates).atoms(sympy.sin, sympy.cos)):
        phase, angle = sympy.expand_mul(wave.args[0]).as_independent(T, as_Add=True)
        shared = angle.has(T) and angle.free_symbols <= {T, *constants} - maps
        if shared and phase.free_symbols <= constants and phase.has(*maps):
            found.append((wave, phase, angle))
    return found


def _holding(frames: Frames, values: Array) -> Frames:
    """Frames that hold these `values`, which are not copied, from the same times."""
    held = copy.copy(frames)
    vars(held).update(values=values, interpolation="hold")
    return held
