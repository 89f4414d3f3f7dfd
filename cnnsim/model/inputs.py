"""The input of a network: a constant, a sequence of frames, or a function of time.

A run is cut into pieces at each jump or pulse of the input or a parameter, so that no step misses one.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.activations import T
from cnnsim.model.breakpoints import Check, find_breakpoints, just_inside
from cnnsim.model.delay_ranges import runaway_delay
from cnnsim.model.network import Network
from cnnsim.model.ranges import check_ranges
from cnnsim.model.rewriting import keeping_last
from cnnsim.model.signals import Frames, Signal, source_of
from cnnsim.model.step_limits import RESOLUTION, Limits, step_limits
from cnnsim.model.values import Array, Shape, finite

Input: TypeAlias = ArrayLike | Frames | Callable[[float], ArrayLike]


class Piece(NamedTuple):
    """A time interval in which the input has no known jump. ``u(t)`` gives the input of each cell."""

    start: float
    end: float
    u: Callable[[float], Array]
    constant: bool
    #: Whether the input is known to move in a straight line.
    straight: bool = False
    #: The longest step that misses nothing in the formulas of time.
    longest: float = math.inf
    #: Whether a function of time may hide a jump or a corner.
    rough: bool = False

    @classmethod
    def holding(cls, u: Array, start: float = 0.0, end: float = np.inf) -> "Piece":
        """A piece of the checked, constant input `u`."""
        return cls(start, end, lambda _: u, True)

    def inside(self, t: float) -> float:
        """The time at which to read a value at `t`, so that a jump at either end gives this piece's value."""
        return just_inside(t, self.start, min(self.end, 2 * t + 1e-300), 2 * RESOLUTION)

    def between(self, start: float, end: float) -> "Piece":
        """The part of it from `start` to `end`."""
        return Piece(start, end, *self[2:])


def constant_input(net: Network, input: Any) -> Array:
    """A checked input that does not vary in time: one number, or flat with one for each cell."""
    if callable(input):
        raise ValueError("input: a steady state needs a constant input; pass one frame, or use simulate")
    if net.varies:
        raise ValueError(f"{net!r:.100} varies in time, so it has no steady state; use simulate")
    if net.varying and (fault := runaway_delay(net)):
        raise ValueError(
            f"delays: a steady state needs delays that stay bounded and ≥ 0, but {fault}; use simulate"
        )
    return checked_input(net, input)


def checked_input(net: Network, value: Any) -> Array:
    """The input at one time: one number, or flat with one for each cell."""
    net.require_runnable()
    u = net.per_cell(value, "input")
    net.cell.check_input(u)
    return u


def pieces(
    net: Network, input: Input, t_end: float, breakpoints: ArrayLike = (), start: float = 0.0
) -> Iterator[Piece]:
    """Cut the time up to `t_end` at the `breakpoints`, and wherever the input or a parameter jumps or pulses.

    Raises ``ValueError`` if a value that varies is found to leave its allowed range.
    """
    none = isinstance(breakpoints, tuple) and not breakpoints
    if none and not (net.varying or callable(input)):
        yield held(net, input, start, t_end)
        return
    cuts = [] if none else finite(breakpoints, "breakpoints").ravel().tolist()
    functions = _functions(net, input)
    for frames, _, _ in functions:
        cuts += frames.t.tolist() if isinstance(frames, Frames) else []
    edges = [start, *sorted({t for t in cuts if start < t < t_end}), t_end]
    sampled = [entry for entry in functions if not isinstance(entry[0], Frames)]
    edges = sorted({*edges, *(t for entry in sampled for t in find_breakpoints(*entry, edges))})
    steps, rough = [math.inf] * (len(edges) - 1), bool(sampled)
    if net.varying or isinstance(input, Signal):
        # A Python function may give other values in the next run.
        find = _checked_limits if sampled else _kept_limits
        limits = find(net, input if isinstance(input, Signal) else None, edges)
        edges, steps, rough = limits.edges.tolist(), limits.steps.tolist(), rough or not limits.complete
    constant = None if callable(input) else held(net, input, start, t_end)
    for (first, last), step in zip(itertools.pairwise(edges), steps, strict=True):
        piece = constant or _piece(net, input, first, last)
        yield piece._replace(start=first, end=last, longest=step, rough=rough)


def _piece(net: Network, input: Any, start: float, end: float) -> Piece:
    if not isinstance(input, Frames):
        return _varying(net, input, start, end)
    if input.interpolation == "hold" or np.array_equal(input(start), input(end)):
        return held(net, input((start + end) / 2 if net.varying else start), start, end)
    return _ramp(checked_input(net, input(start)), checked_input(net, input(end)), start, end)


def _functions(net: Network, input: Any) -> list[tuple[Callable[[float], Any], str, Check]]:
    """Each different `Frames` or Python function in the input and the network, with a name and a check."""
    parts = input.functions.values() if isinstance(input, Signal) else [input] * callable(input)
    found: dict[int, tuple[Callable[[float], Any], str, Check]] = {
        id(f): (f, "input", net.per_cell) for f in parts
    }
    for parameter, function in net.cell.functions.items():
        field = parameter.partition("_operand")[0]
        # All the entries of a kernel may come from one function.
        if (source := source_of(function)) is not function or field.endswith("_gain"):
            check = functools.partial(_of_shape, np.shape(source(0.0)))
            found.setdefault(id(source), (source, field.removesuffix("_gain"), check))
        elif parameter != T.name:
            found.setdefault(id(source), (source, f"{type(net.cell).__name__}.{field}", net.per_cell))
    return list(found.values())


def _of_shape(shape: Shape, value: Any, name: str) -> Array:
    if (array := finite(value, name)).shape not in (shape, ()):
        raise ValueError(f"{name}: expected the shape {shape}, as at time 0, got {array.shape}")
    return array.ravel() if array.ndim else array


def _checked_limits(net: Network, input: Signal | None, edges: list[float]) -> Limits:
    equation, values = net.cell.equation, dict(zip(net.cell.equation.parameters, net.parameters, strict=True))
    exprs = [*equation.rates, *equation.sends, *equation.delays]
    if input:
        exprs.append(input.expr)
        values |= {s: net.per_cell(v, "input") for s, v in input.operands.items() if not callable(v)}
    limits = step_limits(
        exprs, {s: v for s, v in values.items() if s not in net.varying}, edges[0], edges[-1]
    )
    limits &= Limits(np.array(edges), np.full(len(edges) - 1, math.inf))
    check_ranges(net, input, limits)
    return limits


_kept_limits = keeping_last(_checked_limits)


def held(net: Network, value: Any, start: float, end: float) -> Piece:
    """A piece of constant input."""
    return Piece.holding(checked_input(net, value), start, end)


def _ramp(first: Array, last: Array, start: float, end: float) -> Piece:
    def u(t: float) -> Array:
        value = rise * ((t - start) / (end - start))
        value += first
        return np.asarray(value)

    rise = last - first
    return Piece(start, end, u, False, straight=True)


def _varying(net: Network, function: Callable[[float], ArrayLike], start: float, end: float) -> Piece:
    share = 2 * RESOLUTION if net.varying or isinstance(function, Signal) else 0.0

    def u(t: float) -> Array:
        # A copy, because a function may fill the same array each time.
        value = net.per_cell(function(just_inside(t, start, end, share)), f"input at t = {t:g}").copy()
        net.cell.check_input(value)
        return value

    return Piece(start, end, u, False)
