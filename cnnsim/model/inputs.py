"""Inputs: constant, a sequence of frames, or a function of time."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.breakpoints import find_breakpoints, inside
from cnnsim.model.network import Network
from cnnsim.model.values import Array, finite, frozen


@dataclass(frozen=True, eq=False, init=False)
class Frames:
    """An input that takes ``values[k]`` at the time ``t[k]``. Solvers stop at each of these times.

    Between them it holds its value (``"hold"``) or moves in a straight line (``"linear"``). The first
    frame also applies before ``t[0]``, and the last after ``t[-1]``.
    """

    t: Array
    values: Array
    interpolation: str

    def __init__(self, t: ArrayLike, values: ArrayLike, interpolation: str = "hold") -> None:
        if (
            isinstance(values, list | tuple)
            and len(shapes := list({np.shape(v) for v in values} - {()})) == 1
        ):
            values = [np.broadcast_to(finite(value, "Frames.values"), shapes[0]) for value in values]
        times, frames = frozen(t, "Frames.t"), frozen(values, "Frames.values")
        if times.ndim != 1 or not times.size or (np.diff(times) <= 0).any():
            raise ValueError(f"Frames.t: expected times that increase, got {times}")
        if frames.shape[:1] != times.shape:
            raise ValueError(f"Frames.values: expected {times.size} frames, time first; got {frames.shape}")
        if interpolation not in ("hold", "linear"):
            raise ValueError(f"Frames.interpolation: expected 'hold' or 'linear', got {interpolation!r}")
        vars(self).update(t=times, values=frames, interpolation=interpolation)

    def __call__(self, t: float) -> Array:
        """The input at time `t`."""
        k = int(np.searchsorted(self.t, t, side="right")) - 1
        if self.interpolation == "hold" or not 0 <= k < self.t.size - 1:
            return np.asarray(self.values[max(k, 0)])
        share = (t - self.t[k]) / (self.t[k + 1] - self.t[k])
        return np.asarray((1 - share) * self.values[k] + share * self.values[k + 1])


Input: TypeAlias = ArrayLike | Frames | Callable[[float], ArrayLike]


class Piece(NamedTuple):
    """A stretch of time with no declared step in the input; `u` gives it per cell."""

    start: float
    end: float
    u: Callable[[float], Array]
    constant: bool
    #: Whether the input is known to move in a straight line.
    straight: bool = False

    @classmethod
    def holding(cls, u: Array, start: float = 0.0, end: float = np.inf) -> "Piece":
        """A piece of the checked, constant input `u`."""
        return cls(start, end, lambda _: u, True)


def constant_input(net: Network, input: Any) -> Array:
    """A checked input that does not vary in time: one number, or flat with one for each cell."""
    if callable(input):
        raise ValueError("input: a steady state needs a constant input; pass one frame, or use simulate")
    u = net.per_cell(input, "input")
    net.cell.check_input(u)
    return u


def pieces(net: Network, input: Input, t_end: float, breakpoints: ArrayLike = ()) -> Iterator[Piece]:
    """Cut the time from 0 to `t_end` at the frames, the `breakpoints`, and a function's jumps and pulses."""
    cuts = finite(breakpoints, "breakpoints").ravel().tolist() if np.size(breakpoints) else []
    if isinstance(input, Frames):
        cuts += input.t.tolist()
    edges = [0.0, *sorted({t for t in cuts if 0 < t < t_end}), t_end]
    if callable(input) and not isinstance(input, Frames):
        edges = sorted({*edges, *find_breakpoints(net, input, edges)})
    for start, end in itertools.pairwise(edges):
        if not callable(input):
            yield held(net, input, start, end)
        elif isinstance(input, Frames) and (
            input.interpolation == "hold" or np.array_equal(input(start), input(end))
        ):
            yield held(net, input(start), start, end)
        elif isinstance(input, Frames):
            yield _ramp(constant_input(net, input(start)), constant_input(net, input(end)), start, end)
        else:
            yield _varying(net, input, start, end)


def held(net: Network, value: Any, start: float, end: float) -> Piece:
    """A piece of constant input."""
    return Piece.holding(constant_input(net, value), start, end)


def _ramp(first: Array, last: Array, start: float, end: float) -> Piece:
    def u(t: float) -> Array:
        value = rise * ((t - start) / (end - start))
        value += first
        return np.asarray(value)

    rise = last - first
    return Piece(start, end, u, False, straight=True)


def _varying(net: Network, function: Callable[[float], ArrayLike], start: float, end: float) -> Piece:
    def u(t: float) -> Array:
        # A copy, because a function may fill the same array each time.
        value = net.per_cell(function(inside(t, start, end)), f"input at t = {t:g}").copy()
        net.cell.check_input(value)
        return value

    return Piece(start, end, u, False)
