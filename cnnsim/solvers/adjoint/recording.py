"""A run that keeps its steps, so that the state can be read at any time, in bounded memory.

The latest steps are kept as polynomials. Of the earlier ones only a few checkpoints remain, from which they
are run again when they are needed. Each pass divides a run into up to 16 parts, so a run of a million steps
is repeated at most four times.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnnsim import memory
from cnnsim.backends.pullback import clamped_states, extended
from cnnsim.backends.step_control import judge_step, must_stop, next_step
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.adjoint.quantities import past_limits
from cnnsim.solvers.integrator import Integrator
from cnnsim.solvers.methods import Explicit
from cnnsim.solvers.scale import CORNER_MARGIN

_KEPT_BYTES, _FEWEST_STEPS, _MOST_STEPS, _CHECKPOINTS = 96 * 2**20, 8, 4096, 16
#: A step's polynomial passes through the states at these fractions of it.
_NODES = np.linspace(0, 1, 5)
_POWERS = np.arange(len(_NODES))
_LAGRANGE = np.linalg.inv(_NODES[:, None] ** _POWERS)


class _Checkpoint(NamedTuple):
    t: float
    x: Array


class Recording:
    """The run of `net` from the packed state `x`. `scale` is as for `Integrator`."""

    def __init__(self, net: Network, pieces: Sequence[Piece], x: Array, rtol: float, scale: Array) -> None:
        self.net, self.pieces, self.rtol, self._scale = net, pieces, rtol, scale
        self._start, self._array, self._clamps = _Checkpoint(0.0, x), extended(net), clamped_states(net)
        self._step_bytes = 8 * len(_NODES) * len(x) * self._array.size
        self._room = int(np.clip(_KEPT_BYTES // self._step_bytes, _FEWEST_STEPS, _MOST_STEPS))
        needed = self._step_bytes * (self._room + _CHECKPOINTS // 2)
        memory.require(needed, "the gradient of a transient", "use fewer cells")
        self._steps, self._binary = list[Array](), net.cell.binary
        #: The ends of the steps that are kept, and whether each was taken by an explicit method.
        self.times, self.explicit = list[float](), list[bool]()
        self._checkpoints: list[_Checkpoint] = []
        #: The highest value of each state.
        self.peak = np.zeros(len(x))

    def run(self, times: Array) -> Array:
        """The packed states at `times`, of which the last ends the run."""
        return self._run(self._start, times)

    def _run(self, start: _Checkpoint, times: Sequence[float] | Array) -> Array:
        pieces = [p.between(max(p.start, start.t), p.end) for p in self.pieces if p.end > start.t]
        self._checkpoints, self._segments, self._spacing = [], 0, 1
        self._begin(start)
        # A state meets a hard limit at full speed, and the error estimate of that step reads low.
        rtol = self.rtol / (CORNER_MARGIN if self.net.limits else 1)
        integrator = _Recorder(self.net, pieces, start.x, rtol=rtol, scale=self._scale)
        integrator.recording, integrator.frames = self, np.empty((len(_NODES), *start.x.shape))
        states = np.empty((len(times), *start.x.shape))
        for state, t in zip(states, times, strict=True):
            integrator.advance(float(t), horizon=float(times[-1]))
            state[:] = integrator.x
        self.peak = np.maximum(self.peak, integrator.peak)
        integrator.method.release()
        return states

    def _begin(self, start: _Checkpoint) -> None:
        """Forget the steps before `start`. All checkpoints but the last stay evenly spaced."""
        if self._segments % self._spacing != 1 % self._spacing:
            self._checkpoints.pop()
        if len(self._checkpoints) == _CHECKPOINTS:
            self._checkpoints, self._spacing = self._checkpoints[::2], 2 * self._spacing
        self._checkpoints.append(start)
        self._segments += 1
        self.times, self.explicit, self._steps = [start.t], [], []

    def keep(self, end: float, frames: Array, explicit: bool) -> None:
        """Add a step, with its states at the nodes, which this may change."""
        if len(self._steps) == self._room:
            self._begin(_Checkpoint(self.times[-1], frames[0].copy()))
        if self._binary:
            # A state that rests at a corner crosses it by its own error, and the adjoint would resolve that.
            x = frames[:, 0]
            near = np.flatnonzero(np.abs(np.abs(x[-1]) - 1) < 3 * self.rtol)
            near = near[np.ptp(x[:, near], axis=0) < 6 * self.rtol]
            x[:, near] = np.sign(x[-1, near]) * (1 + 1e-12)
        kept = memory.allocate(self._step_bytes).view(float).reshape(*frames.shape[:2], -1)
        self._steps.append(self._array.extend(past_limits(self.net, frames), self._clamps, kept))
        self.times.append(end)
        self.explicit.append(explicit)

    def segments(self, t_end: float) -> Iterator[None]:
        """Pause with each part of the run up to `t_end` kept in turn, from the last to the first."""
        if self.times[-1] != t_end:
            self._run(self._start, [t_end])
        checkpoints = self._checkpoints
        yield
        for start, end in reversed(list(itertools.pairwise(checkpoints))):
            self._run(start, [end.t])
            yield from self.segments(end.t)

    def step_before(self, t: float) -> int:
        """The index of the kept step that ends at or after `t`."""
        return min(max(bisect.bisect_left(self.times, t), 1), len(self.explicit)) - 1

    def interpolation(self, t: float) -> tuple[Array, Array]:
        """Weights, and the extended states whose weighted sum is the state at `t`."""
        k = self.step_before(t)
        fraction = (t - self.times[k]) / (self.times[k + 1] - self.times[k])
        return fraction**_POWERS @ _LAGRANGE, self._steps[k]

    def state(self, t: float) -> Array:
        """The packed state at `t`."""
        return self._array.take(np.tensordot(*self.interpolation(t), 1))


class _Recorder(Integrator):
    """Takes its steps one at a time, and gives each to the `recording`."""

    recording: Recording
    frames: Array

    def take_steps(self, times: Array, frames: Array, attempts: int) -> None:
        control, method = self.control, self.method
        for _ in range(attempts):
            t, (end, _) = control.t, next_step(control, method.longest_step(), times)
            # An implicit method cannot interpolate its first step, so that one is made short and straight.
            straight = control.frames_per_step == 1
            h = (end := max(t + (end - t) / 1000, np.nextafter(t, end)) if straight else end) - t
            self.frames[0] = method.x
            if judge_step(control, float(end), 0, method.attempt(h, _NODES[1:-1], self.frames[1:-1])):
                method.accept()
                self.frames[-1] = method.x
                if straight:
                    self.frames[1:-1] = np.linspace(self.frames[0], method.x, len(_NODES))[1:-1]
                self.recording.keep(control.t, self.frames, isinstance(method, Explicit))
            if must_stop(control):
                break
        # This takes no step, but raises if the run is stuck.
        super().take_steps(times, frames, 0)
