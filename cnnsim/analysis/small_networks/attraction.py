"""Basins of attraction, phase portraits and limit cycles of a small network."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from cnnsim.analysis.convergence.lyapunov import lyapunov_function
from cnnsim.analysis.small_networks.batch import Batch, follow, newton
from cnnsim.analysis.small_networks.fixed_points import Equilibria, equilibria, interval
from cnnsim.errors import SimulationError
from cnnsim.model.network import Network
from cnnsim.model.values import Array, count, positive
from cnnsim.solvers.simulate import simulate

_NEAR = 1e-3  # The relative distance at which a run has reached an equilibrium.
_WINDOWS, _FRAMES = 9, 4000


@dataclass(frozen=True, eq=False, repr=False)
class Basins:
    """The result of `basins`: where each start on a grid ends.

    Attributes
    ----------
    labels
        ``labels[i, j]`` is the index in `equilibria` at which the start ``(x[j], y[i])`` ends. It may also be
        `UNSETTLED` (still moving), `DIVERGES` or `ELSEWHERE` (at rest, but on no listed equilibrium).
    starts
        The whole initial state at each point of the grid.
    """

    UNSETTLED: ClassVar[int] = -1
    DIVERGES: ClassVar[int] = -2
    ELSEWHERE: ClassVar[int] = -3

    x: Array
    y: Array
    labels: Array
    starts: Array
    states: tuple[int, int]
    equilibria: Equilibria
    _orbit: Array | None = field(repr=False)

    @property
    def shares(self) -> dict[int, float]:
        """The fraction of the starts that has each label."""
        labels, counts = np.unique(self.labels, return_counts=True)
        return dict(zip(labels.tolist(), (counts / self.labels.size).tolist(), strict=True))

    def _name(self, label: int) -> str:
        names = {
            self.UNSETTLED: "does not settle",
            self.DIVERGES: "diverges",
            self.ELSEWHERE: "stops elsewhere",
        }
        return names.get(label, f"to equilibrium {label}")

    def plot(self) -> Any:
        """A Matplotlib figure of the flow, the energy where there is one, the equilibria and their basins."""
        from cnnsim.plot.phase_plane import portrait_figure

        problem, pair = self.equilibria.problem, list(self.states)
        net, rows = problem.net, self.starts.reshape(self.labels.size, -1) - problem.origin
        flow = Batch([problem], np.zeros(len(rows), int), hard=True).rate(rows)
        flow = flow.T[pair].reshape(2, *self.labels.shape)
        try:
            function = lyapunov_function(net, net.shaped(problem.u))
            energy = function.name, function(self.starts)
        except ValueError:
            energy = None
        return portrait_figure(self, flow, energy, [state_name(net, index) for index in pair])

    def __repr__(self) -> str:
        shares = ", ".join(f"{self._name(label)}: {share:.1%}" for label, share in self.shares.items())
        return f"Basins({len(self.x)}×{len(self.y)} starts; {shares})"


def state_name(net: Network, index: int) -> str:
    """The axis label for entry `index` of ``state.ravel()``."""
    names, size = net.cell.states, net.size * len(net.cell.states)
    if count(index, "state") >= size:
        raise ValueError(f"state: the network's states are numbered 0 to {size - 1}, got {index}")
    cell, state = divmod(index, len(names))
    return names[state] + f" of cell {cell}" * (net.size > 1)


def basins(
    net: Network,
    input: ArrayLike,
    *,
    states: tuple[int, int] = (0, 1),
    limits: ArrayLike | None = None,
    x0: ArrayLike | None = None,
    resolution: int = 101,
    t_max: float | None = None,
) -> Basins:
    """Integrate a grid of initial states of a network of at most 32 states, and label each by its end.

    Parameters
    ----------
    states
        The indices of the two entries of ``state.ravel()`` that vary over the grid.
    limits
        ``(low, high)`` for both, or one such pair for each; by default around rest and the equilibria.
    x0
        The initial value of the other entries; by default rest.
    resolution
        The number of starts along each side.
    t_max
        How long to integrate; by default 100 of the slowest time constants at the equilibria, or 30 if none
        is stable. No start gets more than 2,000 explicit steps.

    Examples
    --------
    >>> from cnnsim import ChuaYang
    >>> basins(Network.from_matrices(ChuaYang(), feedback=[[2, 0], [0, 2]]), 0, resolution=2).labels
    array([[0, 6],
           [2, 8]])
    """
    net.require_undelayed("basins", "use equilibria, or simulate from each history")
    if np.shape(states) != (2,) or len({state_name(net, index) for index in states}) < 2:
        raise ValueError(f"states: expected two different entries of state.ravel(), got {states!r}")
    resolution, found, pair = count(resolution, "resolution", 2), equilibria(net, input), list(states)
    problem, path = found.problem, orbit(found)
    box = _default_limits(found, path)[pair] if limits is None else interval(limits, "limits", (2, 2))
    x, y = np.linspace(box[:, 0], box[:, 1], resolution).T
    starts = np.tile(net.pack(x0).T.ravel(), (resolution**2, 1))
    starts[:, pair] = np.reshape(np.meshgrid(x, y), (2, -1)).T - problem.origin[pair]
    starts = np.where(problem.turns, starts, problem.folded(starts))
    t_max = _default_duration(found) if t_max is None else positive(t_max, "t_max")
    labels = _label_starts(found, starts, t_max).reshape(resolution, resolution)
    grid = problem.state(starts.reshape(resolution, resolution, -1))
    return Basins(x, y, labels, grid, (states[0], states[1]), found, path)


def phase_portrait(net: Network, input: ArrayLike, **options: Any) -> Any:
    """A Matplotlib figure of the flow over the energy's contours, with the equilibria and their basins.

    The `options` are those of `basins`.
    """
    return basins(net, input, **options).plot()


def _default_limits(found: Equilibria, path: Array | None) -> Array:
    """Limits for each state that show rest, the equilibria and any oscillation."""
    problem = found.problem
    rows = np.vstack([problem.origin, found.states, *([] if path is None else [path])]) - problem.origin
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = (high - low) * (0.25 if len(rows) > 2 else 1)
    margin = np.where(margin > _NEAR * problem.unit, margin, 3 * problem.unit)
    box = np.array([(low - margin) * (not problem.one_signed), high + margin])
    return np.asarray(problem.origin + np.where(np.isfinite(problem.domain), problem.domain, box)).T


def _default_duration(found: Equilibria) -> float:
    problem = found.problem
    rates = [abs(point.eigenvalues.real).min() for point in found if point.stability != "undecided"]
    rates = [rate for rate in rates if rate < np.inf]
    if len(rows := found.continuum.reshape(-1, len(problem.origin)) - problem.origin):
        speeds = abs(np.linalg.eigvals(Batch([problem], np.zeros(len(rows), int)).slopes(rows)[0]).real)
        rates += speeds[speeds > 1e-6 * speeds.max(axis=1, keepdims=True)].tolist()
    return (100 if found.stable else 30) / max(float(min(rates, default=0)), 1e-30)


def _label_starts(found: Equilibria, starts: Array, t_max: float) -> Array:
    problem = found.problem
    points, batch = found.states - problem.origin, Batch([problem], np.zeros(len(starts), int))
    scale = problem.unit + np.abs(points).max(axis=0, initial=0)
    tree = KDTree(points / scale)
    # Near a bifurcation, a saddle lies close to a stable point and bounds its basin, so shrink the radius.
    apart = tree.query(tree.data, k=2, p=np.inf)[0][:, 1]
    radius = np.r_[np.minimum(_NEAR, apart / 10), 0]
    stable = np.array([*(point.stability == "stable" for point in found), False])

    def reached(rows: Array) -> Array:
        distance, index = tree.query(
            problem.folded(rows) / scale, p=np.inf, distance_upper_bound=radius.max()
        )
        return np.where(distance < radius[index], index, Basins.UNSETTLED)

    ends = follow(batch, starts, t_max, lambda rows: stable[reached(rows)])
    diverged, ends = np.isnan(ends).any(axis=1), np.nan_to_num(ends)
    labels = np.where(diverged, Basins.DIVERGES, reached(ends))
    if (moving := np.flatnonzero(labels == Basins.UNSETTLED)).size:
        batch, ends = batch[moving], ends[moving]
        rows, left = newton(batch, ends, steps=4)
        still = (left < 1e-10) & (np.abs(rows - ends) < _NEAR * batch.size(ends)).all(axis=1)
        listed = reached(rows[still])
        labels[moving[still]] = np.where(listed < 0, Basins.ELSEWHERE, listed)
    return labels


def orbit(found: Equilibria) -> Array | None:
    """Flattened states along the sustained oscillation that starts near the least unstable equilibrium.

    Returns None unless all equilibria are unstable and the oscillation reaches a steady amplitude.
    """
    if not found or len(found.continuum) or any(point.stability != "unstable" for point in found):
        return None
    problem, point = found.problem, min(found, key=lambda point: point.eigenvalues[0].real)
    net, fastest = problem.net, np.abs(point.eigenvalues[np.isfinite(point.eigenvalues)]).max()
    duration = float(np.clip(10 / point.eigenvalues[0].real, 50 / fastest, 1e4 / fastest))
    offset = 0.02 * problem.unit * np.random.default_rng(0).uniform(-1, 1, len(problem.unit))
    state, before = problem.state(problem.folded(point.state.ravel() - problem.origin + offset)), np.inf
    for _ in range(_WINDOWS):
        try:
            times = np.linspace(0, duration, _FRAMES)
            run = simulate(net, net.shaped(problem.u), duration, x0=state, t_eval=times, rtol=1e-7)
        except SimulationError:
            return None
        state, path = run.state[-1], run.state.reshape(_FRAMES, -1)
        swing = np.ptp(path, axis=0) / problem.unit
        # While the amplitude is changing, one half of the run has a smaller range than the whole.
        halves = np.ptp(path.reshape(2, _FRAMES // 2, -1), axis=1).min(axis=0) / problem.unit
        if swing.max() > 1e-5 and np.maximum(abs(swing - before), swing - halves).max() < 0.01 * swing.max():
            return path
        before, duration = swing, 2 * duration
    return None
