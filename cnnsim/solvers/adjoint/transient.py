"""The adjoint along a transient.

The multiplier λ(t) is the objective's slope by the state at the time t. Backwards in time it obeys
dλ/dt = -λ · df/dx, and the slope by a parameter p is the integral of λ · df/dp. Both are integrated together,
with steps of their own. The run's steps would not do: a weight of zero has a slope, but no effect on them.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cnnsim import memory
from cnnsim.backends.pullback import Pullback
from cnnsim.backends.step_control import StepControl
from cnnsim.errors import SimulationError
from cnnsim.model import dynamics
from cnnsim.model.inputs import Piece
from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint
from cnnsim.solvers.adjoint.jumps import require_continuous
from cnnsim.solvers.adjoint.quantities import Quantities
from cnnsim.solvers.adjoint.recording import Recording
from cnnsim.solvers.algebra.linear import linear_solver
from cnnsim.solvers.integrator import default_tableau
from cnnsim.solvers.methods import Method
from cnnsim.solvers.tableaus import ESDIRK4

_NO_FRAMES = np.empty(0)
#: A multiplier that has decayed below this share of its peak is no longer held to its own size.
_FAINTEST = 1e-3
#: Nor is a slope, if a change of its parameter by its own size has this share of the states' effect.
_NEGLIGIBLE = 1e-4
#: The most steps of the run that one backward step may span, so that it misses no brief event.
_SPAN = 3


def pull_back(
    recording: Recording, times: Array, by_states: Sequence[Array], quantities: Quantities
) -> tuple[Pullback, Array]:
    """The result of a pullback for the whole run, given the slopes by the packed states at `times`.

    Its slopes by the states are those at the start.
    """
    require_continuous(recording.net, recording.pieces[0].u(0.0), recording.peak)
    method, left = _Backward(recording, quantities), list(zip(times.tolist(), by_states, strict=True))
    t, pieces = left[-1][0], list(recording.pieces)
    for _ in recording.segments(t):
        while True:
            if left and left[-1][0] >= t:
                method.add(left.pop()[1], t)
            if t <= recording.times[0]:
                break
            while pieces[-1].start >= t:
                pieces.pop()
            start = max(recording.times[0], pieces[-1].start, left[-1][0] if left else 0.0)
            method.go_back(pieces[-1], t, start)
            t = start
    return method.pullback, method.x


class _Backward(Method):
    """Runge-Kutta steps for a result of the pullback. The control's time is counted back from `_origin`."""

    name = "adjoint"

    def __init__(self, recording: Recording, quantities: Quantities) -> None:
        super().__init__(recording.net, StepControl(recording.rtol))
        self._recording, self._quantities, self.pullback = recording, quantities, quantities.pullback()
        self._explicit = self._tableau = default_tableau(self.net, recording.rtol)
        # Error estimates read low in a step that passes a corner, where the adjoint's rate jumps.
        self.control.rtol /= 1 if self.net.cell.equation.smooth else 10
        #: The present result, and the slope of each stage.
        self._rows = memory.allocate(64 * self.pullback.size).view(float).reshape(8, -1)
        self._rows[0] = 0
        self._pending = np.empty(self.pullback.size)
        self._floors, self._sizes = np.zeros((2, len(self.pullback.groups)))
        self._peaks, self._units = np.where(recording.peak, recording.peak, 1), quantities.units()

    @property
    def x(self) -> Array:
        return np.asarray(self._rows[0])

    def add(self, by_state: Array, t: float) -> None:
        """Add the objective's direct slope by the packed state at `t`."""
        self.pullback.by_states(self.x)[:] += self.pullback.array.place(by_state)
        self._stop_at_limits(t)
        self._sizes[: len(by_state)] = np.linalg.norm(by_state, axis=1)
        self._raise_floors()

    def _raise_floors(self) -> None:
        """Keep the steps from resolving a multiplier that has faded, or a slope that is only rounding."""
        states = self.pullback.states
        # This is about how much the objective changes if the states change by their own size.
        change = self._sizes[:states] @ self._peaks
        least = np.concatenate([_FAINTEST * self._sizes[:states], _NEGLIGIBLE * change / self._units])
        np.maximum(self._floors, least, out=self._floors)

    def _stop_at_limits(self, t: float) -> bool:
        """Apply the hard limits at `t`, and say whether that has changed the multiplier."""
        # A state that starts at a limit, and leaves it at once, depends on its start.
        if not self.net.limits or t <= 0:
            return False
        array, extended = self.pullback.array, self.pullback.by_states(self.x)
        multiplier, before = array.take(extended).copy(), np.count_nonzero(extended)
        self._quantities.stop_at_limits(self._recording.state(t), multiplier)
        extended[:] = array.place(multiplier)
        return bool(np.count_nonzero(extended) != before)

    def go_back(self, piece: Piece, end: float, start: float) -> None:
        """Integrate from the time `end` back to `start`, both within `piece` and the steps that are kept."""
        control, self.piece, self._origin = self.control, piece, end
        control.t, control.end, control.max_step = 0.0, end - start, piece.longest
        self._has_values = False
        self._evaluate(end, np.ones(1), 1)
        control.h = control.h or self._forward_step(end)
        while control.t < control.end:
            self.take_steps(_NO_FRAMES, _NO_FRAMES, 100)
            checkpoint(self._origin - control.t)
            if control.t < control.end and control.h < 1e-15 * control.t + 1e-300:
                raise SimulationError(
                    f"the slopes grow without bound before t = {self._origin - control.t:.6g}, so the run "
                    "does not depend smoothly on its parameters; use a shorter run"
                )

    def _forward_step(self, t: float) -> float:
        k, times = self._recording.step_before(t), self._recording.times
        return times[k + 1] - times[k]

    def longest_step(self) -> float:
        recording, t = self._recording, self._origin - self.control.t
        k = recording.step_before(t)
        self._tableau = self._explicit if recording.explicit[k] else ESDIRK4
        self.control.power = 1 / self._tableau.order
        # The run's first steps may be far shorter than the resolution of the time counted back.
        least = 1e-6 * self.control.t
        self._time_scale = max(self._forward_step(t), least)
        return max(t - recording.times[k - _SPAN], least) if k >= _SPAN else math.inf

    def _evaluate(self, t: float, weights: Array, row: int, implicit: float = 0.0) -> None:
        """Put the slope at `t` into a `row`, for the multiplier ``weights @ rows + implicit * slope``."""
        net, piece, pullback, rows = self.net, self.piece, self.pullback, self._rows
        if net.varies or not (piece.constant and self._has_values):
            present = net.at(piece.inside(t)) if net.varying else None
            pullback.set_values(piece.u(max(t, piece.start)), present)
            self._has_values = True
        if implicit:
            known = pullback.array.take(pullback.by_states(weights @ rows[: len(weights)]))
            jacobian = dynamics.jacobian(net.at(piece.inside(t)), self._recording.state(t), piece.u(t))
            matrix = sparse.csr_array(sparse.eye_array(known.size) - implicit * jacobian.T)
            solved = linear_solver(matrix, 1e-11, states=len(known))(known.ravel()).reshape(known.shape)
            weights, rows = np.ones(1), pullback.array.place(solved).reshape(1, -1)
        pullback.evaluate(*self._recording.interpolation(t), weights, rows, self._rows[row])
        if implicit:
            # The stage's own equation gives its slope without the cancellation of the stiff terms.
            pullback.by_states(self._rows[row])[:] = pullback.array.place(solved - known) / implicit

    @np.errstate(all="ignore")
    def attempt(self, h: float, fractions: Array, frames: Array) -> float:
        tableau, pullback, t = self._tableau, self.pullback, self._origin - self.control.t
        table = tableau.combinations * h
        table[1:, 0], self._last = 1, len(tableau.error)
        for stage, node in enumerate(tableau.nodes, start=1):
            self._evaluate(t - node * h, table[stage, : stage + 1], stage + 1, tableau.gamma * h)
        norms, worst = pullback.combine(table[-1], table[0], self._rows, self._pending), 0.0
        for k, (size, deviation) in enumerate(norms):
            self._sizes[k] = size
            if not size + deviation < math.inf:
                return math.inf
            # The last term lets a step pass a jump once it is as short as the tolerance times the time scale.
            scale = size + self._floors[k] + deviation * self._time_scale / h
            worst = max(worst, deviation and deviation / scale)
        return worst / self.control.rtol

    def accept(self) -> None:
        self._rows[0], self._rows[1] = self._pending, self._rows[self._last]
        self._raise_floors()
        if self._stop_at_limits(t := self._origin - self.control.t):
            self._evaluate(t, np.ones(1), 1)
