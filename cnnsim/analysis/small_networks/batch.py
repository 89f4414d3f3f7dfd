"""Solves and integrates a small network from thousands of starts at once.

Each start is a row that holds ``state.ravel()``, measured from rest.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import RK45

from cnnsim.analysis.convergence.theorems import state_bound
from cnnsim.model import dynamics
from cnnsim.model.inputs import constant_input, held
from cnnsim.model.network import Network
from cnnsim.model.transforms import join, join_values
from cnnsim.model.values import Array
from cnnsim.parallel.interruption import checkpoint
from cnnsim.solvers.scale import signal_scale
from cnnsim.solvers.scipy_methods import System
from cnnsim.solvers.steady import limiter
from cnnsim.solvers.steady.bilinear import Bilinear

MAX_STATES = 32
_PATH_RTOL = 1e-5
# The turn in which angles are listed starts just above -π, because equilibria often lie on π itself.
_LOWEST_ANGLE = 0.0137 - math.pi


@dataclass(frozen=True, eq=False)
class Problem:
    """A small network under a constant input. Arrays follow the order of ``state.ravel()``."""

    net: Network
    u: Array
    #: For each state: its resting value, its typical distance from rest, and a likely bound on that distance.
    origin: Array
    unit: Array
    reach: Array
    #: Whether the cells shunt and no state can fall below rest.
    one_signed: bool

    @classmethod
    def of(cls, net: Network, input: ArrayLike) -> "Problem":
        """Estimate the scales of `net`. Raises ``ValueError`` if it is too large."""
        if (size := net.size * len(net.cell.states)) > MAX_STATES:
            raise ValueError(
                f"the network has {size:,} states, and the search for equilibria takes at most {MAX_STATES}; "
                "use a smaller network, or call stability or settle"
            )
        u, rest = constant_input(net, input), np.zeros((len(net.cell.states), net.size))
        form = Bilinear.of(net, u)
        bound = form and state_bound(form, rest)
        unit = np.full(len(rest), min(bound or 1, 1.0))
        if dynamics.rate(net, rest, u).any():
            unit = signal_scale(net, rest, [held(net, input, 0, 1e9)], 1e9)
        reach = np.full(len(rest), bound) if bound else 10 * np.maximum(unit, 1)
        one_signed = bool(form and form.shunt.any() and not form.gain.any() and form.drive.min() >= 0)
        origin = (rest + [np.broadcast_to(level, net.size) for level in net.rest]).T.ravel()
        soft = limiter.with_soft_limits(net, net.start(None), u)
        unit = np.minimum(unit[:, None], _state_scales(soft, u, np.minimum(unit, 1)[:, None]))
        unit = dynamics.magnitudes(net, unit)
        return cls(net, u, origin, unit.T.ravel(), np.tile(reach, net.size), one_signed)

    @cached_property
    def soft(self) -> Network:
        """The network with a limiter for any hard limits. It has the same equilibria, and no jumps."""
        return limiter.with_soft_limits(self.net, self.net.start(None), self.u)

    @cached_property
    def turns(self) -> Array:
        """Whether each entry of a row is an angle."""
        return np.tile(np.isin(range(len(self.net.rest)), self.net.cell.equation.angles), self.net.size)

    @cached_property
    def domain(self) -> Array:
        """The lowest and the highest row: the limits of the states, and one turn of each angle."""
        ends = np.multiply.outer([-np.inf, np.inf], np.ones((len(self.net.rest), self.net.size)))
        ends = self.net.within_limits(ends).transpose(0, 2, 1).reshape(2, -1)
        return np.where(self.turns, _LOWEST_ANGLE + np.array([[0], [2 * np.pi]]) - self.origin, ends)

    def folded(self, rows: Array) -> Array:
        """The `rows` in the `domain`: within their limits, and less any whole turns."""
        low, high = self.domain
        turns = np.floor((rows - np.where(self.turns, low, rows)) / (2 * np.pi))
        return np.asarray(np.clip(rows - 2 * np.pi * turns, low, high))

    def around(self, rows: Array, error: Array) -> "Problem":
        """A copy whose scales suit the equilibria `rows`, while staying well above their `error`."""
        extent = (np.abs(rows) + 1e6 * error * (rows != 0)).max(axis=0, initial=0)
        unit = np.where(extent > 0, np.minimum(self.unit, extent), self.unit)
        return replace(self, unit=unit, reach=np.maximum(self.reach, extent))

    def state(self, rows: Array) -> Array:
        """Convert rows to states in the network's shape, with the resting values added."""
        return (rows + self.origin).reshape(*rows.shape[:-1], *self.net.unpack(self.net.pack(None)).shape)


@np.errstate(all="ignore")
def _state_scales(net: Network, u: Array, undriven: Array) -> Array:
    """Estimate each packed state's size: the terms that drive it, divided by its own slope.

    Weakly and strongly driven cells thus get separate scales. A state with no drive gets `undriven`.
    """
    equation, count = net.cell.equation, len(net.cell.states)
    weights = [abs(coupling.matrix) for coupling in net.weights.values()]
    scales = largest = np.zeros((count, net.size))
    # Each pass carries the drive one cell further.
    for _ in range(scales.size + 1):
        sent = np.abs(np.hstack([dynamics.table(net, equation.sends, scales, u), net.clamped]))
        sums, before = np.array([w @ signal for w, signal in zip(weights, sent, strict=True)]), scales
        scales = np.empty(scales.shape)
        for m, terms in enumerate(equation.terms):
            others = before * (np.arange(count) != m)[:, None]
            slope, *drives = np.abs(
                dynamics.table(net, (equation.own_slopes[m * (count + 1)], *terms), others, u, sums)
            )
            scales[m] = np.nan_to_num(sum(drives) / slope, posinf=1e100)
        if (scales <= 2 * largest).all():
            break
        largest = np.maximum(largest, scales)
    return np.where(largest > 0, largest, undriven)


@dataclass(frozen=True, eq=False)
class Batch:
    """Many copies of small networks as one, without delays. Row ``k`` belongs to ``problems[which[k]]``."""

    problems: Sequence[Problem]
    which: Array
    #: Whether hard limits stay as they are, for integration, instead of becoming a limiter.
    hard: bool = False

    def __getitem__(self, rows: Array) -> "Batch":
        return Batch(self.problems, self.which[rows], self.hard)

    @cached_property
    def _system(self) -> System:
        nets = [problem.net for problem in self.problems]
        inputs = join_values(nets, [problem.u for problem in self.problems]).reshape(len(nets), -1)
        joined = join([nets[k] for k in self.which.tolist()])
        if joined.limits and not self.hard:
            sharpness = np.array([limiter.sharpness_of(problem.soft) for problem in self.problems])
            joined = limiter.softened(joined, sharpness[self.which].repeat(nets[0].size))
        # Delays do not move an equilibrium.
        vars(joined)["delays"] = {}
        return System(joined, inputs[self.which].ravel())

    @cached_property
    def _unit(self) -> Array:
        return np.asarray(np.array([problem.unit for problem in self.problems])[self.which])

    def size(self, y: Array) -> Array:
        """The scale for relative errors at `y`: its magnitude plus each state's typical size."""
        return np.asarray(np.where(self.problems[0].turns, 0, np.abs(y)) + self._unit)

    def divergence_limit(self, y: Array) -> Array:
        """The distance from rest beyond which a row that starts at `y` counts as diverged."""
        reach = np.array([problem.reach for problem in self.problems])[self.which]
        return np.where(self.problems[0].turns, np.inf, 1e3 * np.maximum(reach, np.abs(y)))

    def rate(self, y: Array) -> Array:
        """dy/dt."""
        return self._system(0, y.ravel()).reshape(y.shape)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        """Each row's Jacobian, and the scale of its rates: how much they change over the distance `size`."""
        entries, count = self._system.jacobian(0, y.ravel()).tocoo(), y.shape[1]
        jacobian, size = np.zeros((*y.shape, count)), self.size(y)
        jacobian.reshape(-1, count)[entries.row, entries.col % count] = entries.data
        # Add the rate at a nearby point, so that the scale is not zero where the slope is.
        nearby = np.nan_to_num(np.abs(self.rate(y + size / math.e**2)), posinf=0)
        return jacobian, np.maximum(np.einsum("kij,kj->ki", np.abs(jacobian), size) + nearby, 1e-290)


@np.errstate(all="ignore")
def newton(batch: Batch, starts: Array, steps: int = 80) -> tuple[Array, Array]:
    """Run damped Newton steps from each start. Return the end points and their relative residuals.

    Unlike `solvers.newton.newton`, which succeeds or fails as a whole, each row stops and is judged alone.
    """
    ends, left = starts.copy(), np.full(len(starts), np.inf)
    rows, y, limit = np.arange(len(starts)), starts, batch.divergence_limit(starts)
    for _ in range(steps):
        rate, (jacobian, rate_scale), size = batch.rate(y), batch.slopes(y), batch.size(y)
        error = np.linalg.norm(rate / rate_scale, axis=1)
        ends[rows], left[rows] = y, error
        # The shift keeps the step finite on a curve of equilibria.
        matrix = 1e-12 * np.eye(y.shape[1]) - np.nan_to_num(jacobian * size[:, None] / rate_scale[..., None])
        step = np.linalg.solve(matrix, (rate / rate_scale)[..., None])[..., 0]
        step *= size / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 30, 1)
        waiting, moved, y = error > 1e-15, np.zeros(len(y), bool), y.copy()
        for damping in 4.0 ** -np.arange(6):
            trial = y + damping * step
            better = waiting & (
                np.linalg.norm(batch.rate(trial) / rate_scale, axis=1) < error * (1 - damping / 10)
            )
            y[better], moved, waiting = trial[better], moved | better, waiting & ~better
            if not waiting.any():
                break
        moved &= (np.abs(y) < limit[rows]).all(axis=1)
        if not moved.any():
            break
        rows, y, batch = rows[moved], y[moved], batch if moved.all() else batch[moved]
    return ends, left


@np.errstate(all="ignore")
def follow(
    batch: Batch, starts: Array, t_max: float, arrived: Callable[[Array], Array], steps: int = 2000
) -> Array:
    """Integrate each row until it has `arrived`, or to `t_max`. A row that diverges ends as NaN.

    Each row has its own step size, because with a shared one a diverging row would stall all the others.
    Dormand-Prince is used because it crosses corners in fewer steps than Tsit5.
    """
    batch = replace(batch, hard=True) if batch.problems[0].net.limits else batch
    ends, rows, limit = starts.copy(), np.arange(len(starts)), batch.divergence_limit(starts)
    t: Array = np.zeros((len(starts), 1))
    y, rate, live = starts, batch.rate(starts), np.ones(len(starts), bool)
    h = np.fmin(1e-2 * np.min(batch.size(y) / np.abs(rate), axis=1, keepdims=True), 1e-4 * t_max)
    for step in range(1, steps + 1):
        checkpoint()
        stages = np.empty((RK45.n_stages + 1, *y.shape))
        stages[0] = rate
        for s, weights in enumerate([*RK45.A[1:], RK45.B], 1):
            trial = y + h * np.einsum("s,sij->ij", weights[:s], stages[:s])
            stages[s] = batch.rate(trial)
        error = h * np.einsum("s,sij->ij", RK45.E, stages) / (_PATH_RTOL * batch.size(y))
        error = np.sqrt(np.einsum("ij,ij->i", error, error))[:, None]
        good = (error <= 1) & live[:, None]
        y, rate, t = np.where(good, trial, y), np.where(good, stages[-1], rate), t + good * h
        h = h * np.fmin(np.fmax(0.9 * error**-0.2, 0.2), 5)
        if step % 8 == 0:
            diverged = live & ((np.abs(y) > limit[rows]) | ~np.isfinite(rate) | (h < 1e-14 * t)).any(axis=1)
            ends[rows[live]], ends[rows[diverged]] = y[live], np.nan
            live &= ~diverged & (t[:, 0] < t_max) & ~arrived(y)
            if not live.any():
                break
            if live.mean() < 0.7:
                batch = batch[live]
                rows, y, t, h, rate, live = (a[live] for a in (rows, y, t, h, rate, live))
    return ends
