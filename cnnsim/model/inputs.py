"""The input of a network: a constant, a sequence of frames, or a function of time.

A run is cut into pieces at each jump or pulse of the input, so that no solver steps over one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, finite

_GOLDEN = (math.sqrt(5) - 1) / 2
#: How often a function is sampled at first, if it gives one value and if it gives a large array. A pulse as
#: long as twice the spacing of the samples is always found.
_FIRST_SAMPLES, _FEWEST_SAMPLES = 20_000, 2_000
#: The number of samples may grow by this factor. One call costs about as much as `_CALL_COST` array values.
_MAX_GROWTH, _CALL_COST = 100, 2_500
#: A bend is a sample's distance from the line through its neighbours. It counts if it exceeds this share of a
#: cell's peak. Rounding in float32 causes smaller ones.
_BEND_OF_PEAK = 1e-5
#: It also counts if it exceeds this share of the nearby samples, as does a dim pulse long after a flash.
_BEND_OF_NEARBY = 0.03


Input: TypeAlias = ArrayLike | Frames | Callable[[float], ArrayLike]


class Piece(NamedTuple):
    """A time interval in which the input has no known jump. ``u(t)`` gives the input of each cell."""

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

    def inside(self, t: float) -> float:
        """The time at which to read a value at `t`, so that a jump at either end gives this piece's value."""
        return _just_inside(t, self.start, min(self.end, 2 * t + 1e-300))


def constant_input(net: Network, input: Any) -> Array:
    """A checked input that does not vary in time: one number, or flat with one for each cell."""
    if callable(input):
        raise ValueError("input: a steady state needs a constant input; pass one frame, or use simulate")
    if net.varies:
        raise ValueError(f"{net!r:.100} varies in time, so it has no steady state; use simulate")
    return checked_input(net, input)


def checked_input(net: Network, value: Any) -> Array:
    """The input at one time: one number, or flat with one for each cell."""
    u = net.per_cell(value, "input")
    net.cell.check_input(u)
    return u


def pieces(net: Network, input: Input, t_end: float, breakpoints: ArrayLike = ()) -> Iterator[Piece]:
    """Cut the time from 0 to `t_end` at the frames, the `breakpoints`, and a function's jumps and pulses."""
    cuts = finite(breakpoints, "breakpoints").ravel().tolist() if np.size(breakpoints) else []
    for frames in (input, *net.cell.functions.values()):
        cuts += frames.t.tolist() if isinstance(frames, Frames) else []
    edges = [0.0, *sorted({t for t in cuts if 0 < t < t_end}), t_end]
    if callable(input) and not isinstance(input, Frames):
        edges = sorted({*edges, *find_breakpoints(net, input, edges)})
    for start, end in itertools.pairwise(edges):
        if not callable(input):
            yield held(net, input, start, end)
        elif not isinstance(input, Frames):
            yield _varying(net, input, start, end)
        elif input.interpolation == "hold" or np.array_equal(input(start), input(end)):
            yield held(net, input(start), start, end)
        else:
            yield _ramp(checked_input(net, input(start)), checked_input(net, input(end)), start, end)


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
    def u(t: float) -> Array:
        # A copy, because a function may fill the same array each time.
        value = net.per_cell(function(_just_inside(t, start, end)), f"input at t = {t:g}").copy()
        net.cell.check_input(value)
        return value

    return Piece(start, end, u, False)


class _ReducedInput:
    """Reduces the input to one number: a random weighted sum of the cells' inputs, each over its peak."""

    def __init__(self, net: Network, function: Callable[[float], Any], t_end: float) -> None:
        self._net, self._function = net, function
        times = (np.arange(1, 33) * _GOLDEN % 1 * t_end).tolist()
        peaks = np.zeros(())
        for t in times:
            value = self._values(t).copy()
            if not np.allclose(value, self._values(t), rtol=1e-9, atol=0):
                raise ValueError(
                    f"input: the function gave two different values at t = {t:g}, and solvers ask for "
                    "times more than once and out of order; pass random or recorded values as cnnsim.Frames"
                )
            peaks = np.maximum(peaks, np.abs(value))
        self.width, top = peaks.size, peaks.max() or 1.0
        self._weights = np.random.default_rng(0).uniform(0.5, 1, peaks.shape) / peaks.clip(1e-9 * top)
        self._total = float(self._weights.sum())

    def _values(self, t: float) -> Array:
        return self._net.per_cell(self._function(t), f"input at t = {t:g}")

    def __call__(self, t: float) -> float:
        value = self._function(t)
        if not (isinstance(value, float | int) and math.isfinite(value)):
            value = self._net.per_cell(value, f"input at t = {t:g}")
            if value.ndim:
                if not self._weights.ndim:
                    weights = np.random.default_rng(0).uniform(0.5, 1, value.size)
                    self._weights = weights * (self._total / weights.sum())
                return float(np.einsum("i,i", value, self._weights))
        return float(value * self._total)


def _just_inside(t: float, start: float, end: float) -> float:
    """`t` limited to just inside its piece, so that a jump at either end gives this piece's value."""
    margin = min(4 * math.ulp(end), (end - start) / 2)
    return min(max(t, start + margin), end - margin)


def find_breakpoints(net: Network, function: Callable[[float], Any], edges: Sequence[float]) -> list[float]:
    """The times at which to cut a run, in addition to the known `edges`, which run from 0 to t_end.

    A solver evaluates the input only a few times in each step, and can miss every pulse of a clock. So the
    function is sampled at multiples of the golden ratio, which no period can alias. The run is cut wherever
    the slope peaks: exactly at each jump, and on each flank of a smooth pulse.
    """
    t_end, signal = edges[-1], _ReducedInput(net, function, edges[-1])
    count = max(_FEWEST_SAMPLES, _FIRST_SAMPLES * _CALL_COST // (_CALL_COST + signal.width))
    most = max(_MAX_GROWTH * _FIRST_SAMPLES * _CALL_COST // (_CALL_COST + signal.width), 4 * count)
    ends = [_just_inside(t, *pair) for pair in itertools.pairwise(edges) for t in pair]
    t, values, taken, before = np.empty(0), np.empty(0), 0, 0
    while True:
        new = np.sort(np.r_[np.arange(taken + 1, count + 1) * _GOLDEN % 1 * t_end, [] if taken else ends])
        t, order = np.unique(np.r_[t, new], return_index=True)
        values = np.r_[values, [signal(time) for time in new.tolist()]][order]
        peak = np.abs(values).max()
        # A bend is measured against one cell's peak, times the root of the number of cells, since the
        # rounding errors of a video's pixels add up at that rate.
        unit = min(1.0, peak / signal.width) * math.sqrt(signal.width)
        nearby = np.abs([values[:-2], values[1:-1], values[2:]]).max(axis=0)
        threshold = np.minimum(_BEND_OF_PEAK * unit, _BEND_OF_NEARBY * nearby).clip(1e-12 * peak)
        first, last, size = _flanks(t, values, edges, threshold)
        close = last[1:] - first[:-1] <= 3
        crowded = (np.append(close, False) | np.append(False, close))[: len(first)]
        large = size > (1e-3 if signal.width == 1 else 3e-2) * unit
        # Flanks that are only a few samples apart may hide similar pulses, so sample more finely.
        if not (crowded & large).any() or large.sum() <= before:
            break
        if 3 * count > most:
            if large.sum() < 1.5 * before:
                break
            raise ValueError(
                f"input: the function has pulses shorter than {t_end / count:.2g}, too short to find them "
                f"all before t_end = {t_end:g}; give their times as breakpoints, or pass cnnsim.Frames"
            )
        taken, count, before = count, 3 * count, int(large.sum())
    return [
        _jump(signal, t[a - 1 : b + 2], values[a - 1 : b + 2])
        if b == a + 1 and (signal.width == 1 or not is_crowded)
        else float(t[a] + t[b]) / 2
        for a, b, is_crowded in zip(first, last, crowded, strict=True)
    ]


def _flanks(t: Array, values: Array, edges: Sequence[float], threshold: Array) -> tuple[Array, ...]:
    """For each peak of the slope between the `edges`: the samples on either side, and their smaller bend."""
    gaps, piece = np.diff(t), np.searchsorted(edges, t)
    # How far each inner sample lies from the line through its neighbours.
    bends = (values[:-2] * gaps[1:] + values[2:] * gaps[:-1]) / (gaps[1:] + gaps[:-1]) - values[1:-1]
    (bent,) = np.nonzero((np.abs(bends) > threshold) & (piece[:-2] == piece[2:]))
    first, last = bent[:-1], bent[1:]
    turns = ((bends[first] > 0) != (bends[last] > 0)) & (piece[first] == piece[last])
    first, last = first[turns], last[turns]
    return first + 1, last + 1, np.minimum(np.abs(bends[first]), np.abs(bends[last]))


def _jump(signal: _ReducedInput, t: Array, values: Array) -> float:
    """Bisect for a jump between the middle two of four samples. Without one, gives a time between them."""
    slope = min((np.diff(values) / np.diff(t))[::2].tolist(), key=abs)
    a, b = t[1:3].tolist()
    start = a
    low, high = values[1], values[2] - slope * (b - start)
    rise = abs(high - low)
    while a < (middle := (a + b) / 2) < b and abs(high - low) > rise / 8:
        level = signal(middle) - slope * (middle - start)
        if abs(level - low) > abs(high - level):
            b, high = middle, level
        else:
            a, low = middle, level
    return float(b)
