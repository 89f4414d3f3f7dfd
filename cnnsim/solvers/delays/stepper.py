"""The compiled stepper for a network with delays: each delayed sum is a field, set for every stage."""

import bisect
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy

from cnnsim.backends.cpu import control, entry
from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.binding import NetworkSweeper, input_sum
from cnnsim.backends.cpu.tableau import TSIT5
from cnnsim.model.equation import Equation
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.delays.history import History, Step, corners
from cnnsim.solvers.explicit import CompiledStepper
from cnnsim.solvers.watch import NOT_FINITE, Watch, blow_up

# A step longer than a delay reads its own result, and so is repeated until that stands. This pays only
# for a step of several delays.
_OVERLAP, _REPEATS = 3.0, 8
# A step reads at most this many past ones, so that a cell at rest cannot step over a spike that is due.
_MOST_READ = 12
# The cost of a step in microseconds, roughly.
_COST = 300.0


class DelayedStepper(CompiledStepper):
    """Carries a packed state through the whole `schedule` of input; `options` are `CompiledStepper`'s."""

    implicit = None

    def __init__(self, net: Network, x: Array, schedule: Sequence[Piece], **options: Any) -> None:
        names = list(net.weights)
        super().__init__(_sending(net, [name for name in names if name not in net.delays]), x, **options)
        self.net, self._schedule, self._cuts = net, schedule, [piece.start for piece in schedule[1:]]
        self._lags = sorted(set(net.state_delays.values()))
        self.history = History(x, max(self._lags, default=0.0))
        self._stops = corners(net, self._cuts, schedule[-1].end)[::-1]
        #: A step's cost, in the unit of `Sweeper.work`.
        self.work = 1.5e6 + 10 * self.sweeper.work
        self._summers = {
            names.index(name): NetworkSweeper(
                _sending(net, [name]), (net.cell.equation.sums[names.index(name)],) * len(x)
            )
            for name in net.state_delays
        }
        self._delays = [net.delays.get(name, 0.0) for name in names]
        middles = int(self._method is TSIT5)
        self._middle = np.empty(middles), np.empty((middles, *x.shape), self.sweeper.real)
        #: The state and its slope at the start of the next step.
        self._from: Sequence[Array] = ()
        self._fields: list[tuple[int, Callable[[float], Array]]] = []
        self._stop = 0.0
        self.clock["h"] = min(self._stops[-1], 1e300) / 100

    def find_pace(self, piece: Piece, attempts: int = 30) -> float:
        """Take the first steps of a run of unknown length and units, and return the time reached."""
        self.clock["h"] = 1e-14
        for _ in range(attempts):
            if self.clock["t"] < piece.end:
                self._attempt(piece.end)
        return float(self.clock["t"])

    def advance(self, piece: Piece, times: Array, frames: Array, watch: Watch) -> None:
        """Integrate up to the end of `piece`, writing the state at `times` into `frames`."""
        t, done, jumps = float(self.clock["t"]), 0, self.net.cell.equation.jumps
        while t < piece.end:
            t = self._attempt(piece.end)
            while done < len(times) and times[done] <= t:
                frames[done], done = self.history.read(float(times[done]), np.empty(self.x.shape)), done + 1
            if (steps := int(self.clock["steps"])) % 16 == 0 or t == piece.end:
                watch(t, steps, _COST, jumps)

    def _restart(self, t: float) -> None:
        """Take up the stretch from `t` to the next corner."""
        while len(self._stops) > 1 and self._stops[-1] <= t * (1 + 2e-14):
            self._stops.pop()
        self._stop, self._fields, sweeper = self._stops[-1], [], self.sweeper
        within = t + (min(self._stop, 2 * t + 1) - t) / 2
        for index, c in sweeper.driven.items():
            field, constant = self._field(c, within)
            sweeper.set_field(index, field(t))
            if not constant:
                self._fields.append((index, field))
        readings = sweeper.start()
        if not np.isfinite(readings["absolute"]).all():
            raise ValueError(NOT_FINITE)
        np.maximum(self.peak, readings["peak"], out=self.peak)
        self._from, self._starts = self._copies(p.Y, p.K), self._starts + 1

    def _copies(self, *slots: int) -> list[Array]:
        return [self.sweeper.array(slot).astype(float).ravel() for slot in slots]

    def _field(self, c: int | None, within: float) -> tuple[Callable[[float], Array], bool]:
        """The input, or the sum of coupling `c`, on the stretch around `within`; and if it is constant."""
        delay = 0.0 if c is None else self._delays[c]
        piece, early = self._schedule[bisect.bisect_right(self._cuts, within - delay)], within < delay

        def u(t: float) -> Array:
            return piece.u(0.0 if early else t - delay)

        if c is None:
            return u, piece.constant
        if c not in self._summers:
            return self._unheard(c, u), piece.constant or early
        summer = self._summers[c]
        summer.set_input(u(within))

        def total(t: float) -> Array:
            if not piece.constant:
                summer.set_input(u(t))
            self.history.read(t - delay, summer.array(p.Y))
            summer.start()
            return np.array(summer.array(p.K)[0])

        return total, early

    def _unheard(self, c: int, u: Callable[[float], Array]) -> Callable[[float], Array]:
        """The sum of a coupling that carries no state: it sends the input, or has no weights."""
        if self.net.cell.equation.recurrent[c]:
            return lambda _: np.zeros(())
        return lambda t: input_sum(self.net, c, u(t))

    def _attempt(self, limit: float) -> float:
        """Try one step that does not pass `limit`, and return the time reached."""
        clock, sweeper, history = self.clock, self.sweeper, self.history
        if (t := float(clock["t"])) >= self._stop * (1 - 2e-14):
            self._restart(t)
        h, stop = min(float(clock["h"]), float(clock["max_step"])), min(self._stop, limit)
        for lag in self._lags:
            h = min(h, max(history.ahead(t - lag, _MOST_READ), 1e-9 * t))
        shortest = self._lags[0] if self._lags else np.inf
        if h < _OVERLAP * shortest:
            h = min(h, shortest)
        end = stop if stop - t <= h * (1 + 1e-9) else t + min(h, (stop - t) / 2)
        self._middle[0][:] = (t + end) / 2
        self.aim(end, *self._middle)
        wanted, clock["h"] = float(clock["h"]), np.inf
        sweeper.do(entry.PROPOSE)
        clock["h"], h = wanted, float(clock["step"])

        step: Step | None = self._sweep(t, h)
        if step and h > shortest * (1 + 1e-8):
            step = self._repeat(t, step)
        if step:
            sweeper.do(entry.JUDGE)
        else:
            clock["h"], clock["rejected"] = h / 3, clock["rejected"] + 1
        if step and clock["t"] > t:
            self._from = step.end, step.last
        else:
            history.discard(t)
        if clock["status"] == control.STUCK:
            raise blow_up(t, self.x, self.net.cell.equation.jumps)
        return float(clock["t"])

    def _sweep(self, t: float, h: float) -> Step:
        """Work out the proposed step and record it, to be judged later."""
        for stage, node in enumerate(self._method.nodes[1:], start=1):
            for index, field in self._fields:
                self.sweeper.set_field(index, field(t + node * h), stage)
        self.sweeper.do(entry.SWEEP)
        (start, first), (end, last) = self._from, self._copies(p.NEXT_Y, p.NEXT_K)
        middle = self._middle[1].astype(float).ravel() if self._middle[1].size else None
        self.history.write(t, step := Step(h, start, first, end, last, middle))
        return step

    def _repeat(self, t: float, step: Step) -> Step | None:
        """Sweep again on the step's own result until that stands; None if it does not."""
        before = np.inf
        for _ in range(_REPEATS):
            last, step = step.end, self._sweep(t, step.h)
            self._starts += len(self._method.nodes) - 1
            with np.errstate(all="ignore"):
                change = float(
                    (np.abs(step.end - last) / self.allowance(step.end.reshape(self.x.shape)).ravel()).max()
                )
            if change <= max(self.clock["rtol"] / 30, 2 * np.finfo(self.sweeper.real).eps):
                return step
            if not change < before:
                break
            before = change
        return None


def _sending(net: Network, names: Sequence[str]) -> Network:
    """`net` as a sweeper should see it: only the couplings in `names` send, so the others are fields."""
    twin, cell = copy.copy(net), copy.copy(net.cell)
    vars(cell)["equation"] = _silenced(net.cell.equation, tuple(name in names for name in net.weights))
    vars(twin).update(cell=cell, clamped=net.clamped)
    return twin


@functools.cache
def _silenced(equation: Equation, sending: tuple[bool, ...]) -> Equation:
    sends = tuple(send if kept else sympy.S.Zero for send, kept in zip(equation.sends, sending, strict=True))
    twin = dataclasses.replace(equation, sends=sends)
    # The corners of a delayed signal still reach the rates.
    vars(twin).update(smooth=equation.smooth, jumps=equation.jumps)
    return twin
