"""Implicit Runge-Kutta steps, for stiff networks. Each stage solves ``Y = known + step * rate(Y)``."""

import functools

import numpy as np
import sympy

from cnnsim.backends import backend
from cnnsim.backends.interface import K, Sweeper, Y, error_scale, stage_weights
from cnnsim.backends.step_control import FAILED, MOST_FRAMES, StepControl, floor_and_cap
from cnnsim.model import dynamics
from cnnsim.model.activations import Expr
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.methods import Method, hermite
from cnnsim.solvers.newton import newton, shifted_solver
from cnnsim.solvers.scale import fading
from cnnsim.solvers.tableaus import Tableau

# Jacobi sweeps converge quickly while a step is at most this many of the couplings' time constants.
_JACOBI_REACH = 8.0
_TRIES = 10
_CHANGE = {K + 3: 1, Y + 3: -1}
_FIRST_SWEEP = stage_weights([{Y: 1}, {K + 1: 1}, {K + 2: 1}], _CHANGE)
# Plain iterations are exact for a lone cell. The damped one between them stops neighbours from alternating.
_LATER_SWEEP = stage_weights([{K: 1}, {Y + 1: 0.35, K + 1: 0.65}, {K + 2: 1}], _CHANGE)


@functools.cache
def _jacobi_update(equation: Equation) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Each state's Newton update with all others held, and the new symbols in it: the step, then `known`."""
    count = len(equation.states)
    step, *knowns = extra = sympy.symbols(f"_extra:{count + 1}", real=True)
    parts = zip(equation.states, equation.rates, equation.own_slopes[:: count + 1], knowns, strict=True)
    return tuple(
        x + (known + step * rate - x) / (1 + step * sympy.Max(0, -slope, evaluate=False))
        for x, rate, slope, known in parts
    ), extra


class Implicit(Method):
    """Solves the stages by Jacobi sweeps if the cells are stiff in their leak, or by Newton's method."""

    def __init__(self, net: Network, x: Array, control: StepControl, tableau: Tableau, peak: Array) -> None:
        super().__init__(net, control)
        self.tableau, self.name, control.power = tableau, tableau.name, 1 / tableau.order
        self._x, self.peak, self._sizes = x.astype(float), peak, np.abs(x, dtype=float)
        self._scratch, self._slopes = np.empty((2, *x.shape)), np.empty((len(tableau.error), *x.shape))
        self._attempts = self._shortened = 0

    @property
    def x(self) -> Array:
        return self._x

    def restart(self, piece: Piece) -> None:
        self.piece, self._attempts = piece, 0
        self._slopes[0] = backend().rate(self.net.at(piece.inside(piece.start)), self.x, piece.u(piece.start))

    def longest_step(self) -> float:
        control, t = self.control, self.control.t
        if self._attempts % 8 == 0:
            self._reach = _JACOBI_REACH / (
                dynamics.coupling_rate(self.net.at(t), self.x, self.piece.u(t)) or 1e-300
            )
        self._attempts += 1
        # The first slope magnifies any error in a stiff cell, so no frame is interpolated with it.
        control.frames_per_step = 1 if t == self.piece.start else MOST_FRAMES
        # Newton's method costs far more, so it waits until many short steps lie ahead or behind.
        many = self._shortened + (self.horizon - t) / self._reach > 20 + min(1000, self.x.size / 20)
        too_long = min(control.h, control.max_step) > self._reach
        self._use_newton = too_long and many
        self._shortened += too_long and not many
        return np.inf if many else self._reach

    @np.errstate(all="ignore")
    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        control, slopes, (known, guess) = self.control, self._slopes, self._scratch
        t, step, tolerance = control.t, self.tableau.gamma * h, control.rtol / 20
        floor = error_scale(np.zeros(()), self._sizes, *floor_and_cap(control, self.peak, h))
        if self._use_newton:
            solve = shifted_solver(
                self.net.at(self.piece.inside(t)),
                self.x,
                self.piece.u(t),
                1 / step,
                1e-3,
                self._scale(floor, self.x),
            )
        else:
            sweeper, sizes = self._jacobi
            sweeper.set_field(sweeper.extra[0], np.array(step))
            sizes[:] = floor

        def correction(y: Array) -> Array:
            self.evaluations += 1
            return solve(backend().rate(self.net.at(time), y, u) - (y - known) / step)

        for stage, (row, node) in enumerate(zip(self.tableau.rows, self.tableau.nodes, strict=True), start=1):
            np.einsum("s,smn->mn", np.multiply(h, row), slopes[:stage], out=known)
            known += self.x
            np.add(known, np.multiply(step, slopes[stage - 1], out=guess), out=guess)
            u, time = self.piece.u(t + node * h), self.piece.inside(t + node * h)
            if self._use_newton:
                y = newton(correction, guess, lambda y: tolerance * self._scale(floor, y), _TRIES)
            else:
                sweeper.set_time(time)
                y = self._sweep_jacobi(known, guess, u, tolerance)
            if y is None:
                return FAILED
            self._end = y
            np.multiply(np.subtract(y, known, out=guess), 1 / step, out=slopes[stage])
        errors = np.einsum("s,smn->mn", np.multiply(h, self.tableau.error), slopes)
        error = float(np.abs(errors / self._scale(floor, self._end)).max()) / control.rtol
        for frame, s in zip(frames, fractions if error <= 1 else (), strict=False):
            frame[:] = hermite(self.x, slopes[0], self._end, slopes[-1], h, s)
        return error if error < np.inf else FAILED

    def _scale(self, floor: Array, x: Array) -> Array:
        return dynamics.magnitudes(self.net, floor + np.abs(x))

    def accept(self) -> None:
        self._x, self._slopes[0] = self._end.copy(), self._slopes[-1]
        np.maximum(fading(self.net) * self._sizes, np.abs(self.x), out=self._sizes)
        np.maximum(self.peak, np.abs(self.x).max(axis=1), out=self.peak)

    @functools.cached_property
    def _jacobi(self) -> tuple[Sweeper, Array]:
        update, extra = _jacobi_update(self.net.cell.equation)
        sweeper, self._jacobi_input = (
            backend().sweeper(self.net, update, extra=extra, timed=True),
            np.empty(0),
        )
        sweeper.norms["cap"], sweeper.norms["fade"] = np.inf, 1
        return sweeper, sweeper.track_sizes()

    def _sweep_jacobi(self, known: Array, guess: Array, u: Array, tolerance: float) -> Array | None:
        sweeper = self._jacobi[0]
        if u is not self._jacobi_input:
            sweeper.set_input(u)
        self._jacobi_input, sweeper.array(Y)[:] = u, guess
        for symbol, row in zip(sweeper.extra[1:], known, strict=True):
            sweeper.set_field(symbol, row)
        for attempt in range(_TRIES):
            self.evaluations += 3
            norms = sweeper.sweep(_LATER_SWEEP if attempt else _FIRST_SWEEP)
            turned = norms["absolute"][list(self.net.cell.equation.angles)].max(initial=0)
            if norms["relative"].max() <= tolerance and turned <= tolerance:
                return sweeper.array(K)
        return None
