"""A run of unknown length, window by window, and the tests that find it oscillating or too slow."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from cnnsim.errors import NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.signals import Signal
from cnnsim.model.structure import is_shunting
from cnnsim.model.values import Array
from cnnsim.solvers.history import Before
from cnnsim.solvers.integrator import CHATTERS, Integrator
from cnnsim.solvers.scale import least_scale
from cnnsim.solvers.steady import phases
from cnnsim.solvers.steady.centre import SAMPLE_TIMES, growth_inside
from cnnsim.solvers.steady.cycles import MOST_STATES, CycleSearch, in_batches
from cnnsim.solvers.steady.stabilised import Stabiliser, may_form_patterns
from cnnsim.solvers.steady.waveforms import Extent, Orbit

PATH_RTOL = 1e-6
#: A cell that comes to rest at zero counts as there within this share of its own peak, times the tolerance.
FLOOR = 1e-4
# Without t_max a run gives up after about a minute's work on a large array, or this many steps.
_MOST_WORK, _MOST_STEPS = 4e11, 3e6
# The tables of a whole chip make each step dear, and its black pixels settle slowly.
_CHARACTERISED_WORK = 10
# The steps in a window from which a cycle is looked for, and from which its swing is recorded.
_CYCLE_STEPS, _SWING_STEPS = 30, 300
# Returns cannot tell a cycle from a swing that loses less than this share of its size in a period.
_UNSEEN_DECAY = 1e-6
# Without a period, a run is called oscillating after so many steps, or after so many microseconds of work.
_PATIENCE, _PATIENT_COST = 200_000, 1.6e6
# An array, or a run with costly steps, goes on so many times as long while its returns are close together.
_PROMISE = 10
# Under delays the run itself must find a locked state, which takes this tolerance.
_LOCKING_RTOL = 1e-10
_NO_TIMES = np.empty(0)


class Trajectory:
    """The run of `net` from the packed state `x` under the constant input `u`, up to `t_max` at most.

    Unless it is `patient`, a swing that keeps its size ends it, and an array's period is not looked for.
    """

    def __init__(
        self,
        net: Network,
        x: Array,
        u: Array,
        t_max: float,
        rtol: float,
        past: Before = None,
        patient: bool = True,
    ) -> None:
        #: Whether all angles may turn together, so that only their differences can come to rest.
        self.turns_freely = phases.turns_freely(net, x, u)
        rtol = min(rtol, _LOCKING_RTOL) if self.turns_freely and net.state_delays else rtol
        self.net, self.u, self.t_max, self.rtol, self._patient = net, u, t_max, rtol, patient
        limits: dict[str, Any] = {"rtol": rtol, "share": min(0.1 * max(rtol / PATH_RTOL, 1), 1)}
        if rtol > PATH_RTOL and not net.cell.equation.smooth:
            # Longer steps overshoot, and would push over a corner a state that only comes near it.
            slopes = dynamics.table(net, net.cell.equation.own_slopes, x, u, dynamics.sums(net, x, u))
            leak = np.abs(slopes).max()
            limits["max_step"] = 0.5 / leak if leak else np.inf
        if rtol > PATH_RTOL and net.cell.binary:
            # A coarse tolerance is for templates, whose cells all have the scale of their saturation.
            limits["atol"] = 3 * rtol
        self.sizes = np.abs(x)
        self.integrator = Integrator(net, u, x, past=past, **limits)
        self.t = self.integrator.find_time_scale(t_max)
        self._stabiliser = Stabiliser(self.integrator, u) if may_form_patterns(net) else None
        if self._stabiliser:
            self.integrator.keeps_explicit = self._stabiliser.keeps_explicit
        #: For each window, how far the oscillating cells have swung in total.
        self.swings: list[float] = []
        # A delay that varies may yet change whatever has repeated so far.
        steady = not any(isinstance(delay, Signal) for delay in net.state_delays.values())
        self._small = x.size <= MOST_STATES and steady
        span = self.integrator.span
        searches = steady and (patient or self._small)
        self._search = CycleSearch(net, self.integrator, self._observed, span) if searches else None
        #: Whether the network is small, and its steps are compiled.
        self._cheap = self._small and self.integrator.method.overhead <= 1
        work = _MOST_WORK * (_CHARACTERISED_WORK if net.cell.internal_states else 1)
        most = _MOST_STEPS if self._cheap else min(_MOST_STEPS, work / self.integrator.work)
        self.most_steps = most if t_max == np.inf else np.inf
        self._orbit: Orbit | None = None
        self._windows_since_turn = np.inf

    @property
    def x(self) -> Array:
        """The present state, within any limits. It may change with the next step."""
        return self.net.within_limits(self.integrator.x.copy()) if self.net.limits else self.integrator.x

    @property
    def scale(self) -> Array:
        """The peak of each state over the array and the run so far, as a column."""
        return dynamics.magnitudes(self.net, np.maximum(self.integrator.peak, 1e-290)[:, None])

    @property
    def own_scale(self) -> Array:
        """Each state's own peak so far, with a floor that is in proportion to the whole array's peak."""
        return dynamics.magnitudes(self.net, self.sizes + least_scale(self.net, FLOOR) / FLOOR * self.scale)

    @property
    def disturbance_scale(self) -> Array:
        """The size of a test disturbance of each state. Only shunting cells keep theirs from spreading."""
        shunting = is_shunting(self.net.cell.equation)
        return self.own_scale if shunting and not self.net.state_delays else self.scale

    def distance(self, x: Array, other: Array) -> Array:
        """How far apart two packed states are, apart from whole turns and a free common rotation."""
        if self.turns_freely:
            x, other = phases.relative(self.net, x), phases.relative(self.net, other)
        return np.abs(dynamics.offset(self.net, x, other))

    def advance(self, end: float, times: Array = _NO_TIMES) -> Array:
        """Integrate to `end`, or to `t_max` if that is earlier, and return the states at `times`."""
        end, frames = min(end, self.t_max), np.empty((len(times), *self.sizes.shape))
        if self.t >= end:
            self._give_up()
        self.integrator.advance(end, times, frames, progress=self._between_steps)
        self.t = end
        np.maximum(self.sizes, np.abs(self.integrator.x), out=self.sizes)
        return self.net.within_limits(frames)

    def _between_steps(self, share: float) -> None:
        if self._stabiliser and self._search and self._search.repeating:
            self._stabiliser.pause()
        elif self._stabiliser:
            self._stabiliser.update()
            if self._stabiliser.exhausted and self.t_max == np.inf:
                self._give_up()
        steps, explicit = self.integrator.control.steps, self.integrator.before_switch
        if steps + (100 * (steps - explicit.steps) if explicit else 0) > self.most_steps:
            self._give_up()

    def _give_up(self) -> None:
        self.check_oscillation(giving_up=True)
        if self._chatters():
            raise SimulationError(f"at t = {self.t:.4g} {CHATTERS}")
        motion = "swinging" if self.swings and self.swings[-1] else "moving"
        raise NotSettled(
            f"the network is slow to settle: it is still {motion} at t = {self.t:.4g}, after "
            f"{self.integrator.stats.steps:,} steps; pass a later t_max, or look at it with simulate",
            "slow",
        )

    def _chatters(self) -> bool:
        """Whether a small step along some state's rate reverses it, by far more than its slopes explain."""
        net, x = self.net, self.integrator.x
        if net.state_delays or not (net.cell.equation.unlimited or net.cell.equation).jumps:
            return False
        here = dynamics.rate(net, x, self.u)
        nudge = min(100 * self.rtol, 1e-2) * self.own_scale * np.sign(here)
        beyond = dynamics.rate(net, x + nudge, self.u)
        smooth = (abs(dynamics.jacobian(net, x, self.u)) @ np.abs(nudge).ravel()).reshape(x.shape)
        return bool(((beyond * nudge < 0) & (np.abs(beyond - here) > 10 * smooth)).any())

    def _observed(self, x: Array) -> Array:
        """The values that repeat on a cycle, as one flat row for each of the packed states `x`."""
        values = phases.on_circle(self.net, phases.relative(self.net, x) if self.turns_freely else x)
        return values.reshape(*values.shape[:-2], -1)

    def follow(self, steps: int) -> None:
        """Advance by one window, and measure the swing if the window before took enough `steps`.

        Raises `NotSettled` if the run has reached a cycle.
        """
        search, start = self._search, self.t
        if search and not self._small and not (self.swings and self.swings[-1]):
            # The samples of a large array are costly, so they wait until it swings to and fro.
            search.forget()
            search = None
        # A short window runs little past the steady state or the cycle. A long one lets the step size grow.
        busy = bool(search and steps > _SWING_STEPS) if self.integrator.before_switch else steps > 10
        end = start * (1.4 if busy else 3)
        if steps <= (_CYCLE_STEPS if search else _SWING_STEPS) or self.t_max < (start + end) / 2:
            self.advance(end)
            return
        end, first = min(end, self.t_max), self.x.copy()
        sparse = np.minimum(start + (end - start) * SAMPLE_TIMES, end)
        if not search:
            self._measure_swing(first, (self._state_at(t) for t in sparse.tolist()), True)
            return
        # Many samples cost as much as the steps, so they wait until some state has turned back.
        dense = search.times(start, end, 1.4 * steps) if self._windows_since_turn < 3 else _NO_TIMES
        extent, probes = Extent(), []

        def states() -> Iterator[Array]:
            for times in in_batches(every := np.union1d(sparse, dense), first):
                frames = self.advance(end if times[-1] == every[-1] else float(times[-1]), times)
                np.maximum(self.sizes, np.abs(frames).max(axis=0), out=self.sizes)
                if (chosen := np.isin(times, dense)).any():
                    extent.add(times[chosen], samples := frames[chosen])
                    probes.append(search.probe(samples))
                yield from frames[np.isin(times, sparse)]

        self._measure_swing(first, states(), steps > _SWING_STEPS or not self._small)
        if not len(dense):
            search.forget()
            return
        if orbit := search.examine(dense, np.concatenate(probes), FLOOR * self._observed_scale()):
            assert orbit.period
            growth = growth_inside(self.net, orbit, self.u, self.integrator)
            if -_UNSEEN_DECAY < (growth or 0.0) * orbit.period < 0:
                raise NotSettled(
                    f"the network is slow to settle: at t = {end:.4g} it swings about an equilibrium whose "
                    "disturbances do not grow, and decay too slowly to tell the swing from a cycle",
                    "slow",
                )
            raise NotSettled(
                f"the network oscillates with a period of {orbit.period:.6g}: by t = {end:.4g} its returns "
                "have converged to a cycle; look at it with simulate",
                "oscillates",
                orbit.period,
                orbit,
            )
        # The search may have run on by some periods.
        self.t, self._orbit = self.integrator.t, extent.orbit()

    def _state_at(self, t: float) -> Array:
        self.advance(t)
        return self.x

    def _observed_scale(self) -> Array:
        return np.append(self.own_scale, np.ones(len(self.net.cell.equation.angles) * self.net.size))

    def _measure_swing(self, first: Array, states: Any, record: bool) -> None:
        """Measure the swing over a window from the state `first` and its later `states`, one at a time."""
        last, total, extremes = self._observed(first).copy(), np.zeros_like(first), (first, first.copy())
        low, high, path = last.copy(), last.copy(), np.zeros_like(last)
        for x in states:
            y = self._observed(x)
            path += np.abs(y - last)
            last[:], low, high = y, np.minimum(low, y), np.maximum(high, y)
            total, extremes = total + x, (np.minimum(extremes[0], x), np.maximum(extremes[1], x))
        swing, own = high - low, self._observed_scale()
        real = swing > 1e-4 * (np.abs(last) + FLOOR * own)
        self._windows_since_turn = 0 if (real & (path > 1.05 * swing)).any() else self._windows_since_turn + 1
        self._orbit = Orbit(None, (extremes[1] - extremes[0]) / 2, total / len(SAMPLE_TIMES))
        if record:
            self.swings.append(float((swing / own)[real & (path > 4 * swing)].sum()))

    @cached_property
    def _growth_inside(self) -> float | None:
        assert self._orbit
        return growth_inside(self.net, self._orbit, self.u, self.integrator)

    def check_oscillation(self, giving_up: bool = False) -> None:
        """Raise if the swings have kept their size for longer than a wave needs to cross the array."""
        recent, net = self.swings[-4:], self.net
        if len(recent) < 4 or not all(recent) or not 0.97 < recent[-1] / recent[0] < 1.5:
            return
        search, steps = self._search, self.integrator.stats.steps
        patience = min(_PATIENCE, _PATIENT_COST / self.integrator.step_cost)
        if search and search.repeating:
            patience = _PATIENCE if self._cheap else _PROMISE * patience
        if (steps < patience or self.t_max < np.inf) and self._patient and not giving_up:
            return
        across = sum(net.shape) if len(net.topology.layout) > 1 else min(net.size, 2000)
        in_transit = 2 * across * self.integrator.span
        crossings = (self.t - in_transit) * dynamics.fastest_rate(net, self.x, self.u) / across
        if crossings <= (10 if self._patient else 1):
            return
        # A swing may yet die away if it drifts steadily, or if its damping has had no time to show.
        drifting, growth = search is not None and search.drifting, self._growth_inside
        if growth is not None and growth <= 0 and (drifting or 0 < -growth * self.t < 3):
            return
        raise NotSettled(
            f"the network oscillates: its swing has not shrunk between t = {self.t / 1.4**4:.4g} and "
            f"{self.t:.4g}; look at it with simulate",
            "oscillates",
            motion=self._orbit,
        )
