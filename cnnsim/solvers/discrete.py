"""The discrete-time map: every cell jumps to where its rate vanishes, with its neighbours held."""

import functools

import numpy as np

from cnnsim.errors import SimulationError
from cnnsim.model import dynamics
from cnnsim.model.network import Network
from cnnsim.model.values import Array
from cnnsim.solvers.compiled import plan as p
from cnnsim.solvers.compiled.binding import NetworkSweeper
from cnnsim.solvers.compiled.sweeper import recipe

_NEWTON_STEPS = 100


@functools.cache
def _plain(steps: int) -> Array:
    return recipe([{p.K + s: 1} for s in range(steps)], {p.K + steps: 1, p.Y + steps: -1})


class ExplicitMap:
    """The map of a cell that is linear in its own states. `x` starts one step after `x0`."""

    def __init__(self, net: Network, x0: Array, u: Array) -> None:
        assert net.cell.equation.discrete_map
        self._sweeper = NetworkSweeper(net, net.cell.equation.discrete_map)
        self._sweeper.set_input(u)
        self._sweeper.start(x0)
        self.work = self._sweeper.work

    @property
    def x(self) -> Array:
        """The present iterate, until the next step."""
        return self._sweeper.array(p.K)

    def advance(self, steps: int) -> tuple[Array, Array]:
        """Take one step or more; return for each state the largest change in the last, and its peak."""
        for done in range(0, steps, p.STAGES):
            readings = self._sweeper.run(_plain(min(p.STAGES, steps - done)))
        return readings["absolute"].copy(), readings["peak"].copy()


class ImplicitMap:
    """The map of any other cell, which takes the root that Newton's method reaches from its state."""

    def __init__(self, net: Network, x0: Array, u: Array) -> None:
        self._net, self._u, self.x = net, u, x0
        self.work = 1e7 + 1e3 * x0.size
        self.advance(1)

    def advance(self, steps: int) -> tuple[Array, Array]:
        """As `ExplicitMap.advance`."""
        for _ in range(steps):
            before, self.x = self.x, self._root()
        return np.abs(self.x - before).max(axis=1), np.abs(before).max(axis=1)

    def _root(self) -> Array:
        net, u, x, equation = self._net, self._u, self.x, self._net.cell.equation
        sums = dynamics.sums(net, x, u)
        for _ in range(_NEWTON_STEPS):
            rates = dynamics.table(net, equation.rates, x, u, sums).T
            slopes = dynamics.table(net, equation.own_slopes, x, u, sums).T.reshape(-1, len(x), len(x))
            slopes[~rates.any(axis=1)] = np.eye(len(x))
            try:
                step = np.linalg.solve(slopes, rates[..., None])[..., 0].T
            except np.linalg.LinAlgError:
                break
            if not np.isfinite(step).all():
                break
            x = x - step
            if np.abs(step).max() <= 1e-12 * max(np.abs(x).max(), np.abs(self.x).max()):
                return np.asarray(x)
        raise SimulationError(
            f"{type(net.cell).__name__}: with its neighbours held, no state nearby has a zero rate, "
            "so the discrete-time map is not defined there; try another x0, or use settle"
        )


def discrete_map(net: Network, x0: Array, u: Array) -> ExplicitMap | ImplicitMap:
    """The network's map, after its first step from the packed state `x0`."""
    return (ExplicitMap if net.cell.equation.discrete_map else ImplicitMap)(net, x0, u)
