"""The transient of a circuit with thermal and shot noise."""

import functools
import math
from collections.abc import Callable

import numpy as np
import sympy
from numpy.typing import ArrayLike
from scipy.constants import Boltzmann, elementary_charge
from sympy.codegen.cfunctions import expm1

from cnnsim.backends import backend
from cnnsim.backends.interface import K, Y, stage_weights
from cnnsim.backends.step_control import StepControl
from cnnsim.model import dynamics, structure
from cnnsim.model.activations import Expr
from cnnsim.model.currents import Circuit, circuit_of
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Frames, Input, Piece, pieces
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, number, positive
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.methods import Method
from cnnsim.solvers.results import Run
from cnnsim.solvers.simulate import frame_times
from cnnsim.solvers.transposed import transposed_if_thin

_STEP, _START, _DRAW, _THERMAL, _CHARGE = _FIELDS = sympy.symbols(
    "_step _start _draw _thermal _charge", real=True
)
# A predictor, and a corrector halfway to it: first without noise, to judge the step, and then with it.
# Between them comes an evaluation at the step's end, which detects a corner in its second half.
_STAGES = stage_weights(
    [{K: 1}, {K: 0.5, K + 1: 0.5}, {K + 2: 1}, {K: 1}, {K: 0.5, K + 4: 0.5}],
    {K + 3: 0.35, K + 2: 0.3, K + 1: -0.65},
)
#: The step times the rate at which neighbours act. No mode's variance is then off by more than 0.7%.
_COUPLING = 0.15
#: The predictor's error may be this share of a cell's own signal, plus this share of the thermal noise.
_OF_SIGNAL, _OF_NOISE = 1e-4, 0.2
#: Below this share of the peak, a cell is no longer followed on its own scale.
_DIMMEST = 1e-9
#: The most steps between two estimates of the coupling.
_CHECK_INTERVAL = 32


@transposed_if_thin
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
    circuit, t_end = circuit_of(net, "simulate_noise"), positive(t_end, "t_end")
    if (temperature := number(temperature, "temperature")) < 0:
        raise ValueError(f"temperature: is in kelvin and cannot be negative, got {temperature:g}")
    if max_step is None:
        max_step = t_end / 100 if callable(input) and not isinstance(input, Frames) else t_end
    elif max_step != math.inf:
        max_step = positive(max_step, "max_step")
    times = frame_times(net, t_end, t_eval)
    rng = np.random.Generator(np.random.SFC64(None if seed is None else count(seed, "seed")))
    method = functools.partial(_Stochastic, circuit=circuit, temperature=temperature, shot=shot, rng=rng)
    schedule = list(pieces(net, input, t_end, breakpoints))
    integrator = Integrator(net, schedule, net.start(x0), rtol=_OF_SIGNAL, method=method, max_step=max_step)
    integrator.control.h = t_end
    return integrator.run(times, t_end, progress)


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


class _Stochastic(Method):
    """Steps are judged without their noise, so that a rejection never selects among the random numbers."""

    name, overhead, batch = "exponential midpoint", 20.0, _CHECK_INTERVAL

    def __init__(
        self,
        net: Network,
        x: Array,
        control: StepControl,
        circuit: Circuit,
        temperature: float,
        shot: bool,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(net, control)
        # Noise cannot be interpolated, so each frame ends a step.
        control.power, control.frames_per_step, self._rng = 1 / 2, 1, rng
        self._sweeper = sweeper = backend().sweeper(
            net, _exact_step(net.cell.equation, circuit), extra=_FIELDS
        )
        sweeper.array(K)[:] = sweeper.array(Y)[:] = x
        for symbol, value in {
            _DRAW: 0,
            _THERMAL: Boltzmann * temperature,
            _CHARGE: elementary_charge * shot,
        }.items():
            sweeper.set_field(symbol, np.array(value))
        (farads,) = net.evaluate((circuit.capacitance,))
        sweeper.norms["floor"] = (
            _OF_NOISE * math.sqrt(Boltzmann * temperature / farads.max()) / _OF_SIGNAL + 1e-290
        )
        self._draw, self.peak = np.empty(net.size), np.abs(x).max(axis=1)
        self._draw_noise()

    @property
    def x(self) -> Array:
        return self._sweeper.array(K)

    def _draw_noise(self) -> None:
        self._rng.standard_normal(out=self._draw)
        self._sweeper.set_field(_START, self.x[0])
        for stage in (4, 5):
            self._sweeper.set_field(_DRAW, self._draw, stage)

    def restart(self, piece: Piece) -> None:
        self.piece, self._next_check = piece, 0
        self._sweeper.set_input(piece.u(piece.start))

    def longest_step(self) -> float:
        if (steps := self.control.steps) >= self._next_check:
            rate = dynamics.coupling_rate(self.net, self.x, self.piece.u(self.control.t))
            self._longest = _COUPLING / rate if rate else math.inf
            self._next_check = steps + min(_CHECK_INTERVAL, 1 + steps)
        return self._longest

    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        sweeper, self.evaluations = self._sweeper, self.evaluations + len(_STAGES) - 1
        sweeper.set_field(_STEP, np.array(h))
        if not self.piece.constant:
            inputs = [self.piece.u(self.control.t + fraction * h) for fraction in (0, 0.5, 1)]
            for stage, u in enumerate(inputs + inputs[:2], start=1):
                sweeper.set_input(u, stage)
        relative, absolute, peak, *_ = sweeper.sweep(_STAGES, accept=False).item()
        if len(frames):
            frames[:] = sweeper.array(K, pending=True)
        self._reached = max(peak, self.peak.item())
        return (
            min(relative, absolute / (_DIMMEST * self._reached + 1e-300)) / _OF_SIGNAL
            if peak < math.inf
            else math.inf
        )

    def accept(self) -> None:
        self._sweeper.accept()
        self.peak[0] = self._reached
        self._draw_noise()
