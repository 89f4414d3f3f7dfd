"""How a small network's equilibria move, appear and lose stability as one parameter changes."""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from cnnsim.analysis.convergence.continuation import family
from cnnsim.analysis.small_networks.attraction import orbit, state_name
from cnnsim.analysis.small_networks.batch import Problem
from cnnsim.analysis.small_networks.fixed_points import Equilibria, Equilibrium, search
from cnnsim.model.network import Network
from cnnsim.model.values import Array, frozen

# An interval of the parameter that contains a bifurcation is divided into _PARTS, _ROUNDS times over.
_PARTS, _ROUNDS = 6, 3


class Branch(NamedTuple):
    """One equilibrium followed along the parameter; `states` has one ``state.ravel()`` for each value."""

    values: Array
    states: Array
    stable: Array


@dataclass(frozen=True, eq=False, repr=False)
class Bifurcation:
    """A one-parameter bifurcation diagram.

    Attributes
    ----------
    equilibria
        The `Equilibria` at each of `values`.
    swing
        For each value, the lowest and the highest of each entry of ``state.ravel()`` on an oscillation, with
        shape ``(values, 2, states)``. It is NaN where an equilibrium is stable or no oscillation was found.
    changes
        Where the number of stable or of unstable equilibria changes, to a hundredth of a step of `values`.
    branches
        The equilibria joined into curves, with more points near `changes`.
    """

    parameter: str
    values: Array
    equilibria: tuple[Equilibria, ...]
    swing: Array
    changes: Array
    branches: tuple[Branch, ...]

    def plot(self, state: int = 0) -> Any:
        """A Matplotlib figure of one entry of ``state.ravel()`` against the parameter."""
        from cnnsim.plot.phase_plane import bifurcation_figure

        return bifurcation_figure(self, state, state_name(self.equilibria[0].problem.net, state))

    def __repr__(self) -> str:
        changes = ", ".join(f"{value:.4g}" for value in self.changes)
        unproven = sum(not found.well_sampled for found in self.equilibria)
        warning = f"; not proven complete at {unproven} of the values" * bool(unproven)
        return (
            f"Bifurcation({self.parameter} from {self.values[0]:g} to {self.values[-1]:g}, "
            f"branches={len(self.branches)}, changes=[{changes}]{warning})"
        )


def bifurcation(
    net: Network,
    input: ArrayLike,
    parameter: str,
    values: ArrayLike,
    *,
    starts: int = 200,
    span: ArrayLike | None = None,
    seed: int = 0,
) -> Bifurcation:
    """Find the equilibria of a network of at most 32 states at each of the increasing `values`.

    Parameters
    ----------
    parameter
        The name of a numeric field of the cell or of a delay, such as ``"feedback_delay"``, which is set to
        each value; or of a coupling, whose weights are multiplied by it; or ``"input"``, which is scaled so
        that its largest entry has that value.
    starts, span, seed
        As in `equilibria`, for each value.

    Examples
    --------
    >>> from cnnsim import Shunting
    >>> pair = Network.from_matrices(Shunting(1.0, "x**2"), inhibition=[[0, 1], [1, 0]])
    >>> bifurcation(pair, 1, "input", [1.0, 1.7, 2.4]).changes.round(2)
    array([2.])
    """
    size = len(Problem.of(net, input).origin)
    values = frozen(values, "values")
    if values.ndim != 1 or values.size < 2 or (np.diff(values) <= 0).any():
        raise ValueError(f"values: expected at least two that increase, got {values}")
    at = family(net, input, parameter)

    def vary(value: float) -> Problem:
        return Problem.of(*at(value))

    # Search the same range at every value. A change of range could look like a bifurcation.
    first, last = vary(values[0]), vary(values[-1])
    reach, one_signed = np.maximum(first.reach, last.reach), first.one_signed and last.one_signed

    def solve(values: list[float]) -> dict[float, Equilibria]:
        problems = {value: replace(vary(value), reach=reach, one_signed=one_signed) for value in values}
        found: dict[float, Equilibria] = {}
        # An `if` in a user's cell may give some values an equation of their own.
        for _, run in groupby(values, lambda value: problems[value].net.cell.equation):
            alike = list(run)
            found |= zip(alike, search([problems[value] for value in alike], starts, span, seed), strict=True)
        return found

    found = solve(values.tolist())
    given = tuple(found.values())
    for _ in range(_ROUNDS):
        inner = (np.linspace(*step, _PARTS + 1)[1:-1].tolist() for step in _changing_intervals(found))
        found |= solve([value for part in inner for value in part])
    changes: list[list[float]] = []
    for low, high in _changing_intervals(found):
        # A value exactly on a bifurcation differs from both neighbours, so join adjacent intervals.
        if changes and low - changes[-1][1] <= high - low:
            changes[-1][1] = high
        else:
            changes.append([low, high])
    swing = np.full((len(values), 2, size), np.nan)
    for row, path in zip(swing, map(orbit, given), strict=True):
        if path is not None:
            row[:] = path.min(axis=0), path.max(axis=0)
    return Bifurcation(parameter, values, given, swing, np.reshape(changes, (-1, 2)).mean(1), _link(found))


def _changing_intervals(found: dict[float, Equilibria]) -> list[tuple[float, float]]:
    """Pairs of adjacent values whose equilibria differ in number, unless some were probably missed."""
    counts = {value: (len(e), len(e.stable), not len(e.continuum)) for value, e in found.items()}
    # An incomplete search still proves a change if it finds more than a complete one beside it.
    steps = [
        (low, high)
        for low, high in pairwise(sorted(found))
        if any(found[a].well_sampled and len(found[a]) < len(found[b]) for a, b in ((low, high), (high, low)))
    ]
    for low, high in pairwise(sorted(value for value in found if found[value]._plausible)):
        if counts[low] != counts[high] and not any(low <= start < high for start, _ in steps):
            steps.append((low, high))
    return sorted(steps)


def _link(found: dict[float, Equilibria]) -> tuple[Branch, ...]:
    """Join equilibria at adjacent values into branches, by the matching with the least total distance."""
    everything = np.vstack([e.states for e in found.values()])
    extent = np.ptp(everything, axis=0) if len(everything) else 0
    extent = np.maximum(extent, np.max([e.problem.unit for e in found.values()], axis=0))
    curves: list[list[tuple[float, Equilibrium]]] = []
    ends, before = dict[int, int](), everything[:0]
    complete = False
    for value in sorted(found):
        now = found[value].states
        cost = cdist(before / extent, now / extent, "sqeuclidean")
        pairs = zip(*linear_sum_assignment(cost), strict=True)
        # A distant match is the same branch if the count is unchanged, and a different branch otherwise.
        same = len(now) == len(before) and (len(now) < 10 or (complete and found[value].well_sampled))
        ends = {j: ends[i] for i, j in pairs if same or cost[i, j] < 0.01}
        for j, point in enumerate(found[value]):
            if ends.setdefault(j, len(curves)) == len(curves):
                curves.append([])
            curves[ends[j]].append((value, point))
        before, complete = now, found[value].well_sampled
    rows = ([(value, p.state.ravel(), p.stability == "stable") for value, p in curve] for curve in curves)
    return tuple(Branch(*map(np.array, zip(*curve, strict=True))) for curve in rows)
