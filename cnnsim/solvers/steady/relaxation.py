"""Follows a trajectory to its end, or says why it has none."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cnnsim.errors import BlowUp, NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.structure import is_shunting
from cnnsim.model.values import Array
from cnnsim.solvers.delays import Delayed
from cnnsim.solvers.integrator import CHATTERS, Integrator
from cnnsim.solvers.results import Stats
from cnnsim.solvers.scale import least_scale
from cnnsim.solvers.steady.krylov import equilibrium_near

PATH_RTOL = 1e-6
# A cell that comes to rest at zero counts as there within this share of its own peak, times the tolerance.
_FLOOR = 1e-4
# Newton's method takes over within the first share of each cell's size. It is tried when a window has moved
# no cell by more than the second. A characterised cell has fast internal states, which keep the steps short,
# and its tables are only accurate to about the first of its shares.
_REACH, _CHARACTERISED_REACH = (1e-4, 3e-3), (5e-3, 4e-2)
# Without t_max a run gives up after about a minute's work on a large array, or this many steps.
_MOST_WORK, _MOST_STEPS = 4e11, 3e6
# The tables of a whole chip make each step dear, and its black pixels settle slowly.
_CHARACTERISED_WORK = 10
# Growth counts as unbounded when it has gone on for this many times the time at which it began.
_ENDLESS = 1e10
# When to sample the state within a window. Golden-ratio spacing keeps any period from aliasing.
_SAMPLE_TIMES = np.sort(np.r_[np.arange(1, 32) * (np.sqrt(5) - 1) / 2 % 1, 1])


class End(NamedTuple):
    """Where a trajectory ends, and how fast disturbances grow there."""

    x: Array
    growth: float
    stats: Stats


class _Trajectory:
    def __init__(self, net: Network, x: Array, u: Array, t_max: float, rtol: float) -> None:
        self.net, self.u, self.t_max, self.rtol = net, u, t_max, rtol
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
        self.integrator = Integrator(net, u, x, **limits)
        self.t = self.integrator.find_time_scale(t_max)
        work = _MOST_WORK * (_CHARACTERISED_WORK if net.cell.internal_states else 1)
        self.most_steps = min(_MOST_STEPS, work / self.integrator.work) if t_max == np.inf else np.inf
        #: For each window, how far the oscillating cells have swung in total.
        self.swings: list[float] = []

    @property
    def scale(self) -> Array:
        return np.maximum(self.integrator.peak, 1e-290)[:, None]

    @property
    def own_scale(self) -> Array:
        """Each state's own peak so far, with a floor that is in proportion to the whole array's peak."""
        return np.asarray(self.sizes + least_scale(self.net, _FLOOR) / _FLOOR * self.scale)

    @property
    def disturbance_scale(self) -> Array:
        """The size of a test disturbance of each state. Only shunting cells keep theirs from spreading."""
        shunting = is_shunting(self.net.cell.equation)
        return self.own_scale if shunting and not self.net.state_delays else self.scale

    def past_within(self, reach: Array) -> bool:
        """Whether the past states that delays will still read lie within `reach` of the present state."""
        method = self.integrator.method
        return not isinstance(method, Delayed) or bool((method.history.distance(method.x) <= reach).all())

    def advance(self, end: float) -> None:
        end = min(end, self.t_max)
        if self.t >= end:
            self._give_up()
        self.integrator.advance(end, progress=self._check_budget)
        self.t = end
        np.maximum(self.sizes, np.abs(self.integrator.x), out=self.sizes)

    def _check_budget(self, share: float) -> None:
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
        if net.state_delays or not net.cell.equation.jumps:
            return False
        here = dynamics.rate(net, x, self.u)
        nudge = min(100 * self.rtol, 1e-2) * self.own_scale * np.sign(here)
        beyond = dynamics.rate(net, x + nudge, self.u)
        smooth = (abs(dynamics.jacobian(net, x, self.u)) @ np.abs(nudge).ravel()).reshape(x.shape)
        return bool(((beyond * nudge < 0) & (np.abs(beyond - here) > 10 * smooth)).any())

    def measure_swing(self, end: float) -> None:
        """Advance to `end`, and add this window to `swings` unless `t_max` cuts off most of it."""
        if self.t_max < (self.t + end) / 2:
            self.advance(end)
            return
        last = self.integrator.x.copy()
        low, high, path = last.copy(), last.copy(), np.zeros_like(last)
        for t in self.t + (min(end, self.t_max) - self.t) * _SAMPLE_TIMES:
            self.advance(t)
            x = self.integrator.x
            path += np.abs(x - last)
            last[:], low, high = x, np.minimum(low, x), np.maximum(high, x)
        swing = high - low
        real = swing > 1e-4 * (np.abs(last) + _FLOOR * self.own_scale)
        self.swings.append(float((swing / self.own_scale)[real & (path > 4 * swing)].sum()))

    def check_oscillation(self, giving_up: bool = False) -> None:
        """Raise if the swings have kept their size for longer than a wave needs to cross the array."""
        recent = self.swings[-4:]
        if len(recent) < 4 or not all(recent) or not 0.97 < recent[-1] / recent[0] < 1.5:
            return
        min_steps = min(200_000, _MOST_WORK / 50 / self.integrator.work) if self.t_max == np.inf else np.inf
        if self.integrator.stats.steps < min_steps and not giving_up:
            return
        across = sum(self.net.shape) if len(self.net.topology.layout) > 1 else min(self.net.size, 2000)
        in_transit = 2 * across * max(self.net.state_delays.values(), default=0.0)
        rate = dynamics.fastest_rate(self.net, self.integrator.x, self.u)
        if (self.t - in_transit) * rate > 10 * across:
            raise NotSettled(
                f"the network oscillates: its swing has not shrunk between t = {self.t / 1.4**4:.4g} and "
                f"{self.t:.4g}; look at it with simulate",
                "oscillates",
            )


def relax(
    net: Network,
    x0: Array,
    u: Array,
    rtol: float,
    t_max: float = np.inf,
    *,
    path_rtol: float = PATH_RTOL,
    stable: bool = False,
    predict: Callable[[Array], End | None] | None = None,
) -> End:
    """Integrate from the packed state `x0` until Newton's method can finish. Raises `NotSettled`.

    With `stable` the end's stability is not tested. `predict` may find the end from a state on the way.
    """
    from cnnsim.solvers.steady.growth import growth_rate

    if not dynamics.rate(net, x0, u).any():
        scale = np.maximum(np.abs(x0).max(axis=1, keepdims=True), 1e-3)
        return End(x0.copy(), 0.0 if stable else growth_rate(net, x0, u, scale), Stats("none"))
    try:
        return _follow(_Trajectory(net, x0, u, t_max, path_rtol), rtol, stable, predict)
    except BlowUp as error:
        raise NotSettled(f"the network diverges: {error}", "diverges") from error
    except NotSettled:
        raise
    except SimulationError as error:
        raise NotSettled(f"the network does not settle: {error}", "slow") from error


def newton_tolerance(net: Network, x: Array, own: Array, peak: Array, rtol: float) -> Array:
    """The error allowed in each state of an equilibrium near `x`, given its `own` and the array's `peak`."""
    share = max(rtol / 4, 2e-14)
    return np.asarray(share * (np.abs(x) + 1e-5 * own + least_scale(net, share) * peak))


def _follow(
    path: _Trajectory, rtol: float, stable: bool, predict: Callable[[Array], End | None] | None
) -> End:
    # SciPy is loaded only by runs that come this far.
    from cnnsim.solvers.steady.growth import growth_rate

    net, u, integrator = path.net, path.u, path.integrator
    growing_since, taken = path.t, 0
    reach, slow = _CHARACTERISED_REACH if net.cell.internal_states else _REACH
    while True:
        before, peak, steps = integrator.x.copy(), integrator.peak, integrator.stats.steps
        # A short window runs little past the steady state. A long one lets the step size grow.
        end = path.t * (1.4 if taken > 10 and not integrator.before_switch else 3)
        (path.measure_swing if taken > 300 else path.advance)(end)
        x, scale, taken = integrator.x, path.scale, integrator.stats.steps - steps
        if predict and taken > 30 and (predicted := predict(x)):
            return predicted._replace(stats=integrator.stats)

        own = path.own_scale
        near = reach * (np.abs(x) + _FLOOR * own)
        if (np.abs(x - before) <= slow / reach * near).all() and path.past_within(near):
            tolerance = newton_tolerance(net, x, own, scale, rtol)
            rest = equilibrium_near(net, x.copy(), u, shift=1e-4 / path.t, reach=near, tolerance=tolerance)
            # A cell that started bright may still be far from a dim end, and could yet turn to another.
            if (
                rest is not None
                and ((np.abs(x - rest) <= 1e-2 * np.abs(rest)) | (np.abs(rest) <= 100 * tolerance)).all()
            ):
                if rate := 0.0 if stable else growth_rate(net, rest, u, path.disturbance_scale):
                    # It may only be passing a saddle. Wait until an offset of 1e-12 would have shown.
                    path.advance(path.t + 16 / rate)
                    near *= _REACH[0] / reach
                if not rate or ((np.abs(integrator.x - rest) <= near).all() and path.past_within(2 * near)):
                    return End(rest, rate, integrator.stats)

        if not (integrator.peak > 1.02 * peak).any():
            growing_since = path.t
        elif path.t > _ENDLESS * growing_since:
            raise NotSettled(
                f"the network diverges: it has grown steadily to {scale.max():.3g} by t = {path.t:.3g}; "
                "give the cells a leak, or check the signs of the input and the weights",
                "diverges",
            )
        path.check_oscillation()
