"""The run that `verify` checks: a network with its input, its start and its past."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cnnsim import spice
from cnnsim.analysis.convergence.settling import Settling, approach
from cnnsim.analysis.convergence.verdicts import Stability, stability
from cnnsim.analysis.verification.circuit_settling import packed, peaks
from cnnsim.analysis.verification.window import Window
from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.delay_ranges import runaway_delay
from cnnsim.model.distributions import Distribution
from cnnsim.model.inputs import Input, checked_input
from cnnsim.model.network import Network
from cnnsim.model.signals import Frames, Signal
from cnnsim.model.values import Array, positive
from cnnsim.solvers.results import Axes, Run, SteadyState
from cnnsim.solvers.settle import settle
from cnnsim.solvers.simulate import simulate
from cnnsim.solvers.steady.relaxation import relax
from cnnsim.spice.scaling import MOMENTS


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """The arguments of `simulate`, with a packed `x0`. Only a run that `varies` has a `t_end`."""

    net: Network
    input: Input
    x0: Array
    history: Callable[[float], ArrayLike] | None = None
    t_end: float | None = None

    @classmethod
    def of(cls, net: Network, input: Input, x0: ArrayLike | None, history: Any, t_end: Any) -> "Problem":
        """The problem for a user's arguments, which are checked."""
        if history is not None and not callable(history):
            raise ValueError(f"history: verify takes a function of t ≤ 0, got {history!r:.60}")
        start = net.pack(history(0.0), "history at t = 0") if history and x0 is None else net.pack(x0)
        found = cls(net, input, start, history if net.state_delays else None)
        if found.varies:
            length = found._default_length() if t_end is None else positive(t_end, "t_end")
            return dataclasses.replace(found, t_end=length)
        if t_end is not None:
            raise ValueError("t_end: nothing varies in time, so the run is followed to its end; leave it out")
        return found

    @property
    def varies(self) -> bool:
        """Whether the input, a parameter or a weight varies in time, or a delay has no bounds."""
        return callable(self.input) or self.net.varies or bool(runaway_delay(self.net))

    @functools.cached_property
    def u(self) -> Array:
        """The flat input at time 0."""
        return checked_input(self.net, self.input(0.0) if callable(self.input) else self.input)

    @property
    def start(self) -> Array:
        """`x0`, unpacked."""
        return self.net.unpack(self.x0.copy())

    @functools.cached_property
    def memory(self) -> float:
        """About how far back the delays read."""
        reaches = [0.0]
        for delay in self.net.delays.values():
            if isinstance(delay, Signal):
                times = MOMENTS * (self.t_end or 10 * (delay(0.0).max() or self.time_constant))
                reaches += [delay(t).max() for t in times.tolist()]
            else:
                reaches.append(3 * np.max(delay.mean) if isinstance(delay, Distribution) else np.max(delay))
        return float(max(reaches))

    @functools.cached_property
    def time_constant(self) -> float:
        """An estimate of the shortest time constant at the start."""
        return 1 / (dynamics.fastest_rate(self.net.at(0.0), self.x0, self.u) or 1)

    @property
    def opening(self) -> float:
        """The time in which every part of the circuit has acted: ten time constants and three delays."""
        return 10 * self.time_constant + 3 * self.memory

    def _default_length(self) -> float:
        """Twenty time constants of a typical cell and six delays, after the last of any `Frames`."""
        # Cells may become much faster as their states grow, so ever longer runs are tried.
        t = (tau := self._typical_time_constant(0.0, self.x0)) / 1000
        with contextlib.suppress(SimulationError):
            while t < tau and t < 1e4 * self.time_constant:
                tau, t = self._typical_time_constant(t, self.frames(np.array([t]), 1e-3)[0]), 8 * t
        inputs = Signal(self.input).functions.values() if callable(self.input) else ()
        frames = [f.t[-1] for f in (*inputs, *self.net.cell.functions.values()) if isinstance(f, Frames)]
        return float(f"{max([0, *frames]) + 20 * tau + 6 * self.memory:.3g}")

    def _typical_time_constant(self, t: float, x: Array) -> float:
        """That of the median cell's slowest state, at the time `t` and the packed state `x`."""
        u = checked_input(self.net, self.input(t)) if callable(self.input) else self.u
        rates = abs(dynamics.jacobian(self.net.at(t), x, u)).sum(axis=1).reshape(x.shape)
        slowest = np.where(rates > 0, rates, np.inf).min(axis=0)
        return 1 / float(np.median(slowest[slowest < np.inf])) if rates.any() else self.time_constant

    def scale(self, *states: Array) -> Array:
        """The `peaks` of these packed states or runs, but one radian for an angle."""
        return dynamics.magnitudes(self.net, peaks(*states))

    def part(self, window: Window) -> "Problem":
        """The same problem for the cells of `window` alone."""
        net, cells, input, history = self.net, window.cells, self.input, self.history
        if window.net is net:
            return self

        def take(values: Array) -> Array:
            return window.take(net.per_cell(values, "input"))

        def past(t: float) -> Array:
            return window.net.unpack(self._past(t)[:, cells])

        if isinstance(input, Frames):
            input = Frames(input.t, [take(frame) for frame in input.values], input.interpolation)
        else:
            input = Signal(input).mapped(take) if callable(input) else window.take(self.u)
        return Problem(window.net, input, self.x0[:, cells], past if history else None, self.t_end)

    def _past(self, t: float) -> Array:
        assert self.history
        return self.net.pack(self.history(t), f"history at t = {t:g}")

    def past_samples(self) -> list[Array]:
        """Some packed states of any history."""
        return [self._past(-t) for t in (MOMENTS * self.memory).tolist()] if self.history else []

    def run(self, times: Array, rtol: float, method: str = "auto") -> Run:
        """The transient by cnnsim, at these `times`."""
        options: dict[str, Any] = {"x0": self.start, "history": self.history, "method": method}
        return simulate(self.net, self.input, times[-1], t_eval=times, rtol=rtol, **options)

    def frames(self, times: Array, rtol: float, method: str = "auto") -> Array:
        """The packed states of `run`."""
        return packed(self.net, self.run(times, rtol, method).state)

    def netlist(self, t_end: float) -> spice.Deck:
        """The behavioural circuit."""
        return spice.netlist(self.net, self.input, t_end, x0=self.start, history=self.history)

    def settle(self, allow_unstable: bool = False) -> SteadyState:
        """As `cnnsim.settle`, after any history."""
        net = self.net
        if not self.history:
            return settle(net, self.input, x0=self.start, allow_unstable=allow_unstable)
        x, growth, stats = relax(net, self.x0, self.u, 1e-8, past=self._past)
        if growth and not allow_unstable:
            raise NotSettled("the run stops on an unstable equilibrium", "unstable")
        found: dict[str, Any] = {"residual": dynamics.residual(net, x, self.u), "error_bound": None}
        return SteadyState(state=net.unpack(x), source=net.output, stats=stats, axes=Axes.of(net), **found)

    def approach(self, rest: Array, depth: float) -> Settling:
        """The run until it is within `depth` of the packed equilibrium `rest`."""
        return approach(self.net, self.u, self.x0, rest, 0.01, depth, past=self.history and self._past)

    def stability(self, x0: ArrayLike | None) -> Stability:
        """The `stability` report for the user's `x0`. The run that it describes follows any history."""
        report = stability(self.net, self.input, x0=self.start if self.history or self.x0.any() else x0)
        if not self.history or self.varies:
            return report
        try:
            return report._ending_at(self.settle(allow_unstable=True))
        except NotSettled as error:
            return report._ending_at(error)
