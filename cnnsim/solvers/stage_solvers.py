"""Two ways to solve an implicit stage, ``Y = known + step * rate(Y)``. Both return None if they fail."""

import functools

import numpy as np
import sympy

from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.binding import NetworkSweeper
from cnnsim.backends.cpu.sweeper import Mix, recipe
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.network import Network
from cnnsim.model.values import Array

_TRIES = 10
# Plain steps are exact for a lone cell; the damped one between them stops neighbours from see-sawing.
_CYCLE: list[Mix] = [{p.K: 1}, {p.Y + 1: 0.35, p.K + 1: 0.65}, {p.K + 2: 1}]
_FIRST = recipe([{p.Y: 1}, {p.K + 1: 1}, {p.K + 2: 1}], {p.K + 3: 1, p.Y + 3: -1})
_FURTHER = recipe(_CYCLE, {p.K + 3: 1, p.Y + 3: -1})


@functools.cache
def _own_newton_step(equation: Equation) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Each state's Newton step with all else held, and the new symbols in it: the step, then `known`."""
    count = len(equation.states)
    step, *knowns = extra = sympy.symbols(f"_extra:{count + 1}", real=True)
    parts = zip(equation.states, equation.rates, equation.own_slopes[:: count + 1], knowns, strict=True)
    return tuple(
        x + (known + step * rate - x) / (1 + step * sympy.Max(0, -slope, evaluate=False))
        for x, rate, slope, known in parts
    ), extra


class Jacobi:
    """Compiled sweeps in which each state solves its own equation: for cells that are stiff in their leak."""

    def __init__(self, net: Network) -> None:
        self.net, self.evaluations = net, 0
        self._u: Array | None = None

    @functools.cached_property
    def _sweeper(self) -> NetworkSweeper:
        results, extra = _own_newton_step(self.net.cell.equation)
        return NetworkSweeper(self.net, results, extra=extra)

    @functools.cached_property
    def _floor(self) -> Array:
        self._sweeper.readings["most"] = np.inf
        return self._sweeper.keep_sizes(fade=1.0)

    def begin(self, x: Array, u: Array, step: float, floor: Array, tolerance: float) -> None:
        """Prepare for the stages of one step from `x`; `tolerance` is relative to ``floor + |Y|``."""
        self._sweeper.set_field(0, np.array(step))
        self._floor[:], self._tolerance = floor, tolerance

    def solve(self, known: Array, guess: Array, u: Array) -> Array | None:
        """Y, until the next call."""
        sweeper = self._sweeper
        if u is not self._u:
            sweeper.set_input(u)
        self._u, sweeper.array(p.Y)[:] = u, guess
        for m, row in enumerate(known, start=1):
            sweeper.set_field(m, row)
        for attempt in range(_TRIES):
            self.evaluations += 3
            if sweeper.run(_FURTHER if attempt else _FIRST)["relative"].max() <= self._tolerance:
                return sweeper.array(p.K)
        return None


class Newton:
    """Newton's method with the sparse Jacobian at the step's start: for stiffness of any kind."""

    def __init__(self, net: Network) -> None:
        self.net, self.evaluations = net, 0

    def begin(self, x: Array, u: Array, step: float, floor: Array, tolerance: float) -> None:
        """As `Jacobi.begin`."""
        from scipy import sparse

        from cnnsim.solvers.algebra.linear import linear_solver

        self._linear = linear_solver(
            sparse.eye_array(x.size) - step * dynamics.jacobian(self.net, x, u),
            1e-3,
            (floor + np.abs(x)).ravel(),
        )
        self._step, self._floor, self._tolerance = step, floor, tolerance

    def solve(self, known: Array, guess: Array, u: Array) -> Array | None:
        """Y."""
        y, before = guess, np.inf
        for _ in range(_TRIES):
            self.evaluations += 1
            gap = known + self._step * dynamics.rate(self.net, y, u) - y
            try:
                change = self._linear(gap.ravel()).reshape(y.shape) if np.isfinite(gap).all() else gap
            except RuntimeError:
                return None
            y = y + change
            size = np.abs(change / (self._floor + np.abs(y))).max()
            if size <= self._tolerance:
                return np.asarray(y)
            if not size < before:
                return None
            before = size
        return None
