"""What a circuit is asked to compute: the coefficients of the equation, and the range of its signals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import sympy

from cnnsim.model.activations import Expr
from cnnsim.model.inputs import Frames
from cnnsim.model.network import Network
from cnnsim.model.values import Array, positive
from cnnsim.solvers.simulate import simulate
from cnnsim.spice.models import Models
from cnnsim.spice.scaling import Scaling
from cnnsim.spice.waveform import Waveform

_MOST_CORNERS = 200
#: The most by which the largest state may exceed the signal.
_HEADROOM = 1000


class ShuntingForm(NamedTuple):
    """``dx/dt = gain u + bias - (decay + shunt Σ w slope x_j) x``, with one of each for every cell."""

    gain: Array
    bias: Array
    decay: Array
    shunt: Array
    #: Followed by the mean for each virtual cell.
    slope: Array
    #: Each cell's total, and the largest, of the weights ``shunt w slope``.
    total: Array
    strongest: float
    #: The largest state to size for, among the virtual cells too.
    peak: float
    #: The most that any cell multiplies a stray current, given as a share of ``total peak²``, into a share
    #: of the signal. For a lone bright cell it is ``total peak / decay``.
    stress: float


@dataclass(frozen=True, eq=False)
class Task:
    """A run of `net` from the packed state `x0`, to be built as the circuit `name`."""

    name: str
    net: Network
    x0: Array
    waveform: Waveform
    #: That of the behavioural cell.
    scaling: Scaling
    models: Models
    full_scale: float | None
    check_range: bool

    @property
    def t_end(self) -> float:
        """The length of the run."""
        return float(self.waveform.t[-1])

    @cached_property
    def ideal(self) -> tuple[Array, Array]:
        """The times and packed states of the ideal network."""
        return self._run(self.x0)

    def _run(self, x0: Array, extra: Array | float = 0.0) -> tuple[Array, Array]:
        net = self.net
        t, values = self.waveform.corners(1e-5 * self.scaling.fastest)
        frames = np.broadcast_to(values + extra, (len(t), net.size)).reshape(-1, *net.shape)
        early = np.geomspace(self.scaling.fastest / 10, self.t_end, 60)
        times = np.concatenate([t[:: 1 + len(t) // _MOST_CORNERS], early, np.linspace(0, self.t_end, 60)])
        run = simulate(
            net,
            Frames(t, frames, "linear"),
            self.t_end,
            x0=net.unpack(x0.copy()),
            t_eval=np.unique(times.clip(0, self.t_end)),
            rtol=1e-5,
        )
        return run.t, np.array([net.pack(state) for state in run.state])

    @cached_property
    def signal(self) -> float:
        """The largest state that the input causes or the run ends in, which a large start must not drown."""
        states = self.ideal[1]
        driven = (self._run(0 * self.x0)[1] if self.x0.any() else states).max()
        return float(max(driven, states[-1].max()) if driven else states.max())

    @cached_property
    def peak(self) -> float:
        """The state for which the circuit is sized: `full_scale`, or the largest of the ideal network."""
        reached = float(np.abs(self.ideal[1]).max())
        # Three digits keep the solver's rounding out of the netlist.
        reached = float(f"{reached:.3g}")
        if self.full_scale is None:
            return reached or 1.0
        if reached > 1.01 * positive(self.full_scale, "full_scale"):
            self.refuse(
                f"its state reaches {reached:g}, above full_scale = {self.full_scale:g}", "raise that"
            )
        return self.full_scale

    def refuse(self, reason: str, remedy: str = "leave out circuit= for the behavioural cell") -> NoReturn:
        """Raise the ``ValueError`` of a network that the circuit cannot compute."""
        raise ValueError(f"the {self.name} circuit cannot be this network: {reason}; {remedy}")

    def coefficients(self, expr: Expr, terms: list[Expr], needs: str) -> list[Array]:
        """Each cell's factor of each of `terms` in `expr`, which must have no other."""
        net, equation = self.net, self.net.cell.equation
        found: dict[Expr, Expr] = dict.fromkeys(terms, sympy.S.Zero)
        for term in sympy.Add.make_args(sympy.expand_mul(expr)):
            factor, signal = term.as_independent(
                *equation.states, equation.input, *equation.sums, as_Add=False
            )
            found[signal or sympy.S.One] = found.get(signal or sympy.S.One, 0) + factor
        values = [np.broadcast_to(value, net.size) for value in net.evaluate(tuple(found.values()))]
        if any(value.any() for value in values[len(terms) :]):
            self.refuse(f"it needs {needs}, but the cell has {expr}")
        return values[: len(terms)]

    def shunting(self) -> ShuntingForm:
        """The network as linear shunting cells whose state is never negative."""
        net, equation, needs = self.net, self.net.cell.equation, "a shunting cell"
        if len(equation.states) != 1 or len(equation.sums) != 1:
            self.refuse(f"it needs {needs}, not {type(net.cell).__name__}")
        (x,), (s,), (weights,) = equation.states, equation.sums, net.weights.values()
        terms = [equation.input, sympy.S.One, x, x * s]
        gain, bias, decay, shunt = self.coefficients(equation.rates[0], terms, f"{needs}, u - (a + s) x")
        send = equation.sends[0].replace(
            lambda e: isinstance(e, sympy.Max) and 0 in e.args, lambda e: sum(e.args)
        )
        (slope,) = self.coefficients(send, [x], "recurrent inhibition with a linear activation")
        slope = np.append(slope, np.full(len(net.topology.clamps), slope.mean()))
        matrix = weights.matrix.multiply(-shunt[:, None]).multiply(slope)
        signs = {
            "input": gain * self.waveform.values + bias,
            "start": self.x0,
            "boundary": net.clamped,
            "decay": -decay,
            "weight": matrix.data,
        }
        for what, values in signs.items():
            if (least := values.min(initial=0)) < 0:
                self.refuse(f"it has no negative signals, but the least {what} is {least:g}")
        if (slope <= 0).any():
            self.refuse(f"every cell must inhibit its neighbours, but one sends {slope.min():g} x")
        strongest = float(matrix.data.max(initial=0))
        peak = max(self.peak, float(net.clamped.max(initial=0) / slope[-1]))
        total, headroom = matrix.sum(axis=1), peak / (self.signal or peak)
        memory = self._memory(-decay, matrix.tocsr(), net.clamped[0] / slope[-1])
        stress = headroom * float((1 + total * peak * memory).max())
        return ShuntingForm(gain, bias, -decay, -shunt, slope, total, strongest, peak, stress)

    def _memory(self, decay: Array, matrix: Any, virtual: Array) -> Array:
        """The most that a stray current of 1 moves each cell, against its conductance in the ideal run."""
        times, states = self.ideal
        moved = most = np.zeros(self.net.size)
        for step, (x,) in zip(np.diff(times), states[1:], strict=True):
            moved = (moved + step) / (1 + step * (decay + matrix @ np.append(x, virtual).clip(0)))
            most = np.maximum(most, moved)
        return most

    def resolve(
        self, form: ShuntingForm, stray: Array, floor: float, tolerance: float, stress: float
    ) -> None:
        """Refuse a signal that the circuit cannot resolve to `tolerance`.

        The circuit adds `stray` to each cell's rate, and cannot start below `floor`. It bears up to `stress`.
        """
        if not self.check_range:
            return
        remedy = (
            "raise the decay, lower the weights, input, boundary, x0 or full_scale, or pass "
            "check_range=False, in Python, to see what the circuit does"
        )
        signal, states = self.signal or form.peak, self.ideal[1]
        if form.peak > _HEADROOM * signal:
            self.refuse(
                f"it is sized for {form.peak:g}, over {_HEADROOM} times the signal of {signal:.3g}", remedy
            )
        if form.stress > stress:
            self.refuse(
                f"its inhibition at a state of {form.peak:g} outweighs what holds the signal "
                f"{form.stress:.0f} times, and the limit is {stress:.0f}",
                remedy,
            )
        # A dark cell that is not quite black inhibits its neighbours, so only a run shows the whole effect.
        extra = np.divide(stray, form.gain, out=np.zeros_like(stray), where=form.gain != 0)
        moved = np.abs(self._run(self.x0.clip(floor), extra)[1] - states).max(axis=(1, 2))
        if (error := (moved / states.max(axis=(1, 2)).clip(signal)).max()) > tolerance:
            self.refuse(
                f"sized for {form.peak:g}, its dark current would move the signal by {error:.1%}", remedy
            )
