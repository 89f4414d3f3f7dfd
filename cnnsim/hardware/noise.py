"""The transient of a circuit with thermal and shot noise."""

import functools
import math
from collections.abc import Callable

import numpy as np
import sympy
from numpy.typing import ArrayLike
from scipy.constants import Boltzmann, elementary_charge
from sympy.codegen.cfunctions import expm1

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.binding import NetworkSweeper
from cnnsim.backends.cpu.sweeper import recipe
from cnnsim.model import dynamics, structure
from cnnsim.model.activations import Expr
from cnnsim.model.currents import Circuit, circuit_of
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Frames, Input, Piece, pieces
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, number, positive
from cnnsim.solvers.orientation import lying_down
from cnnsim.solvers.results import Axes, Run, Stats
from cnnsim.solvers.times import frame_times
from cnnsim.solvers.watch import Watch, blow_up

_FIELDS = sympy.symbols("_step _start _draw _thermal _charge", real=True)
_STEP, _START, _DRAW, _THERMAL, _CHARGE = range(len(_FIELDS))
# A predictor, and a corrector halfway to it: first without noise, to judge the step, and then with it.
# Between them comes a look from the step's end, which sees a corner in its second half.
_STAGES = recipe(
    [{p.K: 1}, {p.K: 0.5, p.K + 1: 0.5}, {p.K + 2: 1}, {p.K: 1}, {p.K: 0.5, p.K + 4: 0.5}],
    {p.K + 3: 0.5, p.K + 1: -0.5},
)
#: The step times the rate at which neighbours act. No mode's variance is then off by more than 0.7%.
_COUPLING = 0.15
#: The predictor's error may be this share of a cell's own signal, plus this share of the thermal noise.
_OF_SIGNAL, _OF_NOISE = 1e-4, 0.2
#: Below this share of the peak, a cell is no longer followed on its own scale.
_DIMMEST = 1e-9
#: Steps between two looks at the coupling, and about how many microseconds the shortest step takes.
_LOOK, _COST = 32, 20


@lying_down
def simulate_noise(
    net: Network,
    input: Input,
    t_end: float,
    *,
    temperature: float = 300.0,
    shot: bool = True,
    seed: int | None = None,
    x0: ArrayLike | None = None,
    t_eval: ArrayLike | None = None,
    max_step: float | None = None,
    breakpoints: ArrayLike = (),
    progress: Callable[[float], None] | None = None,
) -> Run:
    """One noisy transient of a physical network; see `cnnsim.simulate` for the other arguments.

    Parameters
    ----------
    temperature
        In kelvin. Each conductance g adds a white current of density 4kTg.
    shot
        Whether an input current i adds a white current of density 2qi.
    seed
        The same seed and arguments give the same run, on any number of threads. By default each run is new.

    Examples
    --------
    >>> from cnnsim import Lattice, Membrane
    >>> net = Network(Membrane(capacitance=1e-12), Lattice(100_000))
    >>> print(f"{simulate_noise(net, 0.0, 1e-5, seed=0, t_eval=[1e-5]).state.std() * 1e6:.0f} µV")
    64 µV
    """
    net.require_undelayed("simulate_noise")
    circuit, t_end = circuit_of(net, "simulate_noise"), positive(t_end, "t_end")
    if (temperature := number(temperature, "temperature")) < 0:
        raise ValueError(f"temperature: is in kelvin and cannot be negative, got {temperature:g}")
    if max_step is None:
        max_step = t_end / 100 if callable(input) and not isinstance(input, Frames) else t_end
    elif max_step != math.inf:
        max_step = positive(max_step, "max_step")
    times = frame_times(net, t_end, t_eval)
    rng = np.random.Generator(np.random.SFC64(None if seed is None else count(seed, "seed")))
    stepper = _Stepper(net, circuit, net.start(x0), temperature, shot, rng, Watch(t_end, progress), max_step)
    frames, done = np.empty((len(times), 1, net.size)), 0
    for piece in pieces(net, input, t_end, breakpoints):
        stepper.begin(piece)
        while done < len(times) and times[done] <= piece.end:
            frames[done] = stepper.advance(piece, float(times[done]))
            done += 1
        stepper.advance(piece, piece.end)
    stats = Stats(
        "exponential midpoint", stepper.steps, stepper.rejected, 5 * (stepper.steps + stepper.rejected)
    )
    return Run(t=times, state=net.unpack(frames), source=net.output, stats=stats, axes=Axes.of(net))


@functools.cache
def _exact_step(equation: Equation, circuit: Circuit) -> tuple[Expr, ...]:
    """The Ornstein-Uhlenbeck transition of a cell linearised about its state, with its neighbours held."""
    step, start, draw, thermal, charge = _FIELDS
    (v,), (rate,), (slope,) = equation.states, equation.rates, equation.own_slopes
    conductance = structure.conductance(equation, circuit.capacitance)
    shot = sum(sympy.Abs(i) for i in circuit.currents if i.has(equation.input) and not i.has(v))
    diffusion = (2 * thermal * conductance + charge * shot) / circuit.capacitance**2
    # The tiny term keeps a cell with no conductance from 0/0. With a float, SymPy would expand expm1.
    exponent = slope * step - sympy.Rational(1, 10**100)
    change = expm1(exponent)
    span = step * change / exponent
    deviation = sympy.Pow(diffusion * span * (1 + change / 2), sympy.S.Half, evaluate=False)
    return (start + span * (rate + slope * (start - v)) + deviation * draw,)


class _Stepper:
    """Steps are judged without their noise, so that a rejection never selects among the random numbers."""

    def __init__(
        self,
        net: Network,
        circuit: Circuit,
        x: Array,
        temperature: float,
        shot: bool,
        rng: np.random.Generator,
        watch: Watch,
        max_step: float,
    ) -> None:
        self.net, self.rng, self.watch, self.max_step = net, rng, watch, max_step
        self.sweeper = NetworkSweeper(net, _exact_step(net.cell.equation, circuit), extra=_FIELDS)
        self.sweeper.array(p.K)[:] = self.sweeper.array(p.Y)[:] = x
        for index, value in (
            (_DRAW, 0.0),
            (_THERMAL, Boltzmann * temperature),
            (_CHARGE, elementary_charge * shot),
        ):
            self.sweeper.set_field(index, np.array(value))
        (farads,) = net.evaluate((circuit.capacitance,))
        self.floor = _OF_NOISE * math.sqrt(Boltzmann * temperature / farads.max())
        self.draw, self.peak = np.empty(net.size), float(np.abs(x).max())
        self.t, self.step, self.longest = 0.0, watch.t_end, max_step
        self.steps = self.rejected = self.next_look = 0

    def begin(self, piece: Piece) -> None:
        """Take up a new piece of the input."""
        self.sweeper.set_input(piece.u(piece.start))
        self.next_look = self.steps

    def advance(self, piece: Piece, end: float) -> Array:
        """The packed state at the time `end`, until the next call."""
        sweeper, jumps = self.sweeper, self.net.cell.equation.jumps
        while self.t < end:
            x = sweeper.array(p.K)
            if self.steps >= self.next_look:
                rate = dynamics.coupling_rate(self.net, x, piece.u(self.t))
                self.longest = min(self.max_step, _COUPLING / rate if rate else math.inf)
                self.next_look = self.steps + min(_LOOK, 1 + self.steps)
                self.watch(self.t, self.steps, _COST, jumps)
            self.rng.standard_normal(out=self.draw)
            sweeper.set_field(_START, x[0])
            for stage in (4, 5):
                sweeper.set_field(_DRAW, self.draw, stage)
            while not self._attempt(piece, end):
                self.rejected += 1
                if self.step < 1e-14 * self.t or self.step < 1e-30 * end:
                    raise blow_up(self.t, x, jumps)
            sweeper.accept()
            self.steps += 1
        return sweeper.array(p.K)

    def _attempt(self, piece: Piece, end: float) -> bool:
        """Try one of the equal steps that lead to `end`, and move the clock on if it is accurate."""
        sweeper, left = self.sweeper, end - self.t
        step = left / max(1, math.ceil(left / min(self.step, self.longest) - 1e-9))
        sweeper.set_field(_STEP, np.array(step))
        if not piece.constant:
            inputs = [piece.u(self.t + share * step) for share in (0, 0.5, 1)]
            for stage, u in enumerate(inputs + inputs[:2], start=1):
                sweeper.set_input(u, stage)
        sweeper.readings["floor"] = self.floor / _OF_SIGNAL + 1e-290
        reading = sweeper.run(_STAGES, accept=False)[0]
        peak = max(float(reading["peak"]), self.peak)
        error = (
            min(float(reading["relative"]), float(reading["absolute"]) / (_DIMMEST * peak + 1e-300))
            / _OF_SIGNAL
        )
        if not (error <= 1 and peak < math.inf):
            self.step = step * (max(0.1, 0.9 / math.sqrt(error)) if error > 1 else 0.1)
            return False
        self.step = min(0.9 * step / math.sqrt(error + 1e-30), 2 * self.step)
        self.t, self.peak = end if step == left else self.t + step, peak
        return True
