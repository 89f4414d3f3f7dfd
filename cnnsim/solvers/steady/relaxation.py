"""Follows a trajectory to its end, or says why it has none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cnnsim.errors import BlowUp, NotSettled, SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.history import Before
from cnnsim.solvers.results import Stats
from cnnsim.solvers.scale import least_scale
from cnnsim.solvers.steady import phases
from cnnsim.solvers.steady.krylov import equilibrium_near
from cnnsim.solvers.steady.limiter import onto_limits, with_soft_limits
from cnnsim.solvers.steady.phases import Locked
from cnnsim.solvers.steady.trajectory import FLOOR, PATH_RTOL, Trajectory

# Newton's method takes over within the first share of each cell's size. It is tried when a window has moved
# no cell by more than the second. A characterised cell has fast internal states, which keep the steps short,
# and its tables are only accurate to about the first of its shares.
_REACH, _CHARACTERISED_REACH = (1e-4, 3e-3), (5e-3, 4e-2)
# Growth counts as unbounded when it has gone on for this many times the time at which it began.
_ENDLESS = 1e10


class End(NamedTuple):
    """Where a trajectory ends, and how fast disturbances grow there."""

    x: Array
    growth: float
    stats: Stats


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
    past: Before = None,
    patient: bool = True,
) -> End:
    """Integrate from the packed state `x0` until Newton's method can finish. Raises `NotSettled`.

    With `stable` the end's stability is not tested. `predict` may find the end from a state on the way.
    `past` is what delays read before the start. `patient` is as for `settle`.
    """
    x0 = x0 if past else phases.wrapped(net, x0)
    if not past and not dynamics.rate(net, x0, u).any():
        scale = dynamics.magnitudes(net, np.maximum(np.abs(x0).max(axis=1, keepdims=True), 1e-3))
        return End(x0.copy(), 0.0 if stable else _growth(net, Locked(x0, 0.0), u, scale), Stats("none"))
    try:
        return _follow(Trajectory(net, x0, u, t_max, path_rtol, past, patient), rtol, stable, predict)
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


def _growth(net: Network, end: Locked, u: Array, scale: Array) -> float:
    """How fast a disturbance of the `end` of a run grows, or zero."""
    # SciPy is loaded only by runs that come this far.
    from cnnsim.solvers.steady.growth import growth_rate

    if phases.turns_freely(net, end.x, u):
        side, rate, _ = phases.transverse(net, end, u)
        return rate if side > 0 else 0.0
    return growth_rate(with_soft_limits(net, end.x, u), end.x, u, scale)


def _end_near(path: Trajectory, near: Array, rtol: float, speeds: list[float]) -> Locked | None:
    """The equilibrium or locked state that is `near` the present one. `speeds` are the first angle's."""
    net, u, x = path.net, path.u, phases.wrapped(path.net, path.x)
    if path.turns_freely and net.state_delays:
        return phases.locked_by_run(x, speeds, path.t) if path.t > 4 * path.integrator.span else None
    if not path.integrator.past_within(near):
        return None
    tolerance = newton_tolerance(net, dynamics.magnitudes(net, x), path.own_scale, path.scale, rtol)
    soft, shift = with_soft_limits(net, x, u), 1e-4 / path.t
    if path.turns_freely:
        found = phases.locked_near(soft, x, u, shift=shift, reach=near, tolerance=tolerance)
    else:
        rest = equilibrium_near(soft, x.copy(), u, shift=shift, reach=near, tolerance=tolerance)
        found = None if rest is None else Locked(rest, 0.0)
    if not found:
        return None
    # A cell that started bright may still be far from a dim end, and could yet turn to another.
    size = dynamics.magnitudes(net, onto_limits(net, found.x, tolerance))
    return found if ((np.abs(x - found.x) <= 1e-2 * size) | (size <= 100 * tolerance)).all() else None


def _turning(end: Locked, growth: float) -> NotSettled:
    """The error for a locked state that turns, and so is no equilibrium."""
    found = f"its angles keep their differences, and all turn at the frequency {end.frequency:.8g}"
    period = 2 * np.pi / abs(end.frequency)
    if growth:
        return NotSettled(
            f"the run stays on an unstable phase-locked state: {found}; pass an x0 that breaks the symmetry",
            "unstable",
            period,
            end,
        )
    return NotSettled(
        f"the network oscillates, phase-locked: {found}; stability gives the phases",
        "oscillates",
        period,
        end,
    )


def _follow(
    path: Trajectory, rtol: float, stable: bool, predict: Callable[[Array], End | None] | None
) -> End:
    net, u, integrator = path.net, path.u, path.integrator
    growing_since, taken, speeds = path.t, 0, list[float]()
    reach, slow = _CHARACTERISED_REACH if net.cell.internal_states else _REACH
    # Without Newton's method, the run itself must reach the tolerance.
    by_run = path.turns_freely and bool(net.state_delays)
    while True:
        before, peak, steps, start = path.x.copy(), path.scale, integrator.stats.steps, path.t
        path.follow(taken)
        x, scale, taken = path.x, path.scale, integrator.stats.steps - steps
        if predict and taken > 30 and (predicted := predict(x)):
            return predicted._replace(stats=integrator.stats)
        if by_run:
            speeds.append(float((x - before)[net.cell.equation.angles[0], 0]) / (path.t - start))

        near = reach * (dynamics.magnitudes(net, x) + FLOOR * path.own_scale)
        still = (path.distance(x, before) <= (1e-4 if by_run else slow / reach) * near).all()
        if still and (end := _end_near(path, near, rtol, speeds)):
            if rate := 0.0 if stable else _growth(net, end, u, path.disturbance_scale):
                # It may only be passing a saddle. Wait until an offset of 1e-12 would have shown.
                path.advance(path.t + 16 / rate)
                near *= _REACH[0] / reach
            if not rate or (
                (path.distance(path.x, end.x) <= near).all()
                and (by_run or path.integrator.past_within(2 * near))
            ):
                if end.frequency:
                    raise _turning(end, rate)
                return End(phases.wrapped(net, end.x), rate, integrator.stats)

        if not (path.scale > 1.02 * peak).any():
            growing_since = path.t
        elif path.t > _ENDLESS * growing_since:
            raise NotSettled(
                f"the network diverges: it has grown steadily to {scale.max():.3g} by t = {path.t:.3g}; "
                "give the cells a leak, or check the signs of the input and the weights",
                "diverges",
            )
        path.check_oscillation()
