"""Delays in a behavioural netlist: matched lossless lines, filters, and the past that they give at first.

A line starts empty, so it carries a signal's change since time 0, and the signal's past is added after it.
A delay that varies is a line with evenly spaced taps, and the cubic through the four that are nearest.
XSPICE's ``delay`` model cannot serve: it rounds the delay to the print step, and does not interpolate.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, ndimage, special

from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.distributions import GammaDelay, UniformDelay
from cnnsim.model.inputs import Input, Piece, checked_input, pieces
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.values import Array
from cnnsim.solvers.simulate import simulate
from cnnsim.spice.printer import Element, Value, number, pwl_function
from cnnsim.spice.scaling import CAPACITANCE, Scaling
from cnnsim.spice.sources import (
    RISE,
    Waveform,
    as_formula,
    called,
    follow,
    plain_network,
    sample_values,
    source_value,
)

#: The impedance of a line, and of the resistor that ends it.
_OHMS = 1e3
#: ngspice cannot step further than the shortest line, and a run may be this many times as long.
_MOST_LENGTHS = 1e5
#: The error that the interpolation between taps may cause, as a fraction of the signal's peak.
_TAP_ERROR = 3e-5
MOST_TAPS = 256
#: The samples between two taps with which that error is estimated.
_SAMPLES = 5
#: Lagrange's cubics through 0, 1, 2 and 3: each is the product of the other three differences, over these.
_DIVISORS = (-6, 2, -2, 6)


class Taps(NamedTuple):
    """The delays ``first + k * spacing`` for each k below `number`."""

    first: float
    spacing: float
    number: int

    @property
    def longest(self) -> float:
        """The delay of the last tap."""
        return self.first + self.spacing * (self.number - 1)

    @classmethod
    def spanning(cls, least: float, most: float, spacing: float) -> "Taps":
        """Taps from the `least` delay to the `most`. No piece of the line is much shorter than `spacing`."""
        first = least if least >= spacing else 0.0
        count = max(4, math.ceil((most - first) / spacing) + 1)
        return cls(first, max((most - first) / (count - 1), spacing / 2), count)


@dataclass(frozen=True, eq=False)
class Transient:
    """A run of `net` from the packed state `x0`, which follows any `history`.

    `jumps` has the packed change of the state at each impulse after time 0.
    """

    net: Network
    input: Input
    breakpoints: ArrayLike
    x0: Array
    history: Callable[[float], ArrayLike] | None
    waveform: Waveform
    scaling: Scaling
    jumps: Mapping[float, Array]

    @property
    def t_end(self) -> float:
        """The length of the run."""
        return float(self.waveform.t[-1])

    @property
    def formula(self) -> Signal | None:
        """The input, if it is a formula."""
        return as_formula(self.input)

    def jumps_in(self, m: int) -> bool:
        """Whether an impulse changes the state with this index."""
        return any(change[m].any() for change in self.jumps.values())

    def staircase(self, m: int) -> tuple[Array, Array]:
        """The corners of the sum of a state's impulses so far. Each step ends just before its time."""
        rise, changes = max(RISE * self.scaling.fastest, 1e-10 * self.t_end), [*self.jumps.values()]
        totals = np.cumsum([np.zeros(self.net.size), *(change[m] for change in changes)], axis=0)
        t = np.maximum(np.array([*self.jumps]) - rise, rise)
        # Steps that would overlap become one.
        apart = np.diff(t, append=np.inf) > 2 * rise
        t, totals = np.r_[0, np.repeat(t[apart], 2), self.t_end + rise], totals[np.r_[True, apart]]
        return Waveform(t, np.repeat(totals, 2, axis=0), []).corners(rise)

    def value(self, signal: Expr, t: float, x: Array, u: Array) -> Array:
        """A state, the input or a neighbour sum at the time `t`, for the packed state `x`.

        Before time 0, the parameters have their values at time 0.
        """
        equation, t = self.net.cell.equation, max(t, 0.0)
        if signal in equation.sums:
            return np.asarray(dynamics.sums(self.net.at(t), x, u)[equation.sums.index(signal)])
        return np.asarray(x[equation.states.index(signal)]) if signal in equation.states else u

    def first(self, signal: Expr) -> Array:
        """The value of `signal` at time 0."""
        u = self.waveform.values[0]
        return self.value(signal, 0.0, self.x0, u if u.size > 1 else u.reshape(()))

    def check_length(self, length: float) -> None:
        """Refuse a line that is so short that the run would take too many steps."""
        if self.t_end > _MOST_LENGTHS * length:
            raise ValueError(
                f"t_end: ngspice cannot step further than the delay of {length:g}, so {self.t_end:g} would "
                f"take over {_MOST_LENGTHS:.0e} steps; use a shorter t_end, or cnnsim.simulate"
            )

    def span(self, delay: Signal) -> tuple[float, float]:
        """The least and the largest value of a delay that varies."""
        values = sample_values(self.net, delay, self.t_end, "a delay", self.breakpoints, 1e-3).values
        if (least := float(values.min())) < 0:
            raise ValueError(f"delays: a delay cannot be negative, and {delay!r} reaches {least:g}")
        return least, float(values.max())

    def earlier(self, signal: Expr, t: float) -> Array:
        """The value of `signal` at a time `t` before the run."""
        x = self.net.pack(self.history(t), f"history at t = {t:g}") if self.history else self.x0
        return self.value(signal, t, x, self.waveform.values[0])

    def has_past(self, signal: Expr) -> bool:
        """Whether `signal` may differ from its `first` value before time 0."""
        return self.history is not None and self._sent(signal).has(*self.net.cell.equation.states)

    def _sent(self, signal: Expr) -> Expr:
        """What the neighbours send if `signal` is a sum, and otherwise `signal` itself."""
        equation = self.net.cell.equation
        return equation.sends[equation.sums.index(signal)] if signal in equation.sums else signal

    def past(self, signal: Expr, span: float) -> tuple[Array, Array]:
        """The corners of `signal` from ``-span`` to 0, with a column for each cell."""
        history, u = self.history, self.waveform.values[0]

        def states(t: float) -> Array:
            return (self.net.pack(history(t - span), "history") if history else self.x0).ravel()

        def valued(piece: Piece) -> Piece:
            return piece._replace(
                u=lambda t: self.value(signal, t - span, piece.u(t).reshape(self.x0.shape), u)
            )

        with called("history"):
            parts = pieces(plain_network(self.x0.size), states, span)
            found = follow([valued(piece) for piece in parts])
        # The state may jump to x0 at time 0.
        rows = np.vstack([found.values, self.first(signal)])
        t, rows = Waveform(np.append(found.t, span), rows, []).corners(RISE * self.scaling.fastest)
        return t - span, rows

    def averages(self, signal: Expr, delay: GammaDelay | UniformDelay) -> Array:
        """The past of `signal`, as each filter of a distributed `delay` has averaged it by time 0."""
        orders = np.arange(getattr(delay, "shape", 1))[:, None]
        if not self.has_past(signal):
            return np.tile(self.first(signal), orders.shape)
        if isinstance(delay, UniformDelay):
            low, high = np.asarray(delay.shortest), np.asarray(delay.longest)
            edges = np.unique([low, high])
        else:
            tau = np.asarray(delay.mean) / delay.shape
            edges = np.geomspace(tau.min() / 8, tau.max() * special.gammainccinv(delay.shape, 1e-13), 16)

        def weighted(age: float) -> Array:
            if isinstance(delay, UniformDelay):
                density = np.ones(orders.shape) * ((low <= age) & (age <= high)) / (high - low)
            else:
                density = (
                    np.exp(special.xlogy(orders, age / tau) - age / tau - special.gammaln(orders + 1)) / tau
                )
            return np.asarray(density * self.earlier(signal, -age))

        return np.asarray(integrate.quad_vec(weighted, 0, edges[-1], norm="max", points=edges)[0])

    def taps(self, signal: Expr, delay: Signal) -> Taps:
        """Taps that are close enough for `signal`, as cnnsim's own run gives it."""
        least, most = self.span(delay)
        equation, sent = self.net.cell.equation, self._sent(signal)
        if any(self.jumps_in(m) and sent.has(state) for m, state in enumerate(equation.states)):
            raise ValueError(
                f"impulses: the line for the delay {delay!r} cannot carry a jump; use a constant delay, or "
                "cnnsim.simulate"
            )
        # A state is smooth, but a pulse of the input or a parameter could fall between the samples.
        pulses = sent.has(equation.input, *equation.varying)
        spacing = (self.scaling.fastest if pulses else self.scaling.time_constant) / 4
        while (taps := Taps.spanning(least, most, spacing)).number <= MOST_TAPS:
            self.check_length(taps.spacing)
            if (error := self._tap_error(signal, delay, taps)) <= _TAP_ERROR:
                return taps
            # The error at a corner of the signal goes with the square of the spacing.
            spacing = taps.spacing * np.clip(math.sqrt(_TAP_ERROR / error), 0.4, 0.85)
        remedy = "use a delay that varies less"
        if pulses:
            remedy = f"no such line can carry a jump, so give any step a rise time; otherwise {remedy}"
        raise ValueError(
            f"delays: {delay!r} spans {least:.3g} to {most:.3g}, and {signal} changes too quickly for a line "
            f"of {MOST_TAPS} taps to follow it; {remedy}, or cnnsim.simulate"
        )

    def _tap_error(self, signal: Expr, delay: Signal, taps: Taps) -> float:
        """The largest error of the cubics, after a low-pass filter as fast as the network, over the peak."""
        from scipy.signal import lfilter

        net = self.net
        t, step = np.linspace(
            0, self.t_end, math.ceil(_SAMPLES * self.t_end / taps.spacing) + 1, retstep=True
        )
        options: dict[str, Any] = {"x0": net.unpack(self.x0.copy()), "history": self.history, "t_eval": t}
        shape = options["x0"].shape
        options["impulses"] = {time: change.T.reshape(shape) for time, change in self.jumps.items()}
        frames = simulate(net, self.input, self.t_end, breakpoints=self.breakpoints, **options).state
        values, position = np.empty((2, len(t), net.size))
        for k, time in enumerate(t.tolist()):
            u = checked_input(net, self.input(time) if callable(self.input) else self.input)
            values[k] = self.value(signal, time, net.pack(frames[k]), u)
            position[k] = (net.per_cell(delay(time), "a delay") - taps.first) / taps.spacing
        spline = ndimage.spline_filter(values - values[0], mode="nearest")

        def at(tap: Array) -> Array:
            rows = (t[:, None] - taps.first - tap * taps.spacing) / step
            places = [rows, np.broadcast_to(np.arange(net.size), rows.shape)]
            return np.where(
                rows > 0, ndimage.map_coordinates(spline, places, mode="nearest", prefilter=False), 0
            )

        lowest, error = np.clip(np.floor(position) - 1, 0, taps.number - 4), -at(position)
        for m, divisor in enumerate(_DIVISORS):
            weight = np.prod([position - lowest - n for n in range(4) if n != m], axis=0) / divisor
            error += weight * at(lowest + m)
        share = step / self.scaling.time_constant
        effect = lfilter([share], [1, share - 1], error, axis=0)
        return float(np.abs(effect).max() / (np.abs(values).max() or 1))


def line(name: str, nodes: list[str], seconds: list[Value]) -> list[Element]:
    """A terminated line whose pieces take these `seconds` from each of the `nodes` to the next."""
    # REL stops a line from setting a breakpoint at every corner of its signal.
    pieces = [
        Element(
            f"Tline_{name}{f'_{k}' if k else ''}", f"{a} 0 {b} 0", "", {"Z0": _OHMS, "TD": td, "REL": "1e9"}
        )
        for k, ((a, b), td) in enumerate(zip(itertools.pairwise(nodes), seconds, strict=True))
    ]
    return [*pieces, Element(f"Rline_{name}", f"{nodes[-1]} 0", number(_OHMS))]


def tapped_line(name: str, near: str, far: str, position: str, taps: Taps, seconds: float) -> list[Element]:
    """A line from the node `near`, whose output `far` is at the tap that the node `position` holds."""
    nodes = [f"{far}_tap{k}" if k or taps.first else near for k in range(taps.number)]
    lead = [taps.first * seconds] if taps.first else []
    lengths: list[Value] = [*lead, *[taps.spacing * seconds] * (taps.number - 1)]
    elements, p = line(name, [near] * len(lead) + nodes, lengths), f"v({position})"
    for k in range(taps.number - 3):
        factors = [f"({p} - {k + n})" for n in range(4)]
        cubic = " + ".join(
            f"v({nodes[k + m]})*{'*'.join(factors[:m] + factors[m + 1 :])}/({divisor * _OHMS:g})"
            for m, divisor in enumerate(_DIVISORS)
        )
        cubic = f"({p} < {k + 2} ? ({cubic}) : 0)" if k < taps.number - 4 else cubic
        cubic = f"({p} >= {k + 1} ? ({cubic}) : 0)" if k else cubic
        elements.append(Element(f"Btap_{name}_{k}", f"0 {far}", f"i={{{cubic}}}"))
    return [*elements, Element(f"Rtaps_{name}", f"{far} 0", number(_OHMS))]


def low_pass(name: str, source: str, node: str, siemens: Value) -> list[Element]:
    """A buffered first-order filter from the node `source` to `node`."""
    return [
        Element(f"Gfilter_{name}", f"0 {node} {source} {node}", siemens),
        Element(f"Cfilter_{name}", f"{node} 0", CAPACITANCE),
    ]


def fixed_past(node: str, t: Array, volts: Array) -> Element:
    """The source that gives the `volts` of the past when they arrive, at the seconds `t`."""
    times = np.append(0, t[t > 0])
    return Element(f"V{node}", f"{node} 0", source_value(times, np.interp(times, t, volts)))


def tapped_past(node: str, position: str, t: Array, volts: Array, taps: Taps, seconds: float) -> Element:
    """The source that gives the `volts` at the past times `t`, for the tap that the node `position` holds."""
    sent = f"time/{number(taps.spacing * seconds)} - v({position})"
    points = ((t + taps.first) / taps.spacing).tolist()
    return Element(f"B{node}", f"{node} 0", f"v={pwl_function(sent, points, volts.tolist())}")
