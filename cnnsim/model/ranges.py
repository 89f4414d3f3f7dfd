"""Checks that the values which vary in time stay finite, and within the ranges that the cell allows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cnnsim.model.activations import T
from cnnsim.model.breakpoints import GOLDEN
from cnnsim.model.fields import argument, given_fields, signals
from cnnsim.model.lattice import Stencil
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.step_limits import Limits
from cnnsim.model.timing import products_of
from cnnsim.model.values import Array

#: About how many numbers of a formula are sampled, and at how many times a function is.
_MOST_VALUES, _MOST_CALLS = 1_000_000, 300
_SPREAD = np.arange(1, 257) * GOLDEN % 1


def check_ranges(net: Network, input: Any, limits: Limits) -> None:
    """Sample each signal over the run, and apply the checks on a constant where it is lowest and highest."""
    cell, grid = net.cell.nominal, np.concatenate(limits.grid(1 / 8, 1e5))
    start, end = limits.edges[[0, -1]]
    times = np.concatenate([start + (end - start) * _SPREAD, grid])
    lowest = {}
    for name, signal in signals(cell).items():
        lowest[name], highest = _extremes(signal, f"{type(cell).__name__}.{name}", times)
        if name in given_fields(cell) and name not in getattr(cell, "timing_fields", ()):
            given = Signal(argument(cell, name))
            _check_at(functools.partial(_check_field, cell, name, given), lowest[name][0], highest[0])
    for name in cell.conductances:
        gains = [f"{product}_gain" for product in products_of(cell, name)]
        if any(lowest[gain][1] < 0 or net.weights[gain[:-5]].values.min(initial=0) < 0 for gain in gains):
            # Parts of either sign may cancel, so the total is sampled too.
            probes = [lowest[gain][0] for gain in gains] + times[: 8 + 256_000 // (1000 + net.size)].tolist()
            _check_at(functools.partial(_check_conductances, net.nominal, name), *probes)
    if isinstance(input, Signal):
        ends = (t for t, _ in _extremes(input, "input", times))
        _check_at(lambda t: net.cell.check_input(net.per_cell(input(t), "input")), *ends)


def _extremes(signal: Signal, name: str, times: Array) -> tuple[tuple[float, float], ...]:
    """The time and the value of the lowest sample, and of the highest."""
    functions, size = list(signal.functions.values()), int(np.prod(signal.shape))
    frames = [function.t for function in functions if isinstance(function, Frames)]
    if functions and len(frames) == len(functions) and not signal.expr.has(T):
        times = np.unique(np.concatenate(frames).clip(times.min(), times.max()))
    else:
        most = max(8, min(_MOST_VALUES // size, _MOST_CALLS if functions else len(times)))
        times = np.sort(times[:: -(-len(times) // most)])
    lows, highs = [], []
    for first in range(0, len(times), batch := max(1, _MOST_VALUES // size)):
        values = signal.samples(times[first : first + batch]).reshape(-1, size)
        lows.append(values.min(axis=1))
        highs.append(values.max(axis=1))
    low, high = np.concatenate(lows), np.concatenate(highs)
    if not (good := np.isfinite(low) & np.isfinite(high)).all():
        raise ValueError(
            f"{name}: {signal!r:.80} is not a finite real number at t = {times[good.argmin()]:g}"
        )
    return (float(times[low.argmin()]), float(low.min())), (float(times[high.argmax()]), float(high.max()))


def _check_at(check: Callable[[float], None], *times: float) -> None:
    for t in times:
        try:
            check(t)
        except ValueError as error:
            raise ValueError(f"{error} at t = {t:g}") from None


def _check_field(cell: Any, name: str, signal: Signal, t: float) -> None:
    try:
        cell.replace(**{name: signal(t)})
    except ValueError as error:
        # A cell with its own __init__ may not allow the field to be replaced at all.
        try:
            cell.replace(**{name: signal})
        except ValueError:
            return
        raise error


def _check_conductances(net: Network, name: str, t: float) -> None:
    total, size = 0, 0.0
    for product in products_of(net.cell, name):
        gain, weights = net.per_cell(getattr(net.cell, f"{product}_gain")(t), name), net.weights[product]
        if isinstance(weights, Stencil):
            part = weights.kernel.reshape(weights.values.shape[1], -1) * gain.reshape(-1, 1)
        else:
            part = weights.scaled(gain).matrix
        total, size = total + part, max(size, abs(part).max())
    if (least := np.min(total)) < -1e-12 * size:
        raise ValueError(f"{name}: weights are conductances and cannot be negative, got {least:g}")
