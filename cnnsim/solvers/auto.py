"""The default method: the compiled explicit stepper, which hands over to an implicit one if it must."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.compiled.stepper import CompiledStepper
from cnnsim.solvers.results import Stats
from cnnsim.solvers.watch import Watch

if TYPE_CHECKING:
    from cnnsim.solvers.scipy_path import ScipyStepper

# Costs in microseconds, roughly. They are fixed rather than timed, so that a run is repeatable.
_STEP, _STEP_PER_WORK, _PYTHON_INPUT = 1.0, 2e-4, 200.0
_IMPLICIT, _IMPLICIT_PER_WORK = 1e5, 3.0
_BATCH = 5e4
_FIRST_LOOK = 200


class AutoStepper:
    """Carries a packed state through pieces of input; `options` are those of `CompiledStepper`."""

    def __init__(self, net: Network, x: Array, **options: Any) -> None:
        self.net, self._explicit = net, CompiledStepper(net, x, **options)
        self.implicit: ScipyStepper | None = None
        self.work, self._next_look = self._explicit.sweeper.work, _FIRST_LOOK

    @property
    def x(self) -> Array:
        """The present state, until the next step."""
        return (self.implicit or self._explicit).x

    @property
    def peak(self) -> Array:
        """The highest value of each state so far."""
        return np.maximum(self._explicit.peak, np.abs(self.x).max(axis=1) if self.implicit else 0)

    @property
    def stats(self) -> Stats:
        """The work so far."""
        first = self._explicit.stats
        if not self.implicit:
            return first
        steps, evaluations = (
            first.steps + self.implicit.steps,
            first.evaluations + self.implicit.evaluations,
        )
        return Stats(f"{first.method}, then BDF", steps, first.rejected, evaluations)

    def find_pace(self, piece: Piece, attempts: int = 30) -> float:
        """Take the first steps of a run of unknown length and units, and return the time reached."""
        explicit, nothing = self._explicit, np.empty(0)
        explicit.begin(piece._replace(end=min(piece.end, 1e-12)))
        explicit.aim(min(piece.end, 1e15), nothing, nothing)
        explicit.step(attempts)
        return float(explicit.clock["t"])

    def advance(self, piece: Piece, times: Array, frames: Array, watch: Watch) -> None:
        """Integrate over `piece`, writing the state at `times` into `frames`."""
        if self.implicit:
            self.implicit.advance(piece, times, frames, watch)
            return
        explicit, clock = self._explicit, self._explicit.clock
        work = self.work
        overhead = _STEP if piece.constant else _PYTHON_INPUT
        cost = overhead + _STEP_PER_WORK * work * (1 if piece.constant else 3)
        explicit.begin(piece)
        explicit.aim(piece.end, times, frames)
        while not explicit.step(max(1, min(int(_BATCH / cost), self._next_look - int(clock["steps"])))):
            t, steps, h = float(clock["t"]), int(clock["steps"]), float(clock["h"])
            if steps >= self._next_look:
                self._next_look = 2 * steps
                # A run of unknown length is taken to go on for as long again.
                ahead = max((watch.t_end - t) / h, steps)
                if ahead * cost > _IMPLICIT + _IMPLICIT_PER_WORK * work and self.stiff(piece):
                    done = int(clock["frame"])
                    self._hand_over().advance(piece._replace(start=t), times[done:], frames[done:], watch)
                    return
            watch(t, steps, overhead, self.net.cell.equation.jumps)
        watch(piece.end, int(clock["steps"]), overhead, self.net.cell.equation.jumps)

    def stiff(self, piece: Piece) -> bool:
        """Whether stability limits the step, which for this pair it does near h ρ = 3.5."""
        clock = self._explicit.clock
        radius = dynamics.fastest_rate(self.net, self.x.astype(float), piece.u(float(clock["t"])))
        return bool(min(clock["h"], clock["max_step"]) * radius > 2)

    def _hand_over(self) -> "ScipyStepper":
        from cnnsim.solvers.implicit import BDF
        from cnnsim.solvers.scipy_path import ScipyStepper

        clock, peak = self._explicit.clock, self.peak
        atol = (
            np.full(len(peak), clock["atol"])
            if clock["atol"]
            else clock["floor"] * clock["rtol"] * peak + 1e-300
        )
        rtol, max_step = float(clock["rtol"]), float(clock["max_step"])
        self.implicit = ScipyStepper(self.net, self.x.astype(float), BDF, rtol, atol, max_step)
        return self.implicit
