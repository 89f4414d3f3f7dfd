"""Measured runs, in a network's units, with each column matched to the state that it measures."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import make_lsq_spline

from cnnsim.learn.waveforms import Waveforms, read_waveforms
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, positive
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate

#: The tolerance of the runs, which lies far below the step of a finite difference.
_RTOL = 1e-10


class Experiment(NamedTuple):
    """One measured run, in the network's units. `values` has a column for each of the `names`."""

    input: Any
    t: Array
    names: list[str]
    values: Array
    #: The state and the cell that each column measures.
    probes: Array

    def modelled(self, net: Network, x0: Any) -> Array:
        """The network's values for the same columns and times."""
        if isinstance(x0, str):
            first = self.input(0.0) if callable(self.input) else self.input
            x0 = settle(net.at(0.0), first, rtol=_RTOL).state
        run = simulate(net, self.input, self.t[-1], x0=x0, t_eval=self.t, rtol=_RTOL)
        return np.asarray(run.state.reshape(len(self.t), net.size, -1)[:, self.probes[1], self.probes[0]])

    def first(self, share: float) -> "Experiment":
        """The start of the run."""
        count = max(int(np.searchsorted(self.t, share * self.t[-1], side="right")), 4)
        return self._replace(t=self.t[:count], values=self.values[:count])


def experiment_of(
    net: Network, input: Any, measured: Any, columns: Any, seconds: float | None, volts: float | None
) -> Experiment:
    """One checked run. The arguments are those of `fit_waveforms`."""
    waves = measured if isinstance(measured, Waveforms) else read_waveforms(measured)
    if net.cell.physical and (seconds, volts) != (None, None):
        raise ValueError("seconds, volts: the cell is in SI units already; leave them out")
    if waves.si and not net.cell.physical and None in (seconds, volts):
        raise ValueError(
            "the waveforms are in seconds and volts, and the cell is normalised; give the size of its units "
            "as seconds= and volts=, which the head of a netlist from cnnsim states"
        )
    t = waves.t / positive(1 if seconds is None else seconds, "seconds")
    volts, signals = positive(1 if volts is None else volts, "volts"), list(waves.columns)
    if isinstance(input, str):
        signals.remove(waves.name(input))
        t = t - t[0]
        input = straight_segments(t, waves[input] / volts)
    if (t > 0).sum() < 4:
        raise ValueError(f"measured: expected at least four samples after time 0, got {waves!r}")
    places = _default_columns(net, signals) if columns is None else columns
    if not isinstance(places, Mapping) or not places:
        raise ValueError(f"columns: expected a dict such as {{{signals[0]!r}: 0}}, got {places!r:.60}")
    values = np.column_stack([waves[name] for name in places])[t >= 0] / volts
    probes = np.array([_probe(net, name, place) for name, place in places.items()]).T
    return Experiment(input, t[t >= 0], [waves.name(name) for name in places], values, probes)


def _default_columns(net: Network, names: Sequence[str]) -> dict[str, Any]:
    states = "|".join(map(re.escape, net.cell.states))
    node = re.compile(rf"(?:v\()?({states})((?:_\d+){'*' if net.size == 1 else '+'})\)?", re.IGNORECASE)
    if found := {name: match for name in names if (match := node.fullmatch(name))}:
        spelling = {state.lower(): state for state in net.cell.states}
        return {
            name: (spelling[match[1].lower()], *map(int, match[2].split("_")[1:] or "0"))
            for name, match in found.items()
        }
    # ngspice lists its vectors in an order of its own.
    if len(names) != net.size or (net.size > 1 and any(name.lower().startswith("v(") for name in names)):
        raise ValueError(
            f"columns: say which of the {net.size} cell(s) each signal measures, as in "
            f"columns={{{names[0] if names else 'name'!r}: 0}}; the signals are {', '.join(names):.200}"
        )
    return {name: k for k, name in enumerate(names)}


def _probe(net: Network, name: str, place: Any) -> tuple[int, int]:
    """The numbers of the state and the cell at `place`."""
    index = list(place) if isinstance(place, tuple | list) else [place]
    states, layout = net.cell.states, net.topology.layout
    try:
        state = states.index(index.pop(0)) if isinstance(index[0], str) else 0
        cell = np.ravel_multi_index(index or [0], (net.size,) if len(index) < 2 else layout)
    except (ValueError, TypeError, IndexError):
        raise ValueError(
            f"columns[{name!r}]: expected the index of a cell in {layout}, after one of the states "
            f"{', '.join(states)} if it is not the first; got {place!r:.60}"
        ) from None
    return state, int(cell)


def white_noise(values: Array) -> float:
    """The standard deviation of the noise on samples along the first axis."""
    # Second differences remove a smooth signal, and multiply the variance of white noise by 6.
    second = np.abs(np.diff(values, 2, axis=0))
    return float(np.median(second)) / (0.6745 * math.sqrt(6)) if second.size else 0.0


def straight_segments(t: Array, u: Array) -> Frames:
    """Few straight lines that follow the samples to within their noise, since each corner costs a step."""
    span, noise, knots = float(np.ptp(u)), 6 * white_noise(u), np.array([0, len(t) - 1])
    # What looks like noise but fills much of the range is the signal itself.
    tolerance = max(noise if noise < 0.2 * span else 0.0, 1e-4 * span)
    while True:
        gaps = np.maximum.reduceat(np.abs(u - np.interp(t, t[knots], u[knots])), knots[:-1])
        if not (middles := (knots[:-1] + np.diff(knots) // 2)[gaps > tolerance]).size:
            break
        knots = np.union1d(knots, middles)
    # Least squares average the noise, and keep the charge of each part of the input.
    levels = make_lsq_spline(t, u, np.r_[t[0], t[knots], t[-1]], k=1).c
    return Frames(t[knots], levels.clip(u.min(), u.max()), "linear")
