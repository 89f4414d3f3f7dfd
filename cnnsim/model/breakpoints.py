"""Finds the jumps and pulses of a Python function of time, by sampling it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cnnsim.model.values import Array

#: Checks a function's value, under the given name, and returns it as one number or flat.
Check = Callable[[Any, str], Array]

GOLDEN = (math.sqrt(5) - 1) / 2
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


class _Reduced:
    """Reduces a function to one number: a random weighted sum of its values, each over its peak."""

    def __init__(
        self, function: Callable[[float], Any], name: str, check: Check, start: float, end: float
    ) -> None:
        self._function, self._name, self._check = function, name, check
        self._checked: tuple[Any, ...] = ()
        times = (start + np.arange(1, 33) * GOLDEN % 1 * (end - start)).tolist()
        peaks = np.zeros(())
        for t in times:
            value = self._values(t).copy()
            if not np.allclose(value, self._values(t), rtol=1e-9, atol=0):
                raise ValueError(
                    f"{name}: the function gave two different values at t = {t:g}, and solvers ask for "
                    "times more than once and out of order; pass random or recorded values as cnnsim.Frames"
                )
            peaks = np.maximum(peaks, np.abs(value))
        self.width, top = peaks.size, peaks.max() or 1.0
        self._weights = np.random.default_rng(0).uniform(0.5, 1, peaks.shape) / peaks.clip(1e-9 * top)
        self._total = float(self._weights.sum())

    def _values(self, t: float) -> Array:
        return self._check(self._function(t), f"{self._name} at t = {t:g}")

    def __call__(self, t: float) -> float:
        value = self._function(t)
        # Checking a small array costs more than computing it. A NaN or an infinity shows in the sum.
        known = type(value) is np.ndarray and (value.shape, value.dtype) == self._checked
        if known and math.isfinite(total := float(np.vdot(value, self._weights))):
            return total
        if not (isinstance(value, float | int) and math.isfinite(value)):
            given, value = value, self._check(value, f"{self._name} at t = {t:g}")
            if type(given) is np.ndarray and given.ndim and given.size == value.size < _CALL_COST:
                self._checked = given.shape, np.dtype(float)
            if value.ndim:
                if not self._weights.ndim:
                    weights = np.random.default_rng(0).uniform(0.5, 1, value.size)
                    self._weights = weights * (self._total / weights.sum())
                return float(np.einsum("i,i", value, self._weights))
        return float(value * self._total)


def just_inside(t: float, start: float, end: float, share: float = 0.0) -> float:
    """`t` limited to just inside its piece, so that a jump at either end gives this piece's value.

    The margin is a few roundings, plus this `share` of `end`.
    """
    margin = min(4 * math.ulp(end) + share * end, (end - start) / 2)
    return min(max(t, start + margin), end - margin)


def find_breakpoints(
    function: Callable[[float], Any], name: str, check: Check, edges: Sequence[float]
) -> list[float]:
    """The times at which to cut a run, in addition to the known `edges`, which include both ends.

    A solver evaluates a function only a few times in each step, and can miss every pulse of a clock. So it
    is sampled at multiples of the golden ratio, which no period can alias. The run is cut wherever
    the slope peaks: exactly at each jump, and on each flank of a smooth pulse.
    """
    start, t_end, span = edges[0], edges[-1], edges[-1] - edges[0]
    signal = _Reduced(function, name, check, start, t_end)
    count = max(_FEWEST_SAMPLES, _FIRST_SAMPLES * _CALL_COST // (_CALL_COST + signal.width))
    most = max(_MAX_GROWTH * _FIRST_SAMPLES * _CALL_COST // (_CALL_COST + signal.width), 4 * count)
    ends = [just_inside(t, *pair) for pair in itertools.pairwise(edges) for t in pair]
    t, values, taken, before = np.empty(0), np.empty(0), 0, 0
    while True:
        new = np.sort(
            np.r_[start + np.arange(taken + 1, count + 1) * GOLDEN % 1 * span, [] if taken else ends]
        )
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
                f"{name}: the function has pulses shorter than {span / count:.2g}, too short to find them "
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


def _jump(signal: _Reduced, t: Array, values: Array) -> float:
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
