"""What a method of integration gives the driver, and the explicit Runge-Kutta method."""

import math
import threading
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from cnnsim.backends import backend
from cnnsim.backends.interface import Y
from cnnsim.backends.step_control import (
    StepControl,
    floor_and_cap,
    judge_step,
    must_stop,
    next_step,
    state_error,
)
from cnnsim.model import dynamics
from cnnsim.model.activations import T
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames
from cnnsim.model.values import Array
from cnnsim.solvers.scale import NOT_FINITE, corner_step, drive_sizes, fading
from cnnsim.solvers.tableaus import Tableau

if TYPE_CHECKING:
    from cnnsim.solvers.history import History

# Setting up a method takes longer than a short run of a small network, so the last few are kept for the next
# run. Each holds about a megabyte at most, and serves one run at a time.
_IDLE: dict[tuple[Any, ...], "Explicit"] = {}
_IDLE_LOCK, _MOST_IDLE, _MOST_IDLE_WORK = threading.Lock(), 4, 50_000
_NO_PIECE = Piece.holding(np.zeros(()))


class Method(ABC):
    """Attempts single steps from the packed state `x`. `control` sizes and judges them."""

    name: str
    #: The highest value of each state so far.
    peak: Array
    #: Passes of the cell's equation over the array.
    evaluations = 0
    #: About how many microseconds a step of a small network takes, and the steps between progress reports.
    overhead, batch = 300.0, 1
    #: The time that the caller wants to reach, which may lie beyond the next breakpoint.
    horizon = math.inf
    #: The past, in a method that takes delays.
    history: "History | None" = None
    #: Whether the driver is to give it that past.
    reads_history = False

    def __init__(self, net: Network, control: StepControl) -> None:
        self.net, self.control = net, control

    @property
    @abstractmethod
    def x(self) -> Array:
        """The present state, until the next step."""

    def restart(self, piece: Piece) -> None:
        """Go on from the start of `piece`, where the input or the state may have jumped."""
        self.piece = piece

    def longest_step(self) -> float:
        """The method's own limit on the next step. To restart instead, it sets ``control.end`` to now."""
        return math.inf

    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        """Try a step, write the `frames` at these `fractions` of it, and return its scaled error."""
        raise NotImplementedError

    def accept(self) -> None:
        """Move to the end of the step that was just attempted."""
        raise NotImplementedError

    def release(self) -> None:  # noqa: B027
        """Let a later run reuse the method. The caller must not use it or its `x` again."""

    def take_steps(self, times: Array, frames: Array, attempts: int) -> None:
        """Attempt up to so many steps towards ``control.end``, writing the `frames` at `times`."""
        control = self.control
        for _ in range(attempts):
            t, (end, count) = control.t, next_step(control, self.longest_step(), times)
            if t >= control.end:
                break
            h, passed = float(end) - t, slice(control.frame, control.frame + count)
            if judge_step(
                control, float(end), count, self.attempt(h, (times[passed] - t) / h, frames[passed])
            ):
                self.accept()
            if must_stop(control):
                break


def hermite(start: Array, first: Array, end: Array, last: Array, h: float, s: float) -> Array:
    """At the fraction `s` of a step, the cubic from `start` to `end` with the slopes `first` and `last`."""
    value = start + (end - start) * (s * s * (3 - 2 * s))
    return np.asarray(value + (first * (h * s * (1 - s) ** 2) - last * (h * s * s * (1 - s))))


class Explicit(Method):
    """An explicit Runge-Kutta method, in which a step is one sweep. The `options` go to its `Sweeper`."""

    _key: tuple[Any, ...]

    def __init__(
        self, net: Network, control: StepControl, tableau: Tableau, dtype: str, **options: Any
    ) -> None:
        super().__init__(net, control)
        self.tableau, self.name = tableau, tableau.name
        self.sweeper = backend().sweeper(net, net.cell.equation.rates, dtype=dtype, timed=True, **options)
        self.peak = self.sweeper.norms["highest"]
        self.sweeper.norms["fade"] = fade = fading(net)
        self.sweeper.norms["unit"][list(net.cell.equation.angles)] = 1
        self._sizes = self.sweeper.track_sizes() if fade else None
        # Compiled steps know the time, and values that hold throughout a piece.
        functions = (net.cell.functions[symbol.name] for symbol in self.sweeper.varying if symbol != T)
        self._in_python = not all(isinstance(f, Frames) and f.interpolation == "hold" for f in functions)

    @classmethod
    def prepared(cls, net: Network, control: StepControl, tableau: Tableau, dtype: str) -> Self:
        """A method that is ready to `begin`: one that an earlier run has released, or else a new one."""
        key = cls, net, tableau.name, dtype, backend()
        with _IDLE_LOCK:
            idle = _IDLE.pop(key, None)
        method = cast(Self, idle) if idle else cls(net, control, tableau, dtype)
        method.control, method._key = control, key
        return method

    def begin(self, x: Array) -> Self:
        """Start a run from the packed state `x`. Nothing of an earlier run remains."""
        net, control = self.net, self.control
        self.sweeper.array(Y)[:], self.evaluations = x, 0
        self.peak.fill(0)
        if self._sizes is not None:
            self._sizes.fill(0)
        self._corner_step = math.inf if net.cell.equation.smooth else corner_step(net.at(control.t))
        control.max_step, control.power = min(control.max_step, self._corner_step), 1 / self.tableau.order
        return self

    def release(self) -> None:
        if self.sweeper.work <= _MOST_IDLE_WORK:
            # The past and the input may be large.
            self.history, self.piece = None, _NO_PIECE
            with _IDLE_LOCK:
                _IDLE[self._key] = self
                if len(_IDLE) > _MOST_IDLE:
                    del _IDLE[next(iter(_IDLE))]

    @property
    def x(self) -> Array:
        return self.sweeper.array(Y)

    @property
    def step_cost(self) -> float:
        """About how many microseconds a step takes. It is not timed, so that a run is repeatable."""
        return self.overhead + 2e-4 * self.sweeper.work * (1 if self.piece.constant else 3)

    def restart(self, piece: Piece) -> None:
        self.piece, self.overhead = piece, 1.0 if piece.constant and not self._in_python else 200.0
        self.batch = max(1, int(5e4 / self.step_cost))
        if self.net.varying:
            self.sweeper.set_time(piece.inside(piece.start))
        self.sweeper.set_input(u := piece.u(piece.start))
        if self._sizes is not None and self._corner_step < math.inf:
            # Neighbours' corners would force tiny steps on a cell that is small because its drives cancel.
            self._sizes[:] = self._corner_step * drive_sizes(self.net.at(piece.inside(piece.start)), u)
        self.evaluate_start()

    def evaluate_start(self) -> None:
        """Evaluate the first stage, which otherwise is the last of the step before."""
        norms = self.sweeper.evaluate()
        if not all(map(math.isfinite, norms["absolute"].tolist())):
            u = self.piece.u(self.control.t)
            raise ValueError(dynamics.outside_tables(self.net, self.x, u) or NOT_FINITE)
        np.maximum(self.peak, norms["peak"], out=self.peak)
        self.evaluations += 1

    def set_stage(self, stage: int, t: float) -> None:
        """Give a stage its parameters and its input at the time `t`."""
        if self.net.varying:
            self.sweeper.set_time(self.piece.inside(t), stage)
        if not self.piece.constant:
            self.sweeper.set_input(self.piece.u(t), stage)

    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        control, norms = self.control, self.sweeper.norms
        for stage, node in enumerate(self.tableau.nodes, start=1):
            self.set_stage(stage, control.t + node * h)
        norms["floor"], norms["cap"] = floor_and_cap(control, self.peak, h)
        self.sweeper.sweep(self.tableau.stage_weights(h, fractions), False, frames)
        self.evaluations += len(self.tableau.rows)
        judged = norms[["relative", "absolute", "peak", "floor", "unit"]].tolist()
        return max(state_error(*state) for state in judged) / control.rtol

    def accept(self) -> None:
        self.sweeper.accept()
        np.maximum(self.peak, self.sweeper.norms["peak"], out=self.peak)

    def compiled_steps(self, times: Array, frames: Array, attempts: int) -> bool:
        """`take_steps` in the back end's own loop, or False if it has none."""
        return self.sweeper.integrate(self.control, self.tableau.increments, times, frames, attempts)

    def take_steps(self, times: Array, frames: Array, attempts: int) -> None:
        control, before = self.control, self.control.steps + self.control.rejected
        if self.piece.constant and not self._in_python and self.compiled_steps(times, frames, attempts):
            self.evaluations += len(self.tableau.rows) * (control.steps + control.rejected - before)
        else:
            super().take_steps(times, frames, attempts)
