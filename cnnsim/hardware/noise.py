"""The transient of a circuit with thermal and shot noise."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike
from sympy.codegen.cfunctions import expm1

from cnnsim.backends import backend
from cnnsim.backends.interface import K, Y, stage_weights
from cnnsim.backends.step_control import StepControl
from cnnsim.hardware.delayed_sums import delayed_sum, packed_history
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.cell import Cell
from cnnsim.model.equation import Equation, Formulas
from cnnsim.model.inputs import Input, Piece, pieces
from cnnsim.model.network import Network
from cnnsim.model.noise_sources import SHOT, TEMPERATURE, NoiseSource, noise_sources, time_functions
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array, count, number, positive
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.methods import Method
from cnnsim.solvers.results import Run
from cnnsim.solvers.scale import signal_scale
from cnnsim.solvers.simulate import frame_times
from cnnsim.solvers.transposed import transposed_if_thin

_STEP = sympy.Symbol("_step", real=True)
# A predictor, and a corrector halfway to it: first without noise, to judge the step, and then with it.
# Between them comes an evaluation at the step's end, which detects a corner in its second half.
_STAGES = stage_weights(
    [{K: 1}, {K: 0.5, K + 1: 0.5}, {K + 2: 1}, {K: 1}, {K: 0.5, K + 4: 0.5}],
    {K + 3: 0.35, K + 2: 0.3, K + 1: -0.65},
)
#: The time of each stage, as a fraction of the step. The first three stages only judge it.
_NODES = (0.0, 0.5, 1.0, 0.0, 0.5)
#: The step times the rate at which neighbours act. No mode's variance is then off by more than 0.7%.
_COUPLING = 0.15
#: The predictor's error may be this share of a cell's own signal, plus this share of its noise.
_OF_SIGNAL, _OF_NOISE = 1e-4, 0.2
#: Below this share of the peak, a cell is no longer followed on its own scale.
_DIMMEST = 1e-9
#: The most steps between two estimates of the coupling, in a constant network and in one that varies.
_CHECK_INTERVAL, _VARYING_INTERVAL = 32, 8
#: A noise intensity or a cell's own rate may vary in time by this share of its peak within a step.
_VARIATION = 0.04
#: A step is judged as if this share of a delayed sum's change also arrived at once, so that the sum is
#: recorded as accurately as it will be needed. A share of 1 would cancel a delay of half a period.
_PROMPT_SHARE = 0.5
#: With delays, each cell's own signal counts as at least this share of the array's. A cell may rest at zero
#: while its sum is being recorded, or receive a jump at no breakpoint.
_DELAYED_FLOOR = 1e-2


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
    history: Callable[[float], ArrayLike] | None = None,
    t_eval: ArrayLike | None = None,
    max_step: float | None = None,
    breakpoints: ArrayLike = (),
    progress: Callable[[float], None] | None = None,
) -> Run:
    """One noisy transient; see `cnnsim.simulate` for the other arguments.

    The network's cell is physical with one state, or declares `Cell.noise_sources`, or comes from
    `spice.characterise`. The last has its transistors' white noise, but no flicker noise, no noise from
    virtual cells, and none from a transistor that only reads the state out.
    Coefficients may vary in time, and couplings may have any kind of delay.

    Parameters
    ----------
    temperature
        In kelvin; by default 300. Each conductance g adds a white current of density 4kTg. A characterised
        network has its design's temperature, so leave this out for one.
    shot
        Whether an input current i adds a white current of density 2qi.
    history
        The states before time 0, as a function of time. They have no noise.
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
    functions = time_functions(net, sources)
    if max_step is None:
        varies = net.varying or functions or (callable(input) and not isinstance(input, Frames))
        max_step = t_end / 100 if varies else t_end
    elif max_step != math.inf:
        max_step = positive(max_step, "max_step")
    times = frame_times(net, t_end, t_eval)
    rng = np.random.Generator(np.random.SFC64(None if seed is None else count(seed, "seed")))
    conditions = {TEMPERATURE: kelvin, SHOT: float(bool(shot))}
    # A parameter that only the noise uses is no part of the equation, so its frames are added here.
    frames = [
        f.t for signal in functions.values() for f in signal.functions.values() if isinstance(f, Frames)
    ]
    schedule = list(pieces(net, input, t_end, np.concatenate([np.ravel(breakpoints), *frames])))
    past, u = packed_history(net, history), schedule[0].u(0.0)
    start = past(0.0) if past and x0 is None else net.start(x0, u)

    def method(_: Network, x: Array, control: StepControl) -> Method:
        stochastic = _Stochastic(net, x, control, sources, conditions, rng, schedule)
        for c, delayed in stochastic.delayed.items() if past else ():
            delayed.record_history(functools.partial(_past_sum, net.at(0.0), c, past, u))
        return stochastic

    # The method applies the delays itself, so the driver is shown none.
    prompt = copy.copy(net)
    vars(prompt).update(delays={}, state_delays={})
    integrator = Integrator(prompt, schedule, start, rtol=_OF_SIGNAL, method=method, max_step=max_step)
    integrator.control.h = t_end
    return integrator.run(times, t_end, progress)


def _neighbour_sum(net: Network, coupling: int, x: Array, u: Array) -> Array:
    (signal,) = net.evaluate((net.cell.equation.sends[coupling],), x, u)
    return np.array(backend().coupling_sum(net, coupling, signal))


def _past_sum(net: Network, coupling: int, past: Any, u: Array, t: float) -> Array:
    return _neighbour_sum(net, coupling, past(t), u)


def _delay_symbols(coupling: int) -> tuple[Expr, ...]:
    """The symbols for what `DelayedSum.received` calls past, share and latest."""
    return tuple(sympy.Symbol(f"_{name}{coupling}", real=True) for name in ("past", "share", "latest"))


@functools.cache
def _exact_step(
    equation: Equation, sources: tuple[NoiseSource, ...], delayed: tuple[int, ...]
) -> tuple[tuple[Expr, ...], ...]:
    """The Ornstein-Uhlenbeck transition of each state, linearised, with all other states held.

    Also returns the symbols in it for each state at the step's start, and for each source's random number.
    """
    count, ends = len(equation.states), []
    starts, draws = (
        sympy.symbols(f"{n}:{k}", real=True) for n, k in (("_start", count), ("_draw", len(sources)))
    )
    received = {}
    for c in delayed:
        past, share, latest = _delay_symbols(c)
        received[equation.sums[c]] = past + share * (equation.sums[c] - latest)
    noises = [
        _root(source.density.xreplace(received) / 2) * draw
        for source, draw in zip(sources, draws, strict=True)
    ]
    parts = zip(equation.states, equation.rates, equation.own_slopes[:: count + 1], starts, strict=True)
    for m, (x, rate, slope, start) in enumerate(parts):
        rate, slope = rate.xreplace(received), slope.xreplace(received)
        # The tiny term keeps a cell with no conductance from 0/0. With a float, SymPy would expand expm1.
        exponent = slope * _STEP - sympy.Rational(1, 10**100)
        change = expm1(exponent)
        span = _STEP * change / exponent
        noise = sum(
            source.gains[m].xreplace(received) * one for source, one in zip(sources, noises, strict=True)
        )
        ends.append(start + span * (rate + slope * (start - x)) + _root(span * (1 + change / 2)) * noise)
    for limit in equation.limits:
        ends[limit.state] = limit.clipped(ends[limit.state])
    return tuple(ends), starts, draws


@functools.cache
def _source_formulas(
    equation: Equation, sources: tuple[NoiseSource, ...], extra: tuple[Expr, ...]
) -> Formulas:
    """Each source's density and then its gains."""
    exprs = [expr for source in sources for expr in (source.density, *source.gains)]
    return Formulas(exprs, (*equation.variables, *extra), equation.parameters)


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
    # Nor must one whose past is read.
    linked = np.diag(own)[others.any(axis=0) | others.any(axis=1) | bool(net.state_delays)].max(initial=0)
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
        schedule: Sequence[Piece],
    ) -> None:
        super().__init__(net, control)
        # Noise cannot be interpolated, so each frame ends a step.
        control.power, control.frames_per_step, self._rng = 1 / 2, 1, rng
        t_end, self._functions = schedule[-1].end, time_functions(net, sources)
        self.delayed = {c: delayed_sum(net, n, t_end) for c, n in enumerate(net.weights) if n in net.delays}
        self._fields = {c: _delay_symbols(c) for c in self.delayed}
        self._floor = _DELAYED_FLOOR * signal_scale(net, x, schedule, t_end) if net.delays else 0.0
        step, self._starts, self._draws = _exact_step(net.cell.equation, sources, tuple(self.delayed))
        extra = (_STEP, *self._starts, *self._draws, *conditions, *self._functions)
        extra += tuple(itertools.chain(*self._fields.values()))
        self._sweeper = sweeper = backend().sweeper(net, step, extra=extra, timed=True)
        sweeper.array(K)[:] = sweeper.array(Y)[:] = x
        for symbol, value in (conditions | dict.fromkeys(self._draws, 0.0)).items():
            sweeper.set_field(symbol, np.array(value))
        self._sources, self._conditions = sources, conditions
        self._numbers, self.peak = np.empty((len(sources), net.size)), np.abs(x).max(axis=1)
        self._draw_noise()
        self._varies = net.varies or bool(self._functions or sweeper.varying)
        if self._varies:
            control.max_step = self._resolving_step(schedule, min(control.max_step, t_end))

    @property
    def x(self) -> Array:
        return self._sweeper.array(K)

    def _draw_noise(self) -> None:
        self._rng.standard_normal(out=self._numbers)
        for symbol, row in zip(self._starts, self.x, strict=True):
            self._sweeper.set_field(symbol, row)
        for (symbol, row), stage in itertools.product(zip(self._draws, self._numbers, strict=True), (4, 5)):
            self._sweeper.set_field(symbol, row, stage)

    def _functions_at(self, t: float) -> dict[Expr, Array]:
        return {s: self.net.per_cell(signal(t), "noise_sources") for s, signal in self._functions.items()}

    def _noise_and_slopes(self, t: float, u: Array) -> Array:
        """For each state and cell, the density of the noise in its rate, and its rate's slope by itself."""
        net, equation, x = self.net.at(t), self.net.cell.equation, self.x
        totals, extra = dynamics.sums(net, x, u), self._conditions | self._functions_at(t)
        formulas = _source_formulas(equation, self._sources, tuple(extra))
        values = formulas(net.parameters, *x, u, *totals, *extra.values())
        rows = np.array([np.broadcast_to(value, net.size) for value in values])
        rows = rows.reshape(len(self._sources), -1, net.size)
        if (least := rows[:, 0].min()) < 0:
            raise ValueError(f"noise_sources: a density cannot be negative, got {least:g}")
        slopes = dynamics.table(net, equation.own_slopes[:: len(x) + 1], x, u, totals)
        return np.array([(rows[:, :1] * rows[:, 1:] ** 2).sum(axis=0), slopes])

    def _resolving_step(self, schedule: Sequence[Piece], h: float) -> float:
        """A step of at most `h` that follows the noise's variation in time, which no error estimate sees."""
        shares = (np.arange(1, 17) * (math.sqrt(5) - 1) / 2 % 1).tolist()
        times, ends = [share * schedule[-1].end for share in shares], [piece.end for piece in schedule]
        owners = [schedule[k] for k in np.searchsorted(ends, times)]

        def values(k: int, later: float = 0.0) -> Array:
            t = owners[k].inside(times[k] + later)
            return np.nan_to_num(self._noise_and_slopes(t, owners[k].u(times[k])), posinf=0, neginf=0)

        peak = np.max([np.abs(values(k)).max(axis=2, keepdims=True) for k in range(len(times))], axis=0)
        for k, share in enumerate(shares):
            # The samples look ahead by different shares of the step, so that no period can hide from all.
            while (np.abs(values(k, h * (1 + share) / 2) - values(k)) > _VARIATION * peak)[
                peak[..., 0] > 0
            ].any():
                h *= 0.7
        return h

    def _least_noise(self, t: float, u: Array) -> Array:
        """For each state, the standard deviation that its own sources give the quietest noisy cell."""
        densities, slopes = self._noise_and_slopes(t, u)
        variances = densities / (4 * np.abs(slopes) + 2 / self.horizon)
        least = variances.min(axis=1, where=variances > 0, initial=np.inf)
        return np.asarray(np.sqrt(np.nan_to_num(least, posinf=0)))

    def restart(self, piece: Piece) -> None:
        self.piece, self._next_check = piece, 0
        self._sweeper.set_time(piece.inside(piece.start))
        self._sweeper.set_input(piece.u(piece.start))
        self._record_sums(piece.start)

    def _record_sums(self, t: float) -> None:
        for c, delayed in self.delayed.items():
            delayed.record(t, _neighbour_sum(self.net.at(self.piece.inside(t)), c, self.x, self.piece.u(t)))
            self._sweeper.set_field(self._fields[c][2], delayed.latest)

    def _set_stages(self, node: float, h: float) -> None:
        """Give the stages at this fraction of the step their parameters, input and delayed sums."""
        sweeper, t = self._sweeper, self.control.t + node * h
        u, inside = self.piece.u(t), self.piece.inside(t)
        fields = self._functions_at(inside)
        # The middle stages take the mean over the step, so that a short pulse in the past is not missed.
        received = {c: past.received(inside, h * (node == 0.5)) for c, past in self.delayed.items()}
        for stage in (stage for stage, own in enumerate(_NODES, start=1) if own == node):
            if self._varies:
                sweeper.set_time(inside, stage)
            if self._varies or not self.piece.constant:
                sweeper.set_input(u, stage)
            for c, (past, share) in received.items():
                fields |= zip(self._fields[c], (past, share + _PROMPT_SHARE * (stage <= 3)), strict=False)
            for symbol, value in fields.items():
                sweeper.set_field(symbol, value, stage)

    def longest_step(self) -> float:
        if (steps := self.control.steps) >= self._next_check:
            t, u = self.piece.inside(self.control.t), self.piece.u(self.control.t)
            rate = _interaction_rate(self.net.at(t), self.x, u)
            self._sweeper.norms["floor"] = (
                _OF_NOISE * self._least_noise(t, u) / _OF_SIGNAL + self._floor + 1e-290
            )
            self._longest = _COUPLING / rate if rate else math.inf
            self._next_check = steps + min(_VARYING_INTERVAL if self._varies else _CHECK_INTERVAL, 1 + steps)
        return self._longest

    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        sweeper, self.evaluations = self._sweeper, self.evaluations + len(_STAGES) - 1
        sweeper.set_field(_STEP, np.array(h))
        if self._varies or self.delayed or not self.piece.constant:
            for node in _NODES[:3]:
                self._set_stages(node, h)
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
        self._record_sums(self.control.t)
        self._draw_noise()
