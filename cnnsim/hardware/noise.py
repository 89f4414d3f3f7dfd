"""The transient of a circuit with thermal and shot noise."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import sympy
from numpy.typing import ArrayLike
from sympy.codegen.cfunctions import expm1

from cnnsim.backends import backend
from cnnsim.backends.interface import K, Y, stage_weights
from cnnsim.backends.step_control import StepControl
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.equation import Equation, Formulas
from cnnsim.model.inputs import Input, Piece, pieces
from cnnsim.model.network import Network
from cnnsim.model.noise_sources import SHOT, TEMPERATURE, NoiseSource, noise_sources
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, count, number, positive
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.methods import Method
from cnnsim.solvers.results import Run
from cnnsim.solvers.simulate import frame_times
from cnnsim.solvers.transposed import transposed_if_thin

_STEP = sympy.Symbol("_step", real=True)
# A predictor, and a corrector halfway to it: first without noise, to judge the step, and then with it.
# Between them comes an evaluation at the step's end, which detects a corner in its second half.
_STAGES = stage_weights(
    [{K: 1}, {K: 0.5, K + 1: 0.5}, {K + 2: 1}, {K: 1}, {K: 0.5, K + 4: 0.5}],
    {K + 3: 0.35, K + 2: 0.3, K + 1: -0.65},
)
#: The step times the rate at which neighbours act. No mode's variance is then off by more than 0.7%.
_COUPLING = 0.15
#: The predictor's error may be this share of a cell's own signal, plus this share of its noise.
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
    temperature: float | None = None,
    shot: bool = True,
    seed: int | None = None,
    x0: ArrayLike | None = None,
    t_eval: ArrayLike | None = None,
    max_step: float | None = None,
    breakpoints: ArrayLike = (),
    progress: Callable[[float], None] | None = None,
) -> Run:
    """One noisy transient; see `cnnsim.simulate` for the other arguments.

    The network's cell is physical with one state, or declares `Cell.noise_sources`, or comes from
    `spice.characterise`. The last has its transistors' white noise, but no flicker noise, no noise from
    virtual cells, and none from a transistor that only reads the state out.

    Parameters
    ----------
    temperature
        In kelvin; by default 300. Each conductance g adds a white current of density 4kTg. A characterised
        network has its design's temperature, so leave this out for one.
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
    sources, t_end = noise_sources(net, "simulate_noise"), positive(t_end, "t_end")
    if (kelvin := number(300 if temperature is None else temperature, "temperature")) < 0:
        raise ValueError(f"temperature: is in kelvin and cannot be negative, got {kelvin:g}")
    declared = type(net.cell.nominal).noise_sources is not Cell.noise_sources
    if declared and temperature is not None and not sympy.Tuple(*map(tuple, sources)).has(TEMPERATURE):
        raise ValueError(
            "temperature: this cell's noise sources do not take one; leave it out, and for a design use "
            "design.at(temperature=...), in °C"
        )
    if max_step is None:
        max_step = t_end / 100 if callable(input) and not isinstance(input, Frames) else t_end
    elif max_step != math.inf:
        max_step = positive(max_step, "max_step")
    times = frame_times(net, t_end, t_eval)
    rng = np.random.Generator(np.random.SFC64(None if seed is None else count(seed, "seed")))
    conditions = {TEMPERATURE: kelvin, SHOT: float(bool(shot))}
    method = functools.partial(_Stochastic, sources=sources, conditions=conditions, rng=rng)
    schedule = list(pieces(net, input, t_end, breakpoints))
    start = net.start(x0, schedule[0].u(0.0))
    integrator = Integrator(net, schedule, start, rtol=_OF_SIGNAL, method=method, max_step=max_step)
    integrator.control.h = t_end
    return integrator.run(times, t_end, progress)


@functools.cache
def _exact_step(equation: Equation, sources: tuple[NoiseSource, ...]) -> tuple[tuple[Expr, ...], ...]:
    """The Ornstein-Uhlenbeck transition of each state, linearised, with all other states held.

    Also returns the symbols in it for each state at the step's start, and for each source's random number.
    """
    count, ends = len(equation.states), []
    starts, draws = (
        sympy.symbols(f"{n}:{k}", real=True) for n, k in (("_start", count), ("_draw", len(sources)))
    )
    noises = [_root(source.density / 2) * draw for source, draw in zip(sources, draws, strict=True)]
    parts = zip(equation.states, equation.rates, equation.own_slopes[:: count + 1], starts, strict=True)
    for m, (x, rate, slope, start) in enumerate(parts):
        # The tiny term keeps a cell with no conductance from 0/0. With a float, SymPy would expand expm1.
        exponent = slope * _STEP - sympy.Rational(1, 10**100)
        change = expm1(exponent)
        span = _STEP * change / exponent
        noise = sum(source.gains[m] * one for source, one in zip(sources, noises, strict=True))
        ends.append(start + span * (rate + slope * (start - x)) + _root(span * (1 + change / 2)) * noise)
    return tuple(ends), starts, draws


@functools.cache
def _source_formulas(equation: Equation, sources: tuple[NoiseSource, ...]) -> Formulas:
    """Each source's density and then its gains."""
    exprs = [expr for source in sources for expr in (source.density, *source.gains)]
    return Formulas(exprs, (*equation.variables, TEMPERATURE, SHOT), equation.parameters)


def _root(expr: Expr) -> Expr:
    return sympy.Pow(expr, sympy.S.Half, evaluate=False)


def _interaction_rate(net: Network, x: Array, u: Array) -> float:
    """How fast states act on each other, within a cell and between cells, whatever their units."""
    equation, totals, count = net.cell.equation, dynamics.sums(net, x, u), len(x)

    def largest(exprs: tuple[Expr, ...], rows: int) -> Array:
        values = net.evaluate(exprs, x, u, totals)
        return np.reshape([np.nan_to_num(np.abs(v).max(), posinf=0) for v in values], (rows, -1))

    own = largest(equation.own_slopes, count)
    effects = own - np.diag(np.diag(own))
    if net.weights:
        row_sums = [weights.row_sum for weights in net.weights.values()]
        effects += largest(equation.sum_slopes, count) * row_sums @ largest(equation.send_slopes, len(totals))
    # A state that acts on another one, or that another drives, must not lose its memory within a step.
    others = effects * (1 - np.eye(count))
    linked = np.diag(own)[others.any(axis=0) | others.any(axis=1)].max(initial=0)
    return float(max(np.abs(np.linalg.eigvals(effects)).max(), linked / 2))


class _Stochastic(Method):
    """Steps are judged without their noise, so that a rejection never selects among the random numbers."""

    name, overhead, batch = "exponential midpoint", 20.0, _CHECK_INTERVAL

    def __init__(
        self,
        net: Network,
        x: Array,
        control: StepControl,
        sources: tuple[NoiseSource, ...],
        conditions: dict[Expr, float],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(net, control)
        # Noise cannot be interpolated, so each frame ends a step.
        control.power, control.frames_per_step, self._rng = 1 / 2, 1, rng
        step, self._starts, self._draws = _exact_step(net.cell.equation, sources)
        extra = (_STEP, *self._starts, *self._draws, *conditions)
        self._sweeper = sweeper = backend().sweeper(net, step, extra=extra)
        sweeper.array(K)[:] = sweeper.array(Y)[:] = x
        for symbol, value in (conditions | dict.fromkeys(self._draws, 0.0)).items():
            sweeper.set_field(symbol, np.array(value))
        self._sources, self._conditions = sources, conditions
        self._numbers, self.peak = np.empty((len(sources), net.size)), np.abs(x).max(axis=1)
        self._draw_noise()

    @property
    def x(self) -> Array:
        return self._sweeper.array(K)

    def _draw_noise(self) -> None:
        self._rng.standard_normal(out=self._numbers)
        for symbol, row in zip(self._starts, self.x, strict=True):
            self._sweeper.set_field(symbol, row)
        for (symbol, row), stage in itertools.product(zip(self._draws, self._numbers, strict=True), (4, 5)):
            self._sweeper.set_field(symbol, row, stage)

    def _least_noise(self, u: Array) -> Array:
        """For each state, the standard deviation that its own sources give the quietest noisy cell."""
        net, equation, x = self.net, self.net.cell.equation, self.x
        totals = dynamics.sums(net, x, u)
        formulas = _source_formulas(equation, self._sources)
        values = formulas(net.parameters, *x, u, *totals, *self._conditions.values())
        rows = np.array([np.broadcast_to(value, net.size) for value in values])
        rows = rows.reshape(len(self._sources), -1, net.size)
        if (least := rows[:, 0].min()) < 0:
            raise ValueError(f"noise_sources: a density cannot be negative, got {least:g}")
        slopes = dynamics.table(net, equation.own_slopes[:: len(x) + 1], x, u, totals)
        variances = (rows[:, :1] * rows[:, 1:] ** 2).sum(axis=0) / (4 * np.abs(slopes) + 2 / self.horizon)
        least = variances.min(axis=1, where=variances > 0, initial=np.inf)
        return np.asarray(np.sqrt(np.nan_to_num(least, posinf=0)))

    def restart(self, piece: Piece) -> None:
        self.piece, self._next_check = piece, 0
        self._sweeper.set_input(piece.u(piece.start))

    def longest_step(self) -> float:
        if (steps := self.control.steps) >= self._next_check:
            rate = _interaction_rate(self.net, self.x, u := self.piece.u(self.control.t))
            self._sweeper.norms["floor"] = _OF_NOISE * self._least_noise(u) / _OF_SIGNAL + 1e-290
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
        norms = sweeper.sweep(_STAGES, accept=False)
        if len(frames):
            frames[:] = sweeper.array(K, pending=True)
        self._reached = np.maximum(norms["peak"], self.peak)
        if not self._reached.sum() < math.inf:
            return math.inf
        errors = np.minimum(norms["relative"], norms["absolute"] / (_DIMMEST * self._reached + 1e-300))
        return float(errors.max()) / _OF_SIGNAL

    def accept(self) -> None:
        self._sweeper.accept()
        self.peak = self._reached
        self._draw_noise()
