"""Explicit Runge-Kutta integration on the compiled path."""

import math

import numpy as np

from cnnsim.backends.cpu import control, entry
from cnnsim.backends.cpu import plan as p
from cnnsim.backends.cpu.binding import NetworkSweeper, drives
from cnnsim.backends.cpu.sweeper import address
from cnnsim.backends.cpu.tableau import BS3, TSIT5
from cnnsim.model.inputs import Piece
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.results import Stats
from cnnsim.solvers.scale import allowance, corner_margin, corner_step, fading, least_scale
from cnnsim.solvers.watch import NOT_FINITE, blow_up

_STEP = entry.PROPOSE | entry.SWEEP | entry.JUDGE
# A step that would pass more frames than this is cut short.
_MOST_FRAMES = 4096
_LEAST_RTOL = {"float32": 1e-6, "float64": 1e-14}


class CompiledStepper:
    """Carries a packed state through pieces of input.

    `scale` is a first estimate of each state's peak; it may be zero where the input is constant. Without
    `atol`, a cell's error is relative to its own value plus its recent size, which counts up to `share`
    of the array's peak.
    """

    def __init__(
        self,
        net: Network,
        x: Array,
        *,
        rtol: float,
        atol: float | None = None,
        scale: Array | float = 0.0,
        share: float = 0.1,
        max_step: float = np.inf,
        real: str = "float64",
        frames: int = 1,
    ) -> None:
        frames = min(frames, _MOST_FRAMES)
        self.sweeper = NetworkSweeper(net, net.cell.equation.rates, real, frames)
        self.sweeper.array(p.Y)[:] = x
        self.sweeper.readings["highest"] = scale
        self.clock = clock = self.sweeper.clock[0]
        # At a corner every method is of second order. The cheaper pair then wins unless the tolerance is
        # tight, and its error estimate reads nearly true there.
        cheap = not net.cell.equation.smooth and rtol > 3e-8
        self._method = BS3 if cheap else TSIT5
        margin = min(3.0 if cheap else corner_margin(net), rtol / _LEAST_RTOL[real])
        clock["rtol"], clock["atol"], clock["max_step"] = (
            rtol / margin,
            (atol or 0) / margin,
            min(max_step, corner_step(net)),
        )
        clock["least"], clock["share"] = min(least_scale(net, rtol / margin, real), share), share
        clock["last_error"], clock["frame_room"] = 1, frames
        self._sizes = self.sweeper.keep_sizes(fade) if (fade := fading(net)) else None
        clock["tableau"], self._starts = address(self._method.table), 0

    @property
    def x(self) -> Array:
        """The present state, until the next step."""
        return self.sweeper.array(p.Y)

    @property
    def peak(self) -> Array:
        """The highest value of each state so far."""
        return self.sweeper.readings["highest"]

    def allowance(self, x: Array) -> Array:
        """The size against which the error of each packed state in `x` is measured."""
        readings = self.sweeper.readings
        return allowance(x, self.x, readings["floor"], readings["most"])

    @property
    def stats(self) -> Stats:
        """The work so far."""
        steps, rejected = int(self.clock["steps"]), int(self.clock["rejected"])
        return Stats(
            self._method.name,
            steps,
            rejected,
            (len(self._method.nodes) - 1) * (steps + rejected) + self._starts,
        )

    def begin(self, piece: Piece) -> None:
        """Take up the input of `piece`, at its start."""
        self._piece, clock = piece, self.clock
        self.sweeper.set_input(u := piece.u(piece.start))
        if self._sizes is not None and (lag := corner_step(net := self.sweeper.net)) < np.inf:
            # Neighbours' corners would take tiny steps in a cell that is small only as its drives cancel.
            self._sizes[:] = lag * drives(net, u)
        readings = self.sweeper.start()
        if not all(map(math.isfinite, readings["absolute"].tolist())):
            raise ValueError(NOT_FINITE)
        np.maximum(self.peak, readings["peak"], out=self.peak)
        clock["t"], clock["h"] = piece.start, clock["h"] or (piece.end - piece.start) / 100
        self._starts += 1

    def aim(self, end: float, times: Array, frames: Array) -> None:
        """Head for the time `end`, writing the state at `times` into `frames` on the way."""
        clock, self._aimed = self.clock, (times, frames)
        clock["end"], clock["status"], clock["frame"], clock["frame_count"] = end, 0, 0, len(times)
        clock["times"], clock["output"] = address(times), address(frames)

    def step(self, attempts: int) -> bool:
        """Try up to `attempts` steps, and say whether the end is reached."""
        clock, piece = self.clock, self._piece
        if piece.constant:
            self.sweeper.do(_STEP, attempts)
        else:
            while attempts and clock["status"] == control.RUNNING:
                self.sweeper.do(entry.PROPOSE)
                for stage, node in enumerate(self._method.nodes[1:], start=1):
                    self.sweeper.set_input(piece.u(float(clock["t"] + node * clock["step"])), stage)
                self.sweeper.do(_STEP & ~entry.PROPOSE)
                attempts -= 1
        if clock["status"] == control.STUCK:
            raise blow_up(clock["t"], self.x, self.sweeper.net.cell.equation.jumps)
        return bool(clock["status"] == control.DONE)
