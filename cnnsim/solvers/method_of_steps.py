"""SciPy's solvers on networks with delays. Each step reads the dense output of the steps before it."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from cnnsim.backends import history as rules
from cnnsim.backends.step_control import StepControl
from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.history import History
from cnnsim.solvers.methods import Method
from cnnsim.solvers.scipy_methods import ScipyMethod, System

#: Central differences of fourth order: the offsets, as shares of a step, and their weights.
_OFFSETS, _WEIGHTS = np.array([-2e-3, -1e-3, 1e-3, 2e-3]), np.array([1, -8, 8, -1]) / 12e-3
#: The history has a quartic for each step. A solver of higher order has its steps stored in this many parts.
_PARTS = {integrate.DOP853: 4, integrate.LSODA: 2}
#: What is read from the past may be wrong by the tolerance over this margin.
_MARGIN = 10.0
#: A step that is shorter than this share of the time is left out.
_SLIVER = 1e-14
#: A step's dense output predicts the state for up to this many times its length.
_FARTHEST = 10.0
#: The flat state at some times, with a column for each.
Dense = Callable[[Array], Array]


def scipy_method(net: Network, x: Array, control: StepControl, solver: Any, atol: Array) -> Method:
    """The `Method` that runs one of SciPy's solvers on `net`, which may have delays."""
    return (MethodOfSteps if net.delays else ScipyMethod)(net, x, control, solver, atol)


class _DelayedSystem(System):
    """A system whose delayed sums come from the `history`."""

    history: History

    def _check(self, net: Network) -> None:
        """Delays are allowed."""

    def _sums(self, t: float, net: Network, x: Array, u: Array) -> Array:
        totals = dynamics.sums(net, x, u)
        for coupling, total in self.history.sums(self.origin + t).items():
            totals[coupling] = total
        return totals

    def _rate(self, t: float, net: Network, x: Array, u: Array) -> Array:
        return dynamics.table(net, net.cell.equation.rates, x, u, self._sums(t, net, x, u))

    def _jacobian(self, t: float, net: Network, x: Array, u: Array) -> Any:
        prompt = net.weights.keys() - net.delays.keys()
        return dynamics.jacobian(net, x, u, prompt, totals=self._sums(t, net, x, u))


class MethodOfSteps(ScipyMethod):
    """A `ScipyMethod` that stops wherever a breakpoint arrives through a delay.

    A step that is longer than a delay reads a prediction of its own result, and is taken again, shorter,
    if that was wrong. So a delay may be far shorter than the steps, or pass through zero.
    """

    reads_history = True
    history: History
    #: The longest step that may read a prediction.
    _overlap = 0.0
    #: The longest step whose dense output is accurate enough to be read later.
    _interpolable = math.inf

    def restart(self, piece: Piece) -> None:
        self.history.restart(piece, self.x)
        self._overlap = self._overlap or 1e-3 * (piece.end - piece.start)
        self._start_solver(piece)
        start, slope = self._solver.y.copy(), self._system(0.0, self._solver.y)
        self.history.set_slope(self._system.packed(slope))
        self._dense: Dense = lambda t: start[:, None] + np.outer(slope, t - piece.start)
        #: The length of the step before, from which `_dense` comes; infinite after a restart.
        self._last = self._interpolable = math.inf

    def _start_solver(self, piece: Piece) -> None:
        # LSODA keeps the limit that it starts with.
        self.piece = piece
        self._limit = self._reach(piece.start, 0.0, self._overlap)
        super().restart(piece)

    def _new_system(self, piece: Piece) -> System:
        system = _DelayedSystem(self.net, piece)
        system.history = self.history
        return system

    def _max_step(self, implicit: bool) -> float:
        self._own_limit = super()._max_step(implicit)
        return min(self._own_limit, self._limit)

    def _shortest_delay(self, t: float) -> float:
        delays = (d.at(self.piece.inside(t)).min() for d in self.history.delays if d.carries_state)
        return float(min(delays, default=math.inf))

    def _latest_read(self, t: float, end: float) -> float:
        """The latest time that the step from `t` to `end` reads. A delay may dip within the step."""
        times = np.linspace(t, end, 7)[1:].tolist() if any(d.varies for d in self.history.delays) else [end]
        return max(time - self._shortest_delay(time) for time in times)

    def _reach(self, t: float, h: float, overlap: float) -> float:
        """The longest step that reads no prediction, or `overlap` if that is longer."""
        return max(min(self._shortest_delay(t), self._shortest_delay(t + h)), overlap)

    @np.errstate(all="ignore")
    def take_steps(self, times: Array, frames: Array, attempts: int) -> None:
        control, history, t, before = self.control, self.history, self.control.t, self.x
        h = history.longest_step()
        if (left := control.end - t) <= _SLIVER * t:
            last = int(times.searchsorted(control.end, side="right"))
            frames[control.frame : last], control.t = before, control.end
            control.frame = max(control.frame, last)
            return
        h = min(h, self._own_limit, self._interpolable)
        if not isinstance(self._solver, integrate.LSODA):
            self._limit = self._reach(t, h, min(self._overlap, _FARTHEST * self._last))
        elif not self._limit / 4 <= self._reach(t, h, self._overlap) <= 4 * self._limit:
            self._start_solver(self.piece._replace(start=t))
        h = min(h, self._limit)
        stop = control.end if left <= h * (1 + 1e-9) else t + h
        if predicts := rules.overlaps(t, h, self._latest_read(t, stop)):
            self._write(self._dense, t, stop)
        self._solver.max_step, origin = h * (2 if stop == control.end else 1), self._system.origin
        if (end := self._step()) is None:
            return
        output = self._solver.dense_output()

        def dense(at: Array) -> Array:
            return np.asarray(output(at - origin))

        if overshot := end > stop * (1 + 1e-15):
            end, self._x = stop, self._system.packed(dense(np.array(stop)))
        allowed = (self._atol[:, None] + control.rtol * np.maximum(np.abs(before), np.abs(self.x))) / _MARGIN
        error = float((self._misprediction(dense, t, end) / allowed).max()) if predicts else 0.0
        roughness = float(np.abs(self._interpolation_error(dense, t, end) / allowed).max())
        self._interpolable = (end - t) * (roughness / 0.3) ** -0.25 if roughness else math.inf
        if max(error, roughness) > 1:
            self._x, control.rejected = before, control.rejected + 1
            self._overlap = (end - t) / 3 if error > 1 else self._overlap
            self._start_solver(self.piece._replace(start=t))
            return
        growth = min(max(error / 0.1, 1e-9) ** -0.2, 1.5)
        if growth < 1 or end - t > self._overlap / 5:
            self._overlap = growth * max(self._overlap, end - t)
        self._record(dense, t, end)
        self._move_to(end, times, frames)
        control.h = max(10 * (end - t), self._limit, 100 * _SLIVER * end)
        if overshot and end < control.end:
            self._start_solver(self.piece._replace(start=end))

    def _misprediction(self, dense: Dense, t: float, end: float) -> Array:
        """What the error of the prediction adds to the step from `t` to `end`. It is then discarded."""
        history, y, latest = self.history, self.x.T.ravel(), max(self._latest_read(t, end), t)
        missed = history.read(latest, np.empty(self.x.shape)) - self._system.packed(dense(np.array(latest)))
        predicted = self._system(end - self._system.origin, y)
        history.discard()
        self._write(dense, t, end)
        change = (end - t) * self._system.packed(predicted - self._system(end - self._system.origin, y))
        history.discard()
        # A stiff cell follows what it reads, so the change of its rate would overstate the error.
        return np.asarray(np.minimum(np.abs(change), np.abs(missed).max(axis=1, keepdims=True)))

    def _interpolation_error(self, dense: Dense, t: float, end: float) -> Array:
        """In a stiff network, Radau's steps outgrow its cubic. Its slope then jumps from step to step."""
        if self._last == math.inf or not isinstance(self._solver, integrate.Radau):
            return np.zeros(())
        jump = _slope(dense, t, end - t) - _slope(self._dense, t, end - t)
        return self._system.packed(0.05 * (end - t) * jump)

    def _record(self, dense: Dense, t: float, end: float) -> None:
        if self._last == math.inf:
            # In a stiff cell the rate after a restart is far steeper than the step that follows.
            self.history.set_slope(self._system.packed(_slope(dense, t, end - t)))
        edges = np.linspace(t, end, _PARTS.get(self._class, 1) + 1).tolist()
        for a, b in itertools.pairwise(edges):
            self.history.make_room()
            self._write(dense, a, b, self.x if b == end else None)
        self._dense, self._last = dense, end - t

    def _write(self, dense: Dense, a: float, b: float, x: Array | None = None) -> None:
        last, middle = map(self._system.packed, dense(np.array([b, (a + b) / 2])).T)
        self.history.write(b, last if x is None else x, self._system.packed(_slope(dense, b, b - a)), middle)


def _slope(dense: Dense, t: float, h: float) -> Array:
    """The slope of the `dense` output of a step of `h`, at `t`."""
    return np.asarray(dense(t + h * _OFFSETS) @ _WEIGHTS / h)
