"""What a circuit is asked to compute: the coefficients of the equation, and the range of its signals."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn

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

    @property
    def t_end(self) -> float:
        """The length of the run."""
        return float(self.waveform.t[-1])

    @cached_property
    def peak(self) -> float:
        """The state for which the circuit is sized: `full_scale`, or the largest of the ideal network."""
        net = self.net
        t, values = self.waveform.corners(1e-5 * self.scaling.fastest)
        frames = np.broadcast_to(values, (len(t), net.size)).reshape(-1, *net.shape)
        early = np.geomspace(self.scaling.fastest / 10, self.t_end, 60)
        times = np.concatenate([t[:: 1 + len(t) // _MOST_CORNERS], early, np.linspace(0, self.t_end, 60)])
        run = simulate(
            net,
            Frames(t, frames, "linear"),
            self.t_end,
            x0=net.unpack(self.x0.copy()),
            t_eval=np.unique(times.clip(0, self.t_end)),
            rtol=1e-5,
        )
        reached = max(float(np.abs(net.pack(state)).max()) for state in run.state)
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
        return ShuntingForm(gain, bias, -decay, -shunt, slope, matrix.sum(axis=1), strongest, peak)
