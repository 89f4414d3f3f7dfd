"""The default method: the compiled explicit stepper, which hands over to an implicit one if it must."""

from typing import Any

import numpy as np

from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.explicit import CompiledStepper
from cnnsim.solvers.implicit import ImplicitStepper
from cnnsim.solvers.results import Stats
from cnnsim.solvers.scale import corner_step
from cnnsim.solvers.watch import Watch

# Costs in microseconds, roughly: fixed, and for each unit of work. They are not timed, so that a run is
# repeatable. An explicit step comes first, then a whole implicit run by Jacobi sweeps and by Newton steps.
_STEP, _JACOBI, _NEWTON = (1.0, 2e-4), (3e4, 0.1), (1e5, 3.0)
_PYTHON_INPUT, _BATCH = 200.0, 5e4
_FIRST_LOOK = 32
_LIMITS = ("h", "rtol", "atol", "least", "share")
# After this many time constants, a state that approaches a corner has reached it to the last bit.
_ARRIVAL = 40


class AutoStepper:
    """Carries a packed state through pieces of input; `options` are those of `CompiledStepper`."""

    def __init__(self, net: Network, x: Array, **options: Any) -> None:
        if net.state_delays:
            net.require_undelayed("this analysis")
        self.net, self._explicit = net, CompiledStepper(net, x, **options)
        self.implicit: ImplicitStepper | None = None
        self.work, self._next_look = self._explicit.sweeper.work, _FIRST_LOOK
        self._max_step, self._stiff_since = options.get("max_step", np.inf), np.inf
        #: Long implicit steps overshoot, so they wait this long for the states that are nearing a corner.
        self._wait = _ARRIVAL * step if (step := corner_step(net)) < np.inf else 0.0

    @property
    def x(self) -> Array:
        """The present state, until the next step."""
        return (self.implicit or self._explicit).x

    @property
    def peak(self) -> Array:
        """The highest value of each state so far."""
        return (self.implicit or self._explicit).peak.copy()

    @property
    def stats(self) -> Stats:
        """The work so far."""
        first, then = self._explicit.stats, self.implicit
        if not then:
            return first
        counts = (getattr(first, name) + getattr(then, name) for name in ("steps", "rejected", "evaluations"))
        return Stats(f"{first.method}, then ESDIRK4", *counts)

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
        explicit, clock, jumps = self._explicit, self._explicit.clock, self.net.cell.equation.jumps
        overhead = _STEP[0] if piece.constant else _PYTHON_INPUT
        cost = overhead + _STEP[1] * self.work * (1 if piece.constant else 3)
        explicit.begin(piece)
        explicit.aim(piece.end, times, frames)
        while not explicit.step(max(1, min(int(_BATCH / cost), self._next_look - int(clock["steps"])))):
            t, steps = float(clock["t"]), int(clock["steps"])
            if steps >= self._next_look:
                self._next_look = steps * 3 // 2
                # A run of unknown length is taken to go on for as long again.
                ahead = max((watch.t_end - t) / min(clock["h"], clock["max_step"]), steps)
                self._stiff_since = (
                    min(self._stiff_since, t) if self._implicit_pays(piece, cost * ahead) else np.inf
                )
                if t - self._stiff_since >= self._wait:
                    limits = {name: float(clock[name]) for name in _LIMITS} | {"max_step": self._max_step}
                    self.implicit, done = (
                        ImplicitStepper(self.net, self.x, self.peak, **limits),
                        clock["frame"],
                    )
                    self.implicit.advance(piece._replace(start=t), times[done:], frames[done:], watch)
                    return
            watch(t, steps, overhead, jumps)
        watch(piece.end, int(clock["steps"]), overhead, jumps)

    def _implicit_pays(self, piece: Piece, ahead: float) -> bool:
        if ahead < _JACOBI[0] + _JACOBI[1] * self.work or not self.stiff(piece):
            return False
        clock = self._explicit.clock
        in_the_leak = clock["h"] * dynamics.coupling_rate(self.net, self.x, piece.u(clock["t"])) < 0.2
        return bool(in_the_leak or ahead > _NEWTON[0] + _NEWTON[1] * self.work)

    def stiff(self, piece: Piece) -> bool:
        """Whether stability limits the explicit step, as it does near h ρ = 3."""
        clock = self._explicit.clock
        radius = dynamics.fastest_rate(self.net, self.x.astype(float), piece.u(float(clock["t"])))
        return bool(min(clock["h"], self._max_step) * radius > 1.5)
